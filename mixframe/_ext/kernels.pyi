from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.floating[Any]]
_Point = tuple[_Array, _Array, _Array, _Array | None]
_Labels = NDArray[np.intp]

class Ellipses:
    count: int
    d: int
    rank: int
    diagonal: bool
    student: bool
    is_lean: bool
    def __init__(
        self,
        weights: _Array,
        means: _Array,
        factors: _Array,
        noise: _Array | None = None,
        dofs: _Array | None = None,
        loadings: _Array | None = None,
        lifts: _Array | None = None,
    ) -> None: ...
    def loadings(self, flat: _Array) -> _Array | None: ...
    def whitener(self) -> _Array: ...
    def whitened(self, X: _Array) -> _Array: ...
    def impute(self, X: _Array, out: _Array) -> bool: ...
    def conditional(self, X: _Array, labels: _Labels | None = None) -> tuple[_Array, _Array, _Array]: ...
    def flatten(self) -> _Array: ...
    def unpack(self, flat: _Array) -> _Point: ...
    def sweep(
        self, X: _Array, w: _Array | None = None, others: _Array | None = None, masses: _Array | None = None
    ) -> _Array: ...
    def moments(self, X: _Array, R: _Array) -> _Array: ...
    def evaluations(self, X: _Array) -> int: ...
    def logpdf(self, X: _Array, out: _Array) -> bool: ...
    def labels(self, X: _Array, out: _Labels) -> bool: ...
    def log_joint(self, X: _Array, out: _Array) -> bool: ...
    def responsibilities(self, X: _Array, out: _Array) -> bool: ...
    def colour(self, labels: _Labels, Z: _Array) -> None: ...

class Update:
    def __init__(
        self,
        floor: _Array,
        tied: bool,
        spherical: bool,
        ridge: float,
        anchor: _Array | None = None,
        prior: float = 0,
        least_dof: float = 0,
        lone_floor: _Array | None = None,
        shrinkage: _Array | None = None,
        free_sizes: bool = True,
    ) -> None: ...
    def __call__(self, current: Ellipses, sums: _Array) -> tuple[_Array, _Array, _Array | None]: ...
    def image(self, current: Ellipses, sums: _Array) -> _Array: ...
    def log_prior(self, ellipses: Ellipses) -> float: ...

class WeightPrior:
    def estimate(self, counts: _Array) -> _Array: ...
    def log_prior(self, weights: _Array) -> tuple[float, _Array]: ...
    def effective(self, weights: _Array) -> _Array: ...

class PseudoRows(WeightPrior):
    def __init__(self, rows: _Array | Sequence[float]) -> None: ...
    @property
    def rows(self) -> _Array: ...

class Iteration: ...

class PythonIteration(Iteration):
    def __init__(self, step: Callable[[_Array], tuple[float, _Array]], size: int) -> None: ...

class EllipseIteration(Iteration):
    def __init__(
        self,
        current: Ellipses,
        update: Update,
        weight_prior: WeightPrior,
        gather: tuple[_Array, _Array | None] | Callable[[Callable[[_Array, _Array | None], _Array]], _Array],
        total: float,
    ) -> None: ...

class Composition:
    def __init__(self, code: str, volumes: _Array, shapes: _Array, axes: _Array) -> None: ...
    def __call__(self, factors: _Array, counts: _Array) -> tuple[_Array, _Array, _Array]: ...

class ComposedIteration(Iteration):
    def __init__(self, free: Iteration, composition: Composition, shift: float) -> None: ...

class Factor:
    count: int
    d: int
    size: int
    width: int
    def flatten(self) -> _Array: ...

class EllipseFactor(Factor):
    def __init__(self, ellipses: Ellipses, update: Update | None = None) -> None: ...

class _Trees(Factor):
    def update(self, statistics: _Array) -> _Array: ...
    def log_prior(self) -> float: ...
    def posteriors(self, X: _Array, R: _Array, column: int) -> _Array: ...

class Tables(_Trees):
    def __init__(
        self, probabilities: _Array, levels: _Labels, parents: _Labels, order: _Labels, base: _Array, prior: float
    ) -> None: ...

class Tilts(_Trees):
    def __init__(
        self,
        tilts: _Array,
        levels: _Labels,
        parents: _Labels,
        order: _Labels,
        affinities: _Array,
        log_affinities: _Array,
        margins: _Array,
        histograms: tuple[tuple[_Array, _Array, _Labels, int, int, float, float] | None, ...],
        groups: _Labels,
        prior: float,
    ) -> None: ...

class Bundles(Factor):
    def __init__(self, tables: Tables, missing: bool, most: int) -> None: ...
    def pack(self, X: _Array) -> _Array: ...

class Counts(Factor):
    def __init__(self, rates: _Array, dispersions: _Array | None, centres: _Array, prior: float) -> None: ...
    def update(self, statistics: _Array, held: _Array | None = None) -> _Array: ...
    def log_prior(self) -> float: ...
    def rebased(self, statistics: _Array, dispersions: _Array) -> _Array: ...

class Factors:
    count: int
    d: int
    def __init__(self, weights: _Array, factors: Sequence[Factor], columns: Sequence[_Labels]) -> None: ...
    def sweep(self, X: _Array, w: _Array | None = None, others: _Array | None = None) -> _Array: ...
    def statistics(self, X: _Array, R: _Array) -> _Array: ...
    def logpdf(self, X: _Array, out: _Array) -> None: ...
    def labels(self, X: _Array, out: _Labels) -> None: ...
    def log_joint(self, X: _Array, out: _Array) -> None: ...
    def responsibilities(self, X: _Array, out: _Array) -> None: ...

class FactorIteration(Iteration):
    def __init__(
        self,
        current: Factors,
        weight_prior: WeightPrior,
        gather: tuple[_Array, _Array | None] | Callable[[Callable[[_Array, _Array | None], _Array]], _Array],
        total: float,
    ) -> None: ...

def cross_table(
    own: _Labels, height: int, codes: NDArray[np.intc], w: _Array, partners: _Labels, levels: _Labels
) -> _Array: ...
def associations(table: _Array, levels: _Labels) -> _Array: ...
def iterate(
    iteration: Iteration,
    point: _Array,
    previous: _Array,
    run: int,
    past: Sequence[float],
    limit: int,
    tol: float,
    accelerated: bool,
    seconds: float = ...,
) -> tuple[_Array, _Array, int, _Array, float]: ...
def kmeans(
    Z: _Array, w: _Array | None, count: int, rng: np.random.Generator, refine: bool = True, swap: bool = True
) -> _Labels: ...
def dof_rate() -> float: ...
def normals(n: int, d: int, rng: np.random.Generator) -> _Array: ...
def choose(weights: _Array, uniforms: _Array) -> _Labels: ...
def search_rows(rising: _Array, rows: _Labels, values: _Array) -> _Labels: ...
def ranges(X: _Array) -> _Array: ...
def extremes(X: _Array) -> _Labels: ...

class Density:
    d: int

class PythonDensity(Density):
    def __init__(self, log_density: Callable[[_Array], _Array], d: int) -> None: ...

def metropolis(
    density: Density,
    starts: _Array,
    scale: _Array,
    step: float,
    adapt: bool,
    burn_in: int,
    draws: int,
    thin: int,
    rng: np.random.Generator,
) -> tuple[_Array, _Array, float, float]: ...

class SobolProposal:
    def __init__(
        self,
        directions: NDArray[np.int32],
        series: _Array,
        reach: float,
        wide_share: float,
        wide_scale: float,
        lean_mean: float,
    ) -> None: ...
    def nodes(
        self, uniforms: _Array, centre: _Array, scale: _Array, skew: _Array | None, log_volume: float
    ) -> tuple[_Array, _Array]: ...

class Network:
    count: int
    d: int
    size: int
    theta_size: int
    def __init__(
        self,
        per_axis: int,
        hidden: Sequence[int],
        centres: _Array,
        whiteners: _Array,
        origin: _Array,
        reach: _Array,
        box: _Array | None,
        point: _Array,
    ) -> None: ...
    def log_density(self, X: _Array) -> _Array: ...
    def pullback(self, X: _Array, R: _Array) -> _Array: ...

class NetworkDensity(Density):
    def __init__(self, network: Network, k: int) -> None: ...

class NetworkObjective:
    def __init__(self, network: Network, precision: _Array, rho: float, logistic: bool) -> None: ...
    def move_to(self, point: _Array) -> None: ...
    def integrate(self, k: int, nodes: _Array, log_weights: _Array) -> None: ...
    def gather(self, X: _Array, w: _Array | None = None) -> _Array: ...
    def conclude(self, sums: _Array, total: float) -> tuple[float, _Array]: ...
    def ascend(self, rates: _Array, X: _Array, nodes: _Array, log_weights: _Array, edges: _Labels) -> _Array: ...

_Bytes = NDArray[np.uint8]
_Singles = NDArray[np.float32]
_Dummies = NDArray[np.uint16]

def add_trees(codes: _Bytes, sizes: _Bytes, splits: _Bytes, values: _Singles) -> _Array: ...
def linear_sums(
    numbers: _Singles,
    dummies: _Dummies,
    coefficients: _Array,
    rows: _Labels | None = None,
    lines: _Labels | None = None,
) -> _Array: ...
def term_sums(
    numbers: _Singles, dummies: _Dummies, terms: int, w: _Array, groups: _Labels | None = None, count: int = 1
) -> _Array: ...
def gram(numbers: _Singles, dummies: _Dummies, terms: int, w: _Array) -> _Array: ...

class Halving:
    def __init__(
        self,
        edges: _Array,
        latent: _Array,
        cells: _Array,
        shape: _Array,
        coarsest: float,
        finest: float,
        centres: _Array,
        spreads: _Array,
        targets: _Array,
        draws: bool,
    ) -> None: ...
    def cut(self, codes: _Bytes, anchors: _Array, factors: _Array) -> tuple[_Labels, _Array, _Array, _Bytes]: ...
    def choose(self, corrections: _Array) -> None: ...
    def tops(self) -> _Array: ...
    def places(self) -> _Array: ...
    def masses(self) -> _Array: ...
def share_out_units(
    table: Array,
    terms: Array,
    coefficients: Array,
    labels: Array | None,
    owners: Array | None,
    w: Array | None,
    scores: Array,
    learning: bool,
) -> Array: ...

class Regressions:
    def __init__(
        self,
        response: str,
        weights: _Array,
        coefficients: _Array,
        deviations: _Array | None,
        has_size: bool,
        has_sides: bool,
    ) -> None: ...
    def log_joint(self, X: _Array, out: _Array) -> bool: ...
    def logpdf(self, X: _Array, out: _Array) -> bool: ...
    def responsibilities(self, X: _Array, out: _Array) -> bool: ...
    def labels(self, X: _Array, out: _Labels) -> bool: ...
    def statistics(self, X: _Array, R: _Array) -> _Array: ...
    def sweep(self, X: _Array, w: _Array | None = None, others: _Array | None = None) -> _Array: ...

def regression_step(
    statistics: _Array,
    coefficients: _Array,
    is_shared: _Bytes,
    deviations: _Array | None = None,
    precision: float = 0,
    centre: float = 0,
    reach: _Array | None = None,
) -> tuple[_Array, _Array]: ...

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
    diagonal: bool
    student: bool
    def __init__(
        self, weights: _Array, means: _Array, factors: _Array, noise: _Array | None = None, dofs: _Array | None = None
    ) -> None: ...
    def conditional(self, X: _Array) -> tuple[_Array, _Array, _Array]: ...
    def flatten(self) -> _Array: ...
    def unpack(self, flat: _Array) -> _Point: ...
    def sweep(self, X: _Array, w: _Array | None = None, others: _Array | None = None) -> _Array: ...
    def moments(self, X: _Array, R: _Array) -> _Array: ...
    def logpdf(self, X: _Array, out: _Array) -> None: ...
    def labels(self, X: _Array, out: _Labels) -> None: ...
    def log_joint(self, X: _Array, out: _Array) -> None: ...
    def responsibilities(self, X: _Array, out: _Array) -> None: ...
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
        weight_prior: float = 0,
        fit_dof: bool = False,
        scarcity: float = 0,
    ) -> None: ...
    def __call__(self, current: Ellipses, sums: _Array) -> _Point: ...

class Iteration: ...

class PythonIteration(Iteration):
    def __init__(self, step: Callable[[_Array], tuple[float, _Array]], size: int) -> None: ...

class EllipseIteration(Iteration):
    def __init__(
        self,
        current: Ellipses,
        update: Update,
        gather: tuple[_Array, _Array | None] | Callable[[Callable[[_Array, _Array | None], _Array]], _Array],
        total: float,
    ) -> None: ...

def iterate(
    iteration: Iteration,
    point: _Array,
    previous: _Array,
    run: int,
    past: Sequence[float],
    limit: int,
    tol: float,
    accelerated: bool,
) -> tuple[_Array, _Array, int, _Array, float]: ...
def kmeans(Z: _Array, w: _Array | None, count: int, rng: np.random.Generator, refine: bool = True) -> _Labels: ...
def dof_rate() -> float: ...
def normals(n: int, d: int, rng: np.random.Generator) -> _Array: ...
def choose(weights: _Array, uniforms: _Array) -> _Labels: ...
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

"""The contract of a component family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

from mixframe._ext import kernels
from mixframe.contracts.integrator import Nodes
from mixframe.contracts.parameters import Real
from mixframe.contracts.plugin import Plugin, optional
from mixframe.data.columns import Columns
from mixframe.data.rows import Rows
from mixframe.data.types import Array, Labels, Mask, Params, Rng


class Kernel(Protocol):
    """Weighted components, ready for chunks of rows. The methods with `out` write their answer there."""

    def log_joint(self, X: Array, out: Array) -> None:
        """Each component's log-density plus its log-weight, (n, K)."""

    def logpdf(self, X: Array, out: Array) -> None:
        """The log of the weighted sum of the densities, (n,)."""

    def responsibilities(self, X: Array, out: Array) -> None:
        """Each component's probability given the row, (n, K)."""

    def labels(self, X: Array, out: Labels) -> None:
        """The likeliest component, (n,)."""


class Sweep(Protocol):
    """A fused E-step."""

    def __call__(self, X: Array, w: Array | None, others: Array | None) -> Array:
        """The flat array [log-likelihood, K counts, K rows of statistics] of the rows X with weights w.

        `others` is the weighted log-density of the mixture's other blocks, if it has any.
        """


class Laws(Protocol):
    """A flat batch of distributions of one number. Arguments and answers have one value for each."""

    def cdf(self, x: Array) -> Array:
        """The probability of a value up to x."""

    def ppf(self, q: Array | float) -> Array:
        """The inverse of `cdf`, for q strictly between 0 and 1."""

    def mean(self) -> Array:
        """NaN where there is none."""


class CompiledEM(NamedTuple):
    """A whole EM step as a map on flat points, where it starts, and how a point gives (weights, params)."""

    iteration: kernels.Iteration
    point: Array
    unpack: Callable[[Array], tuple[Array, Params]]


class CompiledObjective(Protocol):
    """The training objective of a mixture of one family, on points laid out as `Model.flatten`."""

    def __call__(self, point: Array, rows: Rows, nodes: Sequence[Nodes]) -> tuple[float, Array]:
        """The value per row, prior included, and its gradient."""

    def ascend(self, point: Array, rates: Array, X: Array, nodes: Sequence[Nodes]) -> Array:
        """The point after one plain gradient step for each row in turn."""


@dataclass(frozen=True)
class Family(Plugin, ABC):
    """A kind of component. It holds options only: parameters are passed in, stacked over K components.

    X is (n, d) float64, and may have no rows. R is (n, K): how much of each row, with its weight, each
    component owns. Methods must not change their arguments, and may be called from several threads.

    Only the abstract methods are needed. `mixframe.testing.check_family` tests the others against them.
    """

    kind: ClassVar[str] = "family"
    normalised = True  # if False, the core divides each component by its integral
    bounded = False  # if True, `support` gives a box
    rho = 0.0  # and, in training, charges rho / 2 * (1 - integral)^2 a row
    rounding = True  # whether numerical training spreads each value over the interval that rounds to it

    @abstractmethod
    def parameters(self, d: int) -> Mapping[str, Real]:
        """The name, kind and shape of each parameter, in d dimensions."""

    @abstractmethod
    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        """Starting parameters for components that own these shares of the rows."""

    @abstractmethod
    def log_density(self, params: Params, X: Array) -> Array:
        """Each component's log-density at each row, (n, K): never NaN, and minus infinity outside the support.

        `params` may hold any subset of the components.
        """

    def prepare(self, columns: Columns) -> Self:
        """A copy that knows what it needs of the table. Keep that in fields with `compare=False`.

        No file keeps those fields, so whatever `log_density` needs must be a `Fixed` parameter instead.
        """
        return self

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        """A copy whose prior suits these parameters. It is held fixed while a fit climbs.

        A `broad` prior keeps every component about as wide as a typical one.
        """
        return self

    @property
    def weight_prior(self) -> float:
        """Pseudo-rows for each component's weight, which keep it from dying."""
        return 0.0

    def pilot(self) -> "Family | None":
        """A quicker family to fit first; `init` then gets its responsibilities."""
        return None

    def workload(self, d: int) -> float:
        """The cost of one component beside a Gaussian's. It only decides how work is shared among threads."""
        return 1

    def complexity(self, d: int) -> float:
        """How many parameters a search charges one component for: fewer than it has, if a prior holds them."""
        return sum(kind.size for kind in self.parameters(d).values() if not kind.shared)

    def support(self, params: Params) -> Array | None:
        """The lowest and highest corner of each component's support, (K, 2, d); None for all of space."""
        return None

    def from_known(self, **values: Array) -> Params:
        """Parameters from the values that users know. Only some may be given, to hold those fixed."""
        return values

    def check(self, params: Params) -> None:
        """Raise a ValueError for given or loaded parameters that break a rule that their kinds do not state."""

    @optional(log_density)
    def refit(self, params: Params, X: Array, R: Array) -> Params:
        """The M-step from all the rows at once: parameters that raise sum(R * log_density) + log_prior.

        A column of R may be all zero, and the parameters must be valid even then.
        """
        raise NotImplementedError

    @optional(log_density, refit)
    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        """One row for each component, which adds over chunks, and from which `update` makes the M-step."""
        raise NotImplementedError

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        """Statistics that were gathered under `old`, for use with `new`. Needed if they are centred on parameters."""
        return statistics

    @optional(log_density, refit)
    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        """The M-step from the sums of R's columns and of the statistics."""
        raise NotImplementedError

    @optional(log_density, refit, update)
    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        """The M-step if, for each name in `held`, the marked components keep their value. The core restores those."""
        raise NotImplementedError

    @optional(log_density, refit, statistics)
    def sweep(self, params: Params, weights: Array) -> Sweep:
        """A fused pass that gathers what `update` takes, without forming R."""
        raise NotImplementedError

    @optional(log_density, refit, statistics, update, sweep)
    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM:
        """EM without Python, for a mixture of this family alone."""
        raise NotImplementedError

    @optional(log_density)
    def kernel(self, params: Params, weights: Array) -> Kernel:
        """A faster way to score rows."""
        raise NotImplementedError

    @optional(log_density)
    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        """One draw from each of the labelled components, (n, d)."""
        raise NotImplementedError

    @optional(log_density)
    def moments(self, params: Params) -> tuple[Array, Array]:
        """The components' means (K, d) and covariances (K, d, d)."""
        raise NotImplementedError

    @optional(log_density)
    def marginal(self, params: Params, columns: Labels) -> "tuple[Family, Params]":
        """The same components over some of the columns, in the given order."""
        raise NotImplementedError

    @optional(log_density)
    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        """The law of each wanted cell, in row-major order, given its row's numbers and the component in `labels`.

        Wanted cells are NaN. A family that offers this takes NaN as a missing cell in all its methods.
        """
        raise NotImplementedError

    @optional(log_density)
    def frame(self, params: Params) -> tuple[Array, Array]:
        """Roughly where each component's mass lies: centres (K, d) and scale matrices (K, d, d)."""
        raise NotImplementedError

    @optional(log_density)
    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        """The gradient of sum(R * log_density) in each parameter that can be learned. R may be negative."""
        raise NotImplementedError

    @optional(parameters)
    def log_prior(self, params: Params) -> tuple[float, Params]:
        """The log-prior, up to a constant, and its gradient. The M-step must include it."""
        raise NotImplementedError

    @optional(parameters)
    def curvature(self, params: Params, counts: Array) -> Params:
        """Roughly minus the objective's second derivative in each free coordinate, if components own these rows."""
        raise NotImplementedError

    @optional(log_density, refit, update)
    def blurred(self, variances: Array) -> Self:
        """A copy whose EM step takes each row as a cloud with these further variances."""
        raise NotImplementedError

    @optional(log_density)
    def roughness(self, params: Params, weights: Array, units: Array) -> tuple[float, Array, Params]:
        """The mixture's integrated squared Hessian in these units, and its gradient in the weights and parameters."""
        raise NotImplementedError

    @optional(log_density)
    def compiled_density(self, params: Params, k: int) -> kernels.Density:
        """Component k's log-density, for compiled chains."""
        raise NotImplementedError

    @optional(log_density, pullback, log_prior)
    def compiled_objective(self, params: Params, total: float, logistic: bool) -> CompiledObjective:
        """Gradient training without Python, for a mixture of this family alone on rows that weigh `total`."""
        raise NotImplementedError

    def is_fixed(self, d: int) -> bool:
        """Whether it has nothing to learn but its weight, as a background for outliers has not."""
        return not any(kind.size for kind in self.parameters(d).values())

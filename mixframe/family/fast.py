"""Fused or compiled forms of what a family's plain methods define."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Params
from mixframe.data.rows import Rows
from mixframe.family.contract import Capability, default, offered
from mixframe.integration.contract import Nodes


class Kernel(Protocol):
    """Weighted components, ready for chunks of rows. The methods with `out` write their answer there.

    One with a true attribute `is_lean` gets unchecked rows, of float32 too, in longer chunks. Its methods return
    False if a cell may not be finite. One with `impute(X, out)` writes the imputed means there, or returns False.
    """

    def log_joint(self, X: Array, out: Array) -> object:
        """Each component's log-density plus its log-weight, (n, K)."""

    def logpdf(self, X: Array, out: Array) -> object:
        """The log of the weighted sum of the densities, (n,)."""

    def responsibilities(self, X: Array, out: Array) -> object:
        """Each component's probability given the row, (n, K)."""

    def labels(self, X: Array, out: Labels) -> object:
        """The likeliest component, (n,)."""


class Sweep(Protocol):
    """A fused E-step."""

    def __call__(self, X: Array, w: Array | None, others: Array | None) -> Array:
        """The flat array [log-likelihood, K counts, K rows of statistics] of the rows X with weights w.

        `others` is the weighted log-density of the mixture's other blocks, if it has any.
        """


class CompiledEM(NamedTuple):
    """A whole EM step as a map on flat points, where it starts, and how a point gives (weights, params)."""

    iteration: kernels.Iteration
    point: Array
    unpack: Callable[[Array], tuple[Array, Params]]


class CompiledFactor(NamedTuple):
    """Components for a compiled product, and how their part of its point, with the weights, gives their parameters.

    `has_step` says whether the kernel's own M-step is the family's.
    """

    kernel: kernels.Factor
    unpack: Callable[[Array, Array], Params]
    has_step: bool = True


class Packed(NamedTuple):
    """Rows in fewer columns, and for any parameters the factor that reads them."""

    X: Array
    factor: Callable[[Params], kernels.Factor]

    def kernel(self, params: Params, weights: Array) -> kernels.Factors:
        return kernels.Factors(weights, [self.factor(params)], [np.arange(self.X.shape[1])])


class CompiledObjective(Protocol):
    """The training objective of a mixture of one family, on points laid out as `Model.flatten`."""

    def __call__(self, point: Array, rows: Rows, nodes: Sequence[Nodes]) -> tuple[float, Array]:
        """The value per row, prior included, and its gradient."""

    def ascend(self, point: Array, rates: Array, X: Array, nodes: Sequence[Nodes]) -> Array:
        """The point after one plain gradient step for each row in turn."""


class FastPaths(Capability):
    """Each gives what the plain route gives, sooner."""

    @offered("log_density")
    def kernel(self, params: Params, weights: Array) -> Kernel:
        """A faster way to score rows."""

    @offered("log_density", "refit", "statistics")
    def sweep(self, params: Params, weights: Array) -> Sweep:
        """A fused pass that gathers what `update` takes, without forming R."""

    @offered("log_density", "refit", "statistics", "update", "sweep")
    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM | None:
        """EM without Python, for a mixture of this family alone. None leaves these rows to the other routes."""

    @offered("log_density", "kernel", "refit", "statistics", "sweep")
    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor:
        """The components as a factor that shares one pass with others. For `learning`, it is as in `sweep`."""

    @offered("log_density", "kernel", "statistics", "compiled_factor")
    def packed(self, params: Params, rows: Rows) -> Packed | None:
        """A form of the rows that is quicker to pass over many times. None if it would not repay making."""

    @offered("log_density")
    def compiled_density(self, params: Params, k: int) -> kernels.Density:
        """Component k's log-density, for compiled chains."""

    @offered("log_density", "pullback", "log_prior")
    def compiled_objective(self, params: Params, total: float, logistic: bool) -> CompiledObjective:
        """Gradient training without Python, for a mixture of this family alone on rows that weigh `total`."""

    @default
    def workload(self, d: int) -> float:
        """The cost of one component beside a Gaussian's. It only decides how work is shared among threads."""
        return 1

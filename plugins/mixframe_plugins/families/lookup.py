"""What the families of categories and counts share: one compiled factor does their scores, statistics and EM."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Family, Labels, Mask, Params, Rows, check_number
from mixframe.api.fast import CompiledEM, CompiledFactor, Kernel, Sweep, kernels, row_cost
from mixframe.api.toolkit import Priors

START_PRIOR = 1.0  # the fewest pseudo-rows in a start, since EM never revives a level or a rate that it left at zero


def lookup_cost(d: int) -> float:
    """As `row_cost`, for one component."""
    return 3 + d / 2


def compiled_product(factors: Sequence[CompiledFactor], groups: Sequence[Labels], weights: Array) -> kernels.Factors:
    return kernels.Factors(weights, [factor.kernel for factor in factors], groups)


def product_em(
    family: Family, factors: Sequence[CompiledFactor], groups: Sequence[Labels], weights: Array, rows: Rows
) -> CompiledEM:
    """Compiled EM for a family that is the product of these factors."""
    count, points = len(weights), [weights, *(factor.kernel.flatten() for factor in factors)]
    edges = np.cumsum([len(point) for point in points])
    costs = (row_cost(1, f.d) if isinstance(f, kernels.EllipseFactor) else lookup_cost(f.d) for f, *_ in factors)
    load = math.ceil(count * sum(costs) / row_cost(1, rows.d))
    gather = rows.chunk() if rows.is_one_chunk(load) else functools.partial(rows.sum, n_components=load)

    def unpack(point: Array) -> tuple[Array, Params]:
        parts = (f.unpack(point[a:b], point[:count]) for f, a, b in zip(factors, edges, edges[1:], strict=False))
        return point[:count], {name: value for part in parts for name, value in part.items()}

    product = compiled_product(factors, groups, weights)
    iteration = kernels.FactorIteration(product, Priors(family).weights(count), gather, rows.total)
    return CompiledEM(iteration, np.concatenate(points), unpack)


@dataclass(frozen=True)
class Lookup(Family):
    """A family of whole-numbered cells."""

    rounding = False
    prior: float = 1.0

    def __post_init__(self) -> None:
        check_number("prior", self.prior)

    @property
    def weight_prior(self) -> float:
        return min(self.prior, 1.0)

    @abstractmethod
    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor: ...

    @abstractmethod
    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params: ...

    def _alone(self, params: Params, weights: Array | None = None) -> kernels.Factors:
        factor = self.compiled_factor(params).kernel
        return kernels.Factors(np.ones(factor.count) if weights is None else weights, [factor], [np.arange(factor.d)])

    def log_density(self, params: Params, X: Array) -> Array:
        kernel = self._alone(params)
        out = np.empty((len(X), kernel.count))
        kernel.log_joint(X, out)
        return out

    def kernel(self, params: Params, weights: Array) -> Kernel:
        return self._alone(params, weights)

    def sweep(self, params: Params, weights: Array) -> Sweep:
        return self._alone(params, weights).sweep

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return self._alone(params).statistics(X, R)

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        return self.update_holding(params, counts, statistics, {})

    def refit(self, params: Params, X: Array, R: Array) -> Params:
        return self.update(params, R.sum(axis=0), self.statistics(params, X, R))

    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM:
        return product_em(self, [self.compiled_factor(params, True)], [np.arange(rows.d)], weights, rows)

    def workload(self, d: int) -> float:
        return lookup_cost(d) / row_cost(1, d)

"""A distribution of coordinates, seen through a transform as one of columns."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions.block import Block
from mixframe.distributions.kernels import TransformedKernel
from mixframe.distributions.mixture import FiniteMixture, Term
from mixframe.distributions.protocol import Columnwise, Distribution, Transform
from mixframe.family.fast import Kernel
from mixframe.integration.univariate import QUANTILE_NODES, QUANTILE_WEIGHTS

SLIGHT = 1e-4  # a component with a smaller responsibility for a row needs no quadrature for its cells' means


@dataclass(frozen=True, eq=False, repr=False)
class Transformed:
    """Any distribution, under any transform."""

    base: Distribution
    transform: Transform

    @property
    def d(self) -> int:
        return self.transform.d

    def logpdf(self, X: Array) -> Array:
        Z, log_jacobians = self.transform.forward(X)
        return self.base.logpdf(Z) + log_jacobians

    def draw(self, n: int, rng: Rng) -> Array:
        return self.transform.inverse(self.base.draw(n, rng))


@dataclass(frozen=True)
class Chained(Transform):
    """One transform, and then another of its coordinates."""

    first: Transform
    second: Transform

    @classmethod
    def of(cls, first: Transform, second: Transform | None) -> Transform:
        return cls(first, second) if second else first

    @property
    def d(self) -> int:
        return self.first.d

    def forward(self, X: Array) -> tuple[Array, Array]:
        Y, log_jacobians = self.first.forward(X)
        Z, further = self.second.forward(Y)
        return Z, log_jacobians + further

    def inverse(self, Z: Array) -> Array:
        return self.first.inverse(self.second.inverse(Z))


@dataclass(frozen=True)
class Hidden(Columnwise):
    """Shows only the `kept` ones of `width` coordinates. The others are missing, and so are integrated out."""

    kept: tuple[int, ...]
    width: int

    @property
    def d(self) -> int:
        return len(self.kept)

    @functools.cached_property
    def sources(self) -> Labels:
        sources = np.full(self.width, -1)
        sources[list(self.kept)] = np.arange(self.d)
        return sources

    @property
    def nonlinear(self) -> Mask:
        return np.zeros(self.d, dtype=bool)

    def forward(self, X: Array) -> tuple[Array, Array]:
        Z = np.full((len(X), self.width), np.nan)
        Z[:, self.kept] = X
        return Z, np.zeros(len(X))

    def inverse(self, Z: Array) -> Array:
        return Z[:, self.kept]

    def places(self, columns: Labels) -> Labels:
        return np.array(self.kept).take(columns)

    def take(self, columns: Labels) -> None:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class TransformedMixture(FiniteMixture, Transformed):
    """A mixture keeps its components under any transform. It answers questions about columns under a columnwise one."""

    base: FiniteMixture

    @property
    def d(self) -> int:
        return self.transform.d

    @property
    def weights(self) -> Array:
        return self.base.weights

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        if isinstance(self.transform, Hidden):
            return tuple(replace(block, kept=self.transform.kept) for block in self.base.blocks)
        return tuple(replace(b, transform=Chained.of(self.transform, b.transform)) for b in self.base.blocks)

    def kernel_with(self, weights: Array) -> Kernel:
        return TransformedKernel(self.base.kernel_with(weights), self.transform)

    def sample(self, labels: Labels, rng: Rng) -> Array:
        return self.transform.inverse(self.base.sample(labels, rng))

    @property
    def _columnwise(self) -> Columnwise:
        if not isinstance(self.transform, Columnwise):
            raise ValueError("Under a transform that mixes columns, a distribution can only score and draw whole rows.")
        return self.transform

    def _by_coordinate(self, by_column: NDArray[Any], hidden: float) -> NDArray[Any]:
        sources = self._columnwise.sources
        table = by_column.take(sources, axis=1)
        table[:, sources < 0] = hidden
        return table

    def fill(self, X: Array, wanted: Mask, labels: Labels, rng: Rng) -> Array:
        Z = self.base.fill(self.transform.forward(X)[0], self._by_coordinate(wanted, False), labels, rng)
        return np.where(wanted, self.transform.inverse(Z), X)

    def terms(self, X: Array, R: Array, cells: Labels) -> Iterator[Term]:
        """Quantiles on a grid are slow, so there the slight components are asked apart."""
        transform, at = self._columnwise, np.flatnonzero(cells >= 0)
        column_of = np.empty(cells.max(initial=0) + 1, np.intp)
        column_of[cells.take(at)] = columns = at % self.d
        Z, cells = transform.forward(X)[0], self._by_coordinate(cells, -1)
        is_parted = transform.nonlinear[columns].any() and not self.has_conditional_formulas
        for own in (R * (R > SLIGHT), R * (R <= SLIGHT)) if is_parted else (R,):
            for laws, numbers, weights in self.base.terms(Z, own, cells):
                yield transform.of_cells(laws, column_of[numbers], weights <= SLIGHT), numbers, weights

    def marginal(self, columns: Labels) -> FiniteMixture:
        base, transform = self.base.marginal(self._columnwise.places(columns)), self._columnwise.take(columns)
        return TransformedMixture(base, transform) if transform else base

    def support(self) -> Array:
        return self._columnwise.inverse(self.base.support())

    @property
    def _own_coordinates(self) -> Labels:
        return self._columnwise.places(np.arange(self.d))[: self.d]

    def spreads(self) -> tuple[Array, Array]:
        """Those of a nonlinear column are by quadrature over each component's quantiles, or else from fixed draws."""
        (means, variances), own = (each[:, self._own_coordinates] for each in self.base.spreads()), self._columnwise
        if not own.nonlinear.any():
            return means, variances
        is_endless = np.isinf(variances) & np.isinf(np.ptp(self.support(), axis=0))
        if self.has_conditional_formulas:
            distributions = self.by_component(own.nonlinear)
            nodes = np.array([distributions.ppf(q) for q in QUANTILE_NODES])
            found = np.array([distributions.mean(), QUANTILE_WEIGHTS @ (nodes - QUANTILE_WEIGHTS @ nodes) ** 2])
        else:
            found = np.hstack(
                [[X.mean(axis=0)[own.nonlinear], X.var(axis=0)[own.nonlinear]] for X in self.fixed_draws()]
            )
        means[:, own.nonlinear], variances[:, own.nonlinear] = found.reshape(2, self.n_components, -1)
        return means, np.where(is_endless | np.isnan(means), np.inf, variances)

    def _linear_covariances(self) -> Array:
        """The components' covariances, of which those of the nonlinear columns do not count."""
        return self.base.moments()[1][:, self._own_coordinates][:, :, self._own_coordinates]

    def moments(self) -> tuple[Array, Array]:
        """The correlations of a nonlinear column come from fixed draws."""
        (means, variances), exact, nonlinear = self.spreads(), self._linear_covariances(), self._columnwise.nonlinear
        if not nonlinear.any():
            return means, exact
        drawn = np.array([np.atleast_2d(np.cov(X.T)) for X in self.fixed_draws()])
        is_endless, has_no_mean = np.isinf(variances), np.isnan(means)
        scales = np.sqrt(np.where(is_endless, 1, variances) / np.where(is_endless, 1, drawn.diagonal(0, 1, 2) + 1e-200))
        drawn = drawn * scales[:, :, None] * scales[:, None]
        np.einsum("kii->ki", drawn)[...] = variances
        drawn[is_endless[:, :, None] & is_endless[:, None] | has_no_mean[:, :, None] | has_no_mean[:, None]] = np.inf
        return means, np.where(nonlinear[:, None] | nonlinear, drawn, exact)

"""The increasing map of each real column that a block lies under: sharp edges first, and then a warp."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions.block import Block
from mixframe.distributions.mixture import TASK_CELLS
from mixframe.distributions.protocol import Columnwise
from mixframe.family.queries import Laws
from mixframe.integration.univariate import QUANTILE_NODES, QUANTILE_WEIGHTS
from mixframe.transforms.edges import Edges
from mixframe.transforms.warp import Warp


@dataclass(frozen=True, eq=False)
class Monotone(Columnwise):
    """Of `width` columns. Two with the same values are equal, so that their blocks can share the work."""

    width: int
    warp: Warp | None = None
    edges: Edges = Edges()  # noqa: RUF009

    @classmethod
    def of(cls, block: Block) -> "Monotone":
        """That of a block, which changes nothing if the block has none."""
        if not isinstance(block.transform, Monotone | None):
            raise ValueError(f"This needs a block under a warp and edges alone; got {block.transform!r}.")
        return block.transform or cls(block.width)

    def checked(self) -> "Monotone":
        if self.warp:
            self.warp.checked(self.d)
        self.edges.check(self.d)
        return self

    @functools.cached_property
    def _key(self) -> tuple[object, ...]:
        return self.width, np.array(self.warp or ()).tobytes(), self.edges and self.edges.table().tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Monotone) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def d(self) -> int:
        return self.width

    @property
    def sources(self) -> Labels:
        return np.arange(self.d)

    @functools.cached_property
    def nonlinear(self) -> Mask:
        changed = self.warp.changed if self.warp else np.zeros(self.d, dtype=bool)
        for edge in self.edges:
            changed[edge.columns] = True
        return changed

    @functools.cached_property
    def _warped(self) -> tuple[Labels, Warp | None]:
        """The columns that the warp changes, which may be few, and their own warp."""
        columns = np.flatnonzero(self.warp.changed if self.warp else [])
        return columns, self.warp.take(columns) if self.warp and len(columns) else None

    def forward(self, X: Array) -> tuple[Array, Array]:
        Y, log_jacobians = self.edges.forward(X)
        Z, further = self.warp.forward(Y) if self.warp else (Y, 0)
        return Z, log_jacobians + further

    def inverse(self, Z: Array) -> Array:
        columns, warp = self._warped
        if warp:
            Z = Z.copy()
            Z[:, columns] = warp.inverse(Z[:, columns])
        return self.edges.inverse(Z) if self.edges else Z

    def places(self, columns: Labels) -> Labels:
        return columns

    def take(self, columns: Labels) -> "Monotone | None":
        if not self.nonlinear[columns].any():
            return None
        is_warped = self.warp and self.warp.changed[columns].any()
        return Monotone(
            len(columns), self.warp.take(columns) if self.warp and is_warped else None, self.edges.take(columns)
        )

    def of_cells(self, coordinates: Laws, columns: Labels, is_rough: Mask) -> Laws:
        is_changed = self.nonlinear[columns].any()
        return MonotoneDistributions(coordinates, self, columns, is_rough) if is_changed else coordinates


def is_warped(block: Block) -> bool:
    return isinstance(block.transform, Monotone) and block.transform.warp is not None


def under_edges(blocks: Sequence[Block], edges: Edges) -> tuple[Block, ...]:
    return tuple(
        replace(block, transform=replace(Monotone.of(block), edges=edges)) if edges else block for block in blocks
    )


@dataclass(frozen=True)
class MonotoneDistributions:
    """Each distribution is under one of the `columns` of the `whole` transform."""

    base: Laws
    whole: Monotone
    columns: Labels
    is_rough: Mask

    @functools.cached_property
    def transform(self) -> Monotone:
        """With one column for each distribution."""
        return self.whole.take(self.columns) or Monotone(len(self.columns))

    def cdf(self, x: Array) -> Array:
        values, warp = self.base.cdf(self.transform.forward(x[None])[0][0]), self.transform.warp
        return np.where(x <= warp.low, 0, np.where(x >= warp.high, 1, values)) if warp else values

    def ppf(self, q: Array | float) -> Array:
        return np.asarray(self.transform.inverse(self.base.ppf(q)[None])[0])

    def mean(self) -> Array:
        """By quadrature over the quantiles; without a warp, only of what the edges add to the exact mean."""
        warp, nodes = self.whole.warp, getattr(self.base, "symmetric_nodes", None)
        if nodes and not (warp and warp.is_bounded):
            shapes = warp.shapes if warp else np.outer([0, 1.0, 0, 0], np.ones(self.whole.d))
            centres, scales, places, standard = nodes(QUANTILE_NODES)
            scales, knots = np.where(self.is_rough, 0, scales), self.whole.edges.by_column(self.whole.d)
            means = kernels.bent_means(centres, scales, places, standard, QUANTILE_WEIGHTS, self.columns, shapes, knots)
            return np.where(np.isnan(self.base.mean()), np.nan, means)
        exact, warp = self.base.mean(), self.transform.warp
        if self.is_rough.all() and not np.isnan(exact).any():
            return np.asarray(self.transform.inverse(exact[None])[0])
        unwarped = ~warp.changed if warp else np.ones(len(exact), dtype=bool)
        mean, size = np.where(unwarped, exact, 0), max(TASK_CELLS // max(len(exact), 1), 1)
        for nodes in (slice(first, first + size) for first in range(0, len(QUANTILE_NODES), size)):
            Z, weights = np.array([self.base.ppf(q) for q in QUANTILE_NODES[nodes]]), QUANTILE_WEIGHTS[nodes]
            mean += weights @ self.transform.inverse(Z) - weights @ Z * unwarped
        return np.where(np.isnan(exact) & np.isinf(warp.high - warp.low), np.nan, mean) if warp else mean

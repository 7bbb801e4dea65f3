"""A mixture of encoded columns, as one of a table's own cells: levels, whole steps, atoms and dates."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import parallel_map
from mixframe.data.sampling import differ
from mixframe.distributions.block import Block
from mixframe.distributions.mixture import GRID_COST
from mixframe.distributions.transformed import TransformedMixture
from mixframe.family.fast import Kernel
from mixframe.family.queries import Queries
from mixframe.integration.lattice import level_probabilities
from mixframe.schema.schema import Schema
from mixframe.transforms.cell_distributions import CellDistributions, TabledDistributions
from mixframe.transforms.encoding import Encoding, listed, skipped_steps
from mixframe.transforms.pooling import by_level, unpooled

FAINT = 1e-5  # a responsibility too small to show in a mean, though not in a tail
PIECE_CELLS = 2**22  # the numbers that a piece's conditionals may hold. Each piece has a large fixed cost
EXTENT_DRAWS = 4096
QUANTILES = 128  # of a discrete number, over which the steps that its atoms displace are averaged


@dataclass(frozen=True, eq=False, repr=False)
class TypedMixture(TransformedMixture):
    """Its `blocks` are those of the encoded columns, since the encoding follows from the schema."""

    transform: Encoding

    @property
    def schema(self) -> Schema:
        return self.transform.schema

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        return self.base.blocks

    def kernel_with(self, weights: Array) -> Kernel:
        return self.base.kernel_with(weights) if self.transform.is_identity else super().kernel_with(weights)

    def sample(self, labels: Labels, rng: Rng) -> Array:
        return unpooled(self.schema, super().sample(labels, rng), rng)

    def fill(self, X: Array, wanted: Mask, labels: Labels, rng: Rng) -> Array:
        return unpooled(self.schema, super().fill(X, wanted, labels, rng), rng, wanted)

    def marginal(self, columns: Labels) -> "TypedMixture":
        return TypedMixture(self.base.marginal(self.transform.places(columns)), self.transform.take(columns))

    def support(self) -> Array:
        return self.transform.corners(self.base.support())

    def are_impossible(self, X: Array) -> Mask:
        """The cells that lie outside declared bounds, or outside the support of a bounded family."""
        low, high = self.transform.limits(self.base.support())
        return np.asarray((low > X) | (high < X))

    @functools.cached_property
    def extent(self) -> Array:
        """The lowest and highest corner of some thousands of fixed draws: where a table's cells would lie."""
        draws = self.draw(EXTENT_DRAWS, np.random.default_rng(0))
        return np.array([draws.min(axis=0), draws.max(axis=0)])

    # Conditionals

    def conditionals(self, X: Array, wanted: Mask) -> CellDistributions:
        return CellDistributions(self.base, self.transform, X, wanted)

    def _pieces(self, wanted: Mask, are_alike: bool = False) -> list[Labels]:
        """The rows that want a cell, few enough at a time for memory. A grid is large, but equal rows share one."""
        rows, cells = np.flatnonzero(wanted.any(axis=1)), int(np.count_nonzero(wanted))

        def size(block: Block) -> float:
            if (queries := Queries(block.family)).mixed_conditional:
                return len(rows) * (block.count + block.width)
            return block.count * cells * (1 if are_alike or queries.conditional else GRID_COST)

        total = sum(map(size, self.blocks))
        count = 2 * math.ceil(total / PIECE_CELLS / 2) if total > PIECE_CELLS / 2 else 1  # an even one, for the threads
        return np.array_split(rows, min(len(rows), count) or 1)

    def answer(
        self, X: Array, wanted: Mask, question: Callable[[CellDistributions, Labels], Array], least: float = 0
    ) -> Array:
        """X with question(conditionals, rows) in its wanted cells, asked of a few of the rows at a time."""
        out = X.copy()

        def work(rows: Labels) -> None:
            piece, own = X[rows], wanted[rows]
            piece[own] = question(CellDistributions(self.base, self.transform, piece, own, least), rows)
            out[rows] = piece

        if wanted.any():
            parallel_map(work, self._pieces(wanted, not differ(X, X[:1]).any()))
        return out

    def probabilities(self, X: Array, j: int) -> Array:
        """Those of the levels of column j, which is missing in X, (n, levels)."""

        def work(rows: Labels) -> Array:
            U = self.transform.forward(X[rows])[0]
            return TabledDistributions(self.base, self.transform, U, j, self.base.responsibilities(U)).probabilities

        return np.concatenate(parallel_map(work, self._pieces(np.ones((len(X), 1), bool))))

    # What each component is like

    def mark_probabilities(self, j: int) -> Array:
        """Each component's probability of each of column j's levels, or of its atoms, (K, marks)."""
        (place, count), has_rest = self.transform.marked(j), j in self.transform.with_atoms
        table = level_probabilities(self.base.by_component(np.arange(self.base.d) == place), count)
        return by_level(self.schema[j], table[:, has_rest:])

    def rest_spreads(self) -> tuple[Array, Array]:
        """Each component's means and variances of the values that are at no atom, both (K, d)."""
        encoding, (origin, step) = self.transform, self.transform.affine
        means, variances = (each[:, : self.d] for each in self.base.spreads())
        means, variances = origin + step * means, step**2 * variances
        if skipping := [j for j in encoding.with_atoms if len(skipped_steps(self.schema[j]))]:
            steps = self.base.by_component(np.isin(np.arange(self.base.d), skipping))
            U = np.zeros((QUANTILES * self.n_components, self.d))  # Only what the skipped steps add comes from these.
            U[:, skipping] = np.reshape([steps.ppf((i + 0.5) / QUANTILES) for i in range(QUANTILES)], (len(U), -1))
            cells = encoding.numbers(U)[:, skipping].reshape(QUANTILES, self.n_components, -1)
            plain = (origin + step * np.rint(U))[:, skipping].reshape(cells.shape)
            means[:, skipping] += (cells - plain).mean(axis=0)
            variances[:, skipping] += cells.var(axis=0) - plain.var(axis=0)
        return means, np.maximum(variances, 0)

    def spreads(self) -> tuple[Array, Array]:
        means, variances = self.rest_spreads()
        for j in np.flatnonzero(self.transform.nonlinear).tolist():
            column = self.schema[j]
            rest = (None,) if len(listed(column)) else (means[:, j], variances[:, j])
            means[:, j], variances[:, j] = with_marks(self.mark_probabilities(j), column.marks, *rest)
        return means, variances

    def _linear_covariances(self) -> Array:
        return super()._linear_covariances() * np.outer(step := self.transform.affine[1], step)

    @functools.cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.base.moments() if self.transform.is_identity else super().moments()

    def moments(self) -> tuple[Array, Array]:
        """A column of text has NaN."""
        (means, covariances), is_number = self._moments, np.array([column.is_number for column in self.schema])
        return np.where(is_number, means, np.nan), np.where(is_number[:, None] & is_number, covariances, np.nan)


def with_marks(
    probabilities: Array, marks: Array, mean: Array | None, variance: Array | float = 0.0
) -> tuple[Array, Array]:
    """The mean and variance of a number that is at some marks with these probabilities, (..., marks).

    Otherwise it has the given mean and variance, which is None if it is always at a mark.
    """
    if mean is None:
        whole = probabilities @ marks
        return whole, (probabilities * (marks - whole[..., None]) ** 2).sum(axis=-1)
    rest = np.maximum(1 - probabilities.sum(axis=-1), 1e-300)
    whole = probabilities @ marks + rest * mean
    return whole, (probabilities * (marks - whole[..., None]) ** 2).sum(axis=-1) + rest * (
        (mean - whole) ** 2 + variance
    )

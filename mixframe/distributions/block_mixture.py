"""A mixture of one family's components, in that family's own coordinates."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.mixture import TASK_CELLS, FiniteMixture, Term
from mixframe.distributions.transformed import Hidden, TransformedMixture
from mixframe.family.fast import Kernel
from mixframe.family.queries import Laws, Queries

NEGLIGIBLE = 1e-13  # a component with a smaller responsibility for a row takes no part in its conditionals


@dataclass(frozen=True, eq=False, repr=False)
class BlockMixture(FiniteMixture):
    """`routes` chooses between the family's formulas and numerical answers."""

    block: Block
    own_weights: Array

    @property
    def d(self) -> int:
        return self.block.d

    @property
    def weights(self) -> Array:
        return self.own_weights

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.block,)

    def kernel_with(self, weights: Array) -> Kernel:
        return routes.kernel(self.block, weights)

    def sample(self, labels: Labels, rng: Rng) -> Array:
        return routes.sample(self.block, labels, rng)

    def fill(self, X: Array, wanted: Mask, labels: Labels, rng: Rng) -> Array:
        """A cell at a time, the last first, so that a number is drawn after its indicator."""
        X, left = X.copy(), wanted.copy()
        while len(rows := np.flatnonzero(left.any(axis=1))):
            columns = self.d - 1 - left[rows, ::-1].argmax(axis=1)
            cells = routes.conditional(self.block, X[rows], labels[rows], columns[:, None] == np.arange(self.d))
            X[rows, columns], left[rows, columns] = cells.ppf(rng.uniform(1e-16, 1, len(rows))), False
        return X

    def terms(self, X: Array, R: Array, cells: Labels) -> Iterator[Term]:
        """Given its component, a product's factors are independent, so each answers for its own cells."""
        if factors := self.block.normalised_factors:
            is_asked = np.bincount(np.flatnonzero(cells >= 0) % self.d, minlength=self.d)
            for factor, own in (each for each in factors if is_asked[each[1]].any()):
                yield from BlockMixture(factor, self.weights).terms(X.take(own, axis=1), R, cells.take(own, axis=1))
            return
        rows = np.flatnonzero(np.bincount(np.flatnonzero(cells >= 0) // self.d))

        def term(ask: Callable[..., Laws], owners: NDArray[Any], rows: Labels, weights: Array) -> Term:
            own = cells.take(rows, axis=0)
            at = np.flatnonzero(wanted := own >= 0)
            return ask(X.take(rows, axis=0), owners, wanted), own.take(at), weights.take(at // self.d)

        if mixer := Queries(self.block.family).mixed_conditional:
            totals = R @ np.ones(R.shape[1])
            if len(rows := rows[totals[rows] > NEGLIGIBLE]):
                yield term(
                    functools.partial(mixer, self.block.params), R[rows] / totals[rows, None], rows, totals[rows]
                )
            return
        (labels, rows, weights), size = kernels.list_pairs(R, rows, NEGLIGIBLE), max(TASK_CELLS // self.d, 1)
        for part in (slice(first, first + size) for first in range(0, len(rows), size)):
            yield term(functools.partial(routes.conditional, self.block), labels[part], rows[part], weights[part])

    def marginal(self, columns: Labels) -> FiniteMixture:
        """Without a formula, the other columns stay, and are hidden."""
        if block := routes.marginal(self.block, columns):
            return BlockMixture(block, self.weights)
        if columns.tolist() == list(range(self.d)):
            return self
        return TransformedMixture(self, Hidden(tuple(columns.tolist()), self.d))

    def support(self) -> Array:
        if (boxes := self.block.family.support(self.block.params)) is None:
            return everywhere(self.d)
        return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])

    def moments(self) -> tuple[Array, Array]:
        return routes.moments(self.block)

"""A mixture of one family's components, in that family's own coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.mixture import FiniteMixture, Term
from mixframe.distributions.transformed import Hidden, TransformedMixture
from mixframe.family.fast import Kernel
from mixframe.family.queries import Queries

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
            for factor, columns in factors:
                if len(rows := np.flatnonzero((cells[:, columns] >= 0).any(axis=1))):
                    own = X[rows][:, columns], R[rows], cells[rows][:, columns]
                    yield from BlockMixture(factor, self.weights).terms(*own)
            return
        if mixer := Queries(self.block.family).mixed_conditional:
            totals = R.sum(axis=1)
            rows = np.flatnonzero(totals > NEGLIGIBLE)
            weights, wanted = totals[rows], cells[rows] >= 0
            distributions = mixer(self.block.params, X[rows], R[rows] / weights[:, None], wanted) if len(rows) else None
        else:
            labels, rows = np.nonzero(R.T > NEGLIGIBLE)
            weights, wanted = R[rows, labels], cells[rows] >= 0
            distributions = routes.conditional(self.block, X[rows], labels, wanted) if len(rows) else None
        if distributions is not None:
            yield distributions, cells[rows][wanted], weights[np.nonzero(wanted)[0]]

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

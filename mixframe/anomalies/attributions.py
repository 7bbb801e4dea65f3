"""Which cells make a row odd: each is set against its distribution, given the rest of its row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.anomalies.scorer import AnomalyScorer, is_label
from mixframe.common.types import Array, Labels, Mask
from mixframe.transforms import cells
from mixframe.transforms.typed import TypedBlocks

USUAL = 0.95  # the share of a cell's distribution that its usual range, or its usual levels, hold
BLAMED = 0.01  # the p-value below which a cell is to blame
MOST_BLAMED = 3  # cells in a row
SAME = 1 + 1e-9  # levels whose probabilities are within this ratio are equally likely


@dataclass(frozen=True, eq=False)
class Attributions:
    """Rows, and their `impossible` cells. A cell is judged under the scorer's mixtures, or else the model's."""

    model: TypedBlocks
    scorer: AnomalyScorer | None
    X: Array
    impossible: Mask

    def take(self, rows: Labels) -> Self:
        return replace(self, X=self.X[rows], impossible=self.impossible[rows])

    def _groups(self, hidden: Mask) -> Iterator[tuple[TypedBlocks, Labels, Array, Array, Array]]:
        """A model; the places of its rows; those in its units, less the hidden cells; their overshoot; and its ends."""
        hidden = hidden | self.impossible
        if not self.scorer:
            X = np.where(hidden, np.nan, self.X)
            yield self.model, np.arange(len(X)), X, np.zeros(X.shape), self.model.support()
            return
        for ensemble, rows, Z in self.scorer.by_fold(self.X):
            Z[hidden[rows]] = np.nan
            yield ensemble.average(self.scorer.units.schema), rows, Z, ensemble.overshoot(Z), ensemble.ends[:2]

    def p_values(self, hidden: Mask | None = None) -> Array:
        """Of every cell, (n, d), as if the hidden ones were missing."""
        out = np.ones(self.X.shape)
        for model, rows, Z, overshoot, _ in self._groups(self.impossible if hidden is None else hidden):
            out[rows] = np.column_stack([_p_values(model, Z, j) for j in range(model.d)]) * np.exp(-overshoot)
        return np.where(self.impossible, 0, out)

    def blamed(self) -> tuple[Mask, Array]:
        """The cells to blame, and their p-values. Each row has at least its oddest.

        One wrong cell makes those that depend on it look wrong too, so it is hidden before the next is sought.
        """
        blamed, p_values = np.zeros(self.X.shape, dtype=bool), np.ones(self.X.shape)
        rows = np.arange(len(self.X))
        for level in [np.inf] + [BLAMED / self.model.d] * (MOST_BLAMED - 1):
            p = np.where(blamed[rows] | np.isnan(self.X[rows]), np.inf, self.take(rows).p_values(blamed[rows]))
            is_odd = p.min(axis=1) < level
            rows, p = rows[is_odd], p[is_odd]
            blamed[rows, p.argmin(axis=1)], p_values[rows, p.argmin(axis=1)] = True, p.min(axis=1)
        return blamed, p_values

    def expectations(self, blamed: Mask) -> dict[tuple[int, int], Array]:
        """For each blamed cell, by its row and column, given the cells of its row that are not blamed.

        A number gets its median and the ends of its usual range, and a label its usual levels, likeliest first.
        """
        found = {}
        for model, rows, Z, _, ends in self._groups(blamed):
            for j in np.flatnonzero(blamed[rows].any(axis=0)).tolist():
                own, has_levels = blamed[rows, j], is_label(self.model.schema[j])
                each = _usual_levels(model, Z[own], j) if has_levels else _quantiles(model, Z[own], j, ends[:, j])
                for i, values in zip(rows[own].tolist(), each, strict=True):
                    found[i, j] = self.scorer.units.backward(values, j) if self.scorer else values
        return found


def _p_values(model: TypedBlocks, X: Array, j: int) -> Array:
    """Of column j: the chance of a level that is no likelier, or twice that of a number as far out on the same side."""
    column, seen, out = model.schema[j], ~np.isnan(X[:, j]), np.ones(len(X))
    if not seen.any():
        return out
    values, wanted = X[seen, j], np.tile(np.arange(model.d) == j, (seen.sum(), 1))
    given = np.where(wanted, np.nan, X[seen])
    if column.levels:
        table = cells.probabilities(model, given, j)
        own = (table * (column.cells == values[:, None])).sum(axis=1, keepdims=True)
        out[seen] = (table * (table <= own * SAME)).sum(axis=1)
    else:

        def cdf(x: Array) -> Array:
            return cells.fill_from_distributions(
                model, given, wanted, lambda distributions, rows: distributions.cdf(x[rows])
            )[:, j]

        up_to = below = cdf(values)
        if column.step or column.atoms:  # the value itself has a probability, which belongs to both sides
            below = cdf(values - column.step / 2 if column.step else np.nextafter(values, -np.inf))
        out[seen] = 2 * np.minimum(up_to, 1 - below)
    return out.clip(np.finfo(float).eps, 1)  # as near to 0 or 1 as a cdf can be trusted


def _quantiles(model: TypedBlocks, X: Array, j: int, ends: Array) -> list[Array]:
    """The median of column j, which is missing, and its usual range, which stops at the column's ends."""
    levels = np.tile([0.5, (1 - USUAL) / 2, (1 + USUAL) / 2], len(X))
    wanted = np.tile(np.arange(model.d) == j, (len(levels), 1))
    answer = cells.fill_from_distributions(
        model, X.repeat(3, axis=0), wanted, lambda distributions, rows: distributions.ppf(levels[rows])
    )
    return list(answer[:, j].reshape(-1, 3).clip(*ends))


def _usual_levels(model: TypedBlocks, X: Array, j: int) -> list[Array]:
    table = cells.probabilities(model, X, j)
    orders = np.argsort(-table, axis=1, kind="stable")
    counts = (np.take_along_axis(table, orders, 1).cumsum(axis=1) < USUAL).sum(axis=1) + 1
    return [order[:count].astype(float) for order, count in zip(orders, counts, strict=True)]

"""Which cells make a row odd: each is set against its distribution, given the rest of its row."""

from dataclasses import dataclass

import numpy as np

from mixframe.anomalies.scorer import AnomalyScorer
from mixframe.anomalies.units import is_label
from mixframe.common.types import Array, Mask
from mixframe.transforms.typed import TypedMixture

USUAL = 0.95  # the share of a cell's distribution that its usual range, or its usual levels, hold
BLAMED = 0.01  # the p-value below which a cell is to blame
MOST_BLAMED = 3  # cells in a row
SAME = 1 + 1e-9  # levels whose probabilities are within this ratio are equally likely


@dataclass(frozen=True, eq=False)
class Anomalies:
    """Judges rows of a model's cells. One that the model cannot have is infinitely odd, whatever the scorer says."""

    model: TypedMixture
    scorer: AnomalyScorer

    def oddness(self, X: Array) -> Array:
        return np.where(self.model.are_impossible(X).any(axis=1), np.inf, self.scorer.oddness(X))

    def cell_p_values(self, X: Array, hidden: Mask | bool = False) -> Array:
        """Of every cell, (n, d), as if the hidden ones were missing."""
        out, impossible = np.ones(X.shape), self.model.are_impossible(X)
        for model, rows, Z, overshoot, _ in self.scorer.references(X, impossible | hidden):
            p_values = np.column_stack([_p_values(model, Z, j) for j in range(model.d)])
            out[rows] = self.scorer.tempered(p_values, overshoot)
        return np.where(impossible, 0, out)

    def blamed(self, X: Array) -> tuple[Mask, Array]:
        """The cells to blame, and their p-values. Each row has at least its oddest.

        One wrong cell makes those that depend on it look wrong too, so it is hidden before the next is sought.
        """
        blamed, p_values, rows = np.zeros(X.shape, dtype=bool), np.ones(X.shape), np.arange(len(X))
        for level in [np.inf] + [BLAMED / self.model.d] * (MOST_BLAMED - 1):
            p = np.where(blamed[rows] | np.isnan(X[rows]), np.inf, self.cell_p_values(X[rows], blamed[rows]))
            is_odd = p.min(axis=1) < level
            rows, p = rows[is_odd], p[is_odd]
            blamed[rows, p.argmin(axis=1)], p_values[rows, p.argmin(axis=1)] = True, p.min(axis=1)
        return blamed, p_values

    def expectations(self, X: Array, blamed: Mask) -> dict[tuple[int, int], Array]:
        """For each blamed cell, by its row and column, given the cells of its row that are not blamed.

        A number gets its median and the ends of its usual range, and a label its usual levels, likeliest first.
        """
        found = {}
        for model, rows, Z, _, ends in self.scorer.references(X, self.model.are_impossible(X) | blamed):
            for j in np.flatnonzero(blamed[rows].any(axis=0)).tolist():
                own, has_levels = blamed[rows, j], is_label(self.model.schema[j])
                each = _usual_levels(model, Z[own], j) if has_levels else _quantiles(model, Z[own], j, ends[:, j])
                for i, values in zip(rows[own].tolist(), each, strict=True):
                    found[i, j] = self.scorer.cells(values, j)
        return found


def _p_values(model: TypedMixture, X: Array, j: int) -> Array:
    """Of column j: the chance of a level that is no likelier, or twice that of a number as far out on the same side."""
    column, seen, out = model.schema[j], ~np.isnan(X[:, j]), np.ones(len(X))
    if not seen.any():
        return out
    values, wanted = X[seen, j], np.tile(np.arange(model.d) == j, (seen.sum(), 1))
    given = np.where(wanted, np.nan, X[seen])
    if column.levels:
        table = model.probabilities(given, j)
        own = (table * (column.cells == values[:, None])).sum(axis=1, keepdims=True)
        out[seen] = (table * (table <= own * SAME)).sum(axis=1)
    else:

        def cdf(x: Array) -> Array:
            return model.answer(given, wanted, lambda distributions, rows: distributions.cdf(x[rows]))[:, j]

        up_to = below = cdf(values)
        if column.step or column.atoms:  # the value itself has a probability, which belongs to both sides
            below = cdf(values - column.step / 2 if column.step else np.nextafter(values, -np.inf))
        out[seen] = 2 * np.minimum(up_to, 1 - below)
    return out.clip(np.finfo(float).eps, 1)  # as near to 0 or 1 as a cdf can be trusted


def _quantiles(model: TypedMixture, X: Array, j: int, ends: Array) -> list[Array]:
    """The median of column j, which is missing, and its usual range, which stops at the column's ends."""
    levels = np.tile([0.5, (1 - USUAL) / 2, (1 + USUAL) / 2], len(X))
    wanted = np.tile(np.arange(model.d) == j, (len(levels), 1))
    answer = model.answer(X.repeat(3, axis=0), wanted, lambda distributions, rows: distributions.ppf(levels[rows]))
    return list(answer[:, j].reshape(-1, 3).clip(*ends))


def _usual_levels(model: TypedMixture, X: Array, j: int) -> list[Array]:
    table = model.probabilities(X, j)
    orders = np.argsort(-table, axis=1, kind="stable")
    counts = (np.take_along_axis(table, orders, 1).cumsum(axis=1) < USUAL).sum(axis=1) + 1
    return [order[:count].astype(float) for order, count in zip(orders, counts, strict=True)]

"""The tables of category columns that are joined by a forest: their layout, and the arithmetic on them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mixframe.api import Array, Labels, Real, Rng, check_count
from mixframe.api.toolkit import LatticeLaws

MAX_ENTRIES = 2**27
LEAST = 1e-300  # stands in for a probability of zero, where a logarithm or a ratio is needed


@dataclass(frozen=True)
class Forest:
    """Each column's number of levels, and its parent or -1.

    A column's table has one row for each level of its parent. A component's entries are all its tables' rows in turn.
    """

    levels: tuple[int, ...]
    parents: tuple[int, ...]

    def checked(self) -> Self:
        """Itself, if it is a forest."""
        d = len(self.levels)
        for name, low, high in (("levels", 1, MAX_ENTRIES), ("parents", -1, d - 1)):
            for value in getattr(self, name):
                check_count(f"An entry of {name}", value, low, high)
        if not len(self.parents) == len(self.order) == d:
            raise ValueError(f"parents must give each of the {d} columns a parent or -1, with no cycle.")
        return self

    @functools.cached_property
    def order(self) -> list[int]:
        """The columns, parents first. Those that hang from no root are left out."""
        children: dict[int, list[int]] = {}
        for j, parent in enumerate(self.parents):
            children.setdefault(parent, []).append(j)
        order = children.get(-1, [])
        for j in order:
            order += children.get(j, [])
        return order

    @functools.cached_property
    def arrays(self) -> tuple[Labels, Labels, Labels]:
        """The levels, the parents and the order."""
        return np.array(self.levels, np.intp), np.array(self.parents, np.intp), np.array(self.order, np.intp)

    @functools.cached_property
    def heights(self) -> list[int]:
        """The rows of each table."""
        return [1 if parent < 0 else self.levels[parent] for parent in self.parents]

    @functools.cached_property
    def offsets(self) -> list[int]:
        """Where each table starts, and the last ends."""
        return [0, *itertools.accumulate(h * levels for h, levels in zip(self.heights, self.levels, strict=True))]

    @functools.cached_property
    def row_lengths(self) -> Labels:
        return np.repeat(self.levels, self.heights)

    @functools.cached_property
    def _row_starts(self) -> Labels:
        return np.cumsum(self.row_lengths) - self.row_lengths

    def over_rows(self, values: Array, reduction: np.ufunc = np.add) -> Array:
        """In place of each entry, the sum of its row of its table."""
        return np.repeat(reduction.reduceat(values, self._row_starts, axis=-1), self.row_lengths, axis=-1)

    def table(self, values: Array, j: int) -> Array:
        """Column j's part of (K, entries) values, as (K, its parent's levels, its levels)."""
        return values[:, self.offsets[j] : self.offsets[j + 1]].reshape(len(values), self.heights[j], self.levels[j])

    def margins(self, probabilities: Array) -> list[Array]:
        """Each column's probabilities, (K, levels), with the other columns summed out."""
        found = {-1: np.ones((len(probabilities), 1))}
        for j in self.order:
            found[j] = (found[self.parents[j]][:, None] @ self.table(probabilities, j))[:, 0]
        return [found[j] for j in range(len(self.levels))]

    def draw(self, rows_of: Callable[[int, Labels, Labels], Array], labels: Labels, rng: Rng) -> Array:
        """Levels from the labelled components, (d, n). rows_of(j, components, parent's levels) gives table rows."""
        columns = np.empty((len(self.levels), len(labels)))
        for j in self.order:
            above = 0 if self.parents[j] < 0 else columns[self.parents[j]].astype(np.intp)
            pairs = labels * self.heights[j] + above
            occurs = np.bincount(pairs) > 0
            table = rows_of(j, *np.divmod(np.flatnonzero(occurs), self.heights[j]))
            columns[j] = level_distributions(table, (np.cumsum(occurs) - 1)[pairs]).ppf(1 - rng.random(len(labels)))
        return columns

    def covariances(self, probabilities: Array, deviations: Sequence[Array], variances: Array) -> Array:
        """Those of the cells, (K, d, d), from the mean deviation at each level, (K, levels), and the variances.

        Two columns are independent given their nearest common ancestor.
        """
        margins, d = self.margins(probabilities), len(self.levels)
        covariances = variances[:, None] * np.eye(d)
        # For each column: itself and its descendants so far, and their expected deviations at each of its levels.
        members = [[j] for j in range(d)]
        expected = [each[:, :, None] for each in deviations]
        for j in reversed(self.order):
            if (parent := self.parents[j]) >= 0:
                lifted = self.table(probabilities, j) @ expected[j]
                crossed = (expected[parent] * margins[parent][:, :, None]).mT @ lifted
                first, second = np.ix_(members[parent], members[j])
                covariances[:, first, second] = covariances[:, second, first] = crossed
                members[parent] += members[j]
                expected[parent] = np.concatenate([expected[parent], lifted], axis=2)
        return covariances


def level_distributions(table: Array, rows: Labels | None = None) -> LatticeLaws:
    """The distributions in some rows of a table, or in each."""
    return LatticeLaws(np.zeros(len(table)), table, np.arange(len(table)) if rows is None else rows)


def one_hot(labels: Labels, count: int) -> Array:
    return np.asarray(labels[:, None] == np.arange(count), dtype=float)


def cell_moments(margins: list[Array]) -> tuple[Array, Array]:
    """The mean and the variance of each column's cells, (K, d)."""
    means = [p @ np.arange(p.shape[1]) for p in margins]
    variances = [(p * (np.arange(p.shape[1]) - m[:, None]) ** 2).sum(1) for p, m in zip(margins, means, strict=True)]
    return np.transpose(means), np.transpose(variances)


@dataclass(frozen=True)
class Tables(Real):
    """A forest's entries, as a kind of parameter: each row of each table is a simplex."""

    forest: Forest = field(kw_only=True)

    @property
    def size(self) -> int:
        return self.shape[0] - len(self.forest.row_lengths)

    def fault(self, value: Array) -> str | None:
        valid = (value >= 0).all() and (abs(self.forest.over_rows(value) - 1) < 1e-6).all()
        return None if valid else "at least zero, and sum to one over each column's levels"

    def free(self, value: Array) -> Array:
        return np.log(np.maximum(value, LEAST))

    def constrain(self, free: Array) -> Array:
        odds = np.exp(free - self.forest.over_rows(free, np.maximum))
        return odds / self.forest.over_rows(odds)

    def pull(self, value: Array, gradient: Array) -> Array:
        return value * (gradient - self.forest.over_rows(gradient * value))

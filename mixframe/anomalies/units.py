"""The units in which an anomaly scorer sees a table's cells."""

import functools
from dataclasses import dataclass

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.schema.schema import Column, Schema

FARTHEST = 1e9  # deviations; keeps every score finite


def is_label(column: Column) -> bool:
    """Whether its cells are only names. In any other column, a value is odder the farther out it lies."""
    return bool(column.levels) and not column.is_number


@dataclass(frozen=True, eq=False)
class Units:
    """Standard units for numbers, whatever their steps and atoms, and places for levels.

    widths: a skewed amount is first taken as asinh(cell / width), which is its logarithm but for cells near zero.
        Any other column has 0.
    common: for each category, the cells of the levels that are not rare. Those levels become their places there, and
        all the others, seen or not, one more level. Any other column has none.
    labels: the categories that are not numbers. The others, such as flags and ratings, are numbers too.
    """

    centre: Array
    spread: Array
    widths: Array
    common: tuple[Array, ...]
    labels: Mask

    @functools.cached_property
    def categories(self) -> Mask:
        return np.array([len(cells) > 0 for cells in self.common])

    @functools.cached_property
    def schema(self) -> Schema:
        """The columns as the mixtures have them."""
        counts = map(len, self.common)
        return Schema(tuple(Column("category", levels=tuple(range(n + 1))) if n else Column() for n in counts))

    def take(self, columns: Labels) -> "Units":
        common = tuple(self.common[j] for j in columns)
        return Units(self.centre[columns], self.spread[columns], self.widths[columns], common, self.labels[columns])

    def forward(self, X: Array) -> tuple[Array, Array]:
        """The rows twice: with places for labels alone, to measure distances; and for all categories, for mixtures."""
        with np.errstate(over="ignore"):
            Z = ((rescaled(X, self.widths) - self.centre) / self.spread).clip(-FARTHEST, FARTHEST)
        coded = Z.copy() if (self.categories & ~self.labels).any() else Z
        for j in np.flatnonzero(self.categories).tolist():
            cells = self.common[j]
            places = np.searchsorted(cells, X[:, j])
            places[cells.take(places, mode="clip") != X[:, j]] = len(cells)
            coded[:, j] = np.where(np.isnan(X[:, j]), np.nan, places)
        Z[:, self.labels] = coded[:, self.labels]
        return Z, coded

    def backward(self, values: Array, j: int) -> Array:
        """The cells of column j. The level that stands for the rare ones has none, and is dropped."""
        if cells := self.common[j].tolist():
            return np.array([cells[int(place)] for place in values if place < len(cells)])
        values = self.centre[j] + self.spread[j] * values
        return np.asarray(self.widths[j] * np.sinh(values) if self.widths[j] else values)


def rescaled(X: Array, widths: Array) -> Array:
    """The cells, with each skewed amount on its own scale."""
    if not (skewed := widths > 0).any():
        return X
    X = X.copy()
    X[:, skewed] = np.arcsinh(X[:, skewed] / widths[skewed])
    return X

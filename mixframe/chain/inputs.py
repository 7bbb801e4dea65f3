"""How a column's model sees other columns: as the terms of a linear model, and as a byte each for the trees."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from mixframe._ext import kernels
from mixframe.chain.bins import Lattice, knots, tail_means
from mixframe.chain.trees import Codes
from mixframe.common.types import Array, Labels, Mask
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.ties import SHARED

RANGES = 220  # of a number, which with its atoms and its missing cells must fit in a byte
RANGE_ROWS = 8  # the fewest in one
FEW_VALUES = 32  # a number with no more, such as a month or an hour, also has a dummy for each
TREE_INPUTS = 16  # the trees see so many of the most related columns
MOST_DUMMIES = 1024


class Coded(NamedTuple):
    """One column's cells: its `numbers`, (k, n), and the dummy and the byte of each."""

    numbers: NDArray[np.float32]
    dummies: NDArray[np.uint16]
    codes: Codes


@dataclass(frozen=True, eq=False)
class Coding:
    """A column as an input. Its `edges` make ranges, and one more range holds the missing cells.

    lines: for each of its numbers, the value at each range's lower edge and the slope, (k, 2, ranges).
    dummies, codes: of each range. Dummies are numbered from the commonest.
    """

    edges: Array
    lines: Array
    dummies: NDArray[np.uint16]
    codes: Codes

    @functools.cached_property
    def n_dummies(self) -> int:
        return int(self.dummies.max()) + 1

    def ranges(self, cells: Array) -> Labels:
        return np.where(np.isnan(cells), len(self.edges) - 1, np.searchsorted(self.edges[1:-1], cells))

    def __call__(self, cells: Array) -> Coded:
        at = self.ranges(cells)
        numbers = np.empty((len(self.lines), len(cells)), np.float32)
        if len(numbers):
            offsets = np.fmin(np.fmax(cells, self.edges[0]), self.edges[-1]) - self.edges[at]
            for out, (starts, slopes) in zip(numbers, self.lines, strict=True):
                out[:] = starts[at] + slopes[at] * offsets
        return Coded(numbers, self.dummies[at], self.codes[at])

    def ordered(self, order: Labels) -> "Coding":
        """With a category's bytes in another order of its ranges."""
        return replace(self, codes=_bytes(np.argsort(order)))


class Known:
    """Rows' cells, (d, n). A column is coded when a model first asks for it, and must not change afterwards."""

    def __init__(self, schema: Schema, cells: Array, codings: Sequence[Coding]) -> None:
        self.schema, self.cells, self.codings, self.n = schema, cells, codings, cells.shape[1]
        self._coded: dict[int, Coded] = {}

    def coded(self, j: int) -> Coded:
        if j not in self._coded:
            self._coded[j] = self.codings[j](self.cells[j])
        return self._coded[j]

    def repeated(self, count: int) -> "Known":
        return Known(self.schema, np.tile(self.cells, count), self.codings)

    def extended(self, columns: Sequence[Column], cells: Array, codings: Sequence[Coding]) -> "Known":
        schema = replace(self.schema, left_out=()).extended(columns)
        wider = Known(schema, np.vstack([self.cells, cells]), [*self.codings, *codings])
        wider._coded = dict(self._coded)
        return wider

    def take(self, rows: Labels) -> "Known":
        return self if len(rows) == self.n else Known(self.schema, self.cells[:, rows], self.codings)


def _bytes(ranks: Labels) -> Codes:
    return (ranks * min(1, 255 / len(ranks))).astype(np.uint8)


def fit_coding(column: Column, cells: Array, w: Array) -> Coding:
    """A number is seen in its units, by its normal score and, if it is an amount, by its logarithm."""
    rising = np.sort(cells[~np.isnan(cells)])
    if column.levels:
        edges = np.r_[column.cells[0], (column.cells[1:] + column.cells[:-1]) / 2, column.cells[-1]]
    else:
        edges = _edges(column, rising)
    blank = Coding(edges, np.empty((0, 2, len(edges))), np.empty(0, np.uint16), np.empty(0, np.uint8))
    at, count = blank.ranges(cells), len(edges)
    masses, groups = np.bincount(at, w, count).astype(float), np.arange(count)
    if not column.levels and len(np.unique(rising)) > FEW_VALUES:
        groups = np.where(np.isin(groups, blank.ranges(np.r_[column.atoms, np.nan])), groups, count)
    groups[np.bincount(at, minlength=count) < SHARED] = count
    totals = np.bincount(groups, masses, count + 1)
    ranks = np.argsort(np.argsort(-totals, kind="stable"))
    dummies = np.where(totals[groups] > 0, ranks[groups], 0).astype(np.uint16)
    coding = replace(blank, dummies=dummies, codes=_bytes(np.roll(np.arange(count), -1)))
    if (column.levels and not (column.ordered and len(column.levels) > 2)) or edges[0] == edges[-1]:
        return coding
    is_quantity = ~np.isin(np.arange(count), blank.ranges(np.r_[column.codes, np.nan]))
    return replace(coding, lines=_lines(column, edges, masses * is_quantity, cells, at, w) * is_quantity)


def _edges(column: Column, rising: Array) -> Array:
    """Common values count for less, so that the others have ranges too. Each atom has its own."""
    if len(rising) < SHARED:
        return np.zeros(2)
    lattice = Lattice.of(column)
    is_whole, points = bool(lattice.step), lattice.points(rising)
    values, counts = np.unique(points, return_counts=True)
    capped = np.repeat(values, np.minimum(counts, max(RANGE_ROWS, len(points) // RANGES)))
    inner = knots(capped, np.linspace(0, 1, RANGES), is_whole, RANGE_ROWS)
    own = values[counts >= SHARED] if len(values) <= FEW_VALUES else lattice.points(np.array(column.atoms))
    beside = np.r_[own - 0.5, own + 0.5] if is_whole else np.r_[np.nextafter(own, -np.inf), own]
    low, high = inner[[0, -1]] + np.array([-2, 2]) * tail_means(points, is_whole)
    edges = lattice.cells(np.unique(np.r_[low, inner if len(values) > FEW_VALUES else [], beside, high]))
    return np.unique(edges.clip(0)) if rising[0] >= 0 and rising[-1] > 0 and not is_whole else edges


def _lines(column: Column, edges: Array, masses: Array, cells: Array, at: Labels, w: Array) -> Array:
    """Each scale, standardised, as a line in each range. The range of missing cells has the mean."""
    widths, total = np.diff(edges), masses.sum()
    curves = [edges]
    if not column.levels:
        curves.append(special.ndtri((np.r_[0, np.cumsum(masses[:-1])] + 0.5 * w.mean()) / (total + w.mean())))
    if column.is_amount and (edges > 0).sum() > 1:
        curves.append(np.log(edges.clip(edges[edges > 0][0] / 2)))
    lines = np.zeros((len(curves), 2, len(edges)))
    offsets, w = np.nan_to_num(cells.clip(edges[0], edges[-1]) - edges[at]), w * (masses[at] > 0)
    is_wide = widths > 1e-12 * abs(edges[1:]) + 1e-300
    for (starts, slopes), curve in zip(lines, curves, strict=True):
        starts[:-1] = np.where(is_wide, curve[:-1], (curve[:-1] + curve[1:]) / 2)
        np.divide(np.diff(curve), widths, out=slopes[:-1], where=is_wide)
        values = starts[at] + slopes[at] * offsets
        mean = w @ values / (total or 1)
        spread = np.sqrt(w @ (values - mean) ** 2 / (total or 1))
        scale = 1 / spread if spread > 1e-9 * np.ptp(curve) else 0
        starts[:], slopes[:] = (starts - mean) * scale, slopes * scale
    return lines


@dataclass(frozen=True, eq=False)
class Design:
    """The inputs of n rows. The terms are the `numbers`, of which the first is one, and then the dummies.

    plain: the terms that an analyst would regress on, which are the dummies and the numbers in their own units.
    """

    numbers: NDArray[np.float32]
    dummies: NDArray[np.uint16]
    plain: Mask
    codes: Codes

    @property
    def terms(self) -> int:
        return len(self.plain)

    @property
    def n(self) -> int:
        return int(self.numbers.shape[1])

    def take(self, rows: Labels) -> "Design":
        """Some distinct rows, in rising order if they are all."""
        if len(rows) == self.n:
            return self
        return Design(self.numbers.take(rows, 1), self.dummies.take(rows, 1), self.plain, self.codes.take(rows, 1))

    def times(self, coefficients: Array) -> Array:
        return kernels.linear_sums(self.numbers, self.dummies, np.ascontiguousarray(coefficients)[None])

    def sums(self, w: Array) -> Array:
        """The weighted sum of each term."""
        return kernels.term_sums(self.numbers, self.dummies, self.terms, w)[:, 0]

    def level_sums(self, w: Array, levels: Labels, count: int) -> Array:
        """The same for the rows of each level, (terms, count)."""
        return kernels.term_sums(self.numbers, self.dummies, self.terms, w, levels, count)

    def gram(self, w: Array) -> Array:
        """The weighted cross-products of the terms, of which only the lower triangle is filled."""
        products, roots = kernels.gram(self.numbers, self.dummies, self.terms, w), self.numbers * np.sqrt(w)
        products[: len(roots), : len(roots)] = roots @ roots.T
        return products


@dataclass(frozen=True, eq=False)
class Inputs:
    """The `columns` that a model sees, most related first, and how many numbers and dummies it takes of each."""

    columns: Labels
    numbers: Labels
    dummies: Labels

    @classmethod
    def of(cls, columns: Labels, codings: Sequence[Coding], levels: int) -> "Inputs":
        """The further columns are seen in their units alone. Rare levels share a dummy if there are too many.

        A model of many `levels` sums each term by level, so it can have fewer.
        """
        numbers = np.array([len(codings[j].lines) for j in columns], np.intp)
        dummies = np.array([codings[j].n_dummies for j in columns], np.intp)
        numbers[TREE_INPUTS:] = numbers[TREE_INPUTS:].clip(max=1)
        rising, room = np.sort(dummies), min(MOST_DUMMIES, 2**23 // max(levels, 1))
        most = ((room - np.cumsum(rising) + rising) // np.arange(len(rising), 0, -1)).max(initial=0)
        return cls(columns, numbers, np.where((dummies := dummies.clip(max=most)) > 1, dummies, 0))

    def in_units(self) -> "Inputs":
        """With each number seen in its own units alone."""
        return replace(self, numbers=self.numbers.clip(max=1))

    def design(self, known: Known) -> Design:
        own, n = list(map(known.coded, self.columns.tolist())), known.n
        parts = [each.numbers[:count] for each, count in zip(own, self.numbers, strict=True)]
        numbers = np.concatenate([np.ones((1, n), np.float32), *parts])
        starts, sizes = (len(numbers) + np.cumsum(self.dummies) - self.dummies).tolist(), self.dummies.tolist()
        dummies = [each.dummies.clip(max=k - 1) + at for each, at, k in zip(own, starts, sizes, strict=True) if k]
        codes = [each.codes for each in own[:TREE_INPUTS]]
        return Design(
            numbers,
            np.array(dummies, np.uint16).reshape(len(dummies), n),
            np.concatenate([[True], *(np.arange(count) == 0 for count in self.numbers), np.ones(sum(sizes), bool)]),
            np.array(codes, np.uint8).reshape(len(codes), n),
        )

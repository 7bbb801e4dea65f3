"""The distribution of one column of any type, given others that may be missing.

A cell first has a kind: it is a level or another common value, missing, a copy of another column's cell, or else an
ordinary number, which has a model of its own.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from mixframe.chain.bins import Lattice, fit_bins
from mixframe.chain.inputs import FEW_VALUES, TREE_INPUTS, Design, Inputs, Known
from mixframe.chain.levels import LevelModel, fit_levels
from mixframe.chain.numbers import NumberModel, Numbers, fit_numbers
from mixframe.chain.plain import fit_plain_numbers
from mixframe.chain.trees import Evidence
from mixframe.common.types import Array, Labels, Mask
from mixframe.io.writing import nearest_places
from mixframe.rules.rule import plain_values
from mixframe.schema.schema import Column
from mixframe.transforms.encoding import LOG_UNSEEN
from mixframe.type_inference.atoms import FAR, RAREST
from mixframe.type_inference.numbers import UNSEEN
from mixframe.type_inference.ties import SHARED

HEAVY = 0.2  # a value with this share of its column is a kind, so that a linear model can say when it occurs
MOST_RELATED = 4  # twins, and columns that a number is compared with
TWIN_ROWS = 10  # the fewest that must copy a twin


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """The `kinds` are the rising `marks`, of which the last may be NaN; a copy of each of the `twins`; the `numbers`.

    related: columns of numbers, with which the trees compare this one.
    copy_range: the lowest and highest points that may be copied from a twin.
    """

    column: Column
    inputs: Inputs
    marks: Array
    twins: Labels
    related: Labels
    kinds: LevelModel
    numbers: NumberModel | None
    copy_range: Array

    @functools.cached_property
    def lattice(self) -> Lattice:
        return Lattice.of(self.column)

    @property
    def may_be_missing(self) -> bool:
        return bool(np.isnan(self.marks).any())

    @property
    def n_trees(self) -> int:
        numbers = self.numbers
        others = (numbers.centre_trees, numbers.spread_trees, numbers.trees) if numbers else ()
        return sum(len(trees.sizes) for trees in (self.kinds.trees, *others))

    def copies(self, known: Known) -> Array:
        """The twins' points, or NaN where this column cannot have them. An ordinary number then stands in."""
        points, (low, high) = self.lattice.points(known.cells[self.twins]), self.copy_range
        for own, i in zip(points, self.twins.tolist(), strict=True):
            own[np.isin(known.cells[i], known.schema.columns[i].codes)] = np.nan
        return np.where((points >= low) & (points <= high), points, np.nan)

    def kinds_of(self, known: Known, cells: Array) -> Labels:
        """The first that can give each cell, or -1."""
        kinds, points = mark_places(self.marks, cells), self.lattice.points(cells)
        for k, copies in enumerate([*self.copies(known), points] if self.numbers else [], len(self.marks)):
            kinds[(kinds < 0) & (copies == points)] = k
        return kinds

    def cells_of(self, known: Known, kinds: Labels) -> tuple[Array, Labels]:
        """The cells that kinds give, and the rows that still want an ordinary number."""
        cells = np.r_[self.marks, np.nan][kinds.clip(max=len(self.marks))]
        for k, points in enumerate(self.copies(known), len(self.marks)):
            cells = np.where(kinds == k, self.lattice.cells(points), cells)
        return cells, np.flatnonzero((kinds >= len(self.marks)) & np.isnan(cells))

    def numbers_given(self, design: Design, known: Known, rows: Labels) -> Numbers:
        assert self.numbers
        related = self.lattice.points(known.cells[self.related][:, rows])
        return self.numbers.given(design.take(rows), related)

    def draw(self, known: Known, shares: Array) -> Array:
        """A cell for each row, from two uniform numbers, (2, n)."""
        design = self.inputs.design(known)
        cells, rows = self.cells_of(known, self.kinds.quantiles(design, shares[0]))
        if len(rows):
            cells[rows] = self.lattice.cells(self.numbers_given(design, known, rows).quantiles(shares[1, rows]))
        return cells

    def probabilities(self, known: Known, cells: Array) -> Array:
        """That of each cell, by all the kinds that give it; or the density of a point that has none."""
        design, points, count = self.inputs.design(known), self.lattice.points(cells), len(self.marks)
        marks = mark_places(self.marks, cells)
        masses = self.kinds.masses(design, marks.clip(0))[1] * (marks >= 0) if count else np.zeros(len(cells))
        if self.numbers and len(rows := np.flatnonzero(~np.isnan(cells))):
            ordinary = self.kinds.masses(design, count + len(self.twins))[1]
            for k, copies in enumerate(self.copies(known), count):
                chances = self.kinds.masses(design, k)[1]
                masses += chances * (copies == points)
                ordinary += chances * np.isnan(copies)
            _, own, is_mass = self.numbers_given(design, known, rows).masses(points[rows])
            masses[rows] += ordinary[rows] * own * (is_mass | (masses[rows] == 0))
        return masses

    def logpdf(self, known: Known, cells: Array) -> Array:
        """A real number's is a density, unless it is an atom. What the model cannot have is all but impossible."""
        column, lattice = self.column, self.lattice
        points, is_atom = lattice.points(cells), np.isin(cells, column.marks) | np.isnan(cells)
        rounded = lattice.cells(points)
        if column.type == "real":  # its decimals make each point a stretch
            masses = self.probabilities(known, np.where(is_atom, cells, self._marked(rounded)))
        else:
            masses = self.probabilities(known, cells) * (is_atom | (rounded == cells))
        floor = np.full(len(cells), LOG_UNSEEN)
        if not column.levels:  # a Cauchy density, so that even these add up to next to nothing
            low, high = lattice.points(self.extent)
            width = (high - low) or abs(high) or 1
            floor -= np.where(np.isnan(cells), 0, np.log(np.pi / width) + 2 * np.log(np.hypot(width, points - low)))
        with np.errstate(divide="ignore"):
            scores = np.maximum(np.log(masses), floor) + np.log(lattice.per_unit) * ~is_atom
        low, high = column.bounds or (-np.inf, np.inf)
        return np.where((cells < low) | (cells > high), -np.inf, scores)

    @functools.cached_property
    def _values(self) -> Array:
        return self.marks[~np.isnan(self.marks)]

    @functools.cached_property
    def extent(self) -> Array:
        """Its lowest and highest cell, but for codes."""
        cells = np.setdiff1d(self._values, self.column.codes)
        if self.numbers:
            ends = self.numbers.bins.points(np.array([0, len(self.numbers.bins.widths) - 1e-9]))
            cells = np.r_[cells, self.lattice.cells(ends)]
        return np.array([cells.min(), cells.max()]) if len(cells) else np.zeros(2)

    def _marked(self, cells: Array) -> Array:
        """With the marks' own bits, which may have come through float32."""
        if not len(values := self._values):
            return cells
        near = values[nearest_places(values, cells)]
        return np.where(self.lattice.points(near) == self.lattice.points(cells), near, cells)

    def nearest(self, cells: Array) -> Array:
        """The cells that the model can have, which are nearest to some."""
        if not (self.numbers or len(self._values)):
            return cells
        if not self.numbers:
            return self._values[nearest_places(self._values, cells)]
        bins = self.numbers.bins
        inside = self.lattice.cells(bins.points(bins.places(self.lattice.points(cells))))
        return np.where(np.isin(cells, self.marks), cells, self._marked(inside))


def mark_places(marks: Array, cells: Array) -> Labels:
    """Which of the rising marks each cell is, or -1."""
    if not len(marks):
        return np.full(len(cells), -1)
    at = np.searchsorted(marks, cells).clip(max=len(marks) - 1)
    return np.where((marks[at] == cells) | (np.isnan(marks[at]) & np.isnan(cells)), at, -1)


def _marks(column: Column, cells: Array) -> tuple[Array, bool]:
    """Those that enough rows have, and whether the column is a number with so few values that all are."""
    values, counts = np.unique(cells, return_counts=True)
    seen = counts[~np.isnan(values)]
    is_few = len(seen) <= FEW_VALUES and seen[seen < SHARED].sum() <= UNSEEN * seen.sum()
    is_mark = np.isin(values, column.marks) | np.isnan(values) | is_few | (counts >= HEAVY * seen.sum())
    return values[is_mark & (counts >= SHARED)], bool(is_few and not column.levels)


def _twins(points: Array, others: Array, is_open: Mask) -> tuple[list[int], Mask]:
    """The others whose point a cell has far more often than a neighbour's or another row's, and the rows left."""
    twins = list[int]()
    while len(twins) < MOST_RELATED and len(others):
        own, theirs = points[is_open], others[:, is_open]
        equal, *chance = ((theirs == each).sum(axis=1) for each in (own, own - 1, own + 1, np.roll(own, len(own) // 2)))
        gains = equal * (equal > FAR * np.max(chance, axis=0))
        if gains[best := int(gains.argmax())] < max(TWIN_ROWS, RAREST * len(points)):
            break
        twins.append(best)
        is_open = is_open & (others[best] != points)
    return twins, is_open


def _ends(column: Column, lattice: Lattice, cells: Array) -> Array:
    """Its bounds, as edges among points. Numbers that are never negative, or always positive, stay so."""
    low, high = column.bounds or (-np.inf, np.inf)
    if cells.min() >= 0 and not str(column.unit).startswith("datetime"):
        low = max(low, lattice.step / lattice.per_unit / 2 * (cells.min() > 0))
    return lattice.ends(low, high)


def fit_column(
    column: Column, cells: Array, others: Labels, known: Known, evidence: Evidence, is_plain: bool = False
) -> ColumnModel:
    """A column's cells given some others, most related first. If it `is_plain`, by a normal or logistic regression."""
    schema = known.schema
    lattice, (marks, is_few) = Lattice.of(column), _marks(column, cells)
    if is_plain and not column.levels:
        marks, is_few = marks[np.isnan(plain_values(column, marks))], False  # common values stay on the axis
    inputs = Inputs.of(others, known.codings, len(marks))
    if is_plain:
        inputs, evidence = inputs.in_units(), evidence._replace(deadline=-math.inf)
    design, points, kinds = inputs.design(known), lattice.points(cells), mark_places(marks, cells)
    is_open = (kinds < 0) & ~np.isnan(cells)
    numbers, twins, related, copy_range = None, others[:0], others[:0], np.zeros(2)
    if not column.levels and is_open.sum() >= SHARED:
        peers = np.array(
            [i for i in others[:TREE_INPUTS] if not schema[i].levels and schema[i].unit == column.unit], np.intp
        )
        theirs = lattice.points(known.cells[peers])
        found, is_left = _twins(points, theirs, is_open)
        twins, related = peers[found], peers[: MOST_RELATED * (not is_plain)]
        kinds[is_open] = len(marks) + np.argmax(np.vstack([theirs[found], points]) == points, axis=0)[is_open]
        rows = np.flatnonzero(is_left if is_left.sum() >= TWIN_ROWS else is_open)
        ends, own = _ends(column, lattice, cells[is_open]), evidence.take(rows)
        bins, masses = fit_bins(points[rows], own.w, ends, bool(lattice.step), lattice.points(marks))
        # The bins rest on the cells that copy no twin. Where the others reach farther, only the bounds stop them.
        beyond = np.array([(points[is_open] < bins.edges[0]).sum(), (points[is_open] > bins.edges[-1]).sum()])
        copy_range = np.where(beyond >= SHARED, ends, bins.edges[[0, -1]])
        if is_plain:
            numbers = fit_plain_numbers(design.take(rows), points[rows], bins, masses, own.w)
        else:
            numbers = fit_numbers(design.take(rows), theirs[:MOST_RELATED, rows], points[rows], bins, masses, own)
    marks = marks if numbers or len(marks) else np.array([np.nan])
    rows, count = np.flatnonzero(kinds >= 0), len(marks) + len(twins) + bool(numbers)
    model = fit_levels(design.take(rows), kinds[rows], count, evidence.take(rows), column.ordered or is_few)
    return ColumnModel(column, inputs, marks, twins, related, model, numbers, copy_range)

"""Grows one forest over columns of every type, each edge at the resolution that its rows can support."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.api import Array, Columns, Labels
from mixframe.api.toolkit import OPEN, Indicator, Option
from mixframe_plugins.families import chow_liu
from mixframe_plugins.families.bins import Bins
from mixframe_plugins.families.forest import LEAST, Forest, Tables
from mixframe_plugins.families.histogram import Tally, histogram, places

FINEST, COARSEST = 7, 4  # a number has at most 2**FINEST bins, and keeps up to 2**COARSEST even with no edge
SCREENS = (2, 4, 6)  # the depths at which pairs of columns are compared
PARTNERS = 32  # past the first depth, a column is compared with only so many, so that the cost is linear
SMOOTHINGS = np.array([0.02, 1, 3, 10, 30, 100, 1000])  # the pseudo-rows that a table's row may take from a coarser one
WORTH = 2.0  # the nats that a finer table must gain on rows left out, since the best of several gains some by chance
CELL_COST = 0.02  # and further nats for each of its cells, which every sum over a missing cell must visit


@dataclass(frozen=True, eq=False)
class BinnedTree(Option):
    """A forest and the whole table's tables. `bins` has None for each category.

    `places` has, for all the columns' levels in turn, each one's rank from 0 to 1, or -1 if they have no order.
    """

    name = "links"
    levels: tuple[int, ...] = field(repr=False)
    parents: tuple[int, ...] = field(repr=False)
    tables: Array = field(repr=False)
    bins: tuple[Bins | None, ...] = field(repr=False)
    places: Array = field(repr=False)

    def __post_init__(self) -> None:
        forest = self.forest
        if not (len(self.bins) == len(self.levels) and self.tables.shape == (forest.offsets[-1],)):
            raise ValueError("A binned tree needs a table, and bins or None, for each column.")
        if fault := Tables(self.tables.shape, forest=forest).fault(self.tables):
            raise ValueError(f"The tables must be {fault}.")
        if not (self.margins.min() > 0 and self.places.shape == self.margins.shape and abs(self.places).max() <= 1):
            raise ValueError("A binned tree must give each level some probability, and a place.")

    @functools.cached_property
    def forest(self) -> Forest:
        return Forest(self.levels, self.parents).checked()

    @functools.cached_property
    def margins(self) -> Array:
        """The probabilities of all the columns' levels in turn."""
        return np.hstack(self.forest.margins(self.tables[None])).ravel()

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each column's levels are among those."""
        ends = itertools.accumulate(self.levels)
        return [slice(end - levels, end) for levels, end in zip(self.levels, ends, strict=True)]

    @functools.cached_property
    def affinities(self) -> list[Array]:
        """Each table over its column's margin, (the parent's levels, levels)."""
        return [self.forest.table(self.tables[None], j)[0] / self.margins[own] for j, own in enumerate(self.spans)]

    def groups(self, most: int | None) -> Labels:
        """For each level, its group in its column. Ordered ones are cut into at most so many, and others stay apart."""
        cuts = np.where((self.places < 0) | (most is None), np.arange(len(self.places)), self.places * (most or 1) // 1)
        return np.concatenate([np.unique(cuts[own], return_inverse=True)[1] for own in self.spans])

    @functools.cached_property
    def compiled(self) -> tuple[Any, ...]:
        """What `kernels.Tilts` takes, between the tilts and the groups."""
        flat = np.concatenate([table.ravel() for table in self.affinities])
        histograms = tuple(bins and bins.compiled() for bins in self.bins)
        return *self.forest.arrays, flat, np.log(np.maximum(flat, LEAST)), self.margins, histograms


class Axis(NamedTuple):
    """A column at its finest. A missing cell's code is the number of levels. Ordered levels have `places`."""

    codes: Labels
    masses: Array
    places: Array | None = None
    bins: Bins | None = None

    def groups(self, depth: int) -> Labels:
        """Each level's group, among at most 2 to that power; past the finest depth, or with no order, itself."""
        if self.places is None or depth > FINEST:
            return np.arange(len(self.masses))
        cuts = (self.places * 2**depth).astype(np.intp)
        return np.asarray((np.cumsum(np.bincount(cuts) > 0) - 1)[cuts])

    def merged(self, depth: int) -> tuple[Labels, Bins | None]:
        """Each level's own among those that the model keeps, and their bins. Only bins merge."""
        if not self.bins:
            return np.arange(len(self.masses)), None
        groups = self.groups(depth)[: self.bins.count]
        is_new = np.r_[np.diff(groups, prepend=-1) > 0, np.ones(len(self.masses) - len(groups), dtype=bool)]
        starts = self.bins.starts[np.r_[is_new[: len(groups)], True]]
        return np.cumsum(is_new) - 1, replace(self.bins, starts=starts)


def _masses(codes: Labels, w: Array, count: int) -> Array:
    return np.asarray(np.bincount(codes, w, count + 1)[:count] + chow_liu.SMOOTHING / count)


def _category_axis(cells: Array, w: Array, count: int, is_ordered: bool) -> Axis:
    codes = chow_liu.codes_of(cells[:, None], [count])[:, 0].astype(np.intp)
    masses = _masses(codes, w, count)
    return Axis(codes, masses, places(masses) if is_ordered and count > 2 else None)


def _number_axis(X: Array, w: Array, columns: Columns, j: int, indicator: Indicator | None) -> Axis:
    column, seen = columns.schema[j], ~np.isnan(X[:, j])
    cells, weights = (X[seen, j], w[seen]) if seen.any() else (np.rint(columns.centre[j, None]), np.ones(1))
    tally = Tally.of(cells, weights, columns.interval[j], column.step == 1)
    low, high = (x if abs(x) < OPEN else x * np.inf for x in column.bounds or (-OPEN, OPEN))
    knots, masses = histogram(tally, max(low, -0.5) if column.type == "integer" else low, high)
    centres, heaps = (knots[1:] + knots[:-1]) / 2, masses * weights.mean()
    if indicator:
        atoms = np.nan_to_num(X[:, indicator.column]).astype(np.intp)
        centres = np.r_[centres, indicator.places]
        heaps = np.r_[heaps, _masses(atoms, w, len(indicator.places) + 1)[1:]]
    order, ranks = np.argsort(centres, kind="stable"), np.empty(len(centres))
    ranks[order] = places(heaps[order])
    starts = np.flatnonzero(np.diff((ranks[: len(masses)] * 2**FINEST).astype(np.intp), prepend=-1, append=-1))
    bins = Bins(knots, masses, starts, tally.is_whole, indicator.column if indicator else -1, (low, high))
    firsts = np.r_[starts[:-1], np.arange(len(masses), len(centres))]
    codes = np.where(seen, bins.owners[np.searchsorted(knots[1:-1], X[:, j], side="right")], len(firsts))
    if indicator:
        codes = np.where(atoms > 0, bins.count - 1 + atoms, codes)
    return Axis(codes, np.add.reduceat(heaps, firsts), ranks[firsts], bins)


def _parents(axes: Sequence[Axis], w: Array) -> Labels:
    """By what each pair gains at the depth that suits it best."""
    gains, wanted = np.zeros((len(axes), len(axes))), None
    for depth in SCREENS if any(axis.places is not None for axis in axes) else SCREENS[:1]:
        groups = [axis.groups(depth) for axis in axes]
        codes = [np.r_[own, own.max() + 1].astype(np.intc)[axis.codes] for own, axis in zip(groups, axes, strict=True)]
        levels = np.array([own.max() + 1 for own in groups])
        fresh = chow_liu.associations(np.stack(codes, axis=1), w, levels, wanted)[1]
        gains = np.maximum(gains, fresh)
        if wanted is None and len(axes) > PARTNERS + 1:
            wanted = np.argsort(np.argsort(-fresh)) < PARTNERS
            wanted |= wanted.T
    return chow_liu.spanning(gains, np.full(len(axes), -1))


def _joint(parent: Axis, child: Axis, w: Array) -> tuple[Array, int]:
    """A pair's masses, and the last depth that added to them.

    At each depth the groups' counts are smoothed towards what the last depth gave, as best suits rows left out.
    """
    height, width = len(parent.masses), len(child.masses)
    both = (parent.codes < height) & (child.codes < width)
    cells, weights = parent.codes[both] * width + child.codes[both], w[both]
    counts, squares = (np.bincount(cells, each, height * width) for each in (weights, weights * weights))
    filled = np.flatnonzero(counts)
    (a, b), counts, units = np.divmod(filled, width), counts[filled], squares[filled] / counts[filled]
    affinities, held_out, deepest, shape = np.ones((height, width)), np.ones(len(filled)), 0, (1, 1)
    margin = child.masses / child.masses.sum()
    for depth in range(1, FINEST + 2) if len(filled) else ():
        rows, columns = parent.groups(depth), child.groups(depth)
        if shape == (shape := (rows.max() + 1, columns.max() + 1)) or shape[0] * shape[1] > chow_liu.MOST_CELLS * 2:
            continue
        table = np.bincount(rows[a] * shape[1] + columns[b], counts, shape[0] * shape[1]).reshape(shape)
        totals, shares = table.sum(axis=1), np.bincount(columns, margin)
        others = np.maximum(table[rows[a], columns[b]] - units, 0)
        others /= np.maximum(shares[columns[b]] - units / child.masses.sum(), 0.5 / child.masses.sum())
        trials = (others + SMOOTHINGS[:, None] * held_out) / (totals[rows[a]] - units + SMOOTHINGS[:, None])
        gains = np.log(trials / held_out) @ counts
        if gains.max() > WORTH + CELL_COST * table.size:
            smoothing, held_out, deepest = SMOOTHINGS[gains.argmax()], trials[gains.argmax()], depth
            affinities = (table / shares)[rows][:, columns] + smoothing * affinities
            affinities /= (totals + smoothing)[rows, None]
    return parent.masses[:, None] * affinities * margin, deepest


def _summed(table: Array, rows: Labels, columns: Labels) -> Array:
    """With neighbouring rows and columns merged as the labels say."""
    firsts = [np.flatnonzero(np.diff(labels, prepend=-1)) for labels in (rows, columns)]
    return np.add.reduceat(np.add.reduceat(table, firsts[0]), firsts[1], axis=1)


def grow(X: Array, w: Array, columns: Columns) -> BinnedTree:
    """From weighted rows, of which equal ones are not merged."""
    schema, w = columns.schema, np.ascontiguousarray(w)
    indicators = {indicator.number: indicator for indicator in schema.indicators}
    owners = {indicator.column: j for j, indicator in indicators.items()}
    axes = {
        j: _category_axis(X[:, j], w, len(column.levels) or 1, column.ordered)
        if column.type == "category"
        else _number_axis(X, w, columns, j, indicators.get(j))
        for j, column in enumerate(schema)
        if j not in owners
    }
    own = [*axes, -1]
    parents = {j: own[i] for j, i in zip(axes, _parents(list(axes.values()), w), strict=True)}
    joints = {j: _joint(axes[i], axes[j], w) for j, i in parents.items() if i >= 0}
    depths = {j: max([COARSEST, *(depth for i, (_, depth) in joints.items() if j in (i, parents[i]))]) for j in axes}
    merged = {j: axis.merged(depths[j]) for j, axis in axes.items()}
    firsts = {j: np.diff(labels, prepend=-1) > 0 for j, (labels, _) in merged.items()}
    ranks, tables = {j: axis.places[firsts[j]] for j, axis in axes.items() if axis.places is not None}, []
    for j in range(len(schema)):
        if j in owners:  # which atom a level is, if any
            labels, bins = merged[owners[j]]
            assert bins
            atoms = np.maximum(np.arange(labels[-1] + 1) - bins.count + 1, 0)
            tables.append(np.eye(atoms[-1] + 1)[atoms])
        elif j in joints:
            tables.append(_summed(joints[j][0], merged[parents[j]][0], merged[j][0]))
        else:
            tables.append(np.bincount(merged[j][0], axes[j].masses)[None])
    return BinnedTree(
        tuple(table.shape[1] for table in tables),
        tuple((parents | owners)[j] for j in range(len(schema))),
        np.concatenate([(table / table.sum(axis=1, keepdims=True)).ravel() for table in tables]),
        tuple(merged[j][1] if j in merged else None for j in range(len(schema))),
        np.concatenate([ranks.get(j, np.full(table.shape[1], -1.0)) for j, table in enumerate(tables)]),
    )

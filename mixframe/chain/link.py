"""One column of a chain. Where a rule computes its cell, only the offset from that is drawn; and rules limit it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np

from mixframe.chain.bins import Lattice
from mixframe.chain.column import ColumnModel, fit_column
from mixframe.chain.inputs import Known
from mixframe.chain.restriction import Restricted, are_within
from mixframe.chain.trees import Evidence
from mixframe.common.types import Array, Labels
from mixframe.rules.formula import Formula, on_grid, step_of
from mixframe.rules.lookup import Lookup
from mixframe.rules.rule import Limits, Rule, Unknown
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Column
from mixframe.transforms.encoding import LOG_UNSEEN
from mixframe.type_inference.ties import SHARED, row_keys

CODE = 2.0**70  # its multiples are the offsets that stand for a column's codes
MIXER = 0x9E3779B97F4A7C15  # 2 ** 64 over the golden ratio
FEWEST_ROWS, LENT_ROWS = 30, 300  # if a rule leaves fewer cells open, their model borrows some of the computed ones


class _Part(NamedTuple):
    """Some rows, the model of their cells, and any computed cells from which that counts."""

    rows: Labels
    known: Known
    model: ColumnModel
    base: Array | None

    def limits(self, limits: Limits) -> Limits:
        low, high, may_miss = limits.take(self.rows)
        if self.base is None:
            return Limits(low, high, may_miss)
        error = 1e-14 * abs(self.base)
        return Limits(low - self.base - error, high - self.base + error, may_miss)

    def restricted(self, limits: Limits, rows: Labels) -> Restricted:
        return Restricted(self.model, self.known.take(rows), limits.take(rows))

    def redraw(self, cells: Array, limits: Limits, shares: Array) -> None:
        """In place, the cells that are beyond its own limits, wherever those have any mass."""
        if len(rows := np.flatnonzero(~are_within(self.model, cells, limits))):
            restricted = self.restricted(limits, rows)
            cells[rows] = np.where(restricted.mass > 0, restricted.draw(shares[:, rows]), cells[rows])

    def mass(self, limits: Limits) -> Array:
        """Of its own limits."""
        low, high, may_miss = limits
        rows = np.flatnonzero((low > -np.inf) | (high < np.inf) | (~may_miss & self.model.may_be_missing))
        masses = np.ones(len(low))
        if len(rows):
            masses[rows] = self.restricted(limits, rows).mass
        return masses


@dataclass(frozen=True, eq=False)
class Link:
    """Column j. The `model` is of the cells that no `source` computes, and `offsets` is of the others.

    Limits that leave a row no mass are passed over, so each distribution sums to one. The chain rejects such a row.
    is_single: whether the table's computed cells came through float32, as those of Stata's files do.
    """

    j: int
    model: ColumnModel
    source: Rule | None = None
    offsets: ColumnModel | None = None
    is_single: bool = False

    @property
    def n_trees(self) -> int:
        return self.model.n_trees + (self.offsets.n_trees if self.offsets else 0)

    @property
    def is_gap(self) -> bool:
        """Whether it is a date that is drawn as an offset from another."""
        source = self.source
        return isinstance(source, Formula) and len(source.terms) == 2 and has_calendar(self.model.column)

    def _parts(self, known: Known) -> Iterator[_Part]:
        if not (self.source and self.offsets):
            yield _Part(np.arange(known.n), known, self.model, None)
            return
        base = self.source.computed(self.j, known.cells)
        if len(rows := np.flatnonzero(np.isnan(base))):
            yield _Part(rows, known.take(rows), self.model, None)
        if len(rows := np.flatnonzero(~np.isnan(base))):
            yield _Part(rows, known.take(rows), self.offsets, base[rows])

    def _own(self, part: _Part, cells: Array) -> Array:
        """The cells, as the part's model has them."""
        return cells[part.rows] if part.base is None else offsets_of(self.model.column, cells[part.rows], part.base)

    def draw(self, known: Known, shares: Array, limits: Limits | None = None) -> Array:
        """From two uniform numbers for each row. A cell beyond its limits is drawn again, from their later digits."""
        cells = np.empty(known.n)
        for part in self._parts(known):
            uniform = shares.take(part.rows, axis=1)
            if part.base is None and _is_open(self.source):
                uniform = _by_key(self.source, part.known.cells, uniform)
            own = part.model.draw(part.known, uniform)
            if limits:
                part.redraw(own, part.limits(limits), uniform * 2**20 % 1)
            cells[part.rows] = own if part.base is None else self._from_offsets(own, part.base)
        return cells

    def _from_offsets(self, offsets: Array, base: Array) -> Array:
        column = self.model.column
        cells = np.where(offsets == 0, base, on_grid(column, base + offsets))
        if self.is_single:
            cells = _in_single(cells)
        for k, code in enumerate(column.codes):
            cells[offsets == CODE * (k + 1)] = code
        return cells

    def mass(self, known: Known, limits: Limits | None) -> Array:
        """The probability that the limits hold."""
        masses = np.ones(known.n)
        if limits:
            for part in self._parts(known):
                masses[part.rows] = part.mass(part.limits(limits))
        return masses

    def likelihoods(self, known: Known, cells: Array) -> Array:
        """Of given cells, before any limits. One that no rule computes counts as the nearest that can be drawn."""
        chances = np.empty(known.n)
        for part in self._parts(known):
            own = self._own(part, cells)
            if part.base is None:
                chances[part.rows] = part.model.probabilities(part.known, part.model.nearest(own))
            else:
                chances[part.rows] = part.model.probabilities(part.known, own) / self._window(part.known.cells)
        return chances

    def _window(self, cells: Array) -> Array | float:
        """The width within which an unrounded cell keeps its formula. A wider one is easier to hit, but no likelier."""
        if not isinstance(self.source, Formula) or step_of(self.model.column) or self.is_gap:
            return 1.0
        unknown = Unknown(np.zeros((len(cells), 1), bool), np.zeros((len(cells), 2)))
        low, high, _ = self.source.limits(self.j, cells, unknown)
        return np.where(np.isfinite(high - low), high - low, 1).clip(1e-200)

    def logpdf(self, known: Known, cells: Array, limits: Limits | None = None) -> Array:
        scores, column = np.empty(known.n), self.model.column
        for part in self._parts(known):
            own = self._own(part, cells)
            scores[part.rows] = part.model.logpdf(part.known, own)
            if limits:
                mass = part.mass(inner := part.limits(limits))
                change = np.where(are_within(part.model, own, inner), -np.log(mass.clip(1e-300)), LOG_UNSEEN)
                scores[part.rows] += change * (mass > 0)
        low, high = column.bounds or (-np.inf, np.inf)
        return np.where((cells < low) | (cells > high), -np.inf, scores)


@np.errstate(over="ignore")
def _in_single(cells: Array) -> Array:
    return cells.astype(np.float32).astype(float)


def _is_open(source: Rule | None) -> TypeGuard[Lookup]:
    return isinstance(source, Lookup) and not source.is_closed


def _by_key(lookup: Lookup, cells: Array, shares: Array) -> Array:
    """With a hash of the keys for the uniform numbers, so that even a key which is not listed has one value."""
    bits = np.zeros(shares.shape, np.uint64) + np.array([[1], [2]], np.uint64)
    for key in lookup.keys:
        bits ^= (key(lookup.schema, cells) + 0.0).view(np.uint64)
        for _ in range(3):
            bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(MIXER)
    return np.where(lookup.unlisted(cells), (bits >> np.uint64(11)) / 2**53, shares)


def offset_column(column: Column) -> Column:
    """That of the differences between a column's cells."""
    codes = tuple(CODE * (k + 1) for k in range(len(column.codes)))
    if column.type == "real":
        return Column(decimals=column.decimals, atoms=codes + (0.0,) * (column.decimals is None), codes=codes)
    step = column.step if column.unit else step_of(column) or 1
    unit = column.unit and column.unit.replace("datetime", "timedelta")
    return Column("date" if unit else "integer", step=step, unit=unit, atoms=codes, codes=codes)


def offsets_of(column: Column, cells: Array, base: Array) -> Array:
    """On the column's own steps. Without any, what arithmetic explains is zero."""
    lattice = Lattice.of(offset_column(column))
    gaps: Array = cells - base
    if lattice.step:
        gaps = lattice.cells(lattice.points(gaps)) + 0.0
    elif not has_calendar(column):
        gaps = np.where(abs(gaps) <= 1e-5 * (abs(cells) + abs(base)) + 1e-9, 0, gaps)
    for k, code in enumerate(column.codes):
        gaps[cells == code] = CODE * (k + 1)
    return gaps


def fit_link(j: int, source: Rule | None, is_exact: bool, others: Labels, known: Known, evidence: Evidence) -> Link:
    """Given some `others`, most related first. If its source `is_exact`, rows count as keeping that."""
    column, cells = known.schema[j], known.cells[j]
    if not source:
        return Link(j, fit_column(column, cells, others, known, evidence))

    def fitted(column: Column, cells: Array, rows: Labels, others: Labels) -> ColumnModel:
        return fit_column(column, cells[rows], others, known.take(rows), evidence.take(rows))

    base = source.computed(j, known.cells)
    offsets = offsets_of(column, cells, base)
    if is_exact:
        offsets[source.broken(known.cells)] = 0
        if not step_of(column):
            offsets[offsets < CODE] = 0
    computed, left = np.flatnonzero(~np.isnan(base)), np.flatnonzero(np.isnan(base))
    blank = np.count_nonzero(np.isnan(cells[left]) | np.isin(cells[left], column.codes))
    inputs = others
    if _is_open(source):  # each listed key shows what an unlisted one may have
        inputs = np.array(source.places[:-1], np.intp)
        left = np.union1d(left, computed[np.unique(row_keys(known.cells[inputs].T[computed]), return_index=True)[1]])
    if len(left) - blank < FEWEST_ROWS and blank < max(SHARED, len(left) / 2):
        if not len(left):
            inputs = others[:0]
        left = np.union1d(left, computed[:LENT_ROWS])
    model = fitted(column, cells, left, inputs)
    has_offsets = np.count_nonzero(offsets[computed] != 0) >= SHARED
    offset_model = fitted(offset_column(column), offsets, computed, others if has_offsets else others[:0])
    may_round = isinstance(source, Formula) and bool(source.rounded) and not step_of(column)
    is_single = may_round and np.allclose(_in_single(cells), cells, rtol=1e-14, atol=0, equal_nan=True)
    return Link(j, model, source, offset_model, is_single)

"""The hidden columns by which a chain keeps a calendar. Each is a function of the table's own.

A date that follows another closely is drawn as a gap after it. Any other is drawn from coarse to fine: its year, its
week, its day and its time of day, wherever those show a pattern. Its weekday, hour and month, and the gaps, are then
inputs to later columns.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from mixframe.chain.bins import PEAK_ROWS
from mixframe.chain.link import offset_column
from mixframe.common.types import Array
from mixframe.rules.formula import Formula, linear_term, scale_of
from mixframe.rules.plan import Plan
from mixframe.rules.rule import plain_values
from mixframe.schema.calendar import FIRST_WEEKDAY, calendar_part, has_calendar, varying_parts
from mixframe.schema.schema import Column, Schema

CLOSELY = 0.5  # the spread of the gaps between two dates, beside the later one's own
PATTERN_CHANCE = 0.01  # of taking noise for a weekly or yearly pattern
CYCLES = 3  # the fewest days, weeks or years in which one can show
FINEST_UNITS = ("[us]", "[ns]")  # in which floats cannot count half a step
STARTS = {
    "year's start": Column("date", unit="datetime64[Y]", step=1),
    "week's start": Column("date", unit="datetime64[D]", step=7, origin=-FIRST_WEEKDAY % 7),
    "day's start": Column("date", unit="datetime64[D]", step=1),
}
PARTS = {
    "weekday": Column("category", levels=tuple(range(7)), ordered=True),
    "hour": Column("category", levels=tuple(range(24)), ordered=True),
    "month": Column("category", levels=tuple(range(1, 13)), ordered=True),
}


@dataclass(frozen=True)
class Hidden:
    """A `part` of the date in column j: one of the `STARTS` or the `PARTS`; or else its gap after the `other`."""

    j: int
    part: str = "gap"
    other: int = 0

    def column(self, schema: Schema) -> Column:
        date = schema[self.j]
        if not has_calendar(date):
            raise ValueError("Only a date has a calendar.")
        if self.part == "gap":
            return replace(offset_column(date), atoms=(), codes=(), is_amount=True)
        return replace((STARTS | PARTS)[self.part])

    @property
    def inputs(self) -> list[int]:
        return [self.j, self.other] if self.part == "gap" else [self.j]

    def __call__(self, schema: Schema, cells: Array) -> Array:
        date, own = schema[self.j], plain_values(schema[self.j], cells[self.j])
        if self.part == "gap":
            other = schema[self.other]
            return np.asarray(own - np.rint(plain_values(other, cells[self.other]) * scale_of(other) / scale_of(date)))
        if self.part == "day's start":
            return np.floor(own / round(1 / scale_of(date)))
        if self.part == "week's start":
            return own - calendar_part(date, own, "weekday")
        if self.part == "year's start":
            return calendar_part(date, own, "year") - 1970
        return calendar_part(date, own, self.part)


def in_whole_units(schema: Schema, X: Array) -> Schema:
    """Even sparse dates are drawn in whole units, since rounding them when they are written could break a rule."""
    columns = list(schema)
    for j, column in enumerate(schema):
        if column.unit and not (column.step or column.unit.endswith(FINEST_UNITS) or (X[:, j] % 1 > 0).any()):
            columns[j] = replace(column, step=1.0)
    return replace(schema, columns=tuple(columns))


def with_hidden(schema: Schema, hidden: tuple[Hidden, ...]) -> Schema:
    for each in hidden:
        schema = replace(schema, left_out=()).extended([each.column(schema)])
    return schema


def hidden_cells(schema: Schema, hidden: tuple[Hidden, ...], cells: Array) -> Array:
    """The table's cells, (d, n), and then the hidden ones, by the schema that has both."""
    cells = np.concatenate([cells, np.empty((len(hidden), cells.shape[1]))])
    for j, each in enumerate(hidden, len(cells) - len(hidden)):
        cells[j] = each(schema, cells)
    return cells


@dataclass
class Calendar:
    """Finds a table's `hidden` columns, and the `bases` from which dates are drawn as offsets."""

    schema: Schema
    cells: Array
    hidden: list[Hidden] = field(default_factory=list)
    bases: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, cells: Array, plan: Plan) -> "Calendar":
        """The `plan` gains the dates that have a base."""
        own, before = cls(schema, cells), list[int]()
        dates = [j for j, column in enumerate(schema) if has_calendar(column) and len(own._seen(j)) >= PEAK_ROWS]

        def precedence(j: int) -> tuple[bool, int, float]:
            """Free dates come before computed ones; then the fuller, and then the earlier."""
            seen = own._seen(j)
            return j in plan.sources, -len(seen), float(np.median(seen)) * scale_of(schema[j])

        for j in sorted(dates, key=precedence):
            base = own._closest(j, before)
            if j not in plan.sources and base is not None and plan.add(own.source(j, base)) is not None:
                own.bases[j] = base
                own._add(Hidden(j, "gap", base))
            day = j if j in plan.sources else own._split(j)
            for part in varying_parts(schema[j], cells[j]):
                own._add(Hidden(j if part == "hour" else day, part))
            before.append(j)
        for j, base in own.bases.items():
            plan.sources[j] = own.source(j, base)
        return own

    def source(self, j: int, base: int) -> Formula:
        return Formula(self.schema, (linear_term(1, j), linear_term(-1, base)), solvable=(j,))

    def _seen(self, j: int) -> Array:
        values = plain_values(self.schema[j], self.cells[j])
        return values[~np.isnan(values)]

    def _add(self, hidden: Hidden) -> int:
        self.schema = with_hidden(self.schema, (hidden,))
        self.cells = hidden_cells(self.schema, (hidden,), self.cells)
        self.hidden.append(hidden)
        return len(self.schema) - 1

    def _closest(self, j: int, others: list[int]) -> int | None:
        spreads = {}
        for other in others:
            gaps = Hidden(j, "gap", other)(self.schema, self.cells)
            if 2 * len(gaps := gaps[~np.isnan(gaps)]) >= len(self._seen(j)):
                spreads[other] = _spread(gaps)
        best = min(spreads, key=spreads.__getitem__, default=None)
        return best if best is not None and spreads[best] < CLOSELY * _spread(self._seen(j)) else None

    def _split(self, j: int) -> int:
        """Returns the column that has its day."""

        def coarser(j: int, part: str) -> int:
            self.bases[j] = self._add(Hidden(j, part))
            return self.bases[j]

        column, seen = self.schema[j], self._seen(j)
        if scale_of(column) * max(column.step, 1) < 1 and _spread(seen) * scale_of(column) >= CYCLES:
            j = coarser(j, "day's start")
        day, column, seen = j, self.schema[j], self._seen(j)
        if np.median(np.unique(seen, return_counts=True)[1]) >= PEAK_ROWS or not 1 <= scale_of(column) < 365:
            return day  # each of its values has a bin
        if scale_of(column) == column.step == 1 and _has_cycle(seen, 7):
            j = coarser(j, "week's start")
        if _has_cycle(12 * calendar_part(column, seen, "year") + calendar_part(column, seen, "month"), 12):
            coarser(j, "year's start")
        return day


def _spread(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))


def _has_cycle(ticks: Array, period: int) -> bool:
    """Whether the rows at each tick depend on its place in a cycle, by an analysis of variance."""
    low, high = np.quantile(ticks, [0.01, 0.99], method="nearest")
    cycles = int(high - low + 1) // period
    if cycles < CYCLES:
        return False
    places = (ticks - low)[(ticks >= low) & (ticks < low + cycles * period)].astype(np.intp)
    counts = np.sqrt(np.bincount(places, minlength=cycles * period)).reshape(cycles, period)
    counts -= counts.mean(axis=1, keepdims=True)
    between, within = cycles * counts.mean(axis=0).var(ddof=1), counts.var(axis=0, ddof=1).mean()
    return bool(special.fdtrc(period - 1, (period - 1) * (cycles - 1), between / (within + 1e-9)) < PATTERN_CHANCE)

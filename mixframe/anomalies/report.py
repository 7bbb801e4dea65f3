"""The oddest rows of a table and what is wrong with each, in the table's own values and in words."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.anomalies.attributions import BLAMED, MOST_BLAMED, Anomalies, Breach
from mixframe.anomalies.calendar import LEVELS
from mixframe.anomalies.calibration import oddest
from mixframe.anomalies.units import is_label
from mixframe.common.types import Array
from mixframe.common.views import Table, View, Viewed
from mixframe.io.fields import as_field
from mixframe.io.reading import field_cells, locate_columns, read_cells
from mixframe.io.writing import column_objects
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column, Schema

ROW_LAYOUT = "row {}, p = {}: {}"
SHOWN_LEVELS = 4
SHOWN_CELLS = 5  # of a broken rule
DIGITS = 2  # the significant ones that a usual range's width is shown to


class OddCell(NamedTuple):
    """`usual` holds a number's lowest and highest usual value, or a label's usual levels, likeliest first.

    If a date is odd for a `part` of its calendar, such as its "hour", then `level` is that part, and what is expected
    and usual is of the part too. Another cell that is odd for a date's calendar says `when`. A cell that is only one
    of a broken rule's has nothing usual, and expects what the rule gives, if anything.
    """

    column: str | int
    value: Any
    expected: Any
    usual: tuple[Any, ...]
    p_value: float
    is_label: bool
    part: str | None = None
    level: str | None = None
    when: str | None = None

    @property
    def name(self) -> str:
        return self.column if isinstance(self.column, str) else f"column {self.column}"

    @property
    def is_only_of_a_rule(self) -> bool:
        return not (self.usual or self.is_label)

    @property
    def range(self) -> str:
        """`usual`, in words."""
        words = [in_words(value) for value in self.usual]
        if self.part and words:
            return _stretches(LEVELS[self.part], words)
        if not self.is_label:
            return " to ".join(dict.fromkeys(words))
        others = len(words) - SHOWN_LEVELS
        return " or ".join(words[:SHOWN_LEVELS] + [f"{others} more"] * (others > 0)) or "a rare level"

    def __str__(self) -> str:
        if self.part:
            return f"{self.name} is {in_words(self.value)}, whose {self.part} is {self.level} (expected {self.range})"
        if self.is_only_of_a_rule:
            expected = "" if self.expected is None else f" (expected {in_words(self.expected)})"
            return f"{self.name} is {in_words(self.value)}{expected}"
        is_short = self.is_label or self.range == in_words(self.expected)
        expected = self.range if is_short else f"{in_words(self.expected)}, usually {self.range}"
        when = f", when {self.when}" if self.when else ""
        return f"{self.name} is {in_words(self.value)} (expected {expected}{when})"


class BrokenRule(NamedTuple):
    """`p_value` is the chance that an ordinary row breaks it, or another rule that is broken as seldom."""

    words: str
    p_value: float
    cells: tuple[OddCell, ...]

    def __str__(self) -> str:
        return f"breaks the rule that {self.words}: {', '.join(map(str, self.cells))}"


class OddRow(NamedTuple):
    """`row` is its place in the table, from 0. `cells` are those to blame, oddest first, with those of its `rules`."""

    row: int
    p_value: float
    cells: tuple[OddCell, ...]
    rules: tuple[BrokenRule, ...] = ()

    @property
    def reason(self) -> str:
        """The rules that it breaks and the cells to blame, in words."""
        told = {cell.column for rule in self.rules for cell in rule.cells}
        text = "; ".join(map(str, [*self.rules, *(cell for cell in self.cells if cell.column not in told)]))
        first = self.cells[0]  # a part's p-value sums over all the hours that are as unlikely, so is seldom tiny
        stands_out = self.rules or first.p_value < BLAMED or (first.part and first.level not in first.usual)
        return text if stands_out else f"no one cell stands out; the oddest: {text}"

    def __str__(self) -> str:
        return ROW_LAYOUT.format(*self._words())

    def _words(self) -> tuple[str, str, str]:
        return str(self.row), f"{self.p_value:.2g}", self.reason


class Report(Viewed, tuple[OddRow, ...]):
    """Rows, oddest first. It prints as a line for each."""

    def _view(self) -> View:
        rows = [("row", "p", "reason"), *(row._words() for row in self)]
        return [Table(rows, 0, ends_in_words=True, layout=ROW_LAYOUT)]


def report(anomalies: Anomalies, table: Any, n: int) -> Report:
    """On the n oddest rows of a user's table."""
    schema = anomalies.model.schema
    X = read_cells(schema, table)
    oddness = anomalies.oddness(X)
    rows = oddest(X, oddness, n)
    X, p_values = X[rows], anomalies.scorer.p_values(oddness[rows])
    breaches = anomalies.breaches(X)
    blamed, blame = anomalies.blamed(X)
    expectations = anomalies.expectations(X, blamed, blame.sources)

    def bare(i: int, j: int, p_value: float, expected: Any = None) -> OddCell:
        column, value = schema[j], None
        if not np.isnan(X[i, j]):
            value = _label(schema, table, rows[i], j) if is_label(column) else _exact(column, X[i, j])
        return OddCell(schema.kept[j] if column.name is None else column.name, value, expected, (), p_value, False)

    def cell(i: int, j: int) -> OddCell:
        own, (values, calendar, part) = bare(i, j, float(blame.p_values[i, j])), expectations[i, j]
        if not part:
            expected, usual = _expected(schema[j], values)
            when = calendar and replace(calendar, schema=_titled(schema)).words(X[i])
            return own._replace(expected=expected, usual=usual, is_label=is_label(schema[j]), when=when or None)
        level, *levels = (LEVELS[part.name][int(k)] for k in (*part.levels(schema, X[[i]]), *values))
        return OddCell(*own[:2], next(iter(levels), None), tuple(levels), own.p_value, True, part.name, level)

    def broken(i: int, breach: Breach, odd: dict[int, OddCell]) -> BrokenRule:
        """Unless one of its cells is odd on its own, the rule says what its best target should have been."""
        rule, chance, _, order = breach
        places, expected = order[list(dict.fromkeys(rule.targets[:1] + rule.places))].tolist(), {}
        if rule.targets and not odd.keys() & places:
            computed = rule.computed(rule.targets[0], X[[i]].T[order])
            expected[places[0]] = None if np.isnan(computed[0]) else column_objects(schema[places[0]], computed)[0]
        shown = sorted(places, key=lambda j: j not in odd)[:SHOWN_CELLS]
        cells = tuple(odd.get(j) or bare(i, j, chance, expected.get(j)) for j in shown)
        return BrokenRule(replace(rule, schema=_titled(schema).take(order.tolist())).words, chance, cells)

    def row(i: int) -> OddRow:
        own = [each for each in breaches if each.rows[i]][:MOST_BLAMED]
        places = sorted(np.flatnonzero(blamed[i]).tolist(), key=blame.p_values[i].__getitem__)
        odd = {j: x for j in places if not _is_usual(x := cell(i, j), schema[j]) or (j == places[0] and not own)}
        rules = tuple(broken(i, each, odd) for each in own)
        cells = {x.column: x for x in (*odd.values(), *(x for rule in rules for x in rule.cells))}
        return OddRow(int(rows[i]), float(p_values[i]), tuple(sorted(cells.values(), key=lambda x: x.p_value)), rules)

    return Report(map(row, range(len(rows))))


def _titled(schema: Schema) -> Schema:
    """With the names by which a report calls its columns."""
    return schema if schema.names else schema.named([f"column {j}" for j in schema.kept])


def _stretches(levels: tuple[str, ...], chosen: list[str]) -> str:
    """Such as "Monday to Thursday or Sunday"."""
    runs = (list(run) for is_chosen, run in itertools.groupby(levels, chosen.__contains__) if is_chosen)
    return " or ".join(" to ".join(dict.fromkeys([run[0], run[-1]])) for run in runs)


def _is_usual(cell: OddCell, column: Column) -> bool:
    """As it may be once its range is rounded to the column's values, or the row's other odd cells are hidden."""
    if cell.is_label:
        return (cell.level or cell.value) in cell.usual
    values = (cell.value, *cell.usual)  # which may be text that spells numbers or dates
    value, low, high = (field_cells(column, as_field([each]), "")[0] for each in values)
    return bool(low <= value <= high)


def _label(schema: Schema, table: Any, row: int, j: int) -> Any:
    """As the table has it, since a level that the schema lacks has no cell of its own."""
    found, places = locate_columns(schema, table)
    field = found.field(places[j])
    own = field.where(np.arange(len(field.missing)) == row).labelled()
    return plain_level((own.labels or ())[own.values[0]])


def _exact(column: Column, cell: float) -> Any:
    """A number as it was given, even if its column has no such value."""
    if column.type == "date" or cell in column.cells:
        return column_objects(column, np.array([cell]))[0]
    return int(cell) if column.type != "real" and cell.is_integer() else float(cell)


def _expected(column: Column, cells: Array) -> tuple[Any, tuple[Any, ...]]:
    """The expected value and the usual ones, with no more digits than mean something."""
    if is_label(column):
        levels = column_objects(column, cells)
        return next(iter(levels), None), tuple(levels)
    if column.type in ("real", "integer") and not column.is_constant and 0 < (width := np.ptp(cells)) < np.inf:
        cells = np.round(cells, DIGITS - math.floor(math.log10(width)))
    median, *usual = column_objects(column, cells)
    return median, tuple(usual)


def in_words(value: Any) -> str:
    """A value, with no more digits than a reader needs."""
    if value is None:
        return "missing"
    if isinstance(value, float):
        return f"{value:.7g}" if abs(value) < 1e7 else f"{value:.15g}"
    return str(value).removesuffix(" 00:00:00")

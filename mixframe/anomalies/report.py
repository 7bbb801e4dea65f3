"""The oddest rows of a table and what is wrong with each, in the table's own values and in words."""

import math
from typing import Any, NamedTuple

import numpy as np

from mixframe.anomalies.attributions import BLAMED, Anomalies
from mixframe.anomalies.calibration import oddest
from mixframe.anomalies.units import is_label
from mixframe.common.types import Array
from mixframe.io.reading import locate_columns, read_cells
from mixframe.io.writing import column_objects
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column, Schema

SHOWN_LEVELS = 4
DIGITS = 2  # the significant ones that a usual range's width is shown to


class OddCell(NamedTuple):
    """`usual` holds a number's lowest and highest usual value, or a label's usual levels, likeliest first."""

    column: str | int
    value: Any
    expected: Any
    usual: tuple[Any, ...]
    p_value: float
    is_label: bool

    @property
    def name(self) -> str:
        return self.column if isinstance(self.column, str) else f"column {self.column}"

    @property
    def range(self) -> str:
        """`usual`, in words."""
        words = [in_words(value) for value in self.usual]
        if not self.is_label:
            return " to ".join(dict.fromkeys(words))
        others = len(words) - SHOWN_LEVELS
        return " or ".join(words[:SHOWN_LEVELS] + [f"{others} more"] * (others > 0)) or "a rare level"

    def __str__(self) -> str:
        if self.is_label or self.range == in_words(self.expected):
            return f"{self.name} is {in_words(self.value)} (expected {self.range})"
        return f"{self.name} is {in_words(self.value)} (expected {in_words(self.expected)}, usually {self.range})"


class OddRow(NamedTuple):
    """`row` is its place in the table, from 0. `cells` are those to blame, oddest first."""

    row: int
    p_value: float
    cells: tuple[OddCell, ...]

    @property
    def reason(self) -> str:
        """The cells to blame, in words."""
        text = "; ".join(map(str, self.cells))
        return text if self.cells[0].p_value < BLAMED else f"no one cell stands out; the oddest: {text}"

    def __str__(self) -> str:
        return f"row {self.row}, p = {self.p_value:.2g}: {self.reason}"


class Report(tuple[OddRow, ...]):
    """Rows, oddest first. It prints as a line for each."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


def report(anomalies: Anomalies, table: Any, n: int) -> Report:
    """On the n oddest rows of a user's table."""
    schema = anomalies.model.schema
    X = read_cells(schema, table)
    oddness = anomalies.oddness(X)
    rows = oddest(X, oddness, n)
    X, p_values = X[rows], anomalies.scorer.p_values(oddness[rows])
    blamed, cell_p_values = anomalies.blamed(X)
    expectations = anomalies.expectations(X, blamed)

    def cell(i: int, j: int) -> OddCell:
        column, own = schema[j], X[i, j]
        value = _label(schema, table, rows[i], j) if is_label(column) else _exact(column, own)
        expected, usual = _expected(column, expectations[i, j])
        name = schema.kept[j] if column.name is None else column.name
        return OddCell(name, value, expected, usual, float(cell_p_values[i, j]), is_label(column))

    def row(i: int) -> OddRow:
        first, *others = sorted((cell(i, j) for j in np.flatnonzero(blamed[i]).tolist()), key=lambda x: x.p_value)
        return OddRow(int(rows[i]), float(p_values[i]), (first, *(x for x in others if not _is_usual(x))))

    return Report(map(row, range(len(rows))))


def _is_usual(cell: OddCell) -> bool:
    """As it may be once its range is rounded to the column's values, or the row's other odd cells are hidden."""
    return bool(cell.value in cell.usual if cell.is_label else cell.usual[0] <= cell.value <= cell.usual[1])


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
    if isinstance(value, float):
        return f"{value:.7g}" if abs(value) < 1e7 else f"{value:.15g}"
    return str(value).removesuffix(" 00:00:00")

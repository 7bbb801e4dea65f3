"""Two tables in the same cells, with what one schema cannot hold: the second's new levels, and unshared columns."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.data.wild import tame_range
from mixframe.io.fields import Field, spelled
from mixframe.io.reading import locate_columns, read_cells
from mixframe.io.tables import Table, as_matrix, as_table
from mixframe.io.text import printable, value_text
from mixframe.schema.dates import days_in, time_unit, to_dates
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column, LeftOut, Schema
from mixframe.synthesis.withholding import OTHER_CODE, POOLS
from mixframe.type_inference.summaries import IGNORED
from mixframe.type_inference.ties import SHARED, tally

RARE = 1e-3  # a level with at most this share of a large table may be rare in the sample that a copy was fitted on


@dataclass(frozen=True, eq=False)
class Variable:
    """One column's cells in the two tables, and the label of each cell of a category."""

    name: str
    column: Column
    cells: tuple[Array, Array]
    labels: dict[float, Any]

    @property
    def is_number(self) -> bool:
        """Whether a mean says more than the shares of levels do, as for a rating, and not for a flag or a code."""
        column = self.column
        return not column.levels or (column.is_number and column.ordered and len(column.levels) > 2)

    @functools.cached_property
    def _tame(self) -> tuple[float, float]:
        ordered = np.sort(np.concatenate([x[~np.isnan(x)] for x in self.cells]))
        return tame_range(ordered) if len(ordered) else (0, 0)

    def tame(self, cells: Array) -> Array:
        """With wild values missing, since one would decide every mean and slope."""
        low, high = self._tame
        return np.where((low <= cells) & (cells <= high), cells, np.nan)

    def level_text(self, cell: float) -> str:
        return value_text(self.column, cell) if cell in self.column.cells else printable(str(self.labels[cell]))

    def date_text(self, cell: float) -> str:
        """A date or a duration. A mean of months or years lies between them, so it is given as a day."""
        unit = str(self.column.unit)
        if days_in(unit) <= 1:
            return value_text(self.column, cell)
        start, end = to_dates(np.floor(cell) + np.arange(2), unit, None, "datetime64[D]")
        return str(start + np.timedelta64(round(cell % 1 * (end - start).astype(int)), "D"))

    def unit(self, span: float) -> tuple[str, float]:
        """The name of a unit for differences of this size, and the cells in one. A plain number has no name."""
        return time_unit(self.column.unit, span) if self.column.unit else ("", 1)


@dataclass(frozen=True, eq=False)
class Aligned:
    """The cells of the columns that both tables have, under the first table's `schema`.

    missing: each table's missing cells, by column, for keys, free text and empty columns too.
    unshared: the columns that only the first has, and those that only the second has.
    unpooled: the first table's cells before its rare values were pooled as the second's are.
    """

    schema: Schema
    first: Array
    second: Array
    held_out: Array | None
    variables: list[Variable]
    missing: dict[str, tuple[Mask, Mask]]
    unshared: tuple[list[str], list[str]]
    unpooled: Array


def align(schema: Schema, table: Any, copy: Any, held_out: Any = None) -> Aligned:
    """Columns are matched by name if the tables have names, and otherwise by place."""
    tables = [as_table(table), as_matrix(copy, len(schema), schema.names)]
    ignored = {name for name, _, reason in schema.left_out if reason == IGNORED}
    ours, theirs = ([name for name in each.names or () if name not in ignored] for each in tables)
    unshared: tuple[list[str], list[str]] = [], []
    missing = {}
    if schema.names and ours and theirs:
        unshared = [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]
        if not (shared := [j for j, name in enumerate(schema.titles) if name in theirs]):
            raise ValueError(f"copy has none of the table's columns, such as {schema.titles[0]!r}.")
        schema = schema.take(shared)
        for name in (name for name in ours if name in theirs and name not in schema.titles):
            in_first, in_second = (each.field((each.names or ()).index(name)).missing for each in tables)
            missing[name] = in_first, in_second
    if held_out is not None:
        tables.append(as_matrix(held_out, len(schema), schema.names))
    arguments = zip(tables, ("table", "copy", "held_out"), strict=False)
    cells = [np.array(read_cells(_sparing(schema, each), each, name), order="F") for each, name in arguments]
    found, places = locate_columns(_sparing(schema, tables[1]), tables[1], "copy")
    variables, unpooled = [], cells[0].copy(order="F")
    for j, (name, column) in enumerate(zip(schema.titles, schema, strict=True)):
        first, second, *held = (X[:, j] for X in cells)
        labels = _label_levels(column, found.field(places[j]), second) if column.levels else {}
        if not column.unit:
            _pool_alike(labels, first, second, *held)
        variables.append(Variable(name, column, (first, second), labels))
        missing[name] = np.isnan(first), np.isnan(second)
    return Aligned(schema, cells[0], cells[1], cells[2] if cells[2:] else None, variables, missing, unshared, unpooled)


def _sparing(schema: Schema, table: Table) -> Schema:
    """The schema, leaving out whatever other named columns the table has."""
    if not (table.names and schema.names):
        return schema
    others = [name for name in table.names if name not in schema.names]
    return replace(schema, left_out=tuple(LeftOut(name, len(schema) + i, IGNORED) for i, name in enumerate(others)))


def _label_levels(column: Column, field: Field, cells: Array) -> dict[float, Any]:
    """The label of each cell, after giving each new level among `cells` a cell of its own."""
    labels = dict(zip(column.cells.tolist(), column.levels, strict=True))
    is_new = ~np.isin(cells, column.cells) & ~field.missing
    field = field.where(is_new).labelled()
    used, places = np.unique(field.values, return_inverse=True)
    own = np.empty(len(used))
    for i, label in enumerate(plain_level((field.labels or ())[k]) for k in used):
        number = spelled(label) if column.is_number else None
        own[i] = column.cells[-1] + 1 + i if number is None else number
        labels[own[i]] = int(label) if isinstance(label, float) and label.is_integer() else label
    cells[is_new] = own[places]
    return labels


def _pool_alike(labels: dict[float, Any], first: Array, second: Array, *others: Array) -> None:
    """If the second table's only new value is a pool, put the rare values that it lacks there in the others too."""
    pool = next((cell for cell, label in labels.items() if label in POOLS), OTHER_CODE)
    if not (is_pooled := second == pool).any():
        return
    (values, counts), drawn = tally(first, None), tally(second, None)[0]
    if np.setdiff1d(drawn, values).tolist() != [pool]:
        return
    lacking = np.flatnonzero(~np.isin(values, drawn))
    lacking = lacking[np.argsort(counts[lacking], kind="stable")]
    has_room = np.cumsum(counts[lacking]) <= is_pooled.mean() * len(first)
    rare = lacking[(counts[lacking] < SHARED) | (has_room & (counts[lacking] <= RARE * len(first)))]
    for cells in (first, *others) if len(rare) else ():
        cells[~np.isin(cells, np.delete(values, rare)) & ~np.isnan(cells)] = pool

"""From a user's table to cells, by a schema."""

import datetime as dt
import itertools
import re
import unicodedata
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import NotANumber, check_cells, check_matrix, column_label, match_columns
from mixframe.common.types import Array, Label
from mixframe.io.fields import Field, as_field, spelled
from mixframe.io.tables import Table, as_matrix
from mixframe.io.times import ISO, Times, plain_time, read_times
from mixframe.schema.dates import to_cells
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column, Schema

UNKNOWN = -1.0  # the cell of a level that the schema does not have
BOOLEANS = {"true": True, "false": False}
REMEDY = 'Leave the column out, or fit it with family="auto", which takes text and dates.'
STRAY_REMEDY = 'Mend the cell, with NaN if it is missing; or leave the column out; or make it a "category" in `types`.'


def read_cells(schema: Schema, table: Any, argument: str = "X", infinite: bool = False) -> Array:
    """A table's cells, (n, d) of float64 in the schema's order. It may be the table itself, so do not change it."""
    try:
        X, order, label = read_lazily(schema, table, argument)
        X = np.asarray(X, dtype=float)
        if not infinite:
            check_cells(X, 0, label)
    except ValueError as error:  # the checks of cells know every table as X
        error.args = (re.sub(r"^X\b", argument, str(error)),)
        raise
    return X if order is None else X[:, order]


def read_lazily(schema: Schema, table: Any, argument: str = "X") -> tuple[NDArray[Any], list[int] | None, Label]:
    """Unchecked cells of any dtype, the order to take their columns in, and their labels. Arrays are not copied."""
    if type(table) is np.ndarray and table.dtype.char == "d" and table.shape[1:] == schema.direct_shape:
        return table, None, column_label
    found, places = locate_columns(schema, table, argument)
    if (X := found.numbers) is None or not (schema.are_quantities and _has_same_fractions(schema, found, X)):
        X = recoded(schema, found, places)
    elif len(places) < X.shape[1]:
        X = X[:, places]
    else:
        return X, None if places == sorted(places) else places, lambda j: column_label(j, found.names)
    return X, None, lambda j: column_label(places[j], found.names)


def locate_columns(schema: Schema, table: Any, argument: str = "X") -> tuple[Table, list[int]]:
    """A table of rows by columns, and where the schema's columns are in it."""
    d = len(schema)
    found = as_matrix(table, d, schema.names)
    check_matrix(found.shape)
    if places := match_columns(found.names, schema.names, argument, [each.name for each in schema.left_out]):
        return found, places
    if found.shape[1] not in (d, d + len(schema.left_out)):
        wanted = f"the model has {d}" if argument == "X" else f"must have {d}"
        raise ValueError(f"{argument} has {found.shape[1]} columns, and {wanted}.")
    return found, list(range(d)) if found.shape[1] == d else schema.kept


def recoded(schema: Schema, table: Table, places: list[int]) -> Array:
    """A new array of cells, made column by column."""
    X = np.empty((len(schema), table.shape[0]))
    for cells, column, j in zip(X, schema, places, strict=True):
        cells[:] = field_cells(Column() if schema.is_encoded else column, table.field(j), column_label(j, table.names))
    return X.T


def _has_same_fractions(schema: Schema, table: Table, X: NDArray[Any]) -> bool:
    """Whether the table holds levels and atoms such as 0.1 to the precision that the schema does."""
    if schema.is_encoded or not len(marks := schema.fractions):
        return True
    are_single = marks.astype(np.float32) == marks
    return all((are_single == (dtype.itemsize == 4)).all() for dtype in {X.dtype, *table.dtypes} if dtype.kind == "f")


def field_cells(column: Column, field: Field, where: str, remedy: str = STRAY_REMEDY) -> Array:
    """One column's cells. `where` names it in refusals, and `remedy` ends that of text among numbers."""
    cells = np.full(len(field.missing), np.nan)
    if not len(field.values):
        return cells
    if column.type == "date":
        cells[~field.missing] = _date_cells(column, as_dates(field, where, column), where)
    elif column.type == "category" and not column.is_number:
        field = field.labelled()
        cells[~field.missing] = level_cells(column, field.labels or ())[field.values]
    else:
        field = field.labelled() if field.is_date and column.levels else field
        cells[~field.missing] = _numbers(column, field, where, remedy)
        with np.errstate(over="ignore"):
            for mark in column.fractions:
                cells[(cells == float(np.float32(mark))) | (cells.astype(np.float32).astype(float) == mark)] = mark
    return cells


def level_cells(column: Column, labels: Any, unknown: float = UNKNOWN) -> Array:
    """The cell of each label. One that is not a level as it stands is that which has the same meaning."""
    known: dict[Any, float] = dict(zip(column.levels, column.cells.tolist(), strict=True))
    plain = list(map(plain_level, labels))
    if strange := [label for label in plain if label not in known]:
        twins = {key: cell for level, cell in known.items() for key in _meanings(level, isinstance(level, str))}
        for label in strange:
            keys = _meanings(label, not isinstance(label, str))
            known[label] = next((twins[key] for key in keys if key in twins), unknown)
    return np.array([known[label] for label in plain])


def _meanings(level: Any, side: bool) -> list[Any]:
    """What a level is, in any container. A number has a `side`, so that 1 matches "1" and "01" does not."""
    if not isinstance(level, str):
        return [(side, level)]
    if (number := spelled(level)) is not None or (number := BOOLEANS.get(level.lower())) is not None:
        return [(side, int(level) if level.removeprefix("-").isdecimal() else number)]  # floats would merge long ones
    if (time := plain_time(level)) is None:
        return [unicodedata.normalize("NFC", level)]
    return [time, (side, time.total_seconds())] if isinstance(time, dt.timedelta) else [time]


def _numbers(column: Column, field: Field, where: str, remedy: str) -> NDArray[Any]:
    if field.is_date:
        raise ValueError(f"X has dates or durations in {where}, where numbers are wanted. {REMEDY}")
    if field.labels is None:
        return field.values
    numbers = list(map(spelled, field.labels))
    if column.levels:  # text that is no number is a level that was never seen
        cells = level_cells(column, field.labels, min(UNKNOWN, column.cells[0] - 1))
        numbers = [cell if number is None else number for cell, number in zip(cells, numbers, strict=True)]
    for i in np.flatnonzero(np.array([number is None for number in numbers])[field.values])[:1]:
        cell, row = field.labels[field.values[i]], np.flatnonzero(~field.missing)[i]
        raise NotANumber(f"X has {cell!r:.40} at row {row}, {where}, which is not a number. {remedy}")
    return np.array(numbers, dtype=float).take(field.values)


def as_dates(field: Field, where: str, column: Column) -> Field:
    """A field of dates for a column, from one of those, of text or of a categorical's levels."""
    if field.is_date or not len(field.values):
        return field
    fitted = column.form or ("%o:%M:%S" if column.scalar.startswith("timedelta") else "")
    texts = Texts.of(field.labelled(), fitted, insist=True)
    if stray := texts.stray(where):
        raise ValueError(f"{stray} {STRAY_REMEDY}")
    if doubt := texts.doubt(where):
        raise ValueError(doubt)
    return texts.dates()


class Texts(NamedTuple):
    """A field whose labels are all in use, and the `times` that they spell, if they do."""

    field: Field
    labels: list[str]
    times: Times | None

    @classmethod
    def of(cls, field: Field, fitted: str = "", insist: bool = False) -> "Texts":
        is_used = np.bincount(field.values, minlength=len(field.labels or ())) > 0
        given = list(itertools.compress(field.labels or (), is_used))
        field = field if is_used.all() else replace(field, values=(np.cumsum(is_used) - 1)[field.values], labels=given)
        labels = [str(label).strip() for label in given]
        if (
            insist
            and all(isinstance(label, dt.date | dt.time | dt.timedelta) for label in given)
            and as_field(given).is_date
        ):
            return cls(field, labels, Times(given, {ISO: ""}))
        return cls(field, labels, read_times(labels, fitted=fitted, insist=insist))

    def dates(self) -> Field:
        assert self.times
        parsed = as_field(np.fromiter(self.times.values, object))
        values = parsed.values[self.field.values]
        return replace(self.field, values=values, labels=None, zone=parsed.zone, form=self.times.form or None)

    def stray(self, where: str) -> str:
        """A sentence on the first text that is not in the others' form, if there is one."""
        if not (self.times and self.times.stray):
            return ""
        i, noun = self.times.stray
        row = np.flatnonzero(~self.field.missing)[np.argmax(self.field.values == i)]
        return f"X has {self.labels[i]!r:.40} at row {row}, {where}, which is not {noun}."

    def doubt(self, where: str) -> str:
        """The refusal to make, unless something else shows whether the day or the month comes first."""
        if not (self.times and self.times.doubt):
            return ""
        i, way, other = self.times.doubt
        return (
            f"X has {self.labels[i]!r} in {where}, which may be {self.times.values[i]} or {other}, and no cell shows "
            f"which. Parse the column first, as with pandas.to_datetime and format={self.times.way!r} or {way!r}; or "
            'make it a "category" in `types`.'
        )


def _date_cells(column: Column, field: Field, where: str) -> Array:
    unit = column.unit or "datetime64[D]"
    if field.values.dtype.kind != np.dtype(unit).kind:
        raise ValueError(f"X must have {'dates' if unit.startswith('date') else 'durations'} in {where}, as it had.")
    if bool(field.zone) != bool(column.zone):
        wanted = (
            f"a time zone, as those in {column.zone} had"
            if column.zone
            else "no time zone, as the fitted ones had none"
        )
        raise ValueError(f"The dates in {where} must have {wanted}.")
    return to_cells(field.values, unit, column.clock)

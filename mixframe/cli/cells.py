"""A column's values, between a file's text and a model's cells."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import EXACT
from mixframe.common.types import Array, Labels, Mask
from mixframe.io.fields import as_field
from mixframe.io.reading import field_cells
from mixframe.io.times import is_time_of_day, spell_duration
from mixframe.io.writing import as_objects, column_values
from mixframe.schema.scalars import NUMBERS, STAMPS
from mixframe.schema.schema import Column

_TYPES = {bool: "BOOLEAN", dt.date: "DATE", dt.datetime: "TIMESTAMP", dt.time: "TIME", dt.timedelta: "INTERVAL"}


def spell(value: Any) -> str:
    """A value as text, if no file has shown another way."""
    if isinstance(value, bool):
        return str(value).lower()
    return spell_duration(value) if isinstance(value, dt.timedelta) else str(value)


@dataclass(frozen=True, eq=False)
class Cells:
    """Floats with NaN for missing cells; or distinct objects, with None for those, and each row's place among them.

    decimals: how many the floats are written with, if that is known.
    spell: writes an object as the file does.
    levels: all that a model could have drawn, if it drew these from a category.
    """

    values: NDArray[Any]
    places: Labels | None = None
    decimals: int | None = None
    spell: Callable[[Any], str] = spell
    levels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, values: Sequence[Any], places: Labels, spell: Callable[[Any], str] = spell) -> Self:
        return cls(np.fromiter(values, object, len(values)), places, spell=spell)

    @classmethod
    def from_model(cls, column: Column, cells: Array) -> Self:
        """The values for which a model's cells stand."""
        seen = ~np.isnan(cells)
        if column.is_in_digits:
            digits = np.full(len(cells), np.nan)
            digits[seen] = column_values(column, cells[seen])
            return cls(digits, decimals=0)
        if holds_numbers(column) and column.scalar != "bool" and all(abs(level) < EXACT for level in column.levels):
            scalar = column.scalar if column.scalar in NUMBERS else "categorical" if column.levels else "float64"
            numbers = np.full(len(cells), np.nan, np.float32 if scalar == "float32" else float)
            numbers[seen] = column_values(replace(column, scalar=scalar, dtype=None), cells[seen])
            return cls(numbers, decimals=0 if is_whole(column) else column.decimals)
        distinct, places = np.unique(cells, return_inverse=True)  # with one NaN, which comes last
        return cls.of([*_objects(column, distinct[~np.isnan(distinct)]), None], places)

    def new(self, column: Column, cells: Array) -> "Cells":
        """A model's cells, to be written as these are."""
        if column.is_in_digits and not self.are_floats:
            column = replace(column, scalar="date")
        new = replace(Cells.from_model(column, cells), levels=column.levels)
        return new if has_prefix(column) else replace(new, spell=self.spell)

    def like(self, column: Column) -> Self:
        """To be written as whole numbers, if both these and a model's column are."""
        are_whole = (is_whole(column) or column.is_in_digits) and self.are_floats and not (self.values % 1 > 0).any()
        return replace(self, decimals=0) if are_whole else self

    def untyped(self) -> "Cells":
        """As a sheet adds them."""
        return self

    @property
    def are_floats(self) -> bool:
        return self.places is None

    @property
    def rows(self) -> NDArray[Any]:
        """One value a row, as the library takes them."""
        return self._spread(self.values)

    @property
    def missing(self) -> Mask:
        return self._spread(np.isnan(self.values) if self.are_floats else np.array([x is None for x in self.values]))

    def for_library(self, rows: Mask | Labels | slice) -> Any:
        """Some rows, as a column in which the library need not find the distinct values again."""
        return self.values[rows] if self.places is None else as_field(self.values).take(self.places[rows])

    def for_model(self, column: Column, name: str) -> Array:
        if self.are_floats and column.is_quantity and not len(column.fractions):
            return self.values  # which are their own cells
        return self._spread(field_cells(column, as_field(self.values), f"column {name!r}"))

    def _spread(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.places is None else values[self.places]


def type_of(cells: Cells) -> str:
    """The DuckDB type that holds them all."""
    if cells.are_floats:
        if cells.decimals == 0 and not np.fmax.reduce(abs(cells.values)) >= 2.0**63:
            return "BIGINT"
        return "FLOAT" if cells.values.dtype == np.float32 else "DOUBLE"
    values = [value for value in cells.values if value is not None]
    kinds = set(map(type, values))
    if kinds == {int}:
        limits = {"BIGINT": np.iinfo(np.int64), "UBIGINT": np.iinfo(np.uint64)}
        return next((kind for kind, i in limits.items() if i.min <= min(values) and max(values) <= i.max), "VARCHAR")
    if dt.datetime in kinds:
        return "TIMESTAMP WITH TIME ZONE" if getattr(values[0], "tzinfo", None) else "TIMESTAMP"
    return _TYPES.get(kinds.pop(), "VARCHAR") if len(kinds) == 1 else "VARCHAR"


def holds_times(column: Column) -> bool:
    """Whether its values are dates, times or durations, which a category's may be too."""
    return column.type == "date" or column.scalar in (*STAMPS, "date", "time")


def has_prefix(column: Column) -> bool:
    """Whether it is a copy's key of text."""
    return column.type == "integer" and bool(column.form)


def holds_numbers(column: Column) -> bool:
    has_words = has_prefix(column) or any(isinstance(level, str | bool) for level in column.levels)
    return not (holds_times(column) or has_words)


def is_whole(column: Column) -> bool:
    marks = [*column.atoms, *column.levels, column.step, column.origin]
    return holds_numbers(column) and (column.type != "real" or column.decimals == 0) and not any(x % 1 for x in marks)


def _objects(column: Column, cells: Array) -> list[Any]:
    if not holds_times(column):
        return list(column_values(replace(column, scalar="categorical") if column.levels else column, cells).tolist())
    if column.scalar == "text":
        column = replace(column, scalar="time" if is_time_of_day(column.form) else str(column.unit))
    values = column_values(column, cells)
    if values.dtype.kind in "mM":
        are_days = not column.zone and column.unit in ("datetime64[Y]", "datetime64[M]", "datetime64[D]")
        values = as_objects(values.astype("M8[D]" if are_days else f"{values.dtype.kind}8[us]"), column.zone)
    return list(values)

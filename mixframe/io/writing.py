"""From cells to values of the columns' own types, and to a table of the library that was fitted."""

import datetime as dt
import functools
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import EXACT
from mixframe.common.chunks import chunks
from mixframe.common.types import Array, Labels
from mixframe.common.workers import parallel_map, threads_for
from mixframe.io.libraries import FRAMES, blanked, native_frame, native_series, taken
from mixframe.io.times import is_time_of_day, plain_time, spell_time
from mixframe.schema.dates import (
    CALENDAR,
    DIGITS,
    FIRST,
    LAST,
    are_repeats,
    as_zone,
    cell_range,
    in_ticks,
    on_clock,
    to_dates,
)
from mixframe.schema.scalars import NUMBERS, STAMPS, level_bytes
from mixframe.schema.schema import Column, Schema


def write_table(schema: Schema, cells: Array, has_missing: bool = False) -> Any:
    """Rows of cells as a table like the fitted one, without the columns that were left out."""
    if schema.is_encoded or (schema.library is None and are_numbers(schema)):
        return write_numbers(schema, cells)
    missing = np.isnan(cells) if has_missing else np.zeros((0, len(schema)), dtype=bool)
    if has_missing:  # any value that the column can have will do, until it is blanked
        cells = np.where(missing, [column.cells[0] if column.levels else column.origin for column in schema], cells)
    if schema.library in (None, "objects"):
        return np.where(missing, None, write_objects(schema, cells)) if has_missing else write_objects(schema, cells)  # type: ignore[call-overload]
    labels = schema.names or [j if c.label is None else c.label for j, c in zip(schema.kept, schema, strict=True)]
    if schema.library not in FRAMES:
        values = [column_values(column, cells[:, j]) for j, column in enumerate(schema)]
        arrays = [
            as_objects(each, column.zone) if column.zone else each for each, column in zip(values, schema, strict=True)
        ]
        return dict(zip(labels, map(functools.partial(blanked, None), arrays, missing.T), strict=True))
    library = schema.library

    def work(j: int) -> Any:
        return blanked(library, _series(library, schema.columns[j], np.ascontiguousarray(cells[:, j])), missing[:, j])

    with threads_for(len(cells)):
        series = parallel_map(work, range(len(schema)))
    return native_frame(library, dict(zip(labels, series, strict=True)))


def _series(library: str, column: Column, cells: Array) -> Any:
    """A library makes its own values slowly from Python's, so each level is made once."""
    is_repeated = 0 < len(column.levels) < len(cells)
    values = column_values(column, column.cells if is_repeated else cells)
    try:
        series = native_series(library, values, column.dtype, column.zone, column.levels, column.ordered)
    except (TypeError, KeyError) as error:  # from a damaged file, or from another version of the library
        raise ValueError(f"{library} cannot make column {column.name!r} as {column.dtype!r}: {error}") from None
    return taken(library, series, nearest_places(column.cells, cells)) if is_repeated else series


def column_objects(column: Column, cells: Array) -> NDArray[Any]:
    """One column's cells as Python's own objects."""
    return as_objects(column_values(column, cells), column.zone)


def write_objects(schema: Schema, cells: Array) -> NDArray[Any]:
    """Cells of shape (..., d), as an array of objects of that shape."""
    out = np.empty(cells.shape, dtype=object)
    for j, column in enumerate(schema):
        out[..., j] = column_objects(column, cells[..., j].ravel()).reshape(cells.shape[:-1])
    return out


def are_numbers(schema: Schema) -> bool:
    """Whether an array of floats can hold its values."""
    return schema.are_quantities or all(column.is_quantity or column.is_in_digits for column in schema)


def write_numbers(schema: Schema, cells: Array) -> Array:
    """Cells of shape (..., d) as an array of floats, for a schema whose values `are_numbers`."""
    out = rounded_cells(schema, cells)  # which is a copy if there are dates
    for j in () if schema.are_quantities else schema.rounded_places:
        if schema.columns[j].is_in_digits:
            seen = ~np.isnan(cells[..., j])
            out[seen, j] = column_values(schema.columns[j], cells[seen, j])
    return out


def rounded_cells(schema: Schema, cells: Array) -> Array:
    """Cells of shape (..., d), each at the nearest that its column can have."""
    if not schema.rounded_places:
        return cells
    out = cells.copy()

    def work(part: slice) -> None:
        for j in schema.rounded_places:
            rows[part, j] = _rounded(schema.columns[j], rows[part, j])

    rows = out.reshape(-1, len(schema))
    parallel_map(work, chunks(len(rows), 1, len(schema)))
    return out


def nearest_places(rising: Array, cells: Array) -> Labels:
    """Where the value that is nearest to each cell lies among some."""
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, cells)


def _rounded(column: Column, cells: Array) -> Array:
    if column.levels:
        return np.where(np.isnan(cells), cells, column.cells[nearest_places(column.cells, cells)])
    near: Array
    if column.step:
        near = column.origin + column.step * np.rint((cells - column.origin) / column.step)
    elif column.decimals is not None:
        near = np.where(abs(cells) < EXACT, np.round(cells.clip(-EXACT, EXACT), column.decimals), cells)
    elif column.ties:
        near = cells
    else:
        return cells
    if column.ties:
        ties = np.array(column.ties)
        nearest = ties[nearest_places(ties, cells)]
        near = np.where(abs(cells - nearest) <= column.grain * 0.51, nearest, near)
    return np.where(np.isin(cells, column.atoms), cells, near + 0.0)


def _clipped(column: Column, cells: Array, low: float, high: float) -> Array:
    """Within a dtype's range, and still on the column's grid."""
    if step := column.step:
        inside = low + (column.origin - low) % step, high - (high - column.origin) % step
        return np.where(cells < low, inside[0], np.where(cells > high, inside[1], cells))
    return cells.clip(low, high)


def column_values(column: Column, cells: Array) -> NDArray[Any]:
    """One column's cells as its `scalar`, within the range of that. Dates with a zone are in UTC."""
    if column.scalar == "bytes":
        texts = column_values(replace(column, scalar="text"), cells)
        return np.array([level_bytes(str(text)) for text in texts], dtype=object)
    scalar, cells = column.scalar, _rounded(column, cells)
    if column.type == "date":
        unit, holder = (
            column.unit or "datetime64[D]",
            "time" if scalar == "text" and is_time_of_day(column.form) else scalar,
        )
        cells = _clipped(column, cells, *map(float, cell_range(unit, holder, column.clock)))
        dates = to_dates(cells, unit, column.clock, scalar if scalar in STAMPS else in_ticks(unit, "us"))
        if column.is_in_digits or (column.form == DIGITS and scalar == "text"):
            return column_values(Column(scalar=scalar, dtype=column.dtype), _as_digits(column, dates))
        return _as_text(column, dates) if scalar == "text" else _as_dates(dates, scalar)
    if column.levels:
        levels: NDArray[Any] = np.fromiter(column.levels, object)[nearest_places(column.cells, cells)]
        if scalar in (*STAMPS, "date", "time"):
            return _as_dates(_level_times(column.levels)[nearest_places(column.cells, cells)], scalar)
        if scalar == "categorical" or not column.is_number:
            fits = scalar in ("int64", "uint64") and all(
                isinstance(x, int) and np.iinfo(scalar).min <= x <= np.iinfo(scalar).max for x in column.levels
            )
            return levels.astype(scalar) if fits else levels
    if scalar == "bool":
        return cells >= 0.5
    if scalar in NUMBERS:
        limits: Any = np.finfo(scalar) if scalar.startswith("float") else np.iinfo(scalar)
        top = float(limits.max) if float(limits.max) <= limits.max else np.nextafter(float(limits.max), 0)
        return _clipped(column, cells, float(limits.min), top).astype(scalar)
    if digits := re.search(r"(?i)decimal.*?\(\D*(\d+)\D*(\d+)\)", column.dtype or ""):
        precision, scale = map(int, digits.groups())
        top = 10.0 ** (precision - scale) * (1 - 10.0 ** -min(precision, 15))
        return np.array([Decimal(f"{x:.{scale}f}") for x in _clipped(column, cells, -top, top).tolist()], dtype=object)
    if column.form:  # which comes before the number of a fresh key
        return np.array([f"{column.form}{number}" for number in cells.astype(np.int64).tolist()], dtype=object)
    numerals = [np.format_float_positional(x, trim="-") for x in cells]
    return np.array(list(map(Decimal, numerals)) if scalar == "decimal" else numerals, dtype=object)


def _level_times(levels: tuple[Any, ...]) -> NDArray[Any]:
    """The dates or durations that levels stand for: seconds, NumPy's text, or else that of a categorical's objects."""
    if not isinstance(levels[0], str):
        return np.array([round(seconds * 1e9) for seconds in levels], "m8[ns]")
    times = [np.datetime64(x) if re.fullmatch(r"[-\d]+(T[\d:.]+)?", x) else plain_time(x) for x in levels]
    return np.array(times, "m8[us]" if isinstance(times[0], dt.timedelta) else "M8")


def _as_text(column: Column, dates: NDArray[Any]) -> NDArray[Any]:
    """In the column's form, or else as pandas writes them."""
    distinct, places = np.unique(dates, return_inverse=True)
    values = as_objects(
        distinct.astype("M8[D]") if column.unit in CALENDAR and not column.zone else distinct, column.zone
    )
    return np.array([spell_time(x, column.form) if column.form else str(x) for x in values], object)[places]


def _as_digits(column: Column, dates: NDArray[Any]) -> Array:
    """A date too early to have eight digits is the placeholder, zero."""
    numbers = _as_text(column, dates).astype(float)
    return np.where(numbers < 1e7, 0, numbers)


def _as_dates(dates: NDArray[Any], scalar: str) -> NDArray[Any]:
    if scalar == "time":
        spans = dates.astype("m8[us]").tolist()
        return np.array([(dt.datetime.min + span).time() for span in spans], dtype=object)
    return (
        dates.astype("M8[D]").astype(object)
        if scalar == "date"
        else dates.astype(scalar if scalar in STAMPS else dates.dtype)
    )


def as_objects(values: NDArray[Any], zone: str | None) -> NDArray[Any]:
    """Python's own objects, but for nanoseconds, which it cannot hold."""
    if values.dtype.kind == "M" and zone:
        local, info = on_clock(values := values.astype("M8[us]"), zone), as_zone(zone)
        pairs = zip(local.clip(FIRST, LAST).tolist(), are_repeats(values, local, zone).tolist(), strict=True)
        return np.array([t.replace(tzinfo=info, fold=fold) for t, fold in pairs], dtype=object)
    return np.fromiter(values, object, len(values)) if values.dtype.name.endswith("[ns]") else values.astype(object)

"""Puts values into the missing cells of a user's table, and keeps its kind, its labels and the rest of its cells."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array, Mask
from mixframe.io.fields import Field
from mixframe.io.libraries import FRAMES, blanked, native_series
from mixframe.io.reading import as_dates, level_cells, locate_columns
from mixframe.io.tables import Table, as_frame, as_table, is_row
from mixframe.io.writing import are_numbers, as_objects, column_values, nearest_places, write_numbers
from mixframe.schema.dates import DIGITS
from mixframe.schema.scalars import NUMBERS
from mixframe.schema.schema import Column, Schema

GUESSES = (None, "object", "float64", "null", "Null")  # the dtypes that libraries give a column of nothing


def filled_copy(schema: Schema, table: Any, X: Array, missing: Mask, kept: Mask | bool = False) -> Any:
    """A table of the given kind, whose missing cells hold those of X unless `kept`, in the schema's order."""
    kept = missing & kept
    found, places = locate_columns(schema, table)
    is_bare = found.library == "objects" and not found.names and not hasattr(table, "to_numpy")
    is_plain = schema.are_quantities and not (schema.library or schema.left_out)
    if is_bare and (is_plain or (found.numbers is not None and are_numbers(schema))):
        out = np.empty(found.shape) if found.numbers is None else found.numbers.astype(float)
        out[:, places] = np.where(missing, write_numbers(schema, X), X if schema.are_quantities else out[:, places])
        out[:, places] = np.where(kept, np.nan, out[:, places])
        return out.reshape(as_table(table).shape)
    filled = {}
    for j in np.flatnonzero((missing & ~kept).any(axis=0)).tolist():
        column = Column() if schema.is_encoded else schema.columns[j]
        if found.library not in FRAMES or found.library != schema.library:
            column = replace(column, dtype=None)  # which names another library's
        filled[places[j]] = replace(_filled(column, found.field(places[j]), X[:, j], missing[:, j]), missing=kept[:, j])
    if is_row(table, len(schema), schema.names):
        out = table.copy() if table.dtype.kind == "f" and are_numbers(schema) else table.astype(object)
        for j, field in filled.items():
            out.iloc[j] = as_objects(field.values, field.zone)[0]
        return out
    if found.library in FRAMES:
        return _frame(table, found, filled)
    if isinstance(table, Mapping):
        labels = list(table)
        return dict(table) | {labels[j]: _like(table[labels[j]], field) for j, field in filled.items()}
    if found.names:
        return _records(table, {found.names[j]: field for j, field in filled.items()})
    if _library(table):
        return _like(table, filled[0]) if filled else table[:]
    return _array(found, filled).reshape(as_table(table).shape)


def _filled(column: Column, field: Field, cells: Array, missing: Mask) -> Field:
    """A field whose `values` are the whole column."""
    given, field = field, _roomy(column, field, bool(missing.all()))
    if column.unit and not field.is_date and not missing.all():  # new cells are written as their neighbours are
        column = replace(column, form=DIGITS if given.labels is None else as_dates(given, "", column).form)
    new = column_values(replace(column, scalar=field.scalar, dtype=field.dtype), cells[missing])
    if column.levels and (field.scalar == "categorical" or (new.dtype == object and not field.is_date)):
        labels = (False, True) if field.scalar == "bool" else field.labelled().labels or ()
        own = dict(zip(level_cells(column, labels, np.nan).tolist(), labels, strict=True))  # as the table spells them
        cells = np.where(missing, column.cells[nearest_places(column.cells, cells)], cells)
        new = np.fromiter(map(own.get, cells[missing].tolist(), new), object, len(new))
    if field.scalar == "categorical":
        field = replace(field, labels=list(dict.fromkeys([*(field.labels or ()), *new])))
    if field.objects is not None and (new.dtype == object or field.dtype == "object"):
        old, new = field.objects[~missing], as_objects(new, field.zone)
    elif given.labels is None:
        old = given.values
    elif given.objects is not None:  # text that spells numbers, or a categorical of them, gives way to the numbers
        old = cells[~missing] if new.dtype.kind == "f" else given.objects[~missing]
    else:  # whole numbers that floats would round
        old = np.array(given.labels, dtype=new.dtype if new.dtype.kind in "iu" else object)[given.values]
        field = (
            field if new.dtype.kind in "iu" else replace(field, dtype="object" if field.dtype == "Float64" else None)
        )
    whole = np.empty(len(missing), object if len(old) and old.dtype == object else new.dtype)
    whole[missing] = new
    if len(old):
        whole[~missing] = old
    return replace(field, values=whole)


def _roomy(column: Column, field: Field, is_empty: bool) -> Field:
    """The field, with its own dtype if that can hold the column's values, and otherwise with one that can.

    A blank column takes the fitted dtype, unless its own was chosen and will do.
    """
    is_whole = column.decimals == 0 or (column.type != "real" and not (column.cells % 1).any())
    if field.scalar == "categorical":
        fits = bool(column.levels)
    elif field.scalar in NUMBERS and field.dtype != "null":
        fits = column.is_quantity and (field.scalar.startswith("float") or is_whole)
        fits = fits or (not is_empty and not column.is_quantity)
    else:
        fits = not is_empty
    if is_empty and (not fits or (field.scalar == "float64" and field.dtype in GUESSES)):
        stored = {name: getattr(column, name) for name in ("scalar", "dtype", "zone", "ordered")}
        return replace(field, labels=column.levels if column.scalar == "categorical" else None, **stored)
    if fits:
        return field
    if column.unit:  # a categorical of dates, which gives way to the dates
        return replace(field, scalar=column.scalar, dtype="object", zone=column.zone)
    is_nullable = (field.dtype or "").startswith(("Int", "UInt", "boolean"))
    return replace(
        field, scalar="float64", dtype="object" if field.dtype == "object" else "Float64" if is_nullable else None
    )


def _library(column: Any) -> str | None:
    return next((name for kind in type(column).__mro__ if (name := kind.__module__.partition(".")[0]) in FRAMES), None)


def _like(column: Any, field: Field) -> Any:
    """A series keeps its library and labels, and a single cell stays one. Anything else becomes an array."""
    library = _library(column)
    if not library or not hasattr(column, "__len__"):
        values = as_objects(field.values, field.zone) if field.zone and field.is_date else field.values
        return blanked(None, values, field.missing) if np.ndim(column) else values[0]
    series = native_series(library, field.values, field.dtype, field.zone, field.labels or (), field.ordered)
    series = blanked(library, series, field.missing)
    if library == "pandas":
        return series.set_axis(getattr(column, "index", series.index)).rename(getattr(column, "name", None))
    return series.alias(column.name) if library == "polars" else series


def _frame(table: Any, found: Table, filled: dict[int, Field]) -> Any:
    series = {j: _like(found.column(j), field) for j, field in filled.items()}
    if found.library == "pandas":  # by place, since its labels may repeat
        out = table.copy()
        for j, each in series.items():
            out.isetitem(j, each)
        return out
    if found.library == "polars":
        return table.with_columns(list(series.values()))
    out = table if hasattr(table, "set_column") else as_frame(table).to_native()
    for j, each in series.items():
        out = out.set_column(j, out.schema.field(j).with_type(each.type), each)
    return out


def _records(table: NDArray[Any], filled: dict[str, Field]) -> NDArray[Any]:
    columns = {
        name: _like(table[name], filled[name]) if name in filled else table[name] for name in table.dtype.names or ()
    }
    kinds = [(name, np.asarray(each).dtype) for name, each in columns.items()]
    out = (
        np.ma.empty(table.shape, kinds)
        if isinstance(table, np.ma.MaskedArray)
        else np.empty(table.shape, kinds).view(type(table))
    )
    for name, each in columns.items():
        out[name] = each
    return out


def _array(found: Table, filled: dict[int, Field]) -> NDArray[Any]:
    out = np.empty(found.shape, dtype=object)
    for j in range(found.shape[1]):
        out[:, j] = (
            blanked(None, as_objects(filled[j].values, filled[j].zone), filled[j].missing)
            if j in filled
            else as_objects(np.asarray(found.column(j)), None)
        )
    return out


def in_fitted_order(schema: Schema, table: Any) -> Any:
    """A named table with its columns in the order of the one that was fitted."""
    found = as_table(table)
    if not (schema.names and found.names):
        return table
    names = [name for name in schema.all_names or () if name in found.names]
    if isinstance(table, dict):
        return {name: table[name] for name in names}
    return table.select(names) if found.library == "pyarrow" else table[names]

"""Revises a stream's schema as batches come, so that no value changes."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.common.checks import MAX_LEVELS, check_cells, column_label
from mixframe.common.types import Array, Mask
from mixframe.io.fields import Field, as_field
from mixframe.io.reading import UNKNOWN, as_dates, field_cells, level_cells, locate_columns
from mixframe.io.writing import column_values
from mixframe.schema.dates import coarsest_unit, finest_unit, in_ticks, to_cells, to_dates
from mixframe.schema.scalars import NUMBERS, STAMPS, plain_level
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.inference import Local, as_written, refined
from mixframe.type_inference.numbers import decimals
from mixframe.type_inference.requests import SupportedTypes, TypeRequest, Types, requests_of
from mixframe.type_inference.summaries import drafted_column, too_many_levels
from mixframe.type_inference.ties import tally


def with_new_levels(schema: Schema, table: Any) -> Schema:
    """With the new levels of a batch after the known ones, in each category whose cells are places."""
    (found, places), columns = locate_columns(schema, table), list(schema)
    for j, (column, place) in enumerate(zip(schema, places, strict=True)):
        if column.type == "category" and not column.is_number:
            field = found.field(place).labelled()
            labels = [plain_level(field.labels[i]) for i in np.unique(field.values) if field.labels]
            if new := [x for x, cell in zip(labels, level_cells(column, labels), strict=True) if cell == UNKNOWN]:
                if len(column.levels) + len(new) > MAX_LEVELS:
                    raise too_many_levels(column_label(place, found.names))
                columns[j] = replace(column, levels=(*column.levels, *sorted(dict.fromkeys(new), key=str)))
    return schema if columns == list(schema) else replace(schema, columns=tuple(columns))


def with_wider_storage(schema: Schema, table: Any, w: Array, supported: SupportedTypes, types: Types) -> Schema:
    """With a finer unit, more decimals or a wider dtype where a batch needs one. Earlier cells may need new units."""
    (found, places), columns = locate_columns(schema, table), list(schema)
    for j, (column, place) in enumerate(zip(schema, places, strict=True)):
        holds_all = column.scalar == "float64" and column.decimals is None and column.type != "date"
        if holds_all or not column.is_number or column.scalar == "categorical":
            continue
        field, where = found.field(place), column_label(place, found.names)
        cells = field_cells(column, field, where)
        if not (rows := np.isfinite(cells) & (w > 0)).any():
            continue
        field, cells = field.where(rows), cells[rows]
        field = field if found.library == schema.library else replace(field, dtype=None)
        finer = _finer(column, field, cells, where)
        if finer is not column and not isinstance(requests_of(schema, supported, types)[j].forced, Column):
            column, cells = finer, field_cells(finer, field, where)
        columns[j] = column if _holds(column, field, cells, where) else _wider(column, field)
    return schema if columns == list(schema) else replace(schema, columns=tuple(columns))


def _finer(column: Column, field: Field, cells: Array, where: str) -> Column:
    """With the unit or the decimals that a batch's cells need."""
    if column.unit:
        dates = as_dates(field, where, column)
        unit = finest_unit([column.unit, coarsest_unit(dates.values, column.zone, column.is_local)])
        form = column.form if column.is_in_digits else dates.form or column.form
        return column if unit == column.unit else replace(_undecided(column), unit=unit, form=form)
    if column.decimals is None or ((needed := decimals(cells)) is not None and needed <= column.decimals):
        return column
    return replace(column, decimals=needed)


def _undecided(column: Column) -> Column:
    """With only how its values are held."""
    return Column("date" if column.type == "date" else "real", **column.storage)


def _holds(column: Column, field: Field, cells: Array, where: str) -> bool:
    """Whether writing a batch's cells in the column's dtype would leave them as they are."""
    if column.scalar in ("text", "bytes") or (column.scalar, column.dtype) == (field.scalar, field.dtype):
        return True
    plain = _undecided(column)
    written = replace(as_field(column_values(plain, cells)), zone=column.zone)
    return bool((field_cells(plain, written, where) == cells).all())


def _wider(column: Column, field: Field) -> Column:
    """With a dtype that holds both its own values and a batch's."""
    if column.unit:
        given = field.scalar if field.scalar in STAMPS else in_ticks(column.unit, "us")
        scalar = np.promote_types(given, column.scalar if column.scalar in STAMPS else given).name
    elif column.scalar in NUMBERS:
        scalar = np.promote_types(column.scalar, field.scalar if field.scalar in NUMBERS else "float64").name
    else:  # decimals, whose precision is then left to the library
        return replace(column, dtype=None)
    return replace(column, scalar=scalar, dtype=field.dtype if scalar == field.scalar else None)


def in_new_time_units(cells: Array, old: Schema, new: Schema) -> Array:
    """Cells in another schema's units of time. They are the same array if no unit differs."""
    out = cells
    for j, (before, after) in enumerate(zip(old, new, strict=True)):
        if before.unit and after.unit and before.unit != after.unit:
            out, seen = out.copy(), ~np.isnan(cells[:, j])
            exact = finest_unit([after.unit, in_ticks(after.unit, "s")])  # zones are seconds apart
            out[seen, j] = to_cells(to_dates(cells[seen, j], before.unit, before.clock, exact), after.unit, after.clock)
    return out


def with_empty_columns_typed(
    schema: Schema, is_empty: Mask, table: Any, supported: SupportedTypes, types: Types
) -> Schema:
    """With the columns that have had no value yet taken for what a batch shows them to be."""
    found, places = locate_columns(schema, table)
    columns = list(schema)
    for j, request in enumerate(requests_of(schema, supported, types)):
        if is_empty[j] and not isinstance(request.forced, Column):
            columns[j] = drafted_column(found, places[j], request, columns[j].name) or columns[j]
    return replace(schema, columns=tuple(columns))


def reinferred(schema: Schema, cells: Array, w: Array | None, supported: SupportedTypes, types: Types) -> Schema:
    """With its numbers and dates decided afresh, from cells whose weights are counts. No cell changes its meaning."""
    check_cells(cells, 0, schema.label)
    requests, drafts = requests_of(schema, supported, types), list(schema)
    for j, (column, request) in enumerate(zip(schema, requests, strict=True)):
        if column.type == "category" and (not column.is_number or column.scalar in ("bool", "categorical")):
            if column.is_number and not isinstance(request.forced, Column):
                new = np.setdiff1d(tally(cells[:, j] if w is None else cells[w > 0, j], None)[0], column.cells).tolist()
                drafts[j] = replace(column, levels=tuple(sorted([*column.levels, *new])))
            requests[j] = TypeRequest(request.supported, drafts[j])
        else:
            drafts[j] = _undecided(column)
    # Without their names, no columns are taken for identifiers.
    unnamed = Schema(tuple(replace(column, name=None) for column in drafts))
    columns, empty = refined(unnamed, requests, Local(cells, w))
    columns = [old if j in empty else replace(as_written(columns[j]), name=old.name) for j, old in enumerate(schema)]
    return replace(schema, columns=tuple(columns))

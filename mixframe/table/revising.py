"""Revises a stream's schema as batches come, so that no earlier cell changes its meaning."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.table.atoms import tally
from mixframe.table.coding import UNKNOWN, level_cells, located
from mixframe.table.fields import plain_level
from mixframe.table.inference import Local, as_written, refined
from mixframe.table.outlines import drafted_column, too_many_levels
from mixframe.table.reading import MAX_LEVELS, check_cells, column_label
from mixframe.table.schema import Column, Schema
from mixframe.table.types import Array, Mask
from mixframe.table.wishes import Takes, Types, Wish, wishes_of


def grown(schema: Schema, table: Any) -> Schema:
    """With the new levels of a batch after the known ones, in each category whose cells are places."""
    (found, order), columns = located(schema, table), list(schema)
    for j, (column, place) in enumerate(zip(schema, order or range(len(schema)), strict=True)):
        if column.type == "category" and not column.is_number:
            field = found.field(place).labelled()
            labels = [plain_level(field.labels[i]) for i in np.unique(field.values) if field.labels]
            if new := [x for x, cell in zip(labels, level_cells(column, labels), strict=True) if cell == UNKNOWN]:
                if len(column.levels) + len(new) > MAX_LEVELS:
                    raise too_many_levels(column_label(place, found.names))
                columns[j] = replace(column, levels=(*column.levels, *sorted(dict.fromkeys(new), key=str)))
    return schema if columns == list(schema) else replace(schema, columns=tuple(columns))


def awaited(schema: Schema, is_empty: Mask, table: Any, takes: Takes, types: Types) -> Schema:
    """With the columns that have had no value yet taken for what a batch shows them to be."""
    found, order = located(schema, table)
    columns = list(schema)
    for j, wish in enumerate(wishes_of(schema, takes, types)):
        if is_empty[j] and not isinstance(wish.forced, Column):
            columns[j] = drafted_column(found, order[j] if order else j, wish, columns[j].name) or columns[j]
    return replace(schema, columns=tuple(columns))


def reinferred(schema: Schema, cells: Array, w: Array | None, takes: Takes = None, types: Types = None) -> Schema:
    """With its numbers and dates decided afresh, from cells whose weights are counts. No cell changes its meaning."""
    if isinstance(types, Schema):
        return schema
    check_cells(cells, 0, schema.names)
    wishes, drafts = wishes_of(schema, takes, types), list(schema)
    for j, (column, wish) in enumerate(zip(schema, wishes, strict=True)):
        if column.type == "category" and (not column.is_number or column.scalar in ("bool", "categorical")):
            if column.is_number and not isinstance(wish.forced, Column):
                new = np.setdiff1d(tally(cells[:, j] if w is None else cells[w > 0, j], None)[0], column.cells).tolist()
                drafts[j] = replace(column, levels=tuple(sorted([*column.levels, *new])))
            wishes[j] = Wish(wish.takes, drafts[j])
        else:
            stored = {name: getattr(column, name) for name in ("name", "scalar", "dtype", "unit", "zone")}
            drafts[j] = Column("date" if column.type == "date" else "real", **stored)
    # Without their names, no columns are taken for identifiers.
    unnamed = Schema(tuple(replace(column, name=None) for column in drafts))
    columns, empty = refined(unnamed, wishes, Local(cells, w))
    columns = [old if j in empty else replace(as_written(columns[j]), name=old.name) for j, old in enumerate(schema)]
    return replace(schema, columns=tuple(columns))

"""Takes out of a table and its schema every level and value that only one or two rows have."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.common.types import Array
from mixframe.io.writing import nearest_places
from mixframe.schema.schema import Column, Schema
from mixframe.transforms.pooling import leaders_of
from mixframe.type_inference.ties import SHARED

OTHER_TEXT, OTHER_CODE = POOLS = "(other)", -1  # what the pool of rare levels is called


def withheld(schema: Schema, X: Array, is_whole: bool) -> tuple[Schema, list[str]]:
    """The schema by which to read the cells, which change in place; and a remark on each column that lost levels.

    is_whole: whether the rows are all of the table's, so that a level which they lack is nobody's.
    """
    columns, remarks = [], []
    for j, column in enumerate(schema):
        if not column.levels:
            columns.append(_without_rare_numbers(column, X[:, j]))
            continue
        column, remark = _without_rare_levels(column, X[:, j], is_whole)
        columns.append(column)
        remarks += [f"{schema.titles[j]!r} ({remark})"] * bool(remark)
    return replace(schema, columns=tuple(columns)), remarks


def pool_cell(column: Column) -> float | None:
    """The cell of a category's pool, if it has one."""
    name = _pool_name(column)
    return float(column.cells[column.levels.index(name)]) if name in column.levels else None


def _without_rare_numbers(column: Column, cells: Array) -> Column:
    atoms = tuple(atom for atom in column.atoms if np.count_nonzero(cells == atom) >= SHARED)
    origin = column.origin % column.step if column.step else 0.0  # that of counts may be one row's value
    codes = tuple(code for code in column.codes if code in atoms)
    is_constant = column.is_constant and bool(atoms)
    return replace(
        column, atoms=atoms, codes=codes, origin=origin, is_constant=is_constant, counts=False, ties=(), grain=0.0
    )


def _pool_name(column: Column) -> Any:
    """None if the levels have an order, or are of a kind among which no name would do, as dates and flags are."""
    is_plain = not column.ordered and not (column.dtype or "").startswith(("category[", "interval", "period", "fixed"))
    if is_plain and all(type(level) in (int, float) for level in column.levels) and "time" not in column.scalar:
        return OTHER_CODE
    return OTHER_TEXT if is_plain and column.scalar in ("text", "categorical", "bytes") else None


def _without_rare_levels(column: Column, cells: Array, is_whole: bool) -> tuple[Column, str]:
    seen = ~np.isnan(cells)
    places = nearest_places(column.cells, cells[seen])
    counts = np.bincount(places, minlength=len(column.levels))
    is_rare, is_common = (counts > 0) & (counts < SHARED), counts >= SHARED
    name = _pool_name(column)
    becomes = [column.levels[i] for i in leaders_of(counts, column.ordered, name is not None)]
    if is_pooled := bool(counts[is_rare].sum() >= SHARED or not is_common.any()):
        is_pooled = name is not None and bool(is_rare.any())
        becomes = [name if rare and is_pooled else level for level, rare in zip(becomes, is_rare, strict=True)]
    is_kept = is_common | ((counts == 0) & column.ordered & is_whole)  # an unused step of a scale stays
    levels = [level for level, kept in zip(column.levels, is_kept, strict=True) if kept]
    if is_pooled and name not in levels:
        levels = sorted([*levels, name]) if column.is_number else [*levels, name]
        if column.scalar.startswith("uint") and name == OTHER_CODE:
            column = replace(column, scalar="int64", dtype=None)
    rare = f"{is_rare.sum():,} rare level{'s' * bool(is_rare.sum() > 1)}"
    if not (is_pooled or is_common.any()):
        cells[:] = np.nan
        return Column(name=column.name, label=column.label), f"{rare} left missing"
    column = replace(column, levels=tuple(levels))
    cell_of = dict(zip(column.levels, column.cells.tolist(), strict=True))
    cells[seen] = np.array([cell_of.get(level, np.nan) for level in becomes])[places]
    joined = "the nearest" if column.ordered else "the least common one"
    return column, f"{rare} as {repr(name) if is_pooled else joined}" if is_rare.any() else ""

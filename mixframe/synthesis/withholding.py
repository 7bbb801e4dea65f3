"""Takes out of a table and its schema every level and value that only one or two rows have."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.common.types import Array
from mixframe.common.views import counted
from mixframe.io.writing import nearest_places
from mixframe.schema.scalars import NUMBERS
from mixframe.schema.schema import Column, Schema
from mixframe.transforms.pooling import leaders_of, without_pools
from mixframe.type_inference.ties import SHARED

OTHER_TEXT, OTHER_CODE = POOLS = "(other)", -1  # what the pool of rare levels is called


def withheld(schema: Schema, X: Array, is_whole: bool) -> tuple[Schema, dict[int, str]]:
    """The schema by which to read the cells, which change in place; and what became of each column's rare levels.

    is_whole: whether the rows are all of the table's, so that a level which they lack is nobody's.
    """
    columns, remarks = [], {}
    for j, (column, cells) in enumerate(zip(without_pools(schema), X.T, strict=True)):
        if column.levels:
            column, remarks[j] = _without_rare_levels(column, cells, is_whole)
        else:
            column = _without_rare_numbers(column, cells)
        if 0 < (count := int(np.count_nonzero(~np.isnan(cells)))) < SHARED:
            cells[:], remarks[j] = np.nan, f"{counted(count, 'cell')} left missing"
        columns.append(column)
    return replace(schema, columns=tuple(columns)), {j: remark for j, remark in remarks.items() if remark}


def pool_unknown(column: Column, cells: Array) -> None:
    """In place: a level that a category does not have becomes its pool, if it has one."""
    if column.levels and (name := _pool_name(column)) in column.levels:
        cells[~np.isin(cells, column.cells) & ~np.isnan(cells)] = column.cells[column.levels.index(name)]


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


def _without_levels(column: Column, cells: Array) -> Column:
    """A category that has no common level and no name for a pool. Numbers are modelled as such, and others as text."""
    if column.is_number and column.scalar in (*NUMBERS, "decimal", "text"):
        return Column("real" if (column.cells % 1).any() else "integer", bounds=column.bounds, **column.storage)
    cells[~np.isnan(cells)] = 0
    return Column("category", column.name, (OTHER_TEXT,), scalar="text", label=column.label)


def _without_rare_levels(column: Column, cells: Array, is_whole: bool) -> tuple[Column, str]:
    """They become the pool. Where there can be none, each joins its nearest common level."""
    pool_unknown(column, cells)
    seen = ~np.isnan(cells)
    places = nearest_places(column.cells, cells[seen])
    counts = np.bincount(places, minlength=len(column.levels))
    is_rare, is_kept = (counts > 0) & (counts < SHARED), counts >= SHARED
    name, rare = _pool_name(column), counted(int(is_rare.sum()), "rare level")
    if not is_kept.any() and name is None:
        column = _without_levels(column, cells)
        return column, f"{rare} as {OTHER_TEXT!r}" * bool(column.levels and is_rare.any())
    becomes = [column.levels[i] for i in leaders_of(counts, name is None)]
    is_pooled = name is not None and (counts[is_rare].sum() >= SHARED or not is_kept.any())
    # An unused step of a scale stays. A list that is largely unused is left over from other rows.
    if column.ordered and is_whole and 2 * is_kept.sum() > len(counts):
        is_kept |= counts == 0
    levels = [level for level, kept in zip(column.levels, is_kept, strict=True) if kept]
    remark = f"{rare} merged into the {'nearest' if name is None else 'least common one'}"
    if is_pooled:
        becomes = [name if rare else level for level, rare in zip(becomes, is_rare, strict=True)]
        remark = f"{rare} as {name!r}"
    if is_pooled and name not in levels:
        levels = sorted([*levels, name]) if column.is_number else [*levels, name]
        if column.scalar.startswith("uint") and name == OTHER_CODE:
            column = replace(column, scalar="int64", dtype=None)
    column = replace(column, levels=tuple(levels))
    if name in levels:  # which no rule says anything of
        column = replace(column, codes=(column.cells[levels.index(name)],))
    cell_of = dict(zip(column.levels, column.cells.tolist(), strict=True))
    cells[seen] = np.array([cell_of.get(level, np.nan) for level in becomes])[places]
    return column, remark * bool(is_rare.any())

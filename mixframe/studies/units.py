"""Groups and labels as users give them: a value for each row, or the name of a column."""

from typing import Any

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.io.fields import Field, as_field
from mixframe.io.reading import field_cells
from mixframe.io.tables import Table
from mixframe.schema.scalars import plain_level
from mixframe.schema.schema import Column


def column_of(argument: str, given: Any, table: Table) -> str | None:
    """The table's column that they are, by its name or as a series with its name and its values."""
    if isinstance(given, str):
        if given not in (table.names or ()):
            raise ValueError(f"{argument} must be a value for each row, or the name of a column of X; got {given!r}.")
        return given
    name = getattr(given, "name", None)
    if not (isinstance(name, str) and table.names and name in table.names):
        return None
    own, other = _field(argument, given, table), _field(argument, name, table)
    own, other = (each.where(~own.missing).labelled() for each in (own, other))
    pairs = set(zip(own.values.tolist(), other.values.tolist(), strict=False))
    return name if len(pairs) == len(set(own.values.tolist())) == len(set(other.values.tolist())) else None


def _field(argument: str, given: Any, table: Table) -> Field:
    if isinstance(given, str):
        return table.field((table.names or ()).index(str(column_of(argument, given, table))))
    if len(getattr(given, "shape", ())) > 1:
        raise ValueError(f"{argument} must be one column or its name; got an array of shape {np.shape(given)}.")
    if (field := as_field(given)).shape != table.shape[:1]:
        raise ValueError(f"{argument} must have one value for each of the {table.shape[0]} rows; got {field.shape[0]}.")
    return field


def grouped(groups: Any, table: Table, rows: Labels) -> tuple[Labels, Labels]:
    """The rows with those of each group together, and the groups' sizes."""
    field = _field("groups", groups, table).take(rows)
    if field.missing.any():
        raise ValueError(f"groups is missing at row {rows[field.missing.argmax()]}. Give it a group, or drop the row.")
    order = np.argsort(field.values, kind="stable")
    values = field.values[order]
    starts = np.flatnonzero(np.r_[len(rows) > 0, values[1:] != values[:-1]])
    return rows[order], np.diff(starts, append=len(rows))


def of_groups(values: Array, sizes: Labels, rows: Labels, what: str, remedy: str) -> Array:
    """Each group's values, (groups, m), which all its rows must share. A NaN agrees with anything."""
    if not len(values):
        return values
    starts = np.cumsum(sizes) - sizes
    own = np.fmax.reduceat(values, starts)
    if (differs := values < np.repeat(own, sizes, axis=0)).any():
        raise ValueError(f"{what} differs within the group of row {rows[differs.any(axis=1)].min()}. {remedy}")
    return own


def label_names(labels: Any, table: Table, rows: Labels) -> Column:
    """They are sorted, and among numbers that are otherwise not negative -1 is no label, as in scikit-learn."""
    field = _field("labels", labels, table).take(rows).labelled()
    names = [plain_level((field.labels or ())[i]) for i in np.unique(field.values)]
    if all(isinstance(name, float) and name.is_integer() for name in names):  # as integers with gaps are stored
        names = list(map(int, names))
    names.sort(key=lambda name: (isinstance(name, str), name))
    if len(names) > 2 and all(isinstance(name, int | float) and (name >= 0 or name == -1) for name in names):
        names = [name for name in names if name != -1]
    if len(names) < 2:
        raise ValueError(f"labels must name at least two classes, with NaN or None for unknown rows; got {names}.")
    return Column("category", levels=tuple(names))


def label_places(names: Column, labels: Any, table: Table, rows: Labels) -> Array:
    """Each row's place among the names, or NaN."""
    cells = field_cells(names, _field("labels", labels, table), "labels")[rows]
    places = np.searchsorted(names.cells, cells).clip(max=len(names.cells) - 1)
    is_known = names.cells[places] == cells
    if (is_new := ~is_known & ~np.isnan(cells) & ((cells != -1) | (not names.is_number))).any():
        raise ValueError(f"labels has a name at row {rows[is_new].min()} that the model lacks: {names.details()}.")
    return np.where(is_known, places, np.nan)

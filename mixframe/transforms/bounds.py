"""The bounds that a user declares on columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.checks import column_label
from mixframe.common.types import Array, Mask
from mixframe.data.rows import Rows
from mixframe.io.fields import as_field
from mixframe.io.reading import field_cells
from mixframe.io.writing import column_objects
from mixframe.schema.schema import OPEN, Column


def as_box(bounds: Any, rows: Rows) -> Array | None:
    """A user's bounds as corners, (2, d), once the rows are known to lie inside."""
    if bounds is None:
        return None
    box = everywhere(rows.d)
    if isinstance(bounds, Mapping):
        columns, pairs = rows.schema.places("bounds", list(bounds)), list(bounds.values())
    else:
        columns, pairs = list(range(rows.d)), list(bounds) if isinstance(bounds, list | tuple | np.ndarray) else []
        pairs = [bounds] * rows.d if len(pairs) == 2 and not any(np.ndim(pair) for pair in pairs) else pairs
    if len(pairs) != len(columns):
        raise ValueError(f"bounds must be (low, high), a dict of those by column, or a list of {rows.d} of them.")
    for j, pair in zip(columns, pairs, strict=True):
        try:
            given = (None, None) if pair is None else pair
            sides = zip(box[:, j], given, strict=True)
            box[:, j] = [edge if value is None else _bound_cell(rows.schema[j], value) for edge, value in sides]
            sound = box[0, j] < box[1, j] and (np.isinf(box[:, j]) | (abs(box[:, j]) <= 1e100)).all()
        except (TypeError, ValueError):
            sound = False
        if not sound:
            dates = "each a date or duration like the column's own, " * bool(rows.schema[j].unit)
            raise ValueError(
                f"The bounds of {column_label(j, rows.names)} must be (low, high) with low below high, "
                f"{dates}and None for an open side; got {pair!r}."
            )
        if np.isfinite(box[:, j]).any() and not rows.schema[j].is_number:
            raise ValueError(f"Only numbers take bounds, and {column_label(j, rows.names)} has levels of another kind.")
    with np.errstate(over="ignore"):
        single = box.astype(np.float32).astype(float)  # a value that was clipped in float32 lies on this bound
    if (outside := np.array([single[0] < box[0], single[1] > box[1]])).any():
        clipped = rows.sum(lambda X, w: 1.0 * (X[:, None] == single).any(axis=0)) > 0
        box = np.where(clipped & outside, single, box)
    _check_inside(box, rows.exact or rows)
    return box if np.isfinite(box).any() else None


def _bound_cell(column: Column, bound: Any) -> float:
    """A date's bound is a date, since a number would depend on the inferred unit. No duration's zero does."""
    is_free = isinstance(bound, int | float) and (abs(bound) == np.inf or (bound == 0 and "delta" in str(column.unit)))
    return float(field_cells(column, as_field([bound]), "")[0] if column.unit and not is_free else bound)


def first_row(rows: Rows, is_wrong: Callable[[Array], Mask]) -> tuple[int, Array] | None:
    """The place in the user's table, and the cells, of the first row that counts and is wrong."""
    before = 0
    for length, places, cells in rows.sum(lambda X, w: [(len(X), at := np.flatnonzero(is_wrong(X))[:1], X[at])]):
        if len(places):
            place = before + places[0]
            return int(place if rows.weights is None else np.flatnonzero(rows.weights)[place]), cells[0]
        before += length
    return None


def _check_inside(box: Array, rows: Rows) -> None:
    def is_outside(X: Array) -> Mask:
        return np.asarray((box[0] > X) | (box[1] < X))

    if found := first_row(rows, lambda X: np.asarray(is_outside(X).any(axis=1))):
        place, row = found
        j = int(is_outside(row).argmax())
        shown, span = str(row[j]), f" of {box[0, j]:g} to {box[1, j]:g}"
        if (column := rows.schema[j]).unit:
            shown, span = column_objects(column, row[[j]])[0], ""
        raise ValueError(
            f"X has {shown} at row {place}, {rows.schema.label(j)}, outside its bounds{span}. "
            "Widen the bounds, or mend the cell."
        )


def with_bounds(rows: Rows, box: Array | None) -> Rows:
    """With the bounds in their schema, for families that take no warp."""
    if box is None:
        return rows
    pairs = zip(rows.schema, box.clip(-OPEN, OPEN).T.tolist(), strict=True)
    columns = tuple(replace(column, bounds=() if ends == [-OPEN, OPEN] else tuple(ends)) for column, ends in pairs)
    return rows.under(replace(rows.schema, columns=columns))

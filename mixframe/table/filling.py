"""Puts values into the holes of a user's table, and keeps its kind, its labels and the rest of its cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixframe.table.reading import column_labels, shaped
from mixframe.table.types import Array, Names


def filled_copy(table: Any, X: Array, names: Names) -> Any:
    """A table of the given one's kind, whose holes hold the cells of X. `names` gives the order of X's columns."""
    (cells, _), order = shaped(table, X.shape[1], names)
    X = X if order is None else X[:, np.argsort(order)]
    if not (labels := column_labels(table)):
        return _column_like(table, X.reshape(np.asarray(table).shape))
    out = dict(table) if isinstance(table, Mapping) else _copy(table)
    for j in np.flatnonzero(np.isnan(cells).any(axis=0)).tolist():
        if hasattr(out, "isetitem"):  # pandas, whose labels may repeat
            out.isetitem(j, _column_like(table.iloc[:, j], X[:, j]))
        elif hasattr(out, "replace_column"):  # Polars
            out.replace_column(j, _column_like(table[:, j], X[:, j]))
        elif hasattr(out, "set_column"):  # Arrow
            out = out.set_column(j, labels[j], [X[:, j]])
        else:
            out[labels[j]] = _column_like(table[labels[j]], X[:, j].reshape(np.shape(table[labels[j]])))
    return out


def _copy(table: Any) -> Any:
    if hasattr(table, "set_column"):  # Arrow's tables never change
        return table
    if hasattr(table, "clone"):
        return table.clone()
    return table.copy() if hasattr(table, "copy") else {label: table[label] for label in column_labels(table)}


def _column_like(column: Any, values: Array) -> Any:
    """A series keeps its labels, and its type if that can hold fractions. Anything else becomes an array."""
    if hasattr(column, "fill_null") and hasattr(column, "alias"):  # Polars
        return type(column)(column.name, values, dtype=column.dtype if column.dtype.is_float() else None)
    if not hasattr(column, "isna"):
        return values
    if not (holes := np.asarray(column.isna())).any():
        return column.copy()
    if column.dtype == object or (column.dtype.kind in "iu" and (abs(values[~holes]) >= 2**53).any()):
        return column.astype(object).mask(holes, values)  # floats would round such large whole numbers
    dtype = column.dtype if column.dtype.kind == "f" else "Float64"
    return type(column)(values, column.index, name=column.name).astype(dtype)

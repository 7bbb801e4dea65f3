"""Turns what users pass into a numeric array with column names, or says what is wrong with it."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixframe.table.types import Array, Names

MAX_COLUMNS = 2048


class Table(NamedTuple):
    """An array of real numbers, and the names of its columns if it has them."""

    cells: NDArray[Any]
    names: Names


def as_table(table: Any) -> Table:
    """A user's table, not copied if it is an array of real numbers already."""
    if isinstance(table, Table):
        return table
    if isinstance(table, np.ndarray) and not table.dtype.names:
        return Table(_numeric(table, None), None)
    if hasattr(table, "tocsr"):
        raise ValueError("X is a sparse matrix, and mixtures need dense data. Pass X.toarray().")
    labels = column_labels(table)
    names = tuple(map(str, labels)) if len(labels) and all(isinstance(label, str) for label in labels) else None
    if names and len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has more than one column named {repeated!r}. Give each its own name.")
    if len(labels) and not _is_plain_frame(table):  # column by column keeps each one's own type
        columns = [_numeric_column(table[label], j, names) for j, label in enumerate(labels)]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
            raise ValueError(f"X's columns must be flat and equally long; got shapes {[c.shape for c in columns]}.")
        return Table(np.array(columns).T.reshape(-1, len(columns)), names)
    try:
        return Table(_numeric(np.asarray(table), names), names)
    except NotANumber:
        raise
    except ValueError as error:
        raise ValueError(f"X is not a table of real numbers whose rows are equally long: {error}") from None


def column_labels(table: Any) -> Sequence[Any]:
    """What a table calls its columns, text or not; nothing for an array or a list."""
    if isinstance(table, np.ndarray):
        return table.dtype.names or ()
    return list(table if isinstance(table, Mapping) else getattr(table, "column_names", getattr(table, "columns", ())))


def _is_plain_frame(table: Any) -> bool:
    """Whether it is a data frame of NumPy numbers, which may hand them over without a copy."""
    dtypes = list(getattr(table, "dtypes", [None]))
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def _numeric(X: NDArray[Any], names: Names) -> NDArray[Any]:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, _numeric(X.data, names))
    if X.dtype.kind in "biuf":
        return np.asarray(X)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
    if X.ndim != 2:
        return _numeric_column(X.ravel(), 0, None).reshape(X.shape)
    return np.array([_numeric_column(column, j, names) for j, column in enumerate(X.T)]).T


def _numeric_column(column: Any, j: int, names: Names) -> Array:
    cells = np.asarray(column)
    if cells.dtype.kind in "mM":
        raise ValueError(
            f"X has dates or durations in {column_label(j, names)}. Convert them to numbers, such as days."
        )
    if cells.dtype.kind == "O" and (pandas := sys.modules.get("pandas")):  # its NA also turns up in lists and arrays
        cells = np.where(pandas.isna(cells), np.nan, cells)
    try:
        return _numeric(cells, names).astype(float) if cells.dtype.kind == "c" else cells.astype(float)
    except (ValueError, TypeError, OverflowError):
        for i, cell in enumerate(cells.tolist()):
            try:
                np.float64(cell)
            except (ValueError, TypeError, OverflowError) as error:
                raise NotANumber(
                    f"X has {cell!r:.40} at row {i}, {column_label(j, names)}, which is not a number ({error}). "
                    "Leave the column out or encode it."
                ) from None
        raise


class NotANumber(ValueError, TypeError):
    """A cell that is not a number. scikit-learn's conventions expect a TypeError for some of these."""


def as_numbers(argument: str, values: Any) -> Array:
    """An argument as a float64 array of any shape."""
    try:
        return np.asarray(values, dtype=float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from None


def column_label(j: int, names: Names) -> str:
    """How messages refer to a column."""
    return f"column {j} ({names[j]!r})" if names else f"column {j}"


def check_matrix(shape: tuple[int, ...]) -> None:
    """Refuse anything but rows by columns."""
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of rows by columns; got shape {shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a table that cannot be fitted."""
    check_matrix(shape)
    if 0 in shape:
        what = "feature" if shape[0] else "sample"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]} columns and the limit is {MAX_COLUMNS}. Reduce them first, as by PCA.")


def check_cells(X: Array, first_row: int, names: Names) -> bool:
    """Refuse a chunk with an infinite cell, and say whether it has a missing one."""
    if np.isfinite(X).all():
        return False
    for i, j in np.argwhere(np.isinf(X))[:1].tolist():
        raise ValueError(
            f"X has an infinite value ({X[i, j]}) at row {first_row + i}, {column_label(j, names)}. "
            "Mend the cell, or make it NaN if it was not observed."
        )
    return True


def column_indices(argument: str, keys: Any, d: int, names: Names) -> list[int]:
    """The places of columns that are given by index or name, alone or in a list."""
    indices, keys = [], keys.tolist() if isinstance(keys, np.ndarray) else keys
    for key in keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]:
        if isinstance(key, str) and names and key in names:
            indices.append(names.index(key))
        elif isinstance(key, Integral) and not isinstance(key, bool) and -d <= int(key) < d:
            indices.append(int(key) % d)
        else:
            known = f"an index below {d}" + (f" or one of {list(names)}" if names else ", since they have no names")
            raise ValueError(f"{argument} has the column {key!r}, which must be {known}.")
    if len(set(indices)) < len(indices):
        raise ValueError(f"{argument} names a column twice: {keys!r}.")
    return indices


def shaped(table: Any, d: int, expected: Names, argument: str = "X") -> tuple[Table, list[int] | None]:
    """A table for a model of d columns, and where those are in it. A flat one is a column if d is 1, or else a row."""
    X, names = as_table(table)
    if X.ndim == 1 and d > 1 and hasattr(table, "keys"):  # a data frame's row
        X, names = as_table({label: [table[label]] for label in table.keys()})  # noqa: SIM118
    if X.ndim < 2:
        X = X.reshape((-1, 1) if d == 1 else (1, -1))
    check_matrix(X.shape)
    order = match_columns(names, expected, argument)
    if X.shape[1] != d:
        wanted = f"the model has {d}" if argument == "X" else f"must have {d}"
        raise ValueError(f"{argument} has {X.shape[1]} columns, and {wanted}.")
    return Table(X, names), order


def matched_cells(table: Any, d: int, expected: Names, argument: str = "X", infinite: bool = False) -> Array:
    """The same, as float64 in the model's order."""
    (X, names), order = shaped(table, d, expected, argument)
    X = np.asarray(X, dtype=float)
    if not infinite:
        check_cells(X, 0, names)
    return X if order is None else X[:, order]


def match_columns(found: Names, expected: Names, argument: str = "X") -> list[int] | None:
    """Where each expected column is in a table, if their names say that they are in another order."""
    if not found or not expected or found == expected:
        return None
    if set(found) != set(expected):
        missing, unknown = [n for n in expected if n not in found], [n for n in found if n not in expected]
        extra = "the model does not know" if argument == "X" else "it also has"
        faults = [f"it lacks {missing}"] * bool(missing) + [f"{extra} {unknown}"] * bool(unknown)
        wanted = "the model's columns" if argument == "X" else list(expected)
        raise ValueError(f"The feature names of {argument} should match {wanted}, but {' and '.join(faults)}.")
    return [found.index(name) for name in expected]

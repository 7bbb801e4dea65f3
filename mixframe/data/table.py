"""Turns what users pass into a numeric array with column names, or says what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixframe.data.types import Array, Names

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
    labels = _labels(table)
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


def _labels(table: Any) -> Sequence[Any]:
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
    if cells.dtype.kind == "O" and hasattr(column, "isna"):
        cells = np.where(column.isna(), np.nan, cells)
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


def column_label(j: int, names: Names) -> str:
    """How messages refer to a column."""
    return f"column {j} ({names[j]!r})" if names else f"column {j}"


def check_matrix(X: NDArray[Any]) -> None:
    """Refuse anything but rows by columns."""
    if X.ndim != 2:
        raise ValueError(
            f"X must be a 2D array of rows by columns; got shape {X.shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )


def check_cells(X: Array, first_row: int, names: Names) -> None:
    """Refuse a chunk with a cell that is not finite."""
    finite = np.isfinite(X)
    if not finite.all():
        i, j = map(int, np.argwhere(~finite)[0])
        what = "a missing value (NaN)" if np.isnan(X[i, j]) else f"an infinite value ({X[i, j]})"
        raise ValueError(
            f"X has {what} at row {first_row + i}, {column_label(j, names)}. Drop the row or mend the cell."
        )


def match_columns(found: Names, expected: Names) -> list[int] | None:
    """Where each expected column is in a table, if their names say that they are in another order."""
    if not found or not expected or found == expected:
        return None
    if set(found) != set(expected):
        missing, unknown = [n for n in expected if n not in found], [n for n in found if n not in expected]
        faults = [f"it lacks {missing}"] * bool(missing) + [f"the model does not know {unknown}"] * bool(unknown)
        raise ValueError(f"The feature names of X should match the model's columns, but {' and '.join(faults)}.")
    return [found.index(name) for name in expected]


def as_weights(sample_weight: Any, n: int) -> Array | None:
    """Whole numbers are counts. Other weights are relative, and are scaled to sum to their effective sample size."""
    if sample_weight is None:
        return None
    try:
        w = np.asarray(sample_weight, dtype=float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    w = np.full(n, w) if w.ndim == 0 else np.ascontiguousarray(w)
    if w.shape != (n,):
        raise ValueError(f"sample_weight must have one value for each of the {n} rows; got shape {w.shape}.")
    if not (w.min() >= 0 and w.max() < np.inf):
        i = int(np.argmin((w >= 0) & (w < np.inf)))
        raise ValueError(f"sample_weight must be finite and not negative; row {i} has {w[i]}.")
    if w.max() == 0:
        raise ValueError("sample_weight is zero for every row. At least one weight must be above zero.")
    if w.max() <= 2**53 and all((part == np.rint(part)).all() for part in np.array_split(w, n // 2**16 + 1)):
        return w
    relative: Array = w / w.max()
    relative *= relative.sum() / (relative @ relative)
    return relative

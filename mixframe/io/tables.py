"""Whatever users pass as a table, seen as columns."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import NotANumber, column_label
from mixframe.common.types import Names
from mixframe.io.fields import Field, NotACell, NotReadable, as_array, as_field


@dataclass(eq=False)
class Table:
    """`column(j)` is a column as its library holds it. `numbers` is the whole table, if it is plain numbers."""

    shape: tuple[int, ...]
    column: Callable[[int], Any]
    numbers: NDArray[Any] | None = None
    names: Names = None
    library: str = "objects"
    dtypes: Sequence[np.dtype[Any]] = ()  # of the columns of `numbers`, if they had their own
    labels: tuple[Any, ...] = ()  # of the columns, if they are neither names nor places

    def take(self, places: Sequence[int]) -> "Table":
        """Some of its columns."""
        if list(places) == list(range(self.shape[1])):
            return self
        return Table(
            (self.shape[0], len(places)),
            lambda j: self.column(places[j]),
            None if self.numbers is None else self.numbers[:, places],
            self.names and tuple(self.names[j] for j in places),
            self.library,
            self.dtypes and [self.dtypes[j] for j in places],
            self.labels and tuple(self.labels[j] for j in places),
        )

    def field(self, j: int) -> Field:
        try:
            return as_field(self.column(j))
        except NotACell as error:
            cell, row = error.args
            raise NotANumber(
                f"X has {cell!r:.40} at row {row}, {column_label(j, self.names)}, and each cell of this argument must "
                "be a string, a date or a number. Leave the column out or encode it."
            ) from None
        except NotReadable as error:
            raise ValueError(
                f"X has Arrow's periods or intervals in {column_label(j, self.names)}, of type {error}. Pass them "
                "in a pandas frame, turn them into dates or text, or leave the column out with `types`."
            ) from None


def as_table(table: Any) -> Table:
    """A user's table, of any shape. An array of numbers is not copied."""
    if isinstance(table, Table):
        return table
    if isinstance(table, np.ndarray):
        return (
            _of_columns({name: table[name] for name in table.dtype.names}, "objects")
            if table.dtype.names
            else _of_array(table)
        )
    if hasattr(table, "tocsr"):
        raise ValueError("X is a sparse matrix, and mixtures need dense data. Pass X.toarray().")
    if isinstance(table, Mapping):
        return _of_columns(table, "dict")
    if hasattr(table, "columns") or hasattr(table, "column_names"):
        return _of_frame(table)
    if hasattr(table, "to_numpy") and hasattr(table, "__len__") and getattr(table, "ndim", 1) == 1:  # a series
        return Table((len(table),), lambda _: table)
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        raise ValueError("X is a list of records. Make it a table first, as with pandas.DataFrame(X).")
    try:
        return _of_array(as_array(table))
    except ValueError as error:
        raise ValueError(f"X is not a table whose rows are equally long: {error}") from None


def as_matrix(table: Any, d: int, names: Names) -> Table:
    """For a model of d columns. A flat table is one column if d is 1, and otherwise one row."""
    found = as_table(table)
    if len(found.shape) >= 2:
        return found
    if is_row(table, d, names):
        return _of_columns({label: [cell] for label, cell in table.items()}, "dict")
    if d == 1 and found.numbers is None and found.shape:
        return replace(found, shape=(*found.shape, 1))
    cells = found.column(0) if found.numbers is None else found.numbers
    return _of_array(
        (cells if isinstance(cells, np.ndarray) else as_array(cells)).reshape((-1, 1) if d == 1 else (1, -1))
    )


def is_row(table: Any, d: int, names: Names) -> bool:
    """Whether it is a data frame's row."""
    return hasattr(table, "iloc") and table.ndim == 1 and (d > 1 or bool(names and names[0] in table.index))


def as_frame(table: Any) -> Any:
    """Narwhals' view of a data frame, or of anything else that Arrow can read, such as a record batch."""
    import narwhals as nw

    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame
    if not hasattr(table, "__arrow_c_stream__"):
        raise ValueError(f"X is a {type(table).__name__}, which is not a table in memory. Collect it first.")
    return nw.from_arrow(table, backend="pyarrow")


def _names(labels: Sequence[Any]) -> Names:
    names = tuple(map(str, labels)) if labels and all(isinstance(label, str) for label in labels) else None
    if names and len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has more than one column named {repeated!r}. Give each its own name.")
    return names


def _labels(labels: Sequence[Any]) -> tuple[Any, ...]:
    are_implied = _names(labels) or labels == list(range(len(labels)))
    return () if are_implied or len(set(labels)) < len(labels) else tuple(labels)


def _of_array(X: NDArray[Any]) -> Table:
    X = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    numbers = X if X.dtype.kind in "biuf" else None
    if isinstance(numbers, np.ma.MaskedArray):
        numbers = np.where(np.ma.getmaskarray(X), np.nan, numbers.data)
    return Table(X.shape, lambda j: X[:, j] if X.ndim == 2 else X, numbers)


def _of_columns(table: Mapping[Any, Any], library: str) -> Table:
    columns = [each if hasattr(each, "dtype") or hasattr(each, "chunks") else as_array(each) for each in table.values()]
    shapes = [each.shape if hasattr(each, "shape") else (len(each),) for each in columns]
    if len(set(shapes)) > 1 or (shapes and len(shapes[0]) > 1):
        raise ValueError(f"X's columns must be flat and equally long; got shapes {shapes}.")
    shape, names = (math.prod(shapes[0]) if shapes else 0, len(columns)), _names(list(table))
    if not all(type(each) is np.ndarray and each.dtype.kind in "biuf" for each in columns):
        return Table(shape, columns.__getitem__, None, names, library, labels=_labels(list(table)))
    numbers = np.array(columns, dtype=float).T.reshape(shape)
    return Table(shape, columns.__getitem__, numbers, names, library, [each.dtype for each in columns])


def _of_frame(table: Any) -> Table:
    if hasattr(table, "iloc"):  # pandas may repeat a label, and hands plain numbers over without a copy
        dtypes = list(table.dtypes)
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        numbers = table.to_numpy(None if len(set(dtypes)) == 1 else float) if is_plain else None
        names = _names(given := table.columns.tolist())
        series = functools.cache(lambda: [each for _, each in table.items()])  # in a quarter of `iloc`'s time
        return Table(
            table.shape, lambda j: series()[j], numbers, names, "pandas", dtypes, () if names else _labels(given)
        )
    names, frame = _names(getattr(table, "column_names", ())), as_frame(table)
    names = names or _names(frame.columns)
    return Table(frame.shape, lambda j: frame[:, j].to_native(), None, names, str(frame.implementation))

"""Choose a table's columns, saying what is left out and why."""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixframe.cli import files
from mixframe.cli.cells import NotNumbers, read_numbers
from mixframe.cli.messages import count, say
from mixframe.cli.options import Dialect
from mixframe.fitting.progress import Progress
from mixframe.model.model import Model

Columns = dict[str, NDArray[np.float64]]

_ROWS_LISTED = 10
_PIECE = 2**17  # rows


class Table:
    """The cells of a file. Rows are numbered from 1, below the header. As numbers, missing cells are NaN."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self.database, self.header, self.separator = files.load(source, dialect)
        self.dialect = dialect
        self.names = [name or f"column{index + 1}" for index, name in enumerate(self.header)]
        if not len(self.database.table("cells")):
            raise ValueError("the table has no rows")

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        return cls(args.table, Dialect.from_arguments(args))

    def named_columns(self, names: Sequence[str]) -> Columns:
        """The columns of these names, which must hold no text, under the table's spelling of each."""
        names = [self._spelling(name) for name in names]
        self._check_names(wanted=names)
        columns = {}
        for name in names:
            if name in columns:
                raise ValueError(f"column {name!r} is asked for twice")
            try:
                columns[name] = self._numbers(name)
            except NotNumbers as reason:
                raise ValueError(f"cannot use column {name!r}: {reason}") from None
        return columns

    def numeric_columns(self, exclude: Sequence[str] = ()) -> Columns:
        """All columns of numbers but those excluded."""
        exclude = [self._spelling(name) for name in exclude]
        self._check_names(wanted=[name for name in self.names if name not in exclude], others=exclude)
        columns, reasons = {}, {}
        for name, heading in zip(self.names, self.header, strict=True):
            try:
                if name in exclude:
                    raise NotNumbers("excluded")
                values = self._numbers(name)
                if np.isnan(values).all():
                    raise NotNumbers("it is empty")
                if not heading:  # Most often the row numbers that pandas and R write.
                    raise NotNumbers("it has no name (--columns can ask for it)")
                columns[name] = values
            except NotNumbers as reason:
                reasons[name] = str(reason)
        if not columns:
            name, why = next(iter(reasons.items()))
            raise ValueError(f"no column of numbers is left ({name!r}: {why}); check --separator and --skip")
        for name, why in reasons.items():
            say(f"Left out column {name!r}: {why}.")
        return columns

    def columns_for(self, model: Model, names: Sequence[str] | None = None) -> Columns:
        """The model's columns, in its order: those of these names if given, and otherwise of its own names."""
        names = names or model.columns
        columns = self.named_columns(names) if names else self.numeric_columns()
        if len(columns) != model.d:
            raise ValueError(
                f"the model has {count(model.d, 'column')}, not {len(columns)}; name them in order with --columns"
            )
        return columns

    def _spelling(self, name: str) -> str:
        """The name itself, or else the only one that differs from it in case alone."""
        alike = [own for own in self.names if own.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else name

    def _check_names(self, wanted: Sequence[str], others: Sequence[str] = ()) -> None:
        times = Counter(self.names)
        for name in (*wanted, *others):
            if not times[name]:
                raise ValueError(
                    f"no column is named {name!r}; the table has {' '.join(map(repr, self.names))} "
                    "(--columns chooses among them; --skip and --separator mend a header that was misread)"
                )
        for name in wanted:
            if times[name] > 1:
                raise ValueError(
                    f"{times[name]} columns are named {name!r}; rename them, "
                    "or give --no-header or --skip N if the first line is not the header"
                )

    def _numbers(self, name: str) -> NDArray[np.float64]:
        return read_numbers(self.database, self.names.index(name), name, self.dialect)


def as_matrix(columns: Columns) -> NDArray[np.float64]:
    return np.array(list(columns.values())).T


def list_rows(chosen: NDArray[np.bool_]) -> str:
    """``2 rows (4, 272)``."""
    rows = np.flatnonzero(chosen) + 1
    listed = ", ".join(map(str, rows[:_ROWS_LISTED])) + (", ..." if len(rows) > _ROWS_LISTED else "")
    return f"{count(len(rows), 'row')} ({listed})"


def list_holes(columns: Columns) -> str:
    """``3 missing cells: 2 in 'x', 1 in 'y'``."""
    holes = {name: int(np.isnan(values).sum()) for name, values in columns.items()}
    where = ", ".join(f"{number:,} in {name!r}" for name, number in holes.items() if number)
    return count(sum(holes.values()), "missing cell") + (f": {where}" if where else "")


def has_numbers(X: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows have a cell that is not missing."""
    return np.asarray(~np.isnan(X).all(axis=1))


def in_pieces(title: str, work: Callable[[NDArray[np.float64]], NDArray[Any]], X: NDArray[np.float64]) -> NDArray[Any]:
    """work(X), a piece at a time, so that a terminal can show progress."""
    results = []
    with Progress(title, total=len(X)) as progress:
        for piece in np.split(X, range(_PIECE, len(X), _PIECE)):
            results.append(work(np.ascontiguousarray(piece)))
            progress.advance(len(piece))
    return np.concatenate(results)

"""Choose a table's columns and rows, saying what is left out and why."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mixframe.cli import files
from mixframe.cli.cells import NotNumbers, read_numbers
from mixframe.cli.messages import count, say
from mixframe.cli.options import Dialect

Columns = dict[str, NDArray[np.float64]]

_ROWS_LISTED = 10


class Table:
    """The cells of a file. Rows are numbered from 1, below the header."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self._database, self._header = files.load(source, dialect)
        self._dialect = dialect
        self.names = [name or f"column{index + 1}" for index, name in enumerate(self._header)]
        if not len(self._database.table("cells")):
            raise ValueError("the table has no rows")

    def named_columns(self, names: Sequence[str]) -> Columns:
        """The columns of these names, which must hold numbers. Missing cells are NaN."""
        self._check_names(wanted=names)
        columns = {}
        for name in names:
            try:
                columns[name] = self._numbers(name)
            except NotNumbers as reason:
                raise ValueError(f"cannot use column {name!r}: {reason}") from None
        if others := [name for name in self.names if name not in names]:
            say(f"Left out {count(len(others), 'column')} not asked for: {', '.join(map(repr, others))}.")
        return columns

    def numeric_columns(self, exclude: Sequence[str] = ()) -> Columns:
        """All columns of numbers but those excluded. Missing cells are NaN."""
        self._check_names(wanted=[name for name in self.names if name not in exclude], others=exclude)
        columns, reasons = {}, {}
        for name, heading in zip(self.names, self._header, strict=True):
            if name in exclude:
                reasons[name] = "excluded"
                continue
            try:
                values = self._numbers(name)
            except NotNumbers as reason:
                reasons[name] = str(reason)
                continue
            if heading:
                columns[name] = values
            else:  # Most often the row numbers that pandas and R write.
                reasons[name] = "it has no name (--columns can ask for it)"
        if not columns:
            name, why = next(iter(reasons.items()))
            raise ValueError(f"no column of numbers is left ({name!r}: {why}); check --separator and --skip")
        for name, why in reasons.items():
            say(f"Left out column {name!r}: {why}.")
        return columns

    def _check_names(self, wanted: Sequence[str], others: Sequence[str] = ()) -> None:
        times = Counter(self.names)
        for name in (*wanted, *others):
            if not times[name]:
                raise ValueError(f"no column is named {name!r}; the table has {' '.join(map(repr, self.names))}")
        for name in wanted:
            if times[name] > 1:
                raise ValueError(
                    f"{times[name]} columns are named {name!r}; rename them, "
                    "or give --no-header or --skip N if the first line is not the header"
                )

    def _numbers(self, name: str) -> NDArray[np.float64]:
        return read_numbers(self._database, self.names.index(name), name, self._dialect)


def complete_rows(columns: Columns) -> Columns:
    """Leave out the rows that have a missing cell."""
    holes = {name: np.isnan(values) for name, values in columns.items()}
    incomplete = np.logical_or.reduce(list(holes.values()))
    if not incomplete.any():
        return columns
    where = ", ".join(f"{hole.sum():,} in {name!r}" for name, hole in holes.items() if hole.any())
    if incomplete.all():
        raise ValueError(f"every row has a missing cell ({where}); --exclude the emptiest columns")
    rows = np.flatnonzero(incomplete) + 1
    listed = ", ".join(map(str, rows[:_ROWS_LISTED])) + (", ..." if len(rows) > _ROWS_LISTED else "")
    say(f"Left out {count(len(rows), 'row')} ({listed}) for missing cells: {where}.")
    return {name: values[~incomplete] for name, values in columns.items()}

"""Choose a table's columns, saying what is left out and why."""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixframe.cli import files
from mixframe.cli.cells import Cells, holds_times
from mixframe.cli.messages import Remarks, say
from mixframe.cli.numbers import NotNumbers, first_code
from mixframe.cli.options import Dialect
from mixframe.cli.reading import Reader
from mixframe.cli.totals import find_totals
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.views import counted
from mixframe.io.fields import as_field
from mixframe.schema.schema import Schema
from mixframe.type_inference.requests import SupportedTypes

FileColumns = dict[str, Cells]

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_NOT_NUMBERS = "not numbers, which this family needs"
_ROWS_LISTED = 10
_PIECE = 2**17  # rows


class Unusable(ValueError):
    """Why a column cannot be fitted."""


class Table:
    """The cells of a file. Rows are numbered from 1, below the header."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self.file, self.dialect = files.load(source, dialect), dialect
        self._remarks = Remarks()
        self.names = [name or f"column{index + 1}" for index, name in enumerate(self.file.header)]
        if not len(self.file.database.table("cells") if self.file.arrow is None else self.file.arrow):
            raise ValueError("the table has no rows")

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        return cls(args.table, Dialect.from_arguments(args))

    def drop_totals(self) -> None:
        if self.dialect.skip_last is None and (found := find_totals(self.file, self.dialect, by_sums=True)):
            self.file.database.execute(f"delete from cells where rowid >= {found[0]}")
            say(f"Left out the last row as totals, since {found[1]}; --skip-last 0 keeps it.")
            if not len(self.file.database.table("cells")):
                raise ValueError("the table has no other rows")

    def columns_to_fit(
        self,
        supported: SupportedTypes,
        types: Mapping[str, str],
        only: Sequence[str] = (),
        exclude: Sequence[str] = (),
        is_copy: bool = False,
    ) -> tuple[FileColumns, dict[str, str]]:
        """The columns that a family takes, and the reason for leaving out each of the others.

        `types` are those that the user gave, under the table's spelling of each name. A copy has the empty columns
        too, and those without a name.
        """
        only, exclude = self.spelled(only), [*map(self.spelling, exclude), *(n for n in types if types[n] == "ignore")]
        wanted = [name for name in only or self.names if name not in exclude]
        self._check_names(wanted, others=exclude)
        reasons = {
            name: "excluded" if name in exclude else "not asked for" for name in self.names if name not in wanted
        }
        columns: FileColumns = {}
        for name in wanted:
            is_asked = name in only or name in types
            try:
                if not (is_asked or is_copy or self.is_named(name)):
                    raise Unusable("it has no name, like the row numbers of pandas and R")
                own = supported(len(columns), name) if supported else ("real",)
                columns[name] = self._fitted(name, own, types.get(name), keeps_empty=is_copy)
            except (Unusable, NotNumbers) as reason:
                if is_asked:
                    raise ValueError(f"cannot use column {name!r}: {reason}") from None
                reasons[name] = str(reason)
        if not columns:
            raise ValueError(f"every column is left out: {list_reasons(reasons)}; check --separator and --skip")
        self._remarks.say()
        return columns, reasons

    def given(self, kinds: Mapping[str, str | None]) -> FileColumns:
        """Columns that a study is given, each as its kind or else as it is found."""
        columns = {}
        for name, kind in zip(self.spelled(list(kinds)), kinds.values(), strict=True):
            try:
                columns[name] = self._fitted(name, ("category",), kind, keeps_empty=False)
            except (Unusable, NotNumbers) as reason:
                raise ValueError(f"cannot use column {name!r}: {reason}") from None
        self._remarks.say()
        return columns

    def is_named(self, name: str) -> bool:
        """Whether the file gives the column a name, which pandas and R do not for their row numbers."""
        heading = self.file.header[self.names.index(name)]
        return bool(heading) and not _PANDAS_INDEX.fullmatch(heading)

    def _fitted(self, name: str, supported: Sequence[str], type: str | None, keeps_empty: bool) -> Cells:
        takes_any = bool(type) or "category" in supported

        def read(reader: Reader) -> Cells:
            if takes_any:
                return reader.as_type(type) if type else reader.as_found()
            if first_code(reader.file, reader.index):
                raise Unusable("codes with leading zeros, which this family does not take")
            try:
                return reader.numbers()
            except NotNumbers:
                raise Unusable(_NOT_NUMBERS) from None

        cells = self._cells(name, read, is_date=type == "date")
        if cells.missing.all() and not keeps_empty:
            raise Unusable("empty")
        if not (takes_any or cells.are_floats or as_field(cells.for_library(slice(None))).scalar.endswith("int64")):
            raise Unusable(_NOT_NUMBERS)
        return cells

    def columns_for(self, schema: Schema, names: Sequence[str] | None = None) -> FileColumns:
        """A model's columns, in its order: those of these names if given, and otherwise of its own names."""
        if self.dialect.skip_last is None and (found := find_totals(self.file, self.dialect, by_sums=False)):
            say(f"The last row may be totals, since {found[1]}; --skip-last 1 leaves it out.")
        return self.columns_like(schema, names)

    def columns_like(self, schema: Schema, names: Sequence[str] | None = None) -> FileColumns:
        """The same, with no remark on totals."""
        names = self.spelled(names or schema.names or self._in_order(schema))
        if len(names) != len(schema):
            raise ValueError(
                f"the model has {counted(len(schema), 'column')}, not {len(names)}; name them in order with --columns"
            )
        columns = {}
        for name, column in zip(names, schema, strict=True):
            try:
                columns[name] = self._cells(name, partial(Reader.like, column=column), is_date=holds_times(column))
            except (Unusable, NotNumbers) as reason:
                raise ValueError(f"cannot use column {name!r}: {reason}") from None
        self._remarks.say()
        return columns

    def blanks(self, exclude: Collection[str]) -> dict[str, NDArray[np.float64]]:
        """The other named columns, with NaN for a missing cell and zero for any other."""
        columns, exclude = {}, self.spelled(list(exclude))
        for name in self.names:
            if name not in exclude and self.is_named(name):
                with suppress(Unusable):
                    cells = self._cells(name, partial(Reader.as_type, type="category"), is_date=False)
                    columns[name] = np.where(cells.missing, np.nan, 0)
        return columns

    def _in_order(self, schema: Schema) -> list[str]:
        """The columns for a model without names: those in the fitted table's places, or else those of numbers."""
        if (schema.left_out or not schema.are_quantities) and len(self.names) == len(schema) + len(schema.left_out):
            return [self.names[j] for j in schema.kept]
        if not schema.are_quantities:
            return self.names
        columns, reasons = self.columns_to_fit(None, {})
        if reasons:
            say(f"Left out {list_reasons(reasons)}.")
        return list(columns)

    def spelled(self, names: Sequence[str]) -> list[str]:
        """The table's spelling of names, each of which must be that of a different column."""
        names = [self.spelling(name) for name in names]
        self._check_names(wanted=names)
        for name in (name for name, times in Counter(names).items() if times > 1):
            raise ValueError(f"column {name!r} is asked for twice")
        return names

    def spelling(self, name: str) -> str:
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

    def _cells(self, name: str, read: Callable[[Reader], Cells], is_date: bool) -> Cells:
        """Text is `read`. A typed column is not, unless the user says how it spells its dates or numbers."""
        index, dialect = self.names.index(name), self.dialect
        if (table := self.file.arrow) is None:
            return read(Reader(self.file, index, name, dialect, self._remarks))
        from mixframe.cli import parquet

        if parquet.is_nested(table.field(index)):
            raise Unusable("its cells are not single values")
        typed = parquet.Typed.read(table, index, dialect)
        is_text, is_spelled = parquet.is_text(typed.array.type), dialect.decimal or dialect.thousands
        if (dialect.date_format and (is_text or (is_date and typed.are_floats))) or (is_spelled and is_text):
            cells = read(Reader(parquet.as_text(table, index), 0, name, dialect, Remarks()))
            if cells.are_floats or not any(isinstance(value, str) for value in cells.values):
                return cells
        return typed


def as_matrix(columns: FileColumns, schema: Schema, lack: str = "never saw") -> NDArray[np.float64]:
    """A model's cells, with a remark on levels that it does not have."""
    X = np.empty((len(schema), len(next(iter(columns.values())).missing)))
    for (name, cells), column, x in zip(columns.items(), schema, X, strict=True):
        x[:] = cells.for_model(column, name)
        if column.levels and (unseen := ~np.isin(x, column.cells) & ~np.isnan(x)).any():
            first = cells.rows[int(unseen.argmax())]
            shown = f"{first:.12g}" if cells.are_floats else repr(cells.spell(first)[:40])
            say(f"Levels of {name!r} that the model {lack}, such as {shown}, are in {list_rows(unseen)}.")
    return X.T


def for_library(columns: FileColumns, rows: Mask | Labels | slice = slice(None)) -> dict[str, Any]:
    return {name: cells.for_library(rows) for name, cells in columns.items()}


def list_reasons(reasons: Mapping[str, str]) -> str:
    """``'a', 'b' (excluded); 'c' (empty)``."""
    groups = {why: [repr(name) for name in reasons if reasons[name] == why] for why in dict.fromkeys(reasons.values())}
    return "; ".join(f"{', '.join(names)} ({why})" for why, names in groups.items())


def list_rows(chosen: NDArray[np.bool_]) -> str:
    """``2 rows (4, 272)``."""
    rows = np.flatnonzero(chosen) + 1
    listed = ", ".join(map(str, rows[:_ROWS_LISTED])) + (", ..." if len(rows) > _ROWS_LISTED else "")
    return f"{counted(len(rows), 'row')} ({listed})"


def list_missing(columns: FileColumns) -> str:
    return list_cells({name: cells.missing for name, cells in columns.items()})


def list_cells(chosen: Mapping[str, Mask]) -> str:
    """``3 missing cells: 2 in 'x', 1 in 'y'``."""
    missing = {name: int(rows.sum()) for name, rows in chosen.items()}
    where = ", ".join(f"{number:,} in {name!r}" for name, number in missing.items() if number)
    return counted(sum(missing.values()), "missing cell") + (f": {where}" if where else "")


def has_cells(X: Array) -> NDArray[np.bool_]:
    """Which rows have a cell that is not missing."""
    return np.asarray(~np.isnan(X).all(axis=1))


def in_pieces(work: Callable[[NDArray[Any]], NDArray[Any]], X: NDArray[Any]) -> NDArray[Any]:
    """work(X), a piece at a time, so that a terminal can show progress."""
    results = []
    with Progress("rows", total=len(X)) as progress:
        for piece in np.split(X, range(_PIECE, len(X), _PIECE)):
            results.append(work(np.ascontiguousarray(piece)))
            progress.advance(len(piece))
    return np.concatenate(results)

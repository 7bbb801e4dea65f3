"""Write results: tables in any format, and files that appear only when they are complete."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from mixframe.cli import files
from mixframe.cli.messages import count, say
from mixframe.cli.options import Destination
from mixframe.cli.table import Table
from mixframe.model.archive import replacing

_COPY_OPTIONS = {"parquet": "format parquet", "json": "format json, array true", "jsonl": "format json"}
_FORMULA = r"^\s*[-+=@]\s*\S"  # what a spreadsheet would run, unless it is a number


@contextmanager
def opened(output: str) -> Iterator[BinaryIO]:
    """Standard output for ``-``, and otherwise a file that takes the place of `output` once it is complete."""
    if output == "-":
        yield sys.stdout.buffer
    else:
        with replacing(output) as file:
            yield file


class Sheet:
    """Columns on their way out: those of the table that was read, if any, and arrays, in which NaN is an empty cell.

    Each is an SQL expression that names the table's columns by position, so no text of the user's is ever run.
    """

    def __init__(self, destination: Destination, table: Table | None = None) -> None:
        self._destination, self._table = destination, table
        self._database = table.database if table else files.connect()
        self._is_text = destination.format not in _COPY_OPTIONS
        self._decimal = table.dialect.decimal if table and table.separator else "."
        self._arrays: dict[str, NDArray[Any]] = {}
        self._names = list(table.header if self._is_text else table.names) if table else []
        self._columns = [f"#{index + 1}" for index in range(len(self._names))]
        self._types = [str(kind) for kind in self._database.table("cells").types] if table else []
        self._texts = {index for index, kind in enumerate(self._types) if kind == "VARCHAR"}
        self._ending = ""

    def add(self, name: str, values: NDArray[Any], whole: bool = False) -> None:
        """Append a column of numbers."""
        array = self._array(values)
        self._names.append(name)
        self._columns.append(f"{array}::bigint" if whole else self._number(array))

    def set_numbers(self, columns: Mapping[str, NDArray[Any]]) -> None:
        """Say what the table's numeric columns were read as. A format with types gets these in place of their text."""
        for name, values in columns.items():
            index = self._index(name)
            if index in self._texts and not self._is_text:
                self._columns[index] = self._array(values)
            self._texts.discard(index)

    def fill(self, name: str, values: NDArray[Any]) -> None:
        """Replace a column's cells by `values`, except where those are NaN."""
        index, array = self._index(name), self._array(values)
        kind = "varchar" if self._is_text else "float" if self._types[index] == "FLOAT" else "double"
        self._columns[index] = f"coalesce({self._number(array)}::{kind}, ({self._columns[index]})::{kind})"

    def keep(self, ranks: NDArray[Any]) -> None:
        """Keep only the rows whose rank is not NaN, in that order."""
        array = self._array(ranks)
        self._ending = f"where {array} is not null order by {array}"

    def write(self) -> None:
        if self._arrays:
            self._database.register("arrays", self._arrays)
        sources = " positional join ".join(["cells"] * bool(self._table) + ["arrays"] * bool(self._arrays))
        rows = f"from {sources} {self._ending}"
        with TemporaryDirectory() as folder:
            draft = Path(folder, "table")
            try:
                header = self._copy_text(rows, draft) if self._is_text else self._copy_typed(rows, draft)
            except duckdb.Error as error:
                raise ValueError(f"cannot write the table: {str(error).splitlines()[0]}") from None
            with draft.open("rb") as body, opened(self._destination.path) as target:
                target.write(header)
                shutil.copyfileobj(body, target)

    def _index(self, name: str) -> int:
        assert self._table
        return self._table.names.index(name)

    def _array(self, values: NDArray[Any]) -> str:
        """Take in an array, and return its name in the query."""
        name = f"array{len(self._arrays)}"
        self._arrays[name] = np.ascontiguousarray(values)
        return f"arrays.{name}"

    def _number(self, array: str) -> str:
        return f"replace({array}::varchar, '.', ',')" if self._is_text and self._decimal == "," else array

    def _copy_typed(self, rows: str, draft: Path) -> bytes:
        """Write Parquet or JSON, which need no separate header."""
        folded = [name.lower() for name in self._names]
        if twin := next((name for name in self._names if folded.count(name.lower()) > 1), None):
            raise ValueError(f"several columns are named {twin!r}, apart from case; rename them, or write CSV or TSV")
        columns = self._columns
        if self._destination.format != "parquet":  # JSON has no infinity and no NaN.
            types = self._database.sql(f"select {', '.join(columns)} {rows}").types
            columns = [
                f"if(isfinite({column}), {column}, null)" if kind in ("FLOAT", "DOUBLE") else column
                for column, kind in zip(columns, types, strict=True)
            ]
        names = (name.replace('"', '""') for name in self._names)
        listed = ", ".join(f'{column} as "{name}"' for column, name in zip(columns, names, strict=True))
        options = _COPY_OPTIONS[self._destination.format]
        self._database.execute(f"copy (select {listed} {rows}) to {_literal(str(draft))} ({options})")
        return b""

    def _copy_text(self, rows: str, draft: Path) -> bytes:
        """Write CSV or TSV, and return its header, in which DuckDB would change empty and repeated names."""
        names, columns = (self._names, self._columns) if self._destination.verbatim else self._disarmed(rows)
        separator = self._separator()
        self._database.execute(
            f"""copy (select {", ".join(columns)} {rows}) to {_literal(str(draft))}
            (format csv, header false, delimiter {_literal(separator)})"""
        )
        header = io.StringIO()
        csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
        return header.getvalue().encode()

    def _separator(self) -> str:
        """The input's own, unless the format calls for another."""
        own = self._table and self._table.separator
        if self._destination.format == "tsv":
            return "\t"
        if own and len(own) == 1 and (self._destination.format == "" or own == ";"):
            return own
        return ";" if self._decimal == "," else ","

    def _disarmed(self, rows: str) -> tuple[list[str], list[str]]:
        """The names and the columns, with an apostrophe before any text that a spreadsheet would run."""
        names = [f"'{name}" if re.match(_FORMULA, name) else name for name in self._names]
        columns, changed = list(self._columns), sum(a != b for a, b in zip(names, self._names, strict=True))
        rows = rows if self._ending else "from cells"
        for index in self._texts:
            cell = columns[index]
            # The comparison spares most cells the pattern, whose first characters all come before A.
            runs = f"""case when {cell} < 'A' and regexp_matches({cell}, '{_FORMULA}')
                then try_cast(replace({cell}, ',', '.') as double) is null else false end"""
            [(found,)] = self._database.execute(f"select count_if(runs) from (select {runs} as runs {rows})").fetchall()
            if found:
                columns[index], changed = f"if({runs}, '''' || {cell}, {cell})", changed + found
        if changed:
            say(
                f"Put ' before {count(changed, 'cell')} that a spreadsheet would run as a formula; --verbatim does not."
            )
        return names, columns


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

"""Write results: tables in any format, and files that appear only when they are complete."""

import csv
import io
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from mixframe.cli import files
from mixframe.cli.cells import Cells, spell, type_of
from mixframe.cli.files import literal, opened
from mixframe.cli.messages import say
from mixframe.cli.options import Destination
from mixframe.cli.table import Table
from mixframe.common.views import counted

if TYPE_CHECKING:
    from mixframe.cli.parquet_output import ParquetSheet

_COPY_OPTIONS = {"json": "format json, array true", "jsonl": "format json"}
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_FORMULA = r"^\s*[-+=@]\s*\S"  # what a spreadsheet would run, unless it is a number


def sheet_for(
    destination: Destination, table: Table | None = None, like: Table | None = None
) -> "Sheet | ParquetSheet":
    if destination.format != "parquet":
        return Sheet(destination, table, like)
    from mixframe.cli.parquet_output import ParquetSheet

    return ParquetSheet(destination, table, like)


class Sheet:
    """Columns on their way out as text or JSON: those of the table that was read, if any, and new ones.

    Each is an SQL expression that names the table's columns by position, so no text of the user's is ever run.
    A sheet that is `like` a table has none of its cells, but its separator and its decimal mark.
    """

    def __init__(self, destination: Destination, table: Table | None = None, like: Table | None = None) -> None:
        self._destination, self._table, self._like = destination, table, like or table
        self._database = table.file.database if table else files.connect()
        self._is_typed = table is not None and table.file.arrow is not None
        if table and self._is_typed:
            from mixframe.cli import parquet

            try:
                parquet.to_database(table.file.arrow, self._database)
            except duckdb.Error as error:
                raise ValueError(f"cannot write the table: {str(error).splitlines()[0]}") from None
        self._is_text = destination.format not in _COPY_OPTIONS
        self._decimal = self._like.dialect.mark if self._like and self._like.file.separator else "."
        self._arrays: dict[str, NDArray[Any]] = {}
        self._names = list(table.file.header if self._is_text else table.names) if table else []
        self._columns = [f"#{index + 1}" for index in range(len(self._names))]
        self._types = [str(kind) for kind in self._database.table("cells").types] if table else []
        self._texts = {index for index, kind in enumerate(self._types) if kind == "VARCHAR"}
        self._ending = ""

    def add(self, name: str, cells: Cells) -> None:
        """Append a column. In a copy, one that had no name has none."""
        if self._like and not self._table and self._is_text:
            name = self._like.file.header[self._like.names.index(name)]
        self._names.append(name)
        self._columns.append("")
        self._types.append("")
        self._set(len(self._names) - 1, cells)

    def set_values(self, columns: Mapping[str, Cells]) -> None:
        """Say what the table's text was read as. JSON gets these values in its place."""
        for name, cells in columns.items() if not self._is_typed else ():
            if not self._is_text:
                self._set(self._index(name), cells)
            elif type_of(cells) != "VARCHAR":
                self._texts.discard(self._index(name))

    def fill(self, name: str, cells: Cells) -> None:
        """Put these into a column, except where they are missing cells."""
        index = self._index(name)
        old, kind = self._columns[index], "VARCHAR" if self._is_text else self._types[index]
        self._set(index, cells)
        new, new_kind = self._columns[index], self._types[index]
        if kind != new_kind and not self._is_text:
            if _NUMERIC.fullmatch(kind) and _NUMERIC.fullmatch(new_kind):
                kind = "FLOAT" if kind == "FLOAT" else "HUGEINT" if "INT" in kind and "INT" in new_kind else "DOUBLE"
            elif self._database.execute(f"select count({old}) {self._rows()}").fetchall() == [(0,)]:
                kind = new_kind  # since its own was a guess
            else:
                kind = "VARCHAR"
        self._columns[index], self._types[index] = f"coalesce(({new})::{kind}, ({old})::{kind})", kind

    def keep(self, rows: NDArray[np.intp], length: int) -> None:
        """Keep only these of the table's rows, in this order."""
        ranks = np.full(length, np.nan)
        ranks[rows] = np.arange(len(rows))
        array = self._array(ranks)
        self._ending = f"where {array} is not null order by {array}"

    def write(self) -> None:
        rows = self._rows()
        with TemporaryDirectory() as folder:
            draft = Path(folder, "table")
            try:
                header = self._copy_text(rows, draft) if self._is_text else self._copy_json(rows, draft)
            except duckdb.Error as error:
                raise ValueError(f"cannot write the table: {str(error).splitlines()[0]}") from None
            with draft.open("rb") as body, opened(self._destination.path) as target:
                target.write(header)
                shutil.copyfileobj(body, target)

    def _rows(self) -> str:
        if self._arrays:
            self._database.register("arrays", self._arrays)
        sources = " positional join ".join(["cells"] * bool(self._table) + ["arrays"] * bool(self._arrays))
        return f"from {sources} {self._ending}"

    def _index(self, name: str) -> int:
        assert self._table
        return self._table.names.index(name)

    def _array(self, values: NDArray[Any]) -> str:
        """Take in an array, and return its name in the query."""
        name = f"array{len(self._arrays)}"
        self._arrays[name] = np.ascontiguousarray(values)
        return f"arrays.{name}"

    def _set(self, index: int, cells: Cells) -> None:
        kind = type_of(cells)
        if kind == "VARCHAR":
            self._texts.add(index)
        if cells.places is None:
            column = self._numbers(self._array(cells.values), kind, cells.decimals)
        else:
            write = cells.spell if self._is_text else spell
            texts = json.dumps([None if value is None else write(value) for value in cells.values], ensure_ascii=False)
            column = f"""from_json({literal(texts)}, '["varchar"]')[{self._array(cells.places + 1)}]"""
            has_type = kind == "BOOLEAN" or _NUMERIC.fullmatch(kind)
            kind = kind if has_type and not self._is_text else "VARCHAR"
            column = f"{column}::{kind}"
        self._columns[index], self._types[index] = column, kind

    def _numbers(self, array: str, kind: str, decimals: int | None) -> str:
        column = f"{array}::{kind}"
        if self._is_text and decimals:
            column = f"if({array} is null, null, printf('%.{decimals}f', {array}))"
        return f"replace({column}::varchar, '.', ',')" if self._is_text and self._decimal == "," else column

    def _copy_json(self, rows: str, draft: Path) -> bytes:
        """Write JSON, which needs no separate header."""
        folded = [name.lower() for name in self._names]
        if twin := next((name for name in self._names if folded.count(name.lower()) > 1), None):
            raise ValueError(
                f"several columns are named {twin!r}, apart from case; rename them, or write another format"
            )
        types = self._database.sql(f"select {', '.join(self._columns)} {rows}").types
        columns = [  # JSON has no infinity and no NaN.
            f"if(isfinite({column}), {column}, null)" if kind in ("FLOAT", "DOUBLE") else column
            for column, kind in zip(self._columns, types, strict=True)
        ]
        names = (name.replace('"', '""') for name in self._names)
        listed = ", ".join(f'{column} as "{name}"' for column, name in zip(columns, names, strict=True))
        options = _COPY_OPTIONS[self._destination.format]
        self._database.execute(f"copy (select {listed} {rows}) to {literal(str(draft))} ({options})")
        return b""

    def _copy_text(self, rows: str, draft: Path) -> bytes:
        """Write CSV or TSV, and return its header, in which DuckDB would change empty and repeated names."""
        names, columns = (self._names, self._columns) if self._destination.verbatim else self._disarmed(rows)
        separator = self._separator()
        is_bare = self._table and not self._table.file.quote and separator == self._table.file.separator
        self._database.execute(
            f"""copy (select {", ".join(columns)} {rows}) to {literal(str(draft))}
            (format csv, header false, delimiter {literal(separator)} {", quote ''" if is_bare else ""})"""
        )
        if is_bare:  # a file in which quotes are text like any other
            return f"{separator.join(names)}\n".encode()
        header = io.StringIO()
        csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
        return header.getvalue().encode()

    def _separator(self) -> str:
        """The input's own, unless the format calls for another."""
        own = self._like and self._like.file.separator
        if self._destination.format == "tsv":
            return "\t"
        if own and len(own) == 1 and (self._destination.format == "" or own == ";"):
            return own
        return ";" if self._decimal == "," else ","

    def _disarmed(self, rows: str) -> tuple[list[str], list[str]]:
        """The names and the columns, with an apostrophe before any text that a spreadsheet would run."""
        names = [f"'{name}" if re.match(_FORMULA, name) else name for name in self._names]
        columns, changed = list(self._columns), sum(a != b for a, b in zip(names, self._names, strict=True))
        if not self._ending and not any("arrays." in columns[index] for index in self._texts):
            rows = "from cells"  # which is quicker than the join
        for index in self._texts:
            cell = f"({columns[index]})"
            # The comparison spares most cells the pattern, whose first characters all come before A.
            runs = f"""case when {cell} < 'A' and regexp_matches({cell}, '{_FORMULA}')
                then try_cast(replace({cell}, ',', '.') as double) is null else false end"""
            [(found,)] = self._database.execute(f"select count_if(runs) from (select {runs} as runs {rows})").fetchall()
            if found:
                columns[index], changed = f"if({runs}, '''' || {cell}, {cell})", changed + found
        if changed:
            cells = counted(changed, "cell")
            say(f"Put ' before {cells} that a spreadsheet would run as a formula; --verbatim does not.")
        return names, columns

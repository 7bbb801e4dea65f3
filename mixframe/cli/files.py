"""Load a file, every cell as it was written: CSV and TSV into DuckDB, and Parquet into Arrow.

DuckDB sees only a temporary copy, and its columns by position. So it never takes a file's name for a pattern or a URL,
nor a column's name for SQL, and a pipe can be read twice.
"""

import io
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import duckdb
import numpy as np

from mixframe.cli.options import Dialect
from mixframe.common.views import counted
from mixframe.model.container import replacing

# Left to itself, DuckDB would pass over lines that it takes for titles or comments, and make a column of a folder
# named like run=3.
_AS_WRITTEN = """header = false, skip = $skip, new_line = $new_line, comment = '', hive_partitioning = false"""
_SEPARATORS = "\t|;,"  # from the one that cells are least likely to hold
_SAMPLE = 2048  # lines, from which the separator is detected
_PARQUET = b"PAR1\x15"  # the signature, which text may begin with too, and the first byte of a page's header
GUARD = re.compile(r"^'(?=\s*[-+=@])")  # the apostrophe with which `output` keeps text from being a formula
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_RAGGED = re.compile(r"Line: (?P<line>\d+)\s+Original Line:(?P<text>.*?)Expected Number.*?Found: (?P<found>\d+)", re.S)


class Loaded(NamedTuple):
    """The header, where names may be empty, and the rows.

    Those of a text file are the database's table `cells`, and it has a separator. Those of Parquet are in `arrow`.
    """

    database: duckdb.DuckDBPyConnection
    header: list[str]
    separator: str | None = None
    quote: str = '"'
    arrow: Any = None


def literal(text: str) -> str:
    """Text as SQL."""
    return "'" + text.replace("'", "''") + "'"


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, prints nothing and leaves no files."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("set enable_progress_bar = false; set temp_directory = ''")
    return database


@contextmanager
def opened(output: str) -> Iterator[BinaryIO]:
    """Standard output for ``-``, and otherwise a file that takes the place of `output` once it is complete."""
    if output == "-":
        yield sys.stdout.buffer
    else:
        with replacing(output) as file:
            yield file


def load(source: str, dialect: Dialect) -> Loaded:
    """Read a file, or ``-``."""
    database, piped = connect(), source == "-"
    with open(sys.stdin.fileno() if piped else source, "rb", closefd=not piped) as file, TemporaryDirectory() as folder:
        if file.peek().startswith(_PARQUET):
            table = _load_parquet(file.read(), dialect.skip_last or 0)
            return Loaded(database, table.column_names, arrow=table)
        copy = Path(folder, "table")
        try:
            separator, quote = _load_text(database, file, copy, dialect)
        except UnicodeError:
            raise ValueError(
                "cannot decode the table; give its --encoding (such as cp1252 or utf-16), or save it as UTF-8 CSV"
            ) from None
        except duckdb.Error as error:
            raise ValueError(_explain(str(error).replace(str(copy), source))) from None
    header = database.table("cells").columns if dialect.header is False else _take_header(database, dialect)
    return Loaded(database, header, separator, quote)


def _load_parquet(data: bytes, skip_last: int) -> Any:
    import pyarrow as pa  # which text does without
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read the table: {error}") from None
    # PyArrow takes Parquet's INTERVAL for twelve bytes, which are months, days and milliseconds.
    intervals = {leaf.path for leaf in file.schema if str(leaf.logical_type) == "Interval"}
    for index, field in enumerate(table.schema):
        if field.name in intervals:
            parts = (cell and np.frombuffer(cell, "<i4") * [1, 1, 10**6] for cell in table[index].to_pylist())
            spans = pa.array([x if x is None else tuple(x.tolist()) for x in parts], pa.month_day_nano_interval())
            table = table.set_column(index, field.name, spans)
    return table[: max(len(table) - skip_last, 0)]


def _load_text(
    database: duckdb.DuckDBPyConnection, file: io.BufferedReader, copy: Path, dialect: Dialect
) -> tuple[str, str]:
    """Returns the separator and the quote."""
    new_line = _transcode(file, copy, dialect).encode("unicode_escape").decode()
    given: dict[str, object] = {"path": str(copy), "skip": dialect.skip, "new_line": new_line}
    separator, width = _sniff(database, given, dialect.separator or _rarest_separator(database, given, copy, dialect))
    if separator == dialect.mark and not dialect.separator:
        raise ValueError("commas may separate cells or decimals here; give --separator (';' for a single column)")
    given |= {"separator": separator, "columns": {f"column{i + 1}": "varchar" for i in range(width)}}
    if separator != "\t":
        _split(database, given | {"quote": '"', "escape": '"'}, width)
        return separator, '"'
    # TSV has no one rule. Spreadsheets double a quote within quotes, R escapes it, and databases quote nothing.
    for escape in '"\\':
        with suppress(duckdb.InvalidInputException):
            _split(database, given | {"quote": '"', "escape": escape}, width)
            return separator, '"'
    _split(database, given | {"quote": "", "escape": ""}, width)
    return separator, ""


def _transcode(file: io.BufferedReader, copy: Path, dialect: Dialect) -> str:
    """DuckDB takes only UTF-8 with one kind of line end, which this returns. Those within a quoted cell stay."""
    with io.TextIOWrapper(file, dialect.encoding, newline="") as text:
        with copy.open("w", encoding="utf-8", newline="") as target:
            if dialect.skip_last:
                target.writelines(io.StringIO(text.read().rstrip("\r\n"), newline="").readlines()[: -dialect.skip_last])
            else:
                shutil.copyfileobj(text, target)
        if not isinstance(text.newlines, tuple):
            return text.newlines or "\n"
    inside = f"[^{re.escape(dialect.separator or _SEPARATORS)}\\r\\n ]"  # a quote beside this does not bound a cell
    quoted_or_end = rf'((?<!{inside})(?:"[^"]*")+(?!{inside}))|\r\n?'
    copy.write_bytes(re.sub(quoted_or_end.encode(), lambda found: found[1] or b"\n", copy.read_bytes()))
    return "\n"


def _sniff(
    database: duckdb.DuckDBPyConnection, given: dict[str, object], separator: str | None, lenient: bool = True
) -> tuple[str, int]:
    """The separator, which DuckDB detects if it is None, and the number of columns."""
    known = f", delim = {literal(separator)}" if separator else ""
    if separator != "\t":  # whose quoting varies
        known += ", quote = '\"', escape = '\"'"
    [(found, width)] = database.execute(
        f"""select Delimiter, len(Columns) from sniff_csv($path, {_AS_WRITTEN}, all_varchar = true,
        ignore_errors = {lenient}, sample_size = {_SAMPLE} {known})""",
        given,
    ).fetchall()
    return found, width


def _rarest_separator(
    database: duckdb.DuckDBPyConnection, given: dict[str, object], copy: Path, dialect: Dialect
) -> str | None:
    """Of several in the header, the rarest that splits the rows alike. DuckDB would take whichever makes most cells."""
    with copy.open(encoding="utf-8") as file:
        lines = islice(file, dialect.skip, dialect.skip + _SAMPLE)
        bare = (re.sub(r'"[^"]*"|(?<=[|;,])\s+', "", line.strip()) for line in lines)  # without quoted cells or padding
        header = next((line for line in bare if set(line) & set(_SEPARATORS)), "")  # A title may have none.
    if (present := [each for each in _SEPARATORS if each in header]) == ["\t"]:
        return "\t"
    for separator in present[:-1]:
        with suppress(duckdb.InvalidInputException):
            if _sniff(database, given, separator, lenient=False)[1] > 1:
                return separator
    return None


def _split(database: duckdb.DuckDBPyConnection, given: dict[str, object], width: int) -> None:
    """Make the table `cells`. Of the lines that do not fit it, only those of spaces may be passed over."""
    read = f"""create or replace table cells as from read_csv($path, {_AS_WRITTEN}, auto_detect = false,
        delim = $separator, quote = $quote, escape = $escape, columns = $columns, store_rejects = $lenient)"""
    try:
        database.execute(read, given | {"lenient": False})  # Listing every bad line of a large file is slow.
    except duckdb.InvalidInputException as error:
        if not (ragged := _RAGGED.search(str(error))):
            raise
        if ragged["text"].strip():
            raise _misfit(int(ragged["line"]), int(ragged["found"]) < width, width) from None
        database.execute(read, given | {"lenient": True})
        for line, kind, message in database.execute(
            r"""select line, error_type, error_message from reject_errors
            where not regexp_full_match(csv_line, '\s*') order by line limit 1"""
        ).fetchall():
            if kind in ("MISSING COLUMNS", "TOO MANY COLUMNS"):
                raise _misfit(line, kind == "MISSING COLUMNS", width) from None
            raise duckdb.InvalidInputException(message) from None


def _misfit(line: int, is_short: bool, width: int) -> ValueError:
    return ValueError(
        f"line {line} has {'fewer' if is_short else 'more'} than the {counted(width, 'cell')} expected; "
        "correct it, or give --skip N if N lines stand above the header, --skip-last N for notes below the table, "
        "or --separator and --decimal"
    )


def _explain(error: str) -> str:
    """Shorten DuckDB's report, whose remedies are options that this command lacks."""
    if "sniffing" in error or "unterminated quote" in error:
        return "cannot split the table into cells; look for an unclosed quote, or give --separator"
    return f"cannot read the table: {error.splitlines()[0]}"


def _take_header(database: duckdb.DuckDBPyConnection, dialect: Dialect) -> list[str]:
    filled = database.execute("select rowid, * from cells where trim(concat(*columns(*))) != '' limit 3").fetchall()
    if not filled:
        raise ValueError("the table has no rows")
    position, *names = filled[0]
    names = [GUARD.sub("", (name or "").strip()) for name in names]
    if dialect.header is None and (number := next(filter(_NUMBER.fullmatch, names), None)):
        raise ValueError(
            f"the first line holds the number {number}; give --no-header if it is data, "
            "--header if it names the columns, or --skip N if N lines stand above the header"
        )
    widths = [sum(map(bool, cells)) for _, *cells in filled]
    if dialect.header is None and max(widths) > 2 * widths[0]:  # A spreadsheet pads a title with separators.
        raise ValueError(
            "the first line names few of the columns; give --skip N if N lines stand above the header, or else --header"
        )
    database.execute("delete from cells where rowid <= ?", [position])
    return names

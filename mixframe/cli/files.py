"""Load a CSV, TSV or Parquet file into DuckDB, every cell as it was written.

DuckDB sees only a temporary copy, and its columns by position. So it never takes a file's name for a pattern or a URL,
nor a column's name for SQL, and a pipe can be read twice.
"""

import io
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb

from mixframe.cli.messages import count
from mixframe.cli.options import Dialect

# Left to itself, DuckDB would pass over lines that it takes for titles or comments.
_AS_WRITTEN = """header = false, skip = $skip, comment = '', quote = '"', escape = '"'"""
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_UNSPLIT = "cannot split the table into cells; look for an unclosed quote, or give --separator"


class Loaded(NamedTuple):
    """A database with the rows in `cells`; the header, where names may be empty; and a text file's separator."""

    database: duckdb.DuckDBPyConnection
    header: list[str]
    separator: str | None


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, prints nothing and leaves no files."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("set enable_progress_bar = false; set temp_directory = ''")
    return database


def load(source: str, dialect: Dialect) -> Loaded:
    """Read a file, or ``-``."""
    database, separator, piped = connect(), None, source == "-"
    with open(sys.stdin.fileno() if piped else source, "rb", closefd=not piped) as file, TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        try:
            if file.peek().startswith(b"PAR1"):
                _load_parquet(database, file, copy)
            else:
                separator = _load_text(database, file, copy, dialect)
        except UnicodeError:
            raise ValueError(
                "cannot decode the table; give its --encoding (such as cp1252 or utf-16), or save it as UTF-8 CSV"
            ) from None
        except duckdb.Error as error:
            reason = str(error).replace(str(copy), source).splitlines()[0]
            raise ValueError(_UNSPLIT if "sniffing" in reason else f"cannot read the table: {reason}") from None
    if separator and dialect.header is not False:
        return Loaded(database, _take_header(database, dialect), separator)
    return Loaded(database, database.table("cells").columns, separator)


def _load_parquet(database: duckdb.DuckDBPyConnection, file: io.BufferedReader, copy: Path) -> None:
    with copy.open("wb") as target:
        shutil.copyfileobj(file, target)
    database.execute("create table cells as from read_parquet(?, hive_partitioning = false)", [str(copy)])


def _load_text(database: duckdb.DuckDBPyConnection, file: io.BufferedReader, copy: Path, dialect: Dialect) -> str:
    """Returns the separator."""
    with io.TextIOWrapper(file, dialect.encoding) as text, copy.open("w", encoding="utf-8", newline="") as target:
        shutil.copyfileobj(text, target)  # DuckDB takes only UTF-8, with one kind of line end.

    given: dict[str, object] = {"path": str(copy), "skip": dialect.skip}
    if dialect.separator:
        given["separator"] = dialect.separator
    [(separator, width)] = database.execute(
        f"""select Delimiter, len(Columns) from sniff_csv($path, {_AS_WRITTEN}, all_varchar = true,
        ignore_errors = true, sample_size = 2048 {", delim = $separator" if dialect.separator else ""})""",
        given,
    ).fetchall()
    if separator == dialect.decimal and not dialect.separator:
        raise ValueError("commas may separate cells or decimals here; give --separator (';' for a single column)")
    database.execute(
        f"""create table cells as from read_csv($path, {_AS_WRITTEN}, auto_detect = false, delim = $separator,
        columns = $columns, store_rejects = true)""",
        given | {"separator": separator, "columns": {f"column{i + 1}": "varchar" for i in range(width)}},
    )
    _check_rejects(database, width)
    return str(separator)


def _check_rejects(database: duckdb.DuckDBPyConnection, width: int) -> None:
    """Of the lines that DuckDB could not split, only blank ones may be passed over."""
    reject = database.execute(
        r"""select line, error_type, error_message from reject_errors
        where not regexp_full_match(csv_line, '\s*') order by line limit 1"""
    ).fetchone()
    if reject is None:
        return
    line, kind, message = reject
    if kind in ("MISSING COLUMNS", "TOO MANY COLUMNS"):
        raise ValueError(
            f"line {line} has {'fewer' if kind == 'MISSING COLUMNS' else 'more'} than the {count(width, 'cell')} "
            "expected; correct it, or give --skip N if N lines stand above the header, or --separator and --decimal"
        )
    raise ValueError(f"line {line}: {_UNSPLIT if kind == 'UNQUOTED VALUE' else message}")


def _take_header(database: duckdb.DuckDBPyConnection, dialect: Dialect) -> list[str]:
    header = database.execute("select rowid, * from cells where trim(concat(*columns(*))) != '' limit 1").fetchone()
    if header is None:
        raise ValueError("the table has no rows")
    position, *names = header
    # Undo the apostrophe with which `output` keeps a name from being a formula.
    names = [re.sub(r"^'(?=[-+=@])", "", (name or "").strip()) for name in names]
    if dialect.header is None and (number := next(filter(_NUMBER.fullmatch, names), None)):
        raise ValueError(
            f"the first line holds the number {number}; give --no-header if it is data, "
            "--header if it names the columns, or --skip N if N lines stand above the header"
        )
    database.execute("delete from cells where rowid <= ?", [position])
    return names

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

import duckdb

from mixframe.cli.messages import count
from mixframe.cli.options import Dialect

# Left to itself, DuckDB would pass over lines that it takes for titles or comments.
_AS_WRITTEN = """header = false, skip = $skip, comment = '', quote = '"', escape = '"'"""
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def load(source: str, dialect: Dialect) -> tuple[duckdb.DuckDBPyConnection, list[str]]:
    """Read a file, or ``-``. Return a database with its rows in ``cells``, and its header, where names may be empty."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("set enable_progress_bar = false; set temp_directory = ''")
    piped = source == "-"
    with open(sys.stdin.fileno() if piped else source, "rb", closefd=not piped) as file, TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        try:
            if file.peek().startswith(b"PAR1"):
                _load_parquet(database, file, copy)
            else:
                _load_text(database, file, copy, dialect)
                if dialect.header is not False:
                    return database, _take_header(database, dialect)
        except UnicodeError:
            raise ValueError(
                "cannot decode the table; give its --encoding (such as cp1252 or utf-16), or save it as UTF-8 CSV"
            ) from None
        except duckdb.Error as error:
            raise ValueError(_explain(str(error).replace(str(copy), source))) from None
    return database, database.table("cells").columns


def _load_parquet(database: duckdb.DuckDBPyConnection, file: io.BufferedReader, copy: Path) -> None:
    with copy.open("wb") as target:
        shutil.copyfileobj(file, target)
    database.execute("create table cells as from read_parquet(?, hive_partitioning = false)", [str(copy)])


def _load_text(database: duckdb.DuckDBPyConnection, file: io.BufferedReader, copy: Path, dialect: Dialect) -> None:
    with io.TextIOWrapper(file, dialect.encoding) as lines, copy.open("w", encoding="utf-8") as target:
        # DuckDB refuses mixed line ends and lines of spaces.
        target.writelines("\n" if line.isspace() else line for line in lines)

    given: dict[str, object] = {"path": str(copy), "skip": dialect.skip}
    if dialect.separator:
        given["separator"] = dialect.separator
    [(separator, width)] = database.execute(
        f"""select Delimiter, len(Columns) from sniff_csv($path, {_AS_WRITTEN}, all_varchar = true,
        ignore_errors = true {", delim = $separator" if dialect.separator else ""})""",
        given,
    ).fetchall()
    if separator == dialect.decimal and not dialect.separator:
        raise ValueError("commas may separate cells or decimals here; give --separator (';' for a single column)")
    database.execute(
        f"""create table cells as
        from read_csv($path, {_AS_WRITTEN}, auto_detect = false, delim = $separator, columns = $columns)""",
        given | {"separator": separator, "columns": {f"column{i + 1}": "varchar" for i in range(width)}},
    )


def _take_header(database: duckdb.DuckDBPyConnection, dialect: Dialect) -> list[str]:
    header = database.execute("select rowid, * from cells where concat(*columns(*)) != '' limit 1").fetchone()
    if header is None:
        raise ValueError("the table has no rows")
    position, *names = header
    names = [(name or "").strip() for name in names]
    if dialect.header is None and (number := next(filter(_NUMBER.fullmatch, names), None)):
        raise ValueError(
            f"the first line holds the number {number}; give --no-header if it is data, "
            "--header if it names the columns, or --skip N if N lines stand above the header"
        )
    database.execute("delete from cells where rowid <= ?", [position])
    return names


def _explain(error: str) -> str:
    """Shorten DuckDB's report, whose remedies are options that this command lacks."""
    if ragged := re.search(r"Line: (\d+).*Expected Number of Columns: (\d+) Found: (\d+)", error, re.DOTALL):
        line, expected, found = map(int, ragged.groups())
        return (
            f"line {line} has {'more' if found > expected else 'fewer'} than the {count(expected, 'cell')} expected; "
            "correct it, or give --skip N if N lines stand above the header, or --separator and --decimal"
        )
    if "sniffing" in error or "unterminated quote" in error:
        return "cannot split the table into cells; look for an unclosed quote, or give --separator"
    return f"cannot read the table: {error.splitlines()[0]}"

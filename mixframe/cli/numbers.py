"""Read one column of a file as numbers. DuckDB does the work, since most cells of most files are numbers."""

import re

import duckdb
import numpy as np
from numpy.typing import NDArray

from mixframe.cli.files import Loaded, literal
from mixframe.cli.messages import say
from mixframe.cli.options import Dialect

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", r"\n", "?", "-", ".")


class NotNumbers(ValueError):
    """A column holds something else altogether."""


class Stray(ValueError):
    """A column has a mistake among its numbers or dates."""

    def __init__(self, row: int, name: str, text: str, noun: str, remedy: str) -> None:
        super().__init__(f"row {row}, column {name!r}: {text[:40]!r} is not {noun}; {remedy}")


def as_number(cell: str, dialect: Dialect) -> str:
    """SQL for the number in a cell, which is null if there is none."""
    # Trimming is slow, so only cells that need it get it.
    number = f"coalesce({_parsed(cell, dialect)}, {_parsed(f'trim({cell})', dialect)})"
    return f"if(contains({cell}, '_'), null, {number})"  # DuckDB would read 2019_1 as 20191


def _parsed(text: str, dialect: Dialect) -> str:
    if dialect.thousands:
        marks = " \xa0\u202f" if dialect.thousands == " " else dialect.thousands
        grouped = literal(rf"[-+]?\d{{1,3}}([{marks}]\d{{3}})+([{dialect.mark}]\d*)?")
        text = f"if(regexp_full_match({text}, {grouped}), translate({text}, {literal(marks)}, ''), {text})"
    if dialect.mark == ",":  # Swapping the marks makes 1.234 a stray, not a thousandth of what was meant.
        text = f"translate({text}, ',.', '.,')"
    return f"try_cast({text} as double)"


def read_numbers(file: Loaded, index: int, name: str, dialect: Dialect) -> NDArray[np.floating]:
    """A column, with NaN where it is missing. Any other cell that is no number is an error."""
    database, cell = file.database, f"#{index + 1}"
    number = as_number(cell, dialect)
    found = database.execute(f"select coalesce({number}, 'nan') as number from cells").fetchnumpy()
    values = np.asarray(found["number"], dtype=float)
    unread = not np.isfinite(values).all()

    # Codes are compared as numbers, so that --missing -999 covers -999.0.
    for text in dialect.missing:
        [(code,)] = database.execute(f"select {as_number(literal(text), dialect)}").fetchall()
        if code is not None:
            values[values == code] = np.nan
    if unread:
        _check_strays(database, cell, number, np.isfinite(values), name, dialect)
    if file.separator not in (None, ",") and not (dialect.decimal or dialect.thousands):
        _remark_on_points(database, cell, name)
    return values


def first_code(file: Loaded, index: int) -> str | None:
    """A cell such as 007, whose leading zero a number would lose."""
    cell = f"#{index + 1}"
    query = rf"select trim({cell}) from cells where {cell} < '1' and regexp_full_match({cell}, '\s*0\d+\s*') limit 1"
    return next((str(code) for (code,) in file.database.execute(query).fetchall()), None)


def _check_strays(
    database: duckdb.DuckDBPyConnection,
    cell: str,
    number: str,
    are_read: NDArray[np.bool_],
    name: str,
    dialect: Dialect,
) -> None:
    missing = ", ".join(literal(text.lower()) for text in (*MISSING, *dialect.missing))
    # Numbers in another notation (1,5 or 1 234.5) count as numbers, so that their column cannot pass for text.
    near = literal(r"[-+\x{2212}]?\d[\d.,;' \xa0\x{202f}]*([eE][-+]?\d+)?|(?i)[-+]?inf(inity)?")
    dotted_date = literal(r"\d+\.\d\d?\.\d+")
    [(strays, near_numbers, row, first)] = database.execute(
        f"""select count(*), count_if(regexp_full_match(text, {near}) and not regexp_full_match(text, {dotted_date})),
        min(row), arg_min(text, row)
        from (select row_number() over () as row, coalesce(trim({cell}), '') as text, {number} as number
        from cells) where not coalesce(isfinite(number), false) and lower(text) not in ({missing})"""
    ).fetchall()
    if not strays:
        return
    if are_read.sum() + near_numbers < strays - near_numbers:
        raise NotNumbers(f"it holds text, such as {first[:40]!r}")
    remedy = _remedy(first, dialect)
    if not are_read[: row - 1].any():
        remedy += "; if it is the header, give --skip N for the N lines above it"
    raise Stray(row, name, first, "a finite number", remedy)


def _remedy(text: str, dialect: Dialect) -> str:
    other = "," if dialect.mark == "." else "."
    if re.fullmatch(r"[-+\deE.,;'\s]+", text):
        if ";" in text:
            return "give --separator ';' if these are several cells, or else correct it"
        if re.search(r"\s", text):
            return "give --separator ' ' if these are several cells, or --thousands ' ' if they are one number"
        if "'" in text:
            return 'give --thousands "\'" if that is its meaning'
        if other in text:
            return f"give --decimal {other!r} or --thousands {other!r}, whichever that mark is"
    return "correct it, or declare it with --missing"


def _remark_on_points(database: duckdb.DuckDBPyConnection, cell: str, name: str) -> None:
    """Where commas do not separate cells they may be decimal marks, and points may then separate thousands."""
    pointed = f"select trim({cell}) from cells where contains({cell}, '.') and trim({cell}) != '.'"
    grouped = rf"regexp_full_match({cell}, '\s*[-+]?[1-9]\d{{0,2}}\.\d{{3}}\s*')"
    if database.execute(f"{pointed} and not {grouped} limit 1").fetchall():
        return
    for (text,) in database.execute(f"{pointed} limit 1").fetchall():
        say(
            f"Read {text!r} in {name!r} as {float(text):g}; give --thousands . if it is {text.replace('.', '')}, "
            "or else --decimal ."
        )

"""Read one column of cells as numbers."""

import re

import duckdb
import numpy as np
from numpy.typing import NDArray

from mixframe.cli.options import Dialect

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", r"\n", "?", "-", ".")


class NotNumbers(Exception):
    """A column holds something else altogether, as opposed to numbers with a mistake among them."""


def read_numbers(database: duckdb.DuckDBPyConnection, index: int, name: str, dialect: Dialect) -> NDArray[np.float64]:
    """Return a column of the table ``cells``, with NaN where it is missing. Any other stray cell is an error."""
    # With decimal commas, swapping the marks makes 1.234 a stray, not a thousandth of what was meant.
    as_number = "try_cast({} as double)" if dialect.decimal == "." else "try_cast(translate({}, ',.', '.,') as double)"
    cell, kind = f"#{index + 1}", database.table("cells").types[index]
    text = f"coalesce(trim({cell}::varchar), '')"
    if kind == "VARCHAR":  # Trimming is slow, so only cells that need it get it.
        number = f"coalesce({as_number.format(cell)}, {as_number.format(text)})"
    else:
        number = "null::double" if kind == "BOOLEAN" else f"try_cast({cell} as double)"
    found = database.execute(f"select coalesce({number}, 'nan') as number from cells").fetchnumpy()
    values = np.array(found["number"], dtype=np.float64)
    unread = not np.isfinite(values).all()

    # Codes are compared as numbers, so that --missing -999 covers -999.0.
    missing = {"missing": [*MISSING, *(text.lower() for text in dialect.missing)]}
    codes = database.execute(f"select {as_number.format('unnest($missing)')}", missing).fetchall()
    values[np.isin(values, [code for (code,) in codes if code is not None])] = np.nan
    if not unread:
        return values

    # Numbers in another notation (1,5 or 1 234.5) count as numbers, so that their column cannot pass for text.
    [(strays, near_numbers, row, first)] = database.execute(
        f"""select count(*), count(try_cast(translate(text, ',; ', '') as double)), min(row), arg_min(text, row)
        from (select row_number() over () as row, {text} as text, {number} as number from cells)
        where not coalesce(isfinite(number), false) and not list_contains($missing, lower(text))""",
        missing,
    ).fetchall()
    if not strays:
        return values
    numbers = np.isfinite(values)
    if numbers.sum() + near_numbers < strays - near_numbers:
        raise NotNumbers(f"it holds text, such as {first[:40]!r}")
    remedy = _remedy(first, dialect, on_top=not numbers[: row - 1].any())
    raise ValueError(f"row {row}, column {name!r}: {first[:40]!r} is not a finite number; {remedy}")


def _remedy(text: str, dialect: Dialect, on_top: bool) -> str:
    other_mark = "," if dialect.decimal == "." else "."
    if re.fullmatch(r"[-+\deE.,; ]+", text):
        for separator in "; ":
            if separator in text:
                return f"give --separator {separator!r} if these are several cells, or else correct it"
        if other_mark in text:
            return f"give --decimal {other_mark!r} if that is the decimal mark, or else remove thousands separators"
    remedy = "correct it, or declare it with --missing"
    return f"{remedy}; if it is the header, give --skip N for the N lines above it" if on_top else remedy

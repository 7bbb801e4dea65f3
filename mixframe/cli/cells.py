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
    is_text = database.table("cells").types[index] in ("VARCHAR", "BOOLEAN")
    column = f"""(
        select coalesce(trim(cell::varchar), '') as text,
            {as_number.format("text") if is_text else "try_cast(cell as double)"} as number,
            case when isfinite(number) then false else not list_contains($missing, lower(text)) end as stray
        from (select #{index + 1} as cell from cells))"""
    missing = {"missing": [*MISSING, *(text.lower() for text in dialect.missing)]}
    found = database.execute(f"select coalesce(number, 'nan') as number, stray from {column}", missing).fetchnumpy()
    values, stray = np.array(found["number"], dtype=np.float64), np.asarray(found["stray"])

    # Codes are compared as numbers, so that --missing -999 covers -999.0.
    codes = database.execute(f"select {as_number.format('unnest($missing)')}", missing).fetchall()
    values[np.isin(values, [code for (code,) in codes if code is not None])] = np.nan
    numbers = np.isfinite(values)
    if not stray.any():
        if not numbers.any():
            raise NotNumbers("it is empty")
        return values

    # Numbers in another notation (1,5 or 1 234.5) count as numbers, so that their column cannot pass for text.
    [(near_numbers,)] = database.execute(
        f"select count(try_cast(translate(text, ',; ', '') as double)) from {column} where stray", missing
    ).fetchall()
    row = int(stray.argmax())
    [(text,)] = database.execute(f"select text from {column} limit 1 offset {row}", missing).fetchall()
    if numbers.sum() + near_numbers < stray.sum() - near_numbers:
        raise NotNumbers(f"it holds text, such as {text[:40]!r}")
    remedy = _remedy(text, dialect, on_top=not numbers[:row].any())
    raise ValueError(f"row {row + 1}, column {name!r}: {text[:40]!r} is not a finite number; {remedy}")


def _remedy(text: str, dialect: Dialect, on_top: bool) -> str:
    other_mark = "," if dialect.decimal == "." else "."
    if re.fullmatch(r"[-+\deE.,; ]+", text):
        for separator in "; ":
            if separator in text:
                return f"give --separator {separator!r} if these are several cells, or else correct it"
        if other_mark in text:
            return f"give --decimal {other_mark!r} if that is the decimal mark, or else remove thousands separators"
    remedy = "correct it, declare it with --missing, or --exclude the column"
    return f"{remedy}; if it is the header, give --skip N for the N lines above it" if on_top else remedy

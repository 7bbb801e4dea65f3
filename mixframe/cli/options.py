"""Options that commands share."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self


@dataclass(frozen=True)
class Dialect:
    """How a table was written. The separator is detected if None; a header is expected, and checked, if None."""

    separator: str | None = None
    decimal: str = "."
    header: bool | None = None
    skip: int = 0
    missing: Sequence[str] = ()
    encoding: str = "utf-8-sig"

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        given = {field.name: getattr(args, field.name) for field in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table to read, and an option for each field of `Dialect`."""
    parser.add_argument("table", metavar="TABLE", help="a CSV, TSV or Parquet file, or - for standard input")
    add = parser.add_argument_group("how the table was written").add_argument
    add("--separator", metavar="CHAR", help=r"what stands between cells, \t for a tab (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or , (default: .)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first line names the columns")
    add("--skip", type=at_least(0), metavar="N", help="the number of lines above the table")
    add("--missing", nargs="+", action="extend", metavar="TEXT", help="more spellings of a missing cell, such as -999")
    add("--encoding", type=encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def at_least(minimum: int) -> Callable[[str], int]:
    """An argument type for whole numbers from ``minimum`` up."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return whole_number


def encoding(name: str) -> str:
    """An argument type for the text encodings that Python knows."""
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return name

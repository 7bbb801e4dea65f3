"""Options that commands share."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

FORMATS = ("csv", "tsv", "parquet", "json", "jsonl")
TABLE_HELP = "a CSV, TSV or Parquet file, or - for standard input"


@dataclass(frozen=True)
class Dialect:
    """How a table was written. What is None was not said, and is detected or checked."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: Sequence[str] = ()
    header: bool | None = None
    skip: int = 0
    skip_last: int | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.thousands == self.mark:
            raise ValueError("--decimal and --thousands must be different marks")

    @property
    def mark(self) -> str:
        """The decimal mark."""
        return self.decimal or ("," if self.thousands == "." else ".")

    def of_output(self) -> Self:
        """That of a table which a command wrote from one of this dialect."""
        return replace(self, separator=None, header=None, skip=0, skip_last=0, encoding=Dialect.encoding)

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> Self:
        given = {field.name: getattr(args, field.name) for field in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class Destination:
    """Where a table goes. The format is one of `FORMATS`, or empty for text with the input's separator."""

    path: str = "-"
    format: str = ""
    verbatim: bool = False

    @classmethod
    def from_arguments(cls, args: argparse.Namespace, *inputs: str) -> Self:
        return cls.checked(args.output, args.format, args.verbatim, *inputs)

    @classmethod
    def checked(cls, path: str, format: str | None, verbatim: bool, *inputs: str) -> Self:
        ending = os.path.splitext(path)[1][1:].lower()
        if not format and ending not in (*FORMATS, "", "txt"):
            raise ValueError(f"cannot write a .{ending} file; end its name in .{', .'.join(FORMATS)}, or give --format")
        kind = format or (ending if ending in FORMATS else "")
        if path != "-":
            check_output(path, *inputs)
        elif kind == "parquet" and sys.stdout.isatty():
            raise ValueError("Parquet is not for a terminal; give -o FILE, or a pipe")
        return cls(path, kind, verbatim)


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    if output in ("", "-") or (os.path.exists(output) and not os.path.isfile(output)):
        raise ValueError(f"cannot write {output!r}: give the name of a file")
    if os.path.exists(output):
        for source in filter(None, inputs):
            if os.path.samestat(os.stat(output), os.stat(sys.stdin.fileno() if source == "-" else source)):
                raise ValueError(f"cannot write {output!r}: it is the input; give another name")
        if not os.access(output, os.W_OK):
            raise ValueError(f"cannot write {output!r}: it is read-only")
    folder = os.path.dirname(output) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write {output!r}: {folder}: {error.strerror}") from None


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that `mixframe fit` or `copy --save` wrote")


def add_matching_argument(parser: argparse.ArgumentParser) -> None:
    text = "the table's names for the model's columns, in the model's order (default: the model's own)"
    parser.add_argument("--columns", nargs="+", action="extend", metavar="NAME", help=text)


def add_seed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=at_least(0), default=0, help="the same seed gives the same result (default: 0)")


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_rule_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a rule that you know, such as 'start <= end' or 'total == net + fee'; may be repeated"
    parser.add_argument("--rule", action="append", metavar="TEXT", help=text)
    parser.add_argument("--no-search", dest="search", action="store_false", help="look for no other rules")


def add_filling_arguments(parser: argparse.ArgumentParser) -> None:
    add_rule_arguments(parser)
    text = "for cells that may not apply, such as the wage of someone with no job (default: fill, with a warning)"
    parser.add_argument("--inapplicable", choices=["keep", "fill"], help=text)


def add_destination_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `Destination`."""
    group = parser.add_argument_group("the table to write")
    group.add_argument("-o", "--output", default="-", metavar="FILE", help="(default: standard output)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--format", choices=FORMATS, help="(default: by the file's ending, or else text like the input)")
    add("--json", dest="format", action="store_const", const="json", help="short for --format json")
    add_verbatim_argument(group.add_argument)


def add_verbatim_argument(add: Callable[..., object]) -> None:
    add("--verbatim", action="store_true", help="put no ' before text that a spreadsheet would run")


def add_table_arguments(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument("table", nargs="?" if optional else None, metavar="TABLE", help=TABLE_HELP)
    add_dialect_arguments(parser)


def add_dialect_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `Dialect`."""
    add = parser.add_argument_group("how the table was written").add_argument
    add("--separator", metavar="CHAR", help=r"what stands between cells, \t for a tab (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or , (default: .)")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="MARK", help="what groups digits: , . ' or a space")
    text = "as for strptime, such as %%d/%%m/%%Y; repeat it for columns that differ (default: detected)"
    add("--date-format", action="append", metavar="FORMAT", help=text)
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first line names the columns")
    add("--skip", type=at_least(0), metavar="N", help="the number of lines above the table")
    add("--skip-last", type=at_least(0), metavar="N", help="the number of lines below it; 0 if none holds totals")
    add("--missing", nargs="+", action="extend", metavar="TEXT", help="more spellings of a missing cell, such as -999")
    add("--not-missing", nargs="+", action="extend", metavar="TEXT", help="words such as NA that are levels of text")
    add("--encoding", type=encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def at_least(minimum: int) -> Callable[[str], int]:
    """An argument type for whole numbers from ``minimum`` up."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return whole_number


def named_limits(text: str) -> tuple[str, tuple[float, float]]:
    """An argument type for ``depth=0:``."""
    name, _, limits = text.rpartition("=")
    try:
        low, high = (
            float(side) if side else end for side, end in zip(limits.split(":"), (-math.inf, math.inf), strict=True)
        )
    except ValueError:
        low = high = math.nan
    if not (name and low < high):
        raise argparse.ArgumentTypeError(f"expected NAME=LOW:HIGH with LOW below HIGH, as in depth=0:, got {text!r}")
    return name, (low, high)


def encoding(name: str) -> str:
    """An argument type for the text encodings that Python knows."""
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return name

"""One difference between two tables, the scale on which all are ranked, and how their figures are written."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixframe.comparison.alignment import Variable
from mixframe.io.text import printable

NAMED = 4  # the columns or levels that a sentence lists


class Finding(NamedTuple):
    """What differs in some `columns`, with the figure of the `first` table and that of the `second`.

    size: from 0 to 1, as `effect_size` gives it.
    levels: those that the figures are of, or the value that they are above or below.
    """

    kind: str
    columns: tuple[str, ...]
    first: Any
    second: Any
    size: float
    text: str
    levels: tuple[Any, ...] = ()


def effect_size(difference: Any, variances: Any) -> Any:
    """A quantity's correlation with the table that a row is from, were the tables equally long.

    It takes the difference of the quantity's means, and the sum of its two variances.
    """
    return abs(difference) / np.maximum(np.sqrt(difference**2 + 2 * np.maximum(variances, 0)), np.finfo(float).tiny)


def share_size(p: Any, q: Any) -> Any:
    return effect_size(p - q, p * (1 - p) + q * (1 - q))


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(printable, names[:NAMED]))
    return shown if len(names) <= NAMED else f"{shown} and {len(names) - NAMED:,} more"


def _decimals(gap: float) -> int:
    """Those that show a gap to two digits."""
    return max(0, 1 - math.floor(math.log10(abs(gap)))) if gap else 0


def shares_text(*shares: float) -> str:
    """``0% to 50%``, with the decimals that tell the shares apart, and from none and all."""
    gaps = [*shares, *(1 - share for share in shares), *np.diff(shares)]
    decimals = max(0, _decimals(100 * min((abs(gap) for gap in gaps if gap), default=1)) - 1)
    return " to ".join(f"{share:.{0 if share in (0, 1) else decimals}%}" for share in shares)


def numbers_text(first: float, second: float, gap: float | None = None) -> str:
    """``3.25 to 3.81``, to the place that shows their gap, or another."""
    gap, largest = abs(second - first if gap is None else gap), max(abs(first), abs(second))
    if gap and not (gap > 1e-5 and largest < 1e12):  # too many zeros to read
        digits = 2 + max(0, math.ceil(math.log10(max(largest, gap) / gap)))
        return f"{first:.{digits}g} to {second:.{digits}g}"
    return f"{first:z.{_decimals(gap)}f} to {second:z.{_decimals(gap)}f}"


def means_text(variable: Variable, first: float, second: float, gap: float | None = None) -> str:
    if variable.column.unit:
        return f"{variable.date_text(first)} to {variable.date_text(second)}"
    return numbers_text(first, second, gap)


def figure(variable: Variable, cell: float) -> float | str:
    """A value for a record: a number, or a date's text."""
    return variable.date_text(cell) if variable.column.unit else float(cell)

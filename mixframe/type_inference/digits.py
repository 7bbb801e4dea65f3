"""Tells dates that are held as whole numbers, such as 20240131, from other numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array, Labels

EARLIEST, LATEST = 1800_01_01, 2199_12_31
PLACEHOLDERS = (0, 9999_12_31)  # which warehouses write for "none" and for "not yet"
HOLDERS = ("int32", "uint32", "int64", "uint64", "float64", "decimal", "text")  # float32 would round a date


def date_like_columns(X: NDArray[Any], w: Array | None = None) -> Labels:
    """Those whose cells all look like dates or placeholders. The first few rows rule out most others."""
    places, start, size = np.arange(X.shape[1]), 0, 16
    while len(places) and start < len(X):
        rows = slice(start, start + size)
        cells = X[rows, places] if w is None else X[rows, places][w[rows] > 0]
        is_odd = (cells != 0) & (cells == cells)
        x = cells[is_odd].astype(float).clip(0, 1e8)
        month, day = np.divmod(x % 10_000, 100)
        is_day = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (day % 1 == 0)
        is_odd[is_odd] = ~((is_day & (x >= EARLIEST) & (x <= LATEST)) | np.isin(x, PLACEHOLDERS))
        places = places[~is_odd.any(axis=0)]
        start, size = start + size, min(4 * size, 2**20 // max(len(places), 1))
    return places


def telling_days(numbers: Iterable[float]) -> tuple[float, ...]:
    """The first two different dates and the last, which are all that `are_dates` needs."""
    days = sorted(set(numbers).difference(PLACEHOLDERS))
    return (*days[:2], *days[2:][-1:])


def are_dates(days: tuple[float, ...], is_named_as_key: bool) -> bool:
    """One number in thirty of that size is a date by chance, and serial numbers can pass for a month's days."""
    return len(days) > 2 and not (is_named_as_key and days[0] // 100 == days[-1] // 100)

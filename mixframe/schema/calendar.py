"""The parts of a date, such as its weekday, on its own zone's clocks."""

import numpy as np

from mixframe.common.types import Array
from mixframe.schema.dates import days_in, on_clock, to_dates
from mixframe.schema.schema import Column

PERIODS = {"weekday": 7, "hour": 1, "month": 31, "day": 30, "year": 365}  # the days in which each part moves on
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
FIRST_WEEKDAY = 3  # 1970 began on a Thursday


def has_calendar(column: Column) -> bool:
    return column.type == "date" and str(column.unit).startswith("datetime")


def calendar_part(column: Column, cells: Array, part: str) -> Array:
    """Monday is 0, and January is 1. A missing cell, or a code such as 9999-12-31, has NaN."""
    is_date = ~np.isnan(cells) & ~np.isin(cells, column.codes)
    stamps = to_dates(np.floor(np.where(is_date, cells, 0)), str(column.unit), None, "datetime64[us]")
    stamps = stamps if column.clock else on_clock(stamps, column.zone)

    def count(unit: str, since: str | None = None) -> Array:
        whole = stamps.astype(f"M8[{unit}]")
        return (whole - stamps.astype(f"M8[{since}]") if since else whole).astype(np.int64).astype(float)

    parts = {
        "weekday": lambda: (count("D") + FIRST_WEEKDAY) % 7,
        "hour": lambda: count("h") % 24,
        "month": lambda: count("M") % 12 + 1,
        "day": lambda: count("D", "M") + 1,
        "year": lambda: count("Y") + 1970,
    }
    return np.where(is_date, parts[part](), np.nan)


def varying_parts(column: Column, cells: Array, parts: tuple[str, ...] = ("weekday", "hour", "month")) -> list[str]:
    """Those that these cells go through, and that their unit can show. A column that is no date has none."""
    if not has_calendar(column) or not len(cells := cells[~np.isnan(cells) & ~np.isin(cells, column.codes)]):
        return []
    unit = days_in(str(column.unit))
    span, cells = np.ptp(cells) * unit, cells[:: len(cells) // 1000 + 1]
    shown = [part for part in parts if unit <= 1 or part in ("month", "year")]
    return [part for part in shown if span > PERIODS[part] and np.ptp(calendar_part(column, cells, part)) > 0]

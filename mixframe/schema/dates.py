"""Dates and durations as counts of a unit. A date with a time zone is held as its instant in UTC."""

import datetime as dt
import re
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array

UNITS = {"Y": "years", "M": "months", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
DAYS = {"Y": 365.2425, "M": 30.436875, "D": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / 86400}  # in each unit of time
DAYS |= {"ms": DAYS["s"] / 1e3, "us": DAYS["s"] / 1e6, "ns": DAYS["s"] / 1e9}
CALENDAR = ("datetime64[Y]", "datetime64[M]", "datetime64[D]")  # units that begin at a zone's own midnight


def as_zone(name: str) -> dt.tzinfo | None:
    """The time zone of a name or of an offset, if there is one."""
    if offset := re.fullmatch(r"(?:UTC)?([+-](?:[01]\d|2[0-3]):[0-5]\d)", name):
        return dt.datetime.strptime(offset[1], "%z").tzinfo
    try:
        return dt.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def _offsets(dates: NDArray[Any], zone: str, are_local: bool) -> NDArray[Any]:
    """How far the zone's clocks are ahead of UTC."""
    info, (distinct, places) = as_zone(zone), np.unique(dates.astype("M8[s]"), return_inverse=True)
    moments = distinct.clip(np.datetime64("0001-01-03"), np.datetime64("9999-12-29")).tolist()
    aware = (t.replace(tzinfo=info) if are_local else t.replace(tzinfo=dt.UTC).astimezone(info) for t in moments)
    return np.array([t.utcoffset() for t in aware], "m8[s]")[places]


def coarsest_unit(dates: NDArray[Any], zone: str | None) -> str:
    """The longest unit of which every date is a whole number."""
    kind = "datetime64" if dates.dtype.kind == "M" else "timedelta64"
    for unit in (f"{kind}[{code}]" for code in list(UNITS)[0 if kind == "datetime64" else 2 :]):
        shifted = (
            part + _offsets(part, zone, False) if zone and unit in CALENDAR else part for part in (dates[:8], dates)
        )
        if all((part.astype(unit) == part).all() for part in shifted):
            break
    return unit


def in_ticks(unit: str, tick: str) -> str:
    """Dates or durations, as the unit's are, in ticks such as "us"."""
    return f"{unit.partition('[')[0]}[{tick}]"


def finest_unit(units: list[str]) -> str:
    return max(units, key=lambda unit: list(UNITS).index(np.datetime_data(unit)[0]))


def to_cells(dates: NDArray[Any], unit: str, zone: str | None) -> Array:
    """Counts of the unit. What is finer than it becomes a fraction."""
    dates = dates + _offsets(dates, zone, False) if zone and unit in CALENDAR else dates
    whole = dates.astype(unit)
    start, end = whole.astype(dates.dtype), (whole.astype(np.int64) + 1).astype(unit).astype(dates.dtype)
    fraction = (dates - start).astype(np.int64) / np.maximum((end - start).astype(np.int64), 1)
    return np.asarray(whole.astype(np.int64) + fraction)


def cell_range(unit: str, dtype: str) -> Array:
    """The first and last cells that `dtype` can hold, and Python can show. "time" holds a time of day."""
    if dtype == "time":
        return np.array([0, np.timedelta64(1, "D") / np.array(1, unit) - 1])
    if dtype.endswith("[ns]") or unit.endswith("[ns]"):
        ends = np.array([-9.19e18, 9.19e18]).astype(np.int64).astype(in_ticks(unit, "ns"))
    else:
        ends = np.array(["0002", "9999"], "M8[D]") if unit.startswith("date") else np.array([-(10**8), 10**8], "m8[D]")
    return ends.astype(unit).astype(float)


def to_dates(cells: Array, unit: str, zone: str | None, dtype: str | None = None) -> NDArray[Any]:
    """The nearest whole dates that `dtype` can hold."""
    dtype = dtype or unit
    dates: NDArray[Any] = np.rint(cells).clip(*cell_range(unit, dtype)).astype(np.int64).astype(unit)
    return (dates - _offsets(dates, zone, True) if zone and unit in CALENDAR else dates).astype(dtype)


def days_in(unit: str) -> float:
    """The mean length of a unit such as "datetime64[M]"."""
    return DAYS[np.datetime_data(unit)[0]]


def time_unit(unit: str, span: float) -> tuple[str, float]:
    """The name of a unit that suits a span of so many `unit`, and how many of those make one."""
    own = days_in(unit)
    code = next(code for code, days in DAYS.items() if abs(span) * own >= 3 * days or days == own)
    return UNITS[code], DAYS[code] / own

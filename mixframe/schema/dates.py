"""Dates and durations as counts of a unit. A date with a time zone is passed around as its instant in UTC.

Its cell is what some `clock` shows at that instant: that of a zone, or of UTC if it is None.
"""

import datetime as dt
import os
import re
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array, Mask

UNITS = {"Y": "years", "M": "months", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
DAYS = {"Y": 365.2425, "M": 30.436875, "D": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / 86400}  # in each unit of time
DAYS |= {"ms": DAYS["s"] / 1e3, "us": DAYS["s"] / 1e6, "ns": DAYS["s"] / 1e9}
CALENDAR = ("datetime64[Y]", "datetime64[M]", "datetime64[D]")  # units that begin at a zone's own midnight
DIGITS = "%Y%m%d"  # the form of dates that a table may hold as whole numbers
FIRST, LAST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31T23:59:59.999999")  # that Python can show


def as_zone(name: str) -> dt.tzinfo | None:
    """The time zone of a name or of an offset, if there is one."""
    if offset := re.fullmatch(r"(?:UTC)?([+-](?:[01]\d|2[0-3]):[0-5]\d)", name):
        return dt.datetime.strptime(offset[1], "%z").tzinfo
    try:
        return dt.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def zone_name(zone: dt.tzinfo | str | None) -> str | None:
    """The portable name of a zone of any library. One that has none becomes UTC, in which the instants are the same."""
    if zone is None:
        return None
    name = str(zone)
    if isinstance(zone, dt.tzinfo) and not hasattr(zone, "key") and (offset := zone.utcoffset(None)) is not None:
        name = str(dt.timezone(offset))
    elif file := re.fullmatch(r"tzfile\('(.+)'\)", name):  # dateutil knows only the file, which may be a link
        name = (os.path.realpath(file[1]) if file[1] == "/etc/localtime" else file[1]).rpartition("zoneinfo/")[2]
    return name if as_zone(name) else "UTC"


def _offsets(dates: NDArray[Any], zone: str, are_local: bool) -> NDArray[Any]:
    """How far the zone's clocks are ahead of UTC. A repeated or skipped local time has the offset before the change."""
    info, seconds = as_zone(zone), dates.astype("M8[s]")

    def asked(stamps: NDArray[Any]) -> NDArray[Any]:
        moments = stamps.astype("M8[s]").clip(np.datetime64("0001-01-03"), np.datetime64("9999-12-29")).tolist()
        aware = (t.replace(tzinfo=info) if are_local else t.replace(tzinfo=dt.UTC).astimezone(info) for t in moments)
        return np.array([t.utcoffset() // dt.timedelta(seconds=1) for t in aware], "m8[s]")

    # Python is slow, so it is asked about each day, and about single stamps only on a day when the clocks change.
    days, places = np.unique(seconds.astype("M8[D]").view(np.int64), return_inverse=True)
    start, end = asked(days.view("M8[D]")), asked((days + 1).view("M8[D]"))
    offsets, changes = start[places], (start != end)[places]
    offsets[changes] = asked(seconds[changes])
    return np.asarray(offsets)


def on_clock(instants: NDArray[Any], clock: str | None) -> NDArray[Any]:
    return instants + _offsets(instants, clock, False) if clock else instants


def are_repeats(instants: NDArray[Any], local: NDArray[Any], zone: str) -> Mask:
    """Whether the zone's clocks, having been put back, show each local time for the second time."""
    return np.asarray(local - _offsets(local, zone, True) != instants)


def keeps_local_time(instants: NDArray[Any], zone: str | None) -> bool:
    """Whether stamps are better counted on their zone's clocks, as daily ones at nine are, than on UTC's.

    They are unless that loses something: a longer step, or else the difference between the two passes of an hour.
    """
    if not zone or (info := as_zone(zone)) is None or info.utcoffset(None) is not None:
        return False
    local = on_clock(instants, zone)
    step, utc_step = (np.gcd.reduce(np.diff(each.astype(local.dtype)).view(np.int64)) for each in (local, instants))
    if step != utc_step:
        return bool(step > utc_step)
    return not are_repeats(instants, local, zone).any()


def coarsest_unit(dates: NDArray[Any], zone: str | None, is_local: bool) -> str:
    """The longest unit of which every date is a whole number."""
    kind = "datetime64" if dates.dtype.kind == "M" else "timedelta64"
    for unit in (f"{kind}[{code}]" for code in list(UNITS)[0 if kind == "datetime64" else 2 :]):
        shown = (on_clock(part, zone if is_local or unit in CALENDAR else None) for part in (dates[:8], dates))
        if all((part.astype(unit) == part).all() for part in shown):
            break
    return unit


def in_ticks(unit: str, tick: str) -> str:
    """Dates or durations, as the unit's are, in ticks such as "us"."""
    return f"{unit.partition('[')[0]}[{tick}]"


def finest_unit(units: list[str]) -> str:
    return max(units, key=lambda unit: list(UNITS).index(np.datetime_data(unit)[0]))


def to_cells(dates: NDArray[Any], unit: str, clock: str | None) -> Array:
    """Counts of the unit. What is finer than it becomes a fraction."""
    dates = on_clock(dates, clock)
    whole = dates.astype(unit)
    start, end = whole.astype(dates.dtype), (whole.astype(np.int64) + 1).astype(unit).astype(dates.dtype)
    fraction = (dates - start).astype(np.int64) / np.maximum((end - start).astype(np.int64), 1)
    return np.asarray(whole.astype(np.int64) + fraction)


def cell_range(unit: str, dtype: str, clock: str | None) -> tuple[int, int]:
    """The first and last cells that `dtype` can hold, and Python can show. "time" holds a time of day."""
    if dtype == "time":
        return 0, int(np.timedelta64(1, "D") // np.array(1, unit)) - 1
    if dtype.endswith("[ns]") or unit.endswith("[ns]"):
        room = 86400 * 10**9 if clock not in (None, "UTC") else 0  # for an offset, which would overflow
        last = int(np.array(2**63 - 1 - room, in_ticks(unit, "ns")).astype(unit).view(np.int64))
        return -last, last
    ends = np.array([FIRST, LAST]) if unit.startswith("date") else np.array([-(10**8), 10**8], "m8[D]")
    first, last = ends.astype(unit).view(np.int64).tolist()
    return first, last


def to_dates(cells: Array, unit: str, clock: str | None, dtype: str | None = None) -> NDArray[Any]:
    """The nearest whole dates that `dtype` can hold."""
    dtype = dtype or unit
    first, last = cell_range(unit, dtype, clock)
    # Floats round the ends of fine units, which are common codes, so those are put in as integers.
    is_first, is_last = cells <= first, cells >= last
    counts = np.rint(np.where(is_first | is_last, 0, cells)).astype(np.int64)
    dates: NDArray[Any] = np.select([is_first, is_last], [first, last], counts).astype(unit)
    return (dates - _offsets(dates, clock, True) if clock else dates).astype(dtype)


def days_in(unit: str) -> float:
    """The mean length of a unit such as "datetime64[M]"."""
    return DAYS[np.datetime_data(unit)[0]]


def time_unit(unit: str, span: float) -> tuple[str, float]:
    """The name of a unit that suits a span of so many `unit`, and how many of those make one."""
    own = days_in(unit)
    code = next(code for code, days in DAYS.items() if abs(span) * own >= 3 * days or days == own)
    return UNITS[code], DAYS[code] / own

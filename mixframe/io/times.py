"""Dates, times of day and durations, from text and back. Python's tables and the command line's files share this.

A form is a pattern of `strftime`, with a few more codes: %-d and the like have no leading zero, %3f is three decimals,
%:z is +01:00, %P is am or pm, %o is all the hours of a duration, and %D is its days as pandas writes them.
"""

import datetime as dt
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixframe.schema.dates import DIGITS

ISO, CLOCK, DURATION, MINUTES = "a date", "a time of day", "a duration", "hours and minutes"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_WHOLE = re.compile(r"(\d+)(\.0+)?")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?: ?([AP])M)?", re.I)
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")
_DATE_LIKE = re.compile(r"\w+[-/. ]\w+[-/., ]+\d+\b.*|\d{4} \w{3}|\w{3} \d{4}")
_DAYS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y %b", "%b %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_OWN_CODE = re.compile(r"%(?=[YHoP]|-[dmHIo]|\d?f|:z)([-:\d]?)(\w)")
_ISO_FORMS = {  # which `isoformat` writes several times as fast
    f"%Y-%m-%d{between}%H:%M{rest}{zone}": (between, precision)
    for between in "T "
    for rest, precision in {
        "": "minutes",
        ":%S": "seconds",
        ":%S.%3f": "milliseconds",
        ":%S.%6f": "microseconds",
    }.items()
    for zone in ("", "%:z")
}
_PROBED = 24  # the texts on which each way of reading is tried first


class Times(NamedTuple):
    """What some texts spell, with None for any that does not, by the first of the `forms`.

    forms: each way of reading that takes most cells, with the form that writes them back. A way is one of the four
        above, or a pattern of `strptime`.
    stray: the place of a text that does not fit, and what it should have been.
    doubt: the place of a text that another way reads differently, that way, and its value.
    """

    values: list[Any]
    forms: dict[str, str]
    stray: tuple[int, str] | None = None
    doubt: tuple[int, str, Any] | None = None

    @property
    def way(self) -> str:
        return next(iter(self.forms))

    @property
    def form(self) -> str:
        return self.forms[self.way]


def read_times(
    texts: Sequence[str], counts: ArrayLike = 1, patterns: Sequence[str] = (), fitted: str = "", insist: bool = False
) -> Times | None:
    """Distinct texts as dates, times or durations, if one way reads half of their cells, or if the caller insists.

    `counts` are the cells with each text. The user's `patterns` rule out guesses, if they read any. A model's `fitted`
    form settles whether the day or the month comes first, whether 09:30 is a duration, and whether 0 is a date.
    """
    counts = np.broadcast_to(counts, len(texts))
    if not (used := np.flatnonzero(counts).tolist()):
        return None
    ends = np.cumsum(counts)
    spread = used if len(used) <= _PROBED else ends.searchsorted(np.linspace(1, ends[-1], _PROBED)).tolist()
    probes = [texts[i] for i in spread]
    # A way that reads half of the cells is all but sure to read a quarter of the probes.
    ways = _likely(probes, patterns, fitted, insist, 1 if insist or len(used) <= _PROBED else _PROBED // 4)
    readings = {way: [_read(parse, text) for text in texts] for way, parse in ways.items()}
    taken = {way: counts @ np.array([x is not None for x in values]) for way, values in readings.items()}
    most = max(taken.values(), default=0)
    if 2 * most < ends[-1] and not insist:
        return None
    if not most:
        return Times([None] * len(texts), {ISO: ""}, (used[0], ISO))
    best, *others = (way for way in ways if taken[way] == most)
    values = readings[best]
    fullest = max((texts[i] for i in used if values[i] is not None), key=lambda text: (text.count(":"), len(text)))
    forms = {
        way: _as_written(_form(way, fullest), fitted, [(texts[i], readings[way][i]) for i in spread])
        for way in (best, *others)
    }
    strays = ((i, ISO if "%" in best else best) for i in used if values[i] is None)
    doubts = (
        (i, way, readings[way][i])
        for way in others
        if "%" in best and best not in patterns
        for i in used
        if readings[way][i] != values[i]
    )
    stray = next(strays, None) or _without_zone(values, texts)
    if "%y" in best and not (stray or fitted):
        stray = _of_another_century(values)
    return Times(values, forms, stray, next(doubts, None))


def plain_time(text: str) -> Any:
    """What one text spells with no guess: NumPy's instant, or a duration, which a time of day is too. Or else None."""
    if (date := _read(_iso, text)) is not None:
        return instant(date).astype("M8[us]")
    return _read(functools.partial(_duration, is_short=False), text)


def instant(date: Any) -> Any:
    """NumPy's, in UTC if it has a zone."""
    if hasattr(date, "asm8"):  # which keeps pandas' nanoseconds
        return date.asm8
    if getattr(date, "tzinfo", None):  # Python's own conversion fails in the years 1 and 9999
        return np.datetime64(date.replace(tzinfo=None)) - np.timedelta64(date.utcoffset())
    return np.datetime64(date)


def _likely(
    probes: list[str], patterns: Sequence[str], fitted: str, insist: bool, least: int
) -> dict[str, Callable[[str], Any]]:
    """The ways that read the most probes, if that is enough."""

    def best(ways: dict[str, Callable[[str], Any]]) -> dict[str, Callable[[str], Any]]:
        hits = {way: sum(_read(parse, text) is not None for text in probes) for way, parse in ways.items()}
        return {way: ways[way] for way in ways if hits[way] >= max(least, *hits.values())}

    if given := best({pattern: _patterned(pattern) for pattern in patterns}):
        return given
    ways: dict[str, Callable[[str], Any]] = {ISO: _any_iso if insist else _iso, CLOCK: _clock}
    ways |= {way: functools.partial(_duration, is_short=way == MINUTES) for way in (DURATION, MINUTES)}
    if fitted == DIGITS:
        ways[ISO] = _iso_or_zero
    if is_duration(fitted):
        del ways[CLOCK]
    if like := [text for text in probes if _DATE_LIKE.fullmatch(text) and not _ISO.fullmatch(text)]:
        order = fitted.replace("%-", "%")[:5]
        swapped = order[3:] + order[2:3] + order[:2] if order.startswith(("%d", "%m")) else ""
        guesses = (day + hour for day in _DAYS if day[:5] != swapped for hour in _HOURS)
        ways |= {guess: _patterned(guess) for guess in guesses if any(map(_shape(guess).fullmatch, like))}
    return best(ways)


@functools.cache
def _shape(pattern: str) -> re.Pattern[str]:
    """What its texts look like. `strptime` remembers only five patterns, so trying all of them is slow."""
    return re.compile(re.sub(r"%.", r"\\w+", pattern).replace(" ", r"\s+"))


def _read(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except (ValueError, OverflowError, re.error):
        return None


def _without_zone(values: list[Any], texts: Sequence[str]) -> tuple[int, str] | None:
    aware = {getattr(value, "tzinfo", None) is not None: i for i, value in enumerate(values) if value is not None}
    return (aware[False], f"in a time zone, as {texts[aware[True]]!r} is") if len(aware) > 1 else None


def _of_another_century(values: list[Any]) -> tuple[int, str] | None:
    """Two digits stand for 1969 to 2068. Years that are closest across that break, like 65 and 70, are split by it."""
    years = {value.year: i for i, value in enumerate(values) if value is not None}
    is_split = len(years) > 1 and min(years) + 100 - max(years) < np.diff(sorted(years)).max()
    return (years[max(years)], "a date whose century is clear") if is_split else None


def _patterned(pattern: str) -> Callable[[str], Any]:
    has_hours = any(code in pattern for code in ("%H", "%I", "%M", "%X", "%c"))
    has_days = any(code in pattern for code in ("%Y", "%y", "%d", "%j", "%m", "%b", "%B", "%x", "%c"))

    def parse(text: str) -> Any:
        moment = dt.datetime.strptime(text, pattern)
        return moment.time() if not has_days else moment if has_hours else moment.date()

    return parse


def _iso(text: str) -> dt.date | None:
    return _any_iso(text) if _ISO.fullmatch(text) else None


def _any_iso(text: str) -> dt.date:
    """Also in the forms that may be numbers or codes, such as 20240131."""
    text = whole[1] if (whole := _WHOLE.fullmatch(text)) else text
    return dt.datetime.fromisoformat(text.replace(" UTC", "Z")) if len(text) > 10 else dt.date.fromisoformat(text)


def _iso_or_zero(text: str) -> dt.date:
    """Among dates such as 20240131, zero is a placeholder. It stands for the first date of all."""
    return _any_iso(text) if text.strip("-0.") or "0" not in text else dt.date.min


def _clock(text: str) -> dt.time | None:
    if not (found := _CLOCK.fullmatch(text)) or (found[5] and int(found[1]) > 12):
        return None
    hour = int(found[1]) % 12 + 12 * (found[5] in "Pp") if found[5] else int(found[1])
    return dt.time(hour, int(found[2]), int(found[3] or 0), int((found[4] or "").ljust(6, "0")[:6]))


def _duration(text: str, is_short: bool) -> dt.timedelta | None:
    """Short ones, such as 59:10, are kept apart from the rest, since beside 1:02:03 they would be minutes."""
    if not (text and (found := _DURATION.fullmatch(text))) or is_short != (not found[1] and not found[5]):
        return None
    days, sign, hours, minutes, seconds = found.groups("0")
    rest = dt.timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return dt.timedelta(int(days)) + (-rest if sign == "-" else rest)


def _form(way: str, example: str) -> str:
    """That which writes all that an example has."""
    if "%" in way:
        return way
    if _WHOLE.fullmatch(example):
        return DIGITS
    if "day" in example:
        return "%D"
    if not (found := re.search(r"([T ]?)\d+:\d\d(:\d\d)?(\.\d+)?(.*)", example)):
        return "%Y-%m-%d" + " %H:%M:%S" * (len(example) > 10)
    between, seconds, decimals, rest = found.groups("")
    minutes = ":%M" + ":%S" * bool(seconds) + f".%{min(len(decimals) - 1, 9)}f" * bool(decimals)
    if way == ISO:
        zone = rest if rest in ("", "Z", " UTC") else "%z" if rest[-4:].isdigit() else "%:z"
        return f"%Y-%m-%d{between}%H{minutes}{zone}"
    if rest:
        return f"%I{minutes}{rest[:-2]}{'%P' if rest.islower() else '%p'}"
    return ("%H" if way == CLOCK else "%o") + minutes


def _as_written(form: str, fitted: str, examples: list[tuple[str, Any]]) -> str:
    """The fitted form, or this one with or without each leading zero: whichever gives back most of the texts."""
    choices = [(part, f"%-{part[1]}") if i % 2 else (part,) for i, part in enumerate(re.split("(%[dmHIo])", form))]
    forms = [*filter(None, [fitted]), *map("".join, itertools.product(*choices))]
    return max(forms, key=lambda each: sum(spell_time(x, each) == text for text, x in examples if x is not None))


def is_time_of_day(form: str | None) -> bool:
    return bool(re.match("%-?[HI]", form or ""))


def is_duration(form: str) -> bool:
    return bool(re.match("%-?[oD]", form))


def spell_time(value: Any, form: str) -> str:
    """A date, a time or a duration as text."""
    if isinstance(value, dt.datetime) and form in _ISO_FORMS:
        return value.isoformat(*_ISO_FORMS[form])
    if isinstance(value, dt.timedelta) and form == "%D":
        rest = value - dt.timedelta(value.days)
        return f"{value.days} days {'+' * (value.days < 0)}{spell_duration(rest)}" if rest else f"{value.days} days"
    sign, days = "", 0
    if isinstance(value, dt.timedelta):
        sign, days = "-" * (value.days < 0), abs(value).days
        value = dt.datetime.min + abs(value) % dt.timedelta(1)
    elif isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value)
    elif not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    elif value.tzinfo and form.endswith(("Z", " UTC")):
        value = value.astimezone(dt.UTC)

    def written(found: re.Match[str]) -> str:
        """Codes that the C library lacks, or writes differently on each system."""
        flag, code = found.groups()
        if code == "f":
            return f"{value.microsecond:06}000"[: int(flag or 6)]
        if code in "zP":
            return str(value.isoformat(timespec="hours")[13:] if flag else value.strftime("%p").lower())
        number = 24 * days + value.hour if code in "Ho" else int(value.strftime(f"%{code}"))
        return str(number).zfill(1 if flag else 4 if code == "Y" else 2)

    return sign + str(value.strftime(_OWN_CODE.sub(written, form)))


def spell_duration(span: dt.timedelta) -> str:
    """``26:30:00``, which pandas, DuckDB and spreadsheets all read."""
    hours, rest = divmod(abs(span), dt.timedelta(hours=1))
    return f"{'-' * (span.days < 0)}{hours:02}{str(rest)[1:]}"

"""Dates, times of day and durations, from text and back."""

import datetime as dt
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mixframe.type_inference.summaries import ISO_DATE

_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?: ?([AP])M)?", re.I)
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")
_DATE_LIKE = re.compile(r"\w+[-/. ]\w+[-/., ]+\d+\b.*")
_DAYS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_PROBED = 24  # the distinct texts on which each form is tried first


class Form(NamedTuple):
    """A way to write them. `parse` raises a ValueError for any other text. A guessed form has a `remark`."""

    noun: str
    parse: Callable[[str], Any]
    spell: Callable[[Any], str]
    pattern: str = ""
    remark: str = ""

    def read(self, text: str) -> Any:
        try:
            return self.parse(text)
        except (ValueError, OverflowError):
            return None


def likely_forms(texts: Sequence[str], patterns: Sequence[str]) -> list[Form]:
    """Those that read any of a few of the texts. The user's patterns, if they do, rule out guesses."""
    probes = texts[:: len(texts) // _PROBED + 1]

    def useful(forms: list[Form]) -> list[Form]:
        return [form for form in forms if any(form.read(text) is not None for text in probes)]

    if given := useful([_patterned(pattern) for pattern in patterns]):
        return given
    first = next(iter(probes), "")
    has_seconds = any(text.count(":") > 1 for text in probes)
    forms = [
        Form("a date", _iso, functools.partial(_spell_iso, between="T" if "T" in first[10:11] else " ")),
        Form("a time of day", _clock, functools.partial(_spell_clock, has_seconds=has_seconds)),
        Form("a duration", _duration, _spell_days if "day" in first else spell_duration),
    ]
    if not has_seconds and ":" in first:
        forms[2] = forms[2]._replace(remark="hours and minutes; write minutes and seconds as 0:MM:SS")
    if any(_DATE_LIKE.fullmatch(text) and not ISO_DATE.fullmatch(text) for text in probes):
        remark = "dates in the form {!r}; --date-format gives another"
        forms += [_patterned(day + hour)._replace(remark=remark.format(day + hour)) for day in _DAYS for hour in _HOURS]
    return useful(forms)


def _patterned(pattern: str) -> Form:
    has_hours = any(code in pattern for code in ("%H", "%I", "%M", "%X", "%c"))
    has_days = any(code in pattern for code in ("%Y", "%y", "%d", "%j", "%m", "%b", "%B", "%x", "%c"))

    def parse(text: str) -> Any:
        try:
            moment = dt.datetime.strptime(text, pattern)
        except re.error:
            raise ValueError(pattern) from None
        return moment.time() if not has_days else moment if has_hours else moment.date()

    return Form("a date", parse, lambda value: value.strftime(pattern), pattern)


def _iso(text: str) -> dt.date:
    if not (found := ISO_DATE.fullmatch(text)):
        raise ValueError(text)
    return dt.datetime.fromisoformat(text.replace(" UTC", "Z")) if found[1] else dt.date.fromisoformat(text)


def _clock(text: str) -> dt.time:
    if not (found := _CLOCK.fullmatch(text)) or (found[5] and int(found[1]) > 12):
        raise ValueError(text)
    hour = int(found[1]) % 12 + 12 * (found[5] in "Pp") if found[5] else int(found[1])
    return dt.time(hour, int(found[2]), int(found[3] or 0), int((found[4] or "").ljust(6, "0")[:6]))


def _duration(text: str) -> dt.timedelta:
    if not (text and (found := _DURATION.fullmatch(text))):
        raise ValueError(text)
    days, sign, hours, minutes, seconds = found.groups("0")
    rest = dt.timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return dt.timedelta(int(days)) + (-rest if sign == "-" else rest)


def spell_duration(span: dt.timedelta) -> str:
    """``26:30:00``, which pandas, DuckDB and spreadsheets all read."""
    hours, rest = divmod(abs(span), dt.timedelta(hours=1))
    return f"{'-' * (span.days < 0)}{hours:02}{str(rest)[1:]}"


def _spell_days(span: dt.timedelta) -> str:
    rest = span - dt.timedelta(span.days)
    return f"{span.days} days {'+' * (span.days < 0)}{spell_duration(rest)}" if rest else f"{span.days} days"


def _spell_iso(value: dt.date, between: str) -> str:
    return str(value).replace(" ", between)


def _spell_clock(value: dt.time | dt.timedelta, has_seconds: bool) -> str:
    text = spell_duration(value) if isinstance(value, dt.timedelta) else str(value)
    return text if has_seconds else text.removesuffix(":00")

"""The days of the week on which a date never falls."""

from dataclasses import dataclass

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.io.text import printable
from mixframe.rules.chance import CONTRAST, allowed
from mixframe.rules.rule import Rule
from mixframe.schema.calendar import WEEKDAYS, calendar_part, has_calendar
from mixframe.schema.schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class Weekdays(Rule):
    place: int
    never: tuple[int, ...]

    def __post_init__(self) -> None:
        if not (has_calendar(self.schema[self.place]) and {*self.never} < {*range(7)} and self.never):
            raise ValueError("A rule of weekdays needs a date, and some of the days.")

    @property
    def places(self) -> tuple[int, ...]:
        return (self.place,)

    @property
    def kind(self) -> str:
        return "calendar"

    def verdicts(self, cells: Array) -> tuple[Mask, Mask]:
        days = calendar_part(self.schema[self.place], cells[self.place], "weekday")
        return ~np.isnan(days), np.isin(days, self.never)

    @property
    def text(self) -> str:
        return f"weekday({self.name(self.place)}) != {', '.join(WEEKDAYS[day] for day in self.never)}"

    @property
    def words(self) -> str:
        is_few = len(self.never) <= 3
        days = " or ".join(name for day, name in enumerate(WEEKDAYS) if (day in self.never) == is_few)
        return f"{printable(self.columns[0])} is {'never' if is_few else 'always'} a {days}"


def learn_weekdays(schema: Schema, cells: Array, j: int) -> Weekdays | None:
    days = calendar_part(schema[j], cells[j], "weekday")
    counts = np.bincount(days[~np.isnan(days)].astype(np.intp), minlength=7)
    most = max(counts.mean() / CONTRAST, allowed(counts.max()))
    never = np.flatnonzero(counts <= most).tolist()
    return Weekdays(schema, j, tuple(never)) if 0 < len(never) < 7 else None

"""A second view of a table: the hours, weekdays and months of its dates, beside the columns that follow them.

It has mixtures of its own, since components that are spent on the calendar would blur every other relation.
"""

from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.rules.rule import plain_values
from mixframe.schema.calendar import WEEKDAYS, calendar_part, has_calendar, varying_parts
from mixframe.schema.dates import days_in
from mixframe.schema.schema import Column, Schema

MONTHS = tuple("January February March April May June July August September October November December".split())  # noqa: SIM905
LEVELS = {"weekday": WEEKDAYS, "hour": tuple(f"{hour}:00" for hour in range(24)), "month": MONTHS}
WIDTH = 3  # the columns that a part gets: its level, which may stand alone, and a point on a circle, near the next
YEAR = 365
SHOWN_DATES = 2
CHANCE = 1e-3  # that a table which has no calendar is given one
WEAKEST = 0.01  # the chi-square, for each row, of a dependence that is worth a view


@dataclass(frozen=True)
class Part:
    """The weekday, hour or month of the date in a column."""

    place: int
    name: str

    def levels(self, schema: Schema, X: Array) -> Array:
        """Places among its `LEVELS`."""
        return calendar_part(schema[self.place], X[:, self.place], self.name) - (self.name == "month")


@dataclass(frozen=True, eq=False)
class Calendar:
    """The view has the table's columns at the `places`, and then those of each of the `parts`."""

    schema: Schema
    places: tuple[int, ...]
    parts: tuple[Part, ...]

    def __post_init__(self) -> None:
        own = {*self.places}
        is_sound = self.parts and len(own) == len(self.places) and own <= {*range(len(self.schema))}
        if not (is_sound and all(p.place in own and p.name in LEVELS for p in self.parts)):
            raise ValueError("A calendar needs some of its table's columns, and parts of those.")
        if not all(has_calendar(self.schema[part.place]) for part in self.parts):
            raise ValueError("Only a date has a calendar.")

    @property
    def inner(self) -> Schema:
        """The view's columns."""
        columns = [replace(self.schema[j], name=None) for j in self.places]
        for part in self.parts:
            columns += [Column("category", levels=LEVELS[part.name]), Column(), Column()]
        return Schema(tuple(columns))

    @property
    def owners(self) -> Labels:
        """The table's column from which each of the view's comes."""
        return np.array([*self.places, *(part.place for part in self.parts for _ in range(WIDTH))], np.intp)

    def cells(self, X: Array) -> Array:
        columns = [X[:, self.places]]
        for part in self.parts:
            angles = (levels := part.levels(self.schema, X)) * (2 * np.pi / len(LEVELS[part.name]))
            columns += [levels, np.cos(angles).round(9), np.sin(angles).round(9)]
        return np.ascontiguousarray(np.column_stack(columns))

    def words(self, row: Array) -> str:
        """Such as "at is Sunday, 3:00", for the first dates that a row has."""
        found: dict[int, list[str]] = {}
        for part in self.parts:
            if not np.isnan(level := part.levels(self.schema, row[None])[0]):
                found.setdefault(part.place, []).append(LEVELS[part.name][int(level)])
        said = [f"{self.schema.titles[j]} is {', '.join(levels)}" for j, levels in found.items()]
        return " and ".join(said[:SHOWN_DATES])

    def reordered(self, columns: Labels) -> "Calendar":
        now = np.argsort(columns).tolist()
        parts = tuple(replace(part, place=now[part.place]) for part in self.parts)
        return Calendar(self.schema.take(columns.tolist()), tuple(now[j] for j in self.places), parts)


def find_calendar(schema: Schema, X: Array) -> Calendar | None:
    """The parts that the rows do not spread evenly over, or that some column follows; and those columns."""
    parts = [Part(j, name) for j, column in enumerate(schema) for name in varying_parts(column, X[:, j])]
    # In less than a year a month only repeats the date, and the next one would look unheard of.
    parts = [part for part in parts if part.name != "month" or _days(schema[part.place], X[:, part.place]) > YEAR]
    if not parts:
        return None
    groups = {j: _groups(column, X[:, j]) for j, column in enumerate(schema) if not has_calendar(column)}
    level, kept, places = CHANCE / len(parts) / len(schema), [], set()
    for part in parts:
        levels = part.levels(schema, X)
        followers = [j for j, own in groups.items() if _are_related(levels, own, level)]
        if followers or _is_uneven(part, schema[part.place], X[~np.isnan(levels), part.place], level):
            kept.append(part)
            places |= {part.place, *followers}
    return Calendar(schema, tuple(sorted(places)), tuple(kept)) if kept else None


def _days(column: Column, cells: Array) -> float:
    dates = plain_values(column, cells)
    return float(np.nanmax(dates) - np.nanmin(dates)) * days_in(str(column.unit))


def _is_uneven(part: Part, column: Column, dates: Array, level: float) -> bool:
    """Beside dates that are spread evenly over the same span, which may have more of some months than of others."""
    even = np.random.default_rng(0).uniform(dates.min(), dates.max() + 1, len(dates))
    return _are_related(calendar_part(column, np.r_[dates, even], part.name), np.repeat([0.0, 1.0], len(dates)), level)


def _groups(column: Column, cells: Array) -> Array:
    """A category's levels, or a number's quarters. A tie at a quartile is a group of its own."""
    if column.levels:
        return np.where(np.isnan(cells), np.nan, np.searchsorted(column.cells, cells))
    quartiles = np.nanquantile(cells, [0.25, 0.5, 0.75], method="lower")
    return np.where(np.isnan(cells), np.nan, np.sign(cells[:, None] - quartiles).sum(axis=1) + len(quartiles))


def _are_related(first: Array, second: Array, level: float) -> bool:
    """By Pearson's test, and by enough to matter."""
    from scipy import special

    if not (seen := ~np.isnan(first + second)).any():
        return False
    rows, columns = first[seen].astype(np.intp), second[seen].astype(np.intp)
    width = columns.max() + 1
    table = np.bincount(rows * width + columns, minlength=(rows.max() + 1) * width).reshape(-1, width)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chi_square, dof = ((table - expected) ** 2 / expected).sum(), (len(table) - 1) * (table.shape[1] - 1)
    return bool(chi_square - dof > WEAKEST * table.sum() and special.chdtrc(dof, chi_square) < level)

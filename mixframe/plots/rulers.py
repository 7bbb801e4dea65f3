"""How a column of any type lies along an axis.

Its `marks` are its point masses: a category's levels, or a number's atoms. The `rest` is a number's other values,
which are drawn as a density along a line.
"""

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.types import Array, Labels, Mask
from mixframe.io.text import value_text
from mixframe.plots.style import PLAIN_TEXT
from mixframe.schema.dates import as_zone, days_in, time_unit
from mixframe.schema.schema import Column

if TYPE_CHECKING:
    from matplotlib.axis import Axis

Window = tuple[float, float]

ATOM_WIDTH = 0.07  # of the window, for an atom's bars or strip
MOST_STRIPS = 12  # whole numbers with more values than this get contours


@dataclass(frozen=True, eq=False)
class Ruler:
    """Column j of a model. The `window` holds what is shown of the rest, in cells; a category has none."""

    j: int
    column: Column
    marks: Array
    window: Window | None = None
    is_listed: bool = False  # whether every whole number in the window is a mark
    places: Labels | None = None  # each level's place along the axis, if they are not in their own order
    choice: str = ""  # which levels the marks are, if they are not all

    @property
    def has_rest(self) -> bool:
        return self.window is not None and not self.is_listed

    @property
    def span(self) -> Window:
        return self.window or (-0.5, len(self.marks) - 0.5)

    @property
    def step(self) -> float:
        return self.column.step

    @property
    def value_count(self) -> float:
        """About how many values the window holds."""
        return (self.span[1] - self.span[0]) / self.step if self.step else np.inf

    def snapped(self, cells: Array) -> Array:
        """The nearest values that the column can have."""
        origin = self.column.origin
        return origin + self.step * np.rint((cells - origin) / self.step) if self.step else cells

    def listed(self) -> "Ruler":
        """With a mark at every value, if there are few."""
        if self.window is None or self.value_count > MOST_STRIPS:
            return self
        values = self.snapped(np.linspace(*self.window, 4 * MOST_STRIPS))
        return replace(self, marks=np.union1d(self.marks, values[self._in_window(values)]), is_listed=True)

    def _in_window(self, cells: Array) -> Mask:
        return (self.span[0] <= cells) & (cells <= self.span[1])

    def in_rest(self, cells: Array) -> Mask:
        return ~np.isin(cells, self.marks) & ~np.isnan(cells) & self.has_rest

    def is_far(self, cells: Array) -> Mask:
        """Whether each number lies outside the window."""
        return ~self._in_window(cells) & (self.window is not None)

    def shows(self, cells: Array) -> Mask:
        return np.isin(cells, self.marks) | (self._in_window(cells) & self.has_rest)

    @functools.cached_property
    def _slot(self) -> float:
        """The room for one mark, in cells."""
        if self.window is None:
            return 1.0
        return self.step if self.is_listed else max(ATOM_WIDTH * (self.window[1] - self.window[0]), self.step)

    @functools.cached_property
    def _positions(self) -> Array:
        """Where the marks are drawn, in cells. An atom beyond the window, such as -999, sits just outside it."""
        if self.window is None:
            return np.array(range(len(self.marks)) if self.places is None else self.places, dtype=float)
        (low, high), room = self.window, 1.5 * self._slot
        below, above = self.marks < low, self.marks > high
        positions = np.where(above, high + room * above.cumsum(), self.marks)
        return np.where(below, low - room * below[::-1].cumsum()[::-1], positions)

    @property
    def is_calendar(self) -> bool:
        return self.window is not None and (self.column.unit or "").startswith("datetime")

    @functools.cached_property
    def _affine(self) -> tuple[float, float]:
        """Dates go to Matplotlib's days, and durations to a unit that suits their range."""
        if self.window is None or not self.column.unit:
            return 0.0, 1.0
        if not self.is_calendar:
            return 0.0, 1 / time_unit(self.column.unit, max(map(abs, self.window)))[1]
        from matplotlib.dates import date2num

        return float(date2num(np.datetime64(0, "D"))), days_in(self.column.unit)  # type: ignore[no-untyped-call]

    def along(self, cells: ArrayLike) -> Array:
        """The positions on the axis of points of the line."""
        return np.asarray(self._affine[0] + self._affine[1] * np.asarray(cells, dtype=float))

    @property
    def positions(self) -> Array:
        """The positions on the axis of the marks."""
        return self.along(self._positions)

    @property
    def slot(self) -> float:
        return self._slot * self._affine[1]

    def jittered(self, cells: Array, prominent: Array, rng: np.random.Generator) -> Array:
        """The positions of cells that are shown, jittered to tell ties apart, and most at the `prominent` marks."""
        is_mark, cells = np.isin(cells, prominent), cells.copy()
        cells[is_mark] = self._positions[np.searchsorted(self.marks, cells[is_mark])]
        widths = np.where(is_mark, 0.4 * self._slot, 0.7 * self.step)
        return self.along(cells + widths * rng.uniform(-0.5, 0.5, len(cells)))

    @property
    def limits(self) -> Window:
        ends = self.along(np.r_[self.span, self._positions - 0.55 * self._slot, self._positions + 0.55 * self._slot])
        return float(ends.min()), float(ends.max())

    @property
    def title(self) -> str:
        name = self.column.name or f"x{self.j}"
        if self.choice:
            return f"{name} ({self.choice})"
        if self.window and self.column.unit and not self.is_calendar:
            return f"{name} ({time_unit(self.column.unit, max(map(abs, self.window)))[0]})"
        return name

    def set_ticks(self, axis: "Axis", inches: float) -> None:
        """Set the ticks of an axis of about this length."""
        from matplotlib import dates, ticker

        count = int(np.clip(1.3 * inches + 1.5, 4, 8))
        names = [value_text(self.column, mark) for mark in self.marks]
        if self.window is None:
            self._name_ticks(axis, self.positions, names, inches)
        elif self.is_calendar:
            zone = as_zone(self.column.zone) if self.column.zone and not self.column.clock else None
            calendar = dates.AutoDateLocator(zone, minticks=2, maxticks=count)  # type: ignore[no-untyped-call]
            axis.set_major_locator(calendar)
            axis.set_major_formatter(dates.ConciseDateFormatter(calendar, zone))  # type: ignore[no-untyped-call]
        else:
            whole = self.step >= 1 and self._affine[1] == 1
            axis.set_major_locator(locator := ticker.MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole))
            if (far := self.is_far(self.marks)).any():
                low, high = self.along(self.window)
                ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
                labels = [*(f"{tick:z.10g}" for tick in ticks), *np.compress(far, names)]
                self._name_ticks(axis, np.r_[ticks, self.positions[far]], labels, np.inf)

    @staticmethod
    def _name_ticks(axis: "Axis", places: Array, labels: list[str], inches: float) -> None:
        points = 72 * inches / len(labels)  # the room for each label
        style: dict[str, Any] = {"fontsize": float(np.clip(0.9 * points, 4, 9))}
        if axis.axis_name == "x" and 5.5 * max(map(len, labels)) > points:  # type: ignore[attr-defined]
            rotation, alignment = (90, "center_baseline") if points < 14 else (35, "top")
            style |= {"rotation": rotation, "ha": "right", "va": alignment, "rotation_mode": "anchor"}
        axis.set_ticks(places, labels, **style, **PLAIN_TEXT)

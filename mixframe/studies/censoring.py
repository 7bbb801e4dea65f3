"""Which cells are censored, by a column's limits or by a column of flags."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixframe.common.arguments import check_number
from mixframe.common.types import Array, Labels
from mixframe.io.tables import Table
from mixframe.schema.schema import OPEN
from mixframe.studies.inputs import Source


@dataclass(frozen=True, eq=False)
class Censoring:
    """Of the model's column j. A cell at a limit, or past it, says only that the value is that limit or beyond."""

    j: int
    low: float = -OPEN
    high: float = OPEN
    flags: Source | None = None

    def apply(self, cells: Array, table: Table, rows: Labels) -> Array:
        """Move the column's cells to their limits, and give their sides: -1 for at most, 1 for at least, or else 0."""
        sides, seen = np.zeros(len(cells)), ~np.isnan(cells)
        if self.flags:
            sides[seen] = self.flags.cells(table, rows[seen])
            for i in np.flatnonzero((sides != 0) & (abs(sides) != 1))[:1]:
                raise ValueError(
                    f"The flag {self.flags.title!r} is {sides[i]:g} at row {rows[i]}. It must be true or 1 where the "
                    "value is at least the cell, as for a time that is still running; -1 where it is at most that; "
                    "and otherwise false or 0."
                )
        for side, limit in ((-1, self.low), (1, self.high)):
            beyond = side * cells >= side * limit - 2.0**-23 * abs(limit)  # a limit may have been through float32
            cells[beyond], sides[beyond] = limit, side
        return sides


def is_flag(request: Any) -> bool:
    """Whether it names a column, and is no pair of limits."""
    return isinstance(request, str | int | np.integer)


def as_limits(key: Any, request: Any) -> tuple[float, float]:
    argument = f"censored[{key!r}]"
    if np.ndim(request) != 1 or len(request) != 2:
        raise ValueError(
            f"{argument} must be (low, high), with None for no limit, or a column of flags; got {request!r}."
        )
    low, high = (
        side * OPEN if limit in (None, side * math.inf) else check_number(argument, limit, -math.inf)
        for side, limit in zip((-1, 1), request, strict=True)
    )
    if low >= high:
        raise ValueError(f"{argument} must have its lower limit first; got {request!r}.")
    return low, high

"""Cells and figures, as text for people."""

import math

import numpy as np

from mixframe.io.writing import as_objects, column_objects
from mixframe.schema.dates import days_in, time_unit, to_dates
from mixframe.schema.schema import Column

LONGEST_LEVEL = 24


def value_text(column: Column, cell: float) -> str:
    """A level, an atom or a date, short enough for a label."""
    if column.levels:
        level = column.levels[int(np.searchsorted(column.cells, cell))]
        if column.scalar.startswith("time"):
            level = column_objects(column, np.array([cell]))[0]
        text = f"{level:.7g}" if isinstance(level, float) else printable(str(level)).removesuffix("T00:00:00")
        return text if len(text) <= LONGEST_LEVEL else text[: LONGEST_LEVEL - 3] + "..."
    if not column.unit:
        return f"{cell:z.{15 if cell == round(cell) else 6}g}"
    if column.unit.startswith("timedelta"):
        name, size = time_unit(column.unit, cell)
        return f"{cell / size:z.4g} {name}"
    if column.zone and days_in(column.unit) < 1:
        [moment] = as_objects(to_dates(np.array([cell]), column.unit, column.clock, "datetime64[us]"), column.zone)
        return str(moment.isoformat(" ", "seconds"))
    [date] = to_dates(np.array([cell]), column.unit, None)
    return str(date.astype("M8[m]") if column.unit.endswith("[h]") else date).replace("T", " ")


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0095 else f"{share:z.0%}"


def spread_text(column: Column, mean: float, sd: float) -> str:
    if not (column.unit and math.isfinite(mean)):
        return mean_and_sd_text(mean, sd)
    name, size = time_unit(column.unit, sd)
    return f"{value_text(column, mean)} ({sd / size:.3g} {name})"


def mean_and_sd_text(mean: float, sd: float, layout: str = "{} ({})", digits: int = 3) -> str:
    """The deviation to so many digits, and the mean to the same place."""
    if math.isnan(mean):
        return "no mean"
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        return layout.format(f"{mean:.4g}", f"{sd:.{digits}g}")
    place = math.floor(math.log10(sd)) + 1 - digits
    if -6 <= place <= 6:
        return layout.format(f"{mean:z.{max(-place, 0)}f}", f"{sd:.{max(-place, 0)}f}")
    needed = math.floor(math.log10(max(abs(mean), sd))) - place + 1
    return layout.format(f"{mean:.{min(needed, 15)}g}", f"{sd:.{digits}g}")


def printable(name: str) -> str:
    return name if name.isprintable() and name else repr(name)

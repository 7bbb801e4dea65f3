"""A model in words and as a table."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mixframe.model.block import Block
from mixframe.model.typed import TypedBlocks
from mixframe.table.dates import UNITS, to_dates
from mixframe.table.schema import Column
from mixframe.table.types import Array
from mixframe.table.writing import as_objects, column_values

WIDTH = 120
LONGEST_LEVEL = 24
DAYS = {"Y": 365.2425, "M": 30.436875, "D": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / 86400}  # in each unit of time
DAYS |= {"ms": DAYS["s"] / 1e3, "us": DAYS["s"] / 1e6, "ns": DAYS["s"] / 1e9}


def headline(model: TypedBlocks) -> str:
    """Such as "3 (gaussian x categorical) over mass, sex"."""
    counts = Counter[str]()
    for block in model.blocks:
        family = _family(block)
        counts["warped " * bool(block.view.warp) + (f"({family})" if " x " in family else family)] += block.count
    if names := model.schema.names:
        columns = ", ".join(map(printable, names[:6])) + (f" and {model.d - 6} more" if model.d > 6 else "")
    else:
        columns = f"{model.d} column{'s' * (model.d > 1)}"
    return f"{' + '.join(f'{count} {label}' for label, count in counts.items())} over {columns}"


def table(model: TypedBlocks) -> str:
    """One line for each component. Columns that do not fit the width continue below."""
    columns = [
        ["component", *map(str, range(model.n_components))],
        ["family", *(_family(block) for block in model.blocks for _ in range(block.count))],
        ["weight", *(f"{w:.3g}" if w < 1e-3 else f"{w:.3f}" for w in model.weights)],
    ]
    means, deviations = model.rest_spreads()
    for j, title in enumerate(model.schema.titles):
        columns.append([printable(title), *_described(model, j, means[:, j], deviations[:, j])])
    text = grid(list(zip(*columns, strict=True)), 0, 1)
    varying = [column for column in model.schema if not column.is_constant]
    notes = {
        "Numbers are mean (standard deviation).": any(not column.levels for column in varying),
        "A category has its likeliest level.": any(column.levels for column in varying),
        'A column with atoms has its likeliest, and "else" is for the values at none.': any(c.atoms for c in varying),
    }
    return "\n".join([text, *(note for note, applies in notes.items() if applies)])


def value_text(column: Column, cell: float) -> str:
    """A level, an atom or a date, short enough for a label."""
    if column.levels:
        level = column.levels[int(np.searchsorted(column.cells, cell))]
        if column.scalar.startswith("time"):
            level = as_objects(column_values(column, np.array([cell])), None)[0]
        text = f"{level:.7g}" if isinstance(level, float) else printable(str(level)).removesuffix("T00:00:00")
        return text if len(text) <= LONGEST_LEVEL else text[: LONGEST_LEVEL - 3] + "..."
    if not column.unit:
        return f"{cell:z.{15 if cell == round(cell) else 6}g}"
    if column.unit.startswith("timedelta"):
        name, size = time_unit(column.unit, cell)
        return f"{cell / size:z.4g} {name}"
    if column.zone and days_in(column.unit) < 1:
        [moment] = as_objects(to_dates(np.array([cell]), column.unit, column.zone), column.zone)
        return str(moment.isoformat(" ", "seconds"))
    [date] = to_dates(np.array([cell]), column.unit, None)
    return str(date.astype("M8[m]") if column.unit.endswith("[h]") else date).replace("T", " ")


def days_in(unit: str) -> float:
    """The mean length of a unit such as "datetime64[M]"."""
    return DAYS[np.datetime_data(unit)[0]]


def time_unit(unit: str, span: float) -> tuple[str, float]:
    """The name of a unit that suits a span of so many `unit`, and how many of those make one."""
    own = days_in(unit)
    code = next(code for code, days in DAYS.items() if abs(span) * own >= 3 * days or days == own)
    return UNITS[code], DAYS[code] / own


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0095 else f"{share:z.0%}"


def _family(block: Block) -> str:
    """A product goes by its factors."""
    return " x ".join(dict.fromkeys(_family(factor) for factor, _ in block.factors)) or block.family.title


def _described(model: TypedBlocks, j: int, means: Array, deviations: Array) -> list[str]:
    """Column j in each component."""
    column = model.schema[j]
    values = column.marks
    if len(values) == 1 and (column.levels or column.is_constant):
        return [value_text(column, values[0])] * model.n_components
    if not len(values):
        return [spread_text(column, mean, sd) for mean, sd in zip(means, deviations, strict=True)]
    likeliest = [f"{value_text(column, values[p.argmax()])}: {percent(p.max())}" for p in model.level_probabilities(j)]
    if column.levels or column.is_constant:
        return likeliest
    return [
        f"{atom}, else {spread_text(column, *rest)}" for atom, *rest in zip(likeliest, means, deviations, strict=True)
    ]


def spread_text(column: Column, mean: float, sd: float) -> str:
    if not (column.unit and math.isfinite(mean)):
        return estimate(mean, sd)
    name, size = time_unit(column.unit, sd)
    return f"{value_text(column, mean)} ({sd / size:.3g} {name})"


def grid(rows: Sequence[Sequence[str]], labels: int, stub: int) -> str:
    """Rows of cells as aligned text. The first `labels` columns are flush left.

    Those that do not fit the width continue below, after the first `stub` again.
    """
    columns = [
        [(cell.ljust if j < labels else cell.rjust)(max(map(len, cells))) for cell in cells]
        for j, cells in enumerate(zip(*rows, strict=True))
    ]
    panels = [columns[: stub + 1]]
    for cells in columns[stub + 1 :]:
        if sum(len(part[0]) + 2 for part in [*panels[-1], cells]) > WIDTH + 2:
            panels.append(columns[:stub])
        panels[-1].append(cells)
    return "\n\n".join("\n".join("  ".join(line).rstrip() for line in zip(*panel, strict=True)) for panel in panels)


def estimate(mean: float, sd: float, layout: str = "{} ({})", digits: int = 3) -> str:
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

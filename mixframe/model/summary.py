"""A model in words and as a table."""

import math
from collections.abc import Sequence

import numpy as np

from mixframe.table.types import Array, Names

WIDTH = 120


def column_list(d: int, names: Names) -> str:
    if not names:
        return f"{d} column{'s' * (d > 1)}"
    return ", ".join(map(_printable, names[:6])) + (f" and {d - 6} more" if d > 6 else "")


def table(families: Sequence[str], weights: Array, means: Array, covariances: Array, names: Names) -> str:
    """One line for each component. Columns that do not fit the width continue below."""
    deviations = np.sqrt(covariances.diagonal(0, 1, 2))
    numbers = _column("component", [str(k) for k in range(len(weights))])
    panels = [
        [
            numbers,
            _column("family", families),
            _column("weight", [f"{w:.3g}" if w < 1e-3 else f"{w:.3f}" for w in weights]),
        ]
    ]
    for j in range(means.shape[1]):
        title = _printable(names[j]) if names else f"x{j}"
        column = _column(title, [_estimate(mean, sd) for mean, sd in zip(means[:, j], deviations[:, j], strict=True)])
        if sum(len(part[0]) + 2 for part in [*panels[-1], column]) > WIDTH:
            panels.append([numbers])
        panels[-1].append(column)
    text = "\n\n".join("\n".join("  ".join(line) for line in zip(*panel, strict=True)) for panel in panels)
    return f"{text}\nCells are mean (standard deviation)."


def _column(title: str, cells: Sequence[str]) -> list[str]:
    width = max(map(len, [title, *cells]))
    return [cell.rjust(width) for cell in [title, *cells]]


def _estimate(mean: float, sd: float) -> str:
    """The deviation to three digits, and the mean to the same place."""
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        return f"{mean:.4g} ({sd:.3g})"
    place = math.floor(math.log10(sd)) - 2
    if -6 <= place <= 6:
        return f"{mean:z.{max(-place, 0)}f} ({sd:.{max(-place, 0)}f})"
    digits = math.floor(math.log10(max(abs(mean), sd))) - place + 1
    return f"{mean:.{min(digits, 15)}g} ({sd:.3g})"


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)

"""The oddest rows as a grid, in which the cells to blame are shaded."""

import math
import textwrap
from typing import TYPE_CHECKING

from mixframe.anomalies.report import Report, in_words
from mixframe.plots.style import PLAIN_TEXT, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DARKEST = 12  # a cell whose p-value has this many zeros gets the full colour
WIDTH = 24  # characters of a cell's text
CELL_INCHES = 1.7, 0.5


def draw_report(given: "Axes | None", report: Report) -> "Axes":
    """The columns are those with a cell to blame, in the order in which they first appear."""
    names = list(dict.fromkeys(cell.name for row in report for cell in row.cells))
    ax: Axes = given or new_axes(figsize=(2.5 + CELL_INCHES[0] * len(names), 1 + CELL_INCHES[1] * len(report)))
    for i, row in enumerate(report):
        for cell in row.cells:
            j, depth = names.index(cell.name), min(-math.log10(cell.p_value + 1e-300) / DARKEST, 1)
            ax.bar(j, 0.92, 0.97, i - 0.46, color="C3", alpha=0.08 + 0.5 * depth, linewidth=0)
            value, usual = (textwrap.shorten(t, WIDTH, placeholder="...") for t in (in_words(cell.value), cell.range))
            note = "breaks a rule" if cell.is_only_of_a_rule else f"usually {usual}"
            ax.text(j, i, value, ha="center", va="bottom", weight="bold", **PLAIN_TEXT)
            ax.text(j, i + 0.08, note, ha="center", va="top", size="x-small", **PLAIN_TEXT)
    ax.set_xticks(range(len(names)), names, **PLAIN_TEXT)
    ax.set_yticks(range(len(report)), [f"row {row.row}, p = {row.p_value:.2g}" for row in report])
    ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(report) - 0.5, -0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    return ax

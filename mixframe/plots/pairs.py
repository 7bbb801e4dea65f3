"""Two columns: contours where both run along a line, strips where one is at a mark, and tiles where both are."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixframe.common.types import Array
from mixframe.io.text import percent
from mixframe.model.profile import PROMINENT
from mixframe.plots.geometry import Scene, Side, highest_mean
from mixframe.plots.rulers import Ruler
from mixframe.plots.style import INK, POINTS, WASH, rows_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 5000  # in a scatter; more rows are sampled
MOST_FIGURES = 5  # tiles carry their probabilities if neither column has more marks than this
FULL = 0.92  # the share of its slot that the widest strip or tile takes
FAINT = 0.01  # a strip ends where it is this much thinner than the widest
STRIPS = "#f3c98b"  # of atoms, which lie over contours


def draw_pair(
    ax: "Axes", scene: Scene, rulers: Sequence[Ruler], cells: Array, masses: Array, brief: bool = False
) -> list[Any]:
    """Returns the legend's entries; if `brief`, in words that hold for any pair."""
    from matplotlib.patches import Patch

    across, up = rulers = [ruler.listed() for ruler in rulers]
    cells, key = cells[~np.isnan(cells).any(axis=1)], list[Any]()
    shown = cells[across.shows(cells[:, 0]) & up.shows(cells[:, 1])]
    label = "rows" if brief else rows_label(len(cells), len(shown))
    prominent_marks = [ruler.marks[scene.prominent(ruler)] for ruler in rulers]
    if across.has_rest and up.has_rest:
        key += _draw_contours(ax, scene, rulers, masses, brief)
    for marked, other, fill in ((across, up, ax.fill_betweenx), (up, across, ax.fill_between)):
        if scene.prominent(marked).any() and other.has_rest:
            _draw_strips(fill, scene, marked, other, brief)
    if all(map(len, prominent_marks)):
        _draw_tiles(ax, scene, rulers, cells, STRIPS if across.has_rest or up.has_rest else WASH)
    if not (across.has_rest and up.has_rest):
        meaning = "area is probability"
        if brief:
            meaning = "a strip shows shape only" if across.has_rest or up.has_rest else f"a tile's {meaning}"
        key.append(Patch(facecolor=WASH, edgecolor=INK, linewidth=0.5, label=f"model ({meaning})"))
    if any(ruler.has_rest and len(marks) for ruler, marks in zip(rulers, prominent_marks, strict=True)):
        key.append(Patch(facecolor=STRIPS, edgecolor=INK, linewidth=0.5, label="model, at an atom"))
    if len(cells) and (across.has_rest or up.has_rest):
        key.append(_draw_rows(ax, rulers, prominent_marks, shown, label, brief))
    elif len(cells):
        key.append(Patch(fill=False, edgecolor=POINTS, label="rows' share" if brief else label))
    return key


def _draw_contours(ax: "Axes", scene: Scene, rulers: Sequence[Ruler], masses: Array, brief: bool) -> list[Any]:
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    axes, heights, found = scene.surface(rulers, masses)
    if not len(found):
        return []
    (x, y), (levels, enclosed) = (ruler.along(cells) for ruler, cells in zip(rulers, axes, strict=True)), found.T
    shades = colormaps["Blues"](np.linspace(0.12, 0.5, len(levels)))
    ax.contourf(x, y, heights.T, [*levels, max(heights.max(), levels[-1]) + 1], colors=shades)
    ax.contour(x, y, heights.T, levels, colors=INK, linewidths=0.8, linestyles="solid", zorder=4)
    whole = "the mass off the atoms" if any(len(ruler.marks) for ruler in rulers) and not brief else "the mass"
    if brief and len(levels) == len(masses) and rulers[0].step and rulers[1].step:
        enclosed = np.sort(masses)[::-1]  # Whole numbers overshoot a little, and differently in each panel.
    return [
        Patch(facecolor=shade, edgecolor=INK, linewidth=0.8, label=f"{100 * mass:.4g}% of {whole}")
        for shade, mass in zip(shades[::-1], enclosed[::-1], strict=True)
    ]


def _draw_strips(fill: Any, scene: Scene, marked: Ruler, other: Ruler, brief: bool) -> None:
    """At each mark, the other column's density as a width. All have one scale, so that areas are probabilities.

    A `brief` panel is too small for that, so each level's strip fills its slot. The diagonal has the probabilities.
    """
    (_, cells), heights = scene.heights([Side(marked, True), Side(other, False)])
    prominent = scene.prominent(marked)
    positions, heights = marked.positions[prominent], heights[prominent]
    if len(cells) < 2:
        return
    # The scale ignores a spike, which would leave all else too thin to see.
    widest = np.array([[highest_mean(cells, own, 100) or math.ulp(0)] for own in heights])
    if marked.has_rest or not brief:
        widest = widest.max(keepdims=True)
    halves = FULL * marked.slot / 2 * (np.minimum(heights, widest) / widest)
    if marked.has_rest:  # The strip of an improbable atom stays narrow.
        halves *= min(1, np.trapezoid(heights.sum(axis=0), cells) / (other.step or 1) / PROMINENT)
    colour = STRIPS if marked.has_rest else WASH
    style = {"facecolor": colour, "edgecolor": INK, "linewidth": 0.4, "zorder": 4.5 if marked.has_rest else 2}
    for position, half in zip(positions, halves, strict=True):
        fill(other.along(cells), position - half, position + half, where=half > FAINT * FULL * marked.slot / 2, **style)


def _draw_tiles(ax: "Axes", scene: Scene, rulers: Sequence[Ruler], cells: Array, colour: str) -> None:
    """Each pair of marks has a tile whose area is its probability, and an outline for its share of the rows."""
    from matplotlib.collections import PolyCollection

    (across, up), probabilities = rulers, scene.heights([Side(ruler, True) for ruler in rulers])[1]
    shares = (cells[:, :1] == across.marks).T @ (cells[:, 1:] == up.marks).astype(float) / max(len(cells), 1)
    centres = np.stack(np.meshgrid(across.positions, up.positions, indexing="ij"), axis=-1).reshape(-1, 1, 2)
    corners = FULL / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [across.slot, up.slot]
    has_rest = across.has_rest or up.has_rest
    prominent = np.outer(scene.prominent(across), scene.prominent(up)).ravel()
    largest = max(probabilities.max(), shares.max(), 0.25 if has_rest else 1e-300)
    for areas, face, edge in ((probabilities, colour, "none"), (shares, "none", POINTS)):
        tiles = (centres + corners * np.sqrt(areas / largest).reshape(-1, 1, 1))[(areas.ravel() > 0) & prominent]
        ax.add_collection(PolyCollection(list(tiles), facecolors=face, edgecolors=edge, linewidths=0.8, zorder=6))
    if not has_rest and max(probabilities.shape) <= MOST_FIGURES:
        for (x, y), probability in zip(centres[:, 0], probabilities.ravel(), strict=True):
            if probability > 0.2 * largest:  # A smaller tile has no room.
                ax.text(x, y, percent(float(probability)), ha="center", va="center", color=INK, fontsize=7, zorder=7)


def _draw_rows(
    ax: "Axes", rulers: Sequence[Ruler], prominent_marks: list[Array], cells: Array, label: str, brief: bool
) -> Any:
    """A scatter of the rows that no tile stands for."""
    from matplotlib.lines import Line2D

    rng = np.random.default_rng(0)
    cells = cells[~(np.isin(cells[:, 0], prominent_marks[0]) & np.isin(cells[:, 1], prominent_marks[1]))]
    if len(cells) > MOST_POINTS:
        cells = rng.choice(cells, MOST_POINTS, replace=False)
        label = label if brief else f"{MOST_POINTS:,} of {label}"
    size = float(np.clip((1200 if brief else 2500) / (len(cells) + 1), 1, 8))
    x, y = (rulers[i].jittered(cells[:, i], prominent_marks[i], rng) for i in (0, 1))
    alpha = 0.6 if len(cells) < 1000 else 0.4
    ax.scatter(x, y, s=size, color=POINTS, alpha=alpha, linewidths=0, zorder=3)
    return Line2D([], [], linestyle="", marker=".", color=POINTS, label=label)

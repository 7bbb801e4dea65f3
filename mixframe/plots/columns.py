"""One column: bars for its levels or atoms, and a curve over a histogram for the rest."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.io.text import percent, value_text
from mixframe.plots.geometry import MOST_SINGLES, Scene, Side, bin_edges, grouped, highest_mean
from mixframe.plots.rulers import Ruler
from mixframe.plots.style import BARS, COMPONENTS, INK, PLAIN_TEXT, rows_label
from mixframe.schema.dates import UNITS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HEADROOM = 1.25  # the height of the axes, as a multiple of the tallest thing in them
TALLEST_SPIKE = 2.5  # a spike is cut off at this multiple of the tallest bin of a coarse histogram
TALLEST_ATOM = 2  # an atom among whole numbers gets its own scale if it is this many times as likely as any other


def height_label(ruler: Ruler) -> str:
    unit = ruler.column.unit and UNITS[np.datetime_data(ruler.column.unit)[0]]
    if not ruler.has_rest:
        return "probability"
    if unit and ruler.step:
        return f"probability per {unit[:-1] if ruler.step == 1 else f'{ruler.step:g} {unit}'}"
    return "probability of each value" if ruler.step else "density" + (f" per {unit[:-1]}" if unit else "")


def draw_column(
    ax: "Axes", scene: Scene, ruler: Ruler, values: Array, components: bool, bins: Any, scaled: bool = True
) -> list[Any]:
    """Returns the legend's entries. The heights get an axis only if `scaled`."""
    values, top = values[~np.isnan(values)], 0.0
    label = rows_label(len(values), int(ruler.shows(values).sum()))
    if ruler.has_rest:
        top = max(_draw_histogram(ax, scene, ruler, values, bins, label), _draw_curves(ax, scene, ruler, components))
    if len(ruler.marks):
        top = _draw_marks(ax, scene, ruler, values, components, label, top, scaled)
    ax.set_ylim(0, HEADROOM * top or 1)
    if not scaled:
        ax.set_yticks([])
    key: dict[str, Any] = {}
    for handle, text in zip(*ax.get_legend_handles_labels(), strict=True):
        key.setdefault(text, handle)
    return sorted(key.values(), key=lambda handle: handle.get_label() != label)


def _draw_histogram(ax: "Axes", scene: Scene, ruler: Ruler, values: Array, bins: Any, label: str) -> float:
    """A histogram, scaled by the number of all the rows so that the curve can match it. Returns its height."""
    if not len(inside := values[ruler.in_rest(values) & ruler.shows(values)]):
        return 0.0
    edges = bin_edges(inside, ruler, scene.bounds(ruler)) if bins is None else bins
    counts, edges = np.histogram(inside, edges, ruler.span)
    room = np.diff(edges)
    if ruler.step:  # how many values of the rest each bin holds
        room = np.diff(np.ceil((edges - ruler.column.origin) / ruler.step)) - np.histogram(ruler.marks, edges)[0]
    heights = counts / np.where(room > 0, room, 1) / len(values)
    ax.stairs(heights, ruler.along(edges), fill=True, color=BARS, label=label)
    return float(heights.max())


def _draw_curves(ax: "Axes", scene: Scene, ruler: Ruler, components: bool) -> float:
    """The density and its weighted components. Returns the height that shows them."""
    [cells], curves = scene.heights([Side(ruler, False)], by_component=True)
    x, total, weights = ruler.along(cells), curves.sum(axis=1), scene.model.weights
    is_dotted = ruler.value_count <= MOST_SINGLES and scene.is_exact([ruler.j])
    style: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linewidth": 1} if is_dotted else {"linewidth": 1.8}
    ax.plot(x, total, color=INK, label="model", zorder=3, **style)
    labels = _component_labels(weights)
    if len(weights) > len(COMPONENTS) and len(x):
        curves, modes = grouped(curves)
        sizes, shares = np.bincount(modes).tolist(), np.bincount(modes, weights)
        labels = [f"{n} component{'s' * (n != 1)} ({share:.0%})" for n, share in zip(sizes, shares, strict=True)]
    for k, label in enumerate(labels if components and 1 < len(labels) <= len(COMPONENTS) else ()):
        ax.plot(x, curves[:, k], color=COMPONENTS[k], linewidth=1.1, linestyle="--", label=label, zorder=2)
    # A density may soar at a bound or towards an atom, which would flatten all the rest.
    clear = abs(cells[:, None] - np.r_[scene.bounds(ruler), ruler.marks]).min(axis=1) > 0.01 * np.ptp(ruler.span)
    top = float(total[clear | is_dotted].max(initial=0))
    return top if is_dotted or len(x) < 2 else min(top, TALLEST_SPIKE * highest_mean(x, total))


def _component_labels(weights: Array) -> list[str]:
    return [f"component {k} ({weight:.0%})" for k, weight in enumerate(weights)]


def _draw_marks(
    ax: "Axes", scene: Scene, ruler: Ruler, values: Array, components: bool, label: str, top: float, scaled: bool
) -> float:
    """Bars of probability, the rows' on the left. Returns the height that shows them and a rest of height `top`."""
    from matplotlib.transforms import Affine2D

    parts = scene.heights([Side(ruler, True)], by_component=True)[1]
    totals, shares = parts.sum(axis=1), (values[:, None] == ruler.marks).sum(axis=0) / max(len(values), 1)
    tallest = float(max(totals.max(), shares.max()))
    is_apart = top > 0 and tallest > 0 and (not ruler.step or tallest > TALLEST_ATOM * top)
    # Atoms that hold little stay short, so that they do not look like most of the column.
    scale = top / max(tallest, 0.25) if is_apart else 1.0
    width = (0.25 if ruler.has_rest and ruler.value_count > MOST_SINGLES else 0.4) * ruler.slot
    style: dict[str, Any] = {"width": width, "transform": Affine2D().scale(1, scale) + ax.transData, "zorder": 5}
    x = ruler.positions + width / 2 * bool(len(values))
    if len(values):
        ax.bar(x - width, shares, color="0.65" if ruler.has_rest else BARS, label=label, **style)
    if components and 1 < parts.shape[1] <= len(COMPONENTS):
        for k, name in enumerate(_component_labels(scene.model.weights)):
            ax.bar(x, parts[:, k], bottom=parts[:, :k].sum(axis=1), color=COMPONENTS[k], label=name, **style)
    else:
        ax.bar(x, totals, color=INK, label="model", **style)
    if ruler.has_rest:
        _name_atoms(ax, ruler, scene.prominent(ruler), totals, scale * np.maximum(totals, shares))
    if is_apart and scaled:
        own = ax.secondary_yaxis("right", functions=(lambda y: np.divide(y, scale), lambda p: np.multiply(p, scale)))
        own.set_ylabel("probability of an atom (bars)")
    return max(top, scale * tallest)


def _name_atoms(ax: "Axes", ruler: Ruler, named: Mask, probabilities: Array, heights: Array) -> None:
    """The likeliest first, and none so near another that they would overlap."""
    (low, high), taken = ruler.limits, list[float]()
    for i in np.argsort(-probabilities):
        place = (ruler.positions[i] - low) / (high - low)
        if named[i] and all(abs(place - other) > 0.25 for other in taken):
            taken.append(place)
            text = f"{percent(probabilities[i])} at {value_text(ruler.column, ruler.marks[i])}"
            side = "left" if place < 0.15 else "right" if place > 0.85 else "center"
            style: dict[str, Any] = {"ha": side, "fontsize": "small", "color": INK, "zorder": 6, **PLAIN_TEXT}
            style["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
            ax.annotate(text, (ruler.positions[i], heights[i]), (0, 3), textcoords="offset points", **style)

"""Pictures of sub-populations: their profile, and the criteria by which their number is chosen."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mixframe.common.arguments import check_choice, check_count
from mixframe.common.types import Array
from mixframe.io.text import percent, spread_text
from mixframe.model.profile import SHOWN_LEVELS, Profile, Statistic
from mixframe.plots.style import (
    BARS,
    COMPONENTS,
    INK,
    LEGEND,
    PLAIN_TEXT,
    POINTS,
    label_axes,
    label_series,
    new_axes,
    pyplot,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mixframe.estimators import Bootstrap, Selection

MARKERS = "osD^v<>PX*"
CURVES = 6  # the families that have a colour and a name; the rest are grey
LINE_INCHES = 0.36


def selection(table: "Selection", criterion: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """A criterion against the number of components, with a curve for each family. The lowest point is ringed."""
    if not hasattr(table, "families"):
        raise ValueError(f"table must be what `mixframe.select` returns; got {type(table).__name__}.")
    criterion = criterion or table.criterion
    check_choice("criterion", criterion, ("bic", "icl", "aic"))
    records = sorted(table.records(), key=lambda record: round(record[criterion], 4))
    axes: Axes = ax or new_axes()
    shown: list[float] = []
    for place, family in enumerate(dict.fromkeys(record["family"] for record in records)):
        own = {record["n_components"]: record[criterion] for record in records if record["family"] == family}
        style: dict[str, Any] = {"color": BARS, "linewidth": 0.8, "zorder": 1}
        if place < CURVES:
            style = {"color": (INK, *COMPONENTS)[place], "marker": MARKERS[place], "markersize": 4, "label": family}
            shown += own.values()
        axes.plot(table.counts, [own.get(count, np.nan) for count in table.counts], **style)
    axes.plot(records[0]["n_components"], records[0][criterion], "o", markersize=13, fillstyle="none", color=INK)
    margin = 0.05 * np.ptp(shown) + 1
    axes.set_ylim(min(shown) - margin, max(shown) + margin)  # the grey curves may lie far above
    label_series(axes, "components", f"{criterion.upper()} (lower is better)", legend=True)
    return axes


def profile(model: Any, n: int = 12) -> "Axes":
    """The components in the n most informative columns: means in the table's standard deviations, and probabilities.

    From a `Bootstrap`, each point has its 95% interval. Returns the axes of the upper panel.
    """
    errors, found = None, model
    if hasattr(model, "stability"):
        errors, found = model, model.profile
    elif hasattr(model, "profile"):
        found = model.profile()
    if not isinstance(found, Profile):
        raise ValueError(f"model must be a fitted mixture, a Model, a Profile or a Bootstrap; got {model!r:.80}.")
    lines = [line for j in found.order[: check_count("n", n)] for line in found.lines(j, SHOWN_LEVELS)]
    panels = [own for kind in ("mean", "probability") if (own := [line for line in lines if line.kind == kind])]
    if not panels:
        raise ValueError("Every column of the model is constant, so there is nothing to draw.")
    heights = [len(own) + 1 for own in panels]
    size = 8, 0.5 * len(panels) + LINE_INCHES * sum(heights) * max(1, len(found.components) / 6) + 0.6
    figure, grid = pyplot().subplots(len(panels), layout="constrained", figsize=size, height_ratios=heights)
    axes: list[Axes] = list(np.ravel(grid))
    for ax, own in zip(axes, panels, strict=True):
        _draw_panel(ax, found, own, errors)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, **LEGEND)
    return axes[0]


def _draw_panel(ax: "Axes", found: Profile, lines: list[Statistic], errors: "Bootstrap | None") -> None:
    are_means, places = lines[0].kind == "mean", np.arange(len(lines))
    overall = np.array([line.of(found.overall) for line in lines])
    centres, units = 0 * overall, 0 * overall + 1
    names = [f"{found.name(line.j)}: {found.label(line)}" for line in lines]
    if are_means:
        centres, units = overall, np.array([line.with_spread(found.overall)[1] for line in lines])
        pairs = zip(lines, centres[:, 0], units[:, 0], strict=True)
        names = [
            f"{found.name(line.j)}: {found.label(line).removesuffix('mean')}{spread_text(found.schema[line.j], *pair)}"
            for line, *pair in pairs
        ]
        # Where tails are too heavy for a standard deviation, the unit is the range of the means.
        ranges = np.array([[np.ptp(line.of(found.traits)) or 1] for line in lines])
        units = np.where(np.isfinite(units) & (units > 0), units, ranges)

    def scaled(values: list[Array]) -> Array:
        return np.asarray((np.array(values) - centres) / units)

    values, count = scaled([line.of(found.traits) for line in lines]), len(found.components)
    ends = [scaled([errors.ends(line)[side] for line in lines]) for side in (0, 1)] if errors else []
    ax.vlines((overall - centres)[:, 0], places - 0.45, places + 0.45, color=POINTS, linewidth=1, label="all")
    for k, (number, weight) in enumerate(zip(found.components, found.traits.weights, strict=True)):
        heights, colour = places + 0.7 * ((k + 0.5) / count - 0.5), COMPONENTS[k % len(COMPONENTS)]
        label, marker = f"{number} ({percent(weight)})", MARKERS[(k + k // len(MARKERS)) % len(MARKERS)]
        ax.plot(values[:, k], heights, marker, color=colour, markersize=5, label=label, clip_on=False)
        if ends:
            ax.hlines(heights, ends[0][:, k], ends[1][:, k], color=colour, linewidth=1)
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="0.96", linewidth=0, zorder=0)
    ax.set_yticks(places, names, **PLAIN_TEXT)
    ax.set_ylim(len(lines) - 0.5, -0.5)
    if not are_means:
        ax.set_xlim(-0.02, 1.02)
    ax.tick_params(axis="y", length=0)
    label_axes(ax, "mean, in standard deviations from that of all" if are_means else "probability", "")

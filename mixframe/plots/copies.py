"""The four panels in which a synthetic copy is set beside its table."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixframe.plots.style import BARS, INK, PLAIN_TEXT, POINTS, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mixframe.estimators.comparison import Comparison, Distance

MOST_BARS, LONGEST_LABEL = 12, 36


def _bars(ax: "Axes", distances: "list[Distance]", title: str) -> None:
    shown = distances[:MOST_BARS]
    places, labels = range(len(shown)), [", ".join(each.columns)[:LONGEST_LABEL] for each in shown]
    ax.barh(places, [each.distance for each in shown], color=INK, height=0.6, label="the copy")
    ax.plot([each.chance for each in shown], places, "|", color="C1", markersize=12, mew=2, label="by chance")
    ax.set_yticks(places, labels, **PLAIN_TEXT)
    ax.set(title=title, xlabel="share of rows out of place", ylim=(max(len(shown), 1) - 0.5, -0.5))


def _histograms(ax: "Axes", samples: tuple[Any, Any], title: str, label: str) -> None:
    edges = np.histogram_bin_edges(np.concatenate(samples), 30).tolist()
    ax.hist(samples[1], edges, density=True, color=BARS, edgecolor=POINTS, histtype="stepfilled", label="real rows")
    ax.hist(samples[0], edges, density=True, color=INK, histtype="step", linewidth=1.8, label="the copy")
    ax.set(title=title, xlabel=label, yticks=[])


def draw_comparison(found: "Comparison") -> NDArray[Any]:
    axes: NDArray[Any] = new_axes(nrows=2, ncols=2, figsize=(11, 7))
    _bars(axes[0, 0], found.columns, "Columns, worst first")
    _bars(axes[0, 1], found.pairs, "Pairs, worst first")
    _histograms(axes[1, 0], found.suspicions, f"Detector: AUC {found.auc:.2f}", "chance of being synthetic")
    _histograms(axes[1, 1], found.gaps, f"Nearness: {found.nearness:.2f}", "distance to the table's nearest row")
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[:, 0]:  # below the panel, where it hides no bar
        ax.legend(fontsize="small", edgecolor="none", loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    return axes

"""The colours, labels and legends that the pictures share. The model is blue, and the rows are grey."""

from typing import TYPE_CHECKING, Any

from mixframe.common.views import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, WASH, BARS, POINTS = "#17406d", "#a9cbe6", "0.82", "0.35"
COMPONENTS = ("C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "C0", "k")  # more than these are drawn in groups
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name is text, even with a $ in it
LEGEND: dict[str, Any] = {"fontsize": "small", "edgecolor": "none", "framealpha": 0.8}


def pyplot() -> Any:
    """Matplotlib's pyplot, or an error that says how to get it."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need Matplotlib, which the `plot` extra brings: pip install matplotlib") from error
    return pyplot


def new_axes(**options: Any) -> Any:
    """Those of a new figure, with the options of `pyplot.subplots`."""
    return pyplot().subplots(layout="constrained", **options)[1]


def label_axes(ax: "Axes", across: str, up: str) -> None:
    ax.set_xlabel(across, **PLAIN_TEXT)
    ax.set_ylabel(up, **PLAIN_TEXT)
    ax.spines[["top", "right"]].set_visible(False)


def label_series(ax: "Axes", across: str, up: str, legend: bool) -> None:
    """For curves of a score against a count."""
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    label_axes(ax, across, up)
    if legend:
        for text in ax.legend(**LEGEND).get_texts():
            text.set(**PLAIN_TEXT)


def rows_label(rows: int, shown: int) -> str:
    return counted(rows, "row") + (f" ({rows - shown:,} off the plot)" if shown < rows else "")

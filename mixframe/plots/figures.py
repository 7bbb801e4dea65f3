"""The public pictures: their arguments, axes and legends."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.common.checks import column_indices
from mixframe.common.types import Array
from mixframe.io.reading import read_cells
from mixframe.model.model import Model
from mixframe.plots.columns import draw_column, height_label
from mixframe.plots.copies import draw_comparison
from mixframe.plots.geometry import Scene
from mixframe.plots.oddities import draw_report
from mixframe.plots.pairs import draw_pair
from mixframe.plots.rulers import Ruler, Window
from mixframe.plots.style import COMPONENTS, LEGEND, label_axes, label_series, new_axes, pyplot
from mixframe.transforms.encoding import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MASSES = (0.5, 0.8, 0.95)
MOST_COLUMNS = 10  # of a corner plot, unless they are asked for
CORNER_LEVELS = 12  # as many as a small panel can label
PANEL_LEVELS = 6  # as many as a panel of the usual size has room for


def density(
    model: Any,
    X: Any = None,
    column: int | str | None = None,
    *,
    components: bool = True,
    bins: int | ArrayLike | None = None,
    limits: Sequence[Any] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One column over its rows, with its weighted components: a curve for numbers, and bars for levels and atoms.

    More than ten components are summed by the mode at which they peak. Without `limits`, long tails are cut off,
    and the legend counts the rows that lie beyond.
    """
    scene = _scene(model)
    [j] = _chosen(scene.model, None if column is None else [column], 1)
    values = _cells(scene.model, X, [j])[:, 0]
    ruler = scene.ruler(j, values, limits=None if limits is None else _limits(scene.model, j, limits))
    ax = ax or new_axes()
    key = draw_column(ax, scene, ruler, values, components, bins)
    _set_ticks(ax, ruler)
    label_axes(ax, ruler.title, height_label(ruler))
    ax.legend(handles=key, **LEGEND)
    return ax


def contours(
    model: Any,
    X: Any = None,
    columns: Sequence[int | str] | None = None,
    *,
    masses: ArrayLike = MASSES,
    limits: Sequence[Sequence[Any] | None] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The smallest regions of two columns that hold these shares of the mass, over the rows.

    A level or an atom gets a strip along the other column, and a pair of them gets a tile.
    """
    scene, shares = _scene(model), _shares(masses)
    pair = _chosen(scene.model, columns, 2)
    cells = _cells(scene.model, X, pair)
    if limits is not None and len(limits) != 2:
        raise ValueError(f"limits must be two pairs of (low, high); got {limits!r}.")
    ends = (None, None) if limits is None else limits
    windows = [None if each is None else _limits(scene.model, j, each) for j, each in zip(pair, ends, strict=True)]
    rulers = [
        scene.ruler(j, x, shares.max(), window, beside=pair)
        for j, x, window in zip(pair, cells.T, windows, strict=True)
    ]
    ax = ax or new_axes()
    key = draw_pair(ax, scene, rulers, cells, shares)
    _set_ticks(ax, *rulers)
    label_axes(ax, *(ruler.title for ruler in rulers))
    ax.legend(handles=key, **LEGEND)
    return ax


def corner(
    model: Any,
    X: Any = None,
    columns: Sequence[int | str] | None = None,
    *,
    masses: ArrayLike = MASSES,
    components: bool = True,
    figure: "Figure | None" = None,
) -> NDArray[Any]:
    """Each column on the diagonal and each pair below it. Returns the square array of axes.

    Without `columns` it draws those that vary, up to the first ten.
    """
    scene, shares = _scene(model), _shares(masses)
    chosen = _varying(scene.model) if columns is None else _chosen(scene.model, columns)
    cells, size = _cells(scene.model, X, chosen), len(chosen)
    rulers = [
        scene.ruler(j, x, shares.max(), most=CORNER_LEVELS, beside=chosen) for j, x in zip(chosen, cells.T, strict=True)
    ]
    widths = [1 if each.has_rest else max(1, len(each.marks) / PANEL_LEVELS) for each in map(Ruler.listed, rulers)]
    heights = [1, *widths[1:]]  # The first row has only a diagonal panel.
    figure = figure or pyplot().figure(figsize=(1.9 * sum(widths) + 1.2, 1.8 * sum(heights) + 1), layout="constrained")
    axes = figure.subplots(size, size, sharex="col", squeeze=False, width_ratios=widths, height_ratios=heights)
    key: dict[str, Any] = {}
    # More components than colours are grouped differently in each column, so one legend could not name them.
    components &= scene.model.n_components <= len(COMPONENTS)
    for (row, col), ax in np.ndenumerate(axes):
        if col > row:
            ax.set_visible(False)
            continue
        if col == row:
            entries = draw_column(ax, scene, rulers[col], cells[:, col], components, None, scaled=False)
            key |= {each.get_label(): each for each in entries if each.get_label().startswith("component")}
            _set_ticks(ax, rulers[col], stretch=1.2)
        else:
            entries = draw_pair(ax, scene, [rulers[col], rulers[row]], cells[:, [col, row]], shares, brief=True)
            key |= {each.get_label(): each for each in entries}
            _set_ticks(ax, rulers[col], rulers[row], stretch=1.2)
            ax.tick_params(labelleft=col == 0)
        label_axes(ax, rulers[col].title if row == size - 1 else "", rulers[row].title if col == 0 < row else "")
    figure.align_labels()
    if size > 1:
        handles = [key[label] for label in sorted(key)]
        figure.legend(handles=handles, loc="upper right", frameon=False, fontsize=min(6 + size, 14))
    return np.asarray(axes)


def history(fit: Any, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The objective at each iteration, from a fitted Mixture or GaussianMixture, an `api.Fit`, or the numbers."""
    numbers = getattr(fit, "history_", getattr(fit, "history", fit))
    if np.ndim(numbers) != 1:
        raise ValueError(f"history takes a fitted Mixture or GaussianMixture; this {type(fit).__name__} has none.")
    ax = ax or new_axes()
    ax.plot(np.arange(len(numbers)) + 1, numbers, marker="." if len(numbers) <= 60 else "", label=label)
    label_series(ax, "iteration", "objective per row", legend=label is not None)
    return ax


def oddest(model: Any, X: Any, n: int = 10, *, ax: "Axes | None" = None) -> "Axes":
    """The n oddest rows of X, with the value and the usual range of each cell to blame. Darker is odder."""
    if not (report := _scene(model).model.explain(X, n)):
        raise ValueError("X has no row with a value in it.")
    return draw_report(ax, report)


def comparison(found: Any) -> NDArray[Any]:
    """What `mixframe.compare` found: the worst columns and pairs, the detector's scores and the rows' nearness."""
    if not hasattr(found, "suspicions"):
        raise ValueError(f"comparison takes the result of mixframe.compare; got {type(found).__name__}.")
    return draw_comparison(found)


def _set_ticks(ax: "Axes", *rulers: Ruler, stretch: float = 1.0) -> None:
    """Set the limits and ticks, across and then up. The layout will multiply the axes' size by about `stretch`."""
    sizes = stretch * np.array(ax.bbox.size) / ax.figure.dpi
    for ruler, axis, name, inches in zip(rulers, (ax.xaxis, ax.yaxis), ("xlim", "ylim"), sizes, strict=False):
        ruler.set_ticks(axis, inches)
        ax.set(**{name: ruler.limits})


def _scene(model: Any) -> Scene:
    found = getattr(model, "model_", model)
    if not isinstance(found, Model):
        raise ValueError(f"model must be a Model or a fitted estimator; got {type(model).__name__} with no fit.")
    return Scene(found)


def _chosen(model: Model, columns: Any, count: int | None = None) -> list[int]:
    indices = list(range(model.d)) if columns is None else column_indices("columns", columns, model.d, model.columns)
    if not indices or len(indices) != (count or len(indices)):
        names = ", ".join(model.columns) if model.columns else f"0 to {model.d - 1}"
        raise ValueError(f"Choose {count or 'some'} of the model's columns ({names}); got {len(indices)}.")
    return list(indices)


def varying_columns(model: Model) -> list[int]:
    """Those that are worth drawing; all, if none varies."""
    return [j for j, column in enumerate(model.schema) if len(listed(column)) != 1] or list(range(model.d))


def _varying(model: Model) -> list[int]:
    chosen = varying_columns(model)
    if len(chosen) > MOST_COLUMNS:
        warnings.warn(
            f"Drawing the first {MOST_COLUMNS} of {len(chosen)} columns; `columns` chooses others.", stacklevel=3
        )
    return chosen[:MOST_COLUMNS]


def _cells(model: Model, X: Any, chosen: list[int]) -> Array:
    """The chosen columns of a user's table, (n, len(chosen))."""
    if X is None:
        return np.empty((0, len(chosen)))
    present = list(X if isinstance(X, Mapping) else getattr(X, "column_names", getattr(X, "columns", ())))
    names = tuple(model.schema.titles[j] for j in chosen)
    if model.columns and all(name in present for name in names):
        return read_cells(model.schema.take(chosen), {name: X[name] for name in names})
    if len(chosen) == 1 and not present and np.ndim(X) == 1:
        return read_cells(model.schema.take(chosen), X)
    return read_cells(model.schema, X)[:, chosen]


def _shares(masses: ArrayLike) -> Array:
    shares = np.array(masses, dtype=float).ravel()
    if not (shares.size and ((shares > 0) & (shares < 1)).all()):
        raise ValueError(f"masses must be between 0 and 1, as in (0.5, 0.95); got {masses!r}.")
    return shares


def _limits(model: Model, j: int, limits: Any) -> Window:
    """A user's (low, high), in cells."""
    column = model.schema[j]
    if column.levels or column.is_constant:
        raise ValueError(
            f"limits suit numbers and dates, and {model.schema.titles[j]} is drawn by its levels. Give None."
        )
    if np.shape(limits) == (2,):
        low, high = read_cells(model.schema.take([j]), limits, "limits", infinite=True).ravel().tolist()
        if -np.inf < low < high < np.inf:
            return low, high
    raise ValueError(f"limits must be (low, high) for each column, low below high; got {limits!r}.")

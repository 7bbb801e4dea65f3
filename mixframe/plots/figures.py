"""The pictures themselves."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.model.model import Model
from mixframe.plots.geometry import MOST_CURVES, Scene, Window, bin_edges, grouped
from mixframe.table.coding import read_cells
from mixframe.table.reading import column_indices
from mixframe.table.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MASSES = (0.5, 0.8, 0.95)
MOST_POINTS = 5000
LEGEND: dict[str, Any] = {"fontsize": "small", "edgecolor": "none", "framealpha": 0.8}
INK, BARS, POINTS = "#17406d", "0.85", "0.35"


def pyplot() -> Any:
    """Matplotlib's pyplot, or an error that says how to get it."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need Matplotlib. Install the `plot` extra: pip install 'mixframe[plot]'") from error
    return pyplot


def density(
    model: Any,
    X: Any = None,
    column: int | str | None = None,
    *,
    components: bool = True,
    bins: int | ArrayLike | None = None,
    limits: Window | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One column's density, over its histogram, with its weighted components.

    More than ten components are summed by the hill on which they peak. Without `limits`, long tails are cut off,
    and the legend counts the rows that lie beyond.
    """
    scene = _scene(model)
    [j] = _chosen(scene.model, None if column is None else [column], 1)
    values = _cells(scene.model, X, [j])[:, 0]
    window = scene.window(j, values) if limits is None else _checked(limits, ()).tolist()
    ax = ax or _new_axes()
    _draw_density(ax, scene, j, values, window, components, bins)
    _label(ax, _name(scene.model, j), "density")
    ax.legend(loc="upper left" if scene.draws[:, j].clip(*window).mean() > np.mean(window) else "upper right", **LEGEND)
    return ax


def contours(
    model: Any,
    X: Any = None,
    columns: Sequence[int | str] | None = None,
    *,
    masses: ArrayLike = MASSES,
    limits: Sequence[Window] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The smallest regions of two columns that hold these shares of the mass, over the rows."""
    scene, shares = _scene(model), _shares(masses)
    pair = _chosen(scene.model, columns, 2)
    cells = _cells(scene.model, X, pair)
    windows = _windows(scene, pair, cells, shares) if limits is None else _checked(limits, (2,)).tolist()
    ax = ax or _new_axes()
    key = _draw_contours(ax, scene, pair, cells, windows, shares)
    _label(ax, *(_name(scene.model, j) for j in pair))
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
    """Each column's density on the diagonal and each pair's contours below it. Returns the square array of axes."""
    scene, shares = _scene(model), _shares(masses)
    chosen = _chosen(scene.model, columns)
    cells, size = _cells(scene.model, X, chosen), len(chosen)
    windows = _windows(scene, chosen, cells, shares)
    figure = figure or pyplot().figure(figsize=(1.9 * size + 1.2, 1.8 * size + 1), layout="constrained")
    axes = figure.subplots(size, size, sharex="col", squeeze=False)
    key = []
    for (row, col), ax in np.ndenumerate(axes):
        if col > row:
            ax.set_visible(False)
            continue
        if col == row:
            _draw_density(ax, scene, chosen[col], cells[:, col], windows[col], components, None)
            ax.set_yticks([])
        else:
            pair = [chosen[col], chosen[row]]
            key = _draw_contours(ax, scene, pair, cells[:, [col, row]], [windows[col], windows[row]], shares)
            ax.tick_params(labelleft=col == 0)
            ax.locator_params(axis="y", nbins=4)
        ax.locator_params(axis="x", nbins=4)
        across, up = _name(scene.model, chosen[col]), _name(scene.model, chosen[row])
        _label(ax, across if row == size - 1 else "", up if col == 0 < row else "")
    if key:
        figure.legend(handles=key[: -1 if len(cells) else None], loc="upper right", frameon=False)
    return np.asarray(axes)


def history(fit: Any, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The objective at each iteration, from a fitted Mixture or GaussianMixture, an `api.Fit`, or the numbers."""
    numbers = getattr(fit, "history_", getattr(fit, "history", fit))
    if np.ndim(numbers) != 1:
        raise ValueError(f"history takes a fitted Mixture or GaussianMixture; this {type(fit).__name__} has none.")
    ax = ax or _new_axes()
    [line] = ax.plot(np.arange(len(numbers)) + 1, numbers, marker="." if len(numbers) <= 60 else "")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    _label(ax, "iteration", "objective per row")
    if label is not None:
        line.set_label(label)
        for text in ax.legend(**LEGEND).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax


def _draw_density(ax: "Axes", scene: Scene, j: int, values: Array, window: Window, parts: bool, bins: Any) -> None:
    bounds, values, top = scene.model.support()[:, j], values[~np.isnan(values)], 0.0
    inside = values[(window[0] <= values) & (values <= window[1])]
    if len(inside):
        counts, edges = np.histogram(inside, bin_edges(inside, window, bounds) if bins is None else bins, window)
        heights = counts / np.diff(edges) / len(values)  # of all the rows, so that the curve can match it
        ax.stairs(heights, edges, fill=True, color=BARS, label=_data_label(len(values), len(inside)))
        top = heights.max()
    x, curves = scene.curves(j, window)
    total = curves.sum(axis=1)
    ax.plot(x, total, color=INK, linewidth=1.8, label="model", zorder=3)
    if parts:
        _draw_components(ax, x, curves, scene.model.weights)
    # A density may soar at a bound, which would flatten all the rest.
    clear = abs(x[:, None] - bounds).min(axis=1) > 0.01 * (window[1] - window[0])
    ax.set(xlim=window, ylim=(0, 1.15 * max(top, total[clear].max()) or 1))


def _draw_components(ax: "Axes", x: Array, curves: Array, weights: Array) -> None:
    labels = [f"component {k} ({weight:.0%})" for k, weight in enumerate(weights)]
    if len(weights) > MOST_CURVES:
        curves, hills = grouped(curves)
        sizes, shares = np.bincount(hills).tolist(), np.bincount(hills, weights)
        labels = [f"{n} component{'s' * (n != 1)} ({share:.0%})" for n, share in zip(sizes, shares, strict=True)]
    for k, label in enumerate(labels if len(labels) > 1 else ()):
        label = label if len(labels) <= MOST_CURVES else ""
        ax.plot(x, curves[:, k], color=f"C{(k + 1) % 10}", linewidth=1.1, linestyle="--", label=label, zorder=4)


def _draw_contours(
    ax: "Axes", scene: Scene, pair: list[int], cells: Array, windows: Sequence[Window], masses: Array
) -> list[Any]:
    """Returns the legend's entries, with that of the rows last."""
    from matplotlib.patches import Patch

    (x, y), heights, found = scene.surface(pair, windows, masses)
    levels, enclosed = found.T
    shades = pyplot().get_cmap("Blues")(np.linspace(0.12, 0.5, len(levels)))
    ax.contourf(x, y, heights.T, [*levels, max(heights.max(), levels[-1]) + 1], colors=shades)
    ax.contour(x, y, heights.T, levels, colors=INK, linewidths=0.8, linestyles="solid", zorder=4)
    key: list[Any] = [
        Patch(facecolor=shade, edgecolor=INK, linewidth=0.8, label=f"{100 * mass:.4g}% of the mass")
        for shade, mass in zip(shades[::-1], enclosed[::-1], strict=True)
    ]
    if len(cells):
        cells, (low, high) = cells[~np.isnan(cells).any(axis=1)], np.transpose(windows)
        label = _data_label(len(cells), int(((low <= cells) & (cells <= high)).all(axis=1).sum()))
        if len(cells) > MOST_POINTS:
            cells = np.random.default_rng(0).choice(cells, MOST_POINTS, replace=False)
            label = f"{MOST_POINTS:,} of {label}"
        size = float(np.clip(2000 / (len(cells) + 1), 1.5, 8))
        x, y = cells.T
        key.append(ax.scatter(x, y, s=size, color=POINTS, alpha=0.6, linewidths=0, label=label, zorder=3))
    ax.set(xlim=windows[0], ylim=windows[1])
    return key


def _data_label(rows: int, shown: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}" + (f" ({rows - shown:,} off the plot)" if shown < rows else "")


def _new_axes() -> "Axes":
    ax: Axes = pyplot().subplots(layout="constrained")[1]
    return ax


def _label(ax: "Axes", across: str, up: str) -> None:
    """Names are text, even with a $ in them."""
    ax.set_xlabel(across, parse_math=False, usetex=False)
    ax.set_ylabel(up, parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)


def _name(model: Model, j: int) -> str:
    return model.columns[j] if model.columns else f"x{j}"


def _scene(model: Any) -> Scene:
    found = getattr(model, "model_", model)
    if not isinstance(found, Model):
        raise ValueError(f"model must be a Model or a fitted estimator; got {type(model).__name__} with no fit.")
    return Scene(found)


def _chosen(model: Model, columns: Any, count: int | None = None) -> list[int]:
    indices = list(range(model.d)) if columns is None else column_indices("columns", columns, model.d, model.columns)
    if not indices or len(indices) != (count or len(indices)):
        names = ", ".join(_name(model, j) for j in range(model.d)) if model.columns else f"0 to {model.d - 1}"
        raise ValueError(f"Choose {count or 'some'} of the model's columns ({names}); got {len(indices)}.")
    return list(indices)


def _cells(model: Model, X: Any, chosen: list[int]) -> Array:
    """The chosen columns of a user's table, (n, len(chosen))."""
    if X is None:
        return np.empty((0, len(chosen)))
    present = list(X if isinstance(X, Mapping) else getattr(X, "columns", ()))
    names = tuple(_name(model, j) for j in chosen)
    if model.columns and all(name in present for name in names):
        return read_cells(model.schema.take(chosen), {name: X[name] for name in names})
    if len(chosen) == 1 and not present and np.ndim(X) == 1:
        return read_cells(model.schema.take(chosen), X)
    return read_cells(model.schema, X)[:, chosen]


def _windows(scene: Scene, chosen: list[int], cells: Array, masses: Array) -> list[Window]:
    return [scene.window(j, values, masses.max()) for j, values in zip(chosen, cells.T, strict=True)]


def _shares(masses: ArrayLike) -> Array:
    shares = np.array(masses, dtype=float).ravel()
    if not (shares.size and ((shares > 0) & (shares < 1)).all()):
        raise ValueError(f"masses must be between 0 and 1, as in (0.5, 0.95); got {masses!r}.")
    return shares


def _checked(limits: Any, shape: tuple[int, ...]) -> Array:
    ends = np.array(limits, dtype=float)
    if not (ends.shape == (*shape, 2) and np.isfinite(ends).all() and (ends[..., 0] < ends[..., 1]).all()):
        raise ValueError(f"limits must be {'two pairs of ' * len(shape)}(low, high), low below high; got {limits!r}.")
    return ends

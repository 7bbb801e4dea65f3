"""What the pictures show, as arrays: windows, bins, curves and surfaces."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixframe.model.model import Model
from mixframe.model.routes import has_exact_marginals
from mixframe.table.types import Array, Labels

Window = tuple[float, float]

DRAWS = 2**15
MOST_CURVES = 10  # more components than this are drawn in groups
PLATEAU = 1e-9  # log-densities this close are equal


@dataclass(frozen=True)
class Scene:
    """A model, and fixed draws that say where its mass lies."""

    model: Model

    @functools.cached_property
    def _labelled(self) -> tuple[Array, Labels]:
        return self.model.draw(DRAWS, np.random.default_rng(0))

    @property
    def draws(self) -> Array:
        return self._labelled[0]

    def is_exact(self, shown: int) -> bool:
        """Whether a marginal of so many columns is quick to score. If not, it is drawn from smoothed draws."""
        return all(has_exact_marginals(block) or block.d <= max(shown, 2) for block in self.model.blocks)

    def window(self, j: int, values: Array, mass: float = 0.0) -> Window:
        """A range of column j that holds the draws and the values, but for long tails, and a contour of `mass`."""
        draws, labels = self.draws[:, j], self._labelled[1]
        heavy = np.flatnonzero(np.bincount(labels) > DRAWS / 200)
        quartiles = [np.quantile(draws[labels == k], [0.25, 0.75]) for k in heavy]
        core = np.concatenate([np.quantile(draws, [0.025, 0.975]), *quartiles])
        reach = np.ptp(core) / 2
        extremes = np.r_[np.quantile(draws, [0.001, 0.999]), values[~np.isnan(values)]]
        ends = np.clip([extremes.min(), extremes.max()], core.min() - reach, core.max() + reach)
        low, high = np.quantile(draws, [(1 - mass) / 4, (3 + mass) / 4])
        ends = np.r_[ends, low - (high - low) / 20, high + (high - low) / 20]
        margin = 0.04 * np.ptp(ends) or 1e-9 * abs(ends[0]) or 1.0
        return float(ends.min() - margin), float(ends.max() + margin)

    def grid(self, j: int, window: Window, size: int) -> Array:
        """Points that are even across the window, denser where the mass is, and on both sides of each bound."""
        hair = 1e-4 * (window[1] - window[0])
        bounds = self.model.support()[:, j]
        quantiles = np.quantile(self.draws[:, j], np.linspace(0, 1, size // 2))
        points = np.r_[np.linspace(*window, size), quantiles, bounds - hair, bounds + hair]
        return np.unique(points[(window[0] <= points) & (points <= window[1])])

    def curves(self, j: int, window: Window) -> tuple[Array, Array]:
        """Points (n,), and each component's weighted density of column j there, (n, K)."""
        if self.is_exact(1):
            marginal, x = self.model.marginal([j]), self.grid(j, window, 400)
            return x, marginal.pdf(x[:, None])[:, None] * marginal.responsibilities(x[:, None])
        own = (self.draws[self._labelled[1] == k] for k in range(self.model.n_components))
        smoothed = [_smoothed(draws[:, [j]], [window]) for draws in own]
        return smoothed[0][0][0], np.column_stack([heights for _, heights in smoothed])

    def surface(
        self, pair: Sequence[int], windows: Sequence[Window], masses: Array
    ) -> tuple[list[Array], Array, Array]:
        """The two axes, the log-density on their grid, and rows of (level, the mass above it) by rising level."""
        if self.is_exact(2):
            marginal = self.model.marginal(list(pair))
            axes = [self.grid(j, window, 90) for j, window in zip(pair, windows, strict=True)]
            points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            heights = marginal.logpdf(points.reshape(-1, 2)).reshape(points.shape[:2])
            scores, levels = marginal.logpdf(self.draws[:, pair]), np.log(marginal.level(masses))
        else:
            from scipy.interpolate import interpn

            axes, heights = _smoothed(self.draws[:, pair], windows)
            heights = np.log(heights + 1e-12 * heights.max() + 1e-300)
            scores = interpn(axes, heights, self.draws[:, pair], bounds_error=False, fill_value=heights.min())
            levels = np.quantile(scores, 1 - masses)
        # A level on a plateau, such as a uniform component's, encloses the whole of it.
        levels, first = np.unique(np.round(levels / PLATEAU / 10) * PLATEAU * 10 - 20 * PLATEAU, return_index=True)
        enclosed = (scores >= levels[:, None]).mean(axis=1)
        enclosed = np.where(enclosed > masses[first] + 0.015, enclosed.round(2), masses[first])
        return axes, np.maximum(heights, levels[0] - 10), np.column_stack([levels, enclosed])


def _smoothed(draws: Array, windows: Sequence[Window]) -> tuple[list[Array], Array]:
    """The axes and heights of a blurred histogram, as a share of all the draws."""
    from scipy.ndimage import gaussian_filter

    counts, edges = np.histogramdd(draws, 160, list(windows))
    cell = np.prod([edge[1] - edge[0] for edge in edges])
    return [(edge[1:] + edge[:-1]) / 2 for edge in edges], gaussian_filter(counts, 2.0 * len(windows)) / (DRAWS * cell)


def grouped(curves: Array) -> tuple[Array, Labels]:
    """The sums of the components that peak on the same hill of their total, (n, hills), and each one's hill."""
    from scipy.signal import find_peaks

    valleys = find_peaks(-np.log(curves.sum(axis=1) + 1e-300), prominence=0.05)[0]
    hills = np.unique(np.searchsorted(valleys, curves.argmax(axis=0)), return_inverse=True)[1]
    return curves @ np.eye(hills.max() + 1)[hills], hills


def bin_edges(values: Array, window: Window, bounds: Array) -> Array:
    """Even bins for values in the window. Each spans a whole number of rounding steps, and none crosses a bound."""
    low, high = max(window[0], bounds[0]), min(window[1], bounds[1])
    low, high = min(low, values.min()), max(high, values.max())
    count = int(np.clip(4.5 * len(values) ** (1 / 3), 10, 100))
    distinct, width = np.unique(values), (high - low) / count
    step = np.diff(distinct).min() if 1 < len(distinct) < len(values) else 0.0
    if step < width / 20:
        return np.linspace(low, high, count + 1)
    width = step * max(round(width / step), 1)
    edges = distinct[0] - step / 2 + width * np.arange((np.ptp(distinct) + step / 2) // width + 2)
    return np.unique(np.clip(edges, min(bounds[0], distinct[0]), max(bounds[1], distinct[-1])))

"""What the pictures show, as arrays: windows, bins, and the model's heights on grids."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions.block import Block
from mixframe.distributions.routes import has_exact_marginals
from mixframe.family.queries import Queries
from mixframe.io.writing import rounded_cells
from mixframe.model.model import Model
from mixframe.model.profile import PROMINENT
from mixframe.plots.rulers import Ruler, Window
from mixframe.transforms.encoding import listed

DRAWS = 2**15  # from which windows, contour levels and smoothed densities are found
MOST_LEVELS = 36  # of a category, only this many levels are shown
COMMON = 2  # a level stands out if it is this many times as likely as a typical one that there is no room for
MOST_SINGLES = 60  # whole numbers with at most this many values have a bin for each
PLATEAU = 1e-9  # log-densities this close are equal
STRAYS = 2e-4  # the share of the draws that may lie beyond the end of a column's mass
SMOOTHED_BINS = 160  # along each side of a smoothed histogram


class Side(NamedTuple):
    """One side of a grid: a column's marks, or else points along its rest."""

    ruler: Ruler
    at_marks: bool


@dataclass(frozen=True)
class Scene:
    """A model, and fixed draws that say where its mass lies."""

    model: Model

    @functools.cached_property
    def _labelled(self) -> tuple[Array, Labels]:
        return self.model.distribution.draw_labelled(DRAWS, np.random.default_rng(0))

    @property
    def draws(self) -> Array:
        return self._labelled[0]

    def is_exact(self, columns: Sequence[int]) -> bool:
        """Whether the marginal of these columns is quick to score. If not, it is drawn from smoothed draws."""
        places = self.model.distribution.transform.places(np.array(columns))
        return all(_is_quick(block, np.array(block.kept or range(block.d))[places]) for block in self.model.blocks)

    def _is_smoothed(self, sides: Sequence[Side]) -> bool:
        """Whether heights come from a smoothed histogram of draws. A binned density's own steps would look jagged."""
        lines = [side.ruler for side in sides if not side.at_marks]
        is_stepped = not all(block.family.smooth for block in self.model.blocks)
        is_jagged = is_stepped and (len(lines) > 1 or any(ruler.value_count > MOST_SINGLES for ruler in lines))
        return is_jagged or not self.is_exact([side.ruler.j for side in sides])

    def ruler(
        self,
        j: int,
        values: Array,
        mass: float = 0.0,
        limits: Window | None = None,
        most: int = MOST_LEVELS,
        beside: Sequence[int] = (),
    ) -> Ruler:
        """A ruler for column j that spans the draws, these values and a contour of `mass`, or has the `most` levels.

        `beside` are the columns of the whole picture.
        """
        column, atoms = self.model.schema[j], np.array(self.model.schema[j].atoms)
        if len(marks := listed(column)) > most:
            return self._some_levels(j, most, beside)
        if len(marks):
            return Ruler(j, column, marks)
        if limits:
            return Ruler(j, column, atoms[(limits[0] <= atoms) & (atoms <= limits[1])], limits)
        low, high = self._extent(j, values[~np.isnan(values) & ~np.isin(values, atoms)], mass)
        ends = np.r_[low, high, atoms[(low - (high - low) / 2 <= atoms) & (atoms <= high + (high - low) / 2)]]
        margin = max(0.04 * np.ptp(ends), 0.6 * column.step) or 1e-9 * abs(low) or 1.0
        return Ruler(j, column, atoms, (float(ends.min() - margin), float(ends.max() + margin)))

    def _some_levels(self, j: int, most: int, beside: Sequence[int]) -> Ruler:
        """The commonest, if most of those stand out. Otherwise any that do, and others from end to end of the range."""
        column, shares = self.model.schema[j], self.model.weights @ self.model.level_probabilities(j)
        commonest, counts = np.argsort(-shares, kind="stable"), f"{most} of {len(shares):,}"
        common = commonest[:most][shares[commonest[:most]] > COMMON * np.median(shares[commonest[most:]])]
        if len(common) > most / 2:
            return Ruler(j, column, column.marks[np.sort(commonest[:most])], choice=f"top {counts}")
        keys, by = self._level_keys(j, beside)
        others = np.argsort(keys, kind="stable")
        others = others[~np.isin(others, common)]
        spaced = others[np.linspace(0, len(others) - 1, most - len(common)).round().astype(int)]
        chosen = np.sort(np.r_[common, spaced])
        places = np.argsort(keys[chosen], kind="stable").argsort()
        return Ruler(j, column, column.marks[chosen], places=places, choice=f"{counts}, evenly spaced{by}")

    def _level_keys(self, j: int, beside: Sequence[int]) -> tuple[Array, str]:
        """What to sort the levels by, and words for it: their mean rank in the column that they tell most about.

        That is a number, if the picture has one. Levels that have an order of their own keep it.
        """
        from scipy.stats import rankdata

        schema, others = self.model.schema, [i for i in beside if i != j]
        if schema[j].ordered or not others:
            return schema[j].marks, ""
        others = [i for i in others if not len(listed(schema[i]))] or others
        levels, count = np.searchsorted(schema[j].marks, self.draws[:, j]), len(schema[j].marks)
        sizes, ranks = np.bincount(levels, minlength=count), rankdata(self.draws[:, others], axis=0) - (DRAWS + 1) / 2
        means = np.array([np.bincount(levels, each, count) for each in ranks.T]) / np.maximum(sizes, 1)
        best = int(np.argmax(means**2 @ sizes))
        return means[best], f" by {schema.titles[others[best]]}"

    def _extent(self, j: int, values: Array, mass: float) -> Window:
        """A range that holds the draws and the values that are at no atom, but for long tails."""
        rest = ~np.isin(self.draws[:, j], self.model.schema[j].atoms)
        draws, labels = (each[rest] if rest.any() else each for each in (self.draws[:, j], self._labelled[1]))
        heavy = np.flatnonzero(np.bincount(labels) > len(draws) / 200)
        quartiles = [np.quantile(draws[labels == k], [0.25, 0.75]) for k in heavy]
        core = np.concatenate([np.quantile(draws, [0.025, 0.975]), *quartiles])
        reach = max(np.ptp(core) / 2, 3 * self.model.schema[j].step)
        extremes = np.r_[np.quantile(draws, [0.001, 0.999]), values]
        ends = np.clip([extremes.min(), extremes.max()], core.min() - reach, core.max() + reach)
        low, high = np.quantile(draws, [(1 - mass) / 4, (3 + mass) / 4])
        ends = np.r_[ends, low - (high - low) / 20, high + (high - low) / 20]
        return float(ends.min()), float(ends.max())

    def prominent(self, ruler: Ruler) -> Mask:
        """The marks that get a strip. Those of the many small atoms of a heaped column would hide all else."""
        shares = (self.draws[:, [ruler.j]] == ruler.marks).mean(axis=0)
        return np.asarray((shares >= PROMINENT) | ruler.is_far(ruler.marks) | (not ruler.has_rest))

    def bounds(self, ruler: Ruler) -> Array:
        """Where the column ends, which for an amount is at zero. A whole number reaches half a step to each side."""
        low, high = self.model.support()[:, ruler.j]
        lowest = self._ends(ruler)[:1] + ruler.step / 2
        if low < 0 <= rounded_cells(self.model.schema.take([ruler.j]), lowest)[0]:
            low = 0
        return np.array([low - ruler.step / 2, high + ruler.step / 2])

    def _ends(self, ruler: Ruler) -> Array:
        """Where the draws that are at no mark end, but for a few strays."""
        draws = self.draws[:, ruler.j]
        draws = draws[rest] if (rest := ruler.in_rest(draws)).any() else draws
        low, high = np.quantile(draws, [STRAYS, 1 - STRAYS], method="nearest")
        return np.array([low - ruler.step / 2, high + ruler.step / 2])

    def _grid(self, ruler: Ruler, size: int, edges: bool) -> Array:
        """Points that are even across the window, denser where the mass is, and on both sides of each bound."""
        (low, high), bounds, draws = ruler.span, self.bounds(ruler), self.draws[:, ruler.j]
        quantiles = np.quantile(np.r_[low, draws[ruler.in_rest(draws)]], np.linspace(0, 1, size // 2))
        points, gap = ruler.snapped(np.r_[np.linspace(low, high, size), quantiles]), 1e-4 * (high - low)
        if edges or not ruler.step:
            gap = min(gap, ruler.step / 4 or gap)
            points = np.r_[points, low, high, bounds - gap, bounds + gap]
        else:
            points = points[(bounds[0] < points) & (points < bounds[1])]
        points = np.unique(points[(low <= points) & (points <= high)])
        if edges and ruler.step:
            return points
        return points[~np.isin(ruler.snapped(points), ruler.marks)]

    def _off_atoms(self, ruler: Ruler, points: Array) -> Array:
        """The cells at which to score points of the rest. A point on an atom takes the score of its neighbour."""
        cells = ruler.snapped(points)
        inwards = ruler.step * np.where(cells < np.median(cells), 1, -1)
        for _ in ruler.marks:
            cells = cells + inwards * np.isin(cells, ruler.marks)
        return cells

    def heights(self, sides: Sequence[Side], by_component: bool = False) -> tuple[list[Array], Array]:
        """Each side's cells, and the marginal on their grid; `by_component`, its weighted parts along one more axis."""
        columns = [side.ruler.j for side in sides]
        if self._is_smoothed(sides):
            ends = [self._ends(side.ruler) for side in sides]
            if not by_component:
                return _smoothed(self.draws, sides, ends)
            found = [_smoothed(self.draws[self._labelled[1] == k], sides, ends) for k in range(self.model.n_components)]
            return found[0][0], np.stack([heights for _, heights in found], axis=-1)
        size, marginal = 400 if len(sides) == 1 else 90, self.model.marginal(columns)
        axes = [ruler.marks if at_marks else self._grid(ruler, size, len(sides) > 1) for ruler, at_marks in sides]
        cells = [x if side.at_marks else self._off_atoms(side.ruler, x) for side, x in zip(sides, axes, strict=True)]
        points = np.stack(np.meshgrid(*cells, indexing="ij"), axis=-1)
        rows = points.reshape(-1, len(sides))
        heights = np.exp(marginal.distribution.logpdf(rows)).reshape(points.shape[:-1])
        if by_component:
            shares = marginal.distribution.responsibilities(rows)
            heights = heights[..., None] * shares.reshape(*heights.shape, self.model.n_components)
        return axes, heights

    def surface(self, rulers: Sequence[Ruler], masses: Array) -> tuple[list[Array], Array, Array]:
        """Of the rest of two columns: the axes, the log-density, and rows of (level, its mass) by rising level."""
        axes, heights = self.heights(sides := [Side(ruler, False) for ruler in rulers])
        heights, pair = np.log(heights + 1e-300), [ruler.j for ruler in rulers]
        draws = self.draws[:, pair][np.all([ruler.in_rest(self.draws[:, ruler.j]) for ruler in rulers], axis=0)]
        draws = draws[: max(DRAWS // 4, int(400 / (1 - masses.max())))]  # enough of them beyond the outer contour
        if not len(draws):
            return axes, heights, np.empty((0, 2))
        if not self._is_smoothed(sides):
            scores = self.model.marginal(pair).distribution.logpdf(draws)
        else:
            from scipy.interpolate import interpn

            scores = interpn(axes, heights, draws, bounds_error=False, fill_value=heights.min())
        # A level on a plateau, such as a uniform component's, encloses the whole of it.
        levels = np.round(np.quantile(scores, 1 - masses) / PLATEAU / 10) * PLATEAU * 10 - 20 * PLATEAU
        levels, first = np.unique(levels, return_index=True)
        enclosed = (scores >= levels[:, None]).mean(axis=1)
        enclosed = np.where(enclosed > masses[first] + 0.015, enclosed.round(2), masses[first])
        return axes, np.maximum(heights, levels[0] - 10), np.column_stack([levels, enclosed])


def _is_quick(block: Block, shown: Labels) -> bool:
    """Whether leaving out the other coordinates takes no integral, or one along a single line."""
    if block.factors:
        return all(_is_quick(factor, np.flatnonzero(np.isin(columns, shown))) for factor, columns in block.factors)
    return has_exact_marginals(block) or Queries(block.family).takes_holes or block.d <= 2 or not len(shown)


def _smoothed(draws: Array, sides: Sequence[Side], ends: Sequence[Array]) -> tuple[list[Array], Array]:
    """The axes and heights of a histogram that is smoothed along the rest, as a share of all the draws.

    The smoothing is reflected at each side's `ends`, so it moves no mass past them.
    """
    from scipy.ndimage import gaussian_filter

    kept = [np.isin(draws[:, r.j], r.marks) if at_marks else r.in_rest(draws[:, r.j]) for r, at_marks in sides]
    draws, rng = draws[np.all(kept, axis=0)][:, [side.ruler.j for side in sides]], np.random.default_rng(0)
    axes, edges, blurs, cell = [], [], [], 1.0
    for values, (ruler, at_marks), own in zip(draws.T, sides, ends, strict=True):
        low, high = inside if np.ptp(inside := own.clip(*ruler.span)) else ruler.span
        edge = np.r_[ruler.marks, np.inf] if at_marks else np.linspace(low, high, SMOOTHED_BINS + 1)
        axes.append(ruler.marks if at_marks else (edge[1:] + edge[:-1]) / 2)
        edges.append(edge)
        blurs.append(0 if at_marks else 2.0 * len(sides))
        if not at_marks:
            values += ruler.step * rng.uniform(-0.5, 0.5, len(values))
            cell *= (edge[1] - edge[0]) / (ruler.step or 1)
    heights = gaussian_filter(np.histogramdd(draws, edges)[0], blurs) / (DRAWS * cell)
    for i, (ruler, _) in ((i, side) for i, side in enumerate(sides) if not side.at_marks):
        # The outer bins' heights hold up to the ends, and drop to zero at one that lies inside the window.
        (low, high), gap = edges[i][[0, -1]], (edges[i][1] - edges[i][0]) / 100
        axes[i] = np.r_[low, low + gap, axes[i], high - gap, high]
        heights = heights.take(np.arange(-2, SMOOTHED_BINS + 2), axis=i, mode="clip")
        np.moveaxis(heights, i, 0)[np.array([0, -1])[[low > ruler.span[0], high < ruler.span[1]]]] = 0
    return axes, heights


def highest_mean(x: Array, y: Array, count: int = 40) -> float:
    """The height of a curve's tallest histogram bin, of `count` even ones. A narrow spike adds little to it."""
    areas = np.r_[0, np.cumsum(np.diff(x) * (y[1:] + y[:-1]) / 2)]
    edges = np.linspace(x[0], x[-1], count + 1)
    return float((np.diff(np.interp(edges, x, areas)) / np.diff(edges)).max())


def grouped(curves: Array) -> tuple[Array, Labels]:
    """The sums of the components that peak on the same mode of their total, (n, modes), and each one's mode."""
    from scipy.signal import find_peaks

    valleys = find_peaks(-np.log(curves.sum(axis=1) + 1e-300), prominence=0.05)[0]
    modes = np.unique(np.searchsorted(valleys, curves.argmax(axis=0)), return_inverse=True)[1]
    return curves @ np.eye(modes.max() + 1)[modes], modes


def bin_edges(values: Array, ruler: Ruler, bounds: Array) -> Array:
    """Even bins for values in the window. Each spans a whole number of rounding steps, and none crosses a bound."""
    low, high = max(ruler.span[0], bounds[0]), min(ruler.span[1], bounds[1])
    low, high = min(low, values.min()), max(high, values.max())
    count = int(np.clip(4.5 * len(values) ** (1 / 3), 10, 100))
    distinct, width = np.unique(values), (high - low) / count
    step = ruler.step or (np.diff(distinct).min() if 1 < len(distinct) < len(values) else 0.0)
    if not ruler.step and step < width / 20:
        return np.linspace(low, high, count + 1)
    width = step if ruler.value_count <= MOST_SINGLES else step * max(round(width / step), 1)
    edges = distinct[0] - step / 2 + width * np.arange((np.ptp(distinct) + step / 2) // width + 2)
    return np.unique(np.clip(edges, min(bounds[0], distinct[0]), max(bounds[1], distinct[-1])))

"""Distributions of single cells, from densities on grids."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.integration.axes import Axes

TIE = 1e-14  # a cdf this close to a level has reached it, but for rounding

_T = np.linspace(-3, 3, 31)  # the tanh-sinh rule over quantiles, which copes with any tail that has a mean
QUANTILE_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
QUANTILE_WEIGHTS = np.cosh(_T) / np.cosh(np.pi / 2 * np.sinh(_T)) ** 2
QUANTILE_WEIGHTS /= QUANTILE_WEIGHTS.sum()


def _bisect(cdf: Callable[[Array], Array], q: Array | float, low: Array, high: Array) -> Array:
    step = high - low
    for _ in range(np.finfo(float).nmant if step.any() else 0):
        step = step / 2
        low = low + step * (cdf(low + step) < q)
    return low


@dataclass(frozen=True)
class GridDistributions:
    """Distributions known by their densities at the nodes of some grids."""

    axes: Axes  # one for each grid
    densities: Array  # per step, (grids, size)
    grids: Labels  # which each distribution has

    @functools.cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        """The cdf at the nodes, by the trapezoid rule with its end correction, and the slopes there."""
        steps = (self.densities[:, 1:] + self.densities[:, :-1]) / 2 - np.diff(np.gradient(self.densities, axis=1)) / 12
        sums = np.cumsum(np.pad(np.maximum(steps, 0), ((0, 0), (1, 0))), axis=1)
        return sums / sums[:, -1:], self.densities / sums[:, -1:]

    def _at(self, places: Array) -> Array:
        """The cdf at fractional node numbers, by cubic interpolation."""
        (values, slopes), each = self._cumulative, self.grids
        i = np.clip(places, 0, values.shape[1] - 2).astype(np.intp)
        s, low, high = np.clip(places - i, 0, 1), values[each, i], values[each, i + 1]
        bulge = (1 - s) * (slopes[each, i] - (high - low)) - s * (slopes[each, i + 1] - (high - low))
        return np.asarray(np.clip(low + s * (high - low) + s * (1 - s) * bulge, low, high))

    @functools.cached_property
    def _own_axes(self) -> Axes:
        return Axes(*(field[self.grids] for field in self.axes))

    def cdf(self, x: Array) -> Array:
        return self._at(self._own_axes.places(x))

    def ppf(self, q: Array | float) -> Array:
        first = np.zeros(len(self.grids))
        return self._own_axes.values(_bisect(self._at, q, first, first + self.densities.shape[1] - 1))

    def mean(self) -> Array:
        values = self.axes.values(np.arange(float(self.densities.shape[1]))[:, None]).T
        return np.asarray(((self.densities * values).sum(axis=1) / self.densities.sum(axis=1))[self.grids])


@dataclass(frozen=True)
class MixedDistributions:
    """The distributions of `size` cells. Each is a mixture.

    A part holds some components' distributions, the cell that each belongs to, and its weight in that cell's mixture.
    `whole` says that the cells take whole numbers only.
    """

    size: int
    parts: Sequence[tuple[Any, Labels, Array | float]]
    whole: bool = False

    def _mixed(self, answer: Callable[[Any, Labels], Array]) -> Array:
        sums = (np.bincount(cells, weights * answer(part, cells), self.size) for part, cells, weights in self.parts)
        return np.zeros(self.size) + sum(sums)

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._mixed(lambda distributions, cells: distributions.cdf(x[cells])), 1)

    def mean(self) -> Array:
        return self._mixed(lambda distributions, cells: distributions.mean())

    def ppf(self, q: Array | float) -> Array:
        """The root lies between the lowest and the highest of the components' own quantiles."""
        low, high = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        for distributions, cells, _ in self.parts:
            own = distributions.ppf(q if isinstance(q, float) else q[cells])
            np.minimum.at(low, cells, own)
            np.maximum.at(high, cells, own)
        if (low == high).all():
            return low
        levels = np.broadcast_to(q, self.size)
        return (self._first_whole if self.whole else self._root)(low, high, levels)

    def _first_whole(self, low: Array, high: Array, levels: Array) -> Array:
        """The lowest whole number whose cdf reaches the level, by bisection."""
        while (unsettled := (low < high) & (high < 2**53)).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= levels - TIE
            low, high = np.where(unsettled & ~reached, middle + 1, low), np.where(unsettled & reached, middle, high)
        return high

    def _root(self, low: Array, high: Array, levels: Array) -> Array:
        from scipy.optimize.elementwise import find_root

        x = low.copy()

        def excess(trial: Array, cells: Labels) -> Array:
            x[cells] = trial
            return np.asarray(self.cdf(x)[cells] - levels[cells])

        root = find_root(excess, (low, high), args=(np.arange(self.size),), tolerances={"frtol": 1e-13, "fatol": 0})
        # Dequantisation can leave the root just outside a narrow bracket; the nearer end is then the answer.
        return np.where(np.isfinite(root.x), root.x, np.where(root.f_bracket[0] >= 0, low, high))

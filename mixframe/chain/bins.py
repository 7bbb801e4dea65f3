"""Cuts a number's axis into bins, without keeping any value that only one or two rows have.

An edge is either beside a common value or the mean of three neighbours. The two outermost rows on each side set no
edge at all, so an outlier leaves no trace, and a tail follows the spacing of the rows within.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from mixframe.common.types import Array, Labels, Mask
from mixframe.schema.schema import Column
from mixframe.type_inference.ties import SHARED

PEAK_CHANCE = 0.003  # that a value which is no commoner than its neighbours gets a bin of its own
PEAK_ROWS = 20  # a value with so many has a bin of its own in any case
MOST_PEAKS = 2048
TAIL = np.array([0.5, 1, 2, 3.5])  # the edges of an exponential tail, in units of its mean
TAIL_ROWS = 8  # whose spacing gives that mean
EMPTY = 1e-3  # the rows' worth of mass that all the empty bins share


class Lattice(NamedTuple):
    """The values that a column can have. Whole or rounded ones count in steps, and others are their own points."""

    origin: float
    step: float
    per_unit: float  # decimals divide, since 0.1 is no float

    @classmethod
    def of(cls, column: Column) -> "Lattice":
        if column.step:
            return cls(column.origin, column.step, 1)
        return cls(0, 0, 1) if column.decimals is None else cls(0, 1, 10.0**column.decimals)

    def points(self, cells: Array) -> Array:
        return np.rint((cells - self.origin) * self.per_unit / self.step) if self.step else cells

    def cells(self, points: Array) -> Array:
        return self.origin + points * self.step / self.per_unit if self.step else points

    def ends(self, low: float | Array, high: float | Array) -> Array:
        """The outer edges of the points from one cell to another."""
        if not self.step:
            return np.array([low, high])
        with np.errstate(over="ignore"):  # an open side
            low, high = (np.array([low, high]) - self.origin) * self.per_unit / self.step
        return np.array([np.ceil(low - 1e-6) - 0.5, np.floor(high + 1e-6) + 0.5])


@dataclass(frozen=True, eq=False)
class Bins:
    """Edges in rising order. Those of whole points lie between two; elsewhere, a bin of no width is one point."""

    edges: Array
    is_whole: bool

    @functools.cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @functools.cached_property
    def cells(self) -> Array:
        """The number of points in each bin, or 0 for a continuum."""
        return self.widths if self.is_whole else 1.0 * (self.widths == 0)

    def index(self, points: Array) -> Labels:
        after = np.searchsorted(self.edges, points)
        if not self.is_whole:
            after += self.edges.take(after, mode="clip") == points  # which is the point's own bin, if it has one
        return (after - 1).clip(0, len(self.widths) - 1)

    def holds(self, points: Array) -> Mask:
        return np.asarray((points >= self.edges[0]) & (points <= self.edges[-1]))

    def places(self, points: Array) -> Array:
        """A bin's index plus a share of that bin. A point beyond the edges is at the nearest end."""
        at = self.index(points := points.clip(*self.edges[[0, -1]] + self.is_whole * np.array([0.5, -0.5])))
        widths = self.widths[at]
        shares = np.divide(points - self.edges[at], widths, out=np.full(len(at), 0.5), where=widths > 0)
        return np.asarray(at + shares.clip(0, 1 - 1e-11))

    def points(self, places: Array) -> Array:
        at = places.astype(np.intp)
        points = along(self.edges, places)
        if self.is_whole:
            points = np.rint(points.clip(self.edges[at] + 0.5, self.edges[at + 1] - 0.5))
        return points


def along(edges: Array, places: Array) -> Array:
    """What is linear within each bin, at some places."""
    at = places.astype(np.intp)
    return np.asarray(edges[at] + (places - at) * (edges[at + 1] - edges[at]))


def knots(rising: Array, shares: Array, is_whole: bool, apart: int = SHARED) -> Array:
    """Edges near these quantiles of some points, each from three rows of its own."""
    if (n := len(rising)) < SHARED:
        return np.empty(0)
    first = min(SHARED, (n - 1) // 2)
    middles = first + apart * np.unique(np.floor(shares * ((n - 1 - 2 * first) // apart) + 0.5)).astype(np.intp)
    middles[-1] = n - 1 - first if len(middles) > 1 else first
    means = rising[middles] + (rising[middles - 1] - rising[middles] + (rising[middles + 1] - rising[middles])) / 3
    return np.unique(np.floor(means) + 0.5 if is_whole else means)


def tail_means(rising: Array, is_whole: bool) -> Array:
    """How far, on average, the points beyond the lowest and the highest knot lie. By Renyi's form of spacings."""
    skipped = min(SHARED - 1, (len(rising) - SHARED) // 2)
    core = rising[skipped : len(rising) - skipped]
    if len(core) > TAIL_ROWS:
        ranks = skipped + 1 + np.arange(TAIL_ROWS)
        means = np.array([np.diff(side[: TAIL_ROWS + 1]) @ ranks for side in (core, -core[::-1])]) / TAIL_ROWS
    else:  # exact spacings would give so few points away
        means = np.full(2, 2.0 ** np.floor(np.log2(np.ptp(core) / 2 or 2.0**-60)))
    return means.clip(0.5 * is_whole)


def natural_ends(rising: Array, ends: Array, is_whole: bool) -> Array:
    """Within the declared ones. An outermost value that is common ends the axis."""
    low, high, half = *ends, is_whole / 2
    for outer, sign in ((rising[: 2 * SHARED - 1], -1), (rising[::-1][: 2 * SHARED - 1], 1)):
        if (outer == outer[SHARED - 1]).sum() >= SHARED:
            end = outer[SHARED - 1] + sign * half
            low, high = (end, high) if sign < 0 else (low, end)
    return np.array([low, high])


def _peaks(rising: Array, is_whole: bool) -> Array:
    """The values that are commoner than the rows on either side suggest, or that would fill a bin."""
    values, starts, counts = np.unique(rising, return_index=True, return_counts=True)
    reach = math.isqrt(len(rising))
    below, above = (starts - reach).clip(0), (starts + counts - 1 + reach).clip(max=len(rising) - 1)
    expected = is_whole * (above - below + 1 - counts) / (rising[above] - rising[below]).clip(1)
    chances = np.where(counts >= SHARED, special.pdtrc(counts - 2, expected), 1)
    found = np.flatnonzero((chances < PEAK_CHANCE) | (counts >= max(min(reach, PEAK_ROWS), SHARED)))
    return values[np.sort(found[np.argsort(-counts[found], kind="stable")[:MOST_PEAKS]])]


def _histogram(points: Array, w: Array, ends: Array, is_whole: bool) -> tuple[Array, Array]:
    """Edges and masses of rising points. The bins are finer towards the tails."""
    count = math.ceil(1.5 * len(points) ** 0.4)
    inner = knots(points, np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2, is_whole).clip(*ends)
    means = tail_means(points, is_whole).clip(1e-9 * abs(inner).max() + 1e-300)
    offsets = np.ceil(np.outer(means, TAIL)) if is_whole else np.outer(means, TAIL)
    edges = np.unique(np.r_[inner[0] - offsets[0], inner, inner[-1] + offsets[1]].clip(*ends))
    masses = np.bincount(Bins(edges, is_whole).index(points), w, len(edges) - 1).astype(float)
    for tail, start, mean in zip((edges[1:] <= inner[0], edges[:-1] >= inner[-1]), inner[[0, -1]], means, strict=True):
        shares = abs(np.diff(np.exp(-abs(edges - start) / mean)))[tail]
        masses[tail] = masses[tail].sum() * shares / (shares.sum() or 1)
    return edges, masses


def fit_bins(points: Array, w: Array, ends: Array, is_whole: bool, avoided: Array) -> tuple[Bins, Array]:
    """Bins within some ends, and their masses: a smooth histogram with peaks set in. `avoided` points get none."""
    order = np.argsort(points)
    points, w, half = points[order], w[order], is_whole / 2
    ends = natural_ends(points, ends, is_whole)
    peaks = np.union1d(_peaks(points := points.clip(ends[0] + half, ends[1] - half), is_whole), [])
    rest = ~np.isin(points, peaks)
    smooth = _histogram(points[rest], w[rest], ends, is_whole) if rest.sum() >= SHARED else None
    edges = np.r_[smooth[0] if smooth else [], peaks - half, peaks + half]
    if is_whole:
        avoided = avoided[(avoided > edges.min()) & (avoided < edges.max())]
        peaks, edges = np.union1d(peaks, avoided), np.r_[edges, avoided - half, avoided + half]
    bins = Bins(np.sort(np.r_[np.unique(edges), [] if is_whole else peaks]), is_whole)
    masses = np.bincount(bins.index(points[~rest]), w[~rest], len(bins.widths)).astype(float)
    room = bins.widths.copy()
    room[bins.index(peaks)] = 0
    if smooth:
        coarse, middles = Bins(smooth[0], is_whole), bins.edges[:-1] + bins.widths / 2
        at, room = coarse.index(middles), room * coarse.holds(middles)
        masses += smooth[1][at] * room / np.bincount(at, room)[at].clip(1e-300)
    masses += EMPTY * w.mean() / len(masses)
    return bins, masses / masses.sum()

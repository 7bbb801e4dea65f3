"""Sums over whole numbers, which take the place of integrals for a discrete target."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mixframe._ext import kernels
from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Labels, Rng
from mixframe.integration.contract import Nodes, Target
from mixframe.integration.proposal import proposal_nodes
from mixframe.integration.univariate import MixedDistributions

MOST_POINTS = 2**18  # that are scored at once
WINDOW_NODES = 2**13  # the importance nodes from which a window is found
DEPTH = 28  # nats below the peak, past which a point adds nothing that matters


def whole_support(target: Target) -> Array:
    """The lowest and the highest whole numbers in the target's box, (2, d)."""
    low, high = everywhere(target.d) if target.box is None else target.box
    return np.array([np.ceil(low), np.floor(high)])


def find_window(target: Target, rng: Rng) -> Array:
    """The corners of a box of whole numbers that holds the target's mass, but for heavy tails."""
    points = np.rint(proposal_nodes(target, WINDOW_NODES, rng).points)
    values = target.log_density(points)
    points = points[values >= values.max() - DEPTH]
    margin = np.ceil(np.ptp(points, axis=0) / 8) + 1  # for the gaps between the outermost nodes
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin]).clip(*whole_support(target))


def point_count(window: Array) -> float:
    return math.prod(float(size) for size in window[1] - window[0] + 1)


def whole_points(window: Array) -> Iterator[Array]:
    """All of a window's points in C order, at most MOST_POINTS at a time."""
    shape, count = (window[1] - window[0] + 1).astype(int), int(point_count(window))
    for indices in np.array_split(np.arange(count), math.ceil(count / MOST_POINTS)):
        yield window[0] + np.transpose(np.unravel_index(indices, shape))


def snapped(target: Target, nodes: Nodes) -> Nodes:
    """For a discrete target, the nodes moved to the whole points that they stand for."""
    return replace(nodes, points=np.rint(nodes.points)) if target.discrete else nodes


@dataclass(frozen=True)
class LatticeLaws:
    """Distributions over whole numbers. Each is a row of `probabilities`, which begins at its entry of `firsts`."""

    firsts: Array
    probabilities: Array
    rows: Labels

    @functools.cached_property
    def _cumulative(self) -> Array:
        sums = np.zeros((len(self.probabilities), 1 + self.probabilities.shape[1]))
        np.cumsum(self.probabilities, axis=1, out=sums[:, 1:])
        return sums

    def cdf(self, x: Array) -> Array:
        places = np.clip(np.floor(x) - self.firsts[self.rows] + 1, 0, self.probabilities.shape[1]).astype(np.intp)
        return np.minimum(self._cumulative[self.rows, places], 1)

    def ppf(self, q: Array | float) -> Array:
        rows = np.ascontiguousarray(self.rows, np.intp)
        passed = kernels.search_rows(self._cumulative, rows, q * self._cumulative[:, -1][rows])
        return np.asarray(self.firsts[rows] + (passed - 1).clip(0, self.probabilities.shape[1] - 1))

    def mean(self) -> Array:
        return np.asarray((self.firsts + self.probabilities @ np.arange(self.probabilities.shape[1]))[self.rows])


def level_probabilities(mixed: MixedDistributions, count: int) -> Array:
    """The probabilities of the values from 0 to count - 1 under each distribution, (size, count)."""
    total = np.zeros((mixed.size, count))
    for part, cells, weights in mixed.parts:
        if isinstance(part, LatticeLaws) and part.probabilities.shape[1] >= count and not part.firsts.any():
            table, rows = part.probabilities[:, :count], part.rows
        else:
            cumulative = [part.cdf(np.full(len(cells), value)) for value in np.arange(-1.0, count)]
            table, rows = np.diff(cumulative, axis=0).T, np.arange(len(cells))
        places = cells[:, None] * count + np.arange(count)
        total += np.bincount(places.ravel(), (table[rows].T * weights).T.ravel(), total.size).reshape(total.shape)
    return total

"""Sums over whole numbers, which take the place of integrals for a discrete target."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Rng
from mixframe.integration.contract import Nodes, Target
from mixframe.integration.proposal import proposal_nodes
from mixframe.integration.univariate import MixedDistributions

MOST_POINTS = 2**18  # that are scored at once
SCOUTS = 2**13  # the points that look for a window
DEPTH = 28  # nats below the peak, past which a point adds nothing that matters


def find_window(target: Target, rng: Rng) -> Array:
    """The corners of a box of whole numbers that holds the target's mass, but for heavy tails."""
    points = np.rint(proposal_nodes(target, SCOUTS, rng).points)
    values = target.log_density(points)
    points = points[values >= values.max() - DEPTH]
    margin = np.ceil(np.ptp(points, axis=0) / 8) + 1  # for the gaps between the outermost nodes
    box = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
    return box if target.box is None else np.clip(box, np.ceil(target.box[0]), np.floor(target.box[1]))


def point_count(window: Array) -> float:
    return float(math.prod((window[1] - window[0] + 1).tolist()))


def lattice_nodes(window: Array) -> Nodes | None:
    """Every whole point of a window, unless they are too many."""
    if point_count(window) > MOST_POINTS:
        return None
    sizes = (window[1] - window[0] + 1).astype(int).tolist()
    points = window[0] + np.indices(sizes).reshape(len(sizes), -1).T
    return Nodes(points, np.zeros(len(points)))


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
    """Those of the values from 0 to count - 1 under each distribution, (size, count)."""
    from scipy.sparse import coo_array

    total = np.zeros((mixed.size, count))
    for part, cells, weights in mixed.parts:
        if isinstance(part, LatticeLaws) and part.probabilities.shape[1] >= count and not part.firsts.any():
            table, rows = part.probabilities[:, :count], part.rows
        else:
            cumulative = [part.cdf(np.full(len(cells), value)) for value in np.arange(-1.0, count)]
            table, rows = np.diff(cumulative, axis=0).T, np.arange(len(cells))
        total += coo_array((weights, (cells, rows)), shape=(mixed.size, len(table))) @ table
    return total

"""The one rule for wild values, such as a marker of 9.97e36 for missing data.

Order a column's values by their distance from its median. Among the outermost few, look for a value that is many times
as far out as the one before it. That value is wild, and so is every one beyond it. The others are tame.

A long tail has no such jump, so it is never cut. Nor is a far group, if it has more than a few of the rows.
"""

import numpy as np

from mixframe.common.types import Array

WILD_JUMP = 100  # a wild value is this many times as far from the median as any tame one
WILD_SHARE = 0.02  # at most this share of the values, and one more, are wild at either end


def bulk(ordered: Array) -> tuple[Array, Array]:
    """For values sorted along the last axis: their median, and the distance from it within which none can be wild."""
    n = ordered.shape[-1]
    few = int(WILD_SHARE * n) + (n >= 10)
    median = ordered[..., n // 2]
    return median, np.maximum(median - ordered[..., few], ordered[..., -1 - few] - median)


def tame_range(ordered: Array, jump: float = WILD_JUMP) -> tuple[float, float]:
    """The lowest and the highest of sorted values that are not wild."""
    median, radius = bulk(ordered)
    if not 0 < jump * radius < max(median - ordered[0], ordered[-1] - median):
        return ordered[0], ordered[-1]
    distances = abs(ordered - median)
    outer = np.sort(distances[distances >= radius])
    last_tame = outer[np.argmax(np.r_[outer[1:], np.inf] > jump * outer)]
    tame = ordered[distances <= last_tame]
    return tame[0], tame[-1]

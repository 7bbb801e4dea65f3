"""Fits one number column's distribution: flat pieces that follow its rows, and one for each well-repeated value.

At least `SHARED` rows lie between two knots, so that no piece gives a row away.
"""

import math
from typing import NamedTuple

import numpy as np

from mixframe.api import Array, Labels
from mixframe.api.toolkit import SHARED

PIECE = 8  # the fewest different values in a typical piece, whose density is then right to about a third
DISCOUNTS = (math.inf, 2.5, 1.5, 0.75)  # how many of a repeated value's rows go to the smooth part; the best is chosen
COMMON = 2**-9  # a value with this share has a piece even if it is no heap, so that it can have a bin
VOID = 12  # a gap this many times as wide as the mean of its neighbours is empty, and not just sparse
TAIL = np.array([0.5, 1, 2, 3, 5, 8, 16, 32])  # where an exponential tail is cut, in its own scale
NEGLIGIBLE = 1e-12  # the mass, in rows, that a column with no negative value has below zero
STRETCH = 2**0.5  # ranks are cut evenly under a normal this much wider than theirs, which resolves the tails


class Tally(NamedTuple):
    """A column's different values in rising order, and the rows and the weight at each.

    A value stands for an interval `step` wide. If they are whole, the step is one.
    """

    values: Array
    counts: Labels
    masses: Array
    step: float
    is_whole: bool

    @classmethod
    def of(cls, cells: Array, w: Array, step: float, is_whole: bool) -> "Tally":
        values, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return cls(values, counts, np.bincount(places, w / w.mean()).astype(float), 1.0 if is_whole else step, is_whole)


def histogram(tally: Tally, low: float, high: float) -> tuple[Array, Array]:
    """Knots within the bounds, and the mass in rows between each two. Whole numbers lie midway between knots."""
    values, knots = tally.values, _knots(tally)
    pieces = np.searchsorted(knots, values)  # with one beyond each end
    is_shared = (tally.counts >= SHARED) & (tally.step > 0)

    def shared_out(discount: float) -> tuple[Array, Array]:
        """What each value keeps, and what is left in each piece."""
        own = tally.masses * np.maximum(1 - discount / tally.counts, 0) * is_shared
        return own, np.bincount(pieces, tally.masses - own, len(knots) + 1).astype(float)

    def held_out_score(discount: float) -> float:
        own, rest = shared_out(discount)
        kept = np.maximum(own - 1, 0) * (tally.counts > SHARED)
        left = np.maximum(rest[pieces] + own - kept - 1, 0.5)
        widths = np.r_[np.ptp(knots), np.diff(knots), np.ptp(knots)]
        return float(tally.masses @ np.log(kept + left * tally.step / widths[pieces]))

    own, rest = shared_out(max(DISCOUNTS, key=held_out_score) if is_shared.any() else math.inf)
    (lower, below), (upper, above) = (_tail(tally, knots, rest, sign) for sign in (-1, 1))
    knots, masses = np.r_[lower[::-1], knots, upper], np.r_[below[::-1], np.maximum(rest[1:-1], 0.25), above]
    zero = -0.5 * tally.is_whole
    floor = max(low, zero) if values[0] >= 0 else low
    apart = is_shared & ((own > 0) | (tally.masses > COMMON * tally.masses.sum()))
    knots, masses = _with_spikes(*_within(knots, masses, floor, high), values[apart], own[apart], tally.step)
    if knots[0] > floor or floor == low:
        return knots, masses
    return np.r_[max(knots[0] - (knots[1] - knots[0]), low), knots], np.r_[NEGLIGIBLE, masses]


def _stretched(ranks: Array, factor: float) -> Array:
    """The ranks, from 0 to 1, whose normal scores are that many times as large."""
    from scipy.special import ndtr, ndtri

    return np.asarray(ndtr(ndtri(ranks) * factor))


def places(masses: Array) -> Array:
    """A place from 0 to 1 for each of a run of masses in rows. Even cuts there give bins that narrow in the tails."""
    shares, least = masses / masses.sum(), min(SHARED / masses.sum(), 0.25)
    return _stretched(np.clip(np.cumsum(shares) - shares / 2, least, 1 - least), 1 / STRETCH)


def _knots(tally: Tally) -> Array:
    """Those of the smooth part. They lie between values, and the outermost leave out the few most extreme rows."""
    values, n = tally.values, len(tally.values)
    first, beyond = (int(np.searchsorted(np.cumsum(each), SHARED)) for each in (tally.counts, tally.counts[::-1]))
    first, last = (first, n - beyond) if first + beyond < n else (0, n)
    extent = values[last - 1] - values[first]
    step = tally.step or extent / n or np.ptp(values) or abs(values[0]) or 1
    between = np.r_[values[0] - step / 2, (values[1:] + values[:-1]) / 2, values[-1] + step / 2]
    ranks = _stretched(np.linspace(0, 1, max(1, round(min(n / PIECE, 2 * math.sqrt(n)))) + 1), STRETCH)
    cuts = first + np.rint(ranks * (last - first) / SHARED).astype(np.intp) * SHARED
    knots = [between[cuts[cuts <= last - SHARED]], between[[first, last]]]
    if n > 2 * PIECE:
        gaps = np.diff(values)
        means = np.convolve(np.pad(gaps, PIECE, "edge"), np.full(PIECE, 1 / PIECE), "valid")
        for usual, edges in ((means[: n - 1], values[:-1]), (-means[PIECE + 1 :], values[1:])):
            knots.append((edges + usual / 2)[first : last - 1][(gaps > VOID * abs(usual))[first : last - 1]])
    reach = PIECE * extent / (last - first) + step / 2  # an end that borders a wide gap stays near the rows inside it
    joined = np.clip(np.concatenate(knots), values[first] - reach, values[last - 1] + reach)
    return np.unique(np.floor(joined) + 0.5 if tally.is_whole else joined)


def _tail(tally: Tally, knots: Array, rest: Array, sign: int) -> tuple[Array, Array]:
    """Knots from one end outwards, and the mass before each."""
    end, outer, least = -(sign > 0), tally.values[::-sign][: PIECE + 1], tally.is_whole / 2
    mass = rest[end] + 1 / tally.counts[end]  # the more rows share the outermost value, the surer it is an edge
    # In an exponential tail, the rows beyond a value grow by a factor of e with each scale's length inwards.
    growths = np.diff(np.log(np.cumsum(tally.counts[::-sign][: PIECE + 1]) - 0.5))
    scale = np.median(abs(np.diff(outer)) / growths) if len(outer) > 1 else np.inf
    scale = max(min(scale, np.ptp(knots) / 4), least, 1e-14 * abs(knots[end]))
    distances = np.unique(np.ceil(TAIL * scale)) if tally.is_whole else TAIL * scale
    return knots[end] + sign * distances, -mass * np.diff(np.exp(-distances / scale), prepend=1)


def _with_spikes(knots: Array, masses: Array, values: Array, own: Array, step: float) -> tuple[Array, Array]:
    """The pieces, cut further so that each of the values has one, to which its own mass is added."""
    if not len(values):
        return knots, masses
    gaps = np.r_[step, np.diff(values), step]
    halves = np.minimum(np.minimum(gaps[:-1], gaps[1:]), step) / 2
    ends = np.maximum.accumulate(np.c_[values - halves, values + halves].ravel()).clip(knots[0], knots[-1])
    finer = np.union1d(knots, ends)
    finer = finer[np.r_[True, np.diff(finer) > 1e-6 * step]]  # neighbours' ends may differ by rounding alone
    spikes = np.diff(np.interp(finer, ends, np.repeat(np.r_[0, np.cumsum(own)], 2)[1:-1]))
    return finer, _recut(knots, masses, finer) + np.maximum(spikes, 0)


def _recut(knots: Array, masses: Array, finer: Array) -> Array:
    """The masses between other knots, each two of which lie in one piece."""
    owners = np.searchsorted(knots[1:-1], (finer[1:] + finer[:-1]) / 2)
    return np.asarray(masses[owners] * np.diff(finer) / np.diff(knots)[owners])


def _within(knots: Array, masses: Array, low: float, high: float) -> tuple[Array, Array]:
    inside = np.unique(np.clip(knots, low, high))
    return inside, _recut(knots, masses, inside)

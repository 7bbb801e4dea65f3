"""Sums over a discrete target's missing cells, in a window that widens for as long as its rim holds mass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Mask
from mixframe.errors import Breakdown
from mixframe.integration.contract import Target
from mixframe.integration.lattice import MOST_POINTS, LatticeLaws, point_count, whole_points, whole_support

MOST_TERMS = 2**23  # in one row's sum
# A window's rim is this share of the way from each end to the peak. Its last value alone might never occur.
RIM = 1 / 8
TAIL_PER_RIM = 64  # what lies beyond the window is taken to be this many rims, as for probabilities like k^-1.12
NEGLIGIBLE = 1e-8  # a window stops widening when it leaves out this share of the mass
MOST_LOST = 1e-5  # a sum that must leave out more is refused
MOMENT_ERROR = 0.01  # a moment that may have this share of itself beyond the window is not known


class Sum(NamedTuple):
    """Some rows' log-terms at the whole points of a window, (rows, *sizes).

    `tails` is the share of each row's mass that may lie below and above the window in each column, (rows, 2, m).
    """

    rows: Labels
    window: Array
    terms: Array
    tails: Array

    @property
    def lost(self) -> float:
        return min(float(self.tails.sum(axis=(1, 2)).max()), 1)

    def require(self, most: float = MOST_LOST) -> None:
        if self.lost > most:
            raise Breakdown(
                f"A component's tail is too heavy for a sum of {MOST_TERMS:,} terms, which may leave out "
                f"{self.lost:.2g} of its mass. Give the family the formula."
            )

    def along(self, axis: int) -> Array:
        """Each row's probabilities of the window's values in one column."""
        terms = np.moveaxis(self.terms, axis + 1, 1).reshape(len(self.rows), self.terms.shape[axis + 1], -1)
        probabilities = np.exp(terms - np.maximum(terms.max(axis=(1, 2), keepdims=True), -1e300)).sum(axis=2)
        return np.asarray(probabilities / np.maximum(probabilities.sum(axis=1, keepdims=True), 1))

    def unsettled(self, axis: int, power: int) -> Mask:
        """Whether each row's tails in one column are too heavy for the window to give the moment of this power."""
        probabilities = self.along(axis)
        places = np.arange(probabilities.shape[1])
        sizes = (1 + abs(places - (probabilities @ places)[:, None])) ** power
        beyond = (self.tails[..., axis] * sizes[:, [0, -1]]).sum(axis=1)
        return np.asarray(beyond > MOMENT_ERROR * (probabilities * sizes).sum(axis=1))


def filled(target: Target, X: Array, missing: Mask, values: Array) -> Array:
    """The log-density of each row with each of the values (n or 1, p, m) in its missing cells, (n, p)."""
    points = np.repeat(X[:, None], values.shape[1], axis=1)
    points[..., missing] = values
    return target.log_density(points.reshape(-1, target.d)).reshape(points.shape[:2])


def _terms(target: Target, X: Array, missing: Mask, window: Array) -> Array:
    terms = [filled(target, X, missing, points[None]) for points in whole_points(window)]
    return np.concatenate(terms, axis=1).reshape(len(X), *(window[1] - window[0] + 1).astype(int))


def _beyond(probabilities: Array) -> Array:
    """A cautious guess at what lies below and above a window, (rows, 2), from what lies at its values."""
    places, peaks = np.arange(probabilities.shape[1]), probabilities.argmax(axis=1)[:, None]
    rims = [places <= RIM * peaks, places[::-1] <= RIM * (places[-1] - peaks)]
    return np.stack([TAIL_PER_RIM * probabilities.sum(axis=1, where=rim) for rim in rims], axis=1)


def sums(target: Target, window: Array, X: Array, missing: Mask, power: int = 0) -> Iterator[Sum]:
    """Every row's terms, starting from the target's own window. Tails must add little to the `power`th moment."""
    support, start = whole_support(target)[:, missing], window[:, missing]
    if point_count(start) > MOST_TERMS:
        raise Breakdown(
            f"A sum over a component's missing cells would take more than {MOST_TERMS:,} terms. "
            "Give the family a `marginal` or a `conditional`."
        )
    # A row with no terms yet may have them as far out as its given cells are, in half-widths of the window.
    remoteness = (abs(X - window.mean(axis=0)) / (np.ptp(window, axis=0) + 1))[:, ~missing].max(axis=1, initial=0) * 2
    pending = [(np.arange(len(X)), start)]
    while pending:
        rows, window = pending.pop()
        if len(rows) > (count := max(int(MOST_POINTS / point_count(window)), 1)):
            pending += [(rows[first : first + count], window) for first in range(0, len(rows), count)]
            continue
        found = Sum(rows, window, _terms(target, X[rows], missing, window), np.zeros(0))
        widths = window[1] - window[0] + 1
        lost = np.stack([_beyond(found.along(j)) for j in range(len(widths))], axis=2) * (window != support)
        growth = (widths / (start[1] - start[0] + 1)).max()
        sides = lost * growth**power > NEGLIGIBLE
        empty = found.terms.reshape(len(rows), -1).max(axis=1) == -np.inf
        sides[empty & (growth < 2 * remoteness[rows])] = window != support
        wider = np.clip(window + sides.any(axis=0) * widths * [[-1], [1]], *support)
        done = ~sides.any(axis=(1, 2)) | (point_count(wider) > MOST_TERMS)
        if done.any():
            yield Sum(rows[done], window, found.terms[done], lost[done])
        if not done.all():
            pending.append((rows[~done], wider))


def sum_out(target: Target, window: Array, X: Array, missing: Mask) -> Array:
    """The log-probability of each row's other cells."""
    out = np.empty(len(X))
    for found in sums(target, window, X, missing):
        found.require()
        out[found.rows] = log_sum_exp(found.terms.reshape(len(found.rows), -1))
    return out


@dataclass(frozen=True)
class SummedDistributions(LatticeLaws):
    """Distributions from a window. Those that are `heavy` have too much beyond it for their mean to be known."""

    heavy: Mask

    def mean(self) -> Array:
        return np.where(self.heavy, np.nan, super().mean())

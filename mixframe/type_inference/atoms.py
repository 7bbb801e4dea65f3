"""Finds the values of a number column that are far commoner than their neighbours, beyond chance."""

import math
from collections.abc import Callable

import numpy as np

from mixframe.common.types import Array, Labels, Mask

FAR = 4  # an atom is this many times as common as its neighbours suggest
RAREST = 0.005  # and holds this share of its column, short of which it would change no score by much
CHANCE = 0.001  # roughly, of a false atom in a column
MOST = 32  # atoms in a column
WINDOW = 5  # neighbours on each side, whose median says how common a value should be
GAP = 3.5  # typical gaps, beyond which two values are not neighbours
CODES = 3  # values that may lie side by side and yet apart from the rest, as -9, -8 and -7 do


def find_atoms(values: Array, mass: Array, distinct_rows: Callable[[], Array] | None = None) -> Labels:
    """Which of a tally's values are atoms. `distinct_rows()` counts the different rows that hold each value.

    Different rows are evidence as they stand. Copies of one row may be a survey's weights or a table stacked on itself,
    so they count only where they stand out from the scatter of all the column's weights.
    """
    heavy = np.flatnonzero((mass >= RAREST * mass.sum()) & (mass >= FAR * mass.min(initial=np.inf)))
    if not len(heavy):
        return heavy
    runs = np.r_[0, np.cumsum(np.diff(values) > GAP * np.median(np.diff(values)))]
    whole = (mass == np.rint(mass)).all() and mass.max() < 2**53
    counts = mass / (np.gcd.reduce(mass.astype(np.int64)) if whole else mass.min())
    expected = _expected(values, counts, runs, heavy)
    if not (far := counts[heavy] >= FAR * expected).any():
        return heavy[:0]
    heavy, expected, surprise = heavy[far], expected[far], math.log(len(values) / CHANCE)
    curvatures = np.diff(np.log(counts), 2) if len(values) > 2 else np.zeros(1)
    scatter = np.median(abs(curvatures)) / 0.6745 / math.sqrt(6)  # the deviation of one log-weight, as if normal
    excess = np.log(counts[heavy] / np.maximum(expected, np.median(counts)))
    found = _exceeds(counts, heavy, expected, surprise) & (excess > scatter * math.sqrt(2 * surprise))
    if distinct_rows and not found.all():
        rows = distinct_rows()
        found |= _exceeds(rows, heavy, _expected(values, rows, runs, heavy), surprise)
    return np.sort(heavy[found][np.argsort(-mass[heavy[found]], kind="stable")[:MOST]])


def _expected(values: Array, counts: Array, runs: Labels, places: Labels) -> Array:
    """How common the neighbours let a value be. A wide gap ends a run of neighbours.

    A log-concave distribution, such as a Poisson or a rounded normal, stays below the trend from either side.
    """
    around = places[:, None] + np.arange(-WINDOW, WINDOW + 1)
    inside = around.clip(0, len(counts) - 1)
    present = (around == inside) & (runs[inside] == runs[places, None])
    near = np.where(present, counts[inside], 0)
    first, second = near[:, [WINDOW - 1, WINDOW + 1]], near[:, [WINDOW - 2, WINDOW + 2]]
    high = first + np.sqrt(np.maximum(first - counts.min(), 0))  # squaring would magnify a count that is low by chance
    gaps = abs(np.diff(values[inside[:, WINDOW - 2 : WINDOW + 3]]))
    is_adjacent = (gaps[:, [1, 2]] < 2 * gaps[:, [0, 3]]) | (second == 0)  # a trend does not leap over absent values
    trend = np.where((first > 0) & is_adjacent, high * high / np.maximum(second, counts.min()), np.inf).min(axis=1)
    present[:, WINDOW] = False
    level = np.array([np.median(row[own]) if own.any() else 0 for row, own in zip(near, present, strict=True)])
    expected = np.max([first.max(axis=1), np.where(trend < np.inf, trend, 0), level], axis=0)
    # A short run apart from the bulk holds codes, which have no neighbours: each is compared with a rare value.
    sizes, shares = np.bincount(runs)[runs[places]], np.bincount(runs, counts / counts.sum())[runs[places]]
    are_codes = (sizes == 1) | ((sizes <= CODES) & (shares < 0.9))
    return np.where(are_codes, min(float(np.median(counts)), 2 * counts.min()), expected)


def _exceeds(counts: Array, places: Labels, expected: Array, surprise: float) -> Mask:
    """Whether a value has more ties than a Poisson distribution gives by chance. Its first row is no tie."""
    ties, rate = np.maximum(counts[places] - 1, 1e-9), np.maximum(expected - 1, (counts > 1).mean() + 1e-9)
    return np.asarray((ties >= 2) & (ties > rate) & (ties * np.log(ties / rate) - (ties - rate) > surprise))

"""From scores to p-values: the share of ordinary rows that score as low."""

import numpy as np

from mixframe.common.types import Array, Labels

LEVELS = 2048  # the most scores that a calibration keeps
TIE = 1e-9  # scores this close are equal but for rounding, and share the p-value of the highest
LEAST_UNIT = 2.0  # nats, added to the unit of oddness, which is zero if most rows are the same


def calibration(scores: Array, w: Array) -> Array:
    """Sorted scores and the p-value of each, (2, m). The lowest are all kept, and the others thinned."""
    order = np.argsort(scores)
    unit = w @ w / w.sum()  # the weight of one more row, the one that is being judged
    levels = np.minimum((np.cumsum(w[order]) + unit) / (w.sum() + unit), 1)
    scores = np.clip(scores[order], -1e308, 1e308)
    levels = levels[np.searchsorted(scores, scores + TIE, side="right") - 1]
    kept = np.unique(np.geomspace(1, len(w), min(LEVELS, 16 * len(w))).round().astype(np.intp)) - 1
    return np.array([np.r_[-1e308, scores[kept] - TIE], np.r_[unit / (w.sum() + unit), levels[kept]]])


def checked(table: Array) -> Array:
    sound = table.ndim == 2 and len(table) == 2 and table.size and np.isfinite(table).all()
    if not (sound and (table[:, 1:] >= table[:, :-1]).all() and 0 <= table[1, 0] <= table[1, -1] <= 1 + 1e-9):
        raise ValueError("A calibration must hold rising scores and their p-values.")
    return table


def p_values(table: Array, scores: Array) -> Array:
    return np.where(scores == -np.inf, 0, table[1][np.searchsorted(table[0], scores, side="right").clip(1) - 1])


def yardstick(table: Array) -> tuple[float, float]:
    """From a calibration of oddness, negated: its median, and the way from there to the ninth decile."""
    scores, shares = table
    decile, median = -scores[np.searchsorted(shares, [0.1, 0.5]).clip(1, len(scores) - 1)]
    return median, decile - median + LEAST_UNIT


def oddest(X: Array, oddness: Array, n: int) -> Labels:
    """The places of the n oddest rows that have a value, oddest first."""
    rows = np.flatnonzero(~np.isnan(X).all(axis=1))
    return rows[np.argsort(-oddness[rows], kind="stable")[:n]]

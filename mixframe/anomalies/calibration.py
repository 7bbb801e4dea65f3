"""From scores to p-values: the share of ordinary rows that score as low."""

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.common.workers import parallel_map
from mixframe.transforms.typed import TypedBlocks

LEVELS = 2048  # the most scores that a calibration keeps
TIE = 1e-9  # scores this close are equal but for rounding, and share the p-value of the highest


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


def oddest(X: Array, oddness: Array, n: int) -> Labels:
    """The places of the n oddest rows that have a value, oddest first."""
    rows = np.flatnonzero(~np.isnan(X).all(axis=1))
    return rows[np.argsort(-oddness[rows], kind="stable")[:n]]


def comparable_scores(model: TypedBlocks, X: Array, scores: Array) -> Array:
    """An incomplete row gets the score of a whole one that is as unusual, among draws that lack the same cells."""
    incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
    if not len(incomplete):
        return scores
    patterns, which = np.unique(np.isnan(X[incomplete]), axis=0, return_inverse=True)
    # As many as can be afforded for every possible pattern, so that a row's answer does not depend on the other rows.
    draws = model.draw(min(max(2**18 >> model.d, 64), 4096), np.random.default_rng(0))[0]
    whole, *partial = parallel_map(
        lambda missing: _landmarks(model.evaluate("logpdf", np.where(missing, np.nan, draws))),
        [np.zeros(model.d, dtype=bool), *patterns],
    )
    low, middle = np.array(partial)[which].T
    out = scores.copy()
    out[incomplete] = whole[1] + (scores[incomplete] - middle) * (whole[1] - whole[0] + 1e-9) / (middle - low + 1e-9)
    out[np.isnan(X).all(axis=1)] = np.inf
    return out


def _landmarks(scores: Array) -> tuple[float, float]:
    """Nearly the 5% point and the median, but steadier: the means of the lowest seventh and of the middle half."""
    ordered, n = np.sort(scores), len(scores)
    return float(ordered[: n // 7].mean()), float(ordered[n // 4 : -n // 4].mean())

"""Shrinks the correlations that a table has too few rows to show. A relation that they show clearly stays tight."""

import numpy as np

from mixframe.api import Array, Columns
from mixframe_plugins.families.elliptical_math import Scales

WIDEST = 100  # the most that the prior's variance may be, in units of its column's
FEW = 10  # a column is barely observed if it is seen in under half the rows, and under this many for each column
CLEAR = 0.1  # a regression that leaves less than this share of the variance unexplained on held-out rows is kept whole
RIDGES = np.geomspace(1e4, 1e-2, 19)  # pseudo-rows for each observed row, strongest first


def narrowed(deviations: Array, columns: Scales) -> Array:
    """The prior's deviations, within a limit that a wild value would pass."""
    return np.asarray(np.minimum(deviations, WIDEST**0.5 * columns.spread))


def tamed(pooled: Array, columns: Scales) -> Array:
    """The prior's covariance, from the components' pooled one.

    With few rows for its columns a table looks flatter than it is, so a share comes off each correlation: never more
    than the flattest direction's own variance, once Marchenko and Pastur's law has allowed for that.
    """
    deviations, ratio = np.sqrt(pooled.diagonal()), len(pooled) / max(columns.total - 1, 1)
    correlations, share = pooled / np.outer(deviations, deviations), min(1, ratio**2)
    if ratio < 1 and len(pooled) > 1:
        share = min(share, max(np.linalg.eigvalsh(correlations)[0], 0) / (1 - ratio**0.5) ** 2)
    deviations = narrowed(deviations, columns)
    return np.asarray(
        (correlations + (share + 1e-12) * (np.eye(len(pooled)) - correlations)) * np.outer(deviations, deviations)
    )


def shrinkage_factors(X: Array, w: Array, columns: Columns) -> Array | None:
    """For each column, the factor on its covariances in an M-step; None if all are one.

    A barely observed column would be fitted exactly by the others. Under EM, the factor n / (n + m) gives its
    regression on them a ridge of m pseudo-rows, and m is chosen by leaving out each of its rows in turn.
    """
    seen, factors = ~np.isnan(X), np.ones(X.shape[1])
    counts, Z = w @ seen, columns.standardise(X)
    for j in np.flatnonzero((counts < w.sum() / 2) & (counts < FEW * X.shape[1])):
        own = Z[seen[:, j]]
        ridge = _ridge(np.delete(own, j, axis=1), own[:, j]) * counts[j]
        factors[j] = w.sum() / (w.sum() + ridge)
    return factors if factors.min() < 1 else None


def _ridge(Z: Array, y: Array) -> float:
    """The strongest whose held-out error is within a standard error of the best."""
    if len(y) < 4 or not Z.shape[1]:
        return float(RIDGES[0])
    axes, lengths, _ = np.linalg.svd(Z - Z.mean(axis=0), full_matrices=False)
    y, kept = y - y.mean(), lengths**2 / (lengths**2 + len(y) * np.r_[RIDGES, 1e-8][:, None])
    errors = ((y - kept * (y @ axes) @ axes.T) / np.maximum(1 - 1 / len(y) - kept @ axes.T**2, 1e-12)) ** 2
    best = errors[errors.mean(axis=1).argmin()]
    if best.mean() < CLEAR * y.var():
        return 0.0
    is_close = (errors - best).mean(axis=1) <= (errors - best).std(axis=1) / len(y) ** 0.5
    return float(np.r_[RIDGES, 0][is_close.argmax()])

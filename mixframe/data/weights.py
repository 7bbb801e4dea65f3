"""Checks and scales the weights that users give their rows."""

from typing import Any

import numpy as np

from mixframe.common.checks import are_whole, as_numbers
from mixframe.common.types import Array, Labels


def check_weights(sample_weight: Any, n: int) -> Array:
    """One finite number of at least zero for each row."""
    w = as_numbers("sample_weight", sample_weight)
    w = np.full(n, w) if w.ndim == 0 else np.ascontiguousarray(w)
    if w.shape != (n,):
        raise ValueError(f"sample_weight must have one value for each of the {n} rows; got shape {w.shape}.")
    if n and not (w.min() >= 0 and w.max() < np.inf):
        i = int(np.argmin((w >= 0) & (w < np.inf)))
        raise ValueError(f"sample_weight must be finite and not negative; row {i} has {w[i]}.")
    return w


def weight_scale(total: float, largest: float, norm: float, whole: bool) -> float:
    """Whole numbers are counts. Other weights are relative, and are scaled to sum to their effective sample size."""
    if not largest:
        raise ValueError("Every row has a sample_weight of zero, or nothing observed. At least one must count.")
    return 1 if whole and largest <= 2**53 else total / norm / norm


def as_weights(sample_weight: Any, n: int, blank: Labels) -> Array | None:
    """A user's weights, scaled, with none for the `blank` rows."""
    if sample_weight is None and not len(blank):
        return None
    w = check_weights(1 if sample_weight is None else sample_weight, n)
    if len(blank):
        w = w.copy()
        w[blank] = 0
    if 0 < w.max() <= 2**53 and are_whole(w):
        return w
    relative: Array = w / (w.max() or 1)
    relative *= weight_scale(relative.sum(), relative.max(), float(np.linalg.norm(relative)), False)
    return relative


def effective_weights(w: Array) -> Array:
    """Relative weights, which sum to the rows that they are worth."""
    return np.asarray(w * w.sum() / (w @ w))

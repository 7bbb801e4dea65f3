"""Repeated values: the grid that a column is recorded on, and equal rows."""

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array

EPSILON = float(np.finfo(float).eps)
SHARED = 3  # the rows that must hold a value for a model to keep it as such


def row_keys(X: Array) -> NDArray[np.void]:
    """One value for each row, which can be sorted, and is the same for rows with the same cells and missing cells."""
    rows = np.ascontiguousarray(np.where(np.isnan(X), np.nan, X + 0.0))
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


def grid(ordered: Array, size: float) -> tuple[float, float]:
    """The step, and the share of the gaps between neighbouring values that are one step."""
    gaps = ordered[1:] - ordered[:-1]
    noise = 4 * EPSILON * np.maximum(-ordered[:-1], ordered[1:])
    gaps = gaps[gaps > noise]
    if not len(gaps):
        return 1e-5 * (size or 1), 1  # a constant has no scale but its own size
    # Arithmetic, or a trip through float32, splits tied values into near-copies. Look for the grid behind them.
    if len(gaps) < 0.8 * len(ordered) and (wide := gaps > 1e-3 * np.quantile(gaps, 0.98)).sum() >= 2:
        step, share = _step(gaps[wide], size)
        if share > 0.5 and gaps[~wide].max(initial=0) < 1e-3 * step:
            return step, share
    return _step(gaps, size)


def _step(gaps: Array, size: float) -> tuple[float, float]:
    quartile = (len(gaps) - 1) // 4  # not the smallest gap, which one stray value would set
    step = max(float(np.partition(gaps, quartile)[quartile]), 1e-30 * size)
    return step, np.count_nonzero(abs(gaps - step) < 0.02 * step) / len(gaps)

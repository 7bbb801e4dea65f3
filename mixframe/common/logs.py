"""Arithmetic on logarithms."""

import numpy as np

from mixframe.common.types import Array


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    """As SciPy's, without its cost on small arrays or its import."""
    peak = np.maximum(values.max(axis=axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis))

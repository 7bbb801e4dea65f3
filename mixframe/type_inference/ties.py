"""The measurements of repeated values. Everything that the library believes of ties is derived from these three.

`tally` counts each value. From it, `atoms` finds the values that have a probability of their own.
`grid` finds the step that a column is recorded in. It gives a schema's `grain`, and the `step`, `rounded` and
`interval` of `Columns`, which dequantisation and the families' allowance for rounding then read.
`row_keys` tells which whole rows are equal. Their ties say nothing of a column; `data.repeats` weighs them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array

EPSILON = float(np.finfo(float).eps)
SHARED = 3  # the rows that must hold a value for a model to keep it as such
SPLIT = 1e-3  # of a step: values this close are one, which arithmetic or float32 has split


class Grid(NamedTuple):
    """The gap between neighbouring values, the share of the gaps that have that size, and the count of values."""

    step: float
    regularity: float
    distinct: int


def tally(column: Array, w: Array | None) -> tuple[Array, Array]:
    """The distinct values that are not NaN, in rising order, and the weight of each."""
    if w is None:
        values, mass = np.unique(column, return_counts=True)
    else:
        values, places = np.unique(column, return_inverse=True)
        mass = np.bincount(places, w, len(values))
    seen = values == values
    return values[seen] + 0.0, mass[seen].astype(float)  # adding turns -0.0 into 0.0


def row_keys(X: Array) -> NDArray[np.void]:
    """One value for each row, which can be sorted, and is the same for rows with the same cells and missing cells."""
    rows = np.ascontiguousarray(np.where(np.isnan(X), np.nan, X + 0.0))
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


def grid(ordered: Array) -> Grid:
    """That of sorted cells, with their repeats. Cells that differ only in their last bits count as equal."""
    size, gaps = max(-ordered[0], ordered[-1]), ordered[1:] - ordered[:-1]
    gaps = gaps[gaps > 4 * EPSILON * np.maximum(-ordered[:-1], ordered[1:])]
    if not len(gaps):
        return Grid(1e-5 * (size or 1), 1, 1)  # a constant has no scale but its own size

    def of(steps: Array) -> Grid:
        quartile = (len(steps) - 1) // 4  # not the smallest gap, which one stray value would set
        step = max(float(np.partition(steps, quartile)[quartile]), 1e-30 * size)
        return Grid(step, np.count_nonzero(abs(steps - step) < 0.02 * step) / len(steps), len(gaps) + 1)

    # If there are many ties, the smallest gaps may be those within split values. Look for a grid without them.
    if len(gaps) < 0.8 * len(ordered) and (wide := gaps > SPLIT * np.quantile(gaps, 0.98)).sum() >= 2:
        coarse = of(gaps[wide])
        if coarse.regularity > 0.5 and gaps[~wide].max(initial=0) < SPLIT * coarse.step:
            return coarse
    return of(gaps)

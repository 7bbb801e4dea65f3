"""What a family may know about a table's columns before it sees the rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixframe.data.table import column_label
from mixframe.data.types import Array, Names

EPSILON = float(np.finfo(float).eps)
LARGEST = 1e100  # squares and their reciprocals, summed over any table, must stay finite


@dataclass(frozen=True, eq=False)
class Columns:
    """One value for each column. All of them follow a change of units.

    `step` is the gap between neighbouring values: the recording unit of rounded data, and tiny otherwise.
    `spread` is the standard deviation, but never zero. `total` is the table's weight in rows.
    """

    low: Array
    high: Array
    centre: Array
    spread: Array
    step: Array
    total: float

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Whether the column holds one value, but for rounding error."""
        return np.asarray(self.high - self.low < self.step / 2)

    def standardise(self, X: Array) -> Array:
        return (X - self.centre) / self.spread


def describe(X: Array, w: Array, total: float, names: Names) -> Columns:
    """Describe the columns of weighted rows."""
    values = np.array(X.T, order="C")
    ordered = np.sort(values, axis=1)
    low, high = ordered[:, 0].copy(), ordered[:, -1].copy()
    size = np.maximum(-low, high)
    for j in np.flatnonzero((size > LARGEST) | ((size > 0) & (size < 1 / LARGEST))):
        raise ValueError(
            f"The values in {column_label(int(j), names)} reach {size[j]:.3g}, outside the limits of "
            f"{1 / LARGEST:g} to {LARGEST:g} in size. Rescale the column, or drop rows that hold a marker value."
        )
    step = np.array([_step(column, magnitude) for column, magnitude in zip(ordered, size, strict=True)])
    share = w / w.sum()
    values -= low[:, None]
    offset = values @ share
    values -= offset[:, None]
    spread = np.sqrt(np.square(values, out=values) @ share)
    return Columns(low, high, low + offset, np.maximum(spread, step / 4), step, total)


def _step(ordered: Array, size: float) -> float:
    gaps = ordered[1:] - ordered[:-1]
    noise = 4 * EPSILON * np.maximum(-ordered[:-1], ordered[1:])
    gaps = gaps[gaps > noise]
    if not len(gaps):
        return 1e-5 * (size or 1)  # a constant has no scale but its own size
    quartile = (len(gaps) - 1) // 4  # not the smallest gap, which one stray value would set
    return max(float(np.partition(gaps, quartile)[quartile]), 1e-30 * size)

"""How work on rows is cut up for the threads."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array


def row_cost(n_components: int, d: int) -> float:
    """Roughly the processor cycles that one row takes in a pass. It only decides how work is cut up."""
    return n_components * (3 + d / 4 + d * d / 7)


@functools.lru_cache(256)
def chunks(n: int, n_components: int, d: int, lean: bool = False) -> tuple[slice, ...]:
    """Cut n rows into pieces long enough to repay a thread, yet quick to interrupt and small in memory.

    `lean` work makes no table of rows by components. It may skip most of its cost, so its pieces are longer.
    """
    cost = row_cost(n_components, d)
    if lean:
        longest = min(65536, max(1536, 2e8 / cost, min(6144, 4e9 / cost)), 2**22 / d)
    else:
        longest = min(65536, max(1536, 2e8 / cost), max(384, 2**19 / n_components), max(384, 2**20 / d))
    worth_sharing = min(8, n * cost // 4e5, n // (8 * d))
    count = int(max(-(-n // longest), worth_sharing // 2 * 2, 1))
    return tuple(slice(n * i // count, n * (i + 1) // count) for i in range(count))


def as_floats(X: NDArray[Any], lean: bool = False) -> Array:
    """The same cells as native, aligned float64, copied only if they are not. For `lean` work, float32 will do."""
    return X if (X.dtype == np.float64 or (lean and X.dtype == np.float32)) and X.flags.aligned else X.astype(float)

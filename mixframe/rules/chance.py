"""When rows that keep a rule are evidence for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixframe.common.types import Array

WRONG = 0.01  # the share of its rows that may break a rule
CONTRAST = 20  # times as many would have to break it by chance
FALSE_RULES = 1e-3  # that chance may give a table, of each kind


def allowed(rows: Any) -> Any:
    """The exceptions that so many rows may have. From 25 rows on, that is at least one."""
    return np.maximum(WRONG * rows, rows >= 25)


def is_beyond_chance(exceptions: int, rows: int, chance: float, tries: float) -> bool:
    """Whether so few exceptions make a rule, one of many `tries`, which a row would otherwise break by that chance."""
    from scipy import special

    if not (rows > 0 and exceptions <= allowed(rows) and CONTRAST * exceptions <= chance * rows):
        return False
    return bool(special.bdtr(exceptions, rows, chance) * tries < FALSE_RULES)


def excerpt(cells: Array, places: Sequence[int], rows: Any = slice(None)) -> Array:
    """Some rows, for a rule that reads only the columns at these places. The others are left unset, at no cost."""
    own = np.array([cells[j, rows] for j in places])
    copy = np.empty((len(cells), own.shape[1]))
    copy[list(places)] = own
    return copy


def shuffled(cells: Array, places: Sequence[int]) -> Array:
    """An `excerpt` in which each of those columns is dealt anew."""
    copy = np.empty(cells.shape)
    copy[list(places)] = np.random.default_rng(0).permuted(cells[list(places)], axis=1)
    return copy

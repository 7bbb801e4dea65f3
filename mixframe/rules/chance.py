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


def shuffled(cells: Array, places: Sequence[int]) -> Array:
    """With some columns dealt anew."""
    cells, rng = np.array(cells, order="C"), np.random.default_rng(0)
    cells[list(places)] = rng.permuted(cells[list(places)], axis=1)
    return cells

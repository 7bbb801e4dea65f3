"""Names for the types that every layer shares."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]  # always float64, which NumPy's stubs lose track of
Labels: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Params: TypeAlias = Mapping[str, Array]
Names: TypeAlias = tuple[str, ...] | None
Rng: TypeAlias = np.random.Generator
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Label: TypeAlias = Callable[[int], str]  # what a message calls the column at a place

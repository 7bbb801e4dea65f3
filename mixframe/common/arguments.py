"""Checks of users' settings, with errors that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from mixframe.common.types import Rng, Seed


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """The value, which must be a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number {_span(low, high)}; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """The value, which must be a finite number from `low` to `high`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high):
        raise ValueError(f"{name} must be a number {_span(low, high)}; got {value!r}.")
    return number


def check_choice(name: str, value: Any, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not (isinstance(value, str | bool | np.bool_ | None) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


def as_rng(seed: Seed, name: str = "rng") -> Rng:
    """A generator from a seed, a generator or a legacy RandomState, which is advanced."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31, size=4))
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be None, a whole number from 0 or a NumPy generator; got {seed!r}.") from None


def split(rng: Rng, count: int) -> list[Rng]:
    """Independent generators, one for each task that may run on another thread."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]


def _span(low: float, high: float) -> str:
    if low == -math.inf:
        return "that is finite"
    return f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"

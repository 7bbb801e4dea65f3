"""Kinds of parameter. Declaring them gives a family flattening, counting, slicing, checking and saving."""

import math
from dataclasses import dataclass

import numpy as np

from mixframe.common.types import Array


@dataclass(frozen=True)
class Real:
    """Any finite numbers. `shape` is that of one component's value; a shared value has no component axis.

    Optimizers move a parameter's free coordinates, which have the value's shape and may be any numbers.
    """

    shape: tuple[int, ...] = ()
    shared: bool = False

    @property
    def size(self) -> int:
        """The degrees of freedom in one value."""
        return math.prod(self.shape)

    def stacked(self, count: int) -> tuple[int, ...]:
        """The shape of the values of this many components."""
        return self.shape if self.shared else (count, *self.shape)

    def fault(self, value: Array) -> str | None:
        """What a value must be, if it is not."""
        return None if np.isfinite(value).all() else "finite"

    def free(self, value: Array) -> Array:
        """The free coordinates of a value."""
        return value

    def constrain(self, free: Array) -> Array:
        """The inverse of `free`."""
        return free

    def pull(self, value: Array, gradient: Array) -> Array:
        """The gradient in free coordinates, from that in the value."""
        return gradient


@dataclass(frozen=True)
class Fixed(Real):
    """Numbers that the start sets and no optimizer moves."""

    @property
    def size(self) -> int:
        return 0


@dataclass(frozen=True)
class Positive(Real):
    """Numbers above zero."""

    def fault(self, value: Array) -> str | None:
        return super().fault(value) or (None if (value > 0).all() else "above zero")

    def free(self, value: Array) -> Array:
        return np.log(value)

    def constrain(self, free: Array) -> Array:
        return np.exp(np.clip(free, -700, 700))

    def pull(self, value: Array, gradient: Array) -> Array:
        return gradient * value


@dataclass(frozen=True)
class Angles(Real):
    """One angle for each of the family's columns, which marks those as angles too. A `period` is one turn."""

    period: float = math.tau


def unwrapped(values: Array, reference: Array, periods: Array | float) -> Array:
    """Angles moved by whole turns to within half a turn of the reference. A period of zero marks a plain number."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(periods, values - periods * np.round((values - reference) / periods), values)


@dataclass(frozen=True)
class Simplex(Real):
    """Shares that sum to one along the last axis."""

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-1]) * (self.shape[-1] - 1)

    def fault(self, value: Array) -> str | None:
        valid = (value >= 0).all() and (abs(value.sum(axis=-1) - 1) < 1e-6).all()
        return None if valid else "at least zero, and sum to one"

    def free(self, value: Array) -> Array:
        return np.log(np.maximum(value, 1e-300))

    def constrain(self, free: Array) -> Array:
        shares = np.exp(free - free.max(axis=-1, keepdims=True))
        return np.asarray(shares / shares.sum(axis=-1, keepdims=True))

    def pull(self, value: Array, gradient: Array) -> Array:
        return np.asarray(value * (gradient - (gradient * value).sum(axis=-1, keepdims=True)))


@dataclass(frozen=True)
class Cholesky(Real):
    """A lower triangular matrix with a positive diagonal; `shape` is (d, d)."""

    @property
    def size(self) -> int:
        return self.shape[0] * (self.shape[0] + 1) // 2

    def fault(self, value: Array) -> str | None:
        valid = (value.diagonal(0, -2, -1) > 0).all() and not np.triu(value, 1).any()
        return super().fault(value) or (None if valid else "lower triangular with a positive diagonal")

    def free(self, value: Array) -> Array:
        return _with_diagonal(value, Positive().free(value.diagonal(0, -2, -1)))

    def constrain(self, free: Array) -> Array:
        return _with_diagonal(free, Positive().constrain(free.diagonal(0, -2, -1)))

    def pull(self, value: Array, gradient: Array) -> Array:
        return _with_diagonal(gradient, gradient.diagonal(0, -2, -1) * value.diagonal(0, -2, -1))


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    lower = np.tril(matrices)
    np.einsum("...ii->...i", lower)[...] = diagonal
    return lower

"""Per-column bijections onto the real line, with exact Jacobians. A family then models the warped rows."""

import math
from typing import NamedTuple, Self

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask

LOG_ROOT_TAU = math.log(2 * math.pi) / 2


class Warp(NamedTuple):
    """One value of each field for each column. A column is first freed of its bounds, then made more nearly normal.

    Between two bounds, y is the probit of x's place. Beside one, it is the probit of an exponential with mean
    `reach`, until `cap` reaches away, and straight from there. A value on a bound counts as lying `inset` inside.
    Then z = asinh((y - centre) / width), where that ratio is from `first` to `last`, and straight beyond. The straight
    ends leave a family's tails what they were, so means that it has still exist.
    """

    low: Array
    high: Array
    inset: Array
    reach: Array
    cap: Array
    centre: Array
    width: Array
    first: Array
    last: Array

    def checked(self, d: int) -> Self:
        """Itself, if it is a bijection of d columns."""
        table = np.array(self)
        sound = table.shape == (len(self), d) and np.isfinite(table[2:]).all() and (table[[2, 3, 4, 6]] > 0).all()
        if not (sound and (self.low < self.high).all() and (self.first <= self.last).all()):
            raise ValueError(f"The warp is not a bijection of {d} columns.")
        return self

    @property
    def is_curved(self) -> bool:
        return bool((self.first < self.last).any())

    @property
    def changed(self) -> Mask:
        """The columns that it does not leave as they are."""
        is_straight = (self.first == 0) & (self.last == 0) & (self.centre == 0) & (self.width == 1)
        return np.asarray(np.isfinite(self.low) | np.isfinite(self.high) | ~is_straight)

    def take(self, columns: Labels) -> "Warp":
        return Warp(*(field[columns] for field in self))

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def shapes(self) -> Array:
        """The fields of the asinh stage, as the kernels take them."""
        return np.array([self.centre, self.width, self.first, self.last], float)

    def forward(self, X: Array) -> tuple[Array, Array]:
        """The warped cells, and the log of each row's Jacobian: of the cells that it has, and -inf out of bounds."""
        Z, log_jacobians = np.array(X, float), np.zeros(len(X))
        if self.is_bounded:
            Z, log_slopes = self.unbound(Z)
            log_jacobians = log_slopes.sum(axis=1, where=~np.isnan(X))
        kernels.bend(Z, self.shapes, log_jacobians)
        return Z, log_jacobians

    def inverse(self, Z: Array) -> Array:
        curved = np.clip(Z, np.arcsinh(self.first), np.arcsinh(self.last))
        return self._bound(self.centre + self.width * (np.sinh(curved) + (Z - curved) * np.cosh(curved)))

    def _sides(self) -> tuple[Labels, Labels, Array, Array]:
        """The columns with two bounds and those with one; and for the latter, that bound and the way inwards."""
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        one = np.flatnonzero(below != above)
        edges = np.where(below, self.low, self.high)[one]
        return np.flatnonzero(below & above), one, edges, np.where(below[one], 1.0, -1.0)

    def unbound(self, X: Array) -> tuple[Array, Array]:
        """The first stage of `forward`."""
        log_slopes = np.zeros(X.shape)
        two, one, edges, signs = self._sides()
        if not len(two) + len(one):
            return X, log_slopes
        from scipy import special

        Y = X.copy()
        lower, upper, span = X[:, two] - self.low[two], self.high[two] - X[:, two], (self.high - self.low)[two]
        y = special.ndtri(_inside(np.minimum(lower, upper), self.inset[two], span))
        Y[:, two], log_slopes[:, two] = np.where(lower < upper, y, -y), y * y / 2 + LOG_ROOT_TAU - np.log(span)

        v = _inside(signs * (X[:, one] - edges), self.inset[one], self.reach[one])
        capped = np.minimum(v, self.cap[one])
        y = -special.ndtri_exp(-capped)
        log_slope = y * y / 2 + LOG_ROOT_TAU - capped
        Y[:, one], log_slopes[:, one] = (
            signs * (y + (v - capped) * np.exp(log_slope)),
            log_slope - np.log(self.reach[one]),
        )
        log_slopes[(self.low > X) | (self.high < X)] = -np.inf
        return Y, log_slopes

    def _bound(self, Y: Array) -> Array:
        two, one, edges, signs = self._sides()
        if not len(two) + len(one):
            return Y
        from scipy import special

        X = Y.copy()
        gap = (self.high - self.low)[two] * special.ndtr(-abs(Y[:, two]))
        X[:, two] = np.where(Y[:, two] < 0, self.low[two] + gap, self.high[two] - gap)

        y, top = signs * Y[:, one], -special.ndtri_exp(-self.cap[one])
        beyond = np.maximum(y - top, 0) * np.exp(self.cap[one] - top * top / 2 - LOG_ROOT_TAU)
        X[:, one] = edges + signs * self.reach[one] * (beyond - special.log_ndtr(-np.minimum(y, top)))
        return X


def _inside(gaps: Array, inset: Array, unit: Array) -> Array:
    """Distances from a bound, in the unit, and never zero."""
    with np.errstate(over="ignore"):
        return np.clip(np.where(gaps <= 0, inset, gaps) / unit, 1e-300, 1e290)

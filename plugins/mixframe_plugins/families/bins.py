"""A number column as levels: bins, within each of which it has a fixed histogram, and then its atoms."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from mixframe.api import Array, Labels, check_count
from mixframe.api.toolkit import LatticeLaws, Option


@dataclass(frozen=True, eq=False)
class Bins(Option):
    """Piece i lies between knots i and i + 1, is flat, and holds `masses[i]`, in any unit.

    starts: each bin's first piece, and then the number of pieces.
    is_whole: whether the numbers are, so that the density at each is its probability.
    indicator: the column that says which atom a row has, or -1.
    bounds: those that were declared. Between them and the outermost knots a number has a tiny density.
    """

    name = "bins"
    knots: Array = field(repr=False)
    masses: Array = field(repr=False)
    starts: Labels = field(repr=False)
    is_whole: bool = False
    indicator: int = -1
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", np.asarray(self.starts, dtype=np.intp))
        check_count("indicator", self.indicator, -1)
        rises = all(len(x) > 1 and (np.diff(x) > 0).all() for x in (self.knots, self.starts))
        fits = (self.starts[0], self.starts[-1]) == (0, len(self.masses)) and len(self.knots) == len(self.masses) + 1
        is_inside = self.bounds[0] <= self.knots[0] and self.knots[-1] <= self.bounds[1]
        if not (
            rises and fits and is_inside and np.isfinite([*self.knots, *self.masses]).all() and min(self.masses) > 0
        ):
            raise ValueError("Bins need rising knots, a mass above zero between each two, and a run of those each.")

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @functools.cached_property
    def owners(self) -> Labels:
        """Each piece's bin."""
        return np.repeat(np.arange(self.count), np.diff(self.starts))

    @functools.cached_property
    def shares(self) -> Array:
        """Each piece's share of its bin."""
        return np.asarray(self.masses / np.bincount(self.owners, self.masses)[self.owners])

    @functools.cached_property
    def _places(self) -> Array:
        """Of each knot: the bins below it, in part and whole."""
        return np.cumsum(np.pad(self.shares, (1, 0)))

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance within each bin."""
        centres, widths = (self.knots[1:] + self.knots[:-1]) / 2, np.diff(self.knots)
        means = np.bincount(self.owners, self.shares * centres)
        squares = (centres - means[self.owners]) ** 2 + (widths**2 - self.is_whole) / 12
        return means.astype(float), np.bincount(self.owners, self.shares * squares).astype(float)

    def compiled(self) -> tuple[Array, Array, Labels, int, int, float, float]:
        """What `kernels.Tilts` takes."""
        log_densities = np.log(self.shares) - np.log(np.diff(self.knots))
        return self.knots, log_densities, self.owners, self.indicator, self.count, *self.bounds

    def place_of(self, x: Array) -> Array:
        """A number's bin, plus the share of that bin that lies at or below it."""
        return np.interp(np.floor(x) + 0.5 if self.is_whole else x, self.knots, self._places)

    def number_at(self, places: Array) -> Array:
        """The inverse of `place_of`."""
        x = np.interp(places, self._places, self.knots)
        return np.maximum(np.ceil(x - 0.5 - 1e-9), self.knots[0] + 0.5) + 0.0 if self.is_whole else x


@dataclass(frozen=True)
class BinnedDistributions:
    """Distributions of numbers, from the distributions of their bins."""

    bins: Bins
    levels: LatticeLaws

    def cdf(self, x: Array) -> Array:
        places = self.bins.place_of(x)
        below, through = self.levels.cdf(places - 1), self.levels.cdf(places)
        return np.asarray(below + places % 1 * (through - below))

    def ppf(self, q: Array | float) -> Array:
        own = self.levels.ppf(q)
        below, through = self.levels.cdf(own - 1), self.levels.cdf(own)
        return self.bins.number_at(own + np.clip((q - below) / np.maximum(through - below, 1e-300), 0, 1))

    def mean(self) -> Array:
        return np.asarray((self.levels.probabilities @ self.bins.moments[0])[self.levels.rows])

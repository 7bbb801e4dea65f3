"""What an anomaly scorer answers, and the one that needs nothing but a density."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.anomalies import calibration
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.workers import parallel_map
from mixframe.transforms.typed import TypedMixture


class Reference(NamedTuple):
    """A mixture against which the cells of some `rows` are judged, and those rows in its units, Z.

    overshoot: how far each cell lies past its column's `ends`, (2, d), in nats.
    """

    mixture: TypedMixture
    rows: Labels
    Z: Array
    overshoot: Array
    ends: Array


class AnomalyScorer(ABC):
    @abstractmethod
    def oddness(self, X: Array) -> Array:
        """Of rows of cells, in nats, (n,). A row with nothing in it is the least odd."""

    @abstractmethod
    def p_values(self, oddness: Array) -> Array:
        """The chance that an ordinary row is as odd."""

    @abstractmethod
    def references(self, X: Array, hidden: Mask) -> Iterator[Reference]:
        """One for each group of the rows, in which the hidden cells are missing."""

    def tempered(self, p_values: Array, overshoot: Array) -> Array:
        """The p-values of cells, from those under a reference's mixture and from its overshoot."""
        return np.asarray(p_values * np.exp(-overshoot))

    def cells(self, values: Array, j: int) -> Array:
        """Those of column j, from values in the references' units."""
        return values


class CalibratedScorer(AnomalyScorer):
    """Its `calibration` holds the training rows' oddness, negated, and their p-values."""

    calibration: Array

    @functools.cached_property
    def yardstick(self) -> tuple[float, float]:
        return calibration.yardstick(self.calibration)

    def p_values(self, oddness: Array) -> Array:
        """The share of the training rows that are as odd, or less for a row that is far odder than the bulk of them.

        A share alone could never be below 1 / n, nor below the share of the table that is grossly wrong. So a bound
        like Chebyshev's caps it: a row that lies k yardsticks out gets at most 1 / k^2.
        """
        median, unit = self.yardstick
        bound = np.maximum((oddness - median) / unit, 1) ** -2
        return np.asarray(np.minimum(calibration.p_values(self.calibration, -oddness), bound))

    def threshold(self, level: float) -> float:
        """The oddness past which a row's p-value is at most the level."""
        (scores, shares), (median, unit) = self.calibration, self.yardstick
        by_share = -np.append(scores, 1e308)[np.searchsorted(shares, level, side="right")]
        return float(min(by_share, median + unit / level**0.5) if level else by_share)


@dataclass(frozen=True, eq=False)
class DensityScorer(AnomalyScorer):
    """For a model that has not seen a table: a row is as odd as its density is low.

    `stored` is an older file's calibration, on held-out rows. Without it the mixture's own draws stand in for those.
    """

    mixture: TypedMixture
    stored: Array | None = None

    @functools.cached_property
    def drawn_scores(self) -> Array:
        """The log-densities of many fixed draws."""
        return self.mixture.logpdf(self.mixture.draw(2**16, np.random.default_rng(0)))

    @functools.cached_property
    def _calibration(self) -> Array:
        if self.stored is not None:
            return self.stored
        return calibration.calibration(self.drawn_scores, np.ones(len(self.drawn_scores)))

    def oddness(self, X: Array) -> Array:
        """An incomplete row gets the score of a whole one that is as unusual, among draws that lack the same cells."""
        mixture, scores, incomplete = self.mixture, self.mixture.logpdf(X), np.flatnonzero(np.isnan(X).any(axis=1))
        if not len(incomplete):
            return -scores
        patterns, which = np.unique(np.isnan(X[incomplete]), axis=0, return_inverse=True)
        # As many as can be afforded for every possible pattern, so that a row's answer does not depend on the others.
        draws = mixture.draw(min(max(2**18 >> mixture.d, 64), 4096), np.random.default_rng(0))
        whole, *partial = parallel_map(
            lambda missing: _landmarks(mixture.logpdf(np.where(missing, np.nan, draws))),
            [np.zeros(mixture.d, dtype=bool), *patterns],
        )
        low, middle = np.array(partial)[which].T
        stretch = (whole[1] - whole[0] + 1e-9) / (middle - low + 1e-9)
        scores[incomplete] = whole[1] + (scores[incomplete] - middle) * stretch
        scores[np.isnan(X).all(axis=1)] = np.inf
        return -scores

    def p_values(self, oddness: Array) -> Array:
        return calibration.p_values(self._calibration, -oddness)

    def references(self, X: Array, hidden: Mask) -> Iterator[Reference]:
        Z = np.where(hidden, np.nan, X)
        yield Reference(self.mixture, np.arange(len(X)), Z, np.zeros(X.shape), self.mixture.support())


def _landmarks(scores: Array) -> tuple[float, float]:
    """Nearly the 5% point and the median, but steadier: the means of the lowest seventh and of the middle half."""
    ordered, n = np.sort(scores), len(scores)
    return float(ordered[: n // 7].mean()), float(ordered[n // 4 : -n // 4].mean())

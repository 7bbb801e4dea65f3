"""Negative binomial components."""

from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Params, Rng
from mixframe_plugins.families.counts import Counts

START_EXCESS = 0.1  # a start's variance exceeds a Poisson's by at least this share


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Independent counts, each with the mean `rate` and the variance rate + dispersion * rate^2.

    prior: as in `Poisson`. It also keeps each dispersion from zero and from infinity, as weakly.
    """

    name = "negative_binomial"
    names = ("rates", "dispersions")

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        """By moments, as if one more row lay a whole rate away."""
        rates, seen, cells = super().init(X, R, rng)["rates"], R.T @ ~np.isnan(X), np.nan_to_num(X)
        squares = R.T @ cells**2 - 2 * rates * (R.T @ cells) + seen * rates**2
        excess = (squares + rates**2) / (seen + 1) / rates - 1
        return {"rates": rates, "dispersions": np.maximum(excess / rates, START_EXCESS / np.maximum(rates, 1))}

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        return self._counts(old).rebased(np.ascontiguousarray(statistics), np.ascontiguousarray(new["dispersions"]))

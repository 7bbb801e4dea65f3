"""Von Mises components."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.api import Angles, Array, Fixed, Labels, Laws, Mask, Params, Positive, Real, Rng, Rows, check_number
from mixframe_plugins.families.exponential import LEAST_DISPERSION, Exponential, diagonal, newton, ratio

OVERHANG = 0.02  # of a period: how far a table may reach beyond a usual range, as 3.142 does, and still get that range


@dataclass(frozen=True)
class VonMises(Exponential):
    """Independent angles. The density repeats, and integrates to one over one period.

    period: one turn, in the columns' units: 24 for hours, 360 for degrees.
    prior: pseudo-rows that draw each concentration towards a typical one. With any, a component is also at least half
        a step wide in a rounded column. 0 for maximum likelihood.

    Means and draws lie in the turn that begins at `origins`, which follows the table. Moments are the circular ones.
    """

    name = "von_mises"
    concentration_terms = ("concentrations",)
    period: float = math.tau

    def __post_init__(self) -> None:
        super().__post_init__()
        if not check_number("period", self.period):
            raise ValueError(f"period must be above zero; got {self.period!r}.")

    @property
    def _radian(self) -> float:
        return self.period / math.tau

    def parameters(self, d: int) -> dict[str, Real]:
        means = Angles((d,), period=self.period)
        return {"means": means, "concentrations": Positive((d,)), "origins": Fixed((d,), shared=True)}

    def _origins(self, low: Array, high: Array) -> Array:
        """Zero or minus half a turn, if that holds these ranges; or else the 24th of a turn that lies below them."""
        low, high = low / self.period, high / self.period
        holds = [(low > start - OVERHANG) & (high < start + 1 + OVERHANG) for start in (0, -0.5)]
        return np.asarray(self.period * np.select(holds, [0, -0.5], np.floor(24 * low) / 24))

    def _wrapped(self, params: Params, angles: Array) -> Array:
        return np.asarray(params["origins"] + (angles - params["origins"]) % self.period)

    def from_known(self, **values: Array) -> Params:
        if values.keys() == {"means", "concentrations"} and values["means"].ndim == 2:
            values["origins"] = self._origins(values["means"].min(axis=0), values["means"].max(axis=0))
        return values

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        columns = self.columns or Rows(X).columns
        return self._tidied({**super().init(X, R, rng), "origins": self._origins(columns.low, columns.high)})

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        return self._tidied(super().update(params, counts, statistics))

    def _tidied(self, params: Params) -> Params:
        return {**params, "means": self._wrapped(params, params["means"])}

    def _sufficient(self, X: Array) -> tuple[Array, Array]:
        return np.cos(X / self._radian), np.sin(X / self._radian)

    def _natural(self, params: Params) -> tuple[Array, Array, Array]:
        from scipy.special import i0e

        kappa, (cosines, sines) = params["concentrations"], self._sufficient(params["means"])
        return -kappa - np.log(self.period * i0e(kappa)), kappa * cosines, kappa * sines

    def _concentration_at(self, means: Array, spread: Array) -> Array:
        return ratio(np.array(self._radian), spread) ** 2

    def _solve(self, first: Array, second: Array, share: Array, anchor: Array, spread: Array) -> Params:
        length = np.clip(np.hypot(first, second), LEAST_DISPERSION, 1 - LEAST_DISPERSION)
        dispersion = 1 - length + share / (2 * anchor)

        def step(kappa: Array) -> Array:
            own = _resultant(kappa)
            bend = np.where(kappa < 1e4, 1 - own / kappa - own**2, 0.5 / kappa**2)  # the first cancels when large
            return np.asarray((1 - own + share / (2 * kappa) - dispersion) / (bend + share / (2 * kappa**2)))

        means, kappa = self._radian * np.arctan2(second, first), newton((length + share) / (2 * dispersion), step)
        return {"means": means, "concentrations": np.minimum(kappa, 1 + self._concentration_at(means, spread))}

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        rows, first, second = np.hsplit(self.statistics(params, X, R), 3)
        kappa, (cosines, sines) = params["concentrations"], self._sufficient(params["means"])
        return {
            "means": kappa * (second * cosines - first * sines) / self._radian,
            "concentrations": first * cosines + second * sines - rows * _resultant(kappa),
        }

    def support(self, params: Params) -> Array:
        return np.tile([params["origins"], params["origins"] + self.period], (len(params["means"]), 1, 1))

    def moments(self, params: Params) -> tuple[Array, Array]:
        variances = -2 * self._radian**2 * np.log(_resultant(params["concentrations"]))
        return self._wrapped(params, params["means"]), diagonal(variances)

    def frame(self, params: Params) -> tuple[Array, Array]:
        return self._wrapped(params, params["means"]), diagonal(self._radian / np.sqrt(params["concentrations"] + 0.3))

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        offsets = self._radian * rng.vonmises(0, params["concentrations"][labels])
        return self._wrapped(params, params["means"][labels] + offsets)

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        (rows, columns), own = wanted.nonzero(), (params["means"], params["concentrations"])
        means, kappa = (each[labels[rows], columns][None] for each in own)
        return AngleDistributions(np.ones_like(means), means, kappa, params["origins"][columns], self.period)

    def mixed_conditional(self, params: Params, X: Array, R: Array, wanted: Mask) -> Laws:
        """So that the mean of components on either side of midnight is not noon."""
        rows, columns = wanted.nonzero()
        means, kappa = params["means"][:, columns], params["concentrations"][:, columns]
        return AngleDistributions(R[rows].T, means, kappa, params["origins"][columns], self.period)


class AngleDistributions(NamedTuple):
    """Von Mises mixtures, each over the turn that begins at its origin. Components lie along the first axis."""

    weights: Array
    means: Array
    concentrations: Array
    origins: Array
    period: float

    def mean(self) -> Array:
        phases = np.exp(1j * math.tau * (self.means - self.origins) / self.period)
        resultant = (self.weights * _resultant(self.concentrations) * phases).sum(axis=0)
        return np.asarray(self.origins + self.period * (np.angle(resultant) / math.tau % 1))

    def cdf(self, x: Array) -> Array:
        from scipy import stats

        ends = np.array([self.origins, np.clip(x, self.origins, self.origins + self.period)])[:, None]
        below, upto = np.asarray(stats.vonmises.cdf((ends - self.means) * math.tau / self.period, self.concentrations))
        return np.asarray(np.clip((self.weights * (upto - below)).sum(axis=0), 0, 1))  # SciPy's rises by one a turn

    def ppf(self, q: Array | float) -> Array:
        """By bisection."""
        x = self.origins + self.period / 2
        for halving in range(2, 42):
            x = x + np.where(self.cdf(x) < q, self.period, -self.period) / 2**halving
        return x


def _resultant(kappa: Array) -> Array:
    """The mean resultant length, I1 / I0."""
    from scipy.special import i0e, i1e

    return np.asarray(i1e(kappa) / i0e(kappa))

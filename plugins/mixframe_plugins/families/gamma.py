"""Gamma components."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mixframe.api import Array, Labels, Laws, Mask, Params, Positive, Real, Rng
from mixframe_plugins.families.exponential import LEAST_DISPERSION, Exponential, diagonal, newton, ratio


@dataclass(frozen=True)
class Gamma(Exponential):
    """Independent positive numbers, each with the mean shape / rate and the variance shape / rate^2.

    prior: pseudo-rows that draw each shape towards a typical one. With any, a component is also at least half a step
        wide in a rounded column. 0 for maximum likelihood.
    """

    name = "gamma"
    limits = (0.0, np.inf)
    concentration_terms = ("shapes",)
    remedy = (
        'To give zero a probability of its own, use Auto(numbers="gamma") and types={column: Column(atoms=(0,))}. '
        "If zeros are small values that were rounded, replace them with a quarter of the recording step."
    )

    def parameters(self, d: int) -> dict[str, Real]:
        return {"shapes": Positive((d,)), "rates": Positive((d,))}

    def _sufficient(self, X: Array) -> tuple[Array, Array]:
        return np.log(X), X

    def _natural(self, params: Params) -> tuple[Array, Array, Array]:
        from scipy.special import gammaln

        shapes, rates = params["shapes"], params["rates"]
        return shapes * np.log(rates) - gammaln(shapes), shapes - 1, -rates

    def _concentration_at(self, means: Array, spread: Array) -> Array:
        return ratio(means, spread) ** 2

    def _solve(self, first: Array, second: Array, share: Array, anchor: Array, spread: Array) -> Params:
        """The rate is the shape over the mean, which leaves one equation in the shape."""
        from scipy.special import digamma, zeta

        dispersion = np.maximum(np.log(second) - first, LEAST_DISPERSION) + share / (2 * anchor)

        def step(a: Array) -> Array:
            slope = np.log(a) - digamma(a) + share / (2 * a) - dispersion
            return np.asarray(slope / (zeta(2, a) - 1 / a + share / (2 * a * a)))

        shapes = np.minimum(newton((1 + share) / (2 * dispersion), step), 1 + self._concentration_at(second, spread))
        return {"shapes": shapes, "rates": shapes / second}

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        from scipy.special import digamma

        (rows, logs, sums), shapes, rates = (
            np.hsplit(self.statistics(params, X, R), 3),
            params["shapes"],
            params["rates"],
        )
        return {"shapes": logs + rows * (np.log(rates) - digamma(shapes)), "rates": rows * shapes / rates - sums}

    def moments(self, params: Params) -> tuple[Array, Array]:
        means = params["shapes"] / params["rates"]
        return means, diagonal(means / params["rates"])

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = rng.gamma(params["shapes"][labels], 1 / params["rates"][labels])
        return np.maximum(draws, np.finfo(float).tiny)  # a small shape underflows

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        from scipy import stats

        return cast(Laws, stats.gamma(params["shapes"][labels][wanted], scale=1 / params["rates"][labels][wanted]))

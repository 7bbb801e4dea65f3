"""Beta components."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mixframe.api import Array, Labels, Laws, Mask, Params, Positive, Real, Rng
from mixframe_plugins.families.exponential import LEAST_DISPERSION, Exponential, diagonal, newton, ratio


@dataclass(frozen=True)
class Beta(Exponential):
    """Independent proportions, strictly between 0 and 1, each with the mean alpha / (alpha + beta).

    prior: pseudo-rows that draw each alpha + beta towards a typical one. With any, a component is also about half a
        step wide or more in a rounded column. 0 for maximum likelihood.
    """

    name = "beta"
    limits = (0.0, 1.0)
    concentration_terms = ("alphas", "betas")
    remedy = (
        'To give 0 and 1 their own probabilities, use Auto(numbers="beta") and types={column: Column(atoms=(0, 1))}. '
        "If they come from rounding, move them inwards by a quarter of the recording step."
    )

    def parameters(self, d: int) -> dict[str, Real]:
        return {"alphas": Positive((d,)), "betas": Positive((d,))}

    def _sufficient(self, X: Array) -> tuple[Array, Array]:
        return np.log(X), np.log1p(-X)

    def _natural(self, params: Params) -> tuple[Array, Array, Array]:
        from scipy.special import betaln

        return -betaln(params["alphas"], params["betas"]), params["alphas"] - 1, params["betas"] - 1

    def _concentration_at(self, means: Array, spread: Array) -> Array:
        return ratio(means * (1 - means), spread**2)

    def _solve(self, first: Array, second: Array, share: Array, anchor: Array, spread: Array) -> Params:
        """The Hessian is a diagonal plus a constant, so the Sherman-Morrison formula gives Newton's step."""
        from scipy.special import digamma, zeta

        logs = np.array([first, second])
        gap = -np.logaddexp(first, second)  # the geometric means sum to one only on tied rows
        means = np.exp(logs + gap)
        logs -= np.maximum(LEAST_DISPERSION - gap, 0) + share / (2 * anchor)

        def step(pair: Array) -> Array:
            total, own = pair.sum(axis=0), zeta(2, pair)
            slopes = logs - digamma(pair) + digamma(total) + share / (2 * total)
            common = zeta(2, total) - share / (2 * total**2)
            return np.asarray((slopes + common * (slopes / own).sum(0) / (1 - common * (1 / own).sum(0))) / own)

        pair = newton(means * (1 + share) / (-2 * np.logaddexp(*logs)), step)
        total = pair.sum(axis=0)
        pair *= np.minimum(1, (1 + self._concentration_at(pair[0] / total, spread)) / total)
        return {"alphas": pair[0], "betas": pair[1]}

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        from scipy.special import digamma

        (rows, *logs), both = np.hsplit(self.statistics(params, X, R), 3), digamma(self._concentrations(params))
        pairs = zip(self.concentration_terms, logs, strict=True)
        return {name: sums + rows * (both - digamma(params[name])) for name, sums in pairs}

    def moments(self, params: Params) -> tuple[Array, Array]:
        total = self._concentrations(params)
        return params["alphas"] / total, diagonal(params["alphas"] * params["betas"] / (total**2 * (total + 1)))

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = rng.beta(params["alphas"][labels], params["betas"][labels])
        return np.clip(draws, np.finfo(float).tiny, np.nextafter(1, 0))  # small shapes round to the limits

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        from scipy import stats

        return cast(Laws, stats.beta(params["alphas"][labels][wanted], params["betas"][labels][wanted]))

"""The plainest model of a number: least squares in its own units, with normal errors of one spread.

If the column is heaped or skewed, the normal draws are mapped to its own values, in their order.
"""

import numpy as np
from scipy import special

from mixframe.chain.bins import Bins
from mixframe.chain.inputs import Design
from mixframe.chain.linear import Ridge
from mixframe.chain.numbers import NARROWEST, NumberModel, matched_edges
from mixframe.chain.trees import NO_TREES
from mixframe.common.types import Array

KNOTS = np.linspace(-7, 7, 113)
NORMAL = np.array([np.r_[-1e12, KNOTS, 1e12], np.r_[0, special.ndtr(KNOTS), 1]])  # quantiles, and their shares
BIN_COST = 2.0  # nats that each bin must gain by the mapping. Chance gives it one, under bootstrap weights
PROBES = special.ndtri((np.arange(16) + 0.5) / 16)


def fit_plain_numbers(design: Design, points: Array, bins: Bins, masses: Array, w: Array) -> NumberModel:
    mean = np.average(inside := points.clip(*bins.edges[[0, -1]]), weights=w)
    size = np.sqrt(np.average((inside - mean) ** 2, weights=w)) or 1
    units, z = (bins.edges - mean) / size, (inside - mean) / size
    ridge = Ridge(design, w, (1 + design.terms**2 / w.sum()) / 10)
    centres = design.times(centre := ridge.step(design.sums(w * z)))
    variance = w @ (z - centres) ** 2 / max(w.sum() - 2 * ridge.determined, w.sum() / 4)
    latent, spread, at = units, float(np.sqrt(variance) + NARROWEST), bins.index(points)

    def likelihood(edges: Array, spread: float) -> float:
        low, high = (special.ndtr((edges[at + k] - centres) / spread) for k in (0, 1))
        return float(w @ np.log((high - low).clip(1e-6)))

    if likelihood(mapped := _mapped(centres, spread, masses, w), spread) > likelihood(units, spread) + BIN_COST * len(
        masses
    ):
        spread = _narrowed(centres, spread, mapped, units, w)
        latent = _mapped(centres, spread, masses, w)
    latent, log_spread = latent + 1e-11 * np.arange(len(latent)), np.r_[np.log(spread), np.zeros(design.terms - 1)]
    return NumberModel(bins, latent, NORMAL, centre, NO_TREES, log_spread, NO_TREES, np.empty(0), NO_TREES, 0 * centre)


def _mapped(centres: Array, spread: float, masses: Array, w: Array) -> Array:
    return matched_edges(centres, lambda shares: spread * special.ndtri(shares), masses, w)


def _narrowed(centres: Array, spread: float, latent: Array, units: Array, w: Array) -> float:
    """A mapping that is not linear weakens the regression. This spread leaves it as strong as the table's."""
    means = np.interp(centres[:, None] + spread * PROBES, latent, units).mean(axis=1)
    (signal, shared), _ = np.cov(centres, means, aweights=w, bias=True)
    kept = min(shared / (signal + 1e-12), 1)
    return float(np.sqrt(max((signal + spread**2) * kept**2 - signal, spread**2 / 4)))

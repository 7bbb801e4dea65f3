"""Gaussian components."""

from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Family, Params
from mixframe.api.toolkit import resolve
from mixframe_plugins.families.elliptical import Elliptical


@dataclass(frozen=True)
class Gaussian(Elliptical):
    """The multivariate normal.

    covariance: "full", "tied", "diag", "spherical", "proportional" (one shape, with a size for each component) or
        "lowrank" (`rank` factors and a diagonal; by default a quarter of the columns); one of mclust's 14 codes, from
        "EII" to "VVV"; or a `CovarianceForm`.
    prior: pseudo-rows that shrink each covariance towards the pooled one; 0 for maximum likelihood.
    rounding: take a value as standing for the interval that rounds to it, so that ties cannot become spikes.
    floor: a variance to add to every column, in place of the ridge that follows each component's spread.
    """

    name = "gaussian"

    def censored(self) -> Family:
        family: Family = resolve("family", "censored")  # by name, since its module imports this one
        return family.with_options(numbers=self)

    def noise_costs(self, params: Params) -> Array:
        """What `sweep` takes from each component's log-density, for rounding error and added noise."""
        if self._noise is None:
            return np.zeros(len(params["means"]))
        factors = self.form.expand(params)
        precisions = (np.linalg.inv(factors) ** 2).sum(axis=1) if self.form.dense else factors**-2
        return np.asarray(precisions @ self._noise / 2)

    def roughness(self, params: Params, weights: Array, units: Array) -> tuple[float, Array, Params]:
        factors = self.frame(params)[1] / units[:, None]
        value, by_weights, by_means, by_covariances = _roughness(weights, params["means"] / units, factors @ factors.mT)
        by_covariances = by_covariances / np.outer(units, units)
        by_scales = self.form.pull(params, by_covariances if self.form.dense else by_covariances.diagonal(0, 1, 2))
        return value, by_weights, {"means": by_means / units, **by_scales}


def _roughness(weights: Array, means: Array, covariances: Array) -> tuple[float, Array, Array, Array]:
    """The integral of the squared Hessian, and its gradient in the weights, the means and the covariances.

    A pair of components adds w_i w_j N(delta; 0, S) B, where delta is the gap between their means, S the sum of
    their covariances, A its inverse, u = A delta, a = u'u - tr A, and B = a^2 - 4 u'Au + 2 tr(AA).
    """
    count, d = means.shape
    i, j = np.triu_indices(count)
    S, delta = covariances[i] + covariances[j], (means[i] - means[j])[..., None]
    A = np.linalg.inv(S)
    AA, u = A @ A, A @ delta
    v, t = A @ u, AA @ u
    a = u.mT @ u - _trace(A)
    B = a * a - 4 * u.mT @ v + 2 * _trace(AA)
    normal = np.exp(-0.5 * (delta.mT @ u + np.linalg.slogdet(S)[1][:, None, None] + d * np.log(2 * np.pi)))
    normal *= np.where(i == j, 1, 2)[:, None, None]  # each pair stands for both its orders

    terms, weighted = (normal * B).ravel(), normal * (weights[i] * weights[j])[:, None, None]
    by_delta = weighted * (4 * a * v - B * u - 8 * t)
    half = (B / 4 * u - 2 * a * v + 4 * t) @ u.mT
    by_sum = weighted * (half + half.mT + 4 * v @ v.mT - B / 2 * A + 2 * a * AA - 4 * AA @ A)
    first, second = np.eye(count)[:, i], np.eye(count)[:, j]
    return (
        float(terms @ (weights[i] * weights[j])),
        first @ (terms * weights[j]) + second @ (terms * weights[i]),
        (first - second) @ by_delta[..., 0],
        np.tensordot(first + second, by_sum, 1),
    )


def _trace(matrices: Array) -> Array:
    return np.asarray(np.einsum("nii->n", matrices)[:, None, None])

"""Forms of covariance: how each stores its factors, and how the kernels see them."""

from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Cholesky, Positive, Real


@dataclass(frozen=True)
class Dense:
    """Lower Cholesky factors, one for each component or, if tied, one for all."""

    tied: bool = False
    spherical = False

    def kind(self, d: int) -> Real:
        return Cholesky((d, d), shared=self.tied)

    def expand(self, factors: Array, count: int, d: int) -> Array:
        """One factor for each component, as the kernels take them."""
        return np.broadcast_to(factors, (count, d, d)) if self.tied else factors

    def contract(self, expanded: Array) -> Array:
        return expanded[0] if self.tied else expanded

    def diagonal(self, deviations: Array) -> Array:
        """Expanded factors with these standard deviations, (K, d)."""
        return deviations[:, None] * np.eye(deviations.shape[1])

    def matrices(self, expanded: Array) -> Array:
        """Expanded factors as (K, d, d)."""
        return expanded

    def gradient(self, expanded: Array, counts: Array, firsts: Array, seconds: Array) -> tuple[Array, Array]:
        """The log-likelihood's gradient in the means and the factors, from moments about the means."""
        whiteners = np.linalg.inv(expanded)
        seconds = np.tril(seconds) + np.tril(seconds, -1).mT
        excess = whiteners @ seconds @ whiteners.mT - counts[:, None, None] * np.eye(firsts.shape[1])
        by_factors = np.tril(whiteners.mT @ excess)
        return (whiteners.mT @ (whiteners @ firsts[..., None]))[..., 0], by_factors.sum(
            axis=0
        ) if self.tied else by_factors

    def gather(self, by_matrices: Array) -> Array:
        """A gradient in `matrices`, as one in the factors."""
        return by_matrices.sum(axis=0) if self.tied else by_matrices

    def curvature(self, counts: Array, information: Array) -> Array:
        """That in the factors' free coordinates, from the information about the means, (K, d)."""
        diagonal = np.eye(information.shape[1], dtype=bool)
        each = np.where(diagonal, 2 * counts[:, None, None], information[:, :, None])
        return each.sum(axis=0) if self.tied else each

    def factorise(self, covariances: Array) -> Array:
        try:
            factors = np.linalg.cholesky(covariances)
            scale = np.sqrt(covariances.diagonal(0, -2, -1))
            if (abs(covariances - covariances.mT) <= 1e-6 * scale[..., None] * scale[..., None, :]).all():
                return np.asarray(factors, dtype=float)
        except np.linalg.LinAlgError:
            pass
        raise ValueError(f"covariances must be symmetric, positive definite matrices; got shape {covariances.shape}.")


@dataclass(frozen=True)
class Diagonal:
    """Standard deviations, one for each column or, if spherical, one for all columns."""

    spherical: bool = False
    tied = False

    def kind(self, d: int) -> Real:
        return Positive(() if self.spherical else (d,))

    def expand(self, factors: Array, count: int, d: int) -> Array:
        return np.broadcast_to(factors[:, None], (count, d)) if self.spherical else factors

    def contract(self, expanded: Array) -> Array:
        return expanded[:, 0] if self.spherical else expanded

    def diagonal(self, deviations: Array) -> Array:
        return deviations

    def matrices(self, expanded: Array) -> Array:
        return Dense().diagonal(expanded)

    def gradient(self, expanded: Array, counts: Array, firsts: Array, seconds: Array) -> tuple[Array, Array]:
        by_factors = (seconds / expanded**2 - counts[:, None]) / expanded
        return firsts / expanded**2, by_factors.sum(axis=1) if self.spherical else by_factors

    def gather(self, by_matrices: Array) -> Array:
        by_factors = by_matrices.diagonal(0, 1, 2)
        return by_factors.sum(axis=1) if self.spherical else by_factors

    def curvature(self, counts: Array, information: Array) -> Array:
        return 2 * counts * information.shape[1] if self.spherical else 2 * counts[:, None] + 0 * information

    def factorise(self, covariances: Array) -> Array:
        if not (covariances > 0).all():
            raise ValueError("covariances must be variances above zero.")
        return np.sqrt(covariances)


FORMS: dict[str, Dense | Diagonal] = {
    "full": Dense(),
    "tied": Dense(tied=True),
    "diag": Diagonal(),
    "spherical": Diagonal(spherical=True),
}

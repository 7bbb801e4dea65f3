"""Forms of covariance: the parameters that each stores, and the factors that the kernels see.

Kernels take one factor for each component: a lower Cholesky factor, (K, d, d), or standard deviations, (K, d).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Cholesky, Params, Positive, Real, check_count
from mixframe.api.toolkit import Option

THIN = 8  # columns for each factor, from which a pass over the loadings beats a screened one over a full matrix


@dataclass(frozen=True)
class CovarianceForm(Option, ABC):
    """Pass one to `Gaussian` or `StudentT` as `covariance`. With `dense`, the factors are matrices."""

    dense = True
    tied = False
    spherical = False
    has_free_sizes = False  # whether one covariance can be rescaled alone, which speeds up Student's EM

    @abstractmethod
    def kinds(self, d: int) -> dict[str, Real]:
        """The parameters that it stores."""

    @abstractmethod
    def expand(self, params: Params) -> Array:
        """The kernels' factors."""

    @abstractmethod
    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        """The likeliest parameters, or a step from `old` towards them, for rows with these counts and factors."""

    @abstractmethod
    def pull(self, params: Params, by_covariances: Array) -> Params:
        """The gradient in the parameters, from that in the covariances, which has the shape of the factors."""

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        """That in the free coordinates, from the information about the means, (K, d). By default, a row gives one."""
        return {name: np.full(params[name].shape, counts.mean()) for name in self.kinds(information.shape[1])}


class Full(CovarianceForm):
    """Any covariance for each component."""

    name = "full"
    has_free_sizes = True

    def kinds(self, d: int) -> dict[str, Real]:
        return {"factors": Cholesky((d, d), shared=self.tied)}

    def expand(self, params: Params) -> Array:
        return params["factors"]

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        return {"factors": factors}

    def pull(self, params: Params, by_covariances: Array) -> Params:
        return {"factors": np.tril(2 * by_covariances @ params["factors"])}

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        diagonal = np.eye(information.shape[1], dtype=bool)
        return {"factors": np.where(diagonal, 2 * counts[:, None, None], information[:, :, None])}

    def covariances(self, params: Params) -> Array:
        """The inverse of `factorise`."""
        return params["factors"] @ params["factors"].mT if self.dense else params["factors"] ** 2

    def precision_roots(self, params: Params) -> Array:
        """Upper triangular roots of the inverse covariances, in the same shape."""
        return np.triu(np.linalg.inv(params["factors"]).mT) if self.dense else 1 / params["factors"]

    def factorise(self, covariances: Array) -> Array:
        """The `factors` parameter, from covariances in scikit-learn's shape."""
        try:
            factors = np.linalg.cholesky(covariances)
            scale = np.sqrt(covariances.diagonal(0, -2, -1))
            if (abs(covariances - covariances.mT) <= 1e-6 * scale[..., None] * scale[..., None, :]).all():
                return np.asarray(factors, dtype=float)
        except np.linalg.LinAlgError:
            pass
        raise ValueError(f"covariances must be symmetric, positive definite matrices; got shape {covariances.shape}.")


class Tied(Full):
    """One covariance for all."""

    name = "tied"
    tied = True

    def expand(self, params: Params) -> Array:
        return np.broadcast_to(params["factors"], (len(params["means"]), *params["factors"].shape))

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        return {"factors": factors[0]}

    def pull(self, params: Params, by_covariances: Array) -> Params:
        return super().pull(params, by_covariances.sum(axis=0))

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        return {"factors": super().curvature(params, counts, information)["factors"].sum(axis=0)}


class Diagonal(Full):
    """Uncorrelated columns."""

    name = "diag"
    dense = False

    def kinds(self, d: int) -> dict[str, Real]:
        return {"factors": Positive(() if self.spherical else (d,))}

    def pull(self, params: Params, by_covariances: Array) -> Params:
        return {"factors": 2 * by_covariances * params["factors"]}

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        return {"factors": 2 * counts[:, None] + 0 * information}

    def factorise(self, covariances: Array) -> Array:
        if not (covariances > 0).all():
            raise ValueError("covariances must be variances above zero.")
        return np.sqrt(covariances)


class Spherical(Diagonal):
    """One variance for all the columns."""

    name = "spherical"
    spherical = True

    def expand(self, params: Params) -> Array:
        return np.broadcast_to(params["factors"][:, None], params["means"].shape)

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        return {"factors": factors[:, 0]}

    def pull(self, params: Params, by_covariances: Array) -> Params:
        return super().pull(params, by_covariances.sum(axis=1))

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        return {"factors": 2 * counts * information.shape[1]}


class _Shape(Cholesky):
    """A factor whose overall size is not its own."""

    @property
    def size(self) -> int:
        return super().size - 1


class Proportional(CovarianceForm):
    """One shape for all, and a size for each: component k's factor is sizes[k] * shape."""

    name = "proportional"
    has_free_sizes = True

    def kinds(self, d: int) -> dict[str, Real]:
        return {"shape": _Shape((d, d), shared=True), "sizes": Positive()}

    def expand(self, params: Params) -> Array:
        return params["sizes"][:, None, None] * params["shape"]

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        sizes = _geometric_mean(factors) if old is None else old["sizes"]
        shape = np.linalg.cholesky(np.tensordot(counts / sizes**2, factors @ factors.mT, 1))
        shape /= _geometric_mean(shape)
        return {
            "shape": shape,
            "sizes": np.linalg.norm(np.linalg.inv(shape) @ factors, axis=(1, 2)) / len(shape) ** 0.5,
        }

    def pull(self, params: Params, by_covariances: Array) -> Params:
        by_factors = np.tril(2 * by_covariances @ self.expand(params))
        by_sizes = (by_factors * params["shape"]).sum(axis=(1, 2))
        return {"shape": np.tensordot(params["sizes"], by_factors, 1), "sizes": by_sizes}

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        each = Full().curvature(params, counts, information * params["sizes"][:, None] ** 2)["factors"]
        return {"shape": each.sum(axis=0), "sizes": 2 * counts * information.shape[1]}


def _geometric_mean(factors: Array) -> Array:
    return np.asarray(np.exp(np.log(factors.diagonal(0, -2, -1)).mean(axis=-1)))


class _Loadings(Real):
    """A (d, rank) matrix, of which rotations make no difference."""

    @property
    def size(self) -> int:
        d, rank = self.shape
        return min(d * rank - rank * (rank - 1) // 2, d * (d - 1) // 2)


@dataclass(frozen=True)
class LowRank(CovarianceForm):
    """Factor analysis in each component: the covariance is loadings @ loadings.T + diag(deviations ** 2)."""

    name = "lowrank"
    has_free_sizes = True
    rank: int | None = None

    def __post_init__(self) -> None:
        if self.rank is not None:
            check_count("rank", self.rank)

    def _rank(self, d: int) -> int:
        return min(self.rank or max(1, d // 4), d)

    def is_thin(self, d: int) -> bool:
        """Whether the loadings are cheaper to work with than the matrices that they make."""
        return THIN * self._rank(d) <= d

    def kinds(self, d: int) -> dict[str, Real]:
        return {"loadings": _Loadings((d, self._rank(d))), "deviations": Positive((d,))}

    def expand(self, params: Params) -> Array:
        return np.linalg.cholesky(params["loadings"] @ params["loadings"].mT + as_matrices(params["deviations"] ** 2))

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        S, rank = factors @ factors.mT, self._rank(factors.shape[1])
        variances = S.diagonal(0, 1, 2)
        if old is None:  # principal components, in units of what the other columns leave unexplained
            unique = 1 / (np.linalg.inv(factors) ** 2).sum(axis=1)
            values, axes = np.linalg.eigh(S / np.sqrt(unique[:, :, None] * unique[:, None]))
            loadings = axes[..., -rank:] * np.sqrt(unique[..., None] * np.maximum(values[:, None, -rank:] - 1, 0.01))
        else:
            loadings, unique = old["loadings"], old["deviations"] ** 2
        loadings = loadings * (variances.shape[1] > 1)
        steps = 1 if old and self.is_thin(S.shape[1]) else 3  # the kernels take one
        for _ in range(steps):  # Rubin and Thayer's EM
            weighted = loadings.mT / unique[:, None]
            posterior = np.linalg.inv(np.eye(rank) + weighted @ loadings)
            reader = posterior @ weighted
            cross = reader @ S
            loadings = np.linalg.solve(posterior + cross @ reader.mT, cross).mT
            unique = np.maximum(variances - (loadings * cross.mT).sum(axis=2), 1e-9 * variances)
        return {"loadings": loadings, "deviations": np.sqrt(unique)}

    def pull(self, params: Params, by_covariances: Array) -> Params:
        by_deviations = 2 * by_covariances.diagonal(0, 1, 2) * params["deviations"]
        return {"loadings": 2 * by_covariances @ params["loadings"], "deviations": by_deviations}

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        return {
            "loadings": information[..., None] + 0 * params["loadings"],
            "deviations": 2 * counts[:, None] + 0 * information,
        }


def as_matrices(factors: Array) -> Array:
    """The kernels' factors as (K, d, d)."""
    return factors if factors.ndim == 3 else factors[:, None] * np.eye(factors.shape[1])


NATIVE = (Full, Tied, Diagonal, Spherical)  # the forms that the kernels' own M-step gives
FORMS: dict[str, CovarianceForm] = {form.name: form for form in (*(cls() for cls in NATIVE), Proportional(), LowRank())}

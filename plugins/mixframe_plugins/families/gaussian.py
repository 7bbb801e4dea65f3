"""Gaussian components, on the compiled kernels."""

import functools
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mixframe.api import (
    Array,
    Columns,
    CompiledEM,
    Family,
    Kernel,
    Labels,
    Params,
    Real,
    Rng,
    Rows,
    Sweep,
    check_choice,
    check_number,
    kernels,
)
from mixframe_plugins.families.covariance import FORMS, Dense, Diagonal

RIDGE = 1e-9  # of a component's own variances: keeps dependent columns from making it singular


@dataclass(frozen=True)
class Gaussian(Family):
    """The multivariate normal.

    covariance: "full", "tied", "diag" or "spherical".
    prior: pseudo-rows that pull each covariance towards those of the other components; 0 for maximum likelihood.
    rounding: take a value as standing for the interval that rounds to it, so that ties cannot become spikes.
    floor: a variance to add to every column, in place of the ridge that follows each component's spread.
    """

    name = "gaussian"
    covariance: str = "full"
    prior: float = 1.0
    rounding: bool = True
    floor: float | None = None
    columns: Columns | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, FORMS)
        check_choice("rounding", self.rounding, (True, False))
        check_number("prior", self.prior)
        if self.floor is not None:
            check_number("floor", self.floor)

    @property
    def form(self) -> Dense | Diagonal:
        return FORMS[self.covariance]

    def parameters(self, d: int) -> dict[str, Real]:
        return {"means": Real((d,)), "factors": self.form.kind(d)}

    def prepare(self, columns: Columns) -> Self:
        return replace(self, columns=columns)

    def from_known(self, **values: Array) -> Params:
        if values.keys() != {"means", "covariances"} or values["means"].ndim != 2:
            raise ValueError("Gaussians are built from means, of shape (K, d), and covariances.")
        return {"means": values["means"], "factors": self.form.factorise(values["covariances"])}

    def _noise(self, d: int) -> Array:
        """The variance of each column's rounding error."""
        if not (self.rounding and self.columns):
            return np.zeros(d)
        noise = self.columns.step**2 / 12
        return np.full(d, noise.min()) if self.form.spherical else noise

    def _update(self, d: int) -> kernels.Update:
        floor = np.full(d, self.floor or 0.0)
        if self.floor is None and self.columns:
            size = np.maximum(-self.columns.low, self.columns.high)
            floor = (1e-3 * self.columns.step) ** 2 + (1e-15 * size) ** 2
            floor = np.full(d, floor.min()) if self.form.spherical else floor
        ridge = RIDGE if self.floor is None else 0.0
        return kernels.Update(floor + self._noise(d), self.form.tied, self.form.spherical, ridge, self.prior)

    def _ellipses(self, params: Params, weights: Array | None = None) -> kernels.Ellipses:
        count, d = params["means"].shape
        factors = self.form.expand(params["factors"], count, d)
        return kernels.Ellipses(
            np.ones(count) if weights is None else weights, params["means"], factors, self._noise(d)
        )

    def _params(self, means: Array, factors: Array) -> Params:
        return {"means": means, "factors": self.form.contract(factors)}

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        if not self.columns:
            return self.prepare(Rows(X).columns).init(X, R, rng)
        means = X[0] + R.T @ (X - X[0]) / np.maximum(R.sum(axis=0), 1e-300)[:, None]
        ellipses = kernels.Ellipses(np.ones(len(means)), means, self.form.diagonal(self.columns.spread + 0 * means))
        sums = ellipses.moments(X, R)
        if self.prior:  # it needs covariances to pull towards
            pooled = kernels.Update(self.columns.step**2 / 12, True, False, RIDGE, 0)(ellipses, sums)[2]
            ellipses = kernels.Ellipses(np.ones(len(means)), means, pooled)
        return self._params(*self._update(X.shape[1])(ellipses, sums)[1:])

    def log_density(self, params: Params, X: Array) -> Array:
        out = np.empty((len(X), len(params["means"])))
        self._ellipses(params).log_joint(X, out)
        return out

    def kernel(self, params: Params, weights: Array) -> Kernel:
        return self._ellipses(params, weights)

    def sweep(self, params: Params, weights: Array) -> Sweep:
        return self._ellipses(params, weights).sweep

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return self._ellipses(params).moments(X, R)[1 + R.shape[1] :]

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        ellipses = self._ellipses(params)
        return self._params(*self._update(ellipses.d)(ellipses, np.concatenate([[0], counts, statistics]))[1:])

    def refit(self, params: Params, X: Array, R: Array) -> Params:
        return self.update(params, R.sum(axis=0), self.statistics(params, X, R))

    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM:
        ellipses, count = self._ellipses(params, weights), len(weights)
        gather = rows.chunk() if rows.is_one_chunk(count) else functools.partial(rows.sum, n_components=count)

        def unpack(point: Array) -> tuple[Array, Params]:
            weights, means, factors = ellipses.unpack(point)
            return weights, self._params(means, factors)

        iteration = kernels.EllipseIteration(ellipses, self._update(rows.d), gather, rows.total)
        return CompiledEM(iteration, ellipses.flatten(), unpack)

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = rng.standard_normal((len(labels), params["means"].shape[1]))
        self._ellipses(params).colour(labels, draws)
        return draws

    def moments(self, params: Params) -> tuple[Array, Array]:
        factors = self.form.matrices(self.form.expand(params["factors"], *params["means"].shape))
        return params["means"], factors @ factors.mT

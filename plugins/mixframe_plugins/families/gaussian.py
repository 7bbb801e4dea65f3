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
from mixframe_plugins.families.gaussian_roughness import roughness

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
    blur: Array | None = field(default=None, compare=False, repr=False, kw_only=True)
    anchor: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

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
        return replace(self, columns=columns, blur=None, anchor=None)

    def blurred(self, variances: Array) -> Self:
        return replace(self, blur=variances)

    def from_known(self, **values: Array) -> Params:
        if values.keys() != {"means", "covariances"} or values["means"].ndim != 2:
            raise ValueError("Gaussians are built from means, of shape (K, d), and covariances.")
        (count, d), covariances = values["means"].shape, values["covariances"]
        kind = self.form.kind(d)
        if covariances.shape != (shape := kind.shape if kind.shared else (count, *kind.shape)):
            raise ValueError(f"{self.covariance} covariances must have shape {shape}; got {covariances.shape}.")
        return {"means": values["means"], "factors": self.form.factorise(covariances)}

    @property
    def weight_prior(self) -> float:
        return min(self.prior, 1.0)

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        """The pseudo-rows get the harmonic mean of the covariances, which leaves narrow components narrow."""
        if not (self.prior and self.columns):
            return self
        factors = self.form.matrices(self._expanded(params))
        for j, atom in self.columns.atoms:  # a component that is narrow because it sits on tied values sets no example
            spreads = np.linalg.norm(factors[:, j], axis=1)
            tied = (abs(params["means"][:, j] - atom) < spreads) & (spreads < spreads.max())
            weights = weights if weights[~tied].sum() == 0 else np.where(tied, 0, weights)
        whiteners = np.linalg.inv(factors) * np.sqrt(weights / weights.sum())[:, None, None]
        root = np.linalg.inv(np.linalg.qr(whiteners.reshape(-1, whiteners.shape[2]), mode="r"))
        pooled = np.tensordot(weights / weights.sum(), factors @ factors.mT, 1) if broad else root @ root.T
        # Taking a share off each correlation keeps a table with more columns than rows from being flat.
        share = min(1, (len(pooled) / self.columns.total) ** 2 + RIDGE)
        pooled = (1 - share) * pooled + share * np.diag(pooled.diagonal())
        return replace(
            self, anchor=np.linalg.cholesky(pooled) if isinstance(self.form, Dense) else np.sqrt(pooled.diagonal())
        )

    def _each_column(self, variances: Array) -> Array:
        """A sphere has one variance: that of the finest column that varies."""
        if not (self.form.spherical and self.columns):
            return variances
        varying = variances[~self.columns.constant]
        return np.full(len(variances), varying.min() if len(varying) else variances.min())

    def _noise(self, d: int) -> Array:
        """The variance of each column's rounding error and added noise."""
        noise = self._each_column(self.columns.step**2 / 12) if self.rounding and self.columns else np.zeros(d)
        return noise if self.blur is None else noise + self.blur

    def _update(self, d: int) -> kernels.Update:
        floor = np.full(d, self.floor or 0.0)
        if self.floor is None and self.columns:
            size = np.maximum(-self.columns.low, self.columns.high)
            floor = self._each_column((1e-3 * self.columns.step) ** 2 + (1e-15 * size) ** 2)
        form, ridge = self.form, RIDGE if self.floor is None else 0.0
        return kernels.Update(
            floor + self._noise(d), form.tied, form.spherical, ridge, self.anchor, self.prior, self.weight_prior
        )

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
        family = self
        if self.prior and self.anchor is None:
            pooled = kernels.Update(self._each_column(self.columns.step**2 / 12), True, self.form.spherical, RIDGE)
            family = self.anchored(self._params(*pooled(ellipses, sums)[1:]), np.ones(len(means)))
        return self._params(*family._update(X.shape[1])(ellipses, sums)[1:])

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

    def _expanded(self, params: Params) -> Array:
        return self.form.expand(params["factors"], *params["means"].shape)

    def _precisions(self, params: Params) -> Array:
        whiteners = np.linalg.inv(self.form.matrices(self._expanded(params)))
        return np.asarray(whiteners.mT @ whiteners)

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        expanded, statistics = self._expanded(params), self.statistics(params, X, R)
        seconds, firsts = statistics[: expanded.size].reshape(expanded.shape), statistics[expanded.size :]
        by_means, by_factors = self.form.gradient(expanded, R.sum(axis=0), firsts.reshape(R.shape[1], -1), seconds)
        return {"means": by_means, "factors": by_factors}

    def log_prior(self, params: Params) -> tuple[float, Params]:
        """Minus the divergence of each component from the pseudo-rows, as if it had their mean."""
        if self.anchor is None:
            return 0.0, {name: np.zeros(value.shape) for name, value in params.items()}
        (count, d), expanded = params["means"].shape, self._expanded(params)
        counts = np.full(count, self.prior / count if self.form.tied else self.prior)
        dense = self.anchor.ndim == 2
        whitened = np.linalg.solve(expanded, self.anchor) if dense else self.anchor / expanded
        ratios = whitened.diagonal(0, 1, 2) if dense else whitened
        divergences = ((whitened**2).reshape(count, -1).sum(axis=1) - d) / 2 - np.log(ratios).sum(axis=1)
        seconds = np.multiply.outer(counts, self.anchor @ self.anchor.T if dense else self.anchor**2)
        by_means, by_factors = self.form.gradient(expanded, counts, np.zeros((count, d)), seconds)
        return float(-counts @ divergences), {"means": by_means, "factors": by_factors}

    def curvature(self, params: Params, counts: Array) -> Params:
        information = counts[:, None] * self._precisions(params).diagonal(0, 1, 2)
        return {"means": information, "factors": self.form.curvature(counts, information)}

    def roughness(self, params: Params, weights: Array, units: Array) -> tuple[float, Array, Params]:
        factors = self.form.matrices(self._expanded(params)) / units[:, None]
        value, by_weights, by_means, by_covariances = roughness(weights, params["means"] / units, factors @ factors.mT)
        by_factors = self.form.gather(np.tril(2 * by_covariances @ factors) / units[:, None])
        return value, by_weights, {"means": by_means / units, "factors": by_factors}

    def frame(self, params: Params) -> tuple[Array, Array]:
        return params["means"], self.form.matrices(self._expanded(params))

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = rng.standard_normal((len(labels), params["means"].shape[1]))
        self._ellipses(params).colour(labels, draws)
        return draws

    def moments(self, params: Params) -> tuple[Array, Array]:
        factors = self.form.matrices(self._expanded(params))
        return params["means"], factors @ factors.mT

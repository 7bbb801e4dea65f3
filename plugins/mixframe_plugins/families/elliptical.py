"""What Gaussian and Student-t components share: a centre, a scale matrix and the compiled kernels."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any, Self

import numpy as np

from mixframe.api import (
    Array,
    Columns,
    Family,
    Labels,
    Laws,
    Mask,
    Params,
    Problem,
    Real,
    Rng,
    Rows,
    check_choice,
    check_count,
    check_number,
)
from mixframe.api.fast import CompiledEM, CompiledFactor, FastPaths, Kernel, Sweep, kernels, row_cost
from mixframe.api.toolkit import Priors
from mixframe_plugins.families import elliptical_math as formulas
from mixframe_plugins.families import shrinkage
from mixframe_plugins.families.composed import FORMS, Composed
from mixframe_plugins.families.covariance import NATIVE, CovarianceForm, Full, LowRank, Tied, as_matrices
from mixframe_plugins.families.elliptical_math import Scales
from mixframe_plugins.families.lookup import lookup_cost
from mixframe_plugins.families.shortcut import Shortcut, written
from mixframe_plugins.families.tied import MOST_LOSS, TiedStep, Whitened, pooled_sums, within_scatter

MAX_ENTRIES = 2**27
RIDGE = 1e-12  # of a component's own variances: keeps dependent columns from making it singular
SHARPEST = 4e-6  # the least deviation, as a share of the column's local spread. Unlike the ridge, it cannot shrink
FLOOR = 1e-3  # the least deviation, in steps, of a column with ties, whose spikes would otherwise decide the clusters
LONE_FLOOR = 0.25  # the least deviation, in steps, of a component on a single row
POOLED_ROW, POOLED_PASS = 1000, 2e7  # the K d^2, and n K d^2, from which `tied` is quicker than the plain kernels
FIRST_STEPS = 4  # from random loadings; each is a step of subspace iteration


@dataclass(frozen=True)
class Elliptical(Family):
    """The options are described under `Gaussian`. Components are Student's if their parameters include `dofs`."""

    covariance: str | CovarianceForm = "full"
    prior: float = 1.0
    rounding: bool = True
    floor: float | None = None
    rank: int | None = None
    columns: Scales | None = field(default=None, compare=False, repr=False, kw_only=True)
    blur: Array | None = field(default=None, compare=False, repr=False, kw_only=True)
    anchor: Array | None = field(default=None, compare=False, repr=False, kw_only=True)
    overall: tuple[Array, Array] | None = field(default=None, compare=False, repr=False, kw_only=True)
    shrinkage_factors: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, CovarianceForm):
            check_choice("covariance", self.covariance, FORMS)
        check_choice("rounding", self.rounding, (True, False))
        check_number("prior", self.prior)
        if self.floor is not None:
            check_number("floor", self.floor)
        if self.rank is not None and check_count("rank", self.rank) and self.covariance != "lowrank":
            raise ValueError(f'rank is an option of covariance="lowrank"; got covariance={self.covariance!r}.')

    @functools.cached_property
    def form(self) -> CovarianceForm:
        if isinstance(self.covariance, CovarianceForm):
            return self.covariance
        return LowRank(self.rank) if self.rank else FORMS[self.covariance]

    @property
    def tails(self) -> tuple[Real, float] | None:
        """The kind of the degrees of freedom and their first value, if there are any."""
        return None

    @property
    def _least_dof(self) -> float:
        """Zero unless the degrees of freedom are learned."""
        return 0.0

    @property
    def title(self) -> str:
        return self.label if self.covariance == "full" else f"{self.form.label} {self.label}"

    def _is_thin(self, d: int) -> bool:
        """Whether complete rows are worked on through the loadings. The anchor is then diagonal."""
        return type(self.form) is LowRank and self.form.is_thin(d)

    def _is_pooled(self, count: int, d: int) -> bool:
        return type(self.form) is Tied and count > 2 and count * d * d > POOLED_ROW

    def fewest_rows(self, d: int) -> int:
        """Two rows give variances. Only a matrix that is the component's own needs more."""
        return d + 1 if self.form.dense and not self.form.tied else 2

    def parameters(self, d: int) -> dict[str, Real]:
        return {"means": Real((d,)), **self.form.kinds(d)} | ({"dofs": self.tails[0]} if self.tails else {})

    def offers(self, method: Any) -> bool:
        if method is FastPaths.compiled_em and type(self.form) not in (*NATIVE, LowRank):
            return super().offers(method) and type(self.form) is Composed and isinstance(self.weight_prior, Number)
        return super().offers(method)

    def objections(self, problem: Problem) -> Iterator[str]:
        count, d = sum(part.count for part in problem.parts if part.family is self), problem.rows.d
        if self.form.dense and count * d * d > MAX_ENTRIES:
            yield (
                f"{count} covariances of {d} columns are past the limit of {MAX_ENTRIES:,} entries in all. "
                'Use fewer components or columns, or covariance="diag".'
            )

    def _afresh(self, **changes: Any) -> Self:
        """A copy without what an earlier fit left in it."""
        return replace(self, blur=None, anchor=None, shrinkage_factors=None, overall=None, **changes)

    def prepare(self, columns: Columns) -> Self:
        return self._afresh(columns=Scales.of(columns))

    def shaped(self, rows: Rows) -> Self:
        """With missing cells: how far correlations are shrunk, and one normal, under which `init` first fills them."""
        if not (self.form.dense and rows.has_missing):
            return replace(self, shrinkage_factors=None, overall=None)
        (X, w), columns = rows.summary.weighted(), rows.columns
        shrunk = shrinkage.shrinkage_factors(X, w, columns) if self.prior else None
        if len(X) < 2 * rows.d:
            return replace(self, shrinkage_factors=shrunk, overall=None)
        update = kernels.Update((SHARPEST * columns.local_spread) ** 2, True, False, RIDGE, shrinkage=shrunk)
        return replace(self, shrinkage_factors=shrunk, overall=formulas.overall_normal(X, w, columns, update))

    def blurred(self, variances: Array) -> Self:
        return replace(self, blur=variances)

    def from_known(self, **values: Array) -> Params:
        if "covariances" in values and isinstance(self.form, Full):
            values["factors"] = self.form.factorise(values.pop("covariances"))
        return values

    def known_names(self, d: int) -> list[str]:
        return ["covariances" if name == "factors" else name for name, kind in self.parameters(d).items() if kind.size]

    @property
    def weight_prior(self) -> float:
        return min(self.prior, 1.0)

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        is_thin = self._is_thin(params["means"].shape[1])
        return self._anchored(params["deviations"] if is_thin else self.form.expand(params), weights, broad)

    def _anchored(self, factors: Array, weights: Array, broad: bool = False) -> Self:
        if not (self.prior and self.columns):
            return self
        if self.form.tied:
            factors, weights = factors[:1], np.ones(1)
        if factors.ndim == 2:
            deviations = np.sqrt(formulas.pooled(factors, weights, broad))
            return replace(self, anchor=shrinkage.narrowed(deviations, self.columns))
        pooled = shrinkage.tamed(formulas.pooled(factors, weights, broad), self.columns)
        return replace(self, anchor=np.linalg.cholesky(pooled))

    def _each_column(self, variances: Array) -> Array:
        """A sphere has one variance: that of the finest column that varies."""
        if not (self.form.spherical and self.columns):
            return variances
        varying = variances[~self.columns.constant]
        return np.full(len(variances), varying.min() if len(varying) else variances.min())

    @functools.cached_property
    def _noise(self) -> Array | None:
        """The variance of each column's rounding error and added noise."""
        if not (self.rounding and self.columns):
            return self.blur
        return self._each_column(self.columns.interval**2 / 12) + (0 if self.blur is None else self.blur)

    def _update(self, d: int, thin: bool = False) -> kernels.Update:
        anchor = self.anchor
        if anchor is not None and anchor.ndim == 1 and self.form.dense and not thin:
            anchor = np.diag(anchor)
        floor, lone, ridge = np.full(d, self.floor or 0.0), None, RIDGE if self.floor is None else 0
        if self.floor is None and (columns := self.columns):
            floor = self._each_column((FLOOR * columns.interval) ** 2 + (SHARPEST * columns.local_spread) ** 2)
            lone = self._each_column((LONE_FLOOR * columns.step) ** 2)
        tied, spherical, free = self.form.tied, self.form.spherical, self.form.has_free_sizes
        return kernels.Update(
            floor, tied, spherical, ridge, anchor, self.prior, self._least_dof, lone, self.shrinkage_factors, free
        )

    def _ellipses(
        self, params: Params, weights: Array | None = None, noisy: bool = False, thin: bool = False
    ) -> kernels.Ellipses:
        means, noise = params["means"], self._noise if noisy else None
        weights = np.ones(len(means)) if weights is None else weights
        if thin:
            return kernels.Ellipses(weights, means, params["deviations"], noise, params.get("dofs"), params["loadings"])
        return kernels.Ellipses(weights, means, self.form.expand(params), noise, params.get("dofs"))

    def _params(self, means: Array, factors: Array, dofs: Array | None, counts: Array, old: Params | None) -> Params:
        scales = self.form.contract(factors, counts + self.prior + 1e-12, old)
        return {"means": means, **scales} | ({} if dofs is None else {"dofs": dofs})

    def _unpacked(self, ellipses: kernels.Ellipses, point: Array) -> tuple[Array, Params]:
        weights, means, factors, dofs = ellipses.unpack(point)
        if (loadings := ellipses.loadings(point)) is None:
            return weights, self._params(means, factors, dofs, weights, None)
        tails = {} if dofs is None else {"dofs": dofs}
        return weights, {"means": means, "loadings": loadings, "deviations": factors, **tails}

    def _thin_init(self, X: Array, R: Array, rng: Rng) -> Params:
        diagonal = replace(self, covariance="diag", rank=None)
        params = dict(diagonal.init(X, R, rng))
        params["deviations"] = deviations = params.pop("factors")
        shape = self.parameters(X.shape[1])["loadings"].shape
        params["loadings"] = deviations[..., None] * rng.normal(size=shape) / math.sqrt(shape[0])
        update = (self if self.anchor is not None else self.anchored(params, R.sum(axis=0)))._update(X.shape[1], True)
        for _ in range(FIRST_STEPS):
            ellipses = self._ellipses(params, noisy=True, thin=True)
            params = dict(self._unpacked(ellipses, update.image(ellipses, ellipses.moments(X, R)))[1])
        return params

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        if not self.columns:
            return self.prepare(Rows(X).columns).init(X, R, rng)
        if self._is_thin(X.shape[1]) and not np.isnan(X).any():
            return self._thin_init(X, R, rng)
        counts, ones = R.sum(axis=0), np.ones(R.shape[1])
        means, spreads = formulas.rough_moments(X, R, self.columns)
        if is_pooled := self._is_pooled(*means.shape) and not np.isnan(X).any():
            ellipses = kernels.Ellipses(ones[:1], self.columns.centre[None], as_matrices(spreads[:1]), self._noise)
            sums = pooled_sums(within_scatter(X, R, means), counts.sum(), counts.sum())
        else:
            factors = as_matrices(spreads) if self.form.dense else spreads
            if self.overall is not None:
                factors = np.broadcast_to(self.overall[1], factors.shape)
                means = R.T @ kernels.Ellipses(ones[:1], *self.overall).conditional(X)[0] / (counts[:, None] + 1e-300)
            ellipses = kernels.Ellipses(ones, means, factors, self._noise)
            sums = ellipses.moments(X, R)
        family = self
        if self.prior and self.anchor is None:
            floor = self._each_column(
                self.columns.interval**2 / 12 * (not self.rounding) + (SHARPEST * self.columns.local_spread) ** 2
            )
            _, factors, _ = kernels.Update(floor, True, self.form.spherical, RIDGE)(ellipses, sums)
            pooled = np.linalg.norm(factors[:1], axis=2) if self._is_thin(X.shape[1]) else factors[:1]
            family = self._anchored(pooled, ones[:1])
        moved, factors, _ = family._update(X.shape[1])(ellipses, sums)
        return self._params(
            means if is_pooled else moved, factors, self.tails[1] * ones if self.tails else None, counts, None
        )

    def log_density(self, params: Params, X: Array) -> Array:
        out = np.empty((len(X), len(params["means"])))
        self.kernel(params, np.ones(out.shape[1])).log_joint(X, out)
        return out

    def kernel(self, params: Params, weights: Array) -> Kernel:
        means, plain = params["means"], functools.partial(self._ellipses, params, weights)
        if self._is_thin(means.shape[1]):
            return Shortcut(functools.partial(written, plain(thin=True)), plain)
        if self._is_pooled(*means.shape):
            normal = kernels.Ellipses(np.ones(1), means.mean(axis=0)[None], params["factors"][None])
            view = Whitened(weights, means, normal, params.get("dofs"))
            if view.loss < MOST_LOSS**2:  # scores square no error
                return Shortcut(view.write, plain)
        return plain()

    def sweep(self, params: Params, weights: Array) -> Sweep:
        return self._ellipses(params, weights, noisy=True).sweep

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return self._ellipses(params, noisy=True).moments(X, R)[1 + R.shape[1] :].reshape(R.shape[1], -1)

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        return formulas.Moments.split(statistics, old["means"].shape[1]).shifted(old["means"] - new["means"]).joined()

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        ellipses = self._ellipses(params, noisy=True)
        sums = np.concatenate([[0], counts, statistics.ravel()])
        return self._params(*self._update(ellipses.d)(ellipses, sums), counts, params)

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        moments = formulas.Moments.split(statistics, params["means"].shape[1])
        if "means" in held:  # the moments are about the present means, so this leaves those where they are
            moments = moments._replace(firsts=moments.firsts * ~held["means"][:, None])
        return self.update(params, counts, moments.joined())

    def refit(self, params: Params, X: Array, R: Array) -> Params:
        return self.update(params, R.sum(axis=0), self.statistics(params, X, R))

    def workload(self, d: int) -> float:
        return 1 if self.form.dense else min(1, lookup_cost(d) / row_cost(1, d))

    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM | None:
        count, d, thin = len(weights), rows.d, type(self.form) is LowRank
        if thin and (rows.has_missing or not self._is_thin(d)):
            return None
        load, weight_prior = math.ceil(count * self.workload(d)), Priors(self).weights(count)
        summed, update = functools.partial(rows.sum, n_components=load, lean=True), self._update(d, thin)
        if self._is_pooled(count, d) and rows.n * count * d * d > POOLED_PASS and self.columns and not rows.has_missing:
            ones, anchor = np.ones(d), None if self.anchor is None else np.ones(d)
            tails = kernels.Update(ones, False, False, 0, anchor, self.prior, self._least_dof) if self.tails else None
            step = TiedStep(count, self.columns.centre, self._noise, update, tails, weight_prior, summed, rows.total)
            point = np.concatenate([weights, *(np.ravel(params[name]) for name in self.parameters(d))])
            return CompiledEM(kernels.PythonIteration(step, len(point)), point, step.unpacked)
        ellipses = self._ellipses(params, weights, True, thin)
        gather = rows.chunk() if rows.is_one_chunk(load) else summed
        iteration = kernels.EllipseIteration(ellipses, update, weight_prior, gather, rows.total)
        if isinstance(self.form, Composed):
            shift = (self.prior - self.weight_prior) / (rows.total + count * self.weight_prior)
            return self.form.compiled(iteration, ellipses, params, shift)
        return CompiledEM(iteration, ellipses.flatten(), functools.partial(self._unpacked, ellipses))

    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor:
        ellipses = self._ellipses(params, noisy=learning)
        factor = kernels.EllipseFactor(ellipses, self._update(ellipses.d) if learning else None)

        def unpack(point: Array, weights: Array) -> Params:
            return self._params(*ellipses.unpack(point)[1:], weights, None)

        return CompiledFactor(factor, unpack, has_step=type(self.form) in NATIVE)

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        (count, d), counts = params["means"].shape, R.sum(axis=0)
        moments = formulas.Moments.split(self._ellipses(params).moments(X, R)[1 + count :].reshape(count, -1), d)
        by_means, by_covariances = formulas.gradient(self.form.expand(params), counts, moments.firsts, moments.seconds)
        by_dofs = {"dofs": formulas.by_dofs(params["dofs"], d, counts, moments.excesses)} if self._least_dof else {}
        return {"means": by_means, **self.form.pull(params, by_covariances), **by_dofs}

    def log_prior(self, params: Params) -> tuple[float, Params]:
        """Minus the divergence of each component from the pseudo-rows, and a weak gamma prior on fitted dofs."""
        if self.anchor is None:
            return 0.0, {name: np.zeros(value.shape) for name, value in params.items()}
        count, d = params["means"].shape
        gradient, thin = {"means": 0 * params["means"]}, self._is_thin(d)
        if thin:
            gradient["loadings"], gradient["deviations"] = formulas.thin_anchor_gradient(
                params["loadings"], params["deviations"], self.anchor, self.prior
            )
        else:
            factors = self.form.expand(params)[: 1 if self.form.tied else count]
            by_covariances = formulas.anchor_gradient(factors, self.anchor, np.full(len(factors), self.prior))
            if self.form.tied:
                by_covariances = np.broadcast_to(by_covariances / count, (count, *factors.shape[1:]))
            gradient |= self.form.pull(params, by_covariances)
        if self._least_dof:
            gradient["dofs"] = (1 - kernels.dof_rate() * params["dofs"]) / params["dofs"]
        return Elliptical.log_prior_value(self, params), gradient

    def log_prior_value(self, params: Params) -> float:
        if type(self.form) is Tied and not self.tails:  # one component then has all that the prior sees
            params = {**params, "means": params["means"][:1]}
        thin = self._is_thin(d := params["means"].shape[1])
        return 0.0 if self.anchor is None else self._update(d, thin).log_prior(self._ellipses(params, thin=thin))

    def curvature(self, params: Params, counts: Array) -> Params:
        information = counts[:, None] * (np.linalg.inv(self.frame(params)[1]) ** 2).sum(axis=1)
        by_dofs = {"dofs": 1 + counts / params["dofs"] ** 2} if self._least_dof else {}
        return {"means": information, **self.form.curvature(params, counts, information), **by_dofs}

    def frame(self, params: Params) -> tuple[Array, Array]:
        return params["means"], as_matrices(self.form.expand(params))

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = kernels.normals(len(labels), params["means"].shape[1], rng)
        if "dofs" in params:
            dofs = params["dofs"][labels]
            draws *= np.sqrt(dofs / np.maximum(rng.chisquare(dofs), 1e-300))[:, None]
        self._ellipses(params).colour(labels, draws)
        return draws

    def moments(self, params: Params) -> tuple[Array, Array]:
        means, factors = self.frame(params)
        if "dofs" not in params:
            return means, factors @ factors.mT
        dofs = params["dofs"][:, None, None]
        covariances = np.where(dofs > 2, factors @ factors.mT * (dofs / np.maximum(dofs - 2, 1e-16)), np.inf)
        return np.where(dofs[:, 0] > 1, means, np.nan), covariances

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        rows = self.form.expand(params)[:, columns]
        family = self._afresh(covariance="full" if self.form.dense else "diag", rank=None, columns=None)
        kept = {"means": params["means"][:, columns], "factors": formulas.triangular(rows) if self.form.dense else rows}
        return family, kept | ({"dofs": params["dofs"]} if self.tails else {})

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        return formulas.conditional(params["means"], self.form.expand(params), params.get("dofs"), X, labels, wanted)

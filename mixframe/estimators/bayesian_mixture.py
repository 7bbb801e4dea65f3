"""scikit-learn's BayesianGaussianMixture, on mixframe's fit loop."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.arguments import check_choice, check_count, check_number, is_auto
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Rng, Seed
from mixframe.common.workers import serial_blas, threads
from mixframe.data.remote import as_rows
from mixframe.data.rows import Rows
from mixframe.estimators.base import DensityEstimator, warn_if_unconverged
from mixframe.estimators.sklearn_habits import COVARIANCE_TYPES, SklearnHabits
from mixframe.estimators.sklearn_starts import given_array, named_start
from mixframe.fit.conjugate import Posterior, Prior
from mixframe.fit.loop import MAX_COMPONENTS, fit
from mixframe.fit.problem import Part, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import kmeans_start, tie_proof_start
from mixframe.fit.variational import FEW, Variational
from mixframe.model.model import Model
from mixframe.model.profile import Profile
from mixframe.plugin.registry import lookup
from mixframe.schema.schema import Schema

STATE = ("mean_precision_", "means_", "covariances_")
TOL = 1e-6  # a row
FLOOR = 1e-9  # of each column's variance: it keeps constant and dependent columns from making a covariance singular


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianGaussianMixture(SklearnHabits, DensityEstimator):
    """Variational Bayes for a Gaussian mixture, with the arguments, attributes and methods of scikit-learn's.

    Three defaults are safer; a number given for any of them means what it means in scikit-learn.

    Parameters
    ----------
    n_components : int
        The most that it may use.
    covariance_type : {"full", "tied", "diag", "spherical"}
    tol : float or "auto"
        "auto" accelerates the iterations, drops each component without which the bound is higher, and stops at a gain
        of 1e-6 per row. A number takes plain steps, until the whole bound gains less than that.
    reg_covar : float or "auto"
        "auto" follows each column's variance, so that units do not matter.
    max_iter, n_init : int
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior, mean_precision_prior, degrees_of_freedom_prior : float or None
        By default 1 / n_components, 1, and the number of columns.
    mean_prior, covariance_prior : array or None
        By default the table's mean and covariance.
    random_state : int, Generator, RandomState or None
    warm_start : bool
    verbose, verbose_interval : int
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_, n_iter_, lower_bound_, lower_bounds_
    weight_concentration_, mean_precision_, degrees_of_freedom_, and each prior's name with an underscore
        As in scikit-learn.
    model_ : Model
        The mixture of `weights_`, `means_` and `covariances_`.
    """

    lower_bound_: float = field(init=False)
    n_components: int = 1
    covariance_type: str = "full"
    tol: float | str = "auto"
    reg_covar: float | str = "auto"
    max_iter: int = 1000
    n_init: int = 1
    init_params: str = "kmeans"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: ArrayLike | None = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: ArrayLike | None = None
    random_state: Seed = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. Whole-number weights are counts; others are relative."""
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        count, n_init = check_count("n_components", self.n_components, 1, MAX_COMPONENTS), self._checked_starts()
        max_iter, rng = check_count("max_iter", self.max_iter, 0), self._new_rng()
        family = lookup("family", "gaussian")("full" if self._is_dense else "diag")
        with threads(self.n_jobs), serial_blas:
            rows = as_rows(X, sample_weight)
            tol = TOL if is_auto(self.tol) else check_number("tol", self.tol) / rows.total
            prior, warm = self._prior(rows, rng), self.warm_start and "model_" in vars(self)
            result = fit(
                Recipe((Part(family, count if rows.has_distinct(count) else rows.sample.n),), tol=tol).problem(rows),
                Variational(prior, count, is_auto(self.tol), self._last_posterior(prior, rows) if warm else None),
                rng,
                start=(lambda *_: self.model_) if warm else self._start,
                score=self.lower_bound_ / rows.total if warm else None,
                n_init=1 if warm else n_init,
                max_iter=max_iter,
                callback=self._reporter(),
            )
        warn_if_unconverged(result, max_iter)
        self._adopt_posterior(result.state.memory.climb.posterior, rows.schema, rng)
        self.converged_, self.n_iter_, self.history_ = bool(result.converged), len(result.history), result.history
        self.lower_bounds_, self.lower_bound_ = (result.history * rows.total).tolist(), result.state.score * rows.total
        return self

    def _start(self, problem: Problem, rng: Rng) -> Model:
        """k-means runs in standard units and, as scikit-learn's does, in the table's own, and the likelier is kept."""
        if self.init_params != "kmeans":
            return named_start(self.init_params, problem, rng)
        rows, standard = problem.rows, kmeans_start if self.n_components > FEW else tie_proof_start
        starts = standard(problem, rng), kmeans_start(problem, rng, rows.columns.spread / rows.columns.spread.max())
        return max(starts, key=lambda model: model.mean_logpdf(rows.sample))

    @property
    def _is_dense(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _prior(self, rows: Rows, rng: Rng) -> Prior:
        kind, d = self.weight_concentration_prior_type, rows.d
        check_choice("weight_concentration_prior_type", kind, ("dirichlet_process", "dirichlet_distribution"))
        concentration = _positive("weight_concentration_prior", self.weight_concentration_prior, 1 / self.n_components)
        mean_precision = _positive("mean_precision_prior", self.mean_precision_prior, 1.0)
        if (dof := _positive("degrees_of_freedom_prior", self.degrees_of_freedom_prior, d)) <= d - 1:
            raise ValueError(  # in scikit-learn's words, which callers match
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, but got {dof:.3f}."
            )
        mean, covariance = _moments(rows, self._is_dense, rng)
        variances = covariance.diagonal() if self._is_dense else covariance
        if is_auto(self.reg_covar):
            floor = FLOOR * np.where(rows.columns.constant, rows.columns.spread**2, variances)
            covariance = covariance + (np.diag(floor) if self._is_dense else floor)
        else:
            floor = np.full(d, check_number("reg_covar", self.reg_covar))
        if self.covariance_type == "spherical":
            covariance = np.asarray(covariance.mean())
        if (given := given_array("covariance_prior", self.covariance_prior, covariance.shape)) is not None:
            is_symmetric = abs(given - given.T).max() <= 1e-6 * abs(given).max()
            if not (is_symmetric and (np.linalg.eigvalsh(given) if self._is_dense else given).min() > 0):
                raise ValueError("covariance_prior must be symmetric and positive definite.")
            covariance = given
        if (given := given_array("mean_prior", self.mean_prior, (d,))) is not None:
            mean = given
        is_process = kind == "dirichlet_process"
        return Prior(self.covariance_type, is_process, concentration, mean_precision, mean, dof, covariance, floor)

    def _last_posterior(self, prior: Prior, rows: Rows) -> Posterior:
        self._check_warm_start(self._model(), self._posterior.prior.form, rows)
        return replace(self._posterior, prior=prior)

    def _adopt_posterior(self, posterior: Posterior, schema: Schema, rng: Rng) -> None:
        prior, form = posterior.prior, posterior.prior.form
        own = {"tied": (0,), "spherical": (slice(None), 0)}.get(form, ())  # the part that scikit-learn stores
        is_dense = posterior.factors.ndim == 3
        roots = np.triu(np.linalg.inv(posterior.factors).mT) if is_dense else 1 / posterior.factors
        family, covariances = lookup("family", "gaussian")(form), posterior.covariances[own]
        model = Model.build(family, posterior.weights, means=posterior.means, covariances=covariances)
        self._adopt(replace(model, schema=schema), rng)
        self._posterior = posterior
        self.weights_, self.means_, self.covariances_ = posterior.weights, posterior.means.copy(), covariances.copy()
        self.precisions_cholesky_, self.precisions_ = roots[own], (roots @ roots.mT if is_dense else roots**2)[own]
        self.weight_concentration_ = tuple(posterior.concentrations) if prior.is_process else posterior.concentrations
        self.mean_precision_ = posterior.mean_precisions
        self.degrees_of_freedom_ = posterior.dofs[0] if form == "tied" else posterior.dofs
        self.weight_concentration_prior_, self.mean_precision_prior_ = prior.concentration, prior.mean_precision
        self.mean_prior_, self.degrees_of_freedom_prior_ = prior.mean, prior.dof
        self.covariance_prior_ = prior.covariance[()]
        # Rows are scored by expected log-densities, which are those of the same components under other weights.
        self._log_mass = float(log_sum_exp(posterior.offsets[None])[0])
        self._scorer = replace(self.model_, weights=np.exp(posterior.offsets - self._log_mass))
        self._state = [np.copy(getattr(self, name)) for name in STATE]

    def _model(self) -> Model:
        """The posterior follows any change to the attributes that hold its state, and so do the others."""
        model, old = super()._model(), self._posterior
        if not all(np.array_equal(getattr(self, name), then) for name, then in zip(STATE, self._state, strict=True)):
            precisions, means, covariances = (
                np.array(given_array(name, getattr(self, name), then.shape))
                for name, then in zip(STATE, self._state, strict=True)
            )
            covariances = (covariances[:, None] if old.prior.form == "spherical" else covariances) + 0 * old.covariances
            counts = np.maximum(precisions - old.prior.mean_precision, 0)
            self._adopt_posterior(Posterior(old.prior, counts, means, covariances), model.schema, self._rng)
        return self.model_

    def score_samples(self, X: Any) -> Array:
        """As in scikit-learn, a lower bound on each row's log-density, (n,). `model_.logpdf` is a true one."""
        return self._ask(lambda _, table: self._scorer.logpdf(table), X) + self._log_mass

    def predict(self, X: Any) -> Labels:
        """Each row's likeliest component, (n,)."""
        return self._ask(lambda _, table: self._scorer.predict(table), X)

    def predict_proba(self, X: Any) -> Array:
        """The probability that each component produced each row, (n, K)."""
        return self._ask(lambda _, table: self._scorer.responsibilities(table), X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit, and label the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def sample(self, n_samples: int = 1) -> tuple[Array, Labels]:
        """New draws from `model_`, in random order, and the component that made each."""
        return self._draw(n_samples)

    def profile(self) -> Profile:
        """What each component that owns a row's worth is like, with the most telling columns first. Print it."""
        with threads(self.n_jobs):
            profile, counts = self._model().profile(), self._posterior.counts
        return profile.take(np.flatnonzero(counts >= min(0.5, counts.max())))


def _positive(name: str, value: float | None, default: float) -> float:
    if value is not None and not check_number(name, value):
        raise ValueError(f"{name} must be above zero; got {value!r}.")
    return default if value is None else value


def _moments(rows: Rows, is_dense: bool, rng: Rng) -> tuple[Array, Array]:
    """The table's mean and its unbiased covariance, or variances: those of one normal, which may lack cells."""
    family = lookup("family", "gaussian")("full" if is_dense else "diag", prior=0.0, rounding=False)
    means, covariances = Recipe((Part(family, 1),)).fit(rows, rng).model.component_moments()
    covariance = covariances[0] * rows.total / max(rows.total - 1, 1)
    return means[0], covariance if is_dense else covariance.diagonal()

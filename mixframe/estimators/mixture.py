"""One mixture, composed from plugins."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from mixframe.common.arguments import check_choice, check_count, check_number, is_auto
from mixframe.common.types import Array, Rng, Seed
from mixframe.common.workers import serial_blas, threads
from mixframe.data.remote import as_rows
from mixframe.data.rows import Rows
from mixframe.estimators.base import OddRows, shows_progress, warn_if_unconverged
from mixframe.estimators.study import StudyEstimator, censored_form, roles_of, study_model
from mixframe.family.contract import Family
from mixframe.family.learning import Priors
from mixframe.fit.finishing import with_missingness, with_scorer
from mixframe.fit.loop import MAX_COMPONENTS, Fit, Step
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Part, Regularizer
from mixframe.fit.recipe import Recipe, Warped
from mixframe.inference.faults import faults
from mixframe.integration.contract import Integrator
from mixframe.model.model import Model
from mixframe.model.study_model import StudyModel
from mixframe.plugin.registry import resolve
from mixframe.studies.layout import Layout, Study
from mixframe.type_inference.requests import Types


@dataclass(eq=False, repr=False)
class Mixture(StudyEstimator, OddRows):
    """A mixture whose family, optimizer and regularizers are plugins, each a registered name or an instance.

    Parameters
    ----------
    family : str, Family, list of (family, count), or Warped
        The kind of component. "auto" suits each column's type, and is Gaussian in the real ones; where rows are few,
        cross-validation chooses their form of covariance, and may give them Student's tails.
        A list mixes families, and a count in it may be "auto".
    n_components : int or "auto"
        How many components a single family has. "auto" searches.
    covariates : list of columns or None
        What the classes' shares depend on, by a multinomial logit. They are given, and not modelled.
    censored : dict or None
        For each censored column its limits, as in {"lead": (0.5, None)}, or a column of flags that are true where the
        value is at least the cell, as in {"days": "running"}.
    maximum_likelihood : bool
        No priors, no allowance for rounding, and no choice of form or edges, as in mclust, poLCA and flexmix.
    optimizer : str or Optimizer
        "auto" takes the one that suits the rest.
    regularizer : str, Regularizer, or a list of them
    integrator : str or Integrator
        For families that are not normalised. "auto" chooses by dimension.
    complexity : "auto", "bic", "aic" or float
        The nats that a search charges for each parameter. "auto" is 2, or 0 if a regularizer ranks structure itself.
        In a study it is BIC's, if that is more.
    types : dict, str, Schema or None
        Overrides what is inferred. A dict gives columns, by name or index, a type ("real", "integer", "category" or
        "date"), "ignore" or a `Column`. One type applies to every number. Another model's schema is used as it is.
    bounds : dict, (low, high) or None
        Limits by column index or name, as in {"depth": (0, None)}. There is no mass outside them.
    fixed : dict or None
        Parameters to hold: "weights", "means" or "covariances", each a whole array or a dict by component.
    forgetting : float
        The share of the past that fades with each batch of `partial_fit`.
    max_components : int
        The most components that a search may give a family.
    n_init : int
        Restarts; the best is kept.
    max_iter : int
        The most iterations in each restart.
    tol : float or "auto"
        The fit has converged once an iteration gains less than this, per row. "auto" is 1e-6, and up to 1e-4 past
        32 columns.
    weighting : {"auto", "counts", "survey"}
        Whether `sample_weight` counts observations, or each row is one. "auto" warns where the table cannot tell.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    verbose : bool or None
        Whether to show progress. None shows it on long fits in a terminal or a notebook.
    callback : callable or None
        Called with a `Step` after each iteration; returning True ends the fit.

    Attributes
    ----------
    model_ : Model, or StudyModel for a study: a fit with covariates, a regression, groups, labels or censoring
    log_likelihood_ : float
        The total, on the fitted table.
    weights_, means_, covariances_ : arrays of shape (K,), (K, d) and (K, d, d)
    family_ : Family
        The fitted family, with the form that was chosen; a tuple of them if several were given.
    n_components_, n_iter_ : int
    regularizers_ : tuple of Regularizer
        With the strengths that cross-validation chose.
    converged_ : bool
    history_ : array of shape (n_iter_,)
        The objective per row at each iteration of the best restart.
    """

    family: str | Family | Warped | Sequence[tuple[str | Family, int | str]] = "auto"
    n_components: int | str = "auto"
    _: KW_ONLY
    optimizer: str | Optimizer = "auto"
    regularizer: str | Regularizer | Sequence[str | Regularizer] = "likelihood"
    integrator: str | Integrator = "auto"
    complexity: str | float = "auto"
    types: Types = None
    bounds: Any = None
    fixed: Any = None
    forgetting: float = 0.0
    max_components: int = 256
    n_init: int = 1
    max_iter: int = 1000
    tol: float | str = "auto"
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool | None = None
    callback: Callable[[Step], object] | None = None
    weighting: str = "auto"
    covariates: Any = None
    censored: Any = None
    maximum_likelihood: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, labels: Any = None) -> Self:
        """Fit the rows of X. Whole-number weights are counts, unless they are a survey's; others are relative.

        `groups` says which rows belong to one class together. `labels` names the classes of some rows or all, with NaN
        or None for the others. Each is a value for each row, or the name of a column of X.
        """
        check_number("forgetting", self.forgetting, 0, 1)
        recipe, rng, layout = self._recipe(), self._new_rng(), None
        with threads(self.n_jobs), serial_blas:
            if study := self._study(recipe, groups, labels):
                layout, rows = study.read(X, sample_weight, recipe.supported, self.types, self.weighting)
            else:
                rows = as_rows(X, sample_weight, recipe.supported, self.types, self.weighting)
            fit = self._fit(recipe, rows, rng)
            model = self._model_of(fit, rows, layout)
            for fault in faults(model, rows, fit, self.maximum_likelihood):
                warnings.warn(fault, stacklevel=2)
            warn_if_unconverged(fit, self.max_iter)
            return self._adopt_table(model, fit, rows, rng)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any size. A refused batch changes nothing. To checkpoint, pickle this."""
        if self._study(self._recipe()) or self._study_model:
            raise ValueError("partial_fit takes no covariates, regression, groups, labels or censoring. Use `fit`.")
        return super().partial_fit(X, y, sample_weight)

    def _study(self, recipe: Recipe, groups: Any = None, labels: Any = None) -> Study:
        roles = roles_of(recipe.families)
        if (roles or self.censored) and (recipe.asinh or self.bounds is not None):
            raise ValueError(
                "A regression or a censored column takes no bounds and no warp. Transform the column first."
            )
        return Study(self.covariates, self.censored, roles, groups, labels, not self.maximum_likelihood)

    def _model_of(self, fit: Fit, rows: Rows, layout: Layout | None) -> Model | StudyModel:
        assert fit.transform
        return study_model(fit.model, layout, fit.transform, rows) if layout else self._finished(fit.model, rows)

    def _adopt_table(self, model: Any, fit: Fit, rows: Rows, rng: Rng) -> Self:
        if isinstance(model, StudyModel):
            total = model.log_likelihood(rows)
        else:
            total = model.distribution.mean_logpdf(rows) * rows.total
        self._adopt_fit(model, fit, self._recipe(), rng)
        self.n_samples_seen_, self._unit, self._weighting = rows.total, rows.unit, rows.weighting
        self.log_likelihood_ = total
        return self

    def _fit(self, recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
        n_init = check_count("n_init", self.n_init)
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None; got {self.callback!r}.")
        return recipe.fit(rows, rng, self.callback, n_init=n_init, show_progress=shows_progress(self.verbose))

    def _finished(self, model: Model, rows: Rows) -> Model:
        return with_scorer(with_missingness(model, rows), rows)

    def _recipe(self) -> Recipe:
        check_choice("maximum_likelihood", self.maximum_likelihood, (True, False))
        choices = self.regularizer if isinstance(self.regularizer, list | tuple) else [self.regularizer]
        return Recipe(
            self._parts(self.family.family if isinstance(self.family, Warped) else self.family),
            self.optimizer,
            tuple(resolve("regularizer", choice) for choice in choices),
            self.integrator,
            self.complexity,
            "auto" if is_auto(self.tol) else check_number("tol", self.tol),
            isinstance(self.family, Warped),
            self.bounds,
            self.fixed,
            check_count("max_iter", self.max_iter),
            self.types,
            finds_edges=not self.maximum_likelihood,
            pools_levels=not self.maximum_likelihood,
        )

    def _parts(self, families: Any) -> tuple[Part, ...]:
        most = check_count("max_components", self.max_components, 1, MAX_COMPONENTS)

        def part(choice: object, count: object, argument: str) -> Part:
            if isinstance(choice, Warped):
                raise ValueError("The families of one mixture share a warp. Wrap the whole list in Warped.")
            family = resolve("family", choice)
            family = Priors(family).without_prior() if self.maximum_likelihood else family
            family = censored_form(family) if self.censored else family
            if is_auto(count):
                return Part(family, 1, most)
            return Part(family, check_count(f'{argument}, if not "auto",', count))

        if not isinstance(families, list | tuple):
            return (part(families, self.n_components, "n_components"),)
        if not families or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in families):
            raise ValueError(f"A list of families must hold (family, count) pairs; got {families!r}.")
        parts = tuple(part(choice, count, "A family's count") for choice, count in families)
        if not is_auto(self.n_components) and self.n_components != sum(part.limit for part in parts):
            raise ValueError(f"n_components={self.n_components!r} disagrees with the counts in family. Leave it out.")
        return parts

    @property
    def family_(self) -> Family | tuple[Family, ...]:
        families = tuple(block.family for block in self._inner().blocks)
        return families[0] if len(families) == 1 else families

    @property
    def means_(self) -> Array:
        return self._model().component_moments()[0]

    @property
    def covariances_(self) -> Array:
        return self._as_fixed(self._model().component_moments()[1])

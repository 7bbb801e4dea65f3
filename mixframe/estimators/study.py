"""What `Mixture` answers for a study, and what a referee asks of any fit."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.arguments import check_count
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array
from mixframe.common.workers import serial_blas, threads
from mixframe.data.design import Design
from mixframe.data.remote import check_in_memory
from mixframe.data.resampling import are_frequencies
from mixframe.data.rows import Rows
from mixframe.estimators.single import MixtureEstimator
from mixframe.family.conditioning import Conditioning, Roles
from mixframe.family.contract import Family
from mixframe.fit.finishing import in_family_columns
from mixframe.fit.starts.units import design_of, with_membership
from mixframe.inference.diagnostics import Diagnosis, diagnose
from mixframe.inference.information import MOST_PARAMETERS, Information
from mixframe.inference.outcomes import Outcomes, read_outcomes, related
from mixframe.io.tables import as_table
from mixframe.model.model import Model
from mixframe.model.study_model import StudyModel
from mixframe.model.summary import prior_note
from mixframe.studies.coefficients import Coefficients
from mixframe.studies.layout import Layout
from mixframe.transforms.table import TableTransform
from mixframe.type_inference.requests import Types


class StudyEstimator(MixtureEstimator):
    """If `model_` is a `StudyModel`, questions about the columns alone go to its `indicators`.

    `groups` and `labels` are as in `fit`. If that took them from a column, by default so do these.
    """

    @property
    def _study_model(self) -> StudyModel | None:
        return model if isinstance(model := vars(self).get("model_"), StudyModel) else None

    def _model(self) -> Model:
        return study.indicators if (study := self._study_model) else super()._model()

    def _inner(self) -> Model:
        return study.inner if (study := self._study_model) else super()._model()

    def _rows(self, X: Any, sample_weight: Any, groups: Any = None, labels: Any = None) -> Rows:
        self._require(X, groups=groups, labels=labels)
        return self._new_rows(X, sample_weight, groups, labels)

    def _new_rows(self, X: Any, sample_weight: Any, groups: Any, labels: Any) -> Rows:
        """Unlike the fitted rows, these may lack the groups and the labels."""
        if study := self._study_model:
            return study.layout.rows(X, sample_weight, self._settled_weighting, groups, labels)
        return super()._rows(X, sample_weight, groups, labels)

    def _require(self, X: Any, **given: Any) -> None:
        if study := self._study_model:
            study.layout.require(X, **given)

    def _as_study(self, question: str, **arguments: Any) -> StudyModel | None:
        """The model if it is a study's. Any other takes none of these arguments."""
        self._inner()
        for name in (name for name, value in arguments.items() if value is not None and not self._study_model):
            raise ValueError(f"`{question}` takes {name} only after a fit with covariates, a regression or groups.")
        return self._study_model

    @property
    def weights_(self) -> Array:
        """The components' shares of the fitted table, (K,)."""
        return (self._study_model or self._model()).weights

    @property
    def n_components_(self) -> int:
        """The number of components."""
        return self._inner().n_components

    @property
    def classes_(self) -> NDArray[Any]:
        """What `predict` chooses among, in the order of `predict_proba`: the labels' names, or else 0 to K - 1."""
        return study.classes if (study := self._study_model) else np.arange(self.n_components_)

    def predict(self, X: Any, *, groups: Any = None) -> NDArray[Any]:
        """Each row's likeliest component, or its label's name if the fit had labels, (n,)."""
        with threads(self.n_jobs):
            return own.predict(X, groups) if (own := self._as_study("predict", groups=groups)) else super().predict(X)

    def predict_proba(self, X: Any, *, groups: Any = None) -> Array:
        """The probability of each of the `classes_` for each row."""
        with threads(self.n_jobs):
            own = self._as_study("predict_proba", groups=groups)
            return own.class_probabilities(X, groups) if own else super().predict_proba(X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **study: Any) -> NDArray[Any]:
        """Fit, with any `groups` and `labels`, and label the same rows."""
        return self.fit(X, sample_weight=sample_weight, **study).predict(X, groups=study.get("groups"))

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row by itself, given any covariates and inputs, (n,)."""
        with threads(self.n_jobs):
            return study.logpdf(X) if (study := self._study_model) else super().score_samples(X)

    def sample(self, n_samples: int | None = None, *, given: Any = None, groups: Any = None) -> tuple[Any, Any]:
        """New draws, as a table like the fitted one, and the class that made each (n,). By default there is one.

        A study's are `given` their covariates and inputs, and take those rows in turn, by default once each.
        """
        if not (study := self._as_study("sample", given=given, groups=groups)):
            return super().sample(1 if n_samples is None else n_samples)
        n = None if n_samples is None else check_count("n_samples", n_samples)
        with threads(self.n_jobs):
            return study.sample_labelled(n, self._rng, given=given, groups=groups)

    def _log_likelihood(
        self, X: Any, sample_weight: Any, groups: Any = None, labels: Any = None
    ) -> tuple[float, float]:
        if not (study := self._as_study("score", groups=groups, labels=labels)):
            return super()._log_likelihood(X, sample_weight)
        with threads(self.n_jobs):
            rows = self._new_rows(X, sample_weight, groups, labels)
            return study.log_likelihood(rows), design_of(rows).total

    def bic(self, X: Any, sample_weight: Any = None, *, groups: Any = None, labels: Any = None) -> float:
        """The Bayesian information criterion; lower is better. With groups, it counts those as the observations."""
        self._require(X, groups=groups)
        total, n = self._log_likelihood(X, sample_weight, groups, labels)
        return -2 * total + self.model_.n_parameters * math.log(n)

    def aic(self, X: Any, sample_weight: Any = None, *, groups: Any = None, labels: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        self._require(X, groups=groups)
        return -2 * self._log_likelihood(X, sample_weight, groups, labels)[0] + 2 * self.model_.n_parameters

    def coefficients(self) -> Coefficients:
        """Those of the membership and of the regressions, with errors from the information matrix. Print it."""
        if not (study := self._as_study("coefficients")):
            raise ValueError("Only covariates or a regression give coefficients. For other errors, use `bootstrap`.")
        with threads(self.n_jobs):
            return study.coefficients()

    def diagnose(self, X: Any, sample_weight: Any = None, *, groups: Any = None, labels: Any = None) -> Diagnosis:
        """The absolute fit, each pair of columns' residual, and the classification table. Print it."""
        check_in_memory(X, "diagnose")
        self._require(X, groups=groups)
        with threads(self.n_jobs), serial_blas:
            rows = self._new_rows(X, sample_weight, groups, labels)
            if not (study := self._study_model):
                model, (cells, w) = self._model(), rows.weighted()
                return diagnose(model, rows, model.distribution.responsibilities(cells), w, model.n_parameters)
            design = design_of(rows)
            R = study.classifier().posterior(rows.X, design)[0]
            # The cells that a plain mixture's figures count must be independent, and exact.
            if study.is_regression or study.layout.censoring or design.sizes is not None:
                return diagnose(None, rows, R, design.unit_weights, study.n_parameters)
            own = Rows(rows.X, rows.weights, study.schema, unit=rows.unit, weighting=rows.weighting)
            return diagnose(study.indicators, own, R, design.unit_weights, study.indicators.n_parameters)


def relate(
    fit: MixtureEstimator,
    X: Any,
    outcomes: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    labels: Any = None,
    types: Types = None,
) -> Outcomes:
    """Each outcome's figures in each class, without the bias of assigning rows to classes. Print it.

    Parameters
    ----------
    fit : Mixture or GaussianMixture
    X, sample_weight, groups, labels
        As they were given to `fit`.
    outcomes : table or series
        Columns that the fit did not see, with a row for each of X's. Cells may be missing.
    types : dict or None
        For the outcomes. What comes as numbers has a mean and a deviation, and the rest its levels' probabilities.
    """
    if not isinstance(fit, MixtureEstimator):
        raise ValueError(f"fit must be a fitted Mixture or GaussianMixture; got {type(fit).__name__}.")
    check_in_memory(X, "relate")
    last = fit._last_fit()
    with threads(fit.n_jobs), serial_blas:
        rows = _with_design(fit._rows(X, sample_weight, groups, labels))
        schema, Y = read_outcomes(outcomes, as_table(X).shape[0], types, last.model.schema)
        information, inner = information_of(last.model, last.transform or TableTransform(rows.schema), rows)
        found = tuple(related(information, inner, schema, Y[design_of(rows).places]))
    return Outcomes(found, prior_note(inner.blocks))


def _with_design(rows: Rows) -> Rows:
    """A plain fit's rows are each a unit."""
    if rows.design is not None:
        return rows
    X, w = rows.chunk()
    places = np.arange(rows.n) if rows.weights is None else np.flatnonzero(rows.weights)
    is_sampled = w is not None and not (w == 1).all() and not are_frequencies(rows)
    return Rows(
        X, w, rows.schema, design=Design(np.empty((len(X), 0)), weights=w, is_sampled=is_sampled, places=places)
    )


def roles_of(families: Sequence[Family]) -> Roles | None:
    """Those of a regression, which every other family must share."""
    roles = {own() if (own := Conditioning(family).roles) else None for family in families}
    if len(roles) > 1:
        raise ValueError(
            "A regression can be fitted beside another family only if that has the same columns and roles."
        )
    return roles.pop()


def censored_form(family: Family) -> Family:
    if not (own := Conditioning(family).censored):
        raise ValueError(f"The {family.label} family takes no censored cells. Use Gaussian components or a regression.")
    return own()


def information_of(model: Model, transform: TableTransform, rows: Rows) -> tuple[Information, Model]:
    """That of a fit of these rows, and the model in the families' coordinates."""
    rows = transform.coordinates(transform.encode(rows), np.random.default_rng(0))
    inner = with_membership(in_family_columns(model, transform), rows)
    return Information(inner, rows), inner


def study_model(inner: Model, layout: Layout, transform: TableTransform, rows: Rows) -> StudyModel:
    """The finished model of a fit of these rows. They are kept until its standard errors are first wanted."""
    assert inner.membership
    design = design_of(rows)
    shares = inner.membership.mean_shares(inner.weights, design)
    model = StudyModel(inner, layout, shares, Deferred(np.empty((0, 0))), design.is_sampled)
    if not model.has_coefficients:
        return model
    return replace(model, covariance=Deferred(functools.partial(_covariance, inner, transform, rows, model.estimates)))


def _covariance(model: Model, transform: TableTransform, rows: Rows, estimates: Callable[[Model], Array]) -> Any:
    if model.n_parameters > MOST_PARAMETERS:  # a model must still be saved
        return np.full((len(estimates(model)),) * 2, np.nan)
    with serial_blas:
        return information_of(model, transform, rows)[0].covariance(estimates)

"""What the estimators share: everything that they answer comes from `model_`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mixframe.anomalies.report import Report
from mixframe.common.arguments import check_count
from mixframe.common.checks import check_matrix
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import threads
from mixframe.data.remote import aligned_with_weights, empty_like, is_remote, lazily
from mixframe.data.weighting import stated
from mixframe.data.weights import as_weights
from mixframe.fit.loop import Fit
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.model.chain_model import ChainModel
from mixframe.model.model import Model
from mixframe.plugin.base import Plugin
from mixframe.plugin.registry import HOOKS, lookup
from mixframe.schema.schema import Schema
from mixframe.type_inference.requests import SupportedTypes, Types

Answer = TypeVar("Answer")
Fitted = TypeVar("Fitted", Model, ChainModel)


def check_verbose(verbose: Any) -> int:
    return check_count("verbose", int(verbose) if isinstance(verbose, bool) else verbose, 0)


def shows_progress(verbose: Any) -> bool | None:
    return None if verbose is None else bool(check_verbose(verbose))


def warn_if_unconverged(fit: Fit, max_iter: int) -> None:
    """For `fit` itself to call, so that the warning points at its caller."""
    if not fit.converged and len(fit.history) >= max_iter > 0:
        message = f"The fit did not converge in max_iter={max_iter} iterations. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _are_blank(schema: Schema, X: Any) -> Any:
    if is_remote(X):
        return np.asarray(lazily(functools.partial(_are_blank, schema), X))
    return np.isnan(read_cells(schema, X)).all(axis=1)


class TableEstimator(BaseEstimator, Generic[Fitted]):  # type: ignore[misc]
    """Holds a model, and puts users' tables to it. A subclass's `fit` changes nothing until it calls `_adopt`."""

    n_jobs: int | None
    model_: Fitted

    def _adopt(self, model: Fitted, rng: Rng) -> None:
        schema = model.schema
        self.model_, self.n_features_in_, self._rng = model, model.d + len(schema.left_out), rng
        self.__dict__.pop("feature_names_in_", None)
        if schema.all_names:
            self.feature_names_in_ = np.array(schema.all_names, dtype=object)

    def _model(self) -> Fitted:
        if "model_" not in vars(self):
            raise NotFittedError(  # in scikit-learn's words, which callers match
                f"This {type(self).__name__} instance is not fitted yet. "
                "Call 'fit' with appropriate arguments before using this estimator."
            )
        return self.model_

    def _ask(self, question: Callable[[Fitted, Any], Answer], X: Any) -> Answer:
        model = self._model()
        table = as_table(empty_like(X) if is_remote(X) else X)
        check_matrix(table.shape)
        if table.shape[1] not in (model.d, self.n_features_in_) and not (table.names and model.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} "
                f"is expecting {self.n_features_in_} features as input."
            )
        with threads(self.n_jobs):
            return question(model, X if is_remote(X) else table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class OddRows(TableEstimator[Model]):
    """Finds odd rows, and says why they are."""

    def p_values(self, X: Any) -> Array:
        """For each row, fitted or fresh, the chance that an ordinary one is as odd, (n,). Small is anomalous."""
        return self._ask(Model.p_values, X)

    def cell_p_values(self, X: Any) -> Array:
        """For each cell of the model's columns, the chance of one as odd, given the rest of its row, (n, d)."""
        return self._ask(Model.cell_p_values, X)

    def explain(self, X: Any, n: int = 10) -> Report:
        """The n oddest rows, and the cells to blame in each. Print it."""
        return self._ask(lambda model, table: model.explain(table, n), X)


class DensityEstimator(DensityMixin, TableEstimator[Model]):  # type: ignore[misc]
    """Scores and draws."""

    types: Types = None
    weighting: str | None = None  # without one, as in scikit-learn, whole weights are always counts
    _weighting = "auto"  # as the fit settled it
    _log_mass = 0.0  # of what `score_samples` gives, and so the score of a row with nothing observed

    @property
    def _supported(self) -> SupportedTypes:
        """The types that it may take each column for. None is real alone."""
        return None

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row, (n,)."""
        return self._ask(Model.logpdf, X)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The summed log-density, and the number of rows with something observed."""
        X, sample_weight = aligned_with_weights(X, stated(sample_weight, self._weighting))
        scores = np.asarray(self.score_samples(X))
        if not len(scores):
            raise ValueError("X has no rows to score.")
        suspect = (abs(scores - self._log_mass) < 1e-6).any()
        w = as_weights(sample_weight, len(scores), np.flatnonzero(_are_blank(self.model_.schema, X) if suspect else []))
        return (float(scores.sum()), len(scores)) if w is None else (float(scores[w > 0] @ w[w > 0]), float(w.sum()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows."""
        total, n = self._log_likelihood(X, sample_weight)
        return total / n

    def _draw(self, n_samples: int) -> tuple[Any, Labels]:
        with threads(self.n_jobs):
            return self._model().sample_labelled(check_count("n_samples", n_samples), self._rng)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, and with `deep` the options of plugins, as in `family__covariance`."""
        params: dict[str, Any] = super().get_params(deep=False)
        for name, value in list(params.items()) if deep else ():
            if isinstance(value, Plugin):
                params |= {f"{name}__{option}": setting for option, setting in value.options().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings. `family__covariance="diag"` replaces the plugin by one with that option."""
        nested: dict[str, dict[str, Any]] = {}
        for key in [key for key in params if "__" in key]:
            name, _, option = key.partition("__")
            nested.setdefault(name, {})[option] = params.pop(key)
        for name, options in nested.items():
            plugin = params.get(name, getattr(self, name, None))
            if name in HOOKS and isinstance(plugin, str) and (plugin != "auto" or name == "family"):
                plugin = lookup(name, plugin)()
            if not isinstance(plugin, Plugin):
                raise ValueError(f"Invalid parameter: {name}={plugin!r} does not have the options {list(options)}.")
            params[name] = plugin.with_options(**options)
        super().set_params(**params)
        return self

"""What the estimators share: everything that they answer comes from `model_`."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mixframe.contracts.plugin import Plugin
from mixframe.contracts.registry import lookup
from mixframe.data.arguments import check_count
from mixframe.data.table import as_table, as_weights, check_matrix
from mixframe.data.types import Array, Labels, Rng
from mixframe.data.workers import threads
from mixframe.fitting.loop import Fit
from mixframe.model.model import Model

Answer = TypeVar("Answer")


class DensityEstimator(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """Scores and draws. A subclass's `fit` changes nothing until it calls `_adopt`."""

    n_jobs: int | None

    def _adopt(self, model: Model, rng: Rng) -> None:
        self.model_, self.n_features_in_, self._rng = model, model.d, rng
        self.__dict__.pop("feature_names_in_", None)
        if model.columns:
            self.feature_names_in_ = np.array(model.columns, dtype=object)

    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self.model_

    def _ask(self, question: Callable[[Model, Any], Answer], X: Any) -> Answer:
        model = self._model()
        table = as_table(X)
        check_matrix(table.cells)
        if table.cells.shape[1] != model.d and not (table.names and model.columns):
            raise ValueError(
                f"X has {table.cells.shape[1]} features, but {type(self).__name__} "
                f"is expecting {model.d} features as input."
            )
        with threads(self.n_jobs):
            return question(model, table)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row, (n,)."""
        return self._ask(Model.logpdf, X)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The summed log-density, and the number of rows."""
        scores = self.score_samples(X)
        if not len(scores):
            raise ValueError("X has no rows to score.")
        w = as_weights(sample_weight, len(scores))
        return (float(scores.sum()), len(scores)) if w is None else (float(scores[w > 0] @ w[w > 0]), float(w.sum()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows."""
        total, n = self._log_likelihood(X, sample_weight)
        return total / n

    def _draw(self, n_samples: int) -> tuple[Array, Labels]:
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
            if isinstance(plugin, str) and plugin != "auto":
                plugin = lookup(name, plugin)()
            if not isinstance(plugin, Plugin) or not options.keys() <= plugin.options().keys():
                raise ValueError(f"Invalid parameter: {name}={plugin!r} does not have the options {list(options)}.")
            params[name] = dataclasses.replace(plugin, **options)
        super().set_params(**params)
        return self


class MixtureEstimator(DensityEstimator):
    """Adds what a single mixture, whose components mean something, can answer."""

    def _adopt_fit(self, fit: Fit, rng: Rng, max_iter: int) -> None:
        if not fit.converged and len(fit.history) >= max_iter > 0:
            message = f"The fit did not converge in max_iter={max_iter} iterations. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._adopt(fit.model, rng)
        self.converged_, self.n_iter_, self.history_ = bool(fit.converged), len(fit.history), fit.history

    @property
    def weights_(self) -> Array:
        """The components' weights, (K,)."""
        return self._model().weights

    @property
    def n_components_(self) -> int:
        """The number of components."""
        return self._model().n_components

    def predict(self, X: Any) -> Labels:
        """Each row's likeliest component, (n,)."""
        return self._ask(Model.predict, X)

    def predict_proba(self, X: Any) -> Array:
        """The probability that each component produced each row, (n, K)."""
        return self._ask(Model.responsibilities, X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit, and label the same rows."""
        labels: Labels = self.fit(X, sample_weight=sample_weight).predict(X)
        return labels

    def sample(self, n_samples: int = 1) -> tuple[Array, Labels]:
        """New draws (n, d), in random order, and the component that made each (n,)."""
        return self._draw(n_samples)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        total, n = self._log_likelihood(X, sample_weight)
        return -2 * total + self.model_.n_parameters * math.log(n)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self.model_.n_parameters

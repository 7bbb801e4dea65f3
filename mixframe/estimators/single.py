"""What the estimators of a single mixture, whose components mean something, share."""

import copy
import functools
import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mixframe.contracts.optimizer import State
from mixframe.contracts.parameters import Cholesky
from mixframe.data.arguments import as_rng, check_number
from mixframe.data.remote import as_rows, is_remote
from mixframe.data.rows import Rows
from mixframe.data.table import Table, as_table, check_matrix, check_weights, match_columns
from mixframe.data.types import Array, Labels, Rng, Seed
from mixframe.data.workers import serial_blas, threads
from mixframe.estimators.base import DensityEstimator
from mixframe.fitting.holding import given
from mixframe.fitting.loop import Fit
from mixframe.fitting.recipe import Recipe
from mixframe.fitting.stream import Stream, stream_batch
from mixframe.model.model import Model


class MixtureEstimator(DensityEstimator):
    """A subclass says what to fit in `_recipe`, and runs the fit loop in `_fit`."""

    random_state: Seed
    max_iter: int
    forgetting: float
    fixed: Any
    _stream_rng: Rng

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def _fit(self, recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
        raise NotImplementedError

    def _new_rng(self) -> Rng:
        return as_rng(self.random_state, "random_state")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. Whole-number weights are counts; others are relative."""
        check_number("forgetting", self.forgetting, 0, 1)
        recipe, rng = self._recipe(), self._new_rng()
        with threads(self.n_jobs), serial_blas:
            rows = as_rows(X, sample_weight)
            fit = self._fit(recipe, rows, rng)
        if not fit.converged and len(fit.history) >= self.max_iter > 0:
            message = f"The fit did not converge in max_iter={self.max_iter} iterations. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._adopt_fit(fit, recipe, rng)
        self.n_samples_seen_ = rows.total
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any size. A refused batch changes nothing. To checkpoint, pickle this."""
        forgetting, recipe = check_number("forgetting", self.forgetting, 0, 1), self._recipe()
        fitted = "model_" in vars(self)
        if fitted and repr(recipe) != vars(self).get("_settings", repr(recipe)):
            raise ValueError("The settings have changed since the last batch. Call `fit`, or begin a new estimator.")
        rng = copy.deepcopy(self._stream_rng) if "_stream_rng" in vars(self) else self._new_rng()
        with threads(self.n_jobs), serial_blas:
            table = self._batch(X)
            w = check_weights(1 if sample_weight is None else sample_weight, len(table.cells))
            counted = (w > 0) & ~np.isnan(table.cells).all(axis=1)
            if fitted and not counted.any():
                return self
            batch, stream = Rows.checked(table, counted.astype(float)), vars(self).get("_stream")
            if fitted and not stream:
                last = Fit(State(self.model_), np.empty(0), True, vars(self).get("regularizers_", ()))
                stream = Stream.continuing(recipe, last, vars(self).get("n_samples_seen_", len(w)), rng)
            stream = stream_batch(
                stream, recipe, batch, w[counted], forgetting, functools.partial(self._fit, rng=rng), rng
            )
        seen = vars(self).get("n_samples_seen_", 0) + int(counted.sum())
        self._adopt_fit(stream.fit, recipe, self._rng if fitted else copy.deepcopy(rng))
        self._stream, self._stream_rng, self.n_samples_seen_ = stream, rng, seen
        return self

    def _batch(self, X: Any) -> Table:
        """A batch, with the columns of the earlier ones."""
        if is_remote(X):
            raise ValueError("partial_fit takes a batch that is in memory. Pass a Dask table to `fit`.")
        cells, names = as_table(X) if "model_" not in vars(self) else self._ask(lambda _, table: table, X)
        check_matrix(cells.shape)
        if "model_" not in vars(self):
            return Table(cells, names)
        order = match_columns(names, self.model_.columns)
        return Table(cells if order is None else cells[:, order], self.model_.columns)

    def _adopt(self, model: Model, rng: Rng) -> None:
        for name in ("_stream", "_stream_rng", "_settings", "_fixed_covariances"):
            self.__dict__.pop(name, None)
        super()._adopt(model, rng)

    def _adopt_fit(self, fit: Fit, recipe: Recipe, rng: Rng) -> None:
        self._adopt(fit.model, rng)
        self.converged_, self.n_iter_, self.history_ = bool(fit.converged), len(fit.history), fit.history
        self.regularizers_, self._settings = fit.regularizers, repr(recipe)
        if fit.model.blocks[0].held and "covariances" in self.fixed and "dofs" not in fit.model.blocks[0].params:
            self._fixed_covariances = given("covariances", self.fixed["covariances"], fit.model.n_components)

    def _as_fixed(self, covariances: Array) -> Array:
        """With those that the user fixed exactly as given, which the product of their factors is not."""
        if "_fixed_covariances" in vars(self):
            components, values = self._fixed_covariances
            covariances, place = covariances.copy(), ... if components is None else components
            if covariances.ndim == 3 and not isinstance(self._model().blocks[0].kinds["factors"], Cholesky):
                values = values.reshape(len(values), 1, -1) * np.eye(covariances.shape[1])
            covariances[place] = values
        return covariances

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

"""What the estimators of a single mixture, whose components mean something, share."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from mixframe.common.arguments import as_rng, check_number
from mixframe.common.checks import check_matrix, check_size, column_label
from mixframe.common.types import Array, Labels, Rng, Seed
from mixframe.common.workers import serial_blas, threads
from mixframe.data.remote import as_rows, check_in_memory
from mixframe.data.rows import Rows, inspect
from mixframe.data.weighting import settled, stated
from mixframe.data.weights import as_weights, check_weights
from mixframe.estimators.base import DensityEstimator, warn_if_unconverged
from mixframe.family.contract import Family
from mixframe.fit.holding import given
from mixframe.fit.loop import Fit
from mixframe.fit.optimizer import State
from mixframe.fit.recipe import Recipe
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.model.model import Model
from mixframe.model.profile import Profile
from mixframe.schema.schema import Schema
from mixframe.streaming.memory import Memory
from mixframe.streaming.stream import Stream, must_wait
from mixframe.transforms.bounds import as_box
from mixframe.transforms.pooling import without_pools
from mixframe.transforms.table import TableTransform
from mixframe.type_inference.inference import infer_schema
from mixframe.type_inference.requests import SupportedTypes, check_whole, requests_of
from mixframe.type_inference.revising import (
    in_new_time_units,
    with_empty_columns_typed,
    with_new_levels,
    with_wider_storage,
)


def _comparable(setting: Any) -> object:
    """A copy in built-in containers, which is equal to another exactly if the settings are.

    Fields that are not shown do not count, so `max_iter` may change between batches.
    """
    if dataclasses.is_dataclass(setting):
        fields = [field.name for field in dataclasses.fields(setting) if field.compare and field.repr]
        return type(setting).__qualname__, [_comparable(getattr(setting, name)) for name in fields]
    if isinstance(setting, Mapping):
        return {key: _comparable(value) for key, value in setting.items()}
    if isinstance(setting, list | tuple):
        return [_comparable(value) for value in setting]
    return np.asarray(setting).tolist() if hasattr(setting, "__array__") else setting


class MixtureEstimator(DensityEstimator):
    """A subclass says what to fit in `_recipe`, and runs the fit loop in `_fit`."""

    random_state: Seed
    max_iter: int
    forgetting: float
    fixed: Any
    _stream: Stream | None = None
    _stream_rng: Rng | None = None
    _waiting: Rows | None = None  # a stream's first rows, with the user's weights, until each column has a value
    _settings: object = None
    _transform: TableTransform | None = None
    _choice: Family | None = None
    _unit = 1.0

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    @property
    def _supported(self) -> SupportedTypes:
        return self._recipe().supported

    def _fit(self, recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
        raise NotImplementedError

    def _review(self, model: Model, rows: Rows) -> None:
        """Warn of what is amiss in a fit of these rows."""

    def _finished(self, model: Model, rows: Rows) -> Model:
        """What users get as `model_`, from a fit of these rows."""
        return model

    def _has_settings(self, recipe: Recipe) -> bool:
        """Whether the present model was fitted with these settings, and has not been assigned to since."""
        return self._settings == _comparable(recipe)

    def _new_rng(self) -> Rng:
        return as_rng(self.random_state, "random_state")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. Whole-number weights are counts, unless they are a survey's; others are relative."""
        check_number("forgetting", self.forgetting, 0, 1)
        recipe, rng = self._recipe(), self._new_rng()
        with threads(self.n_jobs), serial_blas:
            rows = as_rows(X, sample_weight, recipe.supported, self.types, self.weighting)
            fit = self._fit(recipe, rows, rng)
            self._review(fit.model, rows)
            model = self._finished(fit.model, rows)
        warn_if_unconverged(fit, self.max_iter)
        self._adopt_fit(model, fit, recipe, rng)
        self.n_samples_seen_, self._unit, self._weighting = rows.total, rows.unit, rows.weighting
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any size. A refused batch changes nothing. To checkpoint, pickle this."""
        forgetting, recipe = check_number("forgetting", self.forgetting, 0, 1), self._recipe()
        recipe = dataclasses.replace(recipe, pools_levels=False)  # a level that is rare so far may become common
        if self._settings not in (None, _comparable(recipe)):
            raise ValueError("The settings have changed since the last batch. Call `fit`, or begin a new estimator.")
        rng = copy.deepcopy(self._stream_rng) or self._new_rng()
        with threads(self.n_jobs), serial_blas:
            batch = self._batch(X, sample_weight, recipe)
            if "model_" not in vars(self) and must_wait(recipe, batch.X):
                self._wait(batch, recipe)
            elif batch.n:
                stream = self._streamed(batch, recipe, 1 - forgetting, rng)
                if self._ends_warm_up(stream):
                    self._review(stream.fit.model, stream.memory.rows)
                self._adopt_stream(stream, batch, rng)
        return self

    def _batch(self, X: Any, sample_weight: Any, recipe: Recipe) -> Rows:
        """The rows that count, after any that were waiting, checked and with the user's own weights."""
        check_in_memory(X, "partial_fit", "Pass a Dask table to `fit`.")
        table = self._ask(lambda _, table: table, X) if "model_" in vars(self) else as_table(X)
        check_matrix(table.shape)
        w = check_weights(1 if sample_weight is None else sample_weight, table.shape[0]).copy()
        if earlier := vars(self).get("model_") or self._waiting:
            schema = earlier.schema if isinstance(self.types, Schema) else without_pools(earlier.schema)
            if self._waiting:
                schema = with_empty_columns_typed(
                    schema, np.isnan(self._waiting.X).all(axis=0), table, recipe.supported, self.types
                )
            if not isinstance(self.types, Schema):
                schema = with_wider_storage(with_new_levels(schema, table), table, w, recipe.supported, self.types)
            cells = read_cells(schema, table)
            check_whole(schema, requests_of(schema, recipe.supported, self.types), cells, w)
        else:
            schema, cells = infer_schema(table, w, recipe.supported, self.types, keeps_empty=True)
        w[inspect(cells, schema)[1]] = 0
        rows = Rows(cells, w, schema)
        weighting = self._weighting if self.weighting == "auto" and self._weighting == "survey" else self.weighting
        if weighting and sample_weight is not None and w.any():
            weighting = settled(rows, weighting)
            rows = Rows(cells, stated(w, weighting), schema)
        as_box(recipe.bounds, rows)
        held = self._waiting
        parts = [Rows(in_new_time_units(held.X, held.schema, schema), held.weights, schema).weighted()] if held else []
        cells, w = map(np.concatenate, zip(*parts, rows.weighted(), strict=True))
        return Rows(cells, w, schema, weighting=weighting or "auto")

    def _wait(self, batch: Rows, recipe: Recipe) -> None:
        if batch.n:
            _ = Rows(np.nan_to_num(batch.X), None, batch.schema).columns  # refuses now what would spoil later batches
            self._waiting, self._settings = batch, _comparable(recipe)

    def _streamed(self, batch: Rows, recipe: Recipe, kept: float, rng: Rng) -> Stream:
        """The stream after a batch. Nothing here changes the estimator."""
        X, w = batch.weighted()
        if "model_" not in vars(self):
            check_size(X.shape)
            return Stream.begun(recipe, Memory.of(X, batch.schema, w), len(X), self._fit, rng)
        if not (stream := self._stream):
            last = self._last_fit()
            stream = Stream.continuing(recipe, last, vars(self).get("n_samples_seen_", len(X)), self._unit, rng)
        return dataclasses.replace(stream, recipe=recipe).after(batch, kept, self._fit, rng)

    def _last_fit(self) -> Fit:
        """As much of it as going on from it needs."""
        regularizers = vars(self).get("regularizers_", ())
        return Fit(State(self._inner()), np.empty(0), True, regularizers, self._transform, self._choice)

    def _inner(self) -> Model:
        """The model that the fit loop made."""
        return self._model()

    def _rows(self, X: Any, sample_weight: Any, groups: Any = None, labels: Any = None) -> Rows:
        """A table as the fit read its own."""
        if groups is not None or labels is not None:
            raise ValueError("This model was fitted without groups or labels. Leave them out, or fit it with them.")
        return as_rows(X, sample_weight, self._supported, self._model().schema, self._settled_weighting)

    @property
    def _settled_weighting(self) -> str | None:
        return self.weighting if self._weighting == "auto" else self._weighting

    def _ends_warm_up(self, stream: Stream) -> bool:
        """Whether this was its last fresh start, on rows enough that what is amiss will not pass by itself."""
        was_warming_up = self._stream.is_warming_up if self._stream else "model_" not in vars(self)
        return (
            was_warming_up
            and not stream.is_warming_up
            and stream.memory.rows.total >= 5 * stream.fit.model.n_parameters
        )

    def _adopt_stream(self, stream: Stream, batch: Rows, rng: Rng) -> None:
        w = as_weights(batch.weights, batch.n, np.empty(0, np.intp))
        seen = vars(self).get("n_samples_seen_", 0) + Rows(batch.X, w).total
        model = self._finished(stream.fit.model, stream.memory.rows)
        # Draws have a generator of their own, so that sampling between batches does not change the stream.
        self._adopt_fit(model, stream.fit, stream.recipe, vars(self).get("_rng") or copy.deepcopy(rng))
        self._stream, self._stream_rng, self.n_samples_seen_ = stream, rng, seen
        self._weighting = batch.weighting

    def _model(self) -> Model:
        if self._waiting:
            column = column_label(int(np.isnan(self._waiting.X).all(axis=0).argmax()), self._waiting.names)
            raise NotFittedError(f"There is no model yet: `partial_fit` is waiting for a first value in {column}.")
        return super()._model()

    def _adopt(self, model: Model, rng: Rng) -> None:
        stale = "_stream _stream_rng _waiting _settings _transform _choice _fixed_covariances log_likelihood_"
        for name in stale.split():
            self.__dict__.pop(name, None)
        super()._adopt(model, rng)

    def _adopt_fit(self, model: Model, fit: Fit, recipe: Recipe, rng: Rng) -> None:
        self._adopt(model, rng)
        self.converged_, self.n_iter_, self.history_ = bool(fit.converged), len(fit.history), fit.history
        self.regularizers_, self._settings, self._transform = fit.regularizers, _comparable(recipe), fit.transform
        self._choice = fit.choice
        if fit.model.blocks[0].held and "covariances" in self.fixed:
            self._fixed_covariances = given("covariances", self.fixed["covariances"], fit.model.n_components)

    def _as_fixed(self, covariances: Array) -> Array:
        """With those that the user fixed exactly as given, which the product of their factors is not."""
        if "_fixed_covariances" not in vars(self):
            return covariances
        (components, values), covariances = self._fixed_covariances, covariances.copy()
        place = ... if components is None else components
        own = covariances[place]
        if own.ndim == 3 and values.ndim < 3 and not self._model().blocks[0].is_coupled:
            values = values.reshape(len(values), 1, -1) * np.eye(own.shape[1])  # they were given as variances
        is_same = abs(own - values) <= 1e-12 * abs(values).max()  # as a scale matrix is not, under heavy tails
        covariances[place] = values if is_same.all() else own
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

    def sample(self, n_samples: int = 1) -> tuple[Any, Labels]:
        """New draws, as a table like the fitted one, in random order, and the component that made each (n,)."""
        return self._draw(n_samples)

    def profile(self) -> Profile:
        """What each component is like beside the whole table, with the most telling columns first. Print it."""
        with threads(self.n_jobs):
            return self._model().profile()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        total, n = self._log_likelihood(X, sample_weight)
        return -2 * total + self.model_.n_parameters * math.log(n)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self.model_.n_parameters

"""Fills missing cells, in a pipeline."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mixframe.common.arguments import as_rng, check_choice, check_count, split
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng, Seed
from mixframe.common.workers import serial_blas, threads
from mixframe.data.observations import Observations, sampled_observations
from mixframe.data.remote import as_rows, check_in_memory
from mixframe.data.resampling import are_frequencies, redrawn
from mixframe.data.rows import Rows
from mixframe.data.weights import check_weights, effective_weights
from mixframe.estimators.base import DensityEstimator
from mixframe.estimators.density import BINNED_STEPS, Density
from mixframe.estimators.mixture import Mixture
from mixframe.imputation.equations import MOST_ROWS, completed_tables, fit_equations
from mixframe.imputation.means import centred, robustly_centred
from mixframe.imputation.mending import Mender
from mixframe.imputation.predictions import fit_predictions
from mixframe.io.filling import filled_copy, in_fitted_order
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.rules.parsing import declared_rules
from mixframe.rules.search import search
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import Types, every_type
from mixframe.type_inference.summaries import describe_left_out

MOST_COMPONENTS = 16


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each missing cell from the rest of its row, and keeps the table's rules. A scikit-learn transformer.

    Parameters
    ----------
    estimator : Density, Mixture, GaussianMixture or None
        A copy of it is fitted, and gives the fills. With None, a mixture and a model of each column do.
    draw : bool
        Draw the missing cells, as `multiple` does, instead of giving their conditional means.
    inapplicable : {"warn", "fill", "keep"}
        For a cell whose absence follows from another column: fill it with a warning or without, or leave it missing.
    rules, find_rules
        Rules to keep, and whether to search the table for more, as for `Synthesizer`.
    types, bounds, weighting
        As for `Density`. An estimator that is given has its own.
    random_state : int, Generator, RandomState or None
        For the draws, and for the estimator if that has none.
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.

    Attributes
    ----------
    estimator_ : the fitted estimator, or else the default's mixture
    rules_ : tuple of the rules that the fills keep
    """

    estimator: DensityEstimator | None = None
    _: KW_ONLY
    draw: bool = False
    inapplicable: str = "warn"
    rules: Any = None
    find_rules: bool = True
    types: Types = None
    bounds: Any = None
    weighting: str = "auto"
    random_state: Seed = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        rng = as_rng(self.random_state, "random_state")
        with threads(self.n_jobs), serial_blas:
            estimator, rows = self._fitted(X, sample_weight)
            sample = sampled_observations(rows, MOST_ROWS, np.random.default_rng(0))
            mender = self._mender(estimator, sample.X)
            fill = self._filler(estimator, mender, sample, rng)
        self.estimator_, self.rules_ = estimator, mender.rules
        self._mend, self._fill, self._rng = mender, fill, rng if self.draw else None
        return self

    def _filler(self, fitted: DensityEstimator, mender: Mender, sample: Observations, rng: Rng) -> Callable[..., Array]:
        """What proposes the fills, from rows, and with `draw` from a generator too."""
        mixture = mender.mixture
        if self.estimator is None:
            if self.draw:
                return fit_equations(sample.X, sample.w, mender, rng)
            is_rough = isinstance(fitted, Mixture)
            return fit_predictions(mixture, sample.X, effective_weights(sample.w), is_rough)
        if self.draw:
            return mixture.complete
        return functools.partial(robustly_centred if isinstance(fitted, Density) else centred, mixture)

    def _prepared(self, X: Any, sample_weight: Any) -> tuple[DensityEstimator, Rows]:
        """An estimator to fit, and the rows as it will read them."""
        check_choice("draw", self.draw, (True, False))
        check_choice("find_rules", self.find_rules, (True, False))
        check_choice("inapplicable", self.inapplicable, ("warn", "fill", "keep"))
        if self.estimator is None:
            rows = as_rows(X, sample_weight, every_type, self.types, self.weighting)
            return _default_mixture(rows, self.bounds), rows
        if not isinstance(self.estimator, DensityEstimator):
            raise ValueError(f"estimator must be one of mixframe's estimators, or None; got {self.estimator!r}.")
        if self.types is not None or self.bounds is not None or self.weighting != "auto":
            raise ValueError("With an estimator, give types, bounds and weighting to that, and not to the Imputer.")
        estimator = clone(self.estimator)
        return estimator, as_rows(X, sample_weight, estimator._supported, estimator.types, estimator.weighting)

    def _fitted(self, X: Any, sample_weight: Any) -> tuple[DensityEstimator, Rows]:
        """A fitted estimator and its rows. The user's own estimator reads X for itself, and gives the warnings."""
        if self.estimator is None:
            estimator, rows = self._prepared(X, sample_weight)
            return self._fit_quietly(estimator.set_params(random_state=self.random_state), rows, sample_weight), rows
        with warnings.catch_warnings(action="ignore"):
            estimator, rows = self._prepared(X, sample_weight)
        if estimator.random_state is None:
            estimator.set_params(random_state=self.random_state)
        return estimator.fit(X, sample_weight=sample_weight), rows

    def _fit_quietly(self, estimator: DensityEstimator, X: Any, sample_weight: Any) -> DensityEstimator:
        """Without repeating the warning on left-out columns, or warning that the default's rough fit stops early."""
        with without_left_out_warning():
            if self.estimator is None:
                warnings.filterwarnings("ignore", category=ConvergenceWarning)
            return estimator.fit(X, sample_weight=sample_weight)  # type: ignore[no-any-return]

    def _mender(self, estimator: DensityEstimator, X: Array) -> Mender:
        """What makes fills keep the declared and found rules. The rows of X must be in random order."""
        schema = estimator.model_.schema
        rules = declared_rules(self.rules, schema, X)
        mender = Mender.of(search(schema, X, rules) if self.find_rules else rules, estimator.model_.distribution, X)
        if mender.reasons and self.inapplicable == "warn":
            warnings.warn(
                f"Some missing cells may not apply: {'; '.join(map(str, mender.reasons))}. They are filled like the "
                'others. Give inapplicable="keep" to leave them missing, or "fill" to silence this.',
                stacklevel=3,
            )
        return mender

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def transform(self, X: Any) -> Any:
        """X with its missing cells filled. A data frame comes back as one, with its columns in the fitted order."""
        check_is_fitted(self)
        check_in_memory(X, "transform", "Map it over a Dask table's partitions.")
        schema, rng = self.estimator_.model_.schema, self._rng
        cells = self.estimator_._ask(lambda _, table: read_cells(schema, table), X)
        with threads(self.n_jobs), serial_blas:
            proposed = self._fill(cells, rng) if rng else self._fill(cells)
            whole = self._mend(cells, proposed, rng)
        filled = self._written(self._mend, X, cells, whole)
        if as_table(filled).shape[1] != self.n_features_in_:  # the result must match `get_feature_names_out`
            raise ValueError(
                "X must have all the fitted columns, even those that the model leaves out: "
                f"{describe_left_out(schema.left_out)}. Pass them too, or drop them before `fit`."
            )
        return in_fitted_order(schema, filled)

    def _written(self, mender: Mender, table: Any, cells: Array, whole: Array) -> Any:
        kept = self.inapplicable == "keep" and mender.inapplicable(cells, whole)
        return filled_copy(mender.schema, table, whole, np.isnan(cells), kept)

    def multiple(self, X: Any, m: int = 20, sample_weight: Any = None) -> list[Any]:
        """m copies of X with its missing cells drawn, to be analysed one by one and combined by `mixframe.pool`.

        Each comes from a fit of its own to reweighted rows of X, so that the copies also differ by what is not known
        of the model. It needs no earlier `fit`, and leaves one as it is.
        """
        m, rng = check_count("m", m), as_rng(self.random_state, "random_state")
        check_in_memory(X, "multiple")
        with threads(self.n_jobs), serial_blas, Progress("tables", total=m) as progress:
            estimator, rows = self._prepared(X, sample_weight)
            cells, w = read_cells(rows.schema, X), check_weights(1 if sample_weight is None else sample_weight, rows.n)
            if not np.isnan(cells).any():
                return [filled_copy(rows.schema, X, cells, np.isnan(cells)) for _ in range(m)]
            as_frequencies = are_frequencies(Rows(cells, w, rows.schema, weighting=rows.weighting))
            if "types" in estimator.get_params():  # a refit must not lose the levels of rows that it gives no weight
                estimator.set_params(types=rows.schema, weighting="auto")

            def refit(rng: Rng) -> DensityEstimator:
                fresh = clone(estimator).set_params(random_state=rng)
                return self._fit_quietly(fresh, X, redrawn(w, as_frequencies, rng))

            first, *others = split(rng, m)
            fitted = refit(first)
            mender = self._mender(fitted, sampled_observations(rows, MOST_ROWS, rng).X)
            if self.estimator is None:
                wholes = completed_tables(cells, w, as_frequencies, mender, rng)
            else:
                fits = itertools.chain([fitted], map(refit, others))
                wholes = (mender(cells, each.model_.distribution.complete(cells, rng), rng) for each in fits)
            tables = []
            for whole in itertools.islice(wholes, m):
                tables.append(self._written(mender, X, cells, whole))
                progress.advance(1)
        return tables

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _default_mixture(rows: Rows, bounds: Any) -> DensityEstimator:
    """A few binned components, unless the table has only smooth numbers, of which a whole `Density` is quick."""
    settings = {"types": rows.schema, "bounds": bounds, "weighting": rows.weighting}
    if all(column.type == "real" and not column.atoms for column in rows.schema):
        return Density(**settings)
    count = int(np.clip(math.sqrt(rows.n) / 3, 1, MOST_COMPONENTS))
    while not rows.has_distinct(count) and count > 1:
        count -= 1
    return Mixture("binned", count, n_init=1, max_iter=BINNED_STEPS, tol=0.01, **settings)

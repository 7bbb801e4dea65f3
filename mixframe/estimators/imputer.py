"""Fills missing cells, in a pipeline."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from mixframe.common.arguments import as_rng, check_choice, check_count, split
from mixframe.common.progress import Progress
from mixframe.common.types import Seed
from mixframe.data.remote import as_rows, check_in_memory
from mixframe.data.resampling import are_frequencies, redrawn
from mixframe.data.rows import Rows
from mixframe.data.weights import check_weights
from mixframe.estimators.base import DensityEstimator
from mixframe.estimators.density import Density
from mixframe.io.filling import filled_copy, in_fitted_order
from mixframe.io.tables import as_table
from mixframe.type_inference.summaries import describe_left_out


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`Model.impute` as a scikit-learn transformer.

    Parameters
    ----------
    estimator : Density, Mixture, GaussianMixture or None
        A copy of it is fitted. None is `Density()`.
    draw : bool
        Draw the missing cells, instead of giving their conditional means.
    random_state : int, Generator, RandomState or None
        For the draws, and for the estimator if that has none.
    """

    estimator: DensityEstimator | None = None
    _: KW_ONLY
    draw: bool = False
    random_state: Seed = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_choice("draw", self.draw, (True, False))
        estimator = self._unfitted()
        if estimator.random_state is None:
            estimator.set_params(random_state=self.random_state)
        self.estimator_ = estimator.fit(X, sample_weight=sample_weight)
        self._rng = as_rng(self.random_state, "random_state")
        return self

    def _unfitted(self) -> DensityEstimator:
        if not isinstance(self.estimator, DensityEstimator | None):
            raise ValueError(f"estimator must be one of mixframe's estimators, or None; got {self.estimator!r}.")
        return Density() if self.estimator is None else clone(self.estimator)

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def transform(self, X: Any) -> Any:
        """X with its missing cells filled. A data frame comes back as one, with its columns in the fitted order."""
        check_is_fitted(self)
        robust = isinstance(self.estimator_, Density)
        filled = self.estimator_._ask(lambda model, _: model.impute(X, self.draw, self._rng, robust=robust), X)
        schema = self.estimator_.model_.schema
        if as_table(filled).shape[1] != self.n_features_in_:  # the result must match `get_feature_names_out`
            raise ValueError(
                "X must have all the fitted columns, even those that the model leaves out: "
                f"{describe_left_out(schema.left_out)}. Pass them too, or drop them before `fit`."
            )
        return in_fitted_order(schema, filled)

    def multiple(self, X: Any, m: int = 20, sample_weight: Any = None) -> list[Any]:
        """m copies of X with its missing cells drawn, to be analysed one by one and pooled by Rubin's rules.

        Each comes from a fit of its own to reweighted rows of X, so that the copies also differ by what is not known
        of the model. It needs no earlier `fit`, and leaves one as it is.
        """
        m, rng = check_count("m", m), as_rng(self.random_state, "random_state")
        check_in_memory(X, "multiple")
        estimator, tables = self._unfitted(), []
        rows = as_rows(X, sample_weight, estimator._supported, estimator.types, estimator.weighting)
        if "types" in estimator.get_params():  # a refit must not lose the levels of rows that it gives no weight
            estimator.set_params(types=rows.schema, weighting="auto")
        w = check_weights(1 if sample_weight is None else sample_weight, rows.n)
        as_frequencies = are_frequencies(Rows(rows.X, w, rows.schema, weighting=rows.weighting))
        if not (missing := np.isnan(rows.X)).any():
            return [filled_copy(rows.schema, X, rows.X, missing) for _ in range(m)]
        with Progress("tables", total=m) as progress:
            for own in split(rng, m):
                refit = clone(estimator).set_params(random_state=own)
                refit.fit(X, sample_weight=redrawn(w, as_frequencies, own))
                tables.append(refit.model_.impute(X, True, own))
                progress.advance(1)
        return tables

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

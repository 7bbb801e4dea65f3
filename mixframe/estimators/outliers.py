"""Flags odd rows, through scikit-learn's interface for outliers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from mixframe.common.arguments import as_rng, check_choice, check_number
from mixframe.common.types import Array, Labels, Mask, Seed
from mixframe.common.workers import serial_blas, threads
from mixframe.data.observations import sampled_observations
from mixframe.data.remote import as_rows
from mixframe.estimators.base import OddRows
from mixframe.estimators.mixture import Mixture
from mixframe.fit.finishing import with_scorer
from mixframe.model.model import Model
from mixframe.rules.parsing import declared_rules
from mixframe.rules.rule import Rule
from mixframe.rules.search.inquiry import MOST_ROWS
from mixframe.type_inference.requests import Types

TOL = 1e-3  # nats a row, for a density that no answer here depends on
CONTROLS = ("false_alarms", "false_discoveries")


@dataclass(eq=False, repr=False)
class OutlierDetector(OutlierMixin, OddRows):  # type: ignore[misc]
    """Flags the rows whose p-values are small. It gives the p-values of `Density`, without the cost of its density.

    Parameters
    ----------
    rate : float
        The share of the ordinary rows that `predict` may flag.
    control : "false_alarms" or "false_discoveries"
        The second makes `predict` flag the `discoveries` at `rate`. Prefer that method: a label that depends on the
        other rows of the call is outside scikit-learn's interface.
    types : dict, str, Schema or None
        Overrides what is inferred, as for `Density`.
    bounds : dict, (low, high) or None
        Limits by column index or name, as in {"depth": (0, None)}. A row outside them is always flagged.
    rules : list of str or None
        Rules that the table keeps, such as "start <= end". One that it often breaks is refused.
    find_rules : bool
        Whether to search the table for rules. A row is the odder for breaking one, the fewer others do.
    random_state : int, Generator, RandomState or None
        For `model_`'s density. The scores and labels do not depend on it.
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.

    Attributes
    ----------
    model_ : Model
        It has the same `p_values` and `explain`, and can be saved. As a density it is only one component.
    offset_ : float
        The score below which a row's p-value is at most `rate`.
    """

    rate: float = 0.01
    _: KW_ONLY
    control: str = "false_alarms"
    types: Types = None
    bounds: Any = None
    rules: Any = None
    find_rules: bool = True
    random_state: Seed = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn what is ordinary from the rows of X, which may hold outliers."""
        rate, rng = self._checked_rate(), as_rng(self.random_state, "random_state")
        check_choice("find_rules", self.find_rules, (True, False))
        single = Mixture("auto", 1, types=self.types, bounds=self.bounds, tol=TOL)._recipe()
        with threads(self.n_jobs), serial_blas:
            rows = as_rows(X, sample_weight, single.supported, self.types)
            declared: Sequence[Rule] = ()
            if self.rules is not None:
                sample = sampled_observations(rows, MOST_ROWS, np.random.default_rng(0))
                declared = declared_rules(self.rules, rows.schema, sample.X)
            model = replace(single, finds_edges=False).fit(rows, rng, show_progress=False).model
            model = with_scorer(model, rows, declared, self.find_rules)
            self.offset_ = _offset(model, rate)
        self._adopt(model, rng)
        return self

    def _checked_rate(self) -> float:
        check_choice("control", self.control, CONTROLS)
        return check_number("rate", self.rate, 0, 1)

    def score_samples(self, X: Any) -> Array:
        """Each row's oddness, negated, (n,). Low is odd."""
        return -self._ask(Model.oddness, X)

    def decision_function(self, X: Any) -> Array:
        """The scores less the threshold, (n,). Negative is an outlier."""
        scores, rate = self.score_samples(X), self._checked_rate()
        if self.control == "false_discoveries":
            scores = np.asarray(scores)
            rate = _discovery_level(self.model_.anomalies.scorer.p_values(-scores), rate)
        return scores - _offset(self.model_, rate)

    def predict(self, X: Any) -> Labels:
        """-1 for an outlier and 1 for an ordinary row, (n,)."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def discoveries(self, X: Any, rate: float = 0.1) -> Mask:
        """Which rows to look into, (n,), so that about `rate` of those are ordinary. A clean table usually has none.

        This is Benjamini and Hochberg's rule over the rows of X, so a row's answer depends on the others.
        """
        rate, p_values = check_number("rate", rate, 0, 1), np.asarray(self.p_values(X))
        return p_values <= _discovery_level(p_values, rate)


def _offset(model: Model, level: float) -> float:
    assert model.scorer
    return -model.scorer().threshold(level)


def _discovery_level(p_values: Array, rate: float) -> float:
    """The p-value up to which Benjamini and Hochberg flag rows."""
    levels = rate * np.arange(1, len(p_values) + 1) / max(len(p_values), 1)
    return float(levels[np.sort(p_values) <= levels].max(initial=rate / max(len(p_values), 1)))

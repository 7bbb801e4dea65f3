"""The best density for a table, with nothing to tune."""

import functools
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from sklearn.exceptions import FitFailedWarning

from mixframe.common.arguments import as_rng, check_count, check_number
from mixframe.common.progress import Progress
from mixframe.common.types import Seed
from mixframe.common.views import GAP, Table, as_text
from mixframe.common.workers import serial_blas, threads, threads_for
from mixframe.data.remote import as_rows
from mixframe.estimators.base import DensityEstimator, OddRows, shows_progress
from mixframe.estimators.mixture import Mixture
from mixframe.estimators.trust import trust_sentences
from mixframe.family.contract import Family
from mixframe.fit.finishing import with_missingness, with_scorer
from mixframe.fit.recipe import Warped, shared_types
from mixframe.fit.support import require_support
from mixframe.plugin.registry import lookup
from mixframe.schema.schema import Schema
from mixframe.selection.stack import stack
from mixframe.transforms.table import TableTransform
from mixframe.type_inference.requests import SupportedTypes, Types

SHARP_PRIOR, SMOOTH_PRIOR = 4.0, 10.0  # of the two kinds of binned candidate
BINNED_STEPS = 12  # further steps gain nothing on held-out rows
LEAST_DOF = 4.0  # so that draws have the table's variance, and a sample of them shows it


def default_candidates(n: float, d: int, discrete: int = 0, whole: int = 0) -> list[Mixture]:
    """The pool for n rows of d number columns, of which some are `whole`, and some other `discrete` ones.

    Add to it, and pass it to `Density` as `candidates`.
    """
    auto, student, gaussian, categorical = (lookup("family", n) for n in ("auto", "student", "gaussian", "categorical"))
    student = functools.partial(student, least_dof=LEAST_DOF)
    sharp, smooth, independent = categorical(2.0, tree=True), categorical(12.0, tree=True), categorical(1.0)
    kinds = (SHARP_PRIOR, None), (SMOOTH_PRIOR, round(1.2 * n**0.25))  # 8 ranges for 2,000 rows, and 16 for 32,000
    binned = [Mixture(lookup("family", "binned")(*options), max_iter=BINNED_STEPS) for options in kinds]
    if not d:
        return [Mixture(auto(categories=categories)) for categories in (smooth, sharp, independent)] + binned
    pool = [
        Mixture(auto(student(prior=0.5), categories=sharp)),
        Mixture(Warped(auto(student(prior=0.5), categories=sharp))),
        Mixture(Warped(auto(student(prior=2 * d + 4), categories=smooth))),
        Mixture(auto(gaussian(prior=d + 1), categories=independent), max_iter=6),  # stopping early leaves it smooth
    ]
    if d > 2 and n < 60 * d:  # few rows for each covariance
        pool.append(Mixture(Warped(auto(student("proportional"), categories=sharp)), max_components=8))
    if d >= 8 and n < d * d:
        pool.append(Mixture(Warped(auto(student("lowrank"), categories=smooth)), max_components=3))
    if d + discrete <= 2:  # where narrow peaks, which k-means misses, can be told from chance
        search = lookup("optimizer", "split_merge")(rounds=5)
        pool.append(Mixture(auto(gaussian(prior=0.3)), optimizer=search, complexity=0.8, max_components=16))
    if discrete or whole:
        return pool + binned
    return pool + [Mixture(auto("neural"))] * (d == 1 and n >= 50)


@dataclass(eq=False, repr=False, kw_only=True)
class Density(DensityEstimator, OddRows):
    """An average of many mixtures, weighted by how well they predict rows that they did not see.

    Parameters
    ----------
    types : dict, str, Schema or None
        Overrides what is inferred. A dict gives columns, by name or index, a type ("real", "integer", "category" or
        "date"), "ignore" or a `Column`. One type applies to every number. Another model's schema is used as it is.
    bounds : dict, (low, high) or None
        Limits by column index or name, as in {"depth": (0, None)}. There is no mass outside them.
    candidates : list of Mixture, or None
        Recipes to try in place of `default_candidates`. One with `n_components="auto"` is tried at many sizes.
        One that cannot be fitted is left out, with a `FitFailedWarning`.
    time_budget : float or None
        Roughly the most seconds to take. A fit that it cuts short is not reproducible.
    weighting : {"auto", "counts", "survey"}
        Whether `sample_weight` counts observations, or each row is one. "auto" warns where the table cannot tell.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    verbose : bool or None
        Whether to show progress. None shows it on long fits in a terminal or a notebook.

    Attributes
    ----------
    model_ : Model
    members_ : list of (description, n_components, weight, score)
        The candidates that were kept, heaviest first.
    n_candidates_ : int
        How many were tried, counting each size of each recipe.
    held_out_score_ : float
        The mean log-density of held-out rows under their average.
    """

    types: Types = None
    bounds: Any = None
    candidates: Sequence[Mixture] | None = None
    time_budget: float | None = None
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool | None = None
    weighting: str = "auto"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. `weighting` says what whole-number weights are; others are relative."""
        budget = math.inf if self.time_budget is None else check_number("time_budget", self.time_budget)
        deadline, rng = time.monotonic() + budget, as_rng(self.random_state, "random_state")
        with threads(self.n_jobs), serial_blas, Progress("fits", shows_progress(self.verbose)) as progress:
            own = [candidate._recipe() for candidate in self._candidates()]
            rows = cells = as_rows(X, sample_weight, self._supported, self.types, self.weighting)
            transform = TableTransform.fit(rows, self._families(), self.bounds, not isinstance(self.types, Schema))
            rows = transform.encode(rows)
            real = [column for column in rows.schema if column.type == "real"]
            sizes = len(real), rows.d - len(real), sum(column.step > 0 for column in real)
            recipes = own or [each._recipe() for each in default_candidates(rows.summary.total, *sizes)]
            with threads_for(rows.n * rows.d):
                result = stack(rows, transform, recipes, rng, deadline, progress)
            require_support(result.model, cells)
            model = with_scorer(with_missingness(result.model, cells), cells)
        # A default candidate that does not suit the table is left out silently, but one that broke down is not.
        for failure in result.broken + (result.refused if own else []):
            warnings.warn(failure, FitFailedWarning, stacklevel=2)
        self._adopt(model, rng)
        self._weighting = cells.weighting
        self.members_, self.n_candidates_, self.held_out_score_ = result.members, result.tried, result.score
        self._trust = trust_sentences(result, cells, rows.summary.total, sample_weight is not None)
        return self

    def _families(self) -> list[Family]:
        """The user's candidates', or one that takes a table as the default ones do."""
        return [family for candidate in self._candidates() or [Mixture()] for family in candidate._recipe().families]

    @property
    def _supported(self) -> SupportedTypes:
        return shared_types(self._families())

    def _candidates(self) -> Sequence[Mixture]:
        if (pool := self.candidates) is None:
            return []
        if not (isinstance(pool, list | tuple) and pool and all(isinstance(each, Mixture) for each in pool)):
            raise ValueError(f"candidates must be a list of Mixture estimators; got {pool!r}.")
        if any(each.bounds is not None or each.fixed is not None for each in pool):
            raise ValueError("A candidate takes neither `fixed` nor `bounds`. Give bounds to Density itself.")
        return pool

    def sample(self, n_samples: int | None = None, *, given: Any = None, holes: bool = False) -> Any:
        """New draws, as a table like the fitted one. The arguments are those of `Model.sample`."""
        count = None if n_samples is None else check_count("n_samples", n_samples)
        with threads(self.n_jobs):
            return self._model().sample(count, self._rng, given=given, holes=holes)

    def summary(self) -> str:
        """How far the fit can be trusted, and then what was chosen."""
        self._model()
        rows = [("candidate", "components", "weight", "held-out score")]
        rows += [(name, str(count), f"{weight:.3f}", f"{score:.4f}") for name, count, weight, score in self.members_]
        kept = f"{len(self.members_)} of {self.n_candidates_} candidates"
        return as_text(
            [*self._trust, GAP, Table(rows), f"The average of these {kept} scores {self.held_out_score_:.4f} a row."]
        )

"""A synthetic copy of a table, which gives the table's answers."""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mixframe.chain.calendar import in_whole_units
from mixframe.chain.fitting import fit_chain
from mixframe.common.arguments import as_rng, check_choice, check_count, check_number
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Seed
from mixframe.common.workers import serial_blas, threads, threads_for
from mixframe.data.observations import sampled_observations
from mixframe.data.remote import as_rows
from mixframe.estimators.base import TableEstimator, shows_progress
from mixframe.model.chain_model import ChainModel
from mixframe.rules.parsing import declared_rules
from mixframe.rules.rule import Rule
from mixframe.rules.search import search
from mixframe.schema.schema import Schema
from mixframe.synthesis.copies import given_cells
from mixframe.synthesis.keys import Key, declared_keys, with_keys
from mixframe.synthesis.training import evidence_of
from mixframe.synthesis.withholding import withheld
from mixframe.transforms.bounds import as_box, with_bounds
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import Types, every_type
from mixframe.type_inference.summaries import DISTINCT
from mixframe.type_inference.ties import SHARED


@dataclass(eq=False, repr=False, kw_only=True)
class Synthesizer(TableEstimator[ChainModel]):
    """Draws each column given the earlier ones, from a linear model that boosted trees correct.

    No text or number that only one or two rows have is stored or drawn. That is not differential privacy.

    Parameters
    ----------
    rules : list of str, or None
        Rules that every row must keep, such as "start <= end" or "total == net + fee".
    find_rules : bool
        Whether to search the table for more, as `mixframe.find_rules` does, and keep those too.
    types : dict, str, Schema or None
        Overrides what is inferred, as for `Density`. A column of the type "key" gets fresh keys.
    bounds : dict, (low, high) or None
        Limits by column index or name, as in {"depth": (0, None)}. Nothing is drawn outside them.
    max_rows : int
        A larger table is fitted on a sample of so many rows, or of fewer if it has over 160 columns.
    time_budget : float or None
        Roughly the most seconds to grow trees for. A fit that it cuts short is not reproducible.
    weighting : {"auto", "counts", "survey"}
        Whether `sample_weight` counts observations, or each row is one. "auto" warns where the table cannot tell.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    verbose : bool or None
        Whether to show progress. None shows it on long fits in a terminal or a notebook.

    Attributes
    ----------
    model_ : ChainModel
    n_rows_ : int
        How many rows the table had.
    """

    rules: Any = None
    find_rules: bool = True
    types: Types = None
    bounds: Any = None
    max_rows: int = 100_000
    time_budget: float | None = None
    weighting: str = "auto"
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. `weighting` says what whole-number weights are; others are relative."""
        budget = math.inf if self.time_budget is None else check_number("time_budget", self.time_budget)
        deadline, rng = time.monotonic() + budget, as_rng(self.random_state, "random_state")
        check_choice("find_rules", self.find_rules, (True, False))
        most, (types, named_keys) = check_count("max_rows", self.max_rows, SHARED), declared_keys(X, self.types)
        with threads(self.n_jobs), serial_blas:
            with without_left_out_warning():
                rows = as_rows(X, sample_weight, every_type, types, self.weighting)
            rows = with_bounds(rows, as_box(self.bounds, rows))
            sample = sampled_observations(rows, most, rng)
            cells, evidence = sample.X, evidence_of(sample, rng)
            if len(cells) < SHARED:
                raise ValueError(
                    f"A copy of {len(cells)} sample{'s' * (len(cells) > 1)} would give the table away. "
                    f"X must have at least {SHARED} different rows."
                )
            schema = in_whole_units(rows.schema, cells)
            declared = declared_rules(self.rules, schema, cells)
            rules = search(schema, cells, declared) if self.find_rules else declared
            schema, pooled = withheld(schema, cells, sample.is_whole)
            schema, keys = with_keys(schema, X, named_keys)
            kept = [rule.relearned(schema, cells.T) for rule in rules]
            with threads_for(cells.size), Progress("columns", shows_progress(self.verbose), len(schema)) as progress:
                chain = fit_chain(
                    schema, cells, tuple(filter(None, kept)), evidence._replace(deadline=deadline), rng, progress
                )
        _remark_on_lost(
            [rule for rule, own in zip(rules, kept, strict=True) if own and own not in chain.rules], declared
        )
        _remark(schema, pooled, keys)
        self._adopt(ChainModel(chain, schema, keys), rng)
        self.n_rows_, self._drawn = rows.n, 0
        return self

    def sample(self, n_samples: int | None = None, *, given: Any = None, holes: bool = True) -> Any:
        """New rows, as a table like the fitted one: by default as many as it had, or one for each of `given`'s.

        The arguments are those of `ChainModel.sample`. No call repeats the keys of an earlier one.
        """
        model = self._model()
        if n_samples is None:
            count = self.n_rows_ if given is None else len(given_cells(model.schema, given))
        else:
            count = check_count("n_samples", n_samples)
        first, self._drawn = self._drawn, self._drawn + count  # at once, since another thread may be drawing too
        with threads(self.n_jobs):
            return model.sample(count, self._rng, given=given, holes=holes, first_key=first)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each whole row, (n,). A missing cell counts by its chance of being so."""
        return self._ask(ChainModel.logpdf, X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of those."""
        return float(np.mean(np.asarray(self.score_samples(X))))


def _remark_on_lost(lost: list[Rule], declared: tuple[Rule, ...]) -> None:
    for rule in lost:
        message = f"Hardly any draw keeps the rule {rule.text!r} together with the others"
        if rule in declared:
            raise ValueError(f"{message}. Declare fewer rules, or give find_rules=False.")
        warnings.warn(f"{message}, so the copy does not keep it.", stacklevel=3)


def _remark(schema: Schema, pooled: dict[int, str], keys: tuple[Key, ...]) -> None:
    def title(place: int) -> str:
        return repr(schema.all_names[place]) if schema.all_names else f"column {place}"

    pools = [f"{title(schema.kept[j])} ({remark})" for j, remark in pooled.items()]
    fresh = [title(key.place) for key in keys if key.missing < 1]
    texts = {each.place for each in schema.left_out if each.reason == DISTINCT}
    remarks = [f"Pooled in the copy: {', '.join(pools)}."] * bool(pools)
    remarks += [f"Replaced by fresh keys: {', '.join(fresh)}."] * bool(fresh)
    if repeated := [title(key.place) for key in keys if key.place in texts and key.distinct < 1]:
        remarks.append(f'To keep the common values of {" or ".join(repeated)}, give it the type "category".')
    if remarks:
        closing = "This withholds what only one or two rows have. It is not differential privacy."
        warnings.warn(" ".join([*remarks, closing]), stacklevel=3)

"""Proper imputation by chained equations: each column is drawn given all the others, in turn.

Each table comes from models that are fitted afresh under bootstrap weights, so that tables differ by what is not known
of the models too. Held-out rows choose each column's form of model once.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.chain.inputs import Coding, Known
from mixframe.chain.relatedness import coded_table, nearest
from mixframe.chain.trees import HELD, Evidence
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.data.resampling import redrawn
from mixframe.data.weights import effective_weights
from mixframe.imputation.conditionals import Conditional, fit_direct, fit_inverted
from mixframe.imputation.curves import Curve, find_curves
from mixframe.imputation.extents import bounded_schema
from mixframe.imputation.mending import Mender
from mixframe.rules.plan import Plan
from mixframe.schema.schema import Schema

MOST_ROWS = 50_000  # on which the columns' models are fitted
FIRMEST = 0.5  # of the priors. One that shrank the coefficients would shrink the analyst's too
TRIAL_ROWS = 2000  # on which the forms are compared
CLEARLY = 2.5  # standard errors by which a form must beat a simpler one
STEPS = 6  # refits between tables of an inverted model, were all its cells missing
SWEEPS = 2  # over the columns, to leave the mixture's draws behind
FEWEST_TRIAL_ROWS = 20
CHUNK_ROWS = 4096


class _Form(NamedTuple):
    curve: Curve | None
    is_plain: bool


PLAINEST = _Form(None, is_plain=True)


@dataclass(frozen=True, eq=False)
class Equations:
    """A model of each column given the others, which is fitted when it is first wanted."""

    models: list[Deferred[Conditional]]
    schema: Schema
    codings: tuple[Coding, ...]
    mender: Mender

    def __call__(self, X: Array, rng: Rng) -> Array:
        """Fresh rows with their missing cells drawn."""
        X, filled = _started(X, self.mender, rng)
        for _ in range(SWEEPS):
            filled = self.swept(X, filled, rng, _incomplete_columns(X), SWEEPS)
        return filled

    def swept(self, X: Array, filled: Array, rng: Rng, columns: list[int], count: int) -> Array:
        """With some columns' missing cells drawn again, so many times."""
        models = parallel_map(Deferred.__call__, [self.models[j] for j in columns])
        rows, filled = np.flatnonzero(np.isnan(X[:, columns]).any(axis=1)), filled.copy()

        def work(rows: Labels, rng: Rng) -> None:
            has_several_gaps = (np.isnan(X[rows]).sum(axis=1) > 1).any()
            for _ in range(count if has_several_gaps else 1):
                filled[rows] = self._swept_once(models, X[rows], filled[rows], rng)

        seeded_map(work, np.array_split(rows, len(rows) // CHUNK_ROWS + 1), rng)
        return filled

    def _swept_once(self, models: list[Conditional], X: Array, filled: Array, rng: Rng) -> Array:
        cells = filled.T.copy()
        for model in models:
            rows = np.flatnonzero(np.isnan(X[:, model.j]))
            if len(rows):
                drawn = model.draw(Known(self.schema, cells[:, rows], self.codings), rng)
                # The model of a column with next to no cells has nothing to draw, and the mixture's draws stay.
                cells[model.j, rows] = np.where(np.isnan(drawn), cells[model.j, rows], drawn)
        return self.mender(X, cells.T, rng)


class _Sampler:
    """A table whose missing cells are drawn again and again. `bootstrap` gives the weights for each refit."""

    def __init__(self, X: Array, w: Array, bootstrap: Callable[[Rng], Array], mender: Mender, rng: Rng) -> None:
        self.w, self.bootstrap, self.mender, self.rng = w, bootstrap, mender, rng
        self.schema, self.plan = bounded_schema(mender.mixture), Plan(mender.rules)
        self.X, self.filled = _started(X, mender, rng)
        observed, self.information = coded_table(self.schema, np.ascontiguousarray(self.X.T), w)
        self.codings, self.incomplete = tuple(observed.codings), _incomplete_columns(self.X)
        self.forms = dict.fromkeys(self.incomplete, PLAINEST)

    def completions(self) -> Iterator[tuple[Array, Equations]]:
        """Completed tables without end, each with the equations that drew it."""
        self._step(self.incomplete, SWEEPS)
        self.forms.clear()  # they are now chosen, on the draws of the plainest
        self._step(self.incomplete, SWEEPS)
        self._advance_inverted(extra_steps=1)
        while True:
            equations = self._step(self.incomplete)
            yield self.filled, equations
            self._advance_inverted(extra_steps=-1)  # the step that draws the table is one of theirs

    def _advance_inverted(self, extra_steps: int) -> None:
        """An inverted model learns from its own draws, so it forgets them slowly where many cells are missing."""
        inverted = [j for j in self.incomplete if self.forms[j].curve]
        steps = {j: round(STEPS * np.isnan(self.X[:, j]).mean()) + extra_steps for j in inverted}
        for step in range(max(steps.values(), default=0)):
            self._step([j for j in inverted if steps[j] > step])

    def _step(self, columns: list[int], sweeps: int = 1) -> Equations:
        """Refits the equations to the table as it stands, and draws some columns' missing cells from them."""
        known = Known(self.schema, np.ascontiguousarray(self.filled.T), self.codings)
        evidence = Evidence(self.bootstrap(self.rng), self.rng.random(len(self.X)) < HELD, firmest=FIRMEST)
        fits = (functools.partial(self._model, j, known, evidence) for j in range(len(self.schema)))
        models: list[Deferred[Conditional]] = [Deferred(fit) for fit in fits]
        equations = Equations(models, self.schema, self.codings, self.mender)
        self.filled = equations.swept(self.X, self.filled, self.rng, columns, sweeps)
        return equations

    def _model(self, j: int, known: Known, evidence: Evidence) -> Conditional:
        # What is computed from the column would only give back its present value.
        candidates = np.setdiff1d(np.arange(len(self.schema)), self.plan.dependents(j))
        others, rows = nearest(self.information, j, candidates), np.flatnonzero(~np.isnan(self.X[:, j]))
        if j not in self.forms:
            self.forms[j] = _chosen_form(j, others, known, rows, evidence._replace(w=self.w))
        return _fit(j, self.forms[j], others, known, rows, evidence)


def fit_equations(X: Array, w: Array, mender: Mender, rng: Rng) -> Equations:
    """Those of one bootstrap of the rows."""
    w = effective_weights(w)
    _, equations = next(_Sampler(X, w, functools.partial(redrawn, w, False), mender, rng).completions())
    return equations


def completed_tables(X: Array, w: Array, as_frequencies: bool, mender: Mender, rng: Rng) -> Iterator[Array]:
    """Without end. A large table's models are fitted on a sample of its rows, and then fill the rest."""
    weighted = np.flatnonzero(w)
    sample = np.sort(rng.permutation(weighted)[:MOST_ROWS])
    rest = np.setdiff1d(np.arange(len(X)), sample)
    w = (w if as_frequencies else effective_weights(w))[sample]

    def bootstrap(rng: Rng) -> Array:
        """A mean of several, so that a sample's models vary only as much as the whole table's would."""
        draws = [redrawn(w, as_frequencies, rng) for _ in range(len(weighted) // len(sample))]
        return np.asarray(np.mean(draws, axis=0))

    for filled, equations in _Sampler(X[sample], w, bootstrap, mender, rng).completions():
        whole = X.copy()
        whole[sample] = filled
        if len(rest):
            whole[rest] = equations(X[rest], rng)
        yield whole


def _started(X: Array, mender: Mender, rng: Rng) -> tuple[Array, Array]:
    """The rows with the cells that rules determine, and those rows completed by the mixture."""
    return mender.deduced(X), mender(X, mender.mixture.complete(X, rng), rng)


def _incomplete_columns(X: Array) -> list[int]:
    return [j for j, cells in enumerate(X.T) if np.isnan(cells).any()]


def _fit(j: int, form: _Form, others: Labels, known: Known, rows: Labels, evidence: Evidence) -> Conditional:
    if form.curve:
        return fit_inverted(j, others, form.curve, known, evidence, form.is_plain)
    return fit_direct(j, others, known, rows, evidence, form.is_plain)


def _chosen_form(j: int, others: Labels, known: Known, rows: Labels, evidence: Evidence) -> _Form:
    """The first that no other beats clearly. Plain ones come first, since their tables differ the least by chance."""
    rng = np.random.default_rng(j)
    rows = rng.permutation(rows)[:TRIAL_ROWS]
    if len(rows) < FEWEST_TRIAL_ROWS:
        return PLAINEST
    rising, even, odd = np.sort(rows), np.sort(rows[::2]), np.sort(rows[1::2])
    curves = find_curves(known.take(rising), j, others, evidence.w[rising])
    forms = [_Form(curve, is_plain) for is_plain in (True, False) for curve in [*curves[:1], None]]

    def held_out_scores(form: _Form, fitted: Labels, held: Labels) -> Array:
        model = _fit(j, form, others, known.take(fitted), np.arange(len(fitted)), evidence.take(fitted))
        return model.log_probabilities(known.take(held), rng)

    scores = np.array([np.r_[held_out_scores(form, even, odd), held_out_scores(form, odd, even)] for form in forms])
    gains = (scores[:, None] - scores).clip(-3, 3)  # of each form over each other one, in each row
    is_beaten = gains.mean(axis=2) < -CLEARLY * gains.std(axis=2) / math.sqrt(len(rows))
    return forms[int(is_beaten.sum(axis=1).argmin())]

"""Proper imputation by chained equations: each column is drawn given all the others, in turn.

Each table comes from models that are fitted afresh under bootstrap weights, so that tables differ by what is not known
of the models too. Held-out rows choose each column's form of model once.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mixframe.chain.inputs import Known
from mixframe.chain.relatedness import coded_table, nearest
from mixframe.chain.trees import Evidence
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.imputation.conditionals import Conditional, fit_direct, fit_inverted
from mixframe.imputation.curves import Curve, find_curves
from mixframe.imputation.mending import Mender
from mixframe.rules.plan import Plan

HELD = 0.15  # the share of the rows that say when trees should stop
FIRMEST = 0.5  # of the priors. One that shrank the coefficients would shrink the analyst's too
TRIAL_ROWS = 2000  # on which the forms are compared
CLEARLY = 2.5  # standard errors by which a form must beat a simpler one
STEPS = 6  # refits between tables of an inverted model, were all its cells missing
SWEEPS = 2  # over the columns, to leave the mixture's draws behind
CHUNK_ROWS = 4096


class _Form(NamedTuple):
    curve: Curve | None
    is_plain: bool


class Equations(NamedTuple):
    """A model of each column given the others, which is fitted when it is first wanted."""

    models: list[Deferred[Conditional]]
    codings: Known
    mender: Mender

    def swept(self, X: Array, filled: Array, rng: Rng, columns: list[int], count: int) -> Array:
        """With some columns' missing cells drawn again, so many times."""
        models = parallel_map(Deferred.__call__, [self.models[j] for j in columns])
        rows, filled = np.flatnonzero(np.isnan(X[:, columns]).any(axis=1)), filled.copy()

        def work(rows: Labels, rng: Rng) -> None:
            cells, missing = filled[rows].T.copy(), np.isnan(X[rows]).T
            for _ in range(count if missing.sum(axis=0).max(initial=0) > 1 else 1):
                for model in (model for model in models if missing[model.j].any()):
                    known = Known(self.codings.schema, cells[:, missing[model.j]], self.codings.codings)
                    cells[model.j, missing[model.j]] = model.draw(known, rng)
                cells = self.mender(X[rows], cells.T, rng).T.copy()
            filled[rows] = cells.T

        seeded_map(work, np.array_split(rows, len(rows) // CHUNK_ROWS + 1), rng)
        return filled

    def fill(self, X: Array, rng: Rng) -> Array:
        """Fresh rows with their missing cells drawn."""
        filled = self.mender(X, self.mender.mixture.complete(X, rng), rng)
        X = self.mender.deduced(X)
        for _ in range(SWEEPS):
            filled = self.swept(X, filled, rng, np.flatnonzero(np.isnan(X).any(axis=0)).tolist(), SWEEPS)
        return filled


def completions(
    X: Array, w: Array, redrawn: Callable[[Rng], Array], mender: Mender, rng: Rng
) -> Iterator[tuple[Array, Equations]]:
    """Completed tables without end, each with the equations that drew it. `redrawn` gives bootstrap weights."""
    schema, plan, columns = mender.mixture.schema, Plan(mender.rules), np.arange(X.shape[1])
    filled, X = mender(X, mender.mixture.complete(X, rng), rng), mender.deduced(X)
    observed, information = coded_table(schema, np.ascontiguousarray(X.T), w)
    incomplete, blank = np.flatnonzero(np.isnan(X).any(axis=0)).tolist(), observed.take(np.empty(0, np.intp))

    def completed() -> Known:
        return Known(schema, np.ascontiguousarray(filled.T), observed.codings)

    def inputs(j: int) -> Labels:
        """Not what is computed from it, which would only give back its present value."""
        return nearest(information, j, np.setdiff1d(columns, plan.dependents(j)))

    def seen(j: int) -> Labels:
        return np.flatnonzero(~np.isnan(X[:, j]))

    def fit(j: int, known: Known, evidence: Evidence) -> Conditional:
        if j not in forms:
            forms[j] = _chosen_form(j, inputs(j), known, seen(j), evidence._replace(w=w))
        return _fit(j, forms[j], inputs(j), known, seen(j), evidence)

    def refitted() -> Equations:
        known, evidence = completed(), Evidence(redrawn(rng), rng.random(len(X)) < HELD, firmest=FIRMEST)
        return Equations(
            [Deferred(functools.partial(fit, j, known, evidence)) for j in columns.tolist()], blank, mender
        )

    forms = dict.fromkeys(incomplete, _Form(None, True))
    filled = refitted().swept(X, filled, rng, incomplete, SWEEPS)  # which the forms are chosen on
    forms.clear()
    filled = refitted().swept(X, filled, rng, incomplete, SWEEPS)
    # An inverted model learns from its own draws, so it forgets them slowly where many cells are missing.
    steps = {j: round(STEPS * np.isnan(X[:, j]).mean()) for j in incomplete if forms[j].curve}
    for count in itertools.count():
        for step in range(1 if count else -1, max(steps.values(), default=-1)):
            filled = refitted().swept(X, filled, rng, [j for j in steps if steps[j] > step], 1)
        filled = (equations := refitted()).swept(X, filled, rng, incomplete, 1)
        yield filled, equations


def _fit(j: int, form: _Form, others: Labels, known: Known, rows: Labels, evidence: Evidence) -> Conditional:
    if form.curve:
        return fit_inverted(j, others, form.curve, known, evidence, form.is_plain)
    return fit_direct(j, others, known, rows, evidence, form.is_plain)


def _chosen_form(j: int, others: Labels, known: Known, rows: Labels, evidence: Evidence) -> _Form:
    """The first that no other beats clearly. Plain ones come first, since their tables differ the least by chance."""
    rng = np.random.default_rng(j)
    rows = rng.permutation(rows)[:TRIAL_ROWS]
    if len(rows) < 20:
        return _Form(None, True)
    curves = find_curves(known.take(np.sort(rows)), j, others, evidence.w[np.sort(rows)])
    forms, halves = (
        [_Form(curve, is_plain) for is_plain in (True, False) for curve in [*curves[:1], None]],
        (np.sort(rows[::2]), np.sort(rows[1::2])),
    )

    def held_out_scores(form: _Form, fitted: Labels, held: Labels) -> Array:
        model = _fit(j, form, others, known.take(fitted), np.arange(len(fitted)), evidence.take(fitted))
        return model.log_probabilities(known.take(held), rng)

    scores = np.array([np.r_[held_out_scores(form, *halves), held_out_scores(form, *halves[::-1])] for form in forms])
    gains = (scores[:, None] - scores).clip(-3, 3)
    is_beaten = gains.mean(axis=2) < -CLEARLY * gains.std(axis=2) / math.sqrt(len(rows))
    return forms[int(is_beaten.sum(axis=1).argmin())]

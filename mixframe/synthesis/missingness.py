"""Which of a table's cells are missing, given the rest of their rows, so that a copy can lack the same."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import serial_blas
from mixframe.data.rows import Rows
from mixframe.data.sampling import embedded
from mixframe.distributions.mixture import FiniteMixture, RoughFit
from mixframe.io.writing import rounded_cells
from mixframe.plugin.registry import lookup
from mixframe.schema.schema import Column, Schema
from mixframe.transforms.typed import TypedMixture

MOST_ROWS = 8192  # that wait in memory, and on which the rates of missing cells are checked
COMPONENT_ROWS, MOST_COMPONENTS, STEPS = 100, 16, 12  # a rough mixture: missing cells seldom follow fine detail
PRIOR, RESOLUTION = 4.0, 8  # of its binned family
ROUNDS = 4  # the most fits, of which each corrects the rates of missing cells that the last one gave
LEAST = 1e-9  # a share that keeps log-odds finite


def _encoded(model: TypedMixture, X: Array) -> Array:
    """Rows as their table would hold them, or their digits would tell drawn cells from seen ones."""
    return model.transform.forward(rounded_cells(model.schema, X))[0]


class Missingness(NamedTuple):
    """A density over a model's encoded cells and then, for each of some `columns`, whether it is missing."""

    columns: Labels
    density: FiniteMixture

    def drawn(self, model: TypedMixture, X: Array, rng: Rng) -> Mask:
        """The cells that whole rows would lack."""
        unknown, missing = np.full((len(X), len(self.columns)), np.nan), np.zeros(X.shape, dtype=bool)
        marks = self.density.complete(np.hstack([_encoded(model, X), unknown]), rng)
        missing[:, self.columns] = marks[:, -len(self.columns) :] > 0
        return missing

    def reordered(self, model: TypedMixture, columns: Labels) -> "Missingness":
        """For all the model's columns, in another order."""
        places = np.r_[model.transform.places(columns), model.base.d : self.density.d]
        return Missingness(np.argsort(columns)[self.columns], self.density.marginal(places))


def deferred_missingness(model: TypedMixture, rows: Rows, fit: RoughFit) -> Deferred[Missingness | None] | None:
    """Of these rows of cells, if any are missing. Until it is wanted, it costs only an excerpt of them."""
    if not (rows.has_missing or rows.blank):
        return None
    excerpt = _with_blanks(rows.excerpt(MOST_ROWS), rows.blank / rows.unit / rows.total)
    return Deferred(functools.partial(fitted_missingness, model, excerpt, fit))


def _with_blanks(rows: Rows, odds: float) -> Rows:
    """With rows that have nothing observed, at these odds. A fit passes over them, but their cells are missing too."""
    if not (count := math.ceil(min(odds, 1) * rows.n)):
        return rows
    (X, w), blanks = rows.weighted(), np.full((count, rows.d), np.nan)
    return Rows(np.r_[X, blanks], np.r_[w, np.full(count, odds * w.sum() / count)], rows.schema)


def fitted_missingness(model: TypedMixture, excerpt: Rows, fit: RoughFit) -> Missingness | None:
    """The rows are first completed by draws, since it is to such rows that the missing cells will be put.

    A model's draws are not quite like its own rows, and so lose more cells, or fewer. The rows are then reweighted and
    fitted again, since that shifts the log-odds of a missing cell by the same amount in every kind of row.
    """
    (X, w), rng = excerpt.weighted(), np.random.default_rng(0)
    if not len(columns := np.flatnonzero(np.isnan(X).any(axis=0))):
        return None
    with serial_blas:
        inner = Schema.encoded(model.d, None) if model.transform.is_identity else model.transform.inner
        schema = inner.extended([Column("category", levels=(0, 1))] * len(columns))
        U, marks = _encoded(model, model.complete(X, rng)), np.isnan(X[:, columns])
        U[0, np.isnan(U).all(axis=0)] = 0  # an excerpt may have only a column's atoms, which overrule this cell
        rows = Rows(np.hstack([U, marks]), w / w.mean(), schema)
        count = min(len(X) // COMPONENT_ROWS + 1, MOST_COMPONENTS)
        family = lookup("family", "binned")(PRIOR, RESOLUTION)
        labels = kernels.kmeans(embedded(*rows.weighted(), rows.columns), rows.weights, count, rng)
        shares = (labels[:, None] == np.unique(labels)).astype(float)
        draws = model.draw(MOST_ROWS, rng)
        wanted = aims = _log_odds(marks, w)
        for _ in range(ROUNDS):
            missing = Missingness(columns, fit(family, rows, shares, STEPS, rng))
            found = missing.drawn(model, draws, rng)[:, columns]
            errors = wanted - _log_odds(found, np.ones(len(found)))
            # An error that chance would give, of two deviations, is let be.
            errors[errors**2 * len(found) * found.var(axis=0) < 4] = 0
            if not errors.any():
                break
            aims = aims + errors
            rows, shares = Rows(rows.X, _raked(marks, w, aims), schema), missing.density.responsibilities(rows.X)
    return missing


def _log_odds(marks: Mask, w: Array) -> Array:
    return np.asarray(np.log((w @ marks + LEAST * w.sum()) / (w @ ~marks + LEAST * w.sum())))


def _raked(marks: Mask, w: Array, aims: Array) -> Array:
    """Weights, of mean one, under which the marks have about these log-odds."""
    for mark, aim in zip(marks.T, aims, strict=True):
        w = w * np.exp(mark * (aim - _log_odds(mark, w)))
    return np.asarray(w / w.mean())

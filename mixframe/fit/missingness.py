"""Fits where a table's missing cells fall, given the rest of their rows."""

import functools
import math
from dataclasses import replace

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Mask
from mixframe.common.workers import serial_blas
from mixframe.data.rows import Rows
from mixframe.data.sampling import embedded
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.fit.em_step import run_em
from mixframe.fit.problem import Part
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import model_from_shares, shares_of
from mixframe.model.deferred import Deferred
from mixframe.model.model import Model
from mixframe.plugin.registry import lookup
from mixframe.schema.schema import Column, Schema
from mixframe.synthesis.copies import Missingness, encoded
from mixframe.transforms import cells

MOST_ROWS = 8192  # that wait in memory, and on which the rates of missing cells are checked
COMPONENT_ROWS, MOST_COMPONENTS, STEPS = 100, 16, 12  # a rough mixture: missing cells seldom follow fine detail
PRIOR, RESOLUTION = 4.0, 8  # of its binned family
ROUNDS = 4  # the most fits, of which each corrects the rates of missing cells that the last one gave
LEAST = 1e-9  # a share that keeps log-odds finite


def with_missingness(model: Model, rows: Rows) -> Model:
    """The model of these rows of cells. Until missingness is drawn or saved, that costs only an excerpt of them."""
    if not (rows.has_missing or rows.blank):
        return model
    excerpt = _with_blanks(rows.excerpt(MOST_ROWS), rows.blank / rows.unit / rows.total)
    return replace(model, missingness=Deferred(functools.partial(fitted_missingness, model, excerpt)))


def _with_blanks(rows: Rows, odds: float) -> Rows:
    """With rows that have nothing observed, at these odds. A fit passes over them, but their cells are missing too."""
    if not (count := math.ceil(min(odds, 1) * rows.n)):
        return rows
    (X, w), blanks = rows.weighted(), np.full((count, rows.d), np.nan)
    return Rows(np.r_[X, blanks], np.r_[w, np.full(count, odds * w.sum() / count)], rows.schema)


def fitted_missingness(model: Model, excerpt: Rows) -> Missingness | None:
    """The rows are first completed by draws, since it is to such rows that the missing cells will be put.

    A model's draws are not quite like its own rows, and so lose more cells, or fewer. The rows are then reweighted and
    fitted again, since that shifts the log-odds of a missing cell by the same amount in every kind of row.
    """
    (X, w), rng = excerpt.weighted(), np.random.default_rng(0)
    if not len(columns := np.flatnonzero(np.isnan(X).any(axis=0))):
        return None
    with serial_blas:
        inner = model.encoding.inner if model.encoding else Schema.encoded(model.d, None)
        schema = inner.extended([Column("category", levels=(0, 1))] * len(columns))
        U, marks = encoded(model, cells.drawn(model, X, rng)), np.isnan(X[:, columns])
        U[0, np.isnan(U).all(axis=0)] = 0  # an excerpt may have only a column's atoms, which overrule this cell
        rows = Rows(np.hstack([U, marks]), w / w.mean(), schema)
        count = min(len(X) // COMPONENT_ROWS + 1, MOST_COMPONENTS)
        parts = Recipe((Part(lookup("family", "binned")(PRIOR, RESOLUTION), count),)).problem(rows).parts
        labels = kernels.kmeans(embedded(*rows.weighted(), rows.columns), rows.weights, count, rng)
        fitted = model_from_shares(parts, rows, shares_of(labels, count), rng)
        draws = model.draw(MOST_ROWS, rng)[0]
        wanted = aims = _log_odds(marks, w)
        for _ in range(ROUNDS):
            fitted = run_em(fitted, rows, STEPS, 0)[1]
            missing = Missingness(columns, WeightedBlocks(fitted.blocks, fitted.weights))
            found = missing.drawn(model, draws, rng)[:, columns]
            errors = wanted - _log_odds(found, np.ones(len(found)))
            # An error that chance would give, of two deviations, is let be.
            errors[errors**2 * len(found) * found.var(axis=0) < 4] = 0
            if not errors.any():
                break
            aims = aims + errors
            rows = Rows(rows.X, _raked(marks, w, aims), schema)
    return missing


def _log_odds(marks: Mask, w: Array) -> Array:
    return np.asarray(np.log((w @ marks + LEAST * w.sum()) / (w @ ~marks + LEAST * w.sum())))


def _raked(marks: Mask, w: Array, aims: Array) -> Array:
    """Weights, of mean one, under which the marks have about these log-odds."""
    for mark, aim in zip(marks.T, aims, strict=True):
        w = w * np.exp(mark * (aim - _log_odds(mark, w)))
    return np.asarray(w / w.mean())

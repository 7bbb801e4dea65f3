"""Fills each missing cell with the centre of its conditional distribution."""

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.transforms.typed import FAINT, TypedMixture

FORETOLD, CONTRADICTED = 1.0, 3.0  # the nats by which a row must favour a cell's usual value, and count against its own


def centred(model: TypedMixture, X: Array) -> Array:
    """X with each missing cell at the centre of its distribution. An amount is never imputed below zero."""
    if (out := model.compiled_means(X)) is None:
        out = model.answer(X, np.isnan(X), lambda distributions, _: distributions.centre(), FAINT)
    for j, column in enumerate(model.schema):
        if column.is_amount:
            cells = out[:, j]
            cells[(cells < 0) & np.isnan(X[:, j]) & ~np.isin(cells, column.codes)] = 0
    return out


def robustly_centred(model: TypedMixture, X: Array) -> Array:
    """As `centred`, but without the cells that look mistyped."""
    out = centred(model, X)
    if (rows := (doubted := mistyped_cells(model, X, out, model.extent)).any(axis=1)).any():
        out[rows] = np.where(np.isnan(X[rows]), centred(model, np.where(doubted, np.nan, X)[rows]), X[rows])
    return out


def mistyped_cells(model: TypedMixture, X: Array, filled: Array, extent: Array) -> Mask:
    """In a row that is filled outside the columns' `extent`, any cell that the rest of it foretells, and contradicts.

    One that is merely extreme is believed.
    """
    found = np.zeros(X.shape, bool)
    rows = np.flatnonzero((np.isnan(X) & ((filled < extent[0]) | (filled > extent[1]))).any(axis=1))
    if not len(rows := rows[np.isfinite(model.logpdf(X[rows]))]):
        return found
    given = X[rows]
    supports = np.transpose([_evidence(model, given, np.arange(model.d) == j) for j in range(model.d)])
    suspect = supports.argmin(axis=1)[:, None] == np.arange(model.d)
    mended = centred(model, np.where(suspect, np.nan, given))
    is_foretold = _evidence(model, np.where(suspect, mended, given), suspect) > FORETOLD
    found[rows] = suspect & (is_foretold & (supports.min(axis=1) < -CONTRADICTED))[:, None]
    return found


def _evidence(model: TypedMixture, X: Array, cell: Mask) -> Array:
    """By how many nats the rest of each row makes one of its cells likelier."""
    parts = (model.logpdf(np.where(hidden, np.nan, X)) for hidden in (cell, ~cell))
    return np.asarray(model.logpdf(X) - sum(parts))

"""Fills each missing cell with the centre of its conditional distribution."""

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.transforms.typed import TypedMixture

FORETOLD, CONTRADICTED = 1.0, 3.0  # the nats by which a row must favour a cell's usual value, and count against its own


def centred(model: TypedMixture, X: Array) -> Array:
    """X with each missing cell at the centre of its distribution. An amount is never imputed below zero."""
    if (out := model.compiled_means(X)) is None:
        out = model.answer(X, np.isnan(X), lambda distributions, _: distributions.centre())
    for j, column in enumerate(model.schema):
        if column.is_amount:
            cells = out[:, j]
            cells[(cells < 0) & np.isnan(X[:, j]) & ~np.isin(cells, column.codes)] = 0
    return out


def robustly_centred(model: TypedMixture, X: Array) -> Array:
    """As `centred`, but a row that is filled outside the model's range first loses any cell that looks mistyped.

    That is a cell which the rest of its row foretells, and contradicts. One that is merely extreme is believed.
    """
    out, (low, high) = centred(model, X), model.extent
    rows = np.flatnonzero((np.isnan(X) & ((out < low) | (out > high))).any(axis=1))
    if not len(rows := rows[np.isfinite(model.logpdf(X[rows]))]):
        return out
    given = X[rows]
    supports = np.transpose([_evidence(model, given, np.arange(model.d) == j) for j in range(model.d)])
    suspect = supports.argmin(axis=1)[:, None] == np.arange(model.d)
    mended = centred(model, np.where(suspect, np.nan, given))
    is_foretold = _evidence(model, np.where(suspect, mended, given), suspect) > FORETOLD
    doubted = is_foretold & (supports.min(axis=1) < -CONTRADICTED)
    out[rows[doubted]] = np.where(np.isnan(given), mended, given)[doubted]
    return out


def _evidence(model: TypedMixture, X: Array, cell: Mask) -> Array:
    """By how many nats the rest of each row makes one of its cells likelier."""
    parts = (model.logpdf(np.where(hidden, np.nan, X)) for hidden in (cell, ~cell))
    return np.asarray(model.logpdf(X) - sum(parts))

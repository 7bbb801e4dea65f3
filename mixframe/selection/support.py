"""The promise that no component of a `Density` rests on one or two rows, whose values it would give away."""

from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Mask, Rng
from mixframe.data.rows import Rows
from mixframe.distributions.weights import weight_prior
from mixframe.fit.problem import Part
from mixframe.fit.starts.shares import block_from_shares, model_from_shares
from mixframe.model.model import Model

FEWEST_ROWS = 2.5  # more than two, where rows are counted by their responsibilities
PINNED = 0.01  # of a column's spread: a centre this near to the mean of one or two cells has come from them


def well_supported(model: Model, rows: Rows, rng: Rng) -> Model:
    """The model without components on one or two rows, and with none centred on one or two cells of a column.

    `rows` has one row for each observation. Nothing may train the model afterwards.
    """
    if model.n_components == 1:
        return model
    families = [block.family for block in model.blocks for _ in range(block.count)]
    learns = np.array([not family.is_fixed(rows.d) for family in families])
    is_light = _are_light(model, rows) & learns
    if is_light[learns].all() and learns.any():
        return model_from_shares([Part(families[learns.argmax()], 1)], rows.sample, np.ones((rows.sample.n, 1)), rng)
    pinned = _pinned_columns(model, rows) & (learns & ~is_light)[:, None]
    moved, stays = np.flatnonzero(pinned.any(axis=1)), ~is_light & ~pinned.any(axis=1)
    if stays.all():
        return model
    kept = [np.flatnonzero(stays[span]) for span in model.spans]
    blocks = [block.take(own) for block, own in zip(model.blocks, kept, strict=True) if len(own)]
    if len(moved):
        X, w = rows.sample.weighted()
        R = model.distribution.responsibilities(X) * w[:, None]
        for k in moved:  # it starts afresh on its own rows, and on pseudo-rows at the centre of those columns
            pseudo_row = np.where(pinned[k], rows.columns.centre, np.nan)
            shares = np.r_[R[:, k], FEWEST_ROWS * np.average(w, weights=R[:, k])]
            blocks.append(block_from_shares(families[k], np.vstack([X, pseudo_row]), shares[:, None], rng))
    weights = np.r_[model.weights[stays], model.weights[moved]]
    return replace(model, blocks=tuple(blocks), weights=weights / weights.sum())


def _are_light(model: Model, rows: Rows) -> Mask:
    """Which components own too few rows, counted as an effective sample size so that a heavy row is still one.

    A far stray falls to whichever is nearest, though it may never have trained it. So none owns more than its weight.
    """

    def work(X: Array, w: Array | None) -> Array:
        w = np.ones(len(X)) if w is None else w
        return np.asarray(np.array([w, w**2]) @ model.distribution.responsibilities(X))

    mass, squares = rows.sum(work, model.n_components)
    pseudo_rows = weight_prior(model.blocks).log_prior(model.weights)[1]
    fitted = model.weights * (rows.total + pseudo_rows.sum()) - pseudo_rows
    return np.asarray(fitted.clip(0, mass) ** 2 <= FEWEST_ROWS * squares)


def _pinned_columns(model: Model, rows: Rows) -> Mask:
    """The real columns in which each component observes only one or two cells and is centred on those, (K, d).

    Its other rows are missing there, or at an atom.
    """
    if not rows.has_missing:
        return np.zeros((model.n_components, rows.d), dtype=bool)

    def work(X: Array, w: Array | None) -> Array:
        R = model.distribution.responsibilities(X).T * (1 if w is None else w)
        seen = ~np.isnan(X)
        return np.array([R @ seen, R**2 @ seen, R @ np.where(seen, X, 0)])

    mass, squares, sums = rows.sum(work, model.n_components)
    # In a column that has only one or two cells in all, one component is no worse than another.
    is_sparse = (mass**2 < FEWEST_ROWS * squares) & rows.schema.real & ((~np.isnan(rows.sample.X)).sum(axis=0) > 2)
    if not is_sparse.any():
        return np.asarray(is_sparse)
    centres = np.vstack([block.integrals.frame.centres for block in model.blocks])
    return np.asarray(is_sparse & (abs(centres * mass - sums) < PINNED * rows.columns.spread * mass))

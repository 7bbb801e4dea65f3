"""Models whose components start on given responsibilities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import Rows
from mixframe.data.sampling import filled
from mixframe.distributions.block import Block
from mixframe.distributions.integrals import Frame
from mixframe.family.contract import Family
from mixframe.fit.problem import Part
from mixframe.integration.estimate import moments
from mixframe.model.model import Model

BACKGROUND = 0.05  # the starting weight of the components that have nothing to learn


def model_from_shares(parts: Sequence[Part], rows: Rows, shares: Array, rng: Rng) -> Model:
    """The model whose learnable components have these responsibilities, (n, clusters), for the rows."""
    X, w = rows.weighted()
    fixed = sum(count for family, count, _ in parts if family.is_fixed(rows.d))
    blocks, counts, at = [], [], 0
    for family, count, _ in parts:
        if family.is_fixed(rows.d):
            R: Array = np.outer(w, np.full(count, BACKGROUND / fixed))
        else:
            R, at = shares[:, at : at + count] * w[:, None], at + count
        blocks.append(block_from_shares(family, X, R, rng).checked())
        counts.append(R.sum(axis=0))
    weights = np.concatenate(counts)
    return Model(tuple(blocks), weights / weights.sum(), rows.schema).anchored()


def block_from_shares(family: Family, X: Array, R: Array, rng: Rng) -> Block:
    """Components that start on these responsibilities, times the rows' weights."""
    block = Block(family, family.init(X, R, rng), R.shape[1], X.shape[1])
    if block.integrals.has_own_frame:
        return block
    columns = Rows(X).columns
    X, rounding = filled(X, R.sum(axis=1), columns), columns.step**2 / 12
    centres, covariances = zip(*(moments(X, r / r.sum()) for r in R.T + 1e-300), strict=True)
    ridged = [c + np.diag(1e-6 * c.diagonal() + rounding) for c in covariances]
    return replace(block, frame=Frame(np.array(centres), np.linalg.cholesky(ridged), np.zeros((block.count, block.d))))


def shares_of(labels: Labels, count: int) -> Array:
    """Responsibilities from labels. A cluster that k-means left empty takes a row from the largest."""
    labels = labels.copy()
    for k in np.flatnonzero(np.bincount(labels, minlength=count) == 0):
        labels[np.argmax(labels == np.bincount(labels).argmax())] = k
    shares = np.zeros((count, len(labels)))
    shares[labels, np.arange(len(labels))] = 1
    return shares.T

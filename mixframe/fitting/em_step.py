"""One EM step for any model, each block by the fastest route that its family offers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.contracts.family import Family, Sweep
from mixframe.data.logs import log_sum_exp
from mixframe.data.rows import Rows
from mixframe.data.types import Array
from mixframe.model.block import Block
from mixframe.model.model import Model

EMPTY = 1e-12  # the rows that a component is credited with when it owns none


def has_m_step(family: Family, rows: Rows) -> bool:
    """Whether EM can update the family without numerical optimisation. A refit needs all the rows at once."""
    refits = family.offers(Family.refit) and rows.is_small
    return family.normalised and (family.is_fixed(rows.d) or is_additive(family) or refits)


def is_additive(family: Family) -> bool:
    gathers = family.offers(Family.sweep) or family.offers(Family.statistics)
    return family.normalised and gathers and family.offers(Family.update)


@dataclass(frozen=True)
class _PlainSweep:
    """The E-step of a block that has no fused pass."""

    block: Block
    weights: Array

    def __call__(self, X: Array, w: Array | None, others: Array | None) -> Array:
        joint = np.empty((len(X), self.block.count))
        self.block.kernel(self.weights).log_joint(X, joint)
        total = log_sum_exp(joint) if others is None else np.logaddexp(log_sum_exp(joint), others)
        if (total == -np.inf).any():
            raise ValueError(
                f"The row {X[total.argmin()]} has no density under any component. "
                "Widen their support, or add a family whose support is unbounded."
            )
        w = np.ones(len(X)) if w is None else w
        R = np.exp(joint - total[:, None]) * w[:, None]
        family = self.block.family
        statistics = family.statistics(self.block.params, X, R) if is_additive(family) else ()
        return np.concatenate([[w @ total], R.sum(axis=0), np.ravel(statistics)])


class Expectation:
    """The E-step of a whole model on one chunk: an array of each block's sweep."""

    def __init__(self, model: Model) -> None:
        pairs = [(block, model.weights[span]) for block, span in zip(model.blocks, model.spans, strict=True)]
        self.kernels = [block.kernel(weights) for block, weights in pairs] if len(pairs) > 1 else []
        self.sweeps: list[Sweep] = [
            block.family.sweep(block.params, weights)
            if is_additive(block.family) and block.family.offers(Family.sweep)
            else _PlainSweep(block, weights)
            for block, weights in pairs
        ]

    def __call__(self, X: Array, w: Array | None) -> Array:
        densities = np.empty((len(self.kernels), len(X)))
        for kernel, density in zip(self.kernels, densities, strict=True):
            kernel.logpdf(X, density)
        sums = np.empty(len(self.sweeps), dtype=object)  # ragged, and still adds up over chunks
        for i, sweep in enumerate(self.sweeps):
            sums[i] = sweep(X, w, log_sum_exp(np.delete(densities, i, axis=0), axis=0) if self.kernels else None)
        return sums


def responsibilities(model: Model, X: Array, w: Array) -> Array:
    """How much of each weighted row each component owns, (n, K)."""
    R = np.empty((len(X), model.n_components))
    model.kernel.responsibilities(X, R)
    R *= w[:, None]
    return R


def em_step(model: Model, rows: Rows, past: Array | None = None) -> tuple[float, Model]:
    """The model's objective per row, and the model after one step. Blocks with no M-step stay as they are.

    `past` holds further sums, as `Expectation`'s, of rows that are gone.
    """
    sums = rows.sum(Expectation(model), model.workload)
    score = (sums[0][0] + model.log_prior) / rows.total
    shares = functools.cache(lambda: responsibilities(model, *rows.weighted()))
    blocks, totals = [], []
    for block, span, flat in zip(model.blocks, model.spans, sums if past is None else sums + past, strict=True):
        family, params = block.family, block.params
        counts, statistics = flat[1 : 1 + block.count], flat[1 + block.count :].reshape(block.count, -1)
        totals.append(np.maximum(counts, EMPTY) + family.weight_prior)
        if not has_m_step(family, rows):
            blocks.append(block)
            continue
        if block.held:
            params = family.update_holding(params, counts, statistics, block.held)
        elif is_additive(family):
            params = family.update(params, counts, statistics)
        elif not family.is_fixed(block.d):
            params = family.refit(params, rows.chunk()[0], shares()[:, span])
        blocks.append(block.with_params(params).checked())
    return score, replace(model, blocks=tuple(blocks), weights=model.shared_out(np.concatenate(totals)))


def rebased(old: Model, new: Model, sums: Array) -> Array:
    """Sums that one model gathered, for the same components after a step."""
    moved = np.empty(len(sums), dtype=object)
    for i, (before, after, flat) in enumerate(zip(old.blocks, new.blocks, sums, strict=True)):
        statistics = flat[1 + before.count :].reshape(before.count, -1)
        moved[i] = np.r_[
            flat[: 1 + before.count], after.family.rebased(before.params, after.params, statistics).ravel()
        ]
    return moved


class EMMap(NamedTuple):
    """EM as a map on flat points, where it starts, and the model at a point."""

    iteration: kernels.Iteration
    point: Array
    model_at: Callable[[Array], Model]


def em_map(model: Model, rows: Rows) -> EMMap:
    """The map that `kernels.iterate` runs: wholly compiled if the model is of one family that offers that."""
    block = model.blocks[0]
    if model.is_simple and block.family.offers(Family.compiled_em):
        iteration, point, unpack = block.family.compiled_em(block.params, model.weights, rows)

        def model_at(point: Array) -> Model:
            weights, params = unpack(point)
            return Model((block.with_params(params),), weights, model.columns)

        return EMMap(iteration, point, model_at)

    def step(point: Array) -> tuple[float, Array]:
        score, image = em_step(model.unflatten(point), rows)
        return score, image.flatten()

    point = model.flatten()
    return EMMap(kernels.PythonIteration(step, len(point)), point, model.unflatten)


def run_em(model: Model, rows: Rows, limit: int, tol: float) -> tuple[float, Model]:
    """Up to `limit` accelerated steps, for starts and trials: the last score per row, and the model."""
    iteration, point, model_at = em_map(model, rows)
    point, _, _, scores, _ = kernels.iterate(iteration, point, point, 0, (), limit, tol, True)
    return float(scores[-1]), model_at(point)

"""One EM step for any model, each block by the fastest route that its family offers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array
from mixframe.data.rows import Rows
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.weights import weight_prior
from mixframe.errors import Breakdown
from mixframe.family.fast import FastPaths, Sweep
from mixframe.family.learning import MStep
from mixframe.fit.design_step import DesignStep
from mixframe.fit.m_step import m_step, new_weights
from mixframe.model.model import Model


def require_density(X: Array, log_densities: Array) -> None:
    if (log_densities == -np.inf).any():
        raise Breakdown(
            f"The row {X[log_densities.argmin()]} has no density under any component. "
            "Widen their support, or add a family whose support is unbounded."
        )


def is_simple(model: Model) -> bool:
    """Whether it is one block with nothing held, as a family's compiled loops need."""
    return len(model.blocks) == 1 and model.held is None and not model.blocks[0].held


class Sums(NamedTuple):
    """The parts of the flat array that a sweep gives."""

    likelihood: float
    counts: Array
    statistics: Array

    @classmethod
    def split(cls, flat: Array, count: int) -> "Sums":
        return cls(flat[0], flat[1 : 1 + count], flat[1 + count :].reshape(count, -1))

    def joined(self) -> Array:
        return np.concatenate([np.ravel(part) for part in self])


@dataclass(frozen=True)
class _PlainSweep:
    """The E-step of a block that has no fused pass."""

    block: Block
    weights: Array

    def __call__(self, X: Array, w: Array | None, others: Array | None) -> Array:
        joint = np.empty((len(X), self.block.count))
        routes.kernel(self.block, self.weights).log_joint(X, joint)
        total = log_sum_exp(joint) if others is None else np.logaddexp(log_sum_exp(joint), others)
        require_density(X, total)
        w = np.ones(len(X)) if w is None else w
        R = np.exp(joint - total[:, None]) * w[:, None]
        step = MStep(self.block.family)
        statistics = step.statistics(self.block.params, X, R) if step.statistics and step.is_additive else np.empty(0)
        return Sums(float(w @ total), R.sum(axis=0), statistics).joined()


def _sweep(block: Block, weights: Array) -> Sweep:
    fused = FastPaths(block.family).sweep
    return fused(block.params, weights) if fused and MStep(block.family).is_additive else _PlainSweep(block, weights)


class Expectation:
    """The E-step of a whole model on one chunk: an array of each block's sweep."""

    def __init__(self, model: Model) -> None:
        effective = weight_prior(model.blocks).effective(model.weights)
        pairs = [(block, effective[span]) for block, span in zip(model.blocks, model.spans, strict=True)]
        self.kernels = [routes.kernel(block, weights) for block, weights in pairs] if len(pairs) > 1 else []
        self.sweeps = [_sweep(block, weights) for block, weights in pairs]

    def __call__(self, X: Array, w: Array | None) -> Array:
        densities = np.empty((len(self.kernels), len(X)))
        for kernel, density in zip(self.kernels, densities, strict=True):
            kernel.logpdf(X, density)
        sums = np.empty(len(self.sweeps), dtype=object)  # ragged, and still adds up over chunks
        for i, sweep in enumerate(self.sweeps):
            sums[i] = sweep(X, w, log_sum_exp(np.delete(densities, i, axis=0), axis=0) if self.kernels else None)
        return sums


def responsibilities(model: Model, X: Array, w: Array | None = None) -> Array:
    """How much of each weighted row each component owns, (n, K)."""
    R = np.empty((len(X), model.n_components))
    model.encoded.kernel.responsibilities(X, R)
    return R if w is None else np.multiply(R, w[:, None], out=R)


def em_step(model: Model, rows: Rows, past: Array | None = None) -> tuple[float, Model]:
    """The model's objective per row, and the model after one step. Blocks with no M-step stay as they are.

    `past` holds further sums, as `Expectation`'s, of rows that are gone.
    """
    sums = rows.sum(Expectation(model), model.encoded.workload)
    score = (sums[0][0] + model.log_prior) / rows.total
    shares = functools.cache(lambda: responsibilities(model, *rows.weighted()))
    pairs = zip(sums if past is None else sums + past, model.blocks, strict=True)
    _, counts, statistics = zip(*(Sums.split(flat, block.count) for flat, block in pairs), strict=True)
    totals = np.concatenate(counts)
    blocks = m_step(model, rows, totals, statistics, shares)
    return score, replace(model, blocks=blocks, weights=new_weights(model, totals))


def rebased(old: Model, new: Model, sums: Array) -> Array:
    """Sums that one model gathered, for the same components after a step."""
    moved = np.empty(len(sums), dtype=object)
    for i, (before, after, flat) in enumerate(zip(old.blocks, new.blocks, sums, strict=True)):
        own = Sums.split(flat, before.count)
        moved[i] = own._replace(
            statistics=MStep(after.family).rebased(before.params, after.params, own.statistics)
        ).joined()
    return moved


class EMMap(NamedTuple):
    """EM as a map on flat points, where it starts, and the model at a point."""

    iteration: kernels.Iteration
    point: Array
    model_at: Callable[[Array], Model]


def em_map(model: Model, rows: Rows) -> EMMap:
    """The map that `kernels.iterate` runs: wholly compiled if the model is of one family that offers that."""
    if rows.design is not None:
        own, start = DesignStep(model, rows), DesignStep.point_of(model)
        return EMMap(kernels.PythonIteration(own, len(start)), start, own.model_at)
    block = model.blocks[0]
    offer = FastPaths(block.family).compiled_em if is_simple(model) else None
    if compiled := offer and offer(block.params, model.weights, rows):
        iteration, point, unpack = compiled

        def model_at(point: Array) -> Model:
            weights, params = unpack(point)
            return Model((block.with_params(params),), weights, model.schema)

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

"""An optimizer that gets EM out of local optima."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixframe.api import Optimizer, State, block_from_shares, check_count, has_exact_steps, run_em


@dataclass(frozen=True)
class Swap(Optimizer):
    """Each iteration moves a random component to rows that are explained badly, runs EM, and keeps the better model.

    The number of components stays as it is. The fit ends after `patience` moves in a row that gain nothing.
    """

    name = "swap"
    patience: int = 20

    def __post_init__(self):
        check_count("patience", self.patience)

    def objections(self, problem):
        if not has_exact_steps(problem) or problem.perturbations:
            yield 'The swap optimizer needs a family with an M-step, and no regularizer. Use optimizer="gradient".'
        if len(problem.parts) > 1 or problem.holds:
            yield 'The swap optimizer takes one family, with nothing fixed. Use optimizer="em".'

    def start(self, problem, model, rng):
        return State(model, memory=0)  # the moves since the last gain

    def step(self, problem, state, rng, limit):
        trial = _moved(state.model, problem.rows, rng) if state.scores else state.model
        score, model = run_em(trial, problem.rows, 200, problem.tol)
        idle = 0 if score > state.score + 100 * problem.tol else state.memory + 1
        if not score > state.score:
            score, model = state.score, state.model
        return State(model, [score], math.inf if idle < self.patience else -math.inf, idle)


def _moved(model, rows, rng):
    """With one component started afresh around the least likely of a few random rows."""
    (block,), count, (X, w) = model.blocks, model.n_components, rows.summary.weighted()
    drawn, Z = rng.choice(len(X), 4, p=w / w.sum()), rows.columns.standardise(X)
    distances = ((Z - Z[drawn[model.logpdf(X[drawn]).argmin()]]) ** 2).sum(axis=1)
    near = distances.argsort()[: max(len(X) // (2 * count), 2 * model.d + 2)]
    fresh = block_from_shares(block.family, X[near], w[near, None], rng)
    kept = np.delete(np.arange(count), rng.integers(count))
    weights = np.append(model.weights[kept], 1 / count)
    return replace(model, blocks=(block.take(kept).join(fresh),), weights=weights / weights.sum())

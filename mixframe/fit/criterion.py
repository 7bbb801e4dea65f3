"""The regularised objective by which models of different structure are ranked."""

import numpy as np

from mixframe.common.types import Rng
from mixframe.data.rows import Rows
from mixframe.distributions.nodes import nodes_over
from mixframe.family.fast import FastPaths
from mixframe.fit.em_step import Expectation
from mixframe.fit.problem import Problem, Situation
from mixframe.integration.contract import Integrator, Nodes
from mixframe.model.model import Model


def likelihood(model: Model, rows: Rows) -> float:
    """The summed log-likelihood as EM sees it, which allows for rounding and for noise in closed form."""
    if not any(FastPaths(block.family).sweep for block in model.blocks):
        return model.mean_logpdf(rows) * rows.total
    return float(rows.sum(Expectation(model), model.encoded.workload)[0][0])


def mixture_nodes(model: Model, integrator: Integrator, rng: Rng, effort: float = 1) -> Nodes:
    """Nodes for an integral over a whole mixture."""
    return nodes_over(model.encoded, integrator, rng, effort)


def penalty_nodes(problem: Problem, model: Model, rng: Rng, effort: float) -> Nodes | None:
    """Nodes over the whole mixture, if a regularizer wants them."""
    wanted = any(regularizer.wants_nodes(model) for regularizer in problem.penalties)
    return mixture_nodes(model, problem.integrator, rng, effort) if wanted else None


def penalty(problem: Problem, model: Model, total: float, summed: float, seed: int) -> float:
    """The regularizers' penalties. One seed gives all models the same random numbers."""
    if not problem.penalties:
        return 0.0
    nodes = penalty_nodes(problem, model, np.random.default_rng(seed), min(1, 4 / model.n_components))
    return sum(regularizer.penalty(model, Situation(total, summed, nodes)) for regularizer in problem.penalties)


def criterion(problem: Problem, model: Model, rows: Rows, seed: int = 0) -> float:
    """The log-likelihood less the penalties and the cost of the parameters, per row."""
    summed = likelihood(model, rows)
    return (
        summed - penalty(problem, model, rows.total, summed, seed) - problem.complexity * model.complexity
    ) / rows.total

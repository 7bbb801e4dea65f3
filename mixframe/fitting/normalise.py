"""Gives a model's components their normalising constants."""

from dataclasses import replace

import numpy as np

from mixframe.contracts.problem import Problem
from mixframe.data.types import Rng
from mixframe.fitting.objective import component_nodes, with_masses
from mixframe.model.model import Model


def roughly_normalised(model: Model, problem: Problem, seed: int = 0) -> Model:
    """Good enough to compare models during a fit: one seed gives them common random numbers."""
    if all(block.family.normalised for block in model.blocks):
        return model
    rng = np.random.default_rng(seed)
    model = replace(
        model, blocks=tuple(block if block.family.normalised else block.refocused() for block in model.blocks)
    )
    return with_masses(model, component_nodes(model, problem, rng, effort=8))[0]


def normalised(model: Model, problem: Problem, rng: Rng) -> Model:
    """With every constant found afresh, on nodes that training never saw."""
    blocks = (block if block.family.normalised else block.integrated(problem.integrator, rng) for block in model.blocks)
    return replace(model, blocks=tuple(blocks))

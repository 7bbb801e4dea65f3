"""Gives a model's components their normalising constants."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.types import Rng
from mixframe.errors import BREAKDOWNS
from mixframe.fit.objective import component_nodes, with_masses
from mixframe.fit.problem import Problem
from mixframe.model.model import Model

RETREAT = 3  # each failure keeps only the first third of the earlier models, since every try is slow


def roughly_normalised(model: Model, problem: Problem) -> Model:
    """Good enough to compare models during a fit: one seed gives them common random numbers."""
    if all(block.family.normalised for block in model.blocks):
        return model
    rng = np.random.default_rng(0)
    model = replace(
        model,
        blocks=tuple(
            block if block.family.normalised else replace(block, frame=block.integrals.refocused())
            for block in model.blocks
        ),
    )
    return with_masses(model, component_nodes(model, problem, rng, effort=8))[0]


def normalised(model: Model, problem: Problem, rng: Rng, earlier: Sequence[Model] = ()) -> Model:
    """With every constant found afresh, on nodes that training never saw.

    If one cannot be found, training has hidden mass from its nodes, and a model from earlier in the fit takes over.
    """
    try:
        blocks = [
            b if b.family.normalised else replace(b, mass=b.integrals.measured(problem.integrator, rng))
            for b in model.blocks
        ]
    except BREAKDOWNS:
        if not earlier:
            raise
        back = len(earlier) // RETREAT
        return normalised(earlier[back], problem, rng, earlier[:back])
    return replace(model, blocks=tuple(blocks))

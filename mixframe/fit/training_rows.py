"""The rows that training sees: dequantised, and perturbed by regularizers or else allowed for in closed form."""

from dataclasses import replace

import numpy as np

from mixframe.common.boxes import reflect
from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.family.learning import MStep
from mixframe.fit.m_step import has_m_step
from mixframe.fit.problem import Part, Problem
from mixframe.model.model import Model
from mixframe.transforms.dequantisation import Dequantisation


def training_rows(problem: Problem, model: Model, rng: Rng) -> Rows:
    """The rows for numerical training: dequantised if a family that learns asks for it."""
    return Dequantisation.of(problem.rows, problem.families, None).spread(problem.rows, rng)


def perturbed(problem: Problem, model: Model, rows: Rows, rng: Rng) -> Rows:
    """The rows as the regularizers change their real cells for one step."""
    if not problem.perturbations:
        return rows
    regularizers, box, real = problem.perturbations, model.support(), rows.schema.real

    def change(X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        for regularizer in regularizers:
            X = np.where(real, regularizer.perturb(X, rng), X)
        return reflect(X, box), w

    return rows.through(change, rng)


def has_exact_steps(problem: Problem) -> bool:
    """Whether EM needs no numerical optimisation."""
    return not problem.penalties and all(has_m_step(family, problem.rows) for family in problem.families)


def with_closed_forms(problem: Problem) -> Problem:
    """Noise moved from the rows into the families, if all that learn can take it there."""
    d = problem.rows.d
    blurs = [regularizer.blur(d) for regularizer in problem.perturbations]
    if not (blurs and has_exact_steps(problem)):
        return problem
    variances = sum((blur for blur in blurs if blur is not None), np.zeros(d)) * problem.rows.schema.real
    parts: tuple[Part, ...] = ()
    for part in problem.parts:
        if not ((blurred := MStep(part.family).blurred) or part.family.is_fixed(d)):
            return problem
        parts += (part._replace(family=blurred(variances)) if blurred else part,)
    return replace(problem, parts=parts, regularizers=tuple(r for r in problem.regularizers if r.blur(d) is None))

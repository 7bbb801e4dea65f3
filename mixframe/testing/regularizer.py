"""The check of a regularizer."""

import math
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.family.contract import Family
from mixframe.fit.criterion import mixture_nodes
from mixframe.fit.loop import fit
from mixframe.fit.normalise import roughly_normalised
from mixframe.fit.problem import Part, Problem, Regularizer, Situation
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe.plugin.registry import choose, resolve
from mixframe.testing.assertions import (
    checking,
    declared,
    derivative,
    require,
    require_close,
    require_repeated,
    require_shape,
)
from mixframe.testing.specimen import Specimen
from mixframe.testing.tables import GROUPS, rows_of, seeded, table_for


def check_regularizer(regularizer: str | Regularizer, family: str | Family = "gaussian") -> None:
    """Check a regularizer's ladder, its slope against its penalty, and its noise against its `blur`.

    The models are of the given family, in one block and in two, with one and two columns. A problem that the
    regularizer objects to is left out.
    """
    plugin: Regularizer = declared("regularizer", regularizer)
    cases = [_case(plugin, resolve("family", family), d, blocks) for d, blocks in [(1, 1), (2, 1), (2, 2)]]
    with checking(plugin, "its objections"):
        reasons = [list(plugin.objections(problem)) for problem, _, _ in cases]
        require(not all(reasons), f"it objects to every problem, so nothing can be checked: {reasons[0]}")
    for problem, model, scales in (case for case, objected in zip(cases, reasons, strict=True) if not objected):
        where = f"(d={model.d}, blocks={len(model.blocks)})"
        with checking(plugin, f"ladder {where}"):
            tuned = _strongest(plugin, problem, model)
        if tuned.offers(Regularizer.penalty):
            with checking(plugin, f"penalty {where}"):
                situation = _check_penalty(tuned, problem, model)
            if tuned.can_be_climbed:
                with checking(plugin, f"slope {where}"):
                    _check_slope(tuned, model, scales, situation._replace(likelihood=math.nan))
        if tuned.offers(Regularizer.perturb):
            with checking(plugin, f"perturb {where}"):
                _check_perturb(tuned, problem.rows.X)
        with checking(plugin, f"a short fit {where}"):
            problem = replace(problem, regularizers=(tuned,))
            result = fit(problem, choose("optimizer", "auto", problem), seeded(), max_iter=1, show_progress=False)
            require(math.isfinite(result.state.score), f"the objective is {result.state.score}.")


def _case(regularizer: Regularizer, family: Family, d: int, blocks: int) -> tuple[Problem, Model, Array]:
    """A problem, a model that is near its solution, and a natural step in each of the model's coordinates."""
    specimen = Specimen.started(family, table_for(family, d)).nudged()
    parts = (Part(family, GROUPS),) * blocks
    problem = Recipe(parts, regularizers=(regularizer,)).problem(rows_of(family, specimen.X, specimen.w))
    pieces = [specimen, specimen.nudged()][:blocks]
    model = Model(tuple(piece.block for piece in pieces), np.tile(specimen.weights, blocks) / blocks)
    scales = np.concatenate([np.ones(model.n_components), *(piece.scales for piece in pieces)])
    return problem, roughly_normalised(model, problem), scales


def _strongest(regularizer: Regularizer, problem: Problem, pilot: Model) -> Regularizer:
    if regularizer.is_tuned:
        return regularizer
    rungs = regularizer.ladder(problem, pilot)
    require(rungs and all(rung.is_tuned for rung in rungs), "it must give at least one version, each with `is_tuned`.")
    return rungs[-1]


def _check_penalty(regularizer: Regularizer, problem: Problem, model: Model) -> Situation:
    nodes = mixture_nodes(model, problem.integrator, seeded()) if regularizer.wants_nodes(model) else None
    situation = Situation(problem.rows.total, model.mean_logpdf(problem.rows) * problem.rows.total, nodes)
    value = regularizer.penalty(model, situation)
    require(np.ndim(value) == 0 and math.isfinite(value), f"it must be one finite number; got {value}.")
    require_close("the penalty", value, "a second call", regularizer.penalty(model, situation), 0)
    return situation


def _check_slope(regularizer: Regularizer, model: Model, scales: Array, situation: Situation) -> None:
    """With the nodes and any normalising constants held, as they are in a slope."""
    slope, value, point = regularizer.slope(model, situation), regularizer.penalty(model, situation), model.flatten()
    require(math.isfinite(value), "while an optimizer climbs, `situation.likelihood` is NaN, and so is the penalty.")
    require_close("the slope's value", slope.value, "`penalty`", value, 1e-8 * abs(value))
    gradient = 0 * point if slope.gradient is None else slope.gradient
    require_shape("its gradient", gradient, point.shape)
    require((slope.points is None) == (slope.R is None), "it must give both of `points` and `R`, or neither.")

    def at(free: Array) -> Model:
        moved = model.unflatten(free)
        pairs = zip(moved.blocks, model.blocks, strict=True)
        return replace(moved, blocks=tuple(replace(block, mass=old.mass) for block, old in pairs))

    def stated(free: Array) -> float:
        if slope.points is None or slope.R is None:
            return float(gradient @ (free - point))
        joint = np.empty((len(slope.points), model.n_components))
        require_shape("its R", slope.R, joint.shape)
        at(free).encoded.kernel.log_joint(slope.points, joint)
        return float(gradient @ (free - point) + np.vdot(slope.R, np.where(slope.R != 0, joint, 0)))

    rng, is_weight = seeded(), np.arange(len(point)) < model.n_components
    for name, own in [("the weights", is_weight), ("the components' parameters", ~is_weight)] * 2:
        direction = 10 * own * scales * rng.standard_normal(len(point))
        known = derivative(lambda free: regularizer.penalty(at(free), situation), point, direction)
        what, tolerance = f"its derivative along a step in {name}", 1e-3 * abs(known) + 1e-4 * abs(value) + 1e-9
        require_close(what, derivative(stated, point, direction), "a finite difference of `penalty`", known, tolerance)


def _check_perturb(regularizer: Regularizer, X: Array) -> None:
    moved = regularizer.perturb(X, seeded())
    require(moved.shape == X.shape and np.isfinite(moved).all(), f"it must give finite rows of shape {X.shape}.")
    require_repeated("a cell", moved, regularizer.perturb(X, seeded()))
    if (blur := regularizer.blur(X.shape[1])) is not None:
        rng = seeded()
        noise = np.concatenate([regularizer.perturb(X, rng) - X for _ in range(100)])
        squares = noise**2
        tolerance = 5 * squares.std(axis=0) / math.sqrt(len(noise)) + 1e-12
        require_close("the variance that `blur` states", blur, "`perturb`", squares.mean(axis=0), tolerance)

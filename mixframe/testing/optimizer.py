"""The check of an optimizer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType

import numpy as np

from mixframe.common.types import Rng
from mixframe.family.contract import Family
from mixframe.fit.criterion import penalty
from mixframe.fit.holding import with_holds
from mixframe.fit.loop import fit, objections
from mixframe.fit.optimizer import Optimizer, State
from mixframe.fit.problem import Part, Problem, Regularizer, Situation, Slope
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.shares import model_from_shares
from mixframe.model.model import Model
from mixframe.plugin.registry import choose, resolve
from mixframe.testing.assertions import checking, declared, require, require_close
from mixframe.testing.tables import GROUPS, rows_of, seeded, table_for

ITERATIONS = 200
SLACK = 0.04  # nats per row


@dataclass(frozen=True)
class _EqualWeights(Regularizer):
    """Favours equal weights, so strongly that no optimizer can overlook it unnoticed."""

    def penalty(self, model: Model, situation: Situation) -> float:
        return -2 * situation.total * float(np.log(model.weights).mean())

    def slope(self, model: Model, situation: Situation) -> Slope:
        gradient = np.zeros(len(model.flatten()))
        gradient[: model.n_components] = 2 * situation.total * (model.weights - 1 / model.n_components)
        return Slope(self.penalty(model, situation), gradient)


def check_optimizer(optimizer: str | Optimizer, family: str | Family = "gaussian", *, held_out: bool = False) -> None:
    """Check that an optimizer's steps are pure, that its scores are true, and that it solves easy problems.

    The problems have weighted rows and components of the given family. It must solve each, or object to it.
    `held_out` says that it scores by the likelihood of rows that it sets aside. Its result then needs to be only
    roughly right, and it gets no penalty to climb.
    """
    plugin: Optimizer = declared("optimizer", optimizer)
    problems = _problems(resolve("family", family), plugin.searches)
    if held_out:
        del problems["with a penalty"]
    with checking(plugin, "its objections"):
        reasons = {name: list(objections(problem, plugin)) for name, problem in problems.items()}
        require(not all(reasons.values()), f"it objects to every problem, so nothing can be checked: {reasons}")
    for name, problem in problems.items():
        if not reasons[name]:
            with checking(plugin, f"its steps {name}"):
                _check_steps(plugin, problem)
            with checking(plugin, f"its result {name}"):
                _check_result(plugin, problem, 0.5 if held_out else SLACK)
    if plugin.searches:
        with checking(plugin, "around"):
            require(plugin.around(resolve("optimizer", "em")).searches, "it must give a search.")


def _problems(family: Family, searches: bool) -> dict[str, Problem]:
    X = table_for(family, 2, 600)
    rows, parts = rows_of(family, X, np.array([0.6, 0.8, 1.6])[np.arange(len(X)) % GROUPS]), (Part(family, GROUPS),)
    recipes = {
        "on weighted rows": Recipe(parts),
        "with a penalty": Recipe(parts, regularizers=(_EqualWeights(),)),
        "with fixed weights": Recipe(parts, fixed={"weights": [0.3, 0.3, 0.4]}),
    }
    if searches:
        recipes["with the number of components open"] = Recipe((Part(family, 1, 2 * GROUPS),))
    return {name: replace(recipe, tol=1e-5).problem(rows) for name, recipe in recipes.items()}


def _poor_start(problem: Problem, rng: Rng) -> Model:
    """Components that are too wide, off centre and of equal weight, but each on a group of its own."""
    count, X = problem.parts[0].count, problem.rows.X
    moved = X + X.std(axis=0) * rng.normal(0.05, 0.2, X.shape)
    is_free = problem.rows.schema.real & (not problem.families[0].bounded)
    blurred = replace(problem.rows, X=np.where(is_free, moved, X), weights=None)
    return model_from_shares(problem.parts, blurred, np.eye(count)[np.arange(len(X)) % count], rng)


def _contents(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    """Every number and length that can be reached from a value, by its path."""
    if isinstance(value, np.ndarray):
        yield path, value.tobytes()
    elif isinstance(value, str | int | float | np.generic | None):
        yield path, repr(value)
    elif isinstance(value, np.random.Generator):
        yield path, repr(value.bit_generator.state)
    elif id(value) not in seen and not isinstance(value, type | ModuleType | FunctionType):
        seen.add(id(value))
        members: dict[str, object] = {f".{name}": item for name, item in getattr(value, "__dict__", {}).items()}
        if isinstance(value, Mapping | list | tuple | set):
            yield path, len(value)
            pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
            members = {f"[{key!r}]": item for key, item in pairs}
        for name, item in members.items():
            yield from _contents(item, path + name, seen)


def _pure_step(optimizer: Optimizer, problem: Problem, state: State, seed: int, limit: int) -> State:
    before = dict(_contents(state, "state", set()))
    after = optimizer.step(problem, state, seeded(seed), limit)
    # Only what was there before is compared, since cached properties may have been filled in.
    changed = [path for path, value in _contents(state, "state", set()) if before.get(path, value) != value]
    require(not changed, f"step changed {changed[:3]} in place. Return a new state, and leave the old one as it was.")
    require(1 <= len(after.scores) <= limit, f"with limit={limit}, step reported {len(after.scores)} scores.")
    require(not np.isnan([*after.scores, after.gain]).any(), "a score or the gain is NaN.")
    return after


def _check_steps(optimizer: Optimizer, problem: Problem) -> None:
    model = _poor_start(problem, seeded())
    state = optimizer.start(problem, with_holds(model, problem.holds, False) if problem.holds else model, seeded())
    for seed, limit in enumerate([1, 3]):
        state, again = (_pure_step(optimizer, problem, state, seed, limit) for _ in range(2))
        source = "a second step from the same state, with an equal rng,"
        require_close("a coordinate of the model", state.model.flatten(), source, again.model.flatten(), 1e-9)
        if state.gain < problem.tol:
            break


def _objective(problem: Problem, model: Model, searches: bool) -> float:
    total = problem.rows.total
    summed = model.mean_logpdf(problem.rows) * total
    cost = problem.complexity * model.complexity * searches
    return (summed + model.log_prior - penalty(problem, model, total, summed, 0) - cost) / total


def _check_result(optimizer: Optimizer, problem: Problem, slack: float) -> None:
    result, reference = (
        fit(problem, each, seeded(), start=_poor_start, max_iter=ITERATIONS, show_progress=False)
        for each in (optimizer, choose("optimizer", "auto", problem))
    )
    model, (part,) = result.model, problem.parts
    for block in model.blocks:
        block.checked()
    require(
        part.count <= model.n_components <= part.limit,
        f"the model has {model.n_components} components, and the problem allows {part.count} to {part.limit}.",
    )
    if problem.holds:
        require_close("a fixed weight", model.weights, "the problem", problem.holds["weights"].values)
    reached, best = (_objective(problem, each, optimizer.searches) for each in (model, reference.model))
    require_close("its last score", result.state.score, "its model's objective per row", reached, slack)
    ending = "says that it has converged" if result.converged else f"has made {ITERATIONS} iterations"
    require(
        reached > best - slack,
        f"it {ending} at an objective of {reached:.4f} per row, where {best:.4f} can be reached. "
        "It must climb the whole objective, or object to the problem.",
    )

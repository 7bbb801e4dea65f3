"""An evolutionary search over structure and parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe.api import Array, Model, Optimizer, Problem, Rng, State, check_choice, check_count
from mixframe.api.fast import parallel_map, seeded_map, threads
from mixframe.api.toolkit import BREAKDOWNS, block_from_shares, criterion, improve, perturbed, roughly_normalised
from mixframe_plugins.optimizers.moves import Posterior, divided, halves, merged, replaced
from mixframe_plugins.optimizers.search import Polish, Search, open_blocks, pruned

DECAY, FLOOR = 0.95, 0.05  # of the operators' running success rates, and of their probabilities
FIRST_SUCCESS = 0.3  # the rate with which every operator begins
Operator = Callable[[Posterior, Posterior, int, Rng], Model]  # (parent, mate, block, rng)


def _rebuilt(
    parent: Posterior, b: int, group: list[int], change: Callable[[Array, Array, Array], Array], rng: Rng
) -> Model:
    X, w, shares = parent.patch(group)
    R = change(X, w, shares) * w[:, None]
    block = block_from_shares(parent.model.blocks[b].family, X, R, rng)
    return replaced(parent.model, b, group, [(block, parent.model.weights[group].sum() * R.sum(axis=0) / R.sum())])


def _split(parent: Posterior, mate: Posterior, b: int, rng: Rng) -> Model:
    """Halve a component, heavy ones more often, across its longest or a random axis."""
    members, way = parent.members(b), "principal" if rng.random() < 0.5 else "random"
    counts = parent.counts[members] + 1e-300

    def change(X: Array, w: Array, shares: Array) -> Array:
        return divided(shares, next(halves(X, w, parent.rows.columns, [way], rng), np.full(len(X), 0.5)))

    return _rebuilt(parent, b, [int(rng.choice(members, p=counts / counts.sum()))], change, rng)


def _merge(parent: Posterior, mate: Posterior, b: int, rng: Rng) -> Model:
    """Join a component with the one that it overlaps most."""
    k = int(rng.choice(parent.members(b)))
    group = [k, *parent.neighbours(b, [k], 1)]
    return _rebuilt(parent, b, group, lambda X, w, shares: merged(shares), rng) if group[1:] else parent.model


def _insert(parent: Posterior, mate: Posterior, b: int, rng: Rng) -> Model:
    """A new component on the rows around one that the model explains badly."""
    rows, w = parent.rows, parent.w
    drawn = rng.choice(rows.n, 4, p=w / w.sum())
    Z = parent.points
    gaps = ((Z - Z[drawn[parent.model.logpdf(rows.X[drawn]).argmin()]]) ** 2).sum(axis=1)
    near = np.argsort(gaps)[: max(2 * rows.d + 4, rows.n // (2 * parent.model.n_components + 2))]
    block = block_from_shares(parent.model.blocks[b].family, rows.X[near], w[near, None], rng)
    return replaced(parent.model, b, [], [(block, np.array([w[near].sum() / w.sum() / 2]))])


def _delete(parent: Posterior, mate: Posterior, b: int, rng: Rng) -> Model:
    """Drop the lighter of two components."""
    members = parent.members(b)
    k = min(rng.choice(members, 2), key=lambda k: parent.counts[k])
    return replaced(parent.model, b, [k]) if members[1:] else parent.model


def _crossover(parent: Posterior, mate: Posterior, b: int, rng: Rng) -> Model:
    """Take the mate's components inside a random slab of the input space."""
    rows, direction = parent.rows, rng.standard_normal(parent.points.shape[1])
    low, high = np.sort(parent.points[rng.integers(rows.n, size=2)] @ direction)
    own, other = ([k for k in s.members(b) if low <= s.centres[k] @ direction <= high] for s in (parent, mate))
    if not other:
        return parent.model
    block = mate.model.blocks[b].take([k - mate.model.spans[b].start for k in other])
    return replaced(parent.model, b, own, [(block, mate.model.weights[other])])


OPERATORS: dict[str, Operator] = {
    "crossover": _crossover,
    "split": _split,
    "merge": _merge,
    "insert": _insert,
    "delete": _delete,
    "local": lambda parent, mate, b, rng: parent.model,
}


class Population(NamedTuple):
    """The parents, best first; each operator's running success rate; and the generations in all and without gain."""

    parents: list[Posterior]
    success: Array
    generation: int = 0
    idle: int = 0

    @property
    def probabilities(self) -> Array:
        return np.asarray(FLOOR + (1 - FLOOR * len(self.success)) * self.success / self.success.sum())


@dataclass(frozen=True)
class Evolution(Search):
    """`population` parents have `children` each generation, by one operator and then one step of the local optimizer.

    The best of them all, by the regularised objective, survive. The search ends after `generations`, or after
    `patience` of them that bring no better model. With `adapt`, operators whose children often beat their parents
    become likelier; without it, all stay equally likely.
    """

    name = "evolution"
    population: int = 5
    children: int = 10
    generations: int = 100
    patience: int = 25
    adapt: bool = True

    def __post_init__(self) -> None:
        check_choice("adapt", self.adapt, (True, False))
        for option in ("population", "children", "generations", "patience"):
            check_count(option, getattr(self, option))

    def preference(self, problem: Problem) -> float | None:
        return None if problem.can_be_climbed else 4

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        is_coupled = any(block.is_coupled for block in model.blocks)
        if problem.can_be_climbed and problem.is_open and is_coupled and self.uses_m_step(problem):
            model = self.plain_search(problem, problem.parts, rng)  # one split alone cannot narrow a shared shape
        elif problem.can_be_climbed:
            model = self.first_model(problem, model, rng)
        else:  # a criterion with no maximum rewards misfit, so begin at a good fit and hold the prior that it suggests
            model = self.plain_search(problem, problem.parts, rng).anchored(broad=True)
        model = roughly_normalised(model, problem)
        return State(
            model, memory=Population([Posterior(model, problem.rows.summary)], np.full(len(OPERATORS), FIRST_SUCCESS))
        )

    def resume(self, problem: Problem, state: State, rng: Rng) -> State:
        old = state.memory if isinstance(state.memory, Population) else None
        models = [parent.model for parent in old.parents] if old else [state.model]
        parents = [Posterior(model, problem.rows.summary) for model in models]
        success = old.success if old else np.full(len(OPERATORS), FIRST_SUCCESS)
        return State(state.model, memory=Population(parents, success, -1))  # so that the step is never the last

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        if isinstance(state.memory, Polish):
            return self.polish_step(problem, state.memory, rng, limit)
        population, score = self.generation(problem, state.memory, rng)
        best = population.parents[0].model
        if not population.generation or (population.generation < self.generations and population.idle < self.patience):
            return State(best, [score], memory=population)
        if not problem.can_be_climbed:
            return State(best, [score], -math.inf, population)  # more local steps would undo what selection did
        return State(best, [score], memory=self.polish(problem, best, rng))

    def generation(self, problem: Problem, population: Population, rng: Rng) -> tuple[Population, float]:
        """The next population, and its best score."""
        parents, plain = population.parents, self.plain(problem)
        local, seed = self.local_for(plain), int(rng.integers(2**63))
        rows = perturbed(problem, parents[0].model, plain.rows, rng)
        used = rng.choice(len(OPERATORS), self.children, p=population.probabilities)
        lines = rng.integers(len(parents), size=(self.children, 2))

        def bear(i: int, rng: Rng) -> Posterior | None:
            (first, second), operator = lines[i], list(OPERATORS.values())[used[i]]
            return _child(problem, plain, local, operator, parents[first], parents[second], rng)

        def rank(posterior: Posterior | None) -> float:
            return -math.inf if posterior is None else criterion(problem, posterior.model, rows, seed)

        with threads(None if rows.n * parents[0].model.encoded.workload * rows.d > 2e5 else 1):
            everyone = [*parents, *seeded_map(bear, range(self.children), rng)]
            scores = np.array(parallel_map(rank, everyone))
        success = population.success.copy()
        if self.adapt:
            for operator, (first, _), score in zip(used, lines, scores[len(parents) :], strict=True):
                success[operator] = DECAY * success[operator] + (1 - DECAY) * (score > scores[first]) + 1e-12
        order = np.argsort(-scores, kind="stable")[: self.population]
        survivors = [posterior for i in order if (posterior := everyone[i]) is not None]
        improved = scores.max() > scores[: len(parents)].max() + max(problem.tol, 0.05 / rows.total)
        idle = 0 if improved else population.idle + 1
        return Population(survivors, success, population.generation + 1, idle), float(scores.max())


def _child(
    problem: Problem, plain: Problem, local: Optimizer, operator: Operator, parent: Posterior, mate: Posterior, rng: Rng
) -> Posterior | None:
    """None if it breaks down, as one whose component collapses may."""
    try:
        model = parent.model
        if blocks := open_blocks(problem):
            b = blocks[rng.integers(len(blocks))]
            model, part = operator(parent, mate, b, rng), problem.parts[b]
            while not part.count <= model.blocks[b].count <= part.limit:
                repair = _split if model.blocks[b].count < part.count else _merge
                model = repair(Posterior(roughly_normalised(model, problem), parent.rows), mate, b, rng)
        model = improve(replace(plain, tol=0), local, model.anchored() if problem.can_be_climbed else model, rng, 1)
        return pruned(problem, Posterior(model, parent.rows))
    except BREAKDOWNS:
        return None

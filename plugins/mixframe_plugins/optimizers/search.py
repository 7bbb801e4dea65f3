"""What the searches over structure share: the local optimizer that they wrap, and the final polish."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from mixframe.api import Model, Optimizer, Problem, Rng, State
from mixframe.api.toolkit import (
    PARAMETER_COST,
    TRIAL_TOL,
    Part,
    Structure,
    best_start,
    block_from_shares,
    choose,
    criterion,
    improve,
    roughly_normalised,
)
from mixframe_plugins.optimizers.moves import Posterior, replaced


class Polish(NamedTuple):
    """The last stage: the local optimizer on all the rows, from the model that the search chose."""

    problem: Problem
    optimizer: Optimizer
    state: State
    chosen: Model
    offset: float  # from the local optimizer's score to the search's
    is_cut_short: bool = False  # whether the search was still gaining when its rounds ran out


@dataclass(frozen=True)
class Search(Optimizer):
    """`local` is the optimizer that improves each candidate, on the plain likelihood."""

    searches = True
    local: str | Optimizer = "auto"

    def around(self, local: Optimizer) -> Self:
        return replace(self, local=local)

    def plain(self, problem: Problem) -> Problem:
        """What the local optimizer sees: a sample of the rows, and no penalty."""
        return replace(problem.closed(), rows=problem.rows.summary, regularizers=tuple(problem.perturbations))

    def local_for(self, problem: Problem) -> Optimizer:
        local: Optimizer = choose("optimizer", self.local, problem)
        return local

    def uses_m_step(self, problem: Problem) -> bool:
        return self.local_for(self.plain(problem)).uses_m_step(self.plain(problem))

    def objections(self, problem: Problem) -> Iterator[str]:
        local = self.local_for(self.plain(problem))
        if local.searches:
            yield f"The local optimizer of a search must keep the structure, and {local.label} does not."
        yield from local.objections(self.plain(problem))

    def plain_search(self, problem: Problem, parts: Sequence[Part], rng: Rng) -> Model:
        """What the default search finds for these parts, on the plain likelihood."""
        plain = replace(
            self.plain(problem), parts=tuple(parts), complexity=problem.complexity or PARAMETER_COST, tol=TRIAL_TOL
        )
        return improve(plain, choose("optimizer", "auto", plain), best_start(plain, rng), rng, 100)

    def first_model(self, problem: Problem, model: Model, rng: Rng) -> Model:
        """Flexible families begin with one component for each cluster of overlapping pilot components."""
        if not (problem.is_open and len(blocks := open_blocks(problem)) == 1):
            return model
        b, parts = blocks[0], list(problem.parts)
        if not (pilot := Structure(parts[b].family).pilot()):
            return model
        parts[b] = parts[b]._replace(family=pilot)
        posterior = Posterior(self.plain_search(problem, parts, rng), problem.rows.summary)
        R = posterior.clusters(b, parts[b].count).T * posterior.w[:, None]
        block = block_from_shares(problem.families[b], posterior.rows.X, R, rng)
        weights = R.sum(axis=0) / posterior.rows.total
        return replaced(posterior.model, b, posterior.members(b), [(block, weights)])

    def polish(self, problem: Problem, model: Model, rng: Rng) -> Polish:
        closed = problem.closed(model)
        local = self.local_for(closed)
        offset = -problem.complexity * model.complexity / problem.rows.summary.total
        return Polish(closed, local, local.start(closed, model.anchored(), rng), model, offset)

    def polish_step(self, problem: Problem, polish: Polish, rng: Rng, limit: int) -> State:
        state = polish.optimizer.step(polish.problem, polish.state, rng, limit)
        model, scores = state.model, [score + polish.offset for score in state.scores]
        if state.gain < problem.tol and pruned(problem, Posterior(model, problem.rows.summary)).model is not model:
            model = polish.chosen  # a component slid onto tied rows on the way
            scores[-1] = criterion(problem, model, problem.rows.summary)
        return State(model, scores, state.gain, polish._replace(state=state), polish.is_cut_short)


def open_blocks(problem: Problem) -> list[int]:
    """The blocks that a search may change: not those, like a background for outliers, with nothing to learn."""
    return [b for b, family in enumerate(problem.families) if not family.is_fixed(problem.rows.d)]


def pruned(problem: Problem, posterior: Posterior) -> Posterior:
    """Without the components that rest on too few rows, as far as the counts allow."""
    for b in open_blocks(problem):
        spare = posterior.model.blocks[b].count - problem.parts[b].count
        if spare > 0 and (gone := posterior.spikes(b)[:spare]):
            posterior = Posterior(roughly_normalised(replaced(posterior.model, b, gone), problem), posterior.rows)
    return posterior

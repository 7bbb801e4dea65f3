"""A model that learns from a stream's memory.

Where statistics add up, those that thinning takes from the memory are kept beside it, so no row is forgotten.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.errors import BREAKDOWNS
from mixframe.family.learning import MStep
from mixframe.fit.em_step import Expectation, Sums, em_step, rebased, responsibilities
from mixframe.fit.loop import improve, with_families
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Problem
from mixframe.fit.starts.shares import block_from_shares
from mixframe.fit.training_rows import has_exact_steps
from mixframe.model.model import Model

STEPS, STEPS_WITH_PAST = 10, 3  # of EM on each batch; fewer where past statistics hold the model near its place
ALIKE = 0.98  # the cosine between two components' responsibilities, above which one inherits the other's statistics


def adds_up(problem: Problem, optimizer: Optimizer) -> bool:
    """Whether statistics can stand for rows."""
    exact = has_exact_steps(problem) and not problem.perturbations and optimizer.uses_m_step(problem)
    return exact and all(MStep(family).is_additive or family.is_fixed(problem.rows.d) for family in problem.families)


class Learner(NamedTuple):
    """A model in the families' coordinates, and the statistics, as `Expectation`'s, that its memory lacks."""

    model: Model
    past: Array | None = None

    def learned(self, problem: Problem, local: Optimizer, scale: float, rng: Rng) -> "Learner":
        """After a few steps on the problem's rows. `scale` turns the weights of the past into theirs."""
        model = _with_backgrounds(with_families(self.model, problem), problem.rows, rng)
        if self.past is not None:
            try:
                return Learner(model, self.past)._stepped(problem.rows, scale)
            except BREAKDOWNS:  # the components have moved too far for the statistics to suit them
                pass
        closed = problem.closed(model)
        return Learner(improve(closed, local, model, rng, STEPS if local.uses_m_step(closed) else 1))

    def _stepped(self, rows: Rows, scale: float) -> "Learner":
        model, past = self
        assert past is not None
        for _ in range(STEPS_WITH_PAST):
            stepped = em_step(model, rows, past * scale)[1]
            model, past = stepped, rebased(model, stepped, past)
        return Learner(model, past)

    def faded(self, kept: float) -> "Learner":
        return self if self.past is None else self._replace(past=self.past * kept)

    def thinned(self, before: Rows, after: Rows) -> "Learner":
        """With the statistics that the memory loses from `before` to `after`."""
        sums = Expectation(self.model)
        lost = before.sum(sums, self.model.encoded.workload) - after.sum(sums, self.model.encoded.workload)
        return self._replace(past=lost if self.past is None else self.past + lost)

    def succeeded_by(self, model: Model, rows: Rows) -> "Learner":
        """The other model, whose components take the places and statistics of those of this that own the same rows."""
        from scipy.optimize import linear_sum_assignment

        likeness = _likeness(self.model, model, rows)
        blocks, weights, past = [], [], np.empty(len(model.blocks), dtype=object)
        for b, (block, span) in enumerate(zip(model.blocks, model.spans, strict=True)):
            own = likeness[self.model.spans[b], span]
            old, new = linear_sum_assignment(own, maximize=True)
            if block.held or model.held is not None:  # fixed components keep their places
                new = old
            order = np.r_[new, np.setdiff1d(np.arange(block.count), new)]
            blocks.append(block.take(order))
            weights.append(model.weights[span][order])
            if self.past is not None and block.family == self.model.blocks[b].family:
                heirs = np.flatnonzero(own[old, new] > ALIKE)
                past[b] = _inherited(self.past[b], self.model.blocks[b], old[heirs], blocks[-1], heirs)
        model = replace(model, blocks=tuple(blocks), weights=np.concatenate(weights))
        return Learner(model, None if any(sums is None for sums in past) else past)


def _with_backgrounds(model: Model, rows: Rows, rng: Rng) -> Model:
    """Components that learn nothing are set up from the rows, as a box is, and so must follow them."""

    def renewed(block: Block) -> Block:
        X, w = rows.weighted()
        return block_from_shares(block.family, X, np.outer(w, np.ones(block.count)), rng)

    return replace(model, blocks=tuple(renewed(b) if b.family.is_fixed(rows.d) else b for b in model.blocks))


def _likeness(first: Model, second: Model, rows: Rows) -> Array:
    """For each pair of their components, the cosine between their responsibilities."""
    X, w = rows.weighted()
    old, new = (responsibilities(model, X, np.sqrt(w)) for model in (first, second))
    return np.asarray(old.T @ new / (np.outer(np.linalg.norm(old, axis=0), np.linalg.norm(new, axis=0)) + 1e-300))


def _inherited(sums: Array, old: Block, givers: Labels, new: Block, heirs: Labels) -> Array:
    """The new block's sums: those of the old one's `givers` for its `heirs`, and none for the others."""
    _, counts, statistics = Sums.split(sums, old.count)
    new_counts, new_statistics = np.zeros(new.count), np.zeros((new.count, statistics.shape[1]))
    new_counts[heirs] = counts[givers]
    if len(heirs) and statistics.size:
        new_statistics[heirs] = MStep(new.family).rebased(old.select(givers), new.select(heirs), statistics[givers])
    return Sums(0, new_counts, new_statistics).joined()

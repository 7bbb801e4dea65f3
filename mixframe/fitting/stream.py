"""Learning from batches.

A stream fits its memory, a bounded sample of the rows so far. Where statistics add up, those that thinning takes from
the memory are kept beside it, so no row is forgotten. A change of structure is first proposed as a challenger, which
must predict the next batches better than the model does before it learns from them.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe.contracts.optimizer import Optimizer, State
from mixframe.contracts.problem import Problem
from mixframe.contracts.registry import choose
from mixframe.data.rows import Rows, jitter
from mixframe.data.sampling import thin
from mixframe.data.types import Array, Rng
from mixframe.fitting.criterion import has_exact_steps, with_closed_forms
from mixframe.fitting.em_step import Expectation, em_step, is_additive, rebased, responsibilities
from mixframe.fitting.holding import with_holds
from mixframe.fitting.loop import Fit, Refusal, improve, objections, refamilied, with_search
from mixframe.fitting.memory import SIZES, Memory
from mixframe.fitting.normalise import normalised
from mixframe.fitting.recipe import Recipe
from mixframe.fitting.start import best_start
from mixframe.fitting.warping import as_box, warped_rows, with_warp
from mixframe.model.model import Model

YOUNG = 1024  # until it has this many rows, a stream starts afresh whenever they have doubled
TRIAL = 1000  # rows on which a challenger is judged
DECISIVE = 10.0  # nats by which it wins or loses before that
ALARM = 25.0  # deviations of unusually low scores, summed over rows, that call for a challenger at once


class Learner(NamedTuple):
    """A model in the families' coordinates, and the statistics, as `Expectation`'s, that its memory lacks."""

    model: Model
    past: Array | None = None

    def learned(self, problem: Problem, local: Optimizer, scale: float, rng: Rng) -> "Learner":
        """After a few steps on the problem's rows."""
        model, past = refamilied(self.model, problem), self.past
        if past is not None:
            try:
                for _ in range(3):
                    stepped = em_step(model, problem.rows, past * scale)[1]
                    model, past = stepped, rebased(model, stepped, past)
                return Learner(model, past)
            except ValueError:  # the components have moved too far for the statistics to suit them
                model = refamilied(self.model, problem)
        closed = problem.closed(model)
        return Learner(improve(closed, local, model, rng, 10 if local.uses_m_step(closed) else 1))

    def faded(self, kept: float) -> "Learner":
        return self if self.past is None else self._replace(past=self.past * kept)

    def thinned(self, before: Rows, after: Rows) -> "Learner":
        sums = Expectation(self.model)
        lost = before.sum(sums, self.model.workload) - after.sum(sums, self.model.workload)
        return self._replace(past=lost if self.past is None else self.past + lost)

    def succeeded_by(self, model: Model, rows: Rows) -> "Learner":
        """The other model, whose components take the places and statistics of those of this that own the same rows."""
        from scipy.optimize import linear_sum_assignment

        X, w = rows.weighted()
        old, new = (responsibilities(each, X, np.sqrt(w)) for each in (self.model, model))
        likeness = old.T @ new / (np.outer(np.linalg.norm(old, axis=0), np.linalg.norm(new, axis=0)) + 1e-300)
        blocks, weights, past = [], [], np.empty(len(model.blocks), dtype=object)
        for b, (block, before, span) in enumerate(zip(model.blocks, self.model.blocks, model.spans, strict=True)):
            own = likeness[self.model.spans[b], span]
            i, j = linear_sum_assignment(own, maximize=True)
            if block.held or model.held is not None:
                j = i
            order = np.r_[j, np.setdiff1d(np.arange(block.count), j)]
            blocks.append(replace(block.take(order), held=block.held))
            weights.append(model.weights[span][order])
            if self.past is not None:
                same, sums = np.flatnonzero(own[i, j] > 0.98), self.past[b][1:]
                counts, statistics = sums[: before.count], sums[before.count :].reshape(before.count, -1)
                table = np.zeros((block.count, 1 + statistics.shape[1]))
                table[same, 0], table[same, 1:] = counts[i[same]], statistics[i[same]]
                if len(same) and statistics.size:
                    pair = before.take(i[same]).params, blocks[-1].take(same).params
                    table[same, 1:] = block.family.rebased(*pair, table[same, 1:])
                past[b] = np.r_[0, table[:, 0], table[:, 1:].ravel()]
        model = replace(model, blocks=tuple(blocks), weights=np.concatenate(weights))
        return Learner(model, None if self.past is None else past)


class Contest(NamedTuple):
    """A challenger, its lead in nats and the rows that it was judged on; or, without one, the rows since the last."""

    challenger: Learner | None = None
    lead: float = 0
    rows: float = 0
    wait: float = TRIAL  # the rows from one contest to the next
    surprise: float = 0


@dataclass(frozen=True, eq=False)
class Stream:
    """All that lasts from batch to batch. `fit` holds the model so far, and the optimizer's state if that lives on."""

    recipe: Recipe
    memory: Memory
    fit: Fit
    champion: Learner
    seen: int
    restart: float  # the number of rows seen at which to start afresh
    contest: Contest = field(default_factory=Contest)

    @classmethod
    def begun(cls, recipe: Recipe, memory: Memory, fit: Fit, seen: int) -> Self:
        """From a fit of these rows."""
        complete = all(b.count >= part.count for b, part in zip(fit.model.blocks, recipe.parts, strict=True))
        restart = 0 if not complete else 2 * seen if 2 * seen <= YOUNG else np.inf
        return cls(recipe, memory, fit, Learner(with_warp(fit.model, None)), seen, restart)

    @classmethod
    def continuing(cls, recipe: Recipe, fit: Fit, total: float, rng: Rng) -> Self:
        """From a fit whose rows are gone: its own draws stand in for them."""
        X = fit.model.sample(2 * SIZES[1], rng)
        own = np.full(len(X), min(1, total / len(X)))
        memory = Memory(X, own, total / len(X) / own, total**0.5)
        return replace(cls.begun(recipe, memory, fit, YOUNG), contest=Contest(wait=2 * SIZES[1]))

    def after(self, X: Array, w: Array, kept: float, rng: Rng) -> Self:
        """The stream once it has judged and learned a batch, keeping this share of the past."""
        memory, warp = self.memory.faded(kept).added(X, w), self.fit.model.blocks[0].warp
        rows = Rows(memory.X, memory.weights * memory.scale, self.fit.model.columns)
        if warp:
            spread = functools.partial(jitter, 4 * warp.inset, np.array([warp.low, warp.high]))
            rows = warped_rows(rows.through(spread, rng), warp, rng)
        evidence = replace(rows, weights=memory.own * memory.scale)
        vars(evidence)["columns"] = rows.columns
        problem = replace(self.recipe, regularizers=self.fit.regularizers).problem(rows)
        optimizer = with_search(problem, choose("optimizer", self.recipe.optimizer, problem))
        if rows.has_holes and (reasons := list(objections(problem, optimizer))):
            raise Refusal(*reasons)
        problem = replace(with_closed_forms(problem) if optimizer.uses_m_step(problem) else problem, tol=1e-4)

        if optimizer.offers(Optimizer.resume):
            some = thin(*evidence.summary.weighted(), rows.columns, SIZES[0], rng.random())
            problem = replace(problem, rows=Rows(*some, rows.names).described_as(rows))
            state = optimizer.resume(problem, replace(self.fit.state, model=self.champion.model), rng)
            state = optimizer.step(problem, state, rng, 1)
            champion, contest = Learner(state.model), self.contest
        else:
            champion, contest = self._judged(rows.X[-len(X) :], w * memory.scale, rows.X[: -len(X)][-512:], kept)
            local = choose("optimizer", "auto", problem.closed()) if optimizer.searches else optimizer
            champion = champion.faded(kept).learned(problem, local, memory.scale, rng)
            challenger = contest.challenger and contest.challenger.faded(kept)
            if not challenger and contest.rows >= contest.wait:
                cost = problem.complexity * (
                    1 if kept == 1 else 0.7
                )  # what a stream forgets, it cannot overfit for long
                proposal = _proposal(replace(problem, rows=evidence, complexity=cost), optimizer, champion.model, rng)
                challenger = champion.succeeded_by(proposal, evidence) if proposal else None
                contest = Contest(wait=contest.wait if proposal else _longer(contest.wait, kept))
            contest = contest._replace(challenger=challenger and challenger.learned(problem, local, memory.scale, rng))
            state = State(champion.model)

        size = memory.size(champion.model.n_parameters)
        if len(memory.X) > 2 * size:
            whole, (memory, places) = (
                Rows(rows.X, memory.weights),
                memory.thinned(size, champion.model.predict(rows.X), rng),
            )
            if not optimizer.offers(Optimizer.resume) and _adds_up(problem, optimizer):
                left = Rows(rows.X[places], memory.weights)
                champion = champion.thinned(whole, left)
                contest = contest._replace(challenger=contest.challenger and contest.challenger.thinned(whole, left))
        model = with_warp(normalised(champion.model, problem, rng), warp)
        fit = replace(self.fit, state=replace(state, model=model), history=np.array([model.mean_logpdf(Rows(X, w))]))
        return replace(self, memory=memory, fit=fit, champion=champion, seen=self.seen + len(X), contest=contest)

    def _judged(self, X: Array, w: Array, earlier: Array, kept: float) -> tuple[Learner, Contest]:
        """Score a batch that neither model has learned from, and end the contest if that settles it."""
        champion, (challenger, lead, rows, wait, surprise) = self.champion, self.contest
        scores, rows = np.maximum(champion.model.logpdf(X), -1e100), rows + float(np.minimum(w, 1).sum())
        if challenger is None:
            if len(earlier):  # Page's cumulative sum: it grows only while scores stay well below the usual
                usual = np.maximum(champion.model.logpdf(earlier), -1e100)
                surprise += float(np.minimum(w, 1) @ np.maximum((usual.mean() - scores) / (usual.std() + 1e-9) - 4, 0))
                surprise = max(surprise - 0.02 * len(X), 0)
            return champion, Contest(None, 0, rows, 0, 0) if surprise > ALARM else Contest(
                None, 0, rows, wait, surprise
            )
        lead += float(np.minimum(w, 1) @ (np.maximum(challenger.model.logpdf(X), -1e100) - scores))
        extra = challenger.model.n_components - champion.model.n_components
        if lead > DECISIVE + max(extra, 0) or (rows >= TRIAL and lead > (extra or 1) / 2):
            return challenger, Contest(wait=0 if lead > DECISIVE else TRIAL)
        if lead < -DECISIVE or rows >= TRIAL:
            return champion, Contest(wait=_longer(wait, kept))
        return champion, Contest(challenger, lead, rows, wait)


def _longer(wait: float, kept: float) -> float:
    """A stream that forgets may always change, so it goes on looking."""
    return min(max(2 * wait, TRIAL), 1e300 if kept == 1 else 16 * TRIAL)


def _adds_up(problem: Problem, optimizer: Optimizer) -> bool:
    exact = has_exact_steps(problem) and not problem.perturbations and optimizer.uses_m_step(problem)
    return exact and all(is_additive(family) or family.is_fixed(problem.rows.d) for family in problem.families)


def _proposal(problem: Problem, optimizer: Optimizer, model: Model, rng: Rng) -> Model | None:
    """A few rounds of the search, or else a fresh start."""
    try:
        if not optimizer.searches:
            start = best_start(problem, rng)
            start = with_holds(start, problem.holds, True) if problem.holds else start
            return improve(problem, optimizer, start, rng, 30 if optimizer.uses_m_step(problem) else 3)
        return improve(problem, optimizer, model, rng, 4)
    except ValueError:
        return None


def stream_batch(
    stream: Stream | None,
    recipe: Recipe,
    batch: Rows,
    w: Array,
    forgetting: float,
    fit: Callable[[Recipe, Rows], Fit],
    rng: Rng,
) -> Stream:
    """The stream after a batch whose rows have the user's weights w. `fit` makes a fresh start."""
    X, _ = batch.chunk()
    as_box(recipe.bounds, batch)
    if stream and stream.seen + len(X) < stream.restart:
        return stream.after(X, w, 1 - forgetting, rng)
    memory = (stream.memory.faded(1 - forgetting) if stream else Memory.empty(batch.d)).added(X, w)
    rows = Rows(memory.X, memory.weights * memory.scale, batch.names)
    wanted = sum(part.count for part in recipe.parts)
    if rows.has_distinct(wanted):
        result = fit(recipe, rows)
    else:  # make do with fewer components until there are rows for all
        parts = tuple(part._replace(count=max(part.count * rows.sample.n // wanted, 1)) for part in recipe.parts)
        result = replace(recipe, parts=parts, fixed=None).fit(rows, rng)
    return Stream.begun(recipe, memory, result, len(X) + (stream.seen if stream else 0))

"""Variational Bayes for Gaussian components, as an optimizer of the fit loop."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.chunks import row_cost
from mixframe.common.types import Array, Mask, Rng
from mixframe.data.rows import Rows
from mixframe.fit.conjugate import Moments, Posterior, Prior, gathered, updated
from mixframe.fit.optimizer import Optimizer, State
from mixframe.fit.problem import Problem
from mixframe.model.model import Model

STEP_CYCLES = 2e9  # work in one step, after which Ctrl-C is seen
FEW = 10  # with more components, some will be dropped, so a quick start and a rough first climb save time
SETTLED = 3e-3  # nats a row: once an iteration gains less, the components are worth judging
TRIAL_STEPS = 20  # the most in which the others may make up for a component that was dropped
APART = 4.0  # deviations between two means. Slices of a single group lie at most sqrt(12) apart
FEWEST = 5  # rows that make a group
ROUGH, FULL, LAST = range(3)  # the stages of a fit
EMPTY = 0.01  # a component with fewer rows is dropped untried


class Climb(NamedTuple):
    """A posterior, the components that share the rows, and the state of `kernels.iterate`."""

    posterior: Posterior
    alive: Mask
    past: tuple[float, ...] = ()
    previous: Array | None = None
    run: int = 0
    gain: float = math.inf

    def after(self, rows: Rows, limit: int, tol: float, accelerate: bool) -> tuple["Climb", list[float]]:
        """Up to `limit` iterations later, and the bound a row after each."""
        prior, (count, d), shape = self.posterior.prior, self.posterior.means.shape, self.posterior.covariances.shape

        def flat(posterior: Posterior) -> Array:
            return np.concatenate([posterior.counts, posterior.means.ravel(), posterior.covariances.ravel()])

        point = flat(last := self.posterior)

        def at(point: Array) -> Posterior:
            if np.array_equal(point, flat(last)):  # which has its factors already
                return last
            means, covariances = point[count : count * (1 + d)].reshape(count, d), point[count * (1 + d) :]
            return Posterior(prior, np.maximum(point[:count], 0), means, covariances.reshape(shape))

        def step(point: Array) -> tuple[float, Array]:
            nonlocal last
            bound, last = at(point).step(rows, self.alive)
            return bound / rows.total, flat(last)

        previous = point if self.previous is None else self.previous
        point, previous, run, scores, gain = kernels.iterate(
            kernels.PythonIteration(step, len(point)), point, previous, self.run, self.past, limit, tol, accelerate
        )
        trace = scores.tolist()
        return Climb(at(point), self.alive, (*self.past, *trace)[-5:], previous, run, gain), trace

    def without(self, dropped: Mask) -> "Climb":
        """With the others largest first, as a Dirichlet process expects them."""
        alive = self.alive & ~dropped
        order = np.argsort(-self.posterior.counts * alive, kind="stable")
        return Climb(self.posterior.take(order), alive[order])


class Memory(NamedTuple):
    """`waiting` counts the components, largest first, that this stage has still to try; None while it is climbing."""

    climb: Climb
    stage: int = ROUGH
    waiting: int | None = None


@dataclass(frozen=True)
class Variational(Optimizer):
    """Its states keep the starting model, and have the posterior in their memory.

    Plain iterations take hundreds of steps to empty a spare component. With `prunes`, each component is tried for
    whether the bound is higher without it: after a rough climb if they are many, and after a full one. In the last
    stage all may own rows again, so the result is a fixed point of the plain iteration.
    """

    prior: Prior
    count: int  # those that the starting model lacks begin with no rows
    prunes: bool
    first: Posterior | None = None  # to go on from, in place of the starting model

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        alive = np.ones(self.count, dtype=bool)
        if not (posterior := self.first):
            means, factors, _ = model.blocks[0].integrals.frame
            factors = factors if self.prior.covariance.ndim == 2 else factors.diagonal(0, 1, 2)
            moments = gathered(problem.rows, model.weights, means, factors)[1]
            posterior = updated(self.prior, moments, np.arange(self.count) < len(means))
        stage = ROUGH if self.count > FEW else FULL
        return State(model, memory=Memory(Climb(posterior, alive), stage if self.prunes else LAST))

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        rows, (climb, stage, waiting) = problem.rows, state.memory
        while waiting and climb.alive.sum() > 1:
            waiting -= 1
            if better := _pruned(climb, waiting, rows):
                return replace(state, scores=better.past[-1:], memory=Memory(better, stage, waiting))
        if waiting is not None:
            stage += 1
            climb = Climb(climb.posterior, climb.alive | (stage == LAST), climb.past)
        if not self.prunes:  # a warm start brings the last fit's score
            climb = climb._replace(past=tuple(state.scores[-1:]))
        limit = min(limit, int(STEP_CYCLES / (rows.n * row_cost(len(climb.alive), rows.d))) + 1)
        tol = SETTLED if stage == ROUGH else problem.tol
        climb, scores = climb.after(rows, limit, tol, self.prunes and stage != ROUGH)
        if stage == LAST or not climb.gain < tol:
            return State(state.model, scores, climb.gain if stage == LAST else math.inf, Memory(climb, stage))
        counts = climb.posterior.counts
        climb = climb.without(counts < min(EMPTY, counts.max()))._replace(past=climb.past[-1:], gain=climb.gain)
        return replace(state, scores=scores, memory=Memory(climb, stage, int(climb.alive.sum())))


def _separations(posterior: Posterior, moments: Moments, k: int) -> Array:
    """The squared distance from component k's rows to each one's, in their own deviations, less what chance gives."""
    counts, scatters, d = moments.counts + EMPTY, moments.seconds, len(posterior.prior.mean)
    gaps, total = moments.centres - moments.centres[k], counts.sum()
    # Each pair's covariance is shrunk towards the pooled one, which counts as d rows.
    pooled = (scatters.sum(axis=0) + posterior.prior.covariance / total) / total
    spreads = ((scatters + scatters[k] + d * pooled).T / (counts + counts[k] + d)).T
    solved = np.linalg.solve(spreads, gaps[..., None])[..., 0] if spreads.ndim == 3 else gaps / spreads
    return np.asarray((gaps * solved).sum(axis=1) * total / (total + d) - d * (1 / counts + 1 / counts[k]))


def _merged(climb: Climb, k: int) -> Climb | None:
    """With component k's rows given to the nearest other; None if a clear gap parts it from all of them.

    It is then a group, whatever the bound says: with few rows for the columns, that is highest with all groups joined.
    """
    count = int(climb.alive.sum())  # those come first
    centres, counts, firsts, scatters = moments = Moments(*(part[:count].copy() for part in climb.posterior.moments))
    distances = np.where(np.arange(count) == k, np.inf, _separations(climb.posterior, moments, k))
    if distances[j := distances.argmin()] > APART**2 and counts[k] >= FEWEST:
        return None
    gap = centres[k] - centres[j]
    scatters[j] += scatters[k] + counts[k] * (np.outer(gap, gap) if scatters.ndim == 3 else gap**2)
    firsts[j], counts[j], counts[k] = counts[k] * gap, counts[j] + counts[k], 0
    scatters[k] = 0
    return Climb(updated(climb.posterior.prior, moments, climb.alive), climb.alive).without(
        np.arange(len(climb.alive)) == k
    )


def _pruned(climb: Climb, k: int, rows: Rows) -> Climb | None:
    """The climb without component k, if its bound overtakes the one that it would have reached with it."""
    if not (trial := _merged(climb, k)):
        return None
    goal = climb.past[-1]
    for left in reversed(range(TRIAL_STEPS)):
        trial, goal = trial.after(rows, 1, 0, True)[0], goal + climb.gain
        if (shortfall := goal - trial.past[-1]) < 0:
            return trial._replace(gain=climb.gain)
        if len(trial.past) > 1 and left * (trial.past[-1] - trial.past[-2] - climb.gain) < shortfall:
            break
    return None

"""How a stream changes its structure: a challenger must predict the next batches better than the champion does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.distributions.weights import weight_prior
from mixframe.errors import BREAKDOWNS
from mixframe.fit.loop import SLOW_ROUNDS, improve, started
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Problem
from mixframe.fit.starts.start import best_start
from mixframe.model.model import Model
from mixframe.streaming.learner import STEPS, Learner

TEST_ROWS = 1000  # rows on which a challenger is judged
DECISIVE = 10.0  # nats by which it wins or loses before that
OBVIOUS = 3.0  # nats for each of its parameters, gained on the memory, that chance cannot explain: it wins at once
ALARM = 25.0  # deviations of unusually low scores, summed over rows, that call for a challenger at once
SLACK, DRAIN = 4, 0.02  # the deviations by which an ordinary row may fall short, and what each row takes off that sum
ROUNDS = 4  # of a search, which make a challenger
LENIENCE = 0.7  # times the usual cost of a parameter, in a stream that forgets and so cannot overfit for long


@dataclass(frozen=True)
class Contest:
    """A challenger, its lead in nats and the rows that it was judged on; or, without one, the rows since the last."""

    champion: Learner
    challenger: Learner | None = None
    lead: float = 0
    rows: float = 0
    wait: float = TEST_ROWS  # the rows from one contest to the next
    surprise: float = 0

    def is_due(self, problem: Problem) -> bool:
        """Whether to find a challenger. A component that has lost its rows cuts a long wait short."""
        wait = min(self.wait, TEST_ROWS) if _has_spare(self.champion.model, problem) else self.wait
        return self.challenger is None and self.rows >= wait

    def each(self, change: Callable[[Learner], Learner]) -> Self:
        return replace(self, champion=change(self.champion), challenger=self.challenger and change(self.challenger))

    def judged(self, X: Array, w: Array, earlier: Array, forgets: bool) -> "Contest":
        """Score a batch that neither model has learned from, and end the contest if that settles it."""
        w = np.minimum(w, 1)  # copies of a row are no further evidence
        champion, challenger, rows = self.champion, self.challenger, self.rows + float(w.sum())
        if challenger is None:
            surprise = self._surprise(X, w, earlier)
            return Contest(champion, wait=0) if surprise > ALARM else replace(self, rows=rows, surprise=surprise)
        lead = self.lead + float(w @ (_scores(challenger, X) - _scores(champion, X)))
        if lead > DECISIVE or (rows >= TEST_ROWS and lead > 0):
            return Contest(challenger, wait=0 if lead > DECISIVE else TEST_ROWS)
        if lead < -DECISIVE or rows >= TEST_ROWS:
            return self._postponed(forgets)
        return replace(self, lead=lead, rows=rows)

    def _surprise(self, X: Array, w: Array, earlier: Array) -> float:
        """Page's CUSUM statistic: it grows only while scores stay well below the usual."""
        if not len(earlier):
            return self.surprise
        usual = _scores(self.champion, earlier)
        shortfalls = (usual.mean() - _scores(self.champion, X)) / (usual.std() + 1e-9)
        return max(self.surprise + float(w @ np.maximum(shortfalls - SLACK, 0)) - DRAIN * len(X), 0)

    def _postponed(self, forgets: bool) -> "Contest":
        """A stream that forgets may always change, so it goes on looking."""
        return Contest(self.champion, wait=min(max(2 * self.wait, TEST_ROWS), 16 * TEST_ROWS if forgets else 1e300))

    def opened(self, problem: Problem, optimizer: Optimizer, forgets: bool, rng: Rng) -> "Contest":
        """With a new challenger, fitted to the problem's rows."""
        problem = replace(problem, complexity=problem.complexity * (LENIENCE if forgets else 1))
        if not (proposal := _proposal(problem, optimizer, self.champion.model, rng)):
            return self._postponed(forgets)
        challenger = self.champion.succeeded_by(proposal, problem.rows)
        X, w = problem.rows.weighted()
        gains = _scores(challenger, X) - _scores(self.champion, X)
        if np.minimum(w, 1) @ gains > DECISIVE + OBVIOUS * proposal.n_parameters:
            return Contest(challenger)  # in a sorted stream the next batches would say nothing of it
        return Contest(self.champion, challenger, wait=self.wait)


def _scores(learner: Learner, X: Array) -> Array:
    return np.maximum(learner.model.logpdf(X), -1e100)


def _has_spare(model: Model, problem: Problem) -> bool:
    """Whether a component that a search may drop owns less than a row."""
    owned = model.weights * problem.rows.total - weight_prior(model.blocks).log_prior(model.weights)[1]
    pairs = zip(model.spans, problem.parts, strict=True)
    return any(len(owned[span]) > part.count and owned[span].min() < 1 for span, part in pairs)


def _proposal(problem: Problem, optimizer: Optimizer, model: Model, rng: Rng) -> Model | None:
    """A few rounds of the search, or else a fresh start."""
    if not problem.rows.has_distinct(problem.fewest_components):
        return None
    try:
        if optimizer.searches:
            return improve(problem, optimizer, model, rng, ROUNDS)
        start = started(problem, best_start, rng)
        return improve(problem, optimizer, start, rng, STEPS if optimizer.uses_m_step(problem) else SLOW_ROUNDS)
    except BREAKDOWNS:
        return None

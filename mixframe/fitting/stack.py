"""The best density for a table: many mixtures, each scored on rows that it did not see, averaged by those scores."""

import functools
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.data.arguments import split
from mixframe.data.logs import log_sum_exp
from mixframe.data.rows import SAMPLE_SIZE, Rows, fold_labels, jitter
from mixframe.data.types import Array, Rng
from mixframe.data.workers import parallel_map
from mixframe.fitting.candidates import Fold, Line, Space, Trial
from mixframe.fitting.loop import Refusal, objections
from mixframe.fitting.normalise import normalised
from mixframe.fitting.progress import Progress
from mixframe.fitting.recipe import Recipe
from mixframe.fitting.warping import choose_warp, warped_rows, with_warp
from mixframe.model.anomaly import calibration, comparable_scores
from mixframe.model.block import Block
from mixframe.model.model import Model

LADDER = (1, 2, 3, 5, 8, 13, 20, 32, 50, 80, 128)
FOLDS = 4
MEMBERS = 8  # the most candidates in the result; half as many for a large table, on which each must be finished
HINDSIGHT = 0.2  # 1 / (2 * FOLDS - 1) for a parametric model, and a little more since the folds are averaged
TEMPERATURE = 3.0  # nats: how softly the better of several local optima is preferred


class Member(NamedTuple):
    """A candidate in the result: its share of the mass, and its mean log-density on held-out rows."""

    description: str
    n_components: int
    weight: float
    score: float


class Stack(NamedTuple):
    model: Model
    members: list[Member]
    tried: int
    score: float


def stack(
    rows: Rows, recipes: Sequence[Recipe], box: Array | None, rng: Rng, deadline: float, progress: Progress
) -> Stack:
    """Candidates that would begin after the `deadline`, on the monotonic clock, are left out."""
    stacker = _Stacker(rows, box, rng, deadline, progress)
    lines = stacker.lines(recipes)
    quick = [line for line in lines if line.is_quick] or lines
    stacker.climb(quick)
    for line in lines:
        if line not in quick and time.monotonic() < deadline:
            stacker.follow(line)
    if not stacker.trials:
        raise ValueError("No candidate could be fitted to these rows.")
    return stacker.combined()


class _Stacker:
    """Works on a sample of the rows. They are dequantised, so that ties cannot win a spike."""

    def __init__(self, rows: Rows, box: Array | None, rng: Rng, deadline: float, progress: Progress) -> None:
        self.rows, self.box, self.rng, self.deadline, self.progress = rows, box, rng, deadline, progress
        self.raw = rows.summary.unstacked()
        self.w = self.raw.weighted()[1]
        self.fold = fold_labels(self.raw.n, FOLDS, rng)
        self.folds = range(min(FOLDS, self.raw.n))
        self.trials: list[Trial] = []

    def lines(self, recipes: Sequence[Recipe]) -> list[Line]:
        """Those that can fit these rows, less any whose warp bends nothing and that another therefore repeats."""
        spread = self.raw.through(functools.partial(jitter, self.rows.columns.step, self.box), self.rng)
        warps = {bend: choose_warp(self.rows, self.box, bend, self.rng) for bend in sorted({r.bend for r in recipes})}
        spaces = {bend: Space.of(spread, warp, self.fold) for bend, warp in warps.items()}
        bends = any(warp and warp.bends for warp in warps.values())
        lines = [
            Line(r, spaces[r.bend]) for r in recipes if bends or not (r.bend and replace(r, bend=False) in recipes)
        ]
        reasons = [list(objections(line.problem.closed(), line.optimizer)) for line in lines]
        if all(reasons):
            raise Refusal(*dict.fromkeys(itertools.chain(*reasons)))
        return [line for line, own in zip(lines, reasons, strict=True) if not own]

    def climb(self, lines: list[Line]) -> None:
        """Try the lines at more and more components, for as long as that may help."""
        for rung in [rung for rung in LADDER if rung == 1 or 4 * rung <= self.raw.n]:
            due = [line for line in lines if line.counts(rung) not in line.tried]
            fits = self._fit([(line, i, line.counts(rung), None) for line in due for i in self.folds])
            for line in due:
                line.tried.add(line.counts(rung))
                self._record(line, fits)
            best = max((t.total for t in self.trials if not t.line.optimizer.searches), default=-math.inf)
            lines = [line for line in lines if line.goes_on(best) and time.monotonic() < self.deadline]

    def follow(self, line: Line) -> None:
        """A slow line has one trial: on each fold, an average of fits that start from the best quick ones there."""
        peers = [
            t
            for t in self.trials
            if t.line.space is line.space and len(t.line.problem.parts) == len(line.problem.parts)
        ]
        jobs = []
        for i in self.folds:
            held = self.fold == i
            ranked = [t.fits[i][0][0] for t in sorted(peers, key=lambda t: -self.w[held] @ t.scores[held])]
            sizes = {tuple(block.count for block in pilot.blocks): pilot for pilot in reversed(ranked)}
            allowed = [
                pilot for pilot in ranked if pilot in sizes.values() and pilot.n_components <= 32 and line.suits(pilot)
            ]
            jobs += [(i, pilot) for pilot in allowed[: max(1, min(4, 6000 // self.raw.n))]]
        if {i for i, _ in jobs} != set(self.folds):
            return self.climb([line])
        self._record(line, self._fit([(line, i, [block.count for block in pilot.blocks], pilot) for i, pilot in jobs]))

    def _fit(self, jobs: Sequence[tuple[Line, int, Sequence[int], Model | None]]) -> dict[tuple[Line, int], list[Fold]]:
        """The fits that succeed, by line and fold."""
        tasks = list(zip(jobs, split(self.rng, len(jobs)), strict=True))
        fits = defaultdict[tuple[Line, int], list[Fold]](list)
        for job, fit in zip(jobs, parallel_map(lambda task: Line.fitted(*task[0], task[1]), tasks), strict=True):
            fits[job[:2]] += [fit] if fit else []
        return fits

    def _record(self, line: Line, results: dict[tuple[Line, int], list[Fold]]) -> None:
        self.progress.advance(1)
        scores, fits = np.empty(self.raw.n), []
        for i in self.folds:
            if not (folds := results[line, i]):
                return
            table = np.array([fit.scores for fit in folds])
            shares = _soft_choice(table @ self.w[self.fold == i])
            scores[self.fold == i] = log_sum_exp(table + np.log(shares + 1e-300)[:, None], axis=0)
            fits.append([(fit.model, float(share)) for fit, share in zip(folds, shares, strict=True)])
        # An average can cover a few ruined rows with another member, so those must not sink a candidate.
        floor = self.trials[0].scores - 8 if self.trials else scores
        line.trials.append(Trial(line, fits, scores, float(self.w @ np.maximum(scores, floor))))
        self.trials.append(line.trials[-1])

    def _weights(self, trials: Sequence[Trial]) -> tuple[Array, float]:
        """Shares, and the held-out score of that average.

        They start on the best trials, and a few steps of EM follow, in which another grows only if it adds something.
        """
        table, w = np.array([trial.scores for trial in trials]), self.w / self.w.sum()
        peak = table.max(axis=0)
        densities = np.exp(np.maximum(table - peak, -200))
        doubt = 1 if self.rows.d == 1 else 4  # totals are noisier in several columns, and members differ more
        weights = _soft_choice(np.array([trial.total for trial in trials]) / doubt) + 0.003 * doubt
        for _ in range(60):
            weights = weights * (densities @ (w / (weights @ densities)))
        return weights / weights.sum(), float(w @ (peak + np.log(weights @ densities)))

    def combined(self) -> Stack:
        """Weigh the trials, drop the light ones, and finish the rest on all the rows."""
        large = self.rows.n > SAMPLE_SIZE
        weights, _ = self._weights(self.trials)
        order = np.argsort(-weights, kind="stable")[: MEMBERS // 2 if large else MEMBERS]
        trials = [self.trials[i] for i in order if weights[i] > 0.05 * weights.max()]
        weights, score = self._weights(trials)
        members = [
            Member(t.line.description, t.n_components, float(share), float(np.average(t.scores, weights=self.w)))
            for t, share in zip(trials, weights, strict=True)
        ]
        if not any(trial is self.trials[0] for trial in trials):  # the broadest one insures against unseen tails
            trials, weights = [*trials, self.trials[0]], np.r_[weights, 0.5 / (self.w.sum() + 50)]
            weights /= weights.sum()
        spread = self.rows.dequantised(self.rng, self.box) if large else None
        whole = {
            s: warped_rows(spread, s.warp, self.rng) for s in dict.fromkeys(t.line.space for t in trials) if spread
        }
        parts = [self._finished(trial, whole.get(trial.line.space)) for trial in trials]
        model = _merged(Model.combine(parts, weights))
        model = replace(model, calibration=self._calibration(trials, weights, model))
        return Stack(model, sorted(members, key=lambda member: -member.weight), len(self.trials), score)

    def _finished(self, trial: Trial, whole: Rows | None) -> Model:
        """The average of a trial's models, once each has seen all the rows. On a `whole` large table, just one."""
        line, rows = trial.line, trial.line.space.rows
        models = [model for fold in trial.fits[: 1 if whole else None] for model, _ in fold]

        def finish(task: tuple[Model, Rng]) -> Model:
            return line.finished(task[0], whole if whole and line.is_quick else rows, task[1])

        models = parallel_map(finish, list(zip(models, split(self.rng, len(models)), strict=True)))
        likelihoods = np.array([model.mean_logpdf(rows) * rows.total for model in models])
        if line.is_quick:  # folds that reached the same optimum need one model between them
            shares = (
                np.bincount((abs(likelihoods[:, None] - likelihoods) < 0.02).argmax(axis=1), minlength=len(models))
                * 1.0
            )
        else:  # a nat for each parameter of a Gaussian, since a prior holds the rest
            sizes = np.array([model.n_components for model in models])
            shares = _soft_choice(likelihoods - sizes * (rows.d + 1) * (rows.d + 2) / 2)
        kept, done = np.flatnonzero(shares >= 0.05 * shares.max()), {}
        for k in kept:
            try:
                done[k] = with_warp(normalised(models[k], line.problem, self.rng), line.space.warp)
            except ValueError:  # its mass cannot be found, so the broadest candidate stands in
                if trial is self.trials[0]:
                    raise
                done[k] = self._finished(self.trials[0], None)
        return Model.combine(list(done.values()), shares[kept] / shares[kept].sum())

    def _calibration(self, trials: Sequence[Trial], weights: Array, model: Model) -> Array:
        """From the rows as they came, since those are what users will ask about.

        The final model has seen more rows than a fold's, so a held-out score moves a little towards its score there.
        """
        scores = np.empty(self.raw.n)
        for i in self.folds:
            fits = [
                (with_warp(m, t.line.space.warp), w * s)
                for t, w in zip(trials, weights, strict=True)
                for m, s in t.fits[i]
            ]
            unseen = Model.combine([fit for fit, _ in fits], [share for _, share in fits])
            scores[self.fold == i] = unseen.logpdf(self.raw.X[self.fold == i])
        scores = (1 - HINDSIGHT) * scores + HINDSIGHT * model.logpdf(self.raw.X)
        return calibration(comparable_scores(model, self.raw.X, scores), self.w)


def _soft_choice(totals: Array) -> Array:
    shares = np.exp((totals - totals.max()) / TEMPERATURE)
    return np.asarray(shares / shares.sum())


def _merged(model: Model) -> Model:
    """With blocks that differ only in their components made one, which scores faster."""
    groups: dict[object, list[tuple[Block, Array]]] = {}
    for block, span in zip(model.blocks, model.spans, strict=True):
        alone = any(kind.shared for kind in block.kinds.values()) or not block.family.normalised
        key = span.start if alone else (repr(block.family), id(block.warp))
        groups.setdefault(key, []).append((block, model.weights[span]))
    blocks = [functools.reduce(Block.join, [block for block, _ in group]) for group in groups.values()]
    return replace(
        model, blocks=tuple(blocks), weights=np.concatenate([w for group in groups.values() for _, w in group])
    )

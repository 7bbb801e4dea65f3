"""The best density for a table: many mixtures, each scored on rows that it did not see, averaged by those scores."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.family.contract import Family
from mixframe.fitting.edges import with_edges
from mixframe.fitting.loop import Refusal
from mixframe.fitting.normalise import normalised
from mixframe.fitting.preparation import Preparation, takes_every_type
from mixframe.fitting.progress import Progress
from mixframe.fitting.recipe import Recipe
from mixframe.fitting.rounding import Rounding
from mixframe.fitting.warping import choose_warp, warped_rows, with_warp
from mixframe.model.block import Block
from mixframe.model.model import Model
from mixframe.model.view import View
from mixframe.plugin.base import Plugin
from mixframe.stacking.candidates import CandidateSeries, Fold, Space, Trial
from mixframe.table.logs import log_sum_exp
from mixframe.table.rows import SAMPLE_SIZE, Rows, fold_labels
from mixframe.table.types import Array, Rng
from mixframe.table.workers import seeded_map

LADDER = (1, 2, 3, 5, 8, 13, 20, 32, 50, 80, 128)
FOLDS = 4
MEMBERS = 8  # the most candidates in the result; half as many for a large table, on which each must be finished
RUINED = 8  # nats below the broadest candidate's score, past which a row costs a candidate no more
SEED_WEIGHT, WEIGHT_STEPS = 0.003, 60  # what even a poor trial starts with, and the EM steps in which it may grow
LIGHT = 0.05  # a member with less than this share of the heaviest's weight is dropped
TEMPERATURE = 3.0  # nats: how softly the better of several local optima is preferred


class Member(NamedTuple):
    """A candidate in the result: its share of the mass, and its mean log-density on held-out rows."""

    description: str
    n_components: int
    weight: float
    score: float


class Stack(NamedTuple):
    """`failures` names each candidate that could not be fitted at any size, and says why."""

    model: Model
    members: list[Member]
    tried: int
    score: float
    failures: list[str]


def stack(
    rows: Rows,
    preparation: Preparation,
    recipes: Sequence[Recipe],
    box: Array | None,
    rng: Rng,
    deadline: float,
    progress: Progress,
) -> Stack:
    """Of encoded rows. Half of the time until the `deadline`, on the monotonic clock, goes to trials."""
    stacker = _Stacker(rows, [family for recipe in recipes for family in recipe.families], box, rng, deadline, progress)
    pool = stacker.candidates(recipes)
    admitted = [series for series in pool if series.admitted()]
    quick = [series for series in admitted if series.is_quick] or admitted
    stacker.climb(quick)
    for series in admitted:
        if series not in quick and stacker.may_try():
            stacker.follow(series)
    failures = [
        f"The candidate {series.description} could not be fitted. {' '.join(sorted(set(series.faults))[:3])}"
        for series in pool
        if series.faults and not series.trials
    ]
    if not stacker.trials:
        raise Refusal(*failures)
    model, members, score = stacker.combined(preparation)
    return Stack(model, members, len(stacker.trials), score, failures)


class _Stacker:
    """Works on a sample of the rows. They are dequantised, so that ties cannot win a spike."""

    def __init__(
        self, rows: Rows, families: list[Family], box: Array | None, rng: Rng, deadline: float, progress: Progress
    ) -> None:
        self.rows, self.box, self.rng, self.deadline, self.progress = rows, box, rng, deadline, progress
        self.families, self.rounding = families, Rounding.of(rows, families, box)
        self.halfway = (time.monotonic() + deadline) / 2
        self.raw = rows.summary.unstacked()
        self.w = self.raw.weighted()[1]
        self.fold = fold_labels(self.raw.n, FOLDS, rng)
        self.folds = range(min(FOLDS, self.raw.n))
        self.trials: list[Trial] = []

    def candidates(self, recipes: Sequence[Recipe]) -> list[CandidateSeries]:
        """One for each recipe, less any whose warp bends nothing and that another therefore repeats."""
        spread = self.rounding.moved(self.raw, self.rng)
        warps = {
            bend: choose_warp(self.rows, self.families, self.box, bend, self.rng)
            for bend in sorted({r.bend for r in recipes})
        }
        spaces = {bend: Space.of(spread, warp, self.fold) for bend, warp in warps.items()}
        bends = any(warp and warp.bends for warp in warps.values())
        return [
            CandidateSeries(r, spaces[r.bend])
            for r in recipes
            if bends or not (r.bend and replace(r, bend=False) in recipes)
        ]

    def may_try(self) -> bool:
        """Whether another trial may begin. However short the time, there must be one."""
        return not self.trials or time.monotonic() < self.halfway

    def climb(self, pool: list[CandidateSeries]) -> None:
        """Try each series at more and more components, for as long as that may help."""
        for rung in [rung for rung in LADDER if rung == 1 or 4 * rung <= self.raw.n]:
            due = [series for series in pool if series.counts(rung) not in series.tried]
            # Together they keep more threads busy; one at a time they can stop sooner.
            for batch in [due] if self.deadline == math.inf else [[series] for series in due]:
                if not self.may_try():
                    return
                fits = self._fit([(series, i, series.counts(rung), None) for series in batch for i in self.folds])
                for series in batch:
                    series.tried.add(series.counts(rung))
                    self._record(series, fits)
            best = max((t.total for t in self.trials if not t.series.optimizer.searches), default=-math.inf)
            pool = [series for series in pool if series.may_improve(best)]

    def follow(self, series: CandidateSeries) -> None:
        """A slow series has one trial: on each fold, an average of fits that start from the best quick ones there."""
        peers = [
            t
            for t in self.trials
            if t.series.space is series.space and len(t.series.problem.parts) == len(series.problem.parts)
        ]
        jobs = []
        for i in self.folds:
            held = self.fold == i
            ranked = [t.fits[i][0][0] for t in sorted(peers, key=lambda t: -self.w[held] @ t.scores[held])]
            sizes = {tuple(block.count for block in pilot.blocks): pilot for pilot in reversed(ranked)}
            allowed = [
                pilot
                for pilot in ranked
                if pilot in sizes.values() and pilot.n_components <= 32 and series.suits(pilot)
            ]
            jobs += [(i, pilot) for pilot in allowed[: max(1, min(4, 6000 // self.raw.n))]]
        if {i for i, _ in jobs} != set(self.folds):
            return self.climb([series])
        self._record(
            series, self._fit([(series, i, [block.count for block in pilot.blocks], pilot) for i, pilot in jobs])
        )

    def _fit(
        self, jobs: Sequence[tuple[CandidateSeries, int, Sequence[int], Model | None]]
    ) -> dict[tuple[CandidateSeries, int], list[Fold]]:
        """The fits that succeed, by series and fold."""
        for series, *_ in jobs:
            series.tune(self.rng)
        fits = defaultdict[tuple[CandidateSeries, int], list[Fold]](list)
        for job, fit in zip(
            jobs, seeded_map(lambda job, rng: CandidateSeries.fitted(*job, rng), jobs, self.rng), strict=True
        ):
            fits[job[:2]] += [fit] if fit else []
        return fits

    def _record(self, series: CandidateSeries, results: dict[tuple[CandidateSeries, int], list[Fold]]) -> None:
        self.progress.advance(1)
        scores, fits = np.empty(self.raw.n), []
        for i in self.folds:
            if not (folds := results[series, i]):
                return
            table = np.array([fit.scores for fit in folds])
            shares = _soft_choice(table @ self.w[self.fold == i])
            scores[self.fold == i] = log_sum_exp(table + np.log(shares + 1e-300)[:, None], axis=0)
            fits.append([(fit.model, float(share)) for fit, share in zip(folds, shares, strict=True)])
        # An average can cover a few ruined rows with another member, so those must not sink a candidate.
        floor = self.trials[0].scores - RUINED if self.trials else scores
        series.trials.append(Trial(series, fits, scores, float(self.w @ np.maximum(scores, floor))))
        self.trials.append(series.trials[-1])

    def _weights(self, trials: Sequence[Trial]) -> tuple[Array, float]:
        """Shares, and the held-out score of that average.

        They start on the best trials, and a few steps of EM follow, in which another grows only if it adds something.
        """
        table, w = np.array([trial.scores for trial in trials]), self.w / self.w.sum()
        peak = table.max(axis=0)
        densities = np.exp(np.maximum(table - peak, -200))
        softness = 1 if self.rows.d == 1 else 4  # totals are noisier in several columns, and members differ more
        weights = _soft_choice(np.array([trial.total for trial in trials]) / softness) + SEED_WEIGHT * softness
        for _ in range(WEIGHT_STEPS):
            weights = weights * (densities @ (w / (weights @ densities)))
        return weights / weights.sum(), float(w @ (peak + np.log(weights @ densities)))

    def combined(self, preparation: Preparation) -> tuple[Model, list[Member], float]:
        """Drop the light trials and finish the rest: their average, its members and its held-out score."""
        large = self.rows.n > SAMPLE_SIZE
        weights, _ = self._weights(self.trials)
        order = np.argsort(-weights, kind="stable")[: MEMBERS // 2 if large else MEMBERS]
        trials = [self.trials[i] for i in order if weights[i] > LIGHT * weights.max()]
        weights, score = self._weights(trials)
        members = [
            Member(t.series.description, t.n_components, float(share), float(np.average(t.scores, weights=self.w)))
            for t, share in zip(trials, weights, strict=True)
        ]
        if not any(trial is self.trials[0] for trial in trials):  # the broadest one insures against unseen tails
            trials, weights = (
                [*trials, self.trials[0]],
                np.r_[weights, 0.5 / (self.w.sum() + 50)],
            )  # half a row, at most 1%
            weights /= weights.sum()
        spread = self.rounding.spread(self.rows, self.rng) if large and time.monotonic() < self.deadline else None
        whole = {
            s: warped_rows(spread, s.warp, self.rng) for s in dict.fromkeys(t.series.space for t in trials) if spread
        }
        parts = [self._finished(trial, whole.get(trial.series.space)) for trial in trials]
        plain = replace(_merged(Model.combine(parts, weights)), schema=self.rows.schema)
        model = preparation.published(with_edges(plain, self.rows) if takes_every_type(self.families) else plain)
        return model, sorted(members, key=lambda member: -member.weight), score

    def _finished(self, trial: Trial, whole: Rows | None) -> Model:
        """The average of a trial's models, once each has seen all the rows. On a `whole` large table, just one."""
        series, rows = trial.series, trial.series.space.rows
        models = [model for fold in trial.fits[: 1 if whole else None] for model, _ in fold]

        def finish(model: Model, rng: Rng) -> Model:
            if time.monotonic() >= self.deadline:
                return model
            return series.finished(model, whole if whole and series.is_quick else rows, rng)

        models = seeded_map(finish, models, self.rng)
        shares = _final_shares(models, rows, series.is_quick)
        kept, done = np.flatnonzero(shares >= LIGHT * shares.max()), {}
        for k in kept:
            try:
                done[k] = with_warp(normalised(models[k], series.problem, self.rng), series.space.warp)
            except ValueError:  # its mass cannot be found, so the broadest candidate stands in
                if trial is self.trials[0]:
                    raise
                done[k] = self._finished(self.trials[0], None)
        return Model.combine(list(done.values()), shares[kept] / shares[kept].sum())


def _final_shares(models: Sequence[Model], rows: Rows, are_quick: bool) -> Array:
    """Of a trial's finished models, in any unit."""
    likelihoods = np.array([model.mean_logpdf(rows) * rows.total for model in models])
    if are_quick:  # folds that reached the same optimum need one model between them
        firsts = (abs(likelihoods[:, None] - likelihoods) < 0.02).argmax(axis=1)
        return np.bincount(firsts, minlength=len(models)).astype(float)
    sizes = np.array([model.n_components for model in models])
    # A nat for each parameter of a Gaussian, since a prior holds the rest.
    return _soft_choice(likelihoods - sizes * (rows.d + 1) * (rows.d + 2) / 2)


def _soft_choice(totals: Array) -> Array:
    shares = np.exp((totals - totals.max()) / TEMPERATURE)
    return np.asarray(shares / shares.sum())


def _identity(value: object) -> object:
    """The same for plugins with the same options, even those that are arrays or are not shown, as a tree is not."""
    if isinstance(value, Plugin):
        return type(value), *map(_identity, value.options().values())
    return tuple(map(_identity, value)) if isinstance(value, tuple) else repr(value)


def _merged(model: Model) -> Model:
    """With blocks that differ only in their components made one, and those of one warp together. That scores faster."""
    groups: dict[object, list[tuple[Block, Array]]] = {}
    views: dict[int, View] = {}
    for block, span in zip(model.blocks, model.spans, strict=True):
        alone = any(kind.shared for kind in block.kinds.values()) or not block.family.normalised
        block = replace(block, view=views.setdefault(id(block.view.warp), block.view))
        groups.setdefault(span.start if alone else (_identity(block.family), block.view), []).append(
            (block, model.weights[span])
        )
    ordered = sorted(groups.values(), key=lambda group: list(views.values()).index(group[0][0].view))
    blocks = tuple(functools.reduce(Block.join, [block for block, _ in group]) for group in ordered)
    return replace(model, blocks=blocks, weights=np.concatenate([w for group in ordered for _, w in group]))

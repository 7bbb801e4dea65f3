"""Tries each recipe at more and more components on folds of the rows, and weighs the trials by held-out scores."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import SAMPLE_SIZE, Rows, fold_labels
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe.selection.candidates import CandidateSeries, Fold, TransformedFolds, Trial
from mixframe.transforms.table import TableTransform
from mixframe.transforms.warping import all_take_warps, check_warpable

LADDER = (1, 2, 3, 5, 8, 13, 20, 32, 50, 80, 128)
FOLDS = 4
SCOUTED_ROWS = 1200  # with this many, one fold can tell which trials deserve the others
COMPLETED_ROWS = 2**17  # up to here, binned members repay finishing on every fold, whose trees differ
ENOUGH = 100  # components in each fold, past which a further member adds little but time
MEMBERS = 8  # the most candidates in the result; half as many for a large table, on which each must be finished
RUINED = 8  # nats below the broadest candidate's score, past which a row costs a candidate no more
SEED_WEIGHT, WEIGHT_STEPS = 0.003, 60  # what even a poor trial starts with, and the EM steps in which it may grow
LIGHT = 0.05  # a member with less than this share of the heaviest's weight is dropped
SMOOTH_GAIN = 0.05  # nats a row that smooth members must add to binned ones, since they make every query far slower
PILOTS, PILOT_ROWS, LARGEST_PILOT = 4, 6000, 32  # the most fits a fold, rows and components of a slow series
TEMPERATURE = 3.0  # nats: how softly the better of several local optima is preferred

Job = tuple[CandidateSeries, int, tuple[int, ...], Model | None]  # a series, a fold, counts, and a pilot or none


class CandidateSearch:
    """Works on a sample of the rows. They are dequantised, so that ties cannot win a spike."""

    def __init__(self, rows: Rows, transform: TableTransform, rng: Rng, deadline: float, progress: Progress) -> None:
        self.rows, self.transform, self.rng, self.deadline, self.progress = rows, transform, rng, deadline, progress
        self.halfway = (time.monotonic() + deadline) / 2
        X, w = rows.separate.weighted()
        fold = fold_labels(len(X), FOLDS, rng)
        order = np.argsort(fold, kind="stable")
        self.raw, self.w, self.fold = Rows(X[order], w[order], rows.schema), w[order], fold[order]
        self.folds = range(min(FOLDS, self.raw.n))  # those on which trials are made
        self.trials: list[Trial] = []

    def candidates(self, recipes: Sequence[Recipe]) -> list[CandidateSeries]:
        """One for each recipe, less any whose warp bends nothing and that another therefore repeats."""
        seed = int(self.rng.integers(2**63))
        encoded = self.raw.knowing(columns=self.rows.columns)
        families = [family for recipe in recipes for family in recipe.families]
        plain = replace(self.transform, families=families)

        @functools.cache
        def space(asinh: bool, takes_warps: bool) -> TransformedFolds:
            if not takes_warps:
                return TransformedFolds.of(Rows(self.raw.X, self.w, self.raw.schema), plain, self.fold, seed)
            warped = plain.with_warp(self.rows, [family for family in families if family.takes_warps], asinh, self.rng)
            return TransformedFolds.of(encoded, replace(warped, dequantises=True), self.fold, seed)

        for recipe in recipes:
            check_warpable(recipe.families, plain.box, recipe.asinh)
        pool = [CandidateSeries(r, space(r.asinh, all_take_warps(r.families))) for r in recipes]
        is_curved = any(series.space.transform.warp and series.space.transform.warp.is_curved for series in pool)
        return [s for s in pool if is_curved or not (s.recipe.asinh and replace(s.recipe, asinh=False) in recipes)]

    def _held(self, i: int) -> slice:
        return slice(*np.searchsorted(self.fold, [i, i + 1]))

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
                    self._record(series, series.counts(rung), fits)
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
            held = self._held(i)
            ranked = [t.fits[i][0][0] for t in sorted(peers, key=lambda t: -self.w[held] @ t.scores[held])]
            sizes = {tuple(block.count for block in pilot.blocks): pilot for pilot in reversed(ranked)}
            allowed = [
                pilot
                for pilot in ranked
                if pilot in sizes.values() and pilot.n_components <= LARGEST_PILOT and series.suits(pilot)
            ]
            jobs += [(i, pilot) for pilot in allowed[: max(1, min(PILOTS, PILOT_ROWS // self.raw.n))]]
        if {i for i, _ in jobs} != set(self.folds):
            return self.climb([series])
        fits = self._fit([(series, i, tuple(block.count for block in pilot.blocks), pilot) for i, pilot in jobs])
        self._record(series, (), fits)

    def _fit(self, jobs: Sequence[Job]) -> list[tuple[Job, Fold]]:
        """The fits that succeed."""
        for series, *_ in jobs:
            series.tune(self.rng)
        fits = seeded_map(lambda job, rng: CandidateSeries.fitted(*job, rng), jobs, self.rng)
        return [(job, fit) for job, fit in zip(jobs, fits, strict=True) if fit]

    def _trial(self, begun: Trial, results: Sequence[tuple[Job, Fold]]) -> Trial | None:
        """A trial with the folds that it lacks, unless a fit has failed. One with no `counts` takes fits of any."""
        self.progress.advance(1)
        own = [(job[1], fit) for job, fit in results if job[0] is begun.series and begun.counts in ((), job[2])]
        scores, fits = [begun.scores], [*begun.fits]
        for i in self.folds[len(fits) :]:
            if not (folds := [fit for place, fit in own if place == i]):
                return None
            table = np.array([fit.scores for fit in folds])
            shares = soft_choice(table @ self.w[self._held(i)])
            scores.append(log_sum_exp(table + np.log(shares + 1e-300)[:, None], axis=0))
            fits.append([(fit.model, float(share)) for fit, share in zip(folds, shares, strict=True)])
        # An average can cover a few ruined rows with another member, so those must not sink a candidate.
        joined = np.concatenate(scores)
        floor = self.trials[0].scores - RUINED if self.trials else joined
        return begun._replace(fits=fits, scores=joined, total=float(self.w[: len(joined)] @ np.maximum(joined, floor)))

    def _record(self, series: CandidateSeries, counts: tuple[int, ...], results: Sequence[tuple[Job, Fold]]) -> None:
        if trial := self._trial(Trial(series, counts, [], np.empty(0), 0), results):
            series.trials.append(trial)
            self.trials.append(trial)

    def _complete(self, trials: Sequence[Trial]) -> None:
        """Keep only these trials, and fit them to the other folds too, if there is time and none then fails."""
        scouted, self.trials, self.folds = self.folds, [], range(FOLDS)
        jobs = [(t.series, i, t.counts, None) for t in trials for i in self.folds[1:]]
        if time.monotonic() < self.halfway:
            seeded_map(lambda job, _: job[0].families(job[1]), list(dict.fromkeys(job[:2] for job in jobs)), self.rng)
            results = self._fit(jobs)
            for trial in trials:
                self.trials += filter(None, [self._trial(trial, results)])
        if len(self.trials) < len(trials):
            self.trials, self.folds = list(trials), scouted

    def weights(self, trials: Sequence[Trial]) -> tuple[Array, float]:
        """Shares, and the held-out score of that average.

        They start on the best trials, and a few steps of EM follow, in which another grows only if it adds something.
        """
        table = np.array([trial.scores for trial in trials])
        w = self.w[: table.shape[1]] / self.w[: table.shape[1]].sum()
        peak = table.max(axis=0)
        densities = np.exp(np.maximum(table - peak, -200))
        softness = 1 if self.rows.d == 1 else 4  # totals are noisier in several columns, and members differ more
        weights = soft_choice(np.array([trial.total for trial in trials]) / softness) + SEED_WEIGHT * softness
        for _ in range(WEIGHT_STEPS):
            weights = weights * (densities @ (w / (weights @ densities)))
        return weights / weights.sum(), float(w @ (peak + np.log(weights @ densities)))

    def _heaviest(self, count: int) -> list[Trial]:
        weights, _ = self.weights(self.trials)
        order = np.argsort(-weights, kind="stable")[:count]
        heaviest = [self.trials[i] for i in order if weights[i] > LIGHT * weights.max()]
        binned = [trial for trial in heaviest if not trial.series.takes_warps]
        if 0 < len(binned) < len(heaviest) and self.weights(binned)[1] > self.weights(heaviest)[1] - SMOOTH_GAIN:
            return binned
        return heaviest

    def with_fallback(self, trials: list[Trial]) -> list[Trial]:
        """With the broadest trial first, if they have smooth shapes: it insures those against unseen tails."""
        if not any(trial.series.takes_warps for trial in trials):
            return trials
        return [self.trials[0], *(trial for trial in trials if trial is not self.trials[0])]

    def run(self, recipes: Sequence[Recipe]) -> list[CandidateSeries]:
        """Make the trials, and return all the series, with their faults."""
        pool = self.candidates(recipes)
        admitted = [series for series in pool if series.admitted()]
        quick = [series for series in admitted if series.is_quick] or admitted
        if len(quick) == len(admitted) and self.rows.d > 2 and self.raw.n >= SCOUTED_ROWS:
            self.folds = range(1)
        self.climb(quick)
        for series in admitted:
            if series not in quick and self.may_try():
                self.follow(series)
        return pool

    def winners(self) -> list[Trial]:
        """The heaviest trials, each with the folds whose models are worth finishing."""
        is_large, is_scouted = self.rows.n > SAMPLE_SIZE, len(self.folds) < min(FOLDS, self.raw.n)
        count = MEMBERS // 2 if is_large or is_scouted else MEMBERS
        heaviest = self._heaviest(count)
        if self.rows.n > (SAMPLE_SIZE if all(trial.series.takes_warps for trial in heaviest) else COMPLETED_ROWS):
            for trial in self.trials:
                del trial.fits[1:]
        elif is_scouted:
            before = np.cumsum([0, *(trial.n_components for trial in heaviest)])
            self._complete(self.with_fallback(heaviest[: np.searchsorted(before, ENOUGH)]))
        return self._heaviest(count)


def soft_choice(totals: Array) -> Array:
    shares = np.exp((totals - totals.max()) / TEMPERATURE)
    return np.asarray(shares / shares.sum())

"""Tries each recipe at more and more components on folds of the rows, and weighs the candidates by held-out scores."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.fit.cross_validation import FOLDS, FoldFit, Folds
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe.selection.candidates import FINISHING_ROWS, Candidate, CandidateSeries, Job, TransformedFolds, soft_choice
from mixframe.transforms.table import TableTransform
from mixframe.transforms.warping import all_take_warps, check_warpable

LADDER = (1, 2, 3, 5, 8, 13, 20, 32, 50, 80, 128)
# With this many rows, one fold can tell which candidates deserve the others. So it can with this many cells, since the
# candidates' scores part faster than their noise as columns are added.
SCOUTED_ROWS, SCOUTED_CELLS = 1200, 50_000
ENOUGH = 100  # components in each fold, past which a further member adds little but time
MEMBERS = 8  # the most candidates in the result; half as many for a large table, on which each must be finished
WEIGHT_STEPS = 60  # of EM on the candidates' weights. Stopping early keeps the result to a few members
LIGHT = 0.05  # a member with less than this share of the heaviest's weight is dropped
PILOTS, PILOT_ROWS, LARGEST_PILOT = 4, 6000, 32  # the most fits a fold, rows and components of a slow series


class CandidateSearch:
    """Works on a sample of the rows. They are dequantised, so that ties cannot win a spike."""

    def __init__(self, rows: Rows, transform: TableTransform, rng: Rng, deadline: float, progress: Progress) -> None:
        self.rows, self.transform, self.rng, self.deadline, self.progress = rows, transform, rng, deadline, progress
        self.halfway = (time.monotonic() + deadline) / 2
        self.folds = Folds.of(rows.separate.knowing(columns=rows.columns), rng)
        self.used = range(min(FOLDS, self.folds.rows.n))  # the folds on which every candidate is fitted
        self.candidates: list[Candidate] = []

    def run(self, recipes: Sequence[Recipe]) -> list[CandidateSeries]:
        """Fit the candidates, and return all the series, with their failures."""
        pool = self._series(recipes)
        admitted: list[CandidateSeries] = []
        for series in pool:  # on a wide table, even preparing one takes time
            if (not admitted or time.monotonic() < self.halfway) and series.admitted():
                admitted.append(series)
            self.progress.advance(0)
        quick = [series for series in admitted if series.is_quick] or admitted
        n, d = self.folds.rows.n, self.rows.d
        if len(quick) == len(admitted) and d > 2 and (n >= SCOUTED_ROWS or n * d >= SCOUTED_CELLS):
            self.used = range(1)
        self._climb(quick)
        for series in admitted:
            if series not in quick and self._has_time():
                self._follow(series)
        return pool

    def _series(self, recipes: Sequence[Recipe]) -> list[CandidateSeries]:
        """One for each recipe, less any whose warp changes nothing and that another therefore repeats."""
        seed = int(self.rng.integers(2**63))
        families = [family for recipe in recipes for family in recipe.families]
        plain = replace(self.transform, families=families)

        @functools.cache
        def folds(asinh: bool, takes_warps: bool) -> TransformedFolds:
            if not takes_warps:
                return TransformedFolds.under(plain, self.folds, seed)
            warped = plain.with_warp(self.rows, [family for family in families if family.takes_warps], asinh, self.rng)
            return TransformedFolds.under(replace(warped, dequantises=True), self.folds, seed)

        for recipe in recipes:
            check_warpable(recipe.families, plain.box, recipe.asinh)
        pool = [CandidateSeries(r, folds(r.asinh, all_take_warps(r.families))) for r in recipes]
        is_curved = any(series.folds.transform.warp and series.folds.transform.warp.is_curved for series in pool)
        return [s for s in pool if is_curved or not (s.recipe.asinh and replace(s.recipe, asinh=False) in recipes)]

    def _has_time(self) -> bool:
        """Whether another candidate may begin. However short the time, there must be one."""
        return not self.candidates or time.monotonic() < self.halfway

    def _climb(self, pool: list[CandidateSeries]) -> None:
        """Try each series at more and more components, for as long as that may help."""
        for rung in [rung for rung in LADDER if rung == 1 or 4 * rung <= self.folds.rows.n]:
            due = [series for series in pool if series.counts(rung) not in series.tried]
            # Together they keep more threads busy; one at a time they can stop sooner.
            for batch in [due] if self.deadline == math.inf else [[series] for series in due]:
                if not self._has_time():
                    return
                for series in batch:
                    series.tried.add(series.counts(rung))
                self._add([[Job(series, i, series.counts(rung)) for i in self.used] for series in batch])
            best = max((c.total for c in self.candidates if not c.series.optimizer.searches), default=-math.inf)
            pool = [series for series in pool if series.may_improve(best)]

    def _follow(self, series: CandidateSeries) -> None:
        """A slow series has one candidate: on each fold, an average of fits that start from the best quick ones."""
        peers = [
            c
            for c in self.candidates
            if c.series.folds is series.folds and len(c.series.problem.parts) == len(series.problem.parts)
        ]
        jobs = []
        for i in self.used:
            pilots: dict[tuple[int, ...], Model] = {}  # the best of each size
            for pilot, *_ in sorted((peer.fits[i][0] for peer in peers), key=lambda fit: -fit.total):
                if pilot.n_components <= LARGEST_PILOT and series.suits(pilot):
                    pilots.setdefault(tuple(block.count for block in pilot.blocks), pilot)
            if not pilots:
                return self._climb([series])
            affordable = max(1, min(PILOTS, PILOT_ROWS // self.folds.rows.n))
            jobs += [Job(series, i, *each) for each in pilots.items()][:affordable]
        self._add([jobs])

    def _add(self, groups: Sequence[Sequence[Job]]) -> None:
        for candidate in self._fitted(groups):
            candidate.series.candidates.append(candidate)
            self.candidates.append(candidate)

    def _fitted(self, groups: Sequence[Sequence[Job]]) -> list[Candidate]:
        """A candidate for each group of jobs, unless all of its fits on some fold break down."""
        for group in groups:
            group[0].series.tune(self.rng)
        jobs = [job for group in groups for job in group]
        results = iter(seeded_map(self._fit, jobs, self.rng))
        candidates = []
        for group in groups:
            fits = [(job.fold, fit) for job in group if (fit := next(results))]
            folds = [[fit for fold, fit in fits if fold == i] for i in sorted({job.fold for job in group})]
            if all(folds):
                candidates.append(Candidate(group[0].series, group[0].counts, folds))
        return candidates

    def _fit(self, job: Job, rng: Rng) -> FoldFit | None:
        with np.errstate(all="ignore"):  # with no prior a component may collapse, and the fit then loses or breaks down
            fit = CandidateSeries.fitted(*job, rng)
        self.progress.advance(1)
        return fit

    def winners(self) -> list[Candidate]:
        """The heaviest candidates, each with the folds whose models are worth finishing."""
        is_large, is_scouted = self.rows.n > SAMPLE_SIZE, len(self.used) < min(FOLDS, self.folds.rows.n)
        count = MEMBERS // 2 if is_large or is_scouted else MEMBERS
        heaviest = _heaviest(self.candidates, count)
        # Once finished on many rows, the folds' models differ little, unless each has a structure of its own.
        if self.rows.n > FINISHING_ROWS or (is_large and not any(c.series.varies_by_fold for c in heaviest)):
            return [replace(candidate, fits=candidate.fits[:1]) for candidate in heaviest]
        if is_scouted:
            before = np.cumsum([0, *(candidate.n_components for candidate in heaviest)])
            return _heaviest(self._completed(heaviest[: np.searchsorted(before, ENOUGH)]), count)
        return heaviest

    def _completed(self, scouted: list[Candidate]) -> list[Candidate]:
        """Candidates of one fold, fitted to the others too if there is time and none then breaks down."""
        if not self._has_time():
            return scouted
        groups = [[Job(c.series, i, c.counts) for i in range(1, FOLDS)] for c in scouted]
        structures = list(dict.fromkeys((job.series, job.fold) for group in groups for job in group))
        seeded_map(lambda pair, _: CandidateSeries.families(*pair), structures, self.rng)  # each once, in parallel
        if len(others := self._fitted(groups)) < len(scouted):
            return scouted
        return [replace(first, fits=first.fits + rest.fits) for first, rest in zip(scouted, others, strict=True)]


def stacking_weights(candidates: Sequence[Candidate]) -> tuple[Array, float]:
    """The candidates' weights, and the mean held-out score of that average.

    They start on the best, with one row's share for every other, which EM raises only if it adds something.
    """
    table, w = np.array([candidate.scores for candidate in candidates]), candidates[0].weights
    w, peak = w / w.sum(), table.max(axis=0)
    densities = np.exp(np.maximum(table - peak, -200))
    totals = np.array([candidate.total for candidate in candidates])
    weights = soft_choice(totals, candidates[0].series.folds.rows.d) + 1 / len(w)
    for _ in range(WEIGHT_STEPS):
        weights = weights * (densities @ (w / (weights @ densities)))
    return weights / weights.sum(), float(w @ (peak + np.log(weights @ densities)))


def _heaviest(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    weights, _ = stacking_weights(candidates)
    order = np.argsort(-weights, kind="stable")[:count]
    return [candidates[i] for i in order if weights[i] > LIGHT * weights.max()]

"""The best density for a table: many mixtures, each scored on rows that it did not see, averaged by those scores."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.distributions.block import Block
from mixframe.errors import BREAKDOWNS
from mixframe.fit.finishing import with_edges
from mixframe.fit.loop import Refusal
from mixframe.fit.normalise import normalised
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe.plugin.base import identity
from mixframe.selection.candidate_search import LIGHT, CandidateSearch, soft_choice
from mixframe.selection.candidates import CandidateSeries, TransformedFolds, Trial
from mixframe.transforms.table import TableTransform, takes_every_type


class Member(NamedTuple):
    """A candidate in the result: its share of the mass, and its mean log-density on held-out rows."""

    description: str
    n_components: int
    weight: float
    score: float


class Stack(NamedTuple):
    """`refused` names each candidate that objected to the table, and `broken` each that broke down at every size."""

    model: Model
    members: list[Member]
    tried: int
    score: float
    refused: list[str]
    broken: list[str]


def stack(
    rows: Rows,
    transform: TableTransform,
    recipes: Sequence[Recipe],
    rng: Rng,
    deadline: float,
    progress: Progress,
) -> Stack:
    """Of encoded rows. Half of the time until the `deadline`, on the monotonic clock, goes to trials."""
    search = CandidateSearch(rows, transform, rng, deadline, progress)
    pool = search.run(recipes)
    failed = [series for series in pool if not series.trials]
    refused = [_failure(series, series.objections) for series in failed if series.objections]
    broken = [_failure(series, series.breakdowns) for series in failed if series.breakdowns]
    if not search.trials:
        raise Refusal(*refused, *broken)
    trials = search.winners()
    weights, score = search.weights(trials)
    members = [
        Member(
            t.series.description, t.n_components, share, float(np.average(t.scores, weights=search.w[: len(t.scores)]))
        )
        for t, share in zip(trials, weights.tolist(), strict=True)
    ]
    members.sort(key=lambda member: -member.weight)
    model = _average(search, trials, weights)
    model = replace(model, blocks=transform.decoded(model.blocks), schema=transform.schema)
    return Stack(model, members, sum(len(series.trials) for series in pool), score, refused, broken)


def _failure(series: CandidateSeries, reasons: list[str]) -> str:
    return f"The candidate {series.description} could not be fitted. {' '.join(sorted(set(reasons))[:3])}"


def _average(search: CandidateSearch, trials: list[Trial], weights: Array) -> Model:
    """Of the finished trials. Smooth ones get sharp edges together, and binned ones have their own."""
    whole = _whole(search, trials) if search.rows.n > SAMPLE_SIZE and time.monotonic() < search.deadline else []
    if len(with_fallback := search.with_fallback(trials)) > len(trials):  # by half a row, and at most 1%
        trials, weights = [*trials, with_fallback[0]], np.r_[weights, 0.5 / (search.w.sum() + 50)]
        weights /= weights.sum()
    parts = [_finished(search, trial, rows) for trial, rows in itertools.zip_longest(trials, whole)]
    groups, shares = [], []
    for is_smooth in dict.fromkeys(trial.series.takes_warps for trial in trials):
        own = [i for i, trial in enumerate(trials) if trial.series.takes_warps == is_smooth]
        shares.append(weights[own].sum())
        group = _merged(Model.combine([parts[i] for i in own], weights[own] / shares[-1]))
        group = replace(group, schema=search.rows.schema)
        groups.append(
            with_edges(group, search.rows) if is_smooth and takes_every_type(search.transform.families) else group
        )
    return Model.combine(groups, shares)


def _whole(search: CandidateSearch, trials: Sequence[Trial]) -> list[Rows]:
    """All the rows of a large table, in each trial's space."""

    @functools.cache
    def rows_in(space: TransformedFolds) -> Rows:
        if (rows := space.transform.coordinates(search.rows, search.rng)) is search.rows:
            return rows
        columns = replace(space.rows.columns, total=search.rows.total)
        return rows.knowing(
            total=search.rows.total, has_missing=search.rows.has_missing, summary=space.rows, columns=columns
        )

    return [rows_in(trial.series.space) for trial in trials]


def _finished(search: CandidateSearch, trial: Trial, whole: Rows | None) -> Model:
    """The average of a trial's models, once each has seen all the rows. Those of a large table are `whole`."""
    series, rows = trial.series, trial.series.space.rows
    models = [model for fold in trial.fits for model, _ in fold]

    def finish(model: Model, rng: Rng) -> Model:
        if time.monotonic() >= search.deadline:
            return model
        return series.finished(model, whole if whole and series.is_quick else rows, rng)

    models = seeded_map(finish, models, search.rng)
    search.progress.advance(1)
    shares = _final_shares(models, rows, series.is_quick)
    kept, done = np.flatnonzero(shares >= LIGHT * shares.max()), {}
    for k in kept:
        try:
            model = normalised(models[k], series.problem, search.rng)
            done[k] = replace(model, blocks=series.space.transform.unwarped(model.blocks))
        except BREAKDOWNS:  # its mass cannot be found, so the broadest candidate stands in
            if trial is search.trials[0]:
                raise
            done[k] = _finished(search, search.trials[0], None)
    return Model.combine(list(done.values()), shares[kept] / shares[kept].sum())


def _final_shares(models: Sequence[Model], rows: Rows, are_quick: bool) -> Array:
    """Of a trial's finished models, in any unit."""
    likelihoods = np.array([model.mean_logpdf(rows) * rows.total for model in models])
    if are_quick:  # folds that reached the same optimum need one model between them
        firsts = (abs(likelihoods[:, None] - likelihoods) < 0.02).argmax(axis=1)
        return np.bincount(firsts, minlength=len(models)).astype(float)
    sizes = np.array([model.n_components for model in models])
    # A nat for each parameter of a Gaussian, since a prior holds the rest.
    return soft_choice(likelihoods - sizes * (rows.d + 1) * (rows.d + 2) / 2)


def _merged(model: Model) -> Model:
    """With blocks that differ only in their components made one, and those of one warp together. That scores faster."""
    groups: dict[object, list[tuple[Block, Array]]] = {}
    for block, span in zip(model.blocks, model.spans, strict=True):
        alone = any(kind.shared for kind in block.kinds.values()) or not block.family.normalised
        key = span.start if alone else (identity(block.family), block.transform)
        groups.setdefault(key, []).append((block, model.weights[span]))
    transforms = [block.transform for block in model.blocks]
    ordered = sorted(groups.values(), key=lambda group: transforms.index(group[0][0].transform))
    blocks = tuple(functools.reduce(Block.join, [block for block, _ in group]) for group in ordered)
    return replace(model, blocks=blocks, weights=np.concatenate([w for group in ordered for _, w in group]))

"""The best density for a table: many mixtures, each scored on rows that it did not see, averaged by those scores."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.distributions.block import Block
from mixframe.errors import BREAKDOWNS
from mixframe.family.queries import Queries
from mixframe.fit.cross_validation import LOWEST_SCORE
from mixframe.fit.finishing import with_edges
from mixframe.fit.loop import Refusal
from mixframe.fit.normalise import normalised
from mixframe.fit.recipe import Recipe
from mixframe.model.model import Model
from mixframe.plugin.base import identity
from mixframe.selection.candidate_search import LIGHT, CandidateSearch, stacking_weights
from mixframe.selection.candidates import Candidate, CandidateSeries, TransformedFolds, soft_choice
from mixframe.selection.support import well_supported
from mixframe.transforms.table import TableTransform, takes_every_type

FEW = 8  # components, which fill the widest vector
SAME_OPTIMUM = 0.02  # nats: models whose log-likelihoods are this close are taken for one


class StackMember(NamedTuple):
    """A candidate in the result: its share of the mass, and its mean log-density on held-out rows."""

    description: str
    n_components: int
    weight: float
    score: float


class Stacking(NamedTuple):
    """`refused` names each candidate that objected to the table, and `broken` each that broke down at every size.

    The fields after those are what a summary needs to say how far the fit can be trusted.
    """

    model: Model
    members: list[StackMember]
    tried: int
    score: float
    refused: list[str]
    broken: list[str]
    row_scores: Array  # of each held-out row under the average
    row_weights: Array
    baseline: StackMember  # the best candidate of the smallest size
    baseline_scores: Array  # of the same rows; one of the two may cover only the first fold
    ran_out_of_time: bool
    largest_won: int  # the best candidate's components, if it is the largest of several sizes of its recipe; else 0


def stack(
    rows: Rows, transform: TableTransform, recipes: Sequence[Recipe], rng: Rng, deadline: float, progress: Progress
) -> Stacking:
    """Of encoded rows. Half of the time until the `deadline`, on the monotonic clock, goes to the search."""
    search = CandidateSearch(rows, transform, rng, deadline, progress)
    pool = search.run(recipes)
    failed = [series for series in pool if not series.candidates]
    refused = [_failure(series, series.objections) for series in failed if series.objections]
    broken = [_failure(series, series.breakdowns) for series in failed if series.breakdowns]
    if not search.candidates:
        raise Refusal(*refused, *broken)
    winners = search.winners()
    weights, score = stacking_weights(winners)
    is_late = time.monotonic() >= search.halfway

    def member(c: Candidate, weight: float) -> StackMember:
        return StackMember(c.series.description, c.n_components, weight, float(np.average(c.scores, weights=c.weights)))

    members = list(map(member, winners, weights.tolist()))
    members.sort(key=lambda member: -member.weight)
    model = _average(search, dict(zip(winners, weights.tolist(), strict=True)))
    model = replace(model, blocks=transform.decoded(model.blocks), schema=transform.schema)
    ranked = sorted(search.candidates, key=lambda candidate: -candidate.total)
    best, first = ranked[0], next(c for c in ranked if c.n_components == search.candidates[0].n_components)
    return Stacking(
        model,
        members,
        len(search.candidates),
        score,
        refused,
        broken,
        row_scores=log_sum_exp(np.transpose([c.scores for c in winners]) + np.log(weights + 1e-300)),
        row_weights=winners[0].weights,
        baseline=member(first, 0.0),
        baseline_scores=first.scores,
        ran_out_of_time=is_late or time.monotonic() >= deadline,
        largest_won=best.n_components if best in best.series.candidates[1:][-1:] else 0,
    )


def _failure(series: CandidateSeries, reasons: list[str]) -> str:
    return f"The candidate {series.description} could not be fitted. {' '.join(sorted(set(reasons))[:3])}"


def _average(search: CandidateSearch, weights: dict[Candidate, float]) -> Model:
    """Of the finished candidates. Sharp edges are a warp, so the members that take warps get theirs together."""

    @functools.cache
    def all_rows(folds: TransformedFolds) -> Rows:
        """In the folds' coordinates. Those of a large table are more than the folds hold."""
        if search.rows.n <= SAMPLE_SIZE:
            return folds.rows
        if (rows := folds.transform.coordinates(search.rows, search.rng)) is search.rows:
            return rows
        total, columns = search.rows.total, replace(folds.rows.columns, total=search.rows.total)
        return rows.knowing(total=total, has_missing=search.rows.has_missing, summary=folds.rows, columns=columns)

    groups, shares, first = [], [], search.candidates[0]
    for takes_warps in dict.fromkeys(candidate.series.takes_warps for candidate in weights):
        own = {each: weight for each, weight in weights.items() if each.series.takes_warps == takes_warps}
        # The first candidate is the broadest. It joins its own group, with half a row's weight, to cover unseen tails.
        if first.series.takes_warps == takes_warps and not any(each.extends(first) for each in own):
            own[replace(first, fits=first.fits[:1])] = 0.5 / (search.folds.rows.total + 50)  # at most 1%
        parts = [_finished(search, candidate, all_rows) for candidate in own]
        shares.append(sum(own.values()))
        group = _merged(Model.combine(parts, np.array([*own.values()]) / shares[-1]))
        if takes_warps and takes_every_type(search.transform.families):
            group = with_edges(group, search.rows, search.transform.schema)
        groups.append(group)
    return Model.combine(groups, np.array(shares) / sum(shares))


def _finished(search: CandidateSearch, candidate: Candidate, all_rows: Callable[[TransformedFolds], Rows]) -> Model:
    """The average of a candidate's models, once each has seen all the rows, if there is time for that."""
    series, sample = candidate.series, candidate.series.folds.rows
    models = [fit.model for fold in candidate.fits for fit in fold]
    if time.monotonic() < search.deadline:
        rows = all_rows(series.folds) if series.is_quick else sample

        def finish(model: Model, rng: Rng) -> Model:
            return series.finished(model, rows, rng) if time.monotonic() < search.deadline else model

        models = seeded_map(finish, models, search.rng)
    search.progress.advance(1)
    # A large table's sample draws a heavy row many times, and so cannot tell that it is one observation.
    observations = sample if search.rows.unit == 1 else all_rows(series.folds)
    shares = _model_shares(models, sample, series.is_quick)
    kept, done = np.flatnonzero(shares >= LIGHT * shares.max()), []
    for k in kept:
        try:
            model = well_supported(normalised(models[k], series.problem, search.rng), observations, search.rng)
            done.append(replace(model, blocks=series.folds.transform.unwarped(model.blocks), schema=search.rows.schema))
        except BREAKDOWNS:  # its mass cannot be found, so the broadest candidate stands in
            if candidate.extends(search.candidates[0]):
                raise
            done.append(_finished(search, search.candidates[0], all_rows))
    return Model.combine(done, shares[kept] / shares[kept].sum())


def _model_shares(models: Sequence[Model], rows: Rows, are_quick: bool) -> Array:
    """Of a candidate's finished models, in any unit."""
    likelihoods = np.array([max(model.mean_logpdf(rows), LOWEST_SCORE) * rows.total for model in models])
    if are_quick:  # folds that reached the same optimum need one model between them
        firsts = (abs(likelihoods[:, None] - likelihoods) < SAME_OPTIMUM).argmax(axis=1)
        return np.bincount(firsts, minlength=len(models)).astype(float)
    # Slow ones differ in size. Each pays a nat for every parameter of a Gaussian, since a prior holds the rest.
    sizes = np.array([model.n_components for model in models])
    return soft_choice(likelihoods - sizes * (rows.d + 1) * (rows.d + 2) / 2, rows.d)


def _merged(model: Model) -> Model:
    """With blocks that differ only in their components made one, and those of one warp together. That scores faster."""
    groups: dict[object, list[tuple[Block, Array]]] = {}
    for block, span in zip(model.blocks, model.spans, strict=True):
        alone = any(kind.shared for kind in block.kinds.values()) or not block.family.normalised
        key = span.start if alone else (identity(block.family), block.transform)
        groups.setdefault(key, []).append((block, model.weights[span]))
    transforms = [block.transform for block in model.blocks]
    ordered = sorted(groups.values(), key=lambda group: transforms.index(group[0][0].transform))
    blocks = [functools.reduce(Block.join, [block for block, _ in group]) for group in ordered]
    weights = [np.concatenate([w for _, w in group]) for group in ordered]
    orders = list(map(_alike_together, blocks))
    return replace(
        model, blocks=tuple(map(Block.take, blocks, orders)), weights=np.concatenate([*map(np.take, weights, orders)])
    )


def _alike_together(block: Block) -> Labels:
    """An order of the components. Kernels take neighbours together, and skip them if a row is far from them all."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    if block.count <= FEW or not (frame := Queries(block.family).frame):
        return np.arange(block.count)
    centres, scales = frame(block.params)
    return leaves_list(linkage(centres / np.linalg.norm(scales, axis=2).mean(axis=0), "ward")).astype(np.intp)

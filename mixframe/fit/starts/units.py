"""Starts for rows that have a design. k-means knows nothing of lines, groups or labels, so several starts compete."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.design import Design
from mixframe.data.rows import Rows
from mixframe.data.sampling import embedded
from mixframe.distributions.membership import Classifier, Membership
from mixframe.errors import BREAKDOWNS, Breakdown
from mixframe.family.conditioning import Conditioning
from mixframe.family.learning import Structure
from mixframe.fit.em_step import run_em
from mixframe.fit.problem import TRIAL_TOL, Problem
from mixframe.fit.starts.shares import model_from_shares
from mixframe.fit.starts.subsample import cluster_count, start_size
from mixframe.model.model import Model

RANDOM_STARTS, STEPS = 8, 12  # and the steps of EM before starts are compared
TRACE = 1e-3  # of the rows that a class starts on, spread over all the others, so that it can gain any of them


def design_of(rows: Rows) -> Design:
    assert rows.design is not None
    return rows.design


def unit_sample(rows: Rows, size: int, rng: Rng) -> Rows:
    """Whole units, of about `size` rows in all, which weigh as much as so many would. Labelled ones come first."""
    design = design_of(rows)
    if (count := math.ceil(size * len(design) / rows.n)) >= len(design):
        return rows
    units = rng.choice(len(design), count, replace=False)
    for label in range(design.n_labels):
        units = np.r_[units, rng.permutation(np.flatnonzero(design.labels == label))[: count // design.n_labels + 1]]
    own, places = design.take(np.unique(units))
    return Rows(rows.X[places], own.row_weights, rows.schema, design=own).knowing(columns=rows.columns)


def with_membership(model: Model, rows: Rows) -> Model:
    """A start that was made without the design, with no slopes, and with the labels that its classes' rows have."""
    design = design_of(rows)
    if model.membership:
        return model
    membership = Membership(np.zeros((model.n_components, design.terms.shape[1])))
    if design.labels is None:
        return replace(model, membership=membership)
    from scipy.optimize import linear_sum_assignment

    R = Classifier(model.encoded, membership).posterior(rows.chunk()[0], design)[0]
    counts = (design.labels == np.arange(design.n_labels)[:, None]) * design.unit_weights @ R
    owners = counts.argmax(axis=0)
    labels, classes = linear_sum_assignment(counts, maximize=True)  # every label needs a class
    owners[classes] = labels
    return replace(model, membership=replace(membership, owners=owners))


def rests_on_few_rows(model: Model, rows: Rows) -> bool:
    """Whether a class has so few that it may fit them exactly, with any likelihood at all."""
    assert model.membership
    design = design_of(rows)
    counts = design.by_row(Classifier(model.encoded, model.membership).posterior(rows.chunk()[0], design)[0])
    counts = (rows.weighted()[1] if not design.is_sampled else np.ones(rows.n)) @ counts
    return any(
        counts[span].min() <= Structure(block.family).fewest_rows(block.d)
        for block, span in zip(model.blocks, model.spans, strict=True)
        if not block.family.is_fixed(block.d)
    )


def design_start(problem: Problem, plain_start: Callable[[Problem, Rng], Model], rng: Rng) -> Model:
    """The likeliest of the start that ignores the design, and of some that follow it."""
    rows = unit_sample(problem.rows, start_size(problem), rng)
    rows = replace(rows, design=replace(design := design_of(rows), has_prior=True)).knowing(columns=rows.columns)
    count, is_regression = cluster_count(problem), bool(Conditioning(problem.families[0]).roles)
    if problem.fewest_components == 1 or not count:
        return _from_shares(problem, rows, np.ones((len(design), count)), rng)
    starts: list[Callable[[], Model]] = []
    if not is_regression and problem.rows.has_distinct(count):
        plain = replace(problem, rows=replace(problem.rows, design=None).knowing(columns=rows.columns))
        starts.append(lambda: with_membership(plain_start(plain, rng), rows))
    if design.labels is not None and len(problem.parts) == 1:
        starts.append(lambda: _from_labels(problem, rows, rng))
    if is_regression or design.sizes is not None or design.terms.size:
        fewest = max(Structure(family).fewest_rows(rows.d) for family in problem.families)
        for i in range(RANDOM_STARTS if is_regression or design.sizes is not None else 2):
            # A few units give classes that differ widely. From many they are alike, and EM finds how best to part them.
            size = math.ceil(fewest * 4 ** (i % 4) * len(design) / rows.n)
            starts.append(functools.partial(_from_shares, problem, rows, _picked(len(design), count, size, rng), rng))
    return _likeliest(starts, rows)


def _likeliest(starts: Iterable[Callable[[], Model]], rows: Rows) -> Model:
    scored = []
    for start in starts:
        with contextlib.suppress(*BREAKDOWNS):
            score, model = run_em(start(), rows, STEPS, TRIAL_TOL)
            scored.append((not rests_on_few_rows(model, rows), round(score, 6), model))
    if not scored:
        raise Breakdown("Every start broke down. Use fewer components, or a family with a prior.")
    return max(scored, key=lambda each: each[:2])[2]


def _from_shares(problem: Problem, rows: Rows, shares: Array, rng: Rng, owners: Labels | None = None) -> Model:
    """The model whose classes have these shares, (units, K), of the units."""
    shares = shares + TRACE * np.maximum(shares.mean(axis=0), 1 / len(shares))
    model = model_from_shares(problem.parts, rows, design_of(rows).by_row(shares), rng)
    slopes = np.zeros((model.n_components, design_of(rows).terms.shape[1]))
    return with_membership(model, rows) if owners is None else replace(model, membership=Membership(slopes, owners))


def _picked(units: int, count: int, size: int, rng: Rng) -> Array:
    """Shares that give each class `size` units of its own, or as many as there are."""
    size, shares = max(min(size, units // count), 1), np.zeros((units, count))
    shares[np.resize(rng.permutation(units), size * count), np.arange(size * count) % count] = 1
    return shares


def _from_labels(problem: Problem, rows: Rows, rng: Rng) -> Model:
    """A class on each label's units. Each further one is half of the class that gains most from being divided."""
    design, part = design_of(rows), problem.parts[0]

    def started(shares: Array, owners: Labels) -> Model:
        return _from_shares(replace(problem, parts=(part._replace(count=len(owners)),)), rows, shares, rng, owners)

    def divided(R: Array, owners: Labels, k: int) -> Model:
        centred = points - np.average(points, axis=0, weights=R[:, k] + 1e-300)
        half = R[:, k] * (centred @ np.linalg.eigh(centred.T * R[:, k] @ centred)[1][:, -1] > 0)
        shares = np.column_stack([R, half])
        shares[:, k] -= half
        return started(shares, np.r_[owners, owners[k]])

    owners = np.arange(design.n_labels)
    model = started(np.equal.outer(np.asarray(design.labels), owners).astype(float), owners)
    points = embedded(*rows.weighted(), rows.columns)
    points = design.by_unit(points) / design.by_unit(np.ones((rows.n, 1)))
    while model.n_components < part.count:
        model = run_em(model, rows, STEPS, TRIAL_TOL)[1]
        assert model.membership
        assert model.membership.owners is not None
        R, owners = Classifier(model.encoded, model.membership).posterior(rows.X, design)[0], model.membership.owners
        model = _likeliest([functools.partial(divided, R, owners, k) for k in range(len(owners))], rows)
    return model

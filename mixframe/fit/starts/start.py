"""Starting models. They are made on a sample of distinct rows, so neither row order nor units matter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, threads
from mixframe.data.columns import Columns
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.data.sampling import embedded, filled
from mixframe.family.learning import MStep, Structure
from mixframe.fit.em_step import responsibilities, run_em
from mixframe.fit.m_step import has_m_step
from mixframe.fit.merging import shares_under
from mixframe.fit.problem import TRIAL_TOL, Part, Problem
from mixframe.fit.starts.kmeans import are_distinct, kmeans
from mixframe.fit.starts.partitions import partitions, refined, regroupings, touching_groups
from mixframe.fit.starts.shares import model_from_shares, shares_of
from mixframe.fit.starts.subsample import cluster_count, learns_correlations, start_rows, start_size
from mixframe.fit.starts.units import design_start
from mixframe.model.model import Model
from mixframe.model.profile import block_periods

STEPS, CLASS_STEPS = 12, 30  # of EM before starts are compared: usually, and for latent classes, which move slowly
PILOT_RUNS, PILOT_STEPS = 4, 200  # a pilot costs little beside the family that it serves, so it may all but converge
RANDOM_STARTS, START_BUDGET = 32, 1e6  # for a discrete table: the most, and their cells times components in all
STRAYS = 0.1  # a cluster with this share of the usual size may be only outliers
FENCE = 3  # interquartile ranges from the median, within which a row belongs to the core
AMPLE = 8  # times the usual rows, for a wide table whose clusters turn out to be faint
THREADED_EM = 2e4  # cells times clusters: less work does not repay waking a thread


def best_start(problem: Problem, rng: Rng) -> Model:
    """A start from the fit of the families' pilots if they name any, and otherwise from k-means."""
    if problem.rows.design is not None:
        return design_start(problem, best_start, rng)
    pilots, columns = [Structure(family).pilot() for family in problem.families], problem.rows.columns
    if not any(pilots):
        return _from_partitions(problem, start_rows(problem, rng), columns, rng)
    parts = tuple(Part(pilot or family, count) for pilot, (family, count, _) in zip(pilots, problem.parts, strict=True))
    stand_in = replace(problem, parts=parts)
    starts = [_from_partitions(stand_in, start_rows(stand_in, rng), columns, rng) for _ in range(PILOT_RUNS)]
    return start_from_pilot(problem, _likeliest(starts, problem.rows.sample, PILOT_STEPS, problem.tol), rng)


def start_from_pilot(problem: Problem, pilot: Model, rng: Rng) -> Model:
    """The problem's own families, each component starting on the rows that the pilot's owns."""
    rows = problem.rows.sample
    R = responsibilities(pilot, rows.X)
    learned = [
        R[:, span] for family, span in zip(problem.families, pilot.spans, strict=True) if not family.is_fixed(rows.d)
    ]
    parts = [Part(family, block.count) for family, block in zip(problem.families, pilot.blocks, strict=True)]
    return replace(model_from_shares(parts, rows, np.hstack(learned), rng), weights=pilot.weights)


def kmeans_start(problem: Problem, rng: Rng, units: Array | float = 1.0) -> Model:
    """A quick start from one run of k-means, for a problem of one family. `units` stretch the standardised columns."""
    rows, count = start_rows(problem, rng), problem.parts[0].count
    X, w = rows.weighted()
    labels = kmeans(embedded(X, w, problem.rows.columns) * units, w, count, rng)
    return model_from_shares(problem.parts, rows, shares_of(labels, count), rng)


def divided_start(model: Model, k: int, problem: Problem, rng: Rng) -> Model:
    """The model's components and one more, which takes one side of a random cut through component k."""
    rows = problem.rows.sample
    X, w = rows.weighted()
    shares, Z = shares_under(model, rows), embedded(X, w, rows.columns)
    places = Z @ rng.standard_normal(Z.shape[1])
    taken = shares[:, k] * np.where(places > np.average(places, weights=w * shares[:, k]), 0.9, 0.1)
    shares[:, k] -= taken
    return model_from_shares(problem.parts, rows, np.column_stack([shares, taken]), rng)


def tie_proof_start(problem: Problem, rng: Rng) -> Model:
    """The likeliest start of one family, when tied columns count for less in k-means and are blurred in EM.

    This is for maximum likelihood. There a component on one value of a column has a likelihood without bound, so the
    partition by a one-hot column would beat any true one, and k-means in standard units offers it readily.

    The blur is a column's variance times the odds of a tie. For a rounded normal, and for an even split between two
    values, that is about the variance of rounding, step^2 / 12. Unlike that, it also covers a heap of zeros.
    """
    rows, columns, (part,) = start_rows(problem, rng), problem.rows.columns, problem.parts
    untied, blurred = np.ones(rows.d), MStep(part.family).blurred
    suspects = (columns.interval > 0) | (not rows.is_wide)  # sorting is dear in a wide table
    untied[suspects] -= tie_chance(rows.X[:, suspects])
    if not blurred or untied.min() == 1:
        return _from_partitions(problem, rows, columns, rng)
    blur = np.where(columns.constant, 0, columns.spread**2 * (1 / untied - 1))
    stand_in = replace(problem, parts=(part._replace(family=blurred(blur)),))
    # With the square, two equally common values lie about one unit apart, as they do in a table that is not scaled.
    model = _from_partitions(stand_in, rows, replace(columns, spread=columns.spread / untied**2), rng)
    return replace(model, blocks=(replace(model.blocks[0], family=part.family),))


def tie_chance(X: Array) -> Array:
    """For each column, the chance that three draws are three rows with one value. A missing cell ties with nothing."""
    ordered, chance = np.sort(X, axis=0), np.zeros(X.shape[1])
    for j in np.flatnonzero((ordered[2:] == ordered[:-2]).any(axis=0)):
        runs = np.diff(np.flatnonzero(ordered[1:, j] != ordered[:-1, j]), prepend=-1.0, append=len(X) - 1)
        chance[j] = (runs * (runs - 1)) @ (runs - 2) / len(X) ** 3
    return chance


def _likeliest(models: Sequence[Model], rows: Rows, steps: int = STEPS, tol: float = TRIAL_TOL) -> Model:
    """The likeliest of candidate starts after some steps of EM; or the first, if a family has no M-step."""
    if len(models) == 1 or not all(has_m_step(block.family, rows) for block in models[0].blocks):
        return models[0]
    with threads(None if rows.X.size * models[0].n_components > THREADED_EM else 1):
        scored = parallel_map(lambda model: run_em(model, rows, steps, tol), models)
    best = max(score for score, _ in scored)
    return next(model for score, model in scored if score >= best - 1e-6)  # rounding must not break a tie


def _from_partitions(problem: Problem, rows: Rows, columns: Columns, rng: Rng) -> Model:
    """The likeliest of several partitions of the rows, which are made in the standard units of these columns."""
    count = cluster_count(problem)
    if count == 0 or problem.fewest_components == 1:
        return model_from_shares(problem.parts, rows, np.ones((rows.n, count)), rng)
    can_compare = all(has_m_step(family, rows) for family in problem.families)
    if can_compare and not rows.schema.real.any():
        return _latent_class_start(problem, rows, rng)
    if rows.is_wide and count > 1:
        rows, found = _wide_partitions(problem, rows, columns, rng)
    else:
        found = _partitions(rows, columns, count, rng)
    models = _candidates(problem, rows, found, rng)
    if (periods := np.max([block_periods(block) for block in models[0].blocks], axis=0)).any():
        models = _candidates(problem, rows, _circular_partitions(rows, columns, periods, count, rng), rng) + models
    # k-means spends centres on outliers, which may have a background to go to, or do better in a broad cluster.
    has_strays = not rows.is_wide and np.bincount(found[0], rows.weighted()[1]).min() < STRAYS * rows.total / count
    has_background = count < problem.fewest_components
    if (has_strays or has_background) and count <= (core := _core(rows, columns)).n < rows.n:
        own = Rows(filled(*core.weighted(), columns), None, rows.schema).columns
        of_core = _candidates(problem, core, _partitions(core, own, count, rng), rng)
        models = [models[0], *of_core] if has_background else models + of_core
    leader = _likeliest(models, rows)
    if not can_compare:
        return leader
    return _likeliest([leader, *_regrouped(problem, leader, rows, columns, rng)], rows)


def _partitions(rows: Rows, columns: Columns, count: int, rng: Rng) -> list[Labels]:
    X, w = rows.weighted()
    return partitions(embedded(X, w, columns), w, count, rng)


def _circular_partitions(rows: Rows, columns: Columns, periods: Array, count: int, rng: Rng) -> list[Labels]:
    """With each angle as a point on a circle, so that no cluster is cut where the turn begins."""
    (X, w), angles, rest = rows.weighted(), np.flatnonzero(periods), np.flatnonzero(periods == 0)
    points = np.nan_to_num(np.exp(2j * np.pi * X[:, angles] / periods[angles]))
    points -= w @ points / w.sum()
    points /= np.sqrt(w @ abs(points) ** 2 / w.sum()) + 1e-9
    others = [embedded(X[:, rest], w, columns.take(rest))] if len(rest) else []
    return partitions(np.ascontiguousarray(np.hstack([points.real, points.imag, *others])), w, count, rng)


def _wide_partitions(problem: Problem, rows: Rows, columns: Columns, rng: Rng) -> tuple[Rows, list[Labels]]:
    """k-means on these rows, or on more if the clusters are faint. Families that learn correlations get a second."""
    count, ample = cluster_count(problem), min(AMPLE * start_size(problem), SAMPLE_SIZE)
    X, w = rows.weighted()
    labels = kmeans(Z := embedded(X, w, columns), w, count, rng)
    if 1.5 * rows.n < min(problem.rows.n, ample) and not are_distinct(Z, w, labels, count):
        rows = start_rows(problem, rng, ample)
        X, w = rows.weighted()
        labels = kmeans(Z := embedded(X, w, columns), w, count, rng)
    if learns_correlations(problem):
        return rows, [labels, refined(Z, w, labels, count, rng)]
    return rows, [labels]


def _regrouped(problem: Problem, model: Model, rows: Rows, columns: Columns, rng: Rng) -> list[Model]:
    """Starts in which the model's components that touch lie across or inside one another instead."""
    (X, w), parts = rows.weighted(), problem.parts
    learned = np.repeat([not part.family.is_fixed(rows.d) for part in parts], [part.count for part in parts])
    R = responsibilities(model, X)[:, learned]
    if not (groups := touching_groups(R, w)):
        return []
    others = regroupings(embedded(X, w, columns), w, R.argmax(axis=1), groups, rng)
    return _candidates(problem, rows, list(others), rng)


def _latent_class_start(problem: Problem, rows: Rows, rng: Rng) -> Model:
    """Latent classes have many local optima, so random starts join those from k-means.

    A class that starts without some level never gains it, so every row starts with a little weight in every class.
    """
    count = cluster_count(problem)
    shares = [shares_of(labels, count) for labels in _partitions(rows, problem.rows.columns, count, rng)]
    affordable = int(min(RANDOM_STARTS, START_BUDGET / (rows.X.size * count)))
    shares += [rng.dirichlet(np.full(count, 0.3), rows.n) for _ in range(affordable)]
    models = [model_from_shares(problem.parts, rows, 0.9 * each + 0.1 / count, rng) for each in shares]
    return _likeliest(models, rows, CLASS_STEPS, problem.tol)


def _candidates(problem: Problem, rows: Rows, found: Sequence[Labels], rng: Rng) -> list[Model]:
    count, different = cluster_count(problem), {_signature(labels): labels for labels in found}
    return [model_from_shares(problem.parts, rows, shares_of(labels, count), rng) for labels in different.values()]


def _core(rows: Rows, columns: Columns) -> Rows:
    """The rows that are near the median in every column."""
    X, w = rows.weighted()
    low, middle, high = np.quantile(filled(X, w, columns), [0.25, 0.5, 0.75], axis=0, weights=w, method="inverted_cdf")
    near = (~(abs(X - middle) > FENCE * (high - low)) | (high == low)).all(axis=1)
    return Rows(X[near], w[near], rows.schema)


def _signature(labels: Labels) -> bytes:
    """The same for partitions that differ only in their numbering."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    return first[labels].tobytes()

"""Starting models. They are made on a sample of distinct rows, so neither row order nor units matter."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map, threads
from mixframe.data.columns import Columns
from mixframe.data.rows import SAMPLE_SIZE, WIDE, Rows
from mixframe.data.sampling import embedded, filled, thin
from mixframe.distributions.block import Block
from mixframe.distributions.integrals import Frame
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fit.em_step import has_m_step, responsibilities, run_em
from mixframe.fit.problem import TRIAL_TOL, Part, Problem
from mixframe.fit.starts import wide
from mixframe.fit.starts.overlap import regroupings, touching_groups
from mixframe.integration.estimate import moments
from mixframe.model.model import Model

Trial = tuple[float, Model]  # a score per row, and the model that reached it

PILOT_RUNS = (8, 3)  # in one column, where each has a single partition to offer, and in more
PILOT_STEPS, PILOT_TOL = 200, 1e-5  # pilots are compared once they have all but converged
HEAT_STEPS, FINAL_STEPS = 2, 12  # of EM: for every partition, and then for those that came close
CLOSE = 0.3  # nats a row: a start that trails by more after the heat gets no further steps
MANY = 64  # clusters: with more, as in a wide table, k-means works by matrix products
RANDOM_STARTS, START_BUDGET = 32, 1e6  # for a discrete table: the most, and their cells times components in all
RACE = ((30, 0.25), (200, 0))  # the steps in each round, and the share of the starts that go on
STRAYS = 0.1  # a cluster with this share of the usual size may be only outliers
BACKGROUND = 0.05  # the starting weight of the components that have nothing to learn
LEAST_ROWS = 2048  # fewer would save next to no time
CLUSTER_ROWS = 128  # so that a cluster a tenth of the usual size still has a dozen
ROWS_PER_COLUMN = 16, 2  # for a cluster's covariance: up to `AMPLE_ROWS`, and past them, where it need only be regular
AMPLE_ROWS = 384
COMPILED_KMEANS = 5e6  # cells times clusters: with less work, it beats the other kind at any number of clusters
THREADED_KMEANS, THREADED_EM = 1e5, 2e4  # cells times clusters: less work does not repay waking a thread


def cluster_count(problem: Problem) -> int:
    """How many components need a cluster of rows to start from."""
    return sum(count for family, count, _ in problem.parts if not family.is_fixed(problem.rows.d))


def start_rows(problem: Problem, rng: Rng) -> Rows:
    """Enough rows to tell good starts from bad."""
    rows, (plenty, few) = problem.rows, ROWS_PER_COLUMN
    for_covariance = min(plenty * rows.d, AMPLE_ROWS + few * rows.d)
    size = max(LEAST_ROWS, cluster_count(problem) * max(CLUSTER_ROWS, for_covariance))
    if rows.is_wide and all(Structure(family).fewest_rows(rows.d) <= rows.d for family in problem.families):
        size = wide.usual_size(cluster_count(problem), rows.d) + few * rows.d * _learns_correlations(problem)
    return _some_rows(rows, size, rng)


def _some_rows(rows: Rows, size: int, rng: Rng) -> Rows:
    size = min(size, SAMPLE_SIZE) if rows.is_wide else size
    if rows.is_wide and rows.n > 1.5 * size and not rows.columns.interval.any() and not rows.has_missing:
        return wide.drawn(rows, size, rng)
    return Rows(*thin(*rows.sample.weighted(), rows.columns, size, rng.random()), rows.schema)


def _learns_correlations(problem: Problem) -> bool:
    """Whether a family has more parameters than a centre and a spread for each column, and a few besides."""
    d = problem.rows.d
    return any(sum(kind.size for kind in family.parameters(d).values()) > 2.5 * d for family in problem.families)


def model_from_shares(parts: Sequence[Part], rows: Rows, shares: Array, rng: Rng) -> Model:
    """The model whose learnable components own these shares, (n, clusters), of the rows."""
    X, w = rows.weighted()
    fixed = sum(count for family, count, _ in parts if family.is_fixed(rows.d))
    blocks, counts, at = [], [], 0
    for family, count, _ in parts:
        if family.is_fixed(rows.d):
            R: Array = np.outer(w, np.full(count, BACKGROUND / fixed))
        else:
            R, at = shares[:, at : at + count] * w[:, None], at + count
        blocks.append(block_from_shares(family, X, R, rng).checked())
        counts.append(R.sum(axis=0))
    weights = np.concatenate(counts)
    return Model(tuple(blocks), weights / weights.sum(), rows.schema).anchored()


def block_from_shares(family: Family, X: Array, R: Array, rng: Rng) -> Block:
    """Components that start on these weighted shares of the rows."""
    block = Block(family, family.init(X, R, rng), R.shape[1], X.shape[1])
    if block.integrals.has_own_frame:
        return block
    columns = Rows(X).columns
    X, rounding = filled(X, R.sum(axis=1), columns), columns.step**2 / 12
    centres, covariances = zip(*(moments(X, r / r.sum()) for r in R.T + 1e-300), strict=True)
    ridged = [c + np.diag(1e-6 * c.diagonal() + rounding) for c in covariances]
    return replace(block, frame=Frame(np.array(centres), np.linalg.cholesky(ridged), np.zeros((block.count, block.d))))


def shares_of(labels: Labels, count: int) -> Array:
    """One column for each cluster. A cluster that k-means left empty takes a row from the largest."""
    labels = labels.copy()
    for k in np.flatnonzero(np.bincount(labels, minlength=count) == 0):
        labels[np.argmax(labels == np.bincount(labels).argmax())] = k
    shares = np.zeros((count, len(labels)))
    shares[labels, np.arange(len(labels))] = 1
    return shares.T


def _whitened(Z: Array, residuals: Array, w: Array) -> Array:
    """Z in the coordinates where the residuals are uncorrelated and equally wide."""
    covariance = residuals.T * (w / w.sum()) @ residuals
    covariance += np.diag(1e-6 * covariance.diagonal() + 1e-14)
    return np.asarray(Z @ np.linalg.inv(np.linalg.cholesky(covariance)).T)


def _reshaped(Z: Array, w: Array, labels: Labels, count: int) -> Array:
    """Z in the coordinates where these clusters are round, on average."""
    R = shares_of(labels, count) * w[:, None]
    return _whitened(Z, Z - (R.T @ Z / R.sum(axis=0)[:, None])[labels], w)


def kmeans(Z: Array, w: Array, count: int, rng: Rng) -> Labels:
    """Label centred rows by the k-means that suits their width and the number of clusters."""
    if count > 1 and (Z.shape[1] > WIDE or (count > MANY and Z.size * count > COMPILED_KMEANS)):
        return wide.clusters(Z, w, count, rng).labels
    return kernels.kmeans(Z, w, count, rng)


def partitions(rows: Rows, columns: Columns, count: int, rng: Rng) -> list[Labels]:
    """k-means in the metrics that suit round clusters, correlated columns and clusters of one shape."""
    X, w = rows.weighted()
    Z = embedded(X, w, columns)
    if Z.shape[1] == 1 or count == 1:
        return [kmeans(Z, w, count, rng)]

    def family_of(metric: Array, rng: Rng) -> list[Labels]:
        labels = kmeans(metric, w, count, rng)
        return [labels, kmeans(_reshaped(Z, w, labels, count), w, count, rng)]

    metrics = [Z] if Z.shape[1] > WIDE else [Z, _whitened(Z, Z, w)]  # whitening a wide table drowns its clusters
    with threads(None if Z.size * count > THREADED_KMEANS else 1):
        return [labels for pair in seeded_map(family_of, metrics, rng) for labels in pair]


def _wide_partitions(problem: Problem, rows: Rows, columns: Columns, rng: Rng) -> tuple[Rows, list[Labels]]:
    """Those of these rows, or of more if the clusters are faint. Only families that learn correlations get a second."""
    count = cluster_count(problem)
    X, w = rows.weighted()
    found = wide.clusters(Z := embedded(X, w, columns), w, count, rng)
    if not found.is_clear and 1.5 * rows.n < min(problem.rows.n, size := wide.ample_size(count, rows.d)):
        X, w = (rows := _some_rows(problem.rows, size, rng)).weighted()
        found = wide.clusters(Z := embedded(X, w, columns), w, count, rng, are_faint=True)
    if not _learns_correlations(problem):
        return rows, [found.labels]
    return rows, [found.labels, kmeans(_reshaped(Z, w, found.labels, count), w, count, rng)]


def best_start(problem: Problem, rng: Rng) -> Model:
    """A start from the fit of the families' pilots if they name any, and otherwise from k-means."""
    pilots = [Structure(family).pilot() for family in problem.families]
    if not any(pilots):
        return _from_partitions(problem, rng)
    parts = tuple(Part(pilot or family, count) for pilot, (family, count, _) in zip(pilots, problem.parts, strict=True))
    rows = problem.rows.sample
    starts = [_from_partitions(replace(problem, parts=parts), rng) for _ in range(PILOT_RUNS[rows.d > 1])]
    if all(has_m_step(family, rows) for family, *_ in parts):
        starts = [_best(parallel_map(lambda model: run_em(model, rows, PILOT_STEPS, PILOT_TOL), starts))]
    return start_from_pilot(problem, starts[0], rng)


def start_from_pilot(problem: Problem, pilot: Model, rng: Rng) -> Model:
    """The problem's own families, each component starting on the rows that the pilot's owns."""
    rows = problem.rows.sample
    R = responsibilities(pilot, rows.X)
    learned = [
        R[:, span] for family, span in zip(problem.families, pilot.spans, strict=True) if not family.is_fixed(rows.d)
    ]
    parts = [Part(family, block.count) for family, block in zip(problem.families, pilot.blocks, strict=True)]
    return replace(model_from_shares(parts, rows, np.hstack(learned), rng), weights=pilot.weights)


def _best(trials: Sequence[Trial]) -> Model:
    best = max(score for score, _ in trials)
    return next(model for score, model in trials if score >= best - 1e-6)  # rounding must not break a tie


def _from_partitions(problem: Problem, rng: Rng) -> Model:
    return likeliest_start(problem, start_rows(problem, rng), problem.rows.columns, rng)


def likeliest_start(problem: Problem, rows: Rows, columns: Columns, rng: Rng) -> Model:
    """Of several partitions of the rows, in the columns' standard units, the likeliest after a few EM steps."""
    count = cluster_count(problem)
    if count == 0 or problem.fewest_components == 1:
        return model_from_shares(problem.parts, rows, np.ones((rows.n, count)), rng)
    if not rows.schema.real.any() and all(has_m_step(family, rows) for family in problem.families):
        return _from_soft_shares(problem, rows, rng)
    if rows.is_wide and count > 1:
        rows, found = _wide_partitions(problem, rows, columns, rng)
    else:
        found = partitions(rows, columns, count, rng)
    models = _candidates(problem, rows, found, rng)
    # k-means spends centres on outliers, which may have a background to go to, or do better in a broad cluster.
    has_strays = not rows.is_wide and np.bincount(found[0], rows.weighted()[1]).min() < STRAYS * rows.total / count
    if (has_strays or count < problem.fewest_components) and count <= (core := _core(rows, columns)).n < rows.n:
        own = Rows(filled(*core.weighted(), columns), None, rows.schema).columns
        models += _candidates(problem, core, partitions(core, own, count, rng), rng)
    if not all(has_m_step(family, rows) for family in problem.families):
        return models[0]
    with threads(None if rows.X.size * count > THREADED_EM else 1):
        trials = _trials(models, rows) if len(models) > 1 else []
        leader = _best(trials) if trials else models[0]
        if not (rivals := _regrouped_starts(problem, leader, rows, columns, rng)):
            return leader
        return _best(_trials(rivals, rows, trials) if trials else _trials([leader, *rivals], rows))


def _regrouped_starts(problem: Problem, model: Model, rows: Rows, columns: Columns, rng: Rng) -> list[Model]:
    """Starts in which the model's components that touch lie across or inside one another instead."""
    (X, w), parts = rows.weighted(), problem.parts
    learned = np.repeat([not part.family.is_fixed(rows.d) for part in parts], [part.count for part in parts])
    R = responsibilities(model, X)[:, learned]
    if not (groups := touching_groups(R, w)):
        return []
    others = regroupings(embedded(X, w, columns), w, R.argmax(axis=1), groups, rng)
    return [model_from_shares(parts, rows, shares_of(labels, R.shape[1]), rng) for labels in others]


def _trials(models: Sequence[Model], rows: Rows, earlier: Sequence[Trial] = ()) -> list[Trial]:
    """Any earlier trials, and these models' after a heat and, if several come close to the best, a final."""
    heat = parallel_map(lambda model: run_em(model, rows, HEAT_STEPS, TRIAL_TOL), models)
    bar = max(score for score, _ in (*earlier, *heat)) - CLOSE
    if rows.is_wide or sum(score > bar for score, _ in (*earlier, *heat)) == 1:  # there EM moves few rows
        return [*earlier, *heat]
    close = [model for score, model in heat if score > bar]
    return [*earlier, *parallel_map(lambda model: run_em(model, rows, FINAL_STEPS, TRIAL_TOL), close)]


def _from_soft_shares(problem: Problem, rows: Rows, rng: Rng) -> Model:
    """Latent classes have many local optima, and a level that a class starts without may never come back to it.

    So every row starts in every class, by k-means and at random, and the starts race in rounds.
    """
    count = cluster_count(problem)
    shares = [shares_of(labels, count) for labels in partitions(rows, problem.rows.columns, count, rng)]
    affordable = int(min(RANDOM_STARTS, START_BUDGET / (rows.X.size * count)))
    shares += [rng.dirichlet(np.full(count, 0.3), rows.n) for _ in range(affordable)]
    models = [model_from_shares(problem.parts, rows, 0.9 * each + 0.1 / count, rng) for each in shares]
    for steps, kept in RACE:
        trials = parallel_map(functools.partial(run_em, rows=rows, limit=steps, tol=problem.tol), models)
        models = [
            model for _, model in sorted(trials, key=lambda trial: -round(trial[0], 7))[: 1 + int(kept * len(trials))]
        ]
    return models[0]


def _candidates(problem: Problem, rows: Rows, found: Sequence[Labels], rng: Rng) -> list[Model]:
    count, different = cluster_count(problem), {_signature(labels): labels for labels in found}
    return [model_from_shares(problem.parts, rows, shares_of(labels, count), rng) for labels in different.values()]


def _core(rows: Rows, columns: Columns) -> Rows:
    """The rows within three interquartile ranges of the median in every column."""
    X, w = rows.weighted()
    low, middle, high = np.quantile(filled(X, w, columns), [0.25, 0.5, 0.75], axis=0, weights=w, method="inverted_cdf")
    near = (~(abs(X - middle) > 3 * (high - low)) | (high == low)).all(axis=1)
    return Rows(X[near], w[near], rows.schema)


def _signature(labels: Labels) -> bytes:
    """The same for partitions that differ only in their numbering."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    return first[labels].tobytes()

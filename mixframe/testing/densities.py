"""Checks that what a family says of its components follows from their log-density."""

import numpy as np

from mixframe.common.types import Array
from mixframe.distributions.block import Block
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.parameters import unwrapped
from mixframe.model.profile import block_periods
from mixframe.testing.assertions import require, require_close, require_equal, require_repeated, require_shape
from mixframe.testing.specimen import Checks, Cloud, Specimen, quantiles
from mixframe.testing.tables import seeded

LEVELS = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
DRAWS = 12_000  # for each component


def check_log_density(s: Specimen) -> None:
    block, X = s.block, s.X
    values = block.raw_log_density(X)
    block.raw_log_density(X[:0])
    far = X[0] + np.outer([-1e6, -1e3, 1e3, 1e6], np.where(s.whole, 1, X.std(axis=0)))
    with np.errstate(all="ignore"):
        block.raw_log_density(frozen(far))
    some = block.raw_log_density(np.asfortranarray(X[:7]))
    require_equal("log_density of a few rows", some, "a call on all the rows", values[:7])
    one = block.take([1]).raw_log_density(X)
    require_equal("log_density of component 1 alone", one, "a call on all of them", values[:, 1:2])


def check_support(s: Specimen) -> None:
    boxes = s.family.support(s.params)
    require(s.family.bounded == (boxes is not None), "`support` must give a box if `bounded` is True, and only then.")
    if boxes is None:
        return
    require_shape("support", boxes, (s.block.count, 2, s.block.d))
    for k, side, j in np.argwhere(np.isfinite(boxes) & (block_periods(s.block) == 0)):  # an angle's density repeats
        beyond = s.X[s.typical(k)]
        beyond[:, j] = boxes[k, side, j] + (2 * side - 1) * (1 if s.whole[j] else 1e-3 * s.X[:, j].std())
        values = s.block.component(k)(beyond)
        require(values.max() == -np.inf, f"log_density must be -inf outside the support; got {values.max():.7g}.")


def check_mass(s: Specimen) -> None:
    for k, cloud in enumerate(s.clouds):
        require(
            not s.family.normalised or abs(cloud.mass - 1) < cloud.error,
            f"component {k} integrates to {cloud.mass:.4g}, not 1. Mend its constant, or set `normalised = False`.",
        )


def check_sample(s: Specimen) -> None:
    """Compares distribution functions along each column, two diagonals and the distance from the centre."""
    count, d = s.block.count, s.block.d
    labels = seeded().permutation(count * DRAWS) % count
    draws = s.family.sample(s.params, labels, seeded())
    require_shape("sample", draws, (len(labels), d))
    require_repeated("a draw", draws, s.family.sample(s.params, labels, seeded()))
    require(s.family.sample(s.params, labels[:0], seeded()).shape == (0, d), "no labels must give no rows.")
    for k, (cloud, target) in enumerate(zip(s.clouds, s.targets, strict=True)):
        whitener = np.linalg.inv(target.scale).T
        drawn, known = (_projections(X, (X - target.centre) @ whitener) for X in (draws[labels == k], cloud.points))
        for name, values in drawn.items():
            cuts = quantiles(known[name], cloud.weights, LEVELS)
            cuts += 1e-9 * (cuts[-1] - cuts[0])  # so that rounding does not separate equal values
            below, levels = (values[:, None] <= cuts).mean(axis=0), cloud.weights @ (known[name][:, None] <= cuts)
            what = f"the distribution function of component {k}'s draws, in {name},"
            noise = np.sqrt(abs(levels * (1 - levels)) / DRAWS)
            require_close(what, below, "log_density", levels, cloud.error + 4 * noise)


def _projections(X: Array, Z: Array) -> dict[str, Array]:
    """The statistics of rows X that are compared. Z is the same rows, whitened."""
    joint = {"the sum of the columns": Z.sum(axis=1), "a contrast": 2 * Z[:, 0] - Z.sum(axis=1)}
    return {f"column {j}": x for j, x in enumerate(X.T)} | joint | {"the distance from its centre": (Z * Z).sum(axis=1)}


def _require_mean(what: str, stated: float, values: Array, weights: Array, unit: float) -> None:
    """Heavy tails widen the tolerance, and a moment that is said not to exist is not checked."""
    mean = weights @ values
    error = np.linalg.norm(weights * (values - mean))
    if np.isfinite(stated):
        require_close(what, stated, "integrating log_density", mean, 0.005 * unit + 5 * error)


def _vectors_and_matrices(s: Specimen, method: str) -> tuple[Array, Array]:
    """What `moments` or `frame` gives, once its shapes are known to be right."""
    vectors, matrices = getattr(s.family, method)(s.params)
    count, d = s.block.count, s.block.d
    got, shapes = (vectors.shape, matrices.shape), ((count, d), (count, d, d))
    require(got == shapes, f"{method} must have the shapes {shapes}; got {got}.")
    return vectors, matrices


def check_moments(s: Specimen) -> None:
    (means, covariances), d = _vectors_and_matrices(s, "moments"), s.block.d
    periods = block_periods(s.block)
    for k, (_, cells, weights, _) in enumerate(s.clouds):
        points = unwrapped(cells, means[k], periods)
        offsets, spread = points - weights @ points, np.linalg.norm(s.targets[k].scale, axis=1)
        for i in range(d):
            _require_mean(f"component {k}'s mean in column {i}", means[k, i], points[:, i], weights, spread[i])
        for i, j in np.ndindex(d, d):
            what, products = f"component {k}'s covariance at [{i}, {j}]", offsets[:, i] * offsets[:, j]
            if i == j and (unit := periods[i] / (2 * np.pi)):  # the circular variance is -2 log(mean cosine)
                length = np.exp(-covariances[k, i, i] / (2 * unit**2))
                _require_mean(f"the mean cosine from {what}", length, np.cos(offsets[:, i] / unit), weights, 1)
                continue
            _require_mean(what, covariances[k, i, j], products, weights, spread[i] * spread[j])


def check_frame(s: Specimen) -> None:
    centres, scales = _vectors_and_matrices(s, "frame")
    for k, (_, points, weights, _) in enumerate(s.clouds):
        lengths = np.linalg.norm(np.linalg.solve(scales[k], (points - centres[k]).T), axis=0) / np.sqrt(s.block.d)
        median = quantiles(lengths, weights, 0.5)
        require(0.1 < median < 5, f"component {k}'s mass lies {median:.3g} scales from its centre, not about one.")


def _marginal(s: Specimen, columns: list[int]) -> Block:
    family, params = s.family.marginal(s.params, np.array(columns))
    return Block(family, params, s.block.count, len(columns)).checked()


def check_marginal(s: Specimen) -> None:
    d = s.block.d
    order = [*range(1, d), 0]
    moved, values = _marginal(s, order).raw_log_density(s.X[:, order]), s.block.raw_log_density(s.X)
    require_equal(f"the log-density over columns {order}", moved, "log_density", values)
    for j, k in np.ndindex(d * (d > 1), s.block.count):
        kept, rows = [i for i in order if i != j], s.X[s.typical(k)]
        stated = _marginal(s, kept).component(k)(rows[:, kept])
        known = np.log([s.line(k, row, j).mass for row in rows])
        require_close(f"the log-density over columns {kept}", stated, f"integrating out column {j}", known, 2e-3)


def check_conditional(s: Specimen) -> None:
    """One call holds, for each component, rows with a cell missing and a row with all of them missing."""
    d, rows, labels, wholes = s.block.d, [], [], []
    cells: list[tuple[Cloud, int]] = []
    for k, cloud in enumerate(s.clouds):
        for j, row in enumerate(s.X[np.resize(s.typical(k), d)]):
            cells.append((s.line(k, row, j), j))
            rows.append(np.where(np.arange(d) == j, np.nan, row))
            wholes.append(cells[-1][0])
        cells += [(cloud, j) for j in range(d)]
        rows.append(np.full(d, np.nan))
        wholes.append(cloud)
        labels += [k] * (d + 1)
    X, owners = frozen(rows), np.array(labels)
    stated = s.block.raw_log_density(X)[np.arange(len(X)), owners]
    known, errors = np.log([whole.mass for whole in wholes]), [whole.error for whole in wholes]
    require_close("log_density of a row with NaN", stated, "integrating out its missing cells", known, errors)

    distributions = s.family.conditional(s.params, X, owners, np.isnan(X))
    cdf, ppf = distributions.cdf, distributions.ppf
    known = np.array([quantiles(cloud.points[:, j], cloud.weights, LEVELS) for cloud, j in cells]).T
    steps = s.whole[[j for _, j in cells]].astype(float)
    for level, x in zip(LEVELS, known, strict=True):
        each = np.full(len(cells), level)
        ties = np.where(s.whole, 1, 0.5)  # a point that stands for an interval has half of it below
        below = [c.weights @ np.heaviside(at - c.points[:, j], ties[j]) for (c, j), at in zip(cells, x, strict=True)]
        require_close("a cell's cdf", cdf(x), "integrating log_density", below, [c.error for c, _ in cells])
        for q in (each, float(level)):
            nearest = np.clip(each, cdf(ppf(q) - steps), cdf(ppf(q)))  # a discrete cdf jumps over q
            require_close("cdf(ppf(q))", nearest, "q", each, 1e-5)
    for mean, (cloud, j), spread in zip(distributions.mean(), cells, known[-2] - known[1] + steps, strict=True):
        values = unwrapped(cloud.points[:, j], mean, block_periods(s.block)[j])
        _require_mean("a cell's mean", mean, values, cloud.weights, spread)


CHECKS: Checks = [
    (Family.sample, check_sample),
    (Family.moments, check_moments),
    (Family.frame, check_frame),
    (Family.marginal, check_marginal),
    (Family.conditional, check_conditional),
]

"""The check of an integrator, on targets whose integrals are known."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array
from mixframe.data.rows import Rows
from mixframe.family.components import frozen
from mixframe.fit.problem import Problem
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.integration.estimate import integrate, log_terms
from mixframe.testing.assertions import checking, declared, require, require_close, require_repeated
from mixframe.testing.tables import seeded, table

REPEATS = 16


class KnownIntegral(NamedTuple):
    """A target whose frame is only roughly right, with its mass and the mean of its first column."""

    name: str
    target: Target
    mass: float
    mean: float


def _known(d: int) -> Iterator[KnownIntegral]:
    centre, scale = frozen(3 - 5 * np.arange(d)), frozen(0.3 * np.eye(d) + 0.2 * np.eye(d, k=-1))
    whitener, volume = np.linalg.inv(scale).T, 0.3**d

    def gumbel(X: Array) -> Array:
        Z = np.maximum((X - centre) @ whitener, -500)
        return np.asarray(-(Z + np.exp(-Z)).sum(axis=1))

    yield KnownIntegral(
        "a skewed target", Target(gumbel, centre, frozen(1.2 * scale)), volume, 3 + 0.3 * np.euler_gamma
    )
    for name, width in [("a target in a box", 4.0), ("a target with a lower bound", math.inf)]:
        box = frozen([centre, centre + width])

        def exponential(X: Array, box: Array = box) -> Array:
            return np.where(((box[0] <= X) & (box[1] >= X)).all(axis=1), -(X - centre).sum(axis=1) / 2, -np.inf)

        target = Target(exponential, frozen(centre + 1.7), frozen(1.5 * np.eye(d)), box)
        cut = 0 if math.isinf(width) else width / math.expm1(width / 2)
        yield KnownIntegral(name, target, (-2 * math.expm1(-width / 2)) ** d, 5 - cut)


def check_integrator(integrator: str | Integrator) -> None:
    """Check that an integrator's nodes give known integrals, without bias and with an honest error.

    The targets have one to three columns. A number of columns that it objects to is left out.
    """
    plugin: Integrator = declared("integrator", integrator)
    with checking(plugin, "its objections"):
        sizes = [d for d in (1, 2, 3) if not list(plugin.objections(Problem(Rows(table(d)), (), plugin)))]
        require(sizes, "it objects to one, two and three columns, so nothing can be checked.")
    for known in (known for d in sizes for known in _known(d)):
        where = f"on {known.name} (d={known.target.d})"
        with checking(plugin, f"its nodes {where}"):
            _check_nodes(plugin, known.target)
        for progress in (None, 0.0, 1.0):
            with checking(plugin, f"its weights {where} at progress={progress}"):
                _check_weights(plugin, known, progress)
        if known.target.box is None:
            with checking(plugin, f"its error {where}"):
                _check_error(plugin, known)


def _checked(nodes: Nodes, d: int) -> Nodes:
    points, log_weights = nodes.points, nodes.log_weights
    require(
        log_weights.ndim == 1 and len(log_weights) and points.shape == (len(log_weights), d),
        f"points and log_weights must have the shapes (m, {d}) and (m,); got {points.shape} and {log_weights.shape}.",
    )
    require(np.isfinite(points).all() and (log_weights < np.inf).all(), "a point or a weight is not finite.")
    return nodes


def _check_nodes(integrator: Integrator, target: Target) -> None:
    few, some, again, many = (_checked(integrator.nodes(target, seeded(), e), target.d) for e in (0.1, 1, 1, 4))
    require_repeated("a point", some.points, again.points)
    counts = [len(nodes.points) for nodes in (few, some, many)]
    require(counts[0] <= counts[1] < counts[2], f"more effort must give more nodes; 0.1, 1 and 4 give {counts}.")


def _check_weights(integrator: Integrator, known: KnownIntegral, progress: float | None) -> None:
    """The mean of many estimates must be right to within their scatter, and 1%."""
    rng, target, estimates = seeded(), known.target, []
    for _ in range(REPEATS):
        nodes = _checked(integrator.nodes(target, rng, 1, progress), target.d)
        terms = np.exp(log_terms(target, nodes))
        estimates.append([terms.sum(), terms @ (nodes.points[:, 0] - known.mean) / known.mass])
    (mass, offset), errors = np.mean(estimates, axis=0), np.std(estimates, axis=0, ddof=1) / math.sqrt(REPEATS)
    require_close("on average the integral", mass, "the formula", known.mass, 0.01 * known.mass + 5 * errors[0])
    tolerance = 0.02 * target.scale[0, 0] + 5 * errors[1]
    require_close("on average the target's mean", known.mean + offset, "the formula", known.mean, tolerance)
    require(errors[0] < 0.1 * known.mass, "its estimates scatter too widely to be of use.")


def _check_error(integrator: Integrator, known: KnownIntegral) -> None:
    integral = integrate(known.target, integrator, seeded(), goal=0.004)
    miss = abs(integral.log_value - math.log(known.mass))
    require(integral.error <= 0.005, f"at full effort its standard error is {integral.error:.2%}; a fit needs 0.5%.")
    require(
        miss < 6 * integral.error + 5e-4,
        f"the integral is off by {miss:.2%}, but repeated calls agree to {integral.error:.2%}. Randomise the nodes.",
    )

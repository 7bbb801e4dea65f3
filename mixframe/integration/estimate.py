"""Finds where a target's mass lies, and integrates it to a stated error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Rng
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.integration.lattice import MOST_POINTS, find_window, point_count, snapped, whole_points
from mixframe.integration.proposal import proposal_nodes

REPLICATES = 12  # independent estimates of an integral, whose spread gives its error
EFFORTS = (16, 64, 256, 512)  # multiples of an integrator's usual nodes, tried in turn
FOCUS_ROUNDS = 60
ELITE_PER_COLUMN = 8  # times d + 2, the fewest nodes whose moments give a usable frame
# A frame is good once its effective sample size is this share of its nodes. Less is asked in many columns.
USEFUL_SHARE, COLUMNS_TO_HALVE_IT = 0.5, 16
STALLED = 1.1  # a round must multiply the effective size by this to be worth another
SKEW_PER_MOMENT, MOST_SKEW = 0.65, 0.75  # the proposal's skew for a third moment of one, and its limit, below 1
NODES_FOR_SKEW = 50  # the effective size at which a third moment is shrunk by half


@dataclass(frozen=True)
class Integral:
    """The log of an integral, its standard error (so a relative one), and what the integrator reports."""

    log_value: float
    error: float
    diagnostics: Mapping[str, float]

    @property
    def value(self) -> float:
        return math.exp(self.log_value)


def log_terms(target: Target, nodes: Nodes) -> Array:
    """The log of each node's share of the integral."""
    return target.log_density(nodes.points) + nodes.log_weights


def normalised(terms: Array) -> Array:
    """Importance weights that sum to one, from their logs."""
    return np.exp(terms - log_sum_exp(terms))


def effective_size(weights: Array) -> float:
    return float(1 / (weights @ weights))


def moments(points: Array, shares: Array) -> tuple[Array, Array]:
    """The weighted mean and covariance."""
    mean = points[0] + shares @ (points - points[0])
    return mean, (points - mean).T * shares @ (points - mean)


def focus(target: Target, rng: Rng) -> Target:
    """The target with the centre and scale that its mass really has, found by adaptive importance sampling."""
    best, most, elite = target, 0.0, ELITE_PER_COLUMN * (target.d + 2)
    for _ in range(FOCUS_ROUNDS):
        nodes = proposal_nodes(target, max(2048, 32 * elite), rng)
        terms = log_terms(target, nodes)
        if (terms > -np.inf).sum() < elite:
            target = _towards_support(target, nodes.points[terms > -np.inf])
            continue
        size = effective_size(normalised(terms))
        if size > USEFUL_SHARE * len(terms) / (1 + target.d / COLUMNS_TO_HALVE_IT):
            return target
        if most > 2 * elite and size < STALLED * most:
            return target if size > most else best
        if size > most:
            best, most = target, size
        if size < elite:  # too few nodes have weight to give moments, so truncate the largest weights
            terms = np.minimum(terms, np.partition(terms, -elite)[-elite])
        target = _matched(target, nodes.points, normalised(terms))
    return best


def _matched(target: Target, points: Array, weights: Array) -> Target:
    """The frame that has the points' moments, with its axes turned as little as possible."""
    Z, size = (points - target.centre) @ np.linalg.inv(target.scale).T, effective_size(weights)
    mean, covariance = moments(Z, weights)
    shrinkage = size / (size + 2 * target.d)  # correlations and skews from few nodes are mostly noise
    values, axes = np.linalg.eigh(shrinkage * covariance + (1 - shrinkage) * np.diag(covariance.diagonal()))
    roots = np.sqrt(np.maximum(values, 1e-3))
    U = (Z - mean) @ (axes / roots @ axes.T)
    skew = np.clip(SKEW_PER_MOMENT * size / (size + NODES_FOR_SKEW) * (weights @ (U * U * U)), -MOST_SKEW, MOST_SKEW)
    centre, scale = target.centre + target.scale @ mean, target.scale @ (axes * roots @ axes.T)
    return replace(target, centre=centre, scale=scale, skew=skew)


def _towards_support(target: Target, found: Array) -> Target:
    """Close in on the few nodes that had any density, or else on the box, or else look wider."""
    if len(found):
        return replace(target, centre=found[len(found) // 2], scale=target.scale / 2)
    if target.box is None:
        return replace(target, scale=target.scale * 4)
    spread = np.minimum(np.linalg.norm(target.scale, axis=1), (target.box[1] - target.box[0]) / 4)
    centre = np.clip(target.centre, target.box[0] + spread, target.box[1] - spread)
    return replace(target, centre=centre, scale=np.diag(spread))


def nodes_for(target: Target, integrator: Integrator, rng: Rng, effort: float, progress: float | None = None) -> Nodes:
    """The integrator's nodes; for a discrete target, all the whole points that matter or else the nearest ones."""
    if target.discrete and point_count(window := find_window(target, rng)) <= MOST_POINTS:
        [points] = whole_points(window)
        return Nodes(points, np.zeros(len(points)))
    return snapped(target, integrator.nodes(target, rng, effort, progress))


def usual_goal(d: int) -> float:
    """The relative standard error that an integral in d columns can reach at a fair cost."""
    if d == 1:
        return 2e-4
    return 2e-3 if d <= 10 else 4e-3


def integrate(target: Target, integrator: Integrator, rng: Rng, goal: float | None = None) -> Integral:
    """Add nodes until independent estimates agree to the relative standard error `goal`, or effort runs out."""
    return integrate_as_framed(focus(target, rng), integrator, rng, goal or usual_goal(target.d))


def integrate_as_framed(target: Target, integrator: Integrator, rng: Rng, goal: float) -> Integral:
    """As `integrate`, with the target's centre and scale as they are."""
    for effort in EFFORTS:
        logs, reports = np.empty(0), []
        for _ in range(REPLICATES):
            nodes = nodes_for(target, integrator, rng, effort)
            terms = log_terms(target, nodes)
            logs = np.append(logs, log_sum_exp(terms))
            if not np.isfinite(logs[-1]):
                return Integral(float(logs[-1]), math.inf, {})
            reports.append(
                {"nodes": len(terms), "effective_size": effective_size(normalised(terms)), **nodes.diagnostics}
            )
            if len(logs) == 3 and np.ptp(logs) < 1e-3 * goal:  # a grid's estimates agree at once
                break
        error = float(normalised(logs).std(ddof=1) * math.sqrt(len(logs)))
        if error < goal:
            break
    diagnostics = {name: float(np.mean([report[name] for report in reports])) for name in reports[0]}
    return Integral(float(log_sum_exp(logs)) - math.log(len(logs)), error, diagnostics)

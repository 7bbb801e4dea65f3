"""Trentin's integrator: points from a known density early in training, and from the component itself later."""

import math
from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Integrator, Nodes, Rng, Target, check_count, check_number
from mixframe.api.toolkit import log_proposal, proposal_nodes, run_chains

KNOWN_SHARE = (0.125, 0.875)  # chain draws alone give a harmonic mean, whose variance is infinite


@dataclass(frozen=True)
class Metropolis(Integrator):
    """A share alpha(t) of `size` points comes from a known density, and the rest from Metropolis-Hastings chains.

    Each point is weighted by the mixture of the two, with the component's mass solved for: Meng and Wong's bridge.

    chains: how many run side by side.
    burn_in: steps that each discards. They start from importance draws, so few are needed.
    step: the logistic proposal's scale in the data's units; None follows the component's shape, and adapts.
    theta: how sharply alpha(t) = 1 / (1 + exp((t / T - 1 / 2) / theta)) falls.
    epochs: that T, in iterations of the fit, which does not count as converged before them.
    """

    name = "metropolis"
    size: int = 1024
    chains: int = 192
    burn_in: int = 8
    step: float | None = None
    theta: float = 0.07
    epochs: int = 16

    def __post_init__(self) -> None:
        check_count("size", self.size, 64, 2**16)
        check_count("chains", self.chains, 2, 2**16)
        check_count("burn_in", self.burn_in, 0)
        check_count("epochs", self.epochs)
        check_number("theta", self.theta, 1e-3)
        if self.step is not None:
            check_number("step", self.step, 1e-300)

    def alpha(self, progress: float | None) -> float:
        """The share of points from the known density."""
        share = 1 if progress is None else 1 / (1 + math.exp((progress - 0.5) / self.theta))
        return min(max(share, KNOWN_SHARE[0]), KNOWN_SHARE[1])

    def nodes(self, target: Target, rng: Rng, effort: float = 1, progress: float | None = None) -> Nodes:
        size, alpha = self.size * effort, self.alpha(progress)
        count = min(math.ceil(self.chains * math.sqrt(effort)), math.ceil((1 - alpha) * size))
        length, thin = math.ceil((1 - alpha) * size / count), 1 + target.d // 2
        chains = run_chains(target, rng, count, length, self.burn_in * thin, thin, self.step)
        known = proposal_nodes(target, alpha * size, rng).points
        box = target.box if target.box is not None and np.isfinite(target.box).all() else None
        flat = np.empty((0, target.d)) if box is None else rng.uniform(box[0], box[1], (len(known) // 4, target.d))
        points = np.concatenate([known, flat, chains.points.reshape(-1, target.d)])

        # The number of points that each source is expected to put at each place, in logs.
        by_known = math.log(len(known)) + log_proposal(target, points)
        if box is not None:
            inside = ((points >= box[0]) & (points <= box[1])).all(axis=1)
            by_known[inside] = np.logaddexp(by_known[inside], math.log(len(flat)) - np.log(box[1] - box[0]).sum())
        log_density = np.concatenate([target.log_density(points[: -count * length]), chains.log_densities.ravel()])
        log_weights = _bridge(log_density, by_known, count * length)
        report = {
            "acceptance": chains.acceptance,
            "step": chains.step,
            "chain_effective_size": _effective(chains.points),
        }
        return Nodes(points, log_weights, report)


def _bridge(log_density: Array, by_known: Array, from_chains: int) -> Array:
    """Log-weights under which the estimate of the mass is the one that the weights assume."""
    ratios = log_density - by_known
    peak = np.median(ratios[-from_chains:])
    ratios = np.exp(np.clip(ratios - peak, -700, 300))
    mass = float(len(ratios) - from_chains)
    for _ in range(100):  # Newton's method on the log of the mass
        shares = ratios / (mass + from_chains * ratios)
        step = (shares.sum() - 1) / (shares @ (1 - from_chains * shares) + 1e-300)
        mass *= math.exp(min(max(step, -2), 2))
        if abs(step) < 1e-9:
            break
    return np.asarray(-by_known - np.log1p(from_chains / mass * ratios))


def _effective(points: Array) -> float:
    """How many independent draws the chains are worth in their worst column, from the spread of their means."""
    length, count, _ = points.shape
    between = points.mean(axis=0).var(axis=0, ddof=1)
    overall = points.reshape(length * count, -1).var(axis=0, ddof=1)
    return float(count * min((overall / np.maximum(between, 1e-300)).min(), length))

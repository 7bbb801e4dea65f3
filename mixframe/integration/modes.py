"""All of a target's mass, even if it lies in separate modes, as that of angles does in the corners of their box."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from mixframe.integration import estimate
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.integration.lattice import lattice_nodes, occupied
from mixframe.integration.proposal import log_proposal, proposal_nodes
from mixframe.table.logs import log_sum_exp
from mixframe.table.types import Array, Rng

MOST_MODES = 32
SIZE = 2**14  # the nodes that measure a mass, or look for more
MISSING = 2e-3  # the share of the mass that is worth another mode
NEGLECTED = math.log(50)  # a point is neglected if its density is this much above that of the modes' proposals


@dataclass(frozen=True)
class Modes:
    """One target, with a frame around each of its modes."""

    frames: tuple[Target, ...]

    def _log_proposals(self, X: Array) -> Array:
        return log_sum_exp(np.array([log_proposal(frame, X) for frame in self.frames]), axis=0)

    def _importance_nodes(self, size: float, rng: Rng) -> Nodes:
        if len(self.frames) == 1:
            return proposal_nodes(self.frames[0], size, rng)
        each = [proposal_nodes(frame, size, rng).points for frame in self.frames]
        points = np.concatenate(each)
        return Nodes(points, -math.log(len(each[0])) - self._log_proposals(points))

    def weighed(self, size: float, rng: Rng) -> tuple[Array, Array]:
        """Points, and the log of the mass that each stands for: exactly, for a small discrete target."""
        target = self.frames[0]
        nodes = (target.discrete and lattice_nodes(self.window)) or self._importance_nodes(size, rng)
        return np.rint(nodes.points) if target.discrete else nodes.points, estimate.log_terms(target, nodes)

    @functools.cached_property
    def window(self) -> Array:
        """The box of whole numbers that holds a discrete target's mass."""
        corners = np.concatenate([occupied(frame, np.random.default_rng(0)) for frame in self.frames])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @functools.cached_property
    def log_mass(self) -> tuple[float, float]:
        """Roughly, with its standard error."""
        terms = estimate.log_terms(self.frames[0], self._importance_nodes(SIZE, np.random.default_rng(0)))
        if not terms.max() > -np.inf:
            return -math.inf, 0.0
        return float(log_sum_exp(terms)), float(np.linalg.norm(estimate.shares(terms)))

    def moments(self) -> tuple[Array, Array]:
        points, terms = self.weighed(4 * SIZE, np.random.default_rng(0))
        return estimate.moments(points, estimate.shares(terms))

    @functools.cached_property
    def whole(self) -> Target:
        """With one frame around all the modes, as a grid needs, and a discrete target's window as its box."""
        target = self.frames[0]
        if target.discrete:
            return replace(target, box=self.window)
        if len(self.frames) == 1:
            return target
        centre, covariance = self.moments()
        return replace(target, centre=centre, scale=np.linalg.cholesky(covariance), skew=None)

    def _share(self, frame: Target) -> Target:
        """The part of the target that one of the frames answers for. The parts add up to the target."""
        return replace(
            frame,
            log_density=lambda X: frame.log_density(X) + log_proposal(frame, X) - self._log_proposals(X),
            compiled=None,
            discrete=False,
        )

    def integral(self, integrator: Integrator, rng: Rng) -> estimate.Integral:
        if len(self.frames) == 1:
            return estimate.integrate(self.frames[0], integrator, rng)
        parts = [estimate.integrate(self._share(frame), integrator, rng) for frame in self.frames]
        logs, errors = np.transpose([(part.log_value, part.error) for part in parts])
        error = float(np.linalg.norm(estimate.shares(logs) * errors))
        return estimate.Integral(float(log_sum_exp(logs)), error, {"modes": len(parts)})

    def completed(self, log_mass: float | None) -> "Modes":
        """With the modes that these neglect. There are none if these hold the target's mass, where that is known."""
        modes, rng = self, np.random.default_rng(0)
        while len(modes.frames) < MOST_MODES and (log_mass is None or modes.log_mass[0] < log_mass - MISSING):
            if (point := modes._neglected_point(rng)) is None:
                break
            guess = replace(self.frames[0], centre=point, skew=None)
            found = estimate.focus(Modes((*modes.frames, guess))._share(guess), rng)
            modes = Modes((*modes.frames, replace(guess, centre=found.centre, scale=found.scale, skew=found.skew)))
        return modes

    def _neglected_point(self, rng: Rng) -> Array | None:
        """The densest one, if they hold enough mass: from all over the box, or else from far around the first mode."""
        target = self.frames[0]
        if target.box is not None and np.isfinite(target.box).all():
            volume = np.log(np.ptp(target.box, axis=0)).sum() - math.log(4 * SIZE)
            nodes = Nodes(rng.uniform(target.box[0], target.box[1], (4 * SIZE, target.d)), np.full(4 * SIZE, volume))
        else:
            wider = tuple(replace(target, scale=times * target.scale) for times in (4, 16, 64))
            nodes = Modes(wider)._importance_nodes(SIZE, rng)
        values = target.log_density(nodes.points) - max(self.log_mass[0], -1e300)
        values[values < self._log_proposals(nodes.points) + NEGLECTED] = -np.inf
        enough = log_sum_exp(values + nodes.log_weights) > math.log(MISSING)
        return nodes.points[values.argmax()] if enough else None

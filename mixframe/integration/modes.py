"""Multiple importance sampling of a target with separate modes, such as angles have in the corners of their box.

Each mode has a frame: the target with that mode's centre and scale, which define a proposal density.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Rng
from mixframe.errors import Breakdown
from mixframe.integration import estimate
from mixframe.integration.axes import unconstrained
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.integration.lattice import MOST_POINTS, find_window, point_count, snapped
from mixframe.integration.proposal import log_proposal, proposal_nodes
from mixframe.integration.sums import Sum, sums

MOST_MODES = 32
SIZE = 2**14  # the nodes that estimate a mass, or search for another mode
MISSING = 2e-3  # the share of the mass that is worth another mode
NEGLECTED = math.log(50)  # a point is neglected if its density is this much above that of the modes' proposals
WIDER = (4, 16, 64)  # the multiples of the first mode's scale at which to look for others
FULL_MODES = 4  # with more modes than this, the total number of nodes stops growing
SPARSE = 1 / 5  # a frame whose effective sample size is below this share of its nodes may span several modes
WRONG_MASS = 0.02  # a mass that is further than this from the stated one, beyond its own error, is refused


@dataclass(frozen=True)
class Modes:
    """One target, with a frame around each of its modes."""

    frames: tuple[Target, ...]

    def _log_proposals(self, X: Array) -> Array:
        return log_sum_exp(np.array([log_proposal(frame, X) for frame in self.frames]), axis=0)

    def _log_share(self, frame: Target, X: Array) -> Array:
        return log_proposal(frame, X) - self._log_proposals(X)

    def _part(self, frame: Target) -> Target:
        return replace(
            frame, log_density=lambda X: frame.log_density(X) + self._log_share(frame, X), compiled=None, discrete=False
        )

    @property
    def parts(self) -> tuple[Target, ...]:
        """The target, split among the frames in proportion to their proposals. The parts add up to the target."""
        return self.frames if len(self.frames) == 1 else tuple(map(self._part, self.frames))

    @functools.cached_property
    def _unconstrained_parts(self) -> list[tuple[Target, Callable[[Nodes], Nodes]]]:
        """Each part in coordinates where it has no edge, and the function that takes nodes back from those."""
        target = self.frames[0]
        if target.discrete or target.box is None or np.isinf(target.box).all():
            return [(part, lambda nodes: nodes) for part in self.parts]
        return [(estimate.focus(part, np.random.default_rng(0)), back) for part, back in map(unconstrained, self.parts)]

    def _joined(self, nodes_of: Callable[[Target], Nodes]) -> Nodes:
        """Nodes for the target, from those that `nodes_of` gives each part."""
        each = [back(nodes_of(part)) for part, back in self._unconstrained_parts]
        if len(each) == 1:
            return each[0]
        logs = [n.log_weights + self._log_share(frame, n.points) for frame, n in zip(self.frames, each, strict=True)]
        return Nodes(np.concatenate([nodes.points for nodes in each]), np.concatenate(logs))

    def _sampler(self, size: float, rng: Rng) -> Callable[[Target], Nodes]:
        return lambda part: proposal_nodes(part, size * min(1, FULL_MODES / len(self.frames)), rng)

    def nodes(self, nodes_of: Callable[[Target], Nodes]) -> Nodes:
        """Those that `nodes_of` gives each part, or for a small discrete target all the whole points that have mass."""
        if not self.summed:
            return snapped(self.frames[0], self._joined(nodes_of))
        points = self.summed.window[0] + np.argwhere(self.summed.terms[0] > -np.inf)
        return Nodes(points, np.zeros(len(points)))

    def weighted_points(self, size: float, rng: Rng) -> tuple[Array, Array]:
        """Points, and the log of the mass that each stands for."""
        nodes = self.nodes(self._sampler(size, rng))
        return nodes.points, estimate.log_terms(self.frames[0], nodes)

    @functools.cached_property
    def window(self) -> Array:
        """The box of whole numbers from which sums over a discrete target start."""
        corners = np.concatenate([find_window(frame, np.random.default_rng(0)) for frame in self.frames])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @functools.cached_property
    def summed(self) -> Sum | None:
        """All the terms of a discrete target, if it is small enough."""
        target = self.frames[0]
        if not target.discrete or point_count(self.window) > MOST_POINTS:
            return None
        return next(sums(target, self.window, target.centre[None], np.ones(target.d, bool), power=2))

    @functools.cached_property
    def log_mass(self) -> tuple[float, float]:
        """A quick estimate of the log of the whole mass, and its standard error."""
        if self.summed:
            return float(log_sum_exp(self.summed.terms.ravel())), self.summed.lost
        terms = estimate.log_terms(self.frames[0], self._joined(self._sampler(SIZE, np.random.default_rng(0))))
        if not terms.max() > -np.inf:
            return -math.inf, 0.0
        return float(log_sum_exp(terms)), float(np.linalg.norm(estimate.normalised(terms)))

    def has_mass(self, log_mass: float, error: float = 0) -> bool:
        """Whether this agrees with the mass that was found."""
        found, own_error = self.log_mass
        return bool(abs(found - log_mass) < WRONG_MASS + 4 * np.hypot(min(own_error, 0.1), error))

    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance, with NaN where a discrete tail is too heavy to sum."""
        points, terms = self.weighted_points(4 * SIZE, np.random.default_rng(0))
        mean, covariance = estimate.moments(points, estimate.normalised(terms))
        for j in range(len(mean)):
            if self.summed and self.summed.unsettled(j, 2)[0]:
                covariance[j] = covariance[:, j] = np.nan
                mean[j] = np.nan if self.summed.unsettled(j, 1)[0] else mean[j]
        return mean, covariance

    def integral(self, integrator: Integrator, rng: Rng) -> estimate.Integral:
        if self.summed:
            return estimate.Integral(*self.log_mass, {})
        targets = [part for part, _ in self._unconstrained_parts]
        if len(targets) == 1:
            return estimate.integrate(targets[0], integrator, rng)
        rough = [log_sum_exp(estimate.log_terms(part, proposal_nodes(part, SIZE / 8, rng))) for part in targets]
        # Errors add in squares, so a part with a small share of the mass need not be known so well.
        goals = estimate.usual_goal(targets[0].d) / np.sqrt(np.maximum(estimate.normalised(np.array(rough)), MISSING))
        # A part may have several peaks, of which a fresh frame could miss one. Its own covers them all.
        parts = [
            estimate.integrate_as_framed(part, integrator, rng, goal) for part, goal in zip(targets, goals, strict=True)
        ]
        logs, errors = np.transpose([(part.log_value, part.error) for part in parts])
        error = float(np.linalg.norm(estimate.normalised(logs) * errors))
        return estimate.Integral(float(log_sum_exp(logs)), error, {"modes": len(parts)})

    def _surely_hold(self, log_mass: float) -> bool:
        """Whether these hold that mass. A large error means that a stray node has hit a neglected mode."""
        return self.log_mass[0] >= log_mass - MISSING and self.log_mass[1] < WRONG_MASS

    def completed(self, log_mass: float | None) -> "Modes":
        """With the modes that these neglect. There are none if these hold the target's mass, where that is known."""
        modes, rng = self, np.random.default_rng(0)
        while log_mass is None or (len(modes.frames) < MOST_MODES and not modes._surely_hold(log_mass)):
            if (point := modes._neglected_point(rng)) is None:
                break
            if len(modes.frames) == MOST_MODES:
                raise Breakdown(f"A component has over {MOST_MODES} separate modes, too many to find its mass.")
            # From a wide guess, the new frame would take in part of another mode, and span the two.
            guess = replace(min(modes.frames, key=lambda frame: frame.log_volume), centre=point, skew=None)
            found = estimate.focus(Modes((*modes.frames, guess))._part(guess), rng)
            modes = Modes((*modes.frames, replace(guess, centre=found.centre, scale=found.scale, skew=found.skew)))
        return modes._without_span() if len(modes.frames) > 2 else modes

    def _without_span(self) -> "Modes":
        """Without a first frame that only spans modes which now have their own. Its grid would be too coarse."""
        first, *others = self.frames
        if first.discrete or first.log_volume < max(frame.log_volume for frame in others):
            return self
        rest = Modes(tuple(others))
        is_whole = abs(rest.log_mass[0] - self.log_mass[0]) < MISSING and rest.log_mass[1] < WRONG_MASS
        return rest if is_whole else self

    def separated(self, log_mass: float | None) -> "Modes":
        """As `completed`, but if one frame spans several modes, each of those gets a frame of its own."""
        modes = self.completed(log_mass)
        mass, error = modes.log_mass
        if self.frames[0].discrete or error**2 * SIZE * SPARSE < 1:
            return modes
        target, rng = self.frames[0], np.random.default_rng(0)
        points, _ = modes.weighted_points(SIZE, rng)
        peak = points[target.log_density(points).argmax()]
        shortest = np.linalg.svd(target.scale)[1][-1]
        narrow = replace(target, centre=peak, scale=np.eye(target.d) * shortest / 4, skew=None)
        apart = Modes((estimate.focus(narrow, rng),)).completed(log_mass)
        return apart if apart.has_mass(mass, error) and apart.log_mass[1] < error / 2 else modes

    def _search_nodes(self, rng: Rng) -> Nodes:
        """Nodes far around the first mode, or all over a finite box and opposite the modes, where angles wrap to."""
        target = self.frames[0]
        if (box := target.box) is None or not np.isfinite(box).all():
            wider = Modes(tuple(replace(target, scale=times * target.scale, box=None) for times in WIDER))
            return wider._joined(wider._sampler(SIZE, rng))
        near = self._joined(self._sampler(SIZE / 4, rng))
        turned = rng.integers(target.d, size=(len(near.points), 1)) == np.arange(target.d)
        mirrored = np.where(turned, box.sum(axis=0) - near.points, near.points)
        inside = ((box[0] < mirrored) & (mirrored < box[1])).all(axis=1)
        uniform = rng.uniform(box[0], box[1], (3 * SIZE, target.d))
        volumes = np.full(len(uniform), np.log(np.ptp(box, axis=0)).sum() - math.log(len(uniform)))
        return Nodes(np.r_[uniform, mirrored[inside]], np.r_[volumes, near.log_weights[inside] + math.log(target.d)])

    def _neglected_point(self, rng: Rng) -> Array | None:
        """The densest point that the frames neglect, if such points hold enough mass to be worth another frame."""
        if self.summed and self.summed.lost > MISSING:  # what is missing is a tail, which no frame would mend
            return None
        nodes = self._search_nodes(rng)
        values = self.frames[0].log_density(nodes.points) - max(self.log_mass[0], -1e300)
        values[values < self._log_proposals(nodes.points) + NEGLECTED] = -np.inf
        if self.summed:
            values[(np.clip(nodes.points, *self.summed.window) == nodes.points).all(axis=1)] = -np.inf
        enough = log_sum_exp(values + nodes.log_weights) > math.log(MISSING)
        return nodes.points[values.argmax()] if enough else None

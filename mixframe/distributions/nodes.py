"""Nodes for integrals over a whole mixture."""

import itertools

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.mixture import FiniteMixture
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.integration.estimate import nodes_for

MOST_SUMMED = 3  # in more discrete columns than this, a lattice is too large and a proposal fits too badly


def _drawn_nodes(block: Block, size: int, rng: Rng) -> list[Nodes]:
    draws = np.split(routes.sample(block, np.repeat(np.arange(block.count), size), rng), block.count)
    return [Nodes(X, -np.log(size) - routes.log_density(block.take([k]), X)[:, 0]) for k, X in enumerate(draws)]


def _component_nodes(block: Block, standard: Nodes, integrator: Integrator, rng: Rng, effort: float) -> list[Nodes]:
    families = [factor.family for factor, _ in block.factors] or [block.family]
    discrete = any("real" not in family.types for family in families)
    is_irregular = any(family.bounded or not family.normalised for family in families)
    if (block.factors and (discrete or is_irregular)) or (discrete and block.d > MOST_SUMMED):
        return _drawn_nodes(block, len(standard.points), rng)
    if discrete or not (block.factors or block.integrals.has_own_frame):
        return [modes.nodes(lambda part: integrator.nodes(part, rng, effort)) for modes in block.integrals.modes]
    if is_irregular:
        return [nodes_for(target, integrator, rng, effort) for target in block.integrals.targets]
    centres, scales, _ = block.integrals.frame
    points = standard.points @ scales.mT + centres[:, None]
    log_weights = standard.log_weights + np.linalg.slogdet(scales)[1][:, None]
    return list(map(Nodes, points, log_weights))


def nodes_over(model: FiniteMixture, integrator: Integrator, rng: Rng, effort: float = 1) -> Nodes:
    """Each component's nodes, weighted by its responsibility there and scaled so that they give it its true weight.

    Nodes for a standard normal serve every unbounded component, so one seed gives all the same random numbers.
    """
    normal = Target(lambda Z: -0.5 * np.einsum("ij,ij->i", Z, Z), np.zeros(model.d), np.eye(model.d))
    standard = integrator.nodes(normal, rng, effort)
    each = [nodes for block in model.blocks for nodes in _component_nodes(block, standard, integrator, rng, effort)]
    points, log_weights = np.concatenate([n.points for n in each]), np.concatenate([n.log_weights for n in each])
    owners = np.repeat(np.arange(len(each)), [len(nodes.points) for nodes in each])
    own: Array = np.empty(len(points))
    edges = [*range(0, len(points), max(2**20 // len(each), 1)), len(points)]
    for first, last in itertools.pairwise(edges):
        joint = np.empty((last - first, len(each)))
        model.kernel.log_joint(points[first:last], joint)
        own[first:last] = joint[np.arange(last - first), owners[first:last]]
    masses = np.exp(np.maximum(own + log_weights, -700)) * (own > -1e299)
    masses *= (model.weights / np.maximum(np.bincount(owners, masses), 1e-300))[owners]
    points, masses = points[masses > 1e-14], masses[masses > 1e-14]
    return Nodes(points, np.log(masses) - model.logpdf(points))


def entropy(model: FiniteMixture, integrator: Integrator, rng: Rng) -> float:
    nodes = nodes_over(model, integrator, rng, min(32, max(1, 256 / model.n_components)))
    values = model.logpdf(nodes.points)
    return float(-np.exp(nodes.log_weights + values) @ values)

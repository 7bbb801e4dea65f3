"""The objective per row and its gradient, as a function of a model's free coordinates."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Rng
from mixframe.data.remote import RemoteRows
from mixframe.data.rows import Rows
from mixframe.data.sampling import spread_indices
from mixframe.distributions.gradients import Gradients
from mixframe.distributions.integrals import Integrals, Mass
from mixframe.distributions.weights import weight_prior
from mixframe.errors import BREAKDOWNS, Breakdown
from mixframe.family.fast import CompiledObjective, FastPaths
from mixframe.family.learning import Priors
from mixframe.fit.criterion import penalty, penalty_nodes
from mixframe.fit.em_step import is_simple, require_density, responsibilities
from mixframe.fit.problem import Problem, Situation
from mixframe.integration.contract import Nodes
from mixframe.integration.estimate import nodes_for
from mixframe.model.model import Model


class ModelNodes(NamedTuple):
    """Each block's components' nodes (none if it is normalised), and the mixture's if a regularizer wants them."""

    blocks: Sequence[Sequence[Nodes]]
    mixture: Nodes | None = None


def component_nodes(
    model: Model, problem: Problem, rng: Rng, effort: float, progress: float | None = None
) -> list[list[Nodes]]:
    def own(integrals: Integrals) -> list[Nodes]:
        found = [nodes_for(target, problem.integrator, rng, effort, progress) for target in integrals.targets]
        return [replace(nodes, points=integrals.widened(nodes.points)) for nodes in found]

    return [[] if block.family.normalised else own(block.integrals) for block in model.blocks]


def draw_nodes(
    model: Model, problem: Problem, rng: Rng, effort: float = 1, progress: float | None = None
) -> ModelNodes:
    """Fresh nodes for all that the objective integrates."""
    mixture = penalty_nodes(problem, model, rng, min(effort, 2) / 2)
    return ModelNodes(component_nodes(model, problem, rng, effort, progress), mixture)


def with_masses(model: Model, nodes: Sequence[Sequence[Nodes]]) -> tuple[Model, list[list[Array]]]:
    """The model normalised on these nodes, and each node's share of its component."""
    blocks, node_shares = [], []
    for block, own in zip(model.blocks, nodes, strict=True):
        terms = [block.component(k)(each.points) + each.log_weights for k, each in enumerate(own)]
        logs = np.array([log_sum_exp(each) for each in terms])
        if not np.isfinite(logs).all():
            raise Breakdown(f"A {block.family.label} component has no mass at any of its nodes.")
        node_shares.append([np.exp(each - log) for each, log in zip(terms, logs, strict=True)])
        errors = np.sqrt([shares @ shares for shares in node_shares[-1]])  # as if the nodes were independent
        blocks.append(replace(block, mass=Mass(logs, errors, is_rough=True)) if own else block)
    return replace(model, blocks=tuple(blocks)), node_shares


class Objective:
    """The mean log-likelihood with the priors and the penalties, near `model`, on rows that weigh `total` in all.

    A point is `model.flatten()`. With `logistic`, a weight is proportional to the sigmoid of its coordinate.
    """

    def __init__(self, problem: Problem, model: Model, total: float, logistic: bool = False) -> None:
        self.problem, self.model, self.total, self.logistic = problem, model, total, logistic
        X, w = problem.rows.sample.weighted()
        X = X[spread_indices(len(X), w, 512)]
        R = responsibilities(model, X)
        self.gradients = [
            Gradients(block, X, R[:, span]) for block, span in zip(model.blocks, model.spans, strict=True)
        ]
        self.compiled: CompiledObjective | None = None
        block = model.blocks[0]
        if (
            is_simple(model)
            and not problem.penalties
            and not isinstance(problem.rows, RemoteRows)
            and (compiled := FastPaths(block.family).compiled_objective)
        ):
            self.compiled = compiled(block.params, total, logistic)

    def point_of(self, model: Model) -> Array:
        point = model.flatten()
        if self.logistic:
            half = np.maximum(model.weights / (2 * model.weights.max()), 1e-300)
            point[: model.n_components] = np.log(half / (1 - half))
        return point

    def model_at(self, point: Array) -> Model:
        count = self.model.n_components
        if self.logistic:
            point = np.concatenate([-np.logaddexp(0, -point[:count]), point[count:]])
        return self.model.unflatten(point)

    def scales(self, weights: Array) -> Array:
        """For each coordinate, the step that changes the objective by about a half, if components had these weights."""
        counts = weights * self.total + 1
        spans = self.model.spans
        parts = [gradients.curvature(counts[span]) for gradients, span in zip(self.gradients, spans, strict=True)]
        movable = [1.0 - np.broadcast_to(False if self.model.held is None else self.model.held, counts.shape)]
        movable += [block.coordinates.movable for block in self.model.blocks]
        with np.errstate(all="ignore"):
            scales = np.sqrt(self.total / np.concatenate([counts, *parts])) * np.concatenate(movable)
        return np.where(np.isfinite(scales), scales, 0)  # a coordinate whose curvature cannot be found is held

    def __call__(self, point: Array, rows: Rows, nodes: ModelNodes, owner: Model | None = None) -> tuple[float, Array]:
        """The value and gradient on these rows. With an `owner`, those of EM's log-likelihood as it expects it."""
        if self.compiled and owner is None:
            return self.compiled(point, rows, nodes.blocks[0])
        model, node_shares = with_masses(self.model_at(point), nodes.blocks)
        sums = rows.sum(functools.partial(_sums, self.gradients, model, owner), model.encoded.workload)
        sums /= rows.total
        direct = np.zeros(len(point))
        for regularizer in self.problem.penalties:
            slope = regularizer.slope(model, Situation(self.total, math.nan, nodes.mixture))
            sums[0] -= slope.value / self.total
            direct -= 0 if slope.gradient is None else slope.gradient / self.total
            if slope.points is not None and slope.R is not None:
                sums[1:] -= _pulled(self.gradients, model, slope.points, slope.R) / self.total
        value, counts, gradient = sums[0], sums[1 : 1 + model.n_components].copy(), sums[1:] + direct
        prior, pseudo = weight_prior(model.blocks).log_prior(model.weights)
        value, pseudo = value + prior / self.total, pseudo / self.total
        free = np.ones(len(counts)) if model.held is None else 1.0 - model.held
        gradient[: len(counts)] += pseudo - (counts + pseudo) @ free * model.weights / (model.weights @ free or 1)
        if self.logistic:
            gradient[: len(counts)] *= np.exp(-np.logaddexp(0, point[: len(counts)]))
        for i, (block, span, own_span) in enumerate(zip(model.blocks, model.spans, model.free_spans, strict=True)):
            prior, by_prior = self.gradients[i].prior(block)
            value += prior / self.total
            gradient[own_span] += by_prior / self.total
            if own := nodes.blocks[i]:
                charge, by_log_mass = Priors(block.family).mass_penalty(block.integrals.log_mass)
                value -= charge
                for k, by in enumerate(-counts[span] - by_log_mass):
                    gradient[own_span] += self.gradients[i].node_pullback(
                        block, k, own[k].points, by * node_shares[i][k]
                    )
        return float(value), gradient

    def regularity(self, model: Model) -> float:
        """The priors and penalties of a normalised model. A unit integral costs nothing: an amplitude supplies it."""
        return (model.log_prior - penalty(self.problem, model, self.total, math.nan, 0)) / self.total

    def require_density(self, rows: Rows) -> None:
        """Raise EM's error if one of the rows lies outside the support of the model that training starts from."""

        def work(X: Array, w: Array | None) -> Array:
            X = X if w is None else X[w > 0]
            require_density(X, self.model.distribution.logpdf(X))
            return np.zeros(1)

        rows.sum(work, self.model.encoded.workload)

    def ascend(self, point: Array, rates: Array, X: Array, nodes: ModelNodes) -> Array:
        """One plain gradient step for each row in turn."""
        if self.compiled:
            return self.compiled.ascend(point, rates, X, nodes.blocks[0])
        for row in X:
            point = point + rates * self(point, Rows(row[None]), nodes)[1]
        return point

    def maximise(
        self, point: Array, scales: Array, steps: int, rows: Rows, nodes: ModelNodes, owner: Model | None = None
    ) -> tuple[Array, float]:
        """Up to `steps` of L-BFGS: the new point, and the gain per step. A scale of zero holds its coordinate."""
        from scipy import optimize

        values: list[float] = []
        best = point

        def loss(move: Array) -> tuple[float, Array]:
            nonlocal best
            trial, value = point + scales * move, -np.inf
            try:
                with np.errstate(all="ignore"):
                    if np.isfinite(trial).all():
                        value, gradient = self(trial, rows, nodes, owner)
            except BREAKDOWNS:
                if not values:
                    raise
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                if not values:
                    raise Breakdown("The objective or its gradient is not finite at the start.")
                return 10.0 - values[0], np.zeros(len(move))  # a wall, from which the line search backs off
            if not values or value > values[-1]:
                values.append(value)
                best = trial
            return -value, -scales * gradient

        options = {"maxiter": steps, "maxfun": 3 * steps, "ftol": 1e-13, "gtol": 1e-9}
        optimize.minimize(loss, np.zeros(len(point)), jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
        return best, (values[-1] - values[0]) / steps


def _sums(gradients: Sequence[Gradients], model: Model, owner: Model | None, X: Array, w: Array | None) -> Array:
    """[value, counts, the gradient of each block with its normaliser held]."""
    joint, w = np.empty((len(X), model.n_components)), np.ones(len(X)) if w is None else w
    model.encoded.kernel.log_joint(X, joint)
    np.maximum(joint, -1e300, out=joint)
    if owner is None:
        total = log_sum_exp(joint)
        value, R = float(w @ total), np.exp(joint - total[:, None]) * w[:, None]
    else:
        R = responsibilities(owner, X, w)
        value = float(np.vdot(R, joint))
    return np.concatenate([[value], _pulled(gradients, model, X, np.where(1e-12 * R.max(initial=0) < R, R, 0))])


def _pulled(gradients: Sequence[Gradients], model: Model, X: Array, R: Array) -> Array:
    blocks = zip(gradients, model.blocks, model.spans, strict=True)
    return np.concatenate([R.sum(axis=0), *(each.pullback(block, X, R[:, span]) for each, block, span in blocks)])

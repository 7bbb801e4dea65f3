"""Trentin's algorithm as the paper prints it, mistakes included, as three plugins. Not for real work."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import mixframe as mf
from mixframe import api


@mf.register
@dataclass(frozen=True)
class PrintedNeural(mf.Neural):
    """Nine sigmoid units with small random weights, on the raw input, confined to the range of the rows."""

    name = "printed"
    hidden: tuple[int, ...] = (9,)
    start: str = "random"
    box: bool = True
    prior: float = 0.0
    rho: float = 0.01

    def init(self, X, R, rng):
        """Keeps the built-in start's box and layout, but not its clusters."""
        params = super().init(X, R, rng)
        is_weight = params["origin"] != 0  # the rest are log-amplitudes, which start at zero
        return {name: np.zeros_like(value) for name, value in params.items()} | {
            "box": params["box"],
            "whitener": np.ones_like(params["whitener"]),
            "origin": rng.uniform(-0.5, 0.5, is_weight.shape) * is_weight,
            "reach": np.ones_like(params["reach"]),
        }

    def frame(self, params):
        count, box = len(params["centre"]), params["box"]
        return np.full((count, 1), box.mean()), np.full((count, 1, 1), np.ptp(box) / 4)


@mf.register
@dataclass(frozen=True)
class PrintedIntegral(api.Integrator):
    """Equation 8's points, each weighted V / m wherever it came from."""

    name = "printed"
    size: int = 400
    burn_in: int = 500
    step: float = 9.0
    theta: float = 0.07

    def nodes(self, target, rng, effort=1, progress=None):
        if progress is None:  # not training: a model is being judged, and must have a mass of one
            return mf.Quadrature().nodes(target, rng, effort)
        low, high = target.box
        points = rng.uniform(low, high, (self.size, 1))
        from_chain = rng.random(self.size) > 1 / (1 + math.exp((progress - 0.5) / self.theta))
        chain = api.run_chains(target, rng, 1, self.size, self.burn_in, step=self.step).points[:, 0]
        points[from_chain] = chain[from_chain]
        return api.Nodes(points, np.full(self.size, np.log((high - low) / self.size)))


class Ascent(NamedTuple):
    """`plain` is the log-likelihood, and `penalised` the same less the unit-integral penalty."""

    plain: api.Objective
    penalised: api.Objective
    training: api.Array
    validation: api.Rows
    point: api.Array
    done: int


@mf.register
@dataclass(frozen=True)
class PrintedAscent(api.Optimizer):
    """One step up equation 3 for each row in turn. A third of the rows is held out, and chooses the epoch to keep."""

    name = "printed"
    epochs: int = 10
    rate: float = 0.3

    def start(self, problem, model, rng):
        X = rng.permutation(problem.rows.X)
        validation, training = np.split(X, [len(X) // 3])
        model = replace(model, weights=np.full(model.n_components, 1 / model.n_components))
        model = api.roughly_normalised(model, problem)
        (block,) = model.blocks
        free = replace(model, blocks=(replace(block, family=replace(block.family, rho=0.0)),))
        plain, penalised = (api.Objective(problem, each, len(training), logistic=True) for each in (free, model))
        ascent = Ascent(plain, penalised, training, api.Rows(validation), plain.point_of(model), 0)
        return api.State(model, memory=ascent)

    def step(self, problem, state, rng, limit):
        ascent = state.memory
        try:
            with np.errstate(over="raise", invalid="raise"):
                point = self.epoch(problem, ascent, rng)
                model = api.roughly_normalised(ascent.plain.model_at(point), problem)
        except (FloatingPointError, ValueError):  # diverged: the best epoch so far stands
            return api.State(state.model, [state.model.mean_logpdf(ascent.validation)], -math.inf)
        score, done = model.mean_logpdf(ascent.validation), ascent.done + 1
        return api.State(
            model if score > state.score else state.model,
            [max(score, state.score)],
            math.inf if done < self.epochs else -math.inf,
            ascent._replace(point=point, done=done),
        )

    def epoch(self, problem, ascent, rng):
        """The point after one pass over the rows, with every integral taken afresh on the same nodes."""
        plain, penalised, training, _, point, done = ascent
        nodes = api.draw_nodes(plain.model_at(point), problem, rng, progress=(done + 1) / self.epochs)
        rates = self.rate * paper_parameters(plain.model)
        for row in rng.permutation(training):
            rows = api.Rows(row[None])
            log_density, slope = plain(point, rows, nodes)
            by_penalty = penalised(point, rows, nodes)[1] - slope
            point = point + rates * (np.exp(log_density) * slope + by_penalty)  # the gradient of p is p times log p's
        return point


def paper_parameters(model):
    """One for each coordinate that the paper's model has: mixing weights, amplitudes and each net's own weights."""
    (block,) = model.blocks
    has = {name: np.full(value.shape, name in ("log_amplitude", "shape")) for name, value in block.params.items()}
    return np.concatenate([np.ones(block.count), block.coordinates.concatenate(has)])

"""A penalty on the density's curvature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.api import Array, Model, Problem, Regularizer, Simplex, Situation, Slope, check_number
from mixframe.api.toolkit import Queries, mixture_nodes, responsibilities

LADDER = (0.0, 0.02, 0.06, 0.2, 0.6, 2, 6, 20)  # the nats per parameter that an unregularized fit would pay
STENCIL = 0.02  # the step of the second differences, as a share of the narrowest component


@dataclass(frozen=True)
class Roughness(Regularizer):
    """Subtracts strength * the integral of the squared Hessian from the summed log-likelihood.

    strength: None cross-validates it, with each column measured in its own standard deviation.
    units: the length that counts as one in each column; None for the data's units.
    """

    name = "roughness"
    strength: float | None = None
    units: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.strength is not None:
            check_number("strength", self.strength)
        if self.units is not None:
            units = tuple(check_number("units", unit, 1e-300) for unit in np.ravel(self.units).tolist())
            object.__setattr__(self, "units", units)

    def objections(self, problem: Problem) -> Iterator[str]:
        for family in problem.families:
            if family.bounded:
                yield (
                    f"The {family.label} family's density jumps at the edge of its support, so its roughness is "
                    "infinite. Use an unbounded family, or another regularizer."
                )
        if not problem.rows.schema.real.all():
            yield "Roughness is that of a density, and some columns are discrete. Use another regularizer."
        if self.units is not None and len(self.units) != problem.rows.d:
            yield f"The roughness needs one of its units for each of the {problem.rows.d} columns."

    @property
    def is_tuned(self) -> bool:
        return self.strength is not None

    def ladder(self, problem: Problem, pilot: Model) -> list[Self]:
        unit = replace(self, strength=1.0, units=self.units or problem.rows.columns.spread.tolist())
        # A component on d rows or fewer is a spike, whose roughness would dwarf the rest and make each rung too weak.
        weights = pilot.weights * (np.rint(pilot.weights * problem.rows.total) > pilot.d)
        if weights.any():
            pilot = replace(pilot, weights=weights / weights.sum())
        nodes = mixture_nodes(pilot, problem.integrator, np.random.default_rng(0)) if self.wants_nodes(pilot) else None
        charge = unit.penalty(pilot, Situation(problem.rows.total, np.nan, nodes))
        return [replace(unit, strength=nats * pilot.complexity / charge) for nats in LADDER]

    def wants_nodes(self, model: Model) -> bool:
        return not (len(model.blocks) == 1 and Queries(model.blocks[0].family).roughness)

    def penalty(self, model: Model, situation: Situation) -> float:
        return self.slope(model, situation).value

    def slope(self, model: Model, situation: Situation) -> Slope:
        strength, units = self.strength or 0.0, np.array(self.units or [1.0] * model.d)
        block, formula = model.blocks[0], Queries(model.blocks[0].family).roughness
        if self.wants_nodes(model) or not formula:
            return _on_nodes(model, situation, units, strength)
        value, by_weights, by_params = formula(block.params, model.weights, units)
        gradient = np.r_[Simplex().pull(model.weights, by_weights), block.pull(by_params)]
        return Slope(strength * value, strength * gradient)


def _on_nodes(model: Model, situation: Situation, units: Array, strength: float) -> Slope:
    """The squared Laplacian, which has the same integral as the squared Hessian, by second differences."""
    assert situation.nodes is not None
    points, d = situation.nodes.points, model.d
    whiteners = np.concatenate([np.linalg.inv(block.integrals.frame.scales) for block in model.blocks])
    narrowest = 1 / np.linalg.norm(whiteners, axis=1).max(axis=0)
    # A power of two, so that the step stays the same while the parameters move a little.
    steps = 2.0 ** np.round(np.log2(STENCIL * narrowest))
    offsets = np.concatenate([np.zeros((1, d)), np.diag(steps), -np.diag(steps)])
    each = (units / steps) ** 2
    stencil = (points[None] + offsets[:, None]).reshape(-1, d)
    log_volume = np.log(units).sum()
    densities = np.exp(model.logpdf(stencil) + log_volume).reshape(len(offsets), -1)
    terms = np.r_[-2 * each.sum(), each, each][:, None] * densities
    laplacian = terms.sum(axis=0)
    weighted = strength * np.exp(situation.nodes.log_weights - log_volume) * laplacian
    R = responsibilities(model, stencil, (2 * weighted * terms).ravel())
    return Slope(float(weighted @ laplacian), points=stencil, R=R)

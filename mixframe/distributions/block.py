"""The components of one family in a model."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Labels, Mask, Params
from mixframe.distributions.coordinates import Coordinates
from mixframe.distributions.integrals import Frame, Integrals, Mass
from mixframe.distributions.protocol import Transform
from mixframe.family.components import Components, frozen
from mixframe.family.contract import Family
from mixframe.family.factors import Factored
from mixframe.family.queries import Values


@dataclass(frozen=True, eq=False)
class Block(Components):
    """Components, and what must stay with them.

    mass: their constants, if the family is not normalised. Left out, they are found when first needed.
    frame: where they were last found, if numerical work needs that.
    held: for some parameters, the components whose value no fit may change.
    kept: those of the family's d coordinates that the model has, if it integrates the others out.
    transform: from the model's columns to those coordinates.
    """

    mass: Mass | None = None
    frame: Frame | None = None
    held: Mapping[str, Mask] = field(default_factory=dict)
    kept: tuple[int, ...] | None = None
    transform: Transform | None = None

    @classmethod
    def known(cls, family: Family, count: int, values: Mapping[str, ArrayLike]) -> Self:
        """From parameters as a user gives them. It has the number of columns that suits most of their shapes."""
        try:
            params = Values(family).from_known(**{name: frozen(value) for name, value in values.items()})
        except TypeError as error:
            raise ValueError(f"These are not the {family.label} family's parameters: {error}") from None

        def matches(d: int) -> int:
            kinds = family.parameters(d).items()
            return sum(name in params and params[name].shape[not kind.shared :] == kind.shape for name, kind in kinds)

        lengths = sorted({1, *(length for value in params.values() for length in value.shape)})
        return cls(family, params, count, max(lengths, key=matches)).checked()

    @property
    def width(self) -> int:
        """The number of the model's columns."""
        return self.transform.d if self.transform else len(self.kept or range(self.d))

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self, self.held)

    @functools.cached_property
    def integrals(self) -> Integrals:
        return Integrals(Components(self.family, self.params, self.count, self.d), self.mass, self.frame)

    @functools.cached_property
    def factors(self) -> list[tuple["Block", Labels]]:
        """Of a product, each factor as a block of its own, with its columns. Any other block has none."""
        factored = Factored(self.family).factored
        return [
            (Block(family, params, self.count, len(columns), None, self.frame and self.frame.at(columns)), columns)
            for family, params, columns in (factored(self.params) if factored else ())
        ]

    @functools.cached_property
    def normalised_factors(self) -> list[tuple["Block", Labels]]:
        """The same with constants that add up to the product's: the first that lacks one takes what the rest leave."""
        factors = list(self.factors)
        if lacking := [i for i, (factor, _) in enumerate(factors) if not factor.family.normalised]:
            log = self.integrals.log_mass - sum(factors[i][0].integrals.log_mass for i in lacking[1:])
            factor, columns = factors[lacking[0]]
            factors[lacking[0]] = replace(factor, mass=Mass(log, self.mass.error if self.mass else 0 * log)), columns
        return factors

    def checked(self) -> Self:
        """Itself, if its parameters are as its family declares them and the rest suits those."""
        super().checked()
        stored: list[tuple[Array, tuple[int, ...]]] = [(self.mass.log, ())] if self.mass else []
        stored += zip(self.frame, [(self.d,), (self.d, self.d), (self.d,)], strict=True) if self.frame else []
        if not all(value.shape == (self.count, *shape) and np.isfinite(value).all() for value, shape in stored):
            raise ValueError(f"The {self.family.label} block must have a finite mass and frame for each component.")
        if any(mask.shape != (self.count,)[self.kinds[name].shared :] for name, mask in self.held.items()):
            raise ValueError(f"The {self.family.label} block must say of each component whether it is held.")
        if self.kept is not None:
            column_indices("The block", self.kept, self.d, None)
        return self

    def with_params(self, params: Params) -> Self:
        """With new parameters, but for those that are held."""
        kept = {name: np.where(self.coordinates.mask(name), self.params[name], params[name]) for name in self.held}
        return replace(self, params={**params, **kept}, mass=None)

    def moved_to(self, point: Array) -> Self:
        """With the parameters at these free coordinates."""
        return self.with_params(self.coordinates.params_at(point))

    def pull(self, gradient: Params) -> Array:
        """A gradient in the parameters, as one in the free coordinates."""
        return self.coordinates.pull(gradient)

    def take(self, indices: Labels | list[int]) -> Self:
        """Some of the components."""
        mass = self.mass and Mass(self.mass.log[indices], self.mass.error[indices], self.mass.is_rough)
        frame = self.frame and Frame(*(values[indices] for values in self.frame))
        held = {name: mask[indices] if mask.ndim else mask for name, mask in self.held.items()}
        return replace(self, params=self.select(indices), count=len(indices), mass=mass, frame=frame, held=held)

    def join(self, other: "Block") -> Self:
        """These components and the other's. Shared parameters stay this block's."""
        params, held = dict(self.params), dict(self.held)
        for name in (name for name, kind in self.kinds.items() if not kind.shared):
            params[name] = np.concatenate([self.params[name], other.params[name]])
            if name in self.held or name in other.held:
                held[name] = np.concatenate([b.held.get(name, np.zeros(b.count, bool)) for b in (self, other)])
        frame = None
        if self.frame or other.frame:
            frame = Frame(*map(np.concatenate, zip(self.integrals.frame, other.integrals.frame, strict=True)))
        return replace(self, params=params, count=self.count + other.count, mass=None, frame=frame, held=held)


def spans_of(lengths: Iterable[int], start: int = 0) -> list[slice]:
    """Where runs of these lengths lie, one after another."""
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(lengths, initial=start))))

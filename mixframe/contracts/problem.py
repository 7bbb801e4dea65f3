"""Everything that defines one fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

from mixframe.contracts.family import Family
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.regularizer import Regularizer
from mixframe.data.rows import Rows
from mixframe.data.types import Array, Mask

if TYPE_CHECKING:
    from mixframe.model.model import Model


class Part(NamedTuple):
    """A family, and how many components of it the mixture has: `count`, or from that to `most`."""

    family: Family
    count: int  # type: ignore[assignment]
    most: int = 0

    @property
    def limit(self) -> int:
        """The most components that it may have."""
        return max(self.count, self.most)


class Hold(NamedTuple):
    """The components whose value of a parameter is fixed (a single True if they share it), and those values."""

    mask: Mask
    values: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows, the shape of the mixture and the objective.

    tol: the gain per row that counts as nothing.
    complexity: the nats that a search charges for each parameter.
    holds: what the user has fixed, by the name of the parameter, or "weights".
    is_trial: whether it is a step of some larger work, which then decides when the priors change.
    """

    rows: Rows
    parts: tuple[Part, ...]
    integrator: Integrator
    regularizers: tuple[Regularizer, ...] = ()
    tol: float = 1e-6
    complexity: float = 2.0
    holds: Mapping[str, Hold] = field(default_factory=dict)
    is_trial: bool = False

    @property
    def families(self) -> list[Family]:
        return [part.family for part in self.parts]

    @property
    def is_open(self) -> bool:
        """Whether a number of components is to be found."""
        return any(part.most > part.count for part in self.parts)

    @property
    def can_be_climbed(self) -> bool:
        """False if a regularizer can only rank candidates."""
        return all(regularizer.can_be_climbed for regularizer in self.regularizers)

    @property
    def penalties(self) -> list[Regularizer]:
        """The regularizers that charge a model."""
        return [regularizer for regularizer in self.regularizers if regularizer.offers(Regularizer.penalty)]

    @property
    def perturbations(self) -> list[Regularizer]:
        """The regularizers that change the rows."""
        return [regularizer for regularizer in self.regularizers if regularizer.offers(Regularizer.perturb)]

    def closed(self, model: "Model | None" = None) -> Self:
        """With the counts held, at the model's if one is given, and only the regularizers that can be climbed."""
        counts = [part.count for part in self.parts] if model is None else [block.count for block in model.blocks]
        parts = tuple(Part(family, count) for family, count in zip(self.families, counts, strict=True))
        return replace(self, parts=parts, regularizers=tuple(r for r in self.regularizers if r.can_be_climbed))

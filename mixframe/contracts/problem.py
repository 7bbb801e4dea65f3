"""Everything that defines one fit."""

from dataclasses import dataclass
from typing import NamedTuple

from mixframe.contracts.family import Family
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.regularizer import Regularizer
from mixframe.data.rows import Rows


class Part(NamedTuple):
    """A family, and how many components of it the mixture has."""

    family: Family
    count: int  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows, the shape of the mixture and the objective. `tol` is the gain per row that counts as nothing."""

    rows: Rows
    parts: tuple[Part, ...]
    integrator: Integrator
    regularizers: tuple[Regularizer, ...] = ()
    tol: float = 1e-6

    @property
    def families(self) -> list[Family]:
        return [part.family for part in self.parts]

"""The contract of a regularizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from mixframe.contracts.integrator import Nodes
from mixframe.contracts.plugin import Plugin, optional
from mixframe.data.types import Array, Rng

if TYPE_CHECKING:
    from mixframe.contracts.problem import Problem
    from mixframe.model.model import Model


class Situation(NamedTuple):
    """What a penalty may use beside the model.

    total: the rows' weight. likelihood: their summed log-likelihood, or NaN while an optimizer climbs.
    nodes: for integrals over the whole mixture, if the regularizer asked for them.
    """

    total: float
    likelihood: float
    nodes: Nodes | None


class Slope(NamedTuple):
    """A penalty and its gradient, given in either form or as the sum of both.

    gradient: in the coordinates of `Model.flatten`.
    points, R: the gradient of sum(R * each component's weighted log-density at the points), with R held.
    """

    value: float
    gradient: Array | None = None
    points: Array | None = None
    R: Array | None = None


@dataclass(frozen=True)
class Regularizer(Plugin):
    """Supplies a penalty, a change to the rows, or neither, which leaves the plain likelihood."""

    kind: ClassVar[str] = "regularizer"
    ranks_structure = False  # if True, it stands in for the cost of each parameter

    def wants_nodes(self, model: "Model") -> bool:
        """Whether its penalty is an integral that it has no formula for."""
        return False

    def ladder(self, problem: "Problem", pilot: "Model") -> Sequence[Self]:
        """Versions of itself from weak to strong, to choose among by cross-validation. `pilot` is unregularized."""
        return [self]

    @property
    def is_tuned(self) -> bool:
        """False if its strength is still to be chosen from the `ladder`."""
        return True

    @property
    def can_be_climbed(self) -> bool:
        """Whether an optimizer may follow its gradient. If not, it can only rank what a search proposes."""
        return self.offers(Regularizer.slope) or not self.offers(Regularizer.penalty)

    @optional()
    def penalty(self, model: "Model", situation: Situation) -> float:
        """What is taken from the summed log-likelihood."""
        raise NotImplementedError

    @optional(penalty)
    def slope(self, model: "Model", situation: Situation) -> Slope:
        """The penalty with its gradient, with the nodes and any normalising constants held."""
        raise NotImplementedError

    @optional()
    def perturb(self, X: Array, rng: Rng) -> Array:
        """The rows to use in place of X for one step."""
        raise NotImplementedError

    def blur(self, d: int) -> Array | None:
        """If `perturb` adds independent noise: its variance in each column, for families that have a closed form."""
        return None

"""Everything that defines one fit: the rows, the parts of the mixture, and the contract of a regularizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.data.rows import Rows
from mixframe.family.contract import Family
from mixframe.family.factors import Factored
from mixframe.family.learning import Structure
from mixframe.integration.contract import Integrator, Nodes
from mixframe.model.model import Model
from mixframe.plugin.base import Plugin, optional
from mixframe.plugin.registry import lookup

PARAMETER_COST = 2.0  # the nats that a search charges by default: twice AIC's, and BIC's at 55 rows
TRIAL_TOL = 1e-4  # nats a row: a trial that gains less in a step is unlikely to change its rank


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

    def wants_nodes(self, model: Model) -> bool:
        """Whether its penalty is an integral that it has no formula for."""
        return False

    def ladder(self, problem: "Problem", pilot: Model) -> Sequence[Self]:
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
    def penalty(self, model: Model, situation: Situation) -> float:
        """What is taken from the summed log-likelihood."""
        raise NotImplementedError

    @optional("penalty")
    def slope(self, model: Model, situation: Situation) -> Slope:
        """The penalty with its gradient, with the nodes and any normalising constants held."""
        raise NotImplementedError

    @optional()
    def perturb(self, X: Array, rng: Rng) -> Array:
        """The rows to use in place of X for one step."""
        raise NotImplementedError

    def blur(self, d: int) -> Array | None:
        """If `perturb` adds independent noise: its variance in each column, for families that have a closed form."""
        return None


class Part(NamedTuple):
    """A family, and how many components of it the mixture has: `count`, or from that to `most`."""

    family: Family
    count: int  # type: ignore[assignment]
    most: int = 0

    @property
    def limit(self) -> int:
        """The most components that it may have."""
        return max(self.count, self.most)


def integrated_columns(parts: Sequence[Part], d: int) -> Labels:
    """The most columns that one integral spans. In a product, those are not all."""
    return max((Factored(part.family).integrated(d) for part in parts), key=len)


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
    complexity: float = PARAMETER_COST
    holds: Mapping[str, Hold] = field(default_factory=dict)
    is_trial: bool = False

    @property
    def families(self) -> list[Family]:
        return [part.family for part in self.parts]

    @property
    def fewest_components(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def is_normalised(self) -> bool:
        """Whether no family needs its constant found."""
        return all(family.normalised for family in self.families)

    @property
    def is_open(self) -> bool:
        """Whether a number of components is to be found."""
        return any(part.most > part.count for part in self.parts)

    @property
    def can_be_climbed(self) -> bool:
        """False if a regularizer can only rank candidates."""
        return all(regularizer.can_be_climbed for regularizer in self.regularizers)

    @property
    def epochs(self) -> int:
        """The iterations that the integrator's schedule spans, or 0 if there is none to see through."""
        return 0 if self.is_trial or self.is_normalised else self.integrator.epochs

    @property
    def penalties(self) -> list[Regularizer]:
        """The regularizers that charge a model."""
        return [regularizer for regularizer in self.regularizers if regularizer.offers(Regularizer.penalty)]

    @property
    def perturbations(self) -> list[Regularizer]:
        """The regularizers that change the rows."""
        return [regularizer for regularizer in self.regularizers if regularizer.offers(Regularizer.perturb)]

    def closed(self, model: Model | None = None) -> Self:
        """With the counts held, at the model's if one is given, and only the regularizers that can be climbed."""
        counts = [part.count for part in self.parts] if model is None else [block.count for block in model.blocks]
        parts = tuple(Part(family, count) for family, count in zip(self.families, counts, strict=True))
        return replace(self, parts=parts, regularizers=tuple(r for r in self.regularizers if r.can_be_climbed))


def prepared(family: Family, rows: Rows) -> Family:
    """A family for real numbers gets the others that it needs, if `types` has made some columns discrete."""
    if family.types == ("real",) and not rows.schema.real.all():
        family = lookup("family", "auto")(numbers=family)
    return Structure(family.prepare(rows.columns)).shaped(rows)

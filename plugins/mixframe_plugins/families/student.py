"""Student-t components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixframe.api import Array, Fixed, Params, Positive, Real, check_number
from mixframe.api.toolkit import MStep
from mixframe_plugins.families.elliptical import Elliptical

FIRST_DOF = 12.0


@dataclass(frozen=True)
class StudentT(Elliptical):
    """The multivariate t, whose tails fall as a power. It has `Gaussian`'s options, which apply to its scale matrix.

    dof: the degrees of freedom; None fits them for each component, between `least_dof` and 1,000.
    least_dof: above 2, every component has a variance.
    """

    name = "student"
    dof: float | None = None
    least_dof: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("least_dof", self.least_dof, 1, FIRST_DOF)
        if self.dof is not None:
            check_number("dof", self.dof, 0.1, 1e6)

    def offers(self, method: Any) -> bool:
        # The closed form for noise climbs a bound, which is too loose for very heavy tails.
        return super().offers(method) and not (method is MStep.blurred and self.dof is not None and self.dof < 4)

    @property
    def tails(self) -> tuple[Real, float]:
        return (Positive(), FIRST_DOF) if self.dof is None else (Fixed(), self.dof)

    @property
    def _least_dof(self) -> float:
        return self.least_dof if self.dof is None else 0.0

    def from_known(self, **values: Array) -> Params:
        if self.dof is not None and "means" in values and len(values) > 1:  # a whole model, not one value to hold
            values.setdefault("dofs", np.full(np.shape(values["means"])[:1], self.dof))
        return super().from_known(**values)

    def check(self, params: Params) -> None:
        if not (params["dofs"] >= 0.1).all():
            raise ValueError(f"The student family's dofs must be at least 0.1; got {params['dofs'].min()}.")
        if self.dof is not None and (params["dofs"] != self.dof).any():
            raise ValueError(f"The dofs {params['dofs']} disagree with the family's dof={self.dof}. Leave one out.")

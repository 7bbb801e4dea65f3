"""Student-t components."""

from dataclasses import dataclass

from mixframe.api import Fixed, Params, Positive, Real, check_number
from mixframe_plugins.families.elliptical import Elliptical

FIRST_DOF = 12.0


@dataclass(frozen=True)
class StudentT(Elliptical):
    """The multivariate t, whose tails fall as a power. It has `Gaussian`'s options, which apply to its scale matrix.

    dof: the degrees of freedom; None fits them for each component, between 1 and 1,000.
    """

    name = "student"
    dof: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dof is not None:
            check_number("dof", self.dof, 0.1, 1e6)

    @property
    def tails(self) -> tuple[Real, float]:
        return (Positive(), FIRST_DOF) if self.dof is None else (Fixed(), self.dof)

    def check(self, params: Params) -> None:
        if not (params["dofs"] >= 0.1).all():
            raise ValueError(f"The student family's dofs must be at least 0.1; got {params['dofs'].min()}.")

"""The forms of covariance and the tails that the "auto" family tries on real columns, and when."""

import math

from mixframe.api import Family
from mixframe.api.toolkit import PARAMETER_COST
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.student import StudentT

USUAL = Gaussian()
OBVIOUS = math.log(1 + 6**2 / 4) / 2 - math.log(2)  # nats a row gained by splitting two groups six deviations apart
STRAY_ROWS = 100  # a fresh row lies beyond all of m rows once in m + 1 times: with fewer, the unseen tail matters
MANY = 16  # once a search has found this many full components, a second with diagonal ones is not worth its time
LEAST_DOF = 4.0  # so that every component has a covariance, and a sample of draws shows it


def alternative_forms(total: float, count: int, d: int) -> list[list[Family]]:
    """Groups for `Structure.rivals`, where `total` rows of d real columns have been given `count` full Gaussians.

    Other covariances are tried if splitting two obvious groups could not pay for one more full component. Spheres are
    not among them, since they depend on the units.
    """
    size, parameters = total / count, (d + 1) * (d + 2) / 2
    if d == 1 or size * OBVIOUS >= PARAMETER_COST * parameters:
        return [[USUAL, _student(USUAL)]] if size < STRAY_ROWS else []
    firm = d + 1.0  # pseudo-rows: this prior puts a covariance between a component's own and a tied one
    tied, diagonal = Gaussian("tied"), Gaussian("diag")
    # With fewer rows than columns the prior knows no correlations, and dense matrices are slow.
    dense = [USUAL] + [Gaussian(prior=firm)] * (total > d) + [tied] * (count > 1)
    sparse: list[Family] = [diagonal, Gaussian("diag", firm), tied, _student(diagonal), _student(tied)]
    first: list[Family] = [*dense, *map(_student, dense)]
    return [first, sparse] if count < MANY else [first]


def _student(gaussian: Gaussian) -> StudentT:
    return StudentT(gaussian.covariance, gaussian.prior, least_dof=LEAST_DOF)

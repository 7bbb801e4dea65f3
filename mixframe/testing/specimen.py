"""Components of a family under test, and what can be known of them from `log_density` alone."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Mask, Params
from mixframe.distributions.block import Block
from mixframe.distributions.gradients import Differences
from mixframe.errors import BREAKDOWNS
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.learning import Priors
from mixframe.family.queries import Queries
from mixframe.fit.starts.shares import block_from_shares
from mixframe.integration import estimate
from mixframe.integration.contract import Target
from mixframe.integration.modes import Modes
from mixframe.testing.assertions import require, require_repeated
from mixframe.testing.tables import GROUPS, prepared_for, row_weights, rows_of, seeded, types_of

LEAST_ERROR = 0.003  # allows for a mode that is too light to be searched for
GOOD_ERROR = 0.02  # a cloud with a larger error gets more points
SIZES = 2**15, 2**16, 2**17, 2**18
BATCH, BATCHES = 2**12, 8  # which measure the error


class Cloud(NamedTuple):
    """A component as weighted points: its mass, the points and their weights, which sum to one.

    `error` bounds the error of a probability that is computed from them.
    """

    mass: float
    points: Array
    weights: Array
    error: float


@dataclass(frozen=True, eq=False)
class Specimen:
    """A block, the rows X with weights w that it was started on, and its components' weighted responsibilities R."""

    block: Block
    X: Array
    w: Array
    R: Array

    @classmethod
    def started(cls, family: Family, X: Array) -> Self:
        """Each component is responsible for an interval of the first column, and slightly for the other rows."""
        n, d = X.shape
        count = GROUPS + (d == GROUPS)  # so that an array with swapped axes has the wrong shape
        w, labels = row_weights(n), X[:, 0].argsort().argsort() * count // n
        R = frozen(w[:, None] * (np.eye(count)[labels] + 1e-3) / (1 + count * 1e-3))
        family = prepared_for(family, rows_of(family, X, w))
        block = block_from_shares(family, X, R, seeded()).checked()
        for name, again in family.init(X, R, seeded()).items():
            require_repeated(f"init's {name}", block.params[name], again)
        return cls(replace(block, family=Priors(family).anchored(block.params, R.sum(axis=0) / R.sum())), X, w, R)

    def nudged(self) -> Self:
        """Away from the start, where gradients may vanish and an M-step has nothing to do."""
        block, size = self.block, self.block.coordinates.size
        move = self.scales * seeded().standard_normal(size) * np.sqrt(0.25 * block.count / (size + 1))
        for length in (1, 0.1, 0):
            moved = block.moved_to(block.coordinates.point + length * move)
            try:
                if (self.R[moved.checked().raw_log_density(self.X) == -np.inf] < 0.1).all():
                    break
            except BREAKDOWNS:  # the family's own `check` rules the move out
                continue
        values = moved.raw_log_density(self.X)
        require((values > -np.inf).any(axis=0).all(), "a component has no density at any row. Give X that suits it.")
        near = values > values.max(axis=0) - 30 - 2 * block.d  # a row deep in a thin tail would outweigh all others
        return replace(self, block=moved, R=frozen(self.R * near))

    @property
    def family(self) -> Any:
        """Untyped, since the checks call the methods that it offers."""
        return self.block.family

    @functools.cached_property
    def whole(self) -> Mask:
        """Which columns are discrete."""
        return np.array([kind != "real" for kind in types_of(self.family, self.block.d)])

    def rounded(self, X: Array) -> Array:
        return np.where(self.whole, np.rint(X), X)

    @property
    def params(self) -> Params:
        return self.block.params

    @property
    def weights(self) -> Array:
        """Unequal weights for the components."""
        ranks = np.arange(2, 2 + self.block.count)
        return frozen(ranks / ranks.sum())

    @functools.cached_property
    def scales(self) -> Array:
        """For each free coordinate, a step that changes the log-density by about one or less."""
        curvature = Differences(self.block, self.X, self.R).curvature(np.ones(self.block.count))
        return np.asarray(np.minimum(curvature**-0.5, 1 + abs(self.block.coordinates.point)))

    def directions(self) -> Iterator[tuple[str, Array]]:
        """Two random steps in the free coordinates of each parameter that can be learned."""
        rng, concatenate = seeded(), self.block.coordinates.concatenate
        for name in [name for name, kind in self.block.kinds.items() if kind.size] * 2:
            own = concatenate({key: np.full(value.shape, key == name) for key, value in self.params.items()})
            yield name, own * self.scales * rng.standard_normal(len(own))

    def expected_log_density(self, block: Block, R: Array | None = None) -> float:
        """sum(R * log_density), which an M-step maximises."""
        R = self.R if R is None else R
        return float(np.vdot(R, np.where(R != 0, block.raw_log_density(self.X), 0)))

    def with_missingness(self) -> Array:
        """The rows, with one cell missing in every fifth, but not in a factor that takes no missing cells."""
        X, rows = self.X.copy(), np.arange(0, len(self.X), 5)
        X[rows, rows // 5 % X.shape[1]] = np.nan
        for factor, columns in self.block.factors:
            if not Queries(factor.family).takes_holes:
                X[:, columns] = self.X[:, columns]
        return frozen(X)

    def _rough_target(self, k: int) -> Target:
        """Component k, as a density that is flat across each whole number's cell.

        Its frame comes from the rows, since the family's own frame and moments are under test.
        """
        component, boxes = self.block.component(k), self.family.support(self.params)
        box = None if boxes is None else boxes[k] + self.whole * np.array([[-0.5], [0.5]])
        centre, covariance = estimate.moments(self.X, self.R[:, k] / self.R[:, k].sum())
        scale = np.linalg.cholesky(covariance) + np.diag(self.whole) / 4

        def log_density(X: Array) -> Array:
            values = component(self.rounded(X))  # An angle's density repeats beyond the box.
            return values if box is None else np.where(((box[0] > X) | (box[1] < X)).any(axis=1), -np.inf, values)

        return Target(log_density, centre, scale, box, discrete=bool(self.whole.all()))

    @functools.cached_property
    def modes(self) -> list[Modes]:
        targets = map(self._rough_target, range(self.block.count))
        return [Modes((estimate.focus(target, seeded()),)).completed(None) for target in targets]

    @functools.cached_property
    def targets(self) -> list[Target]:
        """With one frame around all of a component's modes, and a discrete one's window as its box."""
        targets = []
        for modes in self.modes:
            target = modes.frames[0]
            if target.discrete:
                target = replace(target, box=modes.summed.window if modes.summed else modes.window)
            elif len(modes.frames) > 1:
                centre, covariance = modes.moments()
                target = replace(target, centre=centre, scale=np.linalg.cholesky(covariance), skew=None)
            targets.append(target)
        return targets

    @functools.cached_property
    def clouds(self) -> list[Cloud]:
        clouds = []
        for k, modes in enumerate(self.modes):
            size, error = _size_and_error(modes)
            points, terms = modes.weighted_points(size, seeded())
            require(
                terms.max() > -np.inf and (modes.summed or estimate.effective_size(estimate.normalised(terms)) > 300),
                f"the mass of component {k} cannot be found near the rows that it owns. Is it finite? "
                "If its tails are very heavy, give X on which they are lighter.",
            )
            mass = float(np.exp(log_sum_exp(terms)))
            clouds.append(Cloud(mass, self.rounded(points), estimate.normalised(terms), LEAST_ERROR + error))
        return clouds

    @functools.cached_property
    def _bulks(self) -> list[list[Array]]:
        """For each component and column, the first and the last decile."""
        return [[quantiles(x, cloud.weights, [0.1, 0.9]) for x in cloud.points.T] for cloud in self.clouds]

    def typical(self, k: int) -> Labels:
        """Three of the rows for which component k is responsible."""
        own = np.flatnonzero(self.R[:, k] > 0.1)
        return own[[0, len(own) // 2, -1]]

    def line(self, k: int, row: Array, j: int) -> Cloud:
        """Component k along column j, with the row's other cells held. Its mass is the density of those."""
        target = self.targets[k]
        centre, spread, ends = target.centre[j], np.linalg.norm(target.scale[j]), np.array([-14, 14])
        if not self.whole[j]:  # a heavy tail makes the moments, and so the frame, far too wide
            low, high = self._bulks[k][j]
            centre, spread = ((low + high) / 2, high - low) if high - low < spread else (centre, spread)
        if target.box is not None:
            ends = np.clip(np.arcsinh((target.box[:, j] - centre) / spread), *ends)
        edges = centre + spread * np.sinh(np.linspace(ends[0], ends[1], 24001))
        if self.whole[j]:
            edges = np.unique(np.r_[np.floor(edges[0]) - 1, np.floor(edges), np.ceil(edges[-1])]) + 0.5
        points = np.tile(row, (len(edges) - 1, 1))
        points[:, j] = (edges[1:] + edges[:-1]) / 2
        terms = target.log_density(points) + np.log(np.diff(edges))
        return Cloud(float(np.exp(log_sum_exp(terms))), self.rounded(points), estimate.normalised(terms), 0.002)


Checks: TypeAlias = list[tuple[Callable[..., Any], Callable[[Specimen], None]]]  # optional methods, and their checks


def _size_and_error(modes: Modes) -> tuple[int, float]:
    """How many points a cloud needs, and then four standard errors of a share of its mass.

    Sobol points are far better than random ones on a smooth density, and hardly better on one with many steps, so no
    formula gives their error. It is measured between independent batches: in the whole mass, and in that below the
    centre of each column. One larger set does at least as well as the average of as many points in batches.
    """
    if modes.summed:
        return SIZES[0], modes.summed.lost
    rng, centre = seeded(1), modes.frames[0].centre
    batches = [modes.weighted_points(BATCH, rng) for _ in range(BATCHES)]
    top = max(-1e300, *(terms.max() for _, terms in batches))
    masses = np.array([np.exp(terms - top) @ np.c_[np.ones(len(X)), centre > X] for X, terms in batches])
    error = 4 * masses.std(axis=0, ddof=1).max() / (masses[:, 0].mean() or 1)
    size = next((size for size in SIZES if error * np.sqrt(BATCH / size) < GOOD_ERROR), SIZES[-1])
    return size, float(error * np.sqrt(BATCH / size))


def quantiles(values: Array, weights: Array, levels: ArrayLike) -> Array:
    return np.asarray(np.quantile(values, np.asarray(levels, float), weights=weights, method="inverted_cdf"))

"""What the gamma, beta and von Mises families share: independent columns, each with two sufficient statistics."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from mixframe.api import Array, Columns, Family, Labels, Params, Problem, Rng, Rows, check_number
from mixframe.api.toolkit import OPEN, column_label

LEAST_DISPERSION = 1e-10  # keeps a concentration finite on tied rows, even without a prior
LEAST_SPREAD = 0.5  # in steps of a rounded column: a component this wide gains nothing by sitting on one value
EMPTY = 1e-12  # rows
NEWTON_STEPS = 40  # at most; five usually do


@dataclass(frozen=True)
class Exponential(Family):
    """A cell's log-density is natural parameters times its `_sufficient` statistics, plus a constant.

    Each component has a concentration c in each column, whose inverse is like a variance. The prior is that of
    `prior` pseudo-rows at the component's own centre: (log c - c / anchor) / 2 each, where the anchor is a typical c.
    """

    bounded = True
    rounding = False
    takes_warps = False
    limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # a cell lies strictly between them
    concentration_terms: ClassVar[tuple[str, ...]]  # the parameters whose sum is the concentration
    remedy: ClassVar[str] = ""  # for a value on a limit

    prior: float = field(default=1.0, kw_only=True)
    columns: Columns | None = field(default=None, compare=False, repr=False, kw_only=True)
    anchor: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_number("prior", self.prior)

    @abstractmethod
    def _sufficient(self, X: Array) -> tuple[Array, Array]:
        """Of cells within the limits."""

    @abstractmethod
    def _natural(self, params: Params) -> tuple[Array, Array, Array]:
        """The constant, and the coefficient of each statistic, all (K, d)."""

    @abstractmethod
    def _solve(self, first: Array, second: Array, share: Array, anchor: Array, spread: Array) -> Params:
        """The M-step from the statistics' means, with `share` pseudo-rows a row, and no narrower than `spread`."""

    @abstractmethod
    def _concentration_at(self, means: Array, spread: Array) -> Array:
        """About that of a component with this mean and standard deviation."""

    # The table

    def prepare(self, columns: Columns) -> Self:
        return replace(self, columns=columns, anchor=None)

    def objections(self, problem: Problem) -> Iterator[str]:
        columns, (low, high) = problem.rows.columns, self.limits
        for j, column in enumerate(columns.schema):
            where, ends = column_label(j, problem.rows.names), (columns.low[j], columns.high[j])
            is_outside = ends[0] <= low or ends[1] >= high
            if column.step and columns.schema.is_encoded and (is_outside or low != 0 or high < np.inf):
                # Only positive numbers keep their meaning when they are counted in steps.
                yield f'The {self.label} family needs {where} as it is, not in whole steps. Make it "real" in `types`.'
            elif is_outside:
                remedy = (
                    "Mend or rescale it, or use another family." if ends[0] < low or ends[1] > high else self.remedy
                )
                yield (
                    f"The {self.label} family takes numbers strictly between {low:g} and {high:g}, and {where} runs "
                    f"from {ends[0]:g} to {ends[1]:g}. {remedy}"
                )
            elif column.bounds and (column.bounds[0] > max(low, -OPEN) or column.bounds[1] < min(high, OPEN)):
                yield f"The {self.label} family has its own range, and takes no bounds on {where}. Leave them out."

    # Scores and queries

    def _features(self, X: Array) -> Array:
        """Ones, and each statistic, side by side, (n, 3 d). A cell that is missing or outside the limits has zeros."""
        inside = (self.limits[0] < X) & (self.limits[1] > X)
        return np.hstack([inside, *(each * inside for each in self._sufficient(np.where(inside, X, 0.5)))])

    def log_density(self, params: Params, X: Array) -> Array:
        values = self._features(X) @ np.hstack(self._natural(params)).T
        values[((self.limits[0] >= X) | (self.limits[1] <= X)).any(axis=1)] = -np.inf
        return values

    def support(self, params: Params) -> Array:
        return np.asarray(np.array(self.limits)[:, None] + np.zeros_like(self._concentrations(params))[:, None])

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        return replace(self, columns=None, anchor=None), {name: value[..., columns] for name, value in params.items()}

    # Learning

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        columns = self.columns or Rows(X).columns
        anchor = 1 + abs(self._concentration_at(columns.centre, columns.spread / R.shape[1]))
        sums = (R + 1e-9).T @ self._features(X)  # a component that owns no cell of a column starts on all of them
        return replace(self, columns=columns, anchor=anchor, prior=self.prior or 1.0)._maximum(sums)

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return R.T @ self._features(X)

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        is_seen, new = np.hsplit(statistics, 3)[0] > EMPTY, self._maximum(statistics)
        return {**params, **{name: np.where(is_seen, value, params[name]) for name, value in new.items()}}

    def _maximum(self, statistics: Array) -> Params:
        """A column in which a component has no rows gets valid parameters, from a stand-in."""
        is_seen = np.hsplit(statistics, 3)[0] > EMPTY
        stand_in = self._features(np.full(is_seen.shape, 0.5))
        rows, first, second = np.hsplit(np.where(np.tile(is_seen, 3), statistics, stand_in), 3)
        prior, anchor = (0.0, np.ones(1)) if self.anchor is None else (self.prior, self.anchor)
        return self._solve(first / rows, second / rows, prior / rows, anchor, self._least_spread)

    @property
    def _least_spread(self) -> Array:
        return LEAST_SPREAD * self.columns.interval if self.columns and self.prior else np.zeros(1)

    def _concentrations(self, params: Params) -> Array:
        return np.asarray(sum(params[name] for name in self.concentration_terms))

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        """The geometric mean, so that one very wide or very narrow component does not set it for the others."""
        return replace(self, anchor=np.exp(np.average(np.log1p(self._concentrations(params)), 0, weights + 1e-300)))

    def log_prior(self, params: Params) -> tuple[float, Params]:
        gradient = {name: np.zeros(value.shape) for name, value in params.items()}
        if self.anchor is None:
            return 0.0, gradient
        ratios = self._concentrations(params) / self.anchor
        slope = self.prior / 2 * (1 / ratios - 1) / self.anchor
        value = self.prior / 2 * float((np.log(ratios) - ratios + 1).sum())
        return value, gradient | dict.fromkeys(self.concentration_terms, slope)

    @property
    def weight_prior(self) -> float:
        return min(self.prior, 1.0)

    def fewest_rows(self, d: int) -> int:
        return 2


def newton(point: Array, step: Callable[[Array], Array]) -> Array:
    """Positive numbers after Newton's steps. None may fall below a quarter in one step, so all stay positive."""
    for _ in range(NEWTON_STEPS):
        point, before = np.maximum(point + step(point), point / 4), point
        if (abs(point - before) < 1e-6 * point).all():  # the error is about the square of the last step
            break
    return point


def ratio(top: Array, bottom: Array) -> Array:
    """Infinite where the bottom is zero."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(top / bottom)


def diagonal(variances: Array) -> Array:
    """Covariances (K, d, d) of independent columns."""
    return np.asarray(variances[:, None] * np.eye(variances.shape[1]))

"""A flat density on a box, to catch outliers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe.api import Array, Columns, Family, Fixed, Labels, Laws, Mask, Params, Real, Rng, Rows, check_number


@dataclass(frozen=True)
class Uniform(Family):
    """Uniform from `low` to `high`: numbers, or one for each column. By default the box just covers the table."""

    name = "uniform"
    bounded = True
    rounding = False  # it learns nothing from where the rows lie
    low: float | Sequence[float] | None = None
    high: float | Sequence[float] | None = None
    columns: Columns | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if (edge := getattr(self, name)) is not None:
                edges = tuple(check_number(name, value, -np.inf) for value in np.ravel(edge).tolist())
                object.__setattr__(self, name, edges if np.ndim(edge) else edges[0])

    def parameters(self, d: int) -> dict[str, Real]:
        return {"low": Fixed((d,)), "high": Fixed((d,))}

    def prepare(self, columns: Columns) -> Self:
        return replace(self, columns=columns)

    def check(self, params: Params) -> None:
        if not (params["low"] < params["high"]).all():
            raise ValueError(f"A uniform's low must be below its high; got {params['low'][0]} and {params['high'][0]}.")

    def corners(self, columns: Columns) -> Array:
        """The box for a table, (2, d)."""
        # The extremes of n rows fall short of the true edges by about one gap.
        margin = np.maximum((columns.high - columns.low) / max(columns.total - 1, 1), columns.step / 2)
        corners = np.array([columns.low - margin, columns.high + margin])
        for corner, name, given in zip(corners, ("low", "high"), (self.low, self.high), strict=True):
            if given is not None and np.shape(given) not in [(), corner.shape]:
                raise ValueError(f"A box's {name} must be one number, or one for each of the {len(corner)} columns.")
            corner[:] = corner if given is None else given
        return corners

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        low, high = self.corners(self.columns or Rows(X).columns)
        return {"low": np.tile(low, (R.shape[1], 1)), "high": np.tile(high, (R.shape[1], 1))}

    def support(self, params: Params) -> Array:
        return np.stack([params["low"], params["high"]], axis=1)

    def log_density(self, params: Params, X: Array) -> Array:
        low, high = params["low"], params["high"]
        outside, missing, logs = ((X[:, None] < low) | (X[:, None] > high)).any(axis=2), np.isnan(X), np.log(high - low)
        return np.where(outside, -np.inf, ~missing @ -logs.T if missing.any() else -logs.sum(axis=1))

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        return rng.uniform(params["low"][labels], params["high"][labels])

    def moments(self, params: Params) -> tuple[Array, Array]:
        width = params["high"] - params["low"]
        return params["low"] + width / 2, width[:, None] ** 2 / 12 * np.eye(width.shape[1])

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        return Uniform(), {name: corner[:, columns] for name, corner in params.items()}

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        return _Intervals(params["low"][labels][wanted], (params["high"] - params["low"])[labels][wanted])


class _Intervals(NamedTuple):
    low: Array
    width: Array

    def cdf(self, x: Array) -> Array:
        return np.clip((x - self.low) / self.width, 0, 1)

    def ppf(self, q: Array | float) -> Array:
        return self.low + q * self.width

    def mean(self) -> Array:
        return self.ppf(0.5)

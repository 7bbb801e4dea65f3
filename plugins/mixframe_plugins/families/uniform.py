"""A flat density on a box, to catch outliers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mixframe.api import Array, Columns, Family, Fixed, Labels, Params, Real, Rng, Rows


@dataclass(frozen=True)
class Uniform(Family):
    """Uniform from `low` to `high`: numbers, or one for each column. By default the box just covers the table."""

    name = "uniform"
    low: float | Sequence[float] | None = None
    high: float | Sequence[float] | None = None
    columns: Columns | None = field(default=None, compare=False, repr=False, kw_only=True)

    def parameters(self, d: int) -> dict[str, Real]:
        return {"low": Fixed((d,)), "high": Fixed((d,))}

    def prepare(self, columns: Columns) -> Self:
        return replace(self, columns=columns)

    def check(self, params: Params) -> None:
        if not (params["low"] < params["high"]).all():
            raise ValueError(f"A uniform's low must be below its high; got {params['low'][0]} and {params['high'][0]}.")

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        columns = self.columns or Rows(X).columns
        # The extremes of n rows fall short of the true edges by about one gap.
        margin = np.maximum((columns.high - columns.low) / max(columns.total - 1, 1), columns.step / 2)
        params = {}
        for name, given, edge in [("low", self.low, columns.low - margin), ("high", self.high, columns.high + margin)]:
            if given is not None and np.shape(given) not in [(), edge.shape]:
                raise ValueError(f"A uniform's {name} must be one number, or one for each of the {len(edge)} columns.")
            params[name] = np.full((R.shape[1], len(edge)), edge if given is None else given, dtype=float)
        return params

    def log_density(self, params: Params, X: Array) -> Array:
        low, high = params["low"], params["high"]
        inside = ((X[:, None] >= low) & (X[:, None] <= high)).all(axis=2)
        return np.where(inside, -np.log(high - low).sum(axis=1), -np.inf)

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        return rng.uniform(params["low"][labels], params["high"][labels])

    def moments(self, params: Params) -> tuple[Array, Array]:
        width = params["high"] - params["low"]
        return params["low"] + width / 2, width[:, None] ** 2 / 12 * np.eye(width.shape[1])

"""What the families of counts share. Their columns are independent within a component."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mixframe.api import Array, Columns, Family, Labels, Laws, Mask, Params, Positive, Problem, Real, Rng, Rows
from mixframe.api.fast import CompiledFactor, kernels
from mixframe.api.toolkit import column_label
from mixframe_plugins.families.lookup import START_PRIOR, Lookup


class CountDistributions(NamedTuple):
    """Negative binomial distributions, or Poisson ones if there are no dispersions."""

    rates: Array
    dispersions: Array | None

    def mean(self) -> Array:
        return self.rates

    def variance(self) -> Array:
        return self.rates if self.dispersions is None else self.rates * (1 + self.dispersions * self.rates)

    def cdf(self, x: Array) -> Array:
        from scipy import special

        whole = np.floor(np.clip(x, 0, 2**53))
        if self.dispersions is None:
            return np.where(x < 0, 0, special.pdtr(whole, self.rates))
        excess = self.dispersions * self.rates
        return np.where(x < 0, 0, special.betaincc(whole + 1, 1 / self.dispersions, excess / (1 + excess)))

    def ppf(self, q: Array | float) -> Array:
        """By bisection, between Cantelli's bounds."""
        levels = np.broadcast_to(q, self.rates.shape)
        deviations, odds = np.sqrt(self.variance()), np.sqrt(np.maximum(levels, 1e-300) / np.maximum(1 - levels, 1e-17))
        low = np.floor(np.maximum(self.rates - deviations / odds, 0))
        high = np.minimum(np.ceil(self.rates + deviations * odds), 2**52)
        while len(at := np.flatnonzero(low < high)):
            middle = np.floor((low[at] + high[at]) / 2)
            some = CountDistributions(self.rates[at], None if self.dispersions is None else self.dispersions[at])
            reached = some.cdf(middle) >= levels[at]
            low[at], high[at] = np.where(reached, low[at], middle + 1), np.where(reached, middle, high[at])
        return np.asarray(high)


@dataclass(frozen=True)
class Counts(Lookup):
    """Components are negative binomial if their parameters include `dispersions`, and otherwise Poisson."""

    types = ("integer",)
    names: ClassVar[tuple[str, ...]]  # of the parameters
    centres: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    def parameters(self, d: int) -> dict[str, Real]:
        return dict.fromkeys(self.names, Positive((d,)))

    def prepare(self, columns: Columns) -> Self:
        return replace(self, centres=np.maximum(columns.centre, 1 / (columns.total + 1)))

    def objections(self, problem: Problem) -> Iterator[str]:
        columns = problem.rows.columns
        for j in np.flatnonzero(columns.low < 0)[:1].tolist():
            yield (
                f"The {self.label} family takes counts, and {column_label(j, problem.rows.names)} goes down to "
                f"{columns.low[j]:g}. Shift the column, or use a family for real numbers."
            )

    def _prior(self, d: int) -> tuple[Array, float]:
        """Where the rates' prior peaks, and its strength. Without a table there is none."""
        return (np.ones(d), 0) if self.centres is None else (self.centres, self.prior)

    def _counts(self, params: Params) -> kernels.Counts:
        return kernels.Counts(params["rates"], params.get("dispersions"), *self._prior(params["rates"].shape[1]))

    def _named(self, values: Array) -> Params:
        return dict(zip(self.names, values, strict=False))

    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor:
        shape = params["rates"].shape
        return CompiledFactor(self._counts(params), lambda point, _: self._named(np.exp(point).reshape(-1, *shape)))

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        if self.centres is None:
            return self.prepare(Rows(X).columns).init(X, R, rng)
        params = {"rates": np.tile(self.centres, (R.shape[1], 1))}
        start = kernels.Counts(params["rates"], None, self.centres, max(self.prior, START_PRIOR))
        return self._named(start.update(self.statistics(params, X, R)))

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        rates = held["rates"].astype(float) if "rates" in held else None
        return self._named(self._counts(params).update(np.ascontiguousarray(statistics), rates))

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        rates = params["rates"]
        rows, total, *rises = np.moveaxis(self.statistics(params, X, R).reshape(*rates.shape, -1), 2, 0)
        by_rates = (total - rows * rates) / CountDistributions(rates, params.get("dispersions")).variance()
        if not rises:
            return {"rates": by_rates}
        dispersions = params["dispersions"]
        by_shapes = rises[0] - rows * np.log1p(dispersions * rates) - by_rates * rates * dispersions
        return {"rates": by_rates, "dispersions": -by_shapes / dispersions**2}

    def log_prior(self, params: Params) -> tuple[float, Params]:
        centres, prior = self._prior(params["rates"].shape[1])
        gradient = {"rates": prior / np.maximum(centres, 1) * (centres / params["rates"] - 1)}
        if "dispersions" in params:
            gradient["dispersions"] = prior * (1 / params["dispersions"] - 2 / (1 + params["dispersions"]))
        return self._counts(params).log_prior(), gradient

    def curvature(self, params: Params, counts: Array) -> Params:
        excess = params["rates"] * params.get("dispersions", 0)
        found = [params["rates"] / (1 + excess), (excess / (1 + excess)) ** 2 / 2]
        return self._named(1 + counts[:, None] * np.array(found))

    def moments(self, params: Params) -> tuple[Array, Array]:
        distributions = CountDistributions(params["rates"], params.get("dispersions"))
        return distributions.rates, distributions.variance()[:, None] * np.eye(distributions.rates.shape[1])

    def frame(self, params: Params) -> tuple[Array, Array]:
        means, covariances = self.moments(params)
        return means, np.sqrt(covariances + np.eye(means.shape[1]) / 12)  # a count is a cell wide

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        rates = params["rates"][labels]
        if "dispersions" in params:
            rates = rng.gamma(1 / params["dispersions"][labels], rates * params["dispersions"][labels])
        return rng.poisson(np.minimum(rates, 2**51)).astype(float)

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        return replace(self, centres=None), {name: value[:, columns] for name, value in params.items()}

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        rows, columns = np.divmod(np.flatnonzero(wanted), X.shape[1])
        own = {name: value[labels[rows], columns] for name, value in params.items()}
        return CountDistributions(own["rates"], own.get("dispersions"))

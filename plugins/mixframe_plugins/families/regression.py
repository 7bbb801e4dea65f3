"""Components that are linear, Poisson or logistic regressions."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from mixframe.api import (
    Array,
    Columns,
    Family,
    Labels,
    Mask,
    Params,
    Positive,
    Problem,
    Real,
    Rng,
    check_choice,
    check_number,
)
from mixframe.api.fast import Sweep, kernels
from mixframe.api.toolkit import Roles
from mixframe_plugins.families.elliptical_math import pooled

Key = str | int

RESPONSES = ("gaussian", "poisson", "binomial")
LINK_DEVIATION = 5.0  # of the normal prior on each coefficient of a count's regression
SHARPEST = 1e-8  # the least deviation, as a share of the response's spread; a sum of squares resolves no less
TERM_VARIANCE = 0.25  # of a number that is divided by two deviations, and the most of a dummy
FIRST_STEPS = 8  # the damped Newton steps of a count's start
MOST_RATE = 1e18  # that NumPy's Poisson generator takes


def _key(option: str, value: Any) -> Key:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    raise ValueError(f"{option} must give a column by its name or index; got {value!r}.")


def _keys(option: str, values: Any) -> tuple[Key, ...]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    keys = tuple(_key(option, value) for value in (values if is_list else [values]))
    if len(set(keys)) < len(keys):
        raise ValueError(f"{option} must give each column once; got {list(keys)}.")
    return keys


def _logistic(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _prepared(default: Any) -> Any:
    return field(default=default, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Regression(Family):
    """A regression of one column on others, with an intercept and slopes for each component.

    Columns are given by name or index.

    y: the response.
    on: the inputs, on which each component has slopes of its own.
    response: "gaussian", with a residual deviation for each component; "poisson", with a log link; or "binomial",
        with a logit link.
    shared: inputs whose slopes are common to all the components, whether or not they are also in `on`.
    trials: for a binomial response that counts successes, the number of trials. Without it y has two levels.
    exposure: for a Poisson response, the time or size to which its mean is proportional.
    prior: the strength of a weak prior; 0 for maximum likelihood. A Gaussian's variance gets this many rows at the
        components' pooled variance, and stays above that of rounding. For the others, 1 is a normal prior of deviation
        5 on each standardised slope, and on each intercept's distance from that of the whole table.
    """

    name = "regression"
    types = ("real", "integer", "category")
    takes_holes = True
    takes_warps = False
    rounding = False  # the least deviation allows for it

    y: Key = None  # type: ignore[assignment]
    on: tuple[Key, ...] = ()
    response: str = "gaussian"
    shared: tuple[Key, ...] = ()
    trials: Key | None = None
    exposure: Key | None = None
    prior: float = 1.0
    is_shared: tuple[bool, ...] = _prepared(())  # for each coefficient, from the intercept on
    reach: tuple[float, ...] = _prepared(())  # a bound on the size of each coefficient's term
    has_sides: bool = _prepared(False)
    centre: float = _prepared(0.0)  # the intercept of the whole table
    spread: float = _prepared(1.0)  # of the response
    mean_size: float = _prepared(1.0)
    floor: float = _prepared(0.0)  # the least deviation
    anchor: float | None = _prepared(None)  # the variance of the prior's rows

    def __post_init__(self) -> None:
        if self.y is None:
            raise ValueError('A regression needs its columns, as in Regression("price", on=["area", "age"]).')
        check_choice("response", self.response, RESPONSES)
        check_number("prior", self.prior)
        vars(self).update(y=_key("y", self.y), on=_keys("on", self.on), shared=_keys("shared", self.shared))
        for option, response in (("trials", "binomial"), ("exposure", "poisson")):
            if (key := getattr(self, option)) is not None:
                vars(self)[option] = _key(option, key)
                if self.response != response:
                    raise ValueError(f'{option} is an option of response="{response}"; got {self.response!r}.')
        if self.y in (*self.on, *self.shared, *self._sizes):
            raise ValueError(f"The response {self.y!r} cannot explain itself. Give it only as y.")

    @property
    def title(self) -> str:
        return f"{self.response} {self.label}"

    @property
    def _sizes(self) -> tuple[Key, ...]:
        return tuple(key for key in (self.trials, self.exposure) if key is not None)

    @property
    def _is_binary(self) -> bool:
        return self.response == "binomial" and self.trials is None

    def roles(self) -> Roles:
        return Roles((self.y,), tuple(dict.fromkeys(self.on + self.shared)), self._sizes)

    def column_types(self, index: int, name: str | None) -> tuple[str, ...]:
        """Those of the response, which is the only column that it models."""
        return ("real",) if self.response == "gaussian" else ("category",) if self._is_binary else ("integer",)

    def censored(self) -> Self:
        """`prepare` finds the sides by their role."""
        if self.response != "gaussian":
            raise ValueError(f'Only a regression with response="gaussian" can be censored; got {self.response!r}.')
        return type(self)(**self.options())

    def prepare(self, columns: Columns) -> Self:
        schema, first = columns.schema.columns, 1 + len(self._sizes)
        has_sides = self.response == "gaussian" and schema[-1].role == "side"
        terms = slice(first, len(schema) - has_sides)
        sources = [column.source for column in schema[terms]]
        roles = [None, *["size"] * len(self._sizes), *["term"] * len(sources), *["side"] * has_sides]
        if [column.role for column in schema] != roles or set(sources) != set(map(str, self.roles().inputs)):
            raise ValueError(
                "A Regression must be the only family of a Mixture, as in Mixture(Regression(y, on=...)), "
                "and cannot be part of a Product, a list of families or a Density."
            )
        if self._is_binary and (len(schema[0].levels) not in (0, 2) or columns.low[0] < 0 or columns.high[0] > 1):
            raise ValueError(
                f"The binomial response {self.y!r} must have two levels. "
                "If it counts successes, give the column with the number of trials as `trials`."
            )
        mean, spread, size = columns.centre[0], columns.spread[0], columns.centre[1] if self._sizes else 1.0
        interval = max(columns.interval[0], columns.step[0] * columns.rounded[0]) if self.prior else 0
        # A model's file holds the reach, which must not be the value of the farthest row.
        reach = np.ldexp(1.0, np.frexp(np.maximum(-columns.low, columns.high)[terms])[1])
        return replace(
            self,
            is_shared=(False, *(source in list(map(str, self.shared)) for source in sources)),
            reach=(1.0, *reach.tolist()),
            has_sides=has_sides,
            centre=float(self._intercept(mean * columns.total, size * columns.total)),
            spread=float(spread),
            mean_size=float(size),
            floor=float(max(SHARPEST * spread, interval / math.sqrt(12))),
            anchor=None,
        )

    def _intercept(self, total: float, size: float) -> float:
        """The link of a mean, from the sums of the responses and of the sizes. Half an event keeps it finite."""
        if self.response == "gaussian":
            return total / size
        events, rest = max(total, 0) + 0.5, size if self.response == "poisson" else size - total + 0.5
        return math.log(events / rest) if rest > 0 else self.centre  # no rows, or sizes that `objections` refuses

    def _faults(self, y: Array, size: Array) -> list[str]:
        rules = {f"The response {self.y!r} must hold whole numbers from zero": (y < 0) | (y % 1 > 0)}
        if self.exposure is not None:
            rules[f"The exposure {self.exposure!r} must be above zero"] = size <= 0
        if self.trials is not None:
            rules[f"The trials {self.trials!r} must be whole numbers from zero"] = (size < 0) | (size % 1 > 0)
            rules[f"The successes {self.y!r} cannot be more than the trials {self.trials!r}"] = y > size
        return [f"{rule}. Correct or drop the rows that break this." for rule, rows in rules.items() if rows.any()]

    def objections(self, problem: Problem) -> Iterator[str]:
        if self.response != "gaussian":
            yield from dict.fromkeys(problem.rows.sum(lambda X, _: self._faults(X[:, 0], X[:, len(self._sizes)])))

    @functools.cached_property
    def _mask(self) -> Mask:
        if not self.is_shared:
            raise ValueError("A Regression has no parameters until it has seen a table. Fit it with a Mixture.")
        return np.array(self.is_shared, dtype=bool)

    @functools.cached_property
    def _places(self) -> dict[str, Labels]:
        """Where the slopes of each kind, if there are any, lie among the coefficients."""
        places = {"slopes": np.flatnonzero(~self._mask)[1:], "shared_slopes": np.flatnonzero(self._mask)}
        return {name: at for name, at in places.items() if len(at)}

    def parameters(self, d: int) -> dict[str, Real]:
        slopes = {name: Real((len(at),), shared=name == "shared_slopes") for name, at in self._places.items()}
        return {"intercepts": Real(), **slopes} | ({"deviations": Positive()} if self.response == "gaussian" else {})

    def is_fixed(self, d: int) -> bool:
        return False

    def complexity(self, d: int) -> float:
        return self.is_shared.count(False) + (self.response == "gaussian")

    def fewest_rows(self, d: int) -> int:
        """As many as a component has parameters of its own."""
        return int(self.complexity(d))

    @property
    def weight_prior(self) -> float:
        return min(self.prior, 1.0)

    def coefficients(self, params: Params) -> Array:
        table = np.empty((len(params["intercepts"]), len(self.is_shared)))
        table[:, 0] = params["intercepts"]
        for name, at in self._places.items():
            table[:, at] = params[name]
        return table

    def deviations(self, params: Params) -> Array | None:
        return params.get("deviations")

    def _named(self, table: Array, deviations: Array | None, summed: bool = False) -> Params:
        """The inverse of `coefficients`. The derivatives in a shared slope are `summed` over the components."""
        params = {"intercepts": table[:, 0], **{name: table.take(at, axis=1) for name, at in self._places.items()}}
        if (shared := params.get("shared_slopes")) is not None:
            params["shared_slopes"] = shared.sum(axis=0) if summed else shared[0]
        return params if deviations is None else params | {"deviations": deviations}

    def kernel(self, params: Params, weights: Array) -> kernels.Regressions:
        table, deviations = self.coefficients(params), self.deviations(params)
        return kernels.Regressions(self.response, weights, table, deviations, bool(self._sizes), self.has_sides)

    def log_density(self, params: Params, X: Array) -> Array:
        out = np.empty((len(X), len(params["intercepts"])))
        self.kernel(params, np.ones(out.shape[1])).log_joint(X, out)
        return out

    def sweep(self, params: Params, weights: Array) -> Sweep:
        return self.kernel(params, weights).sweep

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return self.kernel(params, np.ones(R.shape[1])).statistics(X, R)

    def _matrices(self, statistics: Array) -> Array:
        return statistics.reshape(len(statistics), len(self.is_shared) + 1, -1)

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        """Exact for least squares, and otherwise to second order."""
        shift = np.tile(np.eye(len(self.is_shared) + 1), (len(statistics), 1, 1))
        shift[:, -1, :-1] = self.coefficients(old) - self.coefficients(new)
        return (shift @ self._matrices(statistics) @ shift.mT).reshape(statistics.shape)

    def _step(self, params: Params, statistics: Array, prior: float) -> tuple[Array, Array]:
        table, mask = self.coefficients(params), self._mask.view(np.uint8)
        if self.response == "gaussian":
            return kernels.regression_step(statistics, table, mask, params["deviations"])
        precision = prior / LINK_DEVIATION**2
        return kernels.regression_step(statistics, table, mask, None, precision, self.centre, np.array(self.reach))

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        table, squares = self._step(params, statistics, self.prior)
        if self.response != "gaussian":
            return self._named(table, None)
        rows = statistics[:, 0]  # those that have a response
        if self.anchor is not None:
            squares, rows = squares + self.prior * self.anchor, rows + self.prior
        variances = np.divide(squares, rows, out=params["deviations"] ** 2, where=rows > 0)
        return self._named(table, np.maximum(np.sqrt(variances), self.floor))

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        """Even without a prior the start has one, since a component may be given no more rows than it can fit."""
        table: Array = np.zeros((R.shape[1], len(self._mask)))
        if self.response != "gaussian":
            totals, sizes = X[:, 0] @ R, X[:, 1] @ R if self._sizes else R.sum(axis=0)
            table[:, 0] = [self._intercept(*pair) for pair in zip(totals, sizes, strict=True)]
            params = self._named(table, None)
            for _ in range(FIRST_STEPS):
                params = self._named(self._step(params, self.statistics(params, X, R), max(self.prior, 1))[0], None)
            return params
        table[:, 0] = self.centre
        params = self._named(table, np.full(len(table), self.spread))
        table, squares = self._step(params, self.statistics(params, X, R), 0)
        spare = np.maximum(R.sum(axis=0) - self.is_shared.count(False), 0)  # the residual degrees of freedom
        typical = (squares.sum() + self.spread**2) / (spare.sum() + 1)
        return self._named(table, np.maximum(np.sqrt((squares + typical) / (spare + 1)), self.floor))

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        if not (self.prior and self.response == "gaussian"):
            return self
        return replace(self, anchor=float(pooled(params["deviations"][:, None], weights, broad)[0]))

    def log_prior(self, params: Params) -> tuple[float, Params]:
        if self.response != "gaussian":
            offsets = {**params, "intercepts": params["intercepts"] - self.centre}
            precision = self.prior / LINK_DEVIATION**2
            value = -precision / 2 * sum(np.vdot(x, x) for x in offsets.values())
            return float(value), {name: -precision * x for name, x in offsets.items()}
        gradient = {name: np.zeros(value.shape) for name, value in params.items()}
        if self.anchor is None:
            return 0.0, gradient
        ratios = self.anchor / params["deviations"] ** 2
        gradient["deviations"] = self.prior * (ratios - 1) / params["deviations"]
        return float(self.prior / 2 * (np.log(ratios) - ratios + 1).sum()), gradient

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        sums, deviations = self._matrices(self.statistics(params, X, R)), self.deviations(params)
        if deviations is None:
            return self._named(sums[:, -1, :-1], None, summed=True)
        last = sums[:, -1] / deviations[:, None] ** 2
        return self._named(last[:, :-1], (last[:, -1] - sums[:, 0, 0]) / deviations, summed=True)

    def _moments(self, params: Params) -> tuple[Array, Array]:
        """The response's mean and variance under each component, at the mean of the inputs."""
        intercepts = params["intercepts"]
        if self.response == "gaussian":
            return intercepts, params["deviations"] ** 2
        means = self.mean_size * self._rates(intercepts)
        return means, means if self.response == "poisson" else means * _logistic(-intercepts)

    def _rates(self, predictors: Array) -> Array:
        """The mean count for one trial, or one unit of exposure."""
        if self.response == "binomial":
            return _logistic(predictors)
        return np.asarray(np.exp(np.minimum(predictors, math.log(MOST_RATE / self.mean_size))))

    def curvature(self, params: Params, counts: Array) -> Params:
        variances, terms = self._moments(params)[1], np.array([1] + [TERM_VARIANCE] * (len(self.is_shared) - 1))
        if self.response == "gaussian":
            return self._named(np.outer(counts / variances, terms), 2 * (counts + self.prior), summed=True)
        return self._named(np.outer(counts * variances, terms) + self.prior / LINK_DEVIATION**2, None, summed=True)

    def frame(self, params: Params) -> tuple[Array, Array]:
        """Only the response has mass. Saying so spares each start the moments of all the columns."""
        (means, variances), d = self._moments(params), len(self.is_shared) + len(self._sizes) + self.has_sides
        centres, scales = np.zeros((len(means), d)), np.tile(np.eye(d), (len(means), 1, 1))
        centres[:, 0], scales[:, 0, 0] = means, np.maximum(np.sqrt(variances), self.floor)
        return centres, scales

    def respond(self, params: Params, X: Array, labels: Labels, rng: Rng) -> Array:
        X, table, first = np.array(X, dtype=float), self.coefficients(params)[labels], 1 + len(self._sizes)
        predictors = table[:, 0] + np.einsum("ij,ij->i", table[:, 1:], X[:, first : X.shape[1] - self.has_sides])
        sizes = X[:, 1] if self._sizes else np.ones(len(X))
        for fault in self._faults(np.zeros(len(X)), sizes):
            raise ValueError(fault)
        if self.response == "gaussian":
            X[:, 0] = rng.normal(predictors, params["deviations"][labels])
        elif self.response == "poisson":
            X[:, 0] = rng.poisson(np.minimum(sizes * self._rates(predictors), MOST_RATE))
        else:
            X[:, 0] = rng.binomial(sizes.astype(np.int64), self._rates(predictors))
        if self.has_sides:
            X[:, -1] = 0
        return X

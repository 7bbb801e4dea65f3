"""Gaussian components for numbers of which some are known only to lie beyond a limit."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mixframe.api import Array, Columns, Family, Labels, Laws, Mask, Params, Problem, Real, Rng, Rows
from mixframe.api.fast import Sweep, kernels
from mixframe.api.toolkit import Priors, Structure, independent, resolve, side_by_side, summary_at
from mixframe_plugins.families import elliptical_math as formulas
from mixframe_plugins.families.gaussian import Gaussian

ORTHANT_COST = 8  # of a row with censored cells, beside a plain one


@dataclass(frozen=True)
class Censored(Family):
    """A Gaussian that reads which cells are censored from the columns whose role is "side".

    A row's likelihood is the density of its exact cells, times the probability, given those, that the others lie
    beyond their limits. That is nearly exact for up to five censored cells in a row, and for any number under a
    diagonal covariance. For more it is simulated on a fixed lattice, and in the tails it is expectation propagation's.

    numbers: the Gaussian, of any covariance form. The parameters are its own, over the columns that are not sides.
    sides: the place of each side and of its source, which `prepare` finds. A marginal may have lost a source: -1.
    """

    name = "censored"
    takes_holes = True
    numbers: Gaussian = field(default_factory=Gaussian)
    sides: tuple[tuple[int, int], ...] = ()

    def __post_init__(self) -> None:
        numbers = resolve("family", self.numbers)
        if not (isinstance(numbers, Gaussian) and numbers.offers(Family.statistics)):
            raise ValueError(f'Only Gaussian numbers can be censored; got {numbers.label}. Use "gaussian".')
        vars(self).update(numbers=numbers, rounding=numbers.rounding)

    @property
    def title(self) -> str:
        return f"censored {self.numbers.title}"

    def censored(self) -> Self:
        return self

    def with_options(self, **options: Any) -> Self:
        """Options that are not its own are the Gaussian's."""
        family = replace(self, **{name: options.pop(name) for name in self.options() if name in options})
        return replace(family, numbers=family.numbers.with_options(**options))

    def without_prior(self) -> Self:
        return self.with_options(numbers=Priors(self.numbers).without_prior())

    # The table

    def _layout(self, d: int) -> tuple[Labels, Labels]:
        """The columns that are not sides, and the side of each, or -1."""
        sides, owners = dict(self.sides), {source: side for side, source in self.sides}
        values = [j for j in range(d) if j not in sides]
        return np.array(values, np.intp), np.array([owners.get(j, -1) for j in values], np.intp)

    def _groups(self, params: Params) -> list[Labels]:
        """The columns that are not sides, and those that are."""
        values = self._layout(params["means"].shape[1] + len(self.sides))[0]
        return [values, np.array([side for side, _ in self.sides], np.intp)]

    def _split(self, X: Array) -> tuple[Array, Array]:
        """The values, and the side of each: -1, 0 or 1."""
        values, sides = self._layout(X.shape[1])
        cells, signs = X[:, values], X[:, sides]
        return cells, np.where((sides >= 0) & ~np.isnan(cells + signs), np.sign(signs), 0)

    def _rows(self, X: Array) -> kernels.CensoredRows:
        return kernels.CensoredRows(np.asarray(X, dtype=float), *self._layout(X.shape[1]))

    def _pass(self, params: Params, rows: kernels.CensoredRows) -> kernels.CensoredPass:
        factors = self.numbers.form.expand(params)
        return kernels.CensoredPass(rows, params["means"], factors @ factors.mT if factors.ndim == 3 else factors**2)

    def prepare(self, columns: Columns) -> Self:
        places = {column.name: j for j, column in enumerate(columns.schema) if column.role != "side"}
        sources = {j: column.source for j, column in enumerate(columns.schema) if column.role == "side"}
        for source in sources.values():
            if source is None or source not in places:
                raise ValueError(f"The censored column {source!r} must be a real column of the factor with its side.")
        family = replace(self, sides=tuple((j, places[source]) for j, source in sources.items()))
        return replace(family, numbers=self.numbers.prepare(columns.take(family._layout(len(columns.schema))[0])))

    def shaped(self, rows: Rows) -> Self:
        """Only exact cells show how a column was rounded: the ties at a limit do not."""
        values = summary_at(rows, self._layout(rows.d)[0])
        (X, w), scales = rows.summary.weighted(), formulas.Scales.of(values.columns)
        cells, signs = self._split(X)
        if signs.any():
            exact = np.where(signs == 0, cells, np.nan)
            has_exact = ~np.isnan(exact).all(axis=0)
            own = Rows(np.where(has_exact, exact, cells), w, values.schema).columns
            scales = scales._replace(interval=np.minimum(scales.interval, own.interval) * has_exact)
        return replace(self, numbers=replace(self.numbers, columns=scales).shaped(values))

    def objections(self, problem: Problem) -> Iterator[str]:
        rows = summary_at(problem.rows, self._layout(problem.rows.d)[0])
        parts = tuple(part._replace(family=self.numbers) for part in problem.parts if part.family is self)
        return self.numbers.objections(replace(problem, rows=rows, parts=parts))

    # Parameters

    def parameters(self, d: int) -> dict[str, Real]:
        return self.numbers.parameters(d - len(self.sides))

    def from_known(self, **values: Array) -> Params:
        return self.numbers.from_known(**values)

    def known_names(self, d: int) -> list[str]:
        return self.numbers.known_names(d - len(self.sides))

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        """Censored cells are scattered beyond their limits: a component that starts as a spike there stays one."""
        cells, signs = self._split(X)
        spread = (self.numbers.columns or Rows(cells).columns).spread
        return self.numbers.init(cells + signs * spread * abs(rng.normal(size=cells.shape)), R, rng)

    # Scores and statistics

    def log_density(self, params: Params, X: Array) -> Array:
        rows, out = self._rows(X), np.empty((len(X), len(params["means"])))
        out[rows.plain] = self.numbers.log_density(params, rows.cells)
        self._pass(params, rows).log_densities(out)
        return out

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        """The Gaussian's own, in expectation."""
        rows, count = self._rows(X), R.shape[1]
        sums = np.append(np.zeros(1 + count), self.numbers.statistics(params, rows.cells, R[rows.plain]))
        self._pass(params, rows).add_moments(np.ascontiguousarray(R, dtype=float), sums)
        return sums[1 + count :].reshape(count, -1)

    def sweep(self, params: Params, weights: Array) -> Sweep:
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights) - self.numbers.noise_costs(params)
        return functools.partial(self._sweep, params, log_weights, self.numbers.sweep(params, weights))

    def _sweep(
        self, params: Params, log_weights: Array, plain: Sweep, X: Array, w: Array | None, others: Array | None
    ) -> Array:
        rows = self._rows(X)
        sums = plain(rows.cells, None if w is None else w[rows.plain], None if others is None else others[rows.plain])
        self._pass(params, rows).add_sweep(log_weights, w, others, sums)
        return sums

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        """By Fisher's identity, it is the Gaussian's at the expected moments."""
        form, d = self.numbers.form, params["means"].shape[1]
        seconds, firsts, counts, _ = formulas.Moments.split(self.statistics(params, X, R), d)
        by_means, by_covariances = formulas.gradient(form.expand(params), counts, firsts, seconds)
        return {"means": by_means, **form.pull(params, by_covariances)}

    # What the Gaussian does unchanged

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        return self.numbers.update(params, counts, statistics)

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        return self.numbers.update_holding(params, counts, statistics, held)

    def noise_costs(self, params: Params) -> Array:
        return self.numbers.noise_costs(params)

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        return self.numbers.rebased(old, new, statistics)

    def curvature(self, params: Params, counts: Array) -> Params:
        return self.numbers.curvature(params, counts)

    def log_prior(self, params: Params) -> tuple[float, Params]:
        return self.numbers.log_prior(params)

    @property
    def weight_prior(self) -> float:
        return self.numbers.weight_prior

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        return replace(self, numbers=self.numbers.anchored(params, weights, broad))

    def fewest_rows(self, d: int) -> int:
        return self.numbers.fewest_rows(d - len(self.sides))

    def complexity(self, d: int) -> float:
        return Structure(self.numbers).complexity(d - len(self.sides))

    def workload(self, d: int) -> float:
        return ORTHANT_COST * self.numbers.workload(d)

    # Queries are about the true values, whose sides are 0

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        draws = self.numbers.sample(params, labels, rng)
        return side_by_side(self._groups(params), [draws, np.zeros((len(labels), len(self.sides)))])

    def _with_sides(self, params: Params, own: tuple[Array, Array], scale: float) -> tuple[Array, Array]:
        centres = np.zeros((len(own[0]), len(self.sides)))
        return independent(self._groups(params), [own, (centres, scale * np.eye(len(self.sides)))])

    def moments(self, params: Params) -> tuple[Array, Array]:
        return self._with_sides(params, self.numbers.moments(params), 0)

    def frame(self, params: Params) -> tuple[Array, Array]:
        return self._with_sides(params, self.numbers.frame(params), 1)

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        values, places = self._groups(params)[0], {j: place for place, j in enumerate(columns.tolist())}
        if not len(kept := columns[np.isin(columns, values)]):
            raise ValueError("A side has no distribution of its own. Ask for the censored column too.")
        numbers, own = self.numbers.marginal(params, np.searchsorted(values, kept))
        sides = tuple((places[side], places.get(source, -1)) for side, source in self.sides if side in places)
        return (self.with_options(numbers=numbers, sides=sides) if sides else numbers), own

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        """Given a censored cell, a distribution is not quite normal. It is the normal of the same mean and variance."""
        values, (cells, signs) = self._groups(params)[0], self._split(X)
        means, factors = params["means"], self.numbers.form.expand(params)
        centres, variances = np.zeros(cells.shape), np.zeros(cells.shape)
        missing = np.isnan(cells)
        plain = formulas.conditional(means, factors, None, np.where(signs, np.nan, cells), labels, missing)
        centres[missing], variances[missing] = plain.centres, plain.scales**2
        for k in np.unique(labels[signs.any(axis=1)]) if self.numbers.form.dense else ():
            mine = labels == k
            own = centres[mine], variances[mine]
            kernels.CensoredPass(self._rows(X[mine]), means[[k]], factors[[k]] @ factors[k].T).predict(*own)
            centres[mine], variances[mine] = own
        whole = np.zeros((2, *X.shape))
        whole[..., values] = centres, np.sqrt(variances)
        return formulas.ScaledDistributions(whole[0, wanted], np.maximum(whole[1, wanted], 1e-300), None)

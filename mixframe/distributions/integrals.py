"""Where components' mass lies and how much there is, found numerically and kept once it is found."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.errors import Breakdown
from mixframe.family.components import Components, frozen
from mixframe.family.contract import Family
from mixframe.family.factors import Factored
from mixframe.family.fast import FastPaths
from mixframe.family.queries import Queries
from mixframe.integration import estimate, importance
from mixframe.integration.contract import Integrator, Target
from mixframe.integration.modes import MISSING, Modes
from mixframe.plugin.registry import choose

# The largest standard errors of a normalising constant. Twice these is within the promised 1%, or 0.1% in one column.
MOST_ERROR, MOST_ERROR_IN_ONE_COLUMN = 5e-3, 4e-4


class Mass(NamedTuple):
    """The log of each component's integral before it is normalised, and the standard error of that.

    A mass `is_rough` during a fit, where it serves only to compare models.
    """

    log: Array
    error: Array
    is_rough: bool = False


class Frame(NamedTuple):
    """Roughly where each component's mass lies: centres (K, d), scale matrices (K, d, d) and skews (K, d)."""

    centres: Array
    scales: Array
    skews: Array

    def at(self, columns: Labels) -> "Frame":
        """Over some of the columns. Axes that lie within those are kept, with their skews."""
        rows = self.scales[:, columns]
        if np.delete(rows, columns, axis=2).any():
            return Frame(self.centres[:, columns], np.linalg.cholesky(rows @ rows.mT), np.zeros(rows.shape[:2]))
        return Frame(self.centres[:, columns], rows[:, :, columns], self.skews[:, columns])

    def replaced(self, columns: Labels, part: "Frame") -> "Frame":
        """With another frame in some columns, which is independent of the rest."""
        rest, whole = np.delete(np.arange(self.centres.shape[1]), columns), Frame(*map(np.zeros_like, self))
        for places, own in ((columns, part), (rest, self.at(rest))):
            whole.centres[:, places], whole.scales[:, places[:, None], places], whole.skews[:, places] = own
        return whole


@dataclass(frozen=True, eq=False)
class Integrals:
    """`mass` and `last_frame` are what earlier work has found, if anything."""

    components: Components
    mass: Mass | None = None
    last_frame: Frame | None = None

    @property
    def has_own_frame(self) -> bool:
        queries = Queries(self.components.family)
        return bool(queries.frame or queries.moments)

    @property
    def frame(self) -> Frame:
        """The best that is known of where the components lie."""
        if self.last_frame:
            return self.last_frame
        own, queries = self.components, Queries(self.components.family)
        zeros = np.zeros((own.count, own.d))
        if queries.frame:
            return Frame(*queries.frame(own.params), zeros)
        if queries.moments:
            means, covariances = queries.moments(own.params)
            return Frame(means, np.linalg.cholesky(covariances), zeros)
        return Frame(zeros, np.tile(np.eye(own.d), (own.count, 1, 1)), zeros)

    @functools.cached_property
    def columns(self) -> Labels:
        """Those that the targets span. A product's other factors have a mass of one."""
        return Factored(self.components.family).integrated(self.components.d)

    def widened(self, points: Array) -> Array:
        """A target's points as rows of the components, with missing cells in the other columns."""
        if not Factored(self.components.family).factored:
            return points
        X = np.full((len(points), self.components.d), np.nan)
        X[:, self.columns] = points
        return X

    def _log_density(self, k: int, discrete: bool) -> Callable[[Array], Array]:
        """Of a discrete component: a density whose integrals are the sums of its probabilities."""
        component = self.components.component(k)
        return lambda points: component(self.widened(np.rint(points) if discrete else points))

    @functools.cached_property
    def targets(self) -> list[Target]:
        """The components, as things to integrate or draw from."""
        own, (centres, scales, skews) = self.components, self.frame.at(self.columns)
        family, boxes = own.family, own.family.support(own.params)
        if factored := Factored(family).factored:  # the targets span the factors that lack their constant
            family = next((factor.family for factor in factored(own.params) if not factor.family.normalised), family)
        discrete = "real" not in family.types
        compiled = None if discrete else FastPaths(own.family).compiled_density
        return [
            Target(
                self._log_density(k, discrete),
                centres[k],
                scales[k] + discrete * np.eye(len(self.columns)) / 4,  # a whole number is a cell wide
                None if boxes is None else boxes[k][:, self.columns] + discrete * np.array([[-0.5], [0.5]]),
                compiled and functools.partial(compiled, own.params, k),
                skews[k] if skews[k].any() else None,
                discrete,
            )
            for k in range(own.count)
        ]

    def fill_missing(self, k: int, X: Array, rng: Rng) -> tuple[Array, Array]:
        """Roughly component k's log-density of each row's given cells, and the row with a draw in its missing cells."""
        own, (centres, scales, _) = self.components, self.frame
        boxes = own.family.support(own.params)
        target = Target(own.component(k), centres[k], scales[k], None if boxes is None else boxes[k])
        logs, filled = importance.fill_missing(target, X, rng)
        return logs - self.log_mass[k], filled

    @functools.cached_property
    def _focused(self) -> list[Target]:
        return parallel_map(lambda target: estimate.focus(target, np.random.default_rng(0)), self.targets)

    def _search(self, k: int, log_mass: float | None) -> Modes:
        modes = Modes((self._focused[k],))
        return modes.completed(log_mass) if Queries(self.components.family).frame else modes.separated(log_mass)

    def refocused(self) -> Frame | None:
        """The frames that the components' mass has now."""
        if (d := len(self.columns)) == 1 and self.has_own_frame:  # in one dimension a rough frame serves
            return self.last_frame
        found = [(t.centre, t.scale, np.zeros(d) if t.skew is None else t.skew) for t in self._focused]
        return Frame(*map(frozen, self.frame.replaced(self.columns, Frame(*map(frozen, zip(*found, strict=True))))))

    def measured(self, integrator: Integrator, rng: Rng) -> Mass:
        """The normalising constants, or an error if one of them cannot be found to 1%."""
        own = self.components

        def measure(k: int, rng: Rng) -> estimate.Integral:
            if Queries(own.family).frame:  # the family knows where its mass is
                return estimate.integrate(self.targets[k], integrator, rng)
            return self._search(k, None).integral(integrator, rng)

        integrals = seeded_map(measure, range(own.count), rng)
        for k, integral in enumerate(integrals):
            if not integral.error <= (MOST_ERROR_IN_ONE_COLUMN if len(self.columns) == 1 else MOST_ERROR):
                raise Breakdown(
                    f"The mass of {own.family.label} component {k} could not be found to 1% (0.1% in one column) by "
                    f"the {integrator.label} integrator: its standard error is {integral.error:.2%}. Use another "
                    "integrator, more nodes, fewer columns or a simpler component."
                )
        return Mass(frozen([each.log_value for each in integrals]), frozen([each.error for each in integrals]))

    @functools.cached_property
    def log_mass(self) -> Array:
        """The log of each component's integral before it is normalised."""
        own = self.components
        if own.family.normalised:
            return np.zeros(own.count)
        if self.mass:
            return self.mass.log
        return self.measured(choose("integrator", "auto", len(self.columns)), np.random.default_rng(0)).log

    @functools.cached_property
    def modes(self) -> list[Modes]:
        """What the fallbacks work on. They refuse unless these hold each component's whole mass."""
        own, stated = self.components, self.log_mass
        found = parallel_map(lambda k: self._search(k, stated[k]), range(own.count))
        errors = np.nan_to_num(self.mass.error) if self.mass else 0 * stated
        for k, modes in enumerate(found):
            if modes.summed:
                modes.summed.require(MISSING)
            if not modes.has_mass(stated[k], errors[k]):
                mass = np.exp(min(modes.log_mass[0] - stated[k], 700))
                raise Breakdown(
                    f"The {own.family.label} family has no formula for this, and a numerical answer would be wrong: "
                    f"component {k} has a mass of {mass:.3g} where it was found, not one. {_remedies(own.family, mass)}"
                )
        return found

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """The components' means and covariances."""
        means, covariances = zip(*parallel_map(Modes.moments, self.modes), strict=True)
        return frozen(means), frozen(covariances)


def _remedies(family: Family, mass: float) -> str:
    """Those that could explain this mass."""
    remedies = {
        'If its values are whole numbers, set `types = ("integer",)`.': "real" in family.types and family.normalised,
        "If it lacks its constant, set `normalised = False`.": family.normalised,
        "If it has far, narrow modes or very heavy tails, give it the formula.": mass < 1,
        "Its constant was found without some of its mass: check that its `frame` covers it all.": (
            mass > 1 and not family.normalised
        ),
    }
    return " ".join(remedy for remedy, applies in remedies.items() if applies)

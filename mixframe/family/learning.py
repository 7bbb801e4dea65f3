"""How a family learns: its M-step, its derivatives, its priors, and what a search needs to know of it."""

from collections.abc import Mapping, Sequence

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Mask, Params
from mixframe.data.rows import Rows
from mixframe.family.contract import Capability, Family, default, offered
from mixframe.family.fast import FastPaths


class MStep(Capability):
    """Without one, EM maximises numerically."""

    @offered("log_density")
    def refit(self, params: Params, X: Array, R: Array) -> Params:
        """The M-step from all the rows at once: parameters that raise sum(R * log_density) + log_prior.

        A column of R may be all zero, and the parameters must be valid even then.
        """

    @offered("log_density", "refit")
    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        """One row for each component, which adds over chunks, and from which `update` makes the M-step."""

    @offered("log_density", "refit")
    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        """The M-step from the sums of R's columns and of the statistics."""

    @offered("log_density", "refit", "update")
    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        """The M-step if, for each name in `held`, the marked components keep their value. The core restores those."""

    @default
    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        """Statistics that were gathered under `old`, for use with `new`. Needed if they are centred on parameters."""
        return statistics

    @default
    def noise_costs(self, params: Params) -> Array | float:
        """What each component's log-density loses in the E-step, if the M-step takes each row as a cloud, (K,)."""
        return 0.0

    @offered("log_density", "refit", "update")
    def blurred(self, variances: Array) -> Family:
        """A copy whose EM step takes each row as a cloud with these further variances."""

    @property
    def is_additive(self) -> bool:
        """Whether sums over chunks of rows are all that it needs."""
        return bool(self.family.normalised and self.update and (self.statistics or FastPaths(self.family).sweep))


class Derivatives(Capability):
    """Without them, gradient methods take finite differences."""

    @offered("log_density")
    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        """The gradient of sum(R * log_density) in each parameter that can be learned. R may be negative."""

    @offered("parameters")
    def curvature(self, params: Params, counts: Array) -> Params:
        """Roughly minus the objective's second derivative in each free coordinate, if components own these rows."""


class Priors(Capability):
    """What the family adds to the log-likelihood that a fit climbs."""

    @offered("parameters")
    def log_prior(self, params: Params) -> tuple[float, Params]:
        """The log-prior, up to a constant, and its gradient. The M-step must include it."""

    @offered("log_prior")
    def log_prior_value(self, params: Params) -> float:
        """The same without the gradient, which EM does not need."""

    def value(self, params: Params) -> float:
        """The log-prior, by the quickest route."""
        if own := self.log_prior_value:
            return own(params)
        return self.log_prior(params)[0] if self.log_prior else 0.0

    @default
    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Family:
        """A copy whose prior suits these parameters. It is held fixed while a fit climbs.

        A `broad` prior keeps every component about as wide as a typical one.
        """
        return self.family

    @default
    def mass_penalty(self, log_mass: Array) -> tuple[float, Array]:
        """What each row pays for the components' integrals before they are normalised, and its gradient in those."""
        return 0.0, 0 * log_mass

    @default
    def without_prior(self) -> Family:
        """A copy, not yet prepared, that maximises the plain likelihood: no `prior`, and no allowance for rounding."""
        options = self.family.options()
        return self.family.with_options(**{k: off for k, off in (("prior", 0), ("rounding", False)) if k in options})

    def weights(self, count: int) -> kernels.WeightPrior:
        """The prior on `count` weights, from the family's `weight_prior`: pseudo-rows for each, or the prior itself."""
        prior = getattr(self.family, "weight_prior", 0.0)
        return prior if isinstance(prior, kernels.WeightPrior) else kernels.PseudoRows(np.full(count, prior))


class Structure(Capability):
    """For starts, and for searches over the number of components."""

    @default
    def shaped(self, rows: Rows) -> Family:
        """A copy of the prepared family with the structure, such as a tree, that suits `rows.summary`.

        It comes before `parameters` and `init`, and may come again, for other rows.
        """
        return self.family

    @offered()
    def rivals(self, rows: Rows, count: int) -> Sequence[Sequence[Family]]:
        """Families that may suit the rows better, now that this one, not yet prepared, has fitted `count` components.

        The first of each group gets a fit of its own, and the others are tried on its components. The first of all must
        be this family. Cross-validation chooses, and the earlier wins a close contest. No groups means no contest.
        """

    @default
    def fewest_rows(self, d: int) -> int:
        """A search drops a component that rests on this many different rows or fewer."""
        return d + 1 if "real" in self.family.types else 1

    @default
    def pilot(self) -> Family | None:
        """A quicker family to fit first; `init` then gets its responsibilities."""
        return None

    @default
    def complexity(self, d: int) -> float:
        """How many parameters a search charges one component for: fewer than it has, if a prior holds them."""
        return sum(kind.size for kind in self.family.parameters(d).values() if not kind.shared)

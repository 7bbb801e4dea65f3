"""Formulas for what users ask of a component."""

from typing import Protocol

from mixframe.common.types import Array, Labels, Mask, Params, Rng
from mixframe.family.contract import Capability, Family, default, offered


class Laws(Protocol):
    """A flat batch of distributions of one number. Arguments and answers have one value for each.

    A batch that is symmetric, with a location and a scale, may have `symmetric_nodes(levels)`: the first four
    arguments of `kernels.bent_means`, which makes its means under a warp quick.
    """

    def cdf(self, x: Array) -> Array:
        """The probability of a value up to x."""

    def ppf(self, q: Array | float) -> Array:
        """The inverse of `cdf`, for q strictly between 0 and 1."""

    def mean(self) -> Array:
        """NaN where there is none."""


class Queries(Capability):
    """Each takes the place of a numerical fallback."""

    @offered("log_density")
    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        """One draw from each of the labelled components, (n, d)."""

    @offered("log_density")
    def moments(self, params: Params) -> tuple[Array, Array]:
        """The components' means (K, d) and covariances (K, d, d)."""

    @offered("log_density")
    def frame(self, params: Params) -> tuple[Array, Array]:
        """Roughly where each component's mass lies: centres (K, d) and scale matrices (K, d, d)."""

    @offered("log_density")
    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        """The same components over some of the columns, in the given order."""

    @offered("log_density")
    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        """The distribution of each wanted cell, in row-major order, given its row and the component in `labels`.

        Wanted cells are NaN.
        """

    @offered("log_density", "conditional")
    def mixed_conditional(self, params: Params, X: Array, R: Array, wanted: Mask) -> Laws:
        """As `conditional`, under the mixture in which the components have each row's shares R, which sum to one."""

    @offered("log_density")
    def roughness(self, params: Params, weights: Array, units: Array) -> tuple[float, Array, Params]:
        """The mixture's integrated squared Hessian in these units, and its gradient in the weights and parameters."""

    @property
    def takes_holes(self) -> bool:
        """Whether the family's methods take NaN as a missing cell. Unless it says, they do if it has conditionals."""
        return bool(getattr(self.family, "takes_holes", self.conditional))


class Values(Capability):
    """Parameters that come from users or from files."""

    @default
    def from_known(self, **values: Array) -> Params:
        """Parameters from the values that users know. Only some may be given, to hold those fixed."""
        return values

    @default
    def known_names(self, d: int) -> list[str]:
        """What users call the parameters that they may hold fixed."""
        return [name for name, kind in self.family.parameters(d).items() if kind.size]

    @default
    def column_types(self, index: int, name: str | None) -> tuple[str, ...]:
        """The types as which it takes this column of a user's table, before it has seen any."""
        return self.family.types

    @default
    def check(self, params: Params) -> None:
        """Raise a ValueError for given or loaded parameters that break a rule that their kinds do not state."""

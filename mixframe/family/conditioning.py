"""Families that read some columns without modelling them: a regression's inputs, or which cells are censored."""

from typing import NamedTuple

from mixframe.common.types import Array, Labels, Params, Rng
from mixframe.family.contract import Capability, Family, offered


class Roles(NamedTuple):
    """Columns of the user's table, by name or index. Any that is not here is left out.

    The family's own columns are the `responses`, the `sizes` as they are, the terms of the `inputs`, and any sides.
    Each but a response has its `role`, and a size or a term has `str(key)` as its `source`.
    """

    responses: tuple[str | int, ...]
    inputs: tuple[str | int, ...] = ()
    sizes: tuple[str | int, ...] = ()


class Conditioning(Capability):
    """A column with a `role` in the schema adds nothing to the likelihood."""

    @offered()
    def roles(self) -> Roles:
        """For a regression: the columns that it models, and those that it is given."""

    @offered()
    def coefficients(self, params: Params) -> Array:
        """Each component's intercept and its slope on each term, (K, 1 + terms). A shared slope is repeated."""

    @offered()
    def deviations(self, params: Params) -> Array | None:
        """Each component's residual standard deviation, (K,), if it has one of its own."""

    @offered()
    def respond(self, params: Params, X: Array, labels: Labels, rng: Rng) -> Array:
        """X with its responses drawn from the labelled components, given its other cells, and uncensored."""

    @offered()
    def censored(self) -> Family:
        """A copy, not yet prepared, that reads the sides among its columns. A ValueError says why there is none."""

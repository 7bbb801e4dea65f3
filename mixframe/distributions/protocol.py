"""What a distribution can do, and what a transform is. Rows are float arrays, (n, d), where NaN is a missing cell."""

from abc import ABC, abstractmethod
from typing import Protocol

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.family.queries import Laws


class Distribution(Protocol):
    """A normalised density over rows."""

    @property
    def d(self) -> int:
        """The number of columns."""

    def logpdf(self, X: Array) -> Array:
        """The log-density of each row, (n,)."""

    def draw(self, n: int, rng: Rng) -> Array:
        """n independent rows."""


class Tractable(Distribution, Protocol):
    """A distribution that can also marginalise and condition. Its `logpdf` sums out the missing cells."""

    def marginal(self, columns: Labels) -> "Tractable":
        """The distribution of some columns, in that order."""

    def conditionals(self, X: Array, wanted: Mask) -> Laws:
        """The distribution of each wanted cell, which is missing, given the rest of its row. In row-major order."""

    def complete(self, X: Array, rng: Rng) -> Array:
        """X with each row's missing cells drawn together."""


class Transform(ABC):
    """An invertible map from rows of d columns to rows of coordinates. A coordinate may depend on several columns."""

    @property
    @abstractmethod
    def d(self) -> int: ...

    @abstractmethod
    def forward(self, X: Array) -> tuple[Array, Array]:
        """The coordinates, and the log of each row's Jacobian, (n,)."""

    @abstractmethod
    def inverse(self, Z: Array) -> Array: ...


class Columnwise(Transform):
    """A transform whose coordinates each come from one column, so that marginals and conditionals pass through it."""

    @property
    @abstractmethod
    def sources(self) -> Labels:
        """The column that each coordinate comes from; -1 for one that is always missing."""

    @property
    @abstractmethod
    def nonlinear(self) -> Mask:
        """The columns that are no linear function of one coordinate."""

    @abstractmethod
    def places(self, columns: Labels) -> Labels:
        """The coordinates of some columns, in the order in which `take` gives them."""

    @abstractmethod
    def take(self, columns: Labels) -> "Columnwise | None":
        """The transform of some columns alone; None if they are their own coordinates."""

    def of_cells(self, coordinates: Laws, columns: Labels, is_rough: Mask) -> Laws:
        """The distributions of cells in these columns, from their coordinates'. A rough one may have a rough mean."""
        return coordinates

"""How a model's columns become a family's coordinates: through a warp, and beside coordinates that are not shown."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.family.fast import Kernel
from mixframe.family.queries import Laws
from mixframe.model.warp import Warp
from mixframe.table.reading import column_indices
from mixframe.table.types import Array, Labels

_T = np.linspace(-3, 3, 31)  # the tanh-sinh rule over quantiles, which copes with any tail that has a mean
QUANTILES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
SHARES = np.cosh(_T) / np.cosh(np.pi / 2 * np.sinh(_T)) ** 2
SHARES /= SHARES.sum()


@dataclass(frozen=True, eq=False)
class View:
    """`kept` lists the coordinates that are the model's columns, if some are not. The others are integrated out."""

    kept: tuple[int, ...] | None = None
    warp: Warp | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the coordinates are the columns."""
        return self.kept is None and self.warp is None

    def places(self, d: int) -> Labels:
        """Where each column is among the d coordinates."""
        return np.arange(d) if self.kept is None else np.array(self.kept)

    def check(self, d: int) -> None:
        if self.kept is not None:
            column_indices("The block", self.kept, d, None)
        if self.warp:
            self.warp.checked(len(self.places(d)))

    def widened(self, cells: NDArray[Any], d: int, filler: float) -> NDArray[Any]:
        """A table by column, as one by coordinate."""
        if self.kept is None:
            return cells
        wide = np.full((len(cells), d), filler, cells.dtype)
        wide[:, self.kept] = cells
        return wide

    def inward(self, X: Array, d: int) -> tuple[Array, Array | float]:
        """Rows in the d coordinates, and the log of the Jacobian."""
        Z, log_slopes = self.warp.forward(X) if self.warp else (X, None)
        return self.widened(Z, d, np.nan), 0.0 if log_slopes is None else log_slopes @ np.ones(X.shape[1])

    def outward(self, Z: Array) -> Array:
        Z = Z if self.kept is None else Z[:, self.kept]
        return self.warp.inverse(Z) if self.warp else Z


PLAIN = View()


@dataclass(frozen=True)
class ViewKernel:
    """A kernel of d coordinates, for rows of the columns."""

    view: View
    d: int
    inner: Kernel

    def log_joint(self, X: Array, out: Array) -> None:
        Z, log_jacobian = self.view.inward(X, self.d)
        self.inner.log_joint(Z, out)
        out += np.reshape(log_jacobian, (-1, 1))

    def logpdf(self, X: Array, out: Array) -> None:
        Z, log_jacobian = self.view.inward(X, self.d)
        self.inner.logpdf(Z, out)
        out += log_jacobian

    def responsibilities(self, X: Array, out: Array) -> None:
        self.inner.responsibilities(self.view.inward(X, self.d)[0], out)

    def labels(self, X: Array, out: Labels) -> None:
        self.inner.labels(self.view.inward(X, self.d)[0], out)


@dataclass(frozen=True)
class WarpedLaws:
    """`warp` has one column for each law."""

    inner: Laws
    warp: Warp

    def cdf(self, x: Array) -> Array:
        values = self.inner.cdf(self.warp.forward(x[None])[0][0])
        return np.where(x <= self.warp.low, 0, np.where(x >= self.warp.high, 1, values))

    def ppf(self, q: Array | float) -> Array:
        return np.asarray(self.warp.inverse(self.inner.ppf(q)[None])[0])

    def mean(self) -> Array:
        mean = sum(share * self.ppf(q) for q, share in zip(QUANTILES, SHARES, strict=True))
        return np.where(np.isnan(self.inner.mean()) & np.isinf(self.warp.high - self.warp.low), np.nan, mean)

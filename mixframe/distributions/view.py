"""How a model's columns become a family's coordinates: through a warp, and beside coordinates that are not shown."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions.edges import Edges
from mixframe.distributions.warp import Warp
from mixframe.family.fast import Kernel
from mixframe.family.queries import Laws

_T = np.linspace(-3, 3, 31)  # the tanh-sinh rule over quantiles, which copes with any tail that has a mean
QUANTILES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
SHARES = np.cosh(_T) / np.cosh(np.pi / 2 * np.sinh(_T)) ** 2
SHARES /= SHARES.sum()
NODE_CELLS = 2**18  # of distributions by quantiles, that are taken at once


@dataclass(frozen=True, eq=False)
class View:
    """A column passes through the `edges` and then the `warp`.

    `kept` lists the coordinates that are the columns, if some are not. The others are integrated out.
    """

    kept: tuple[int, ...] | None = None
    warp: Warp | None = None
    edges: Edges = Edges()  # noqa: RUF009

    @property
    def changes_cells(self) -> bool:
        return bool(self.warp or self.edges)

    @property
    def is_plain(self) -> bool:
        """Whether the coordinates are the columns."""
        return self.kept is None and not self.changes_cells

    def take(self, columns: Labels) -> "View":
        """The changes that some of the columns pass through."""
        warp = self.warp and self.warp.take(columns)
        return View(None, warp if warp and warp.changed.any() else None, self.edges.take(columns))

    def changed(self, width: int) -> Mask:
        """Which of the columns pass through any."""
        changed = self.warp.changed if self.warp else np.zeros(width, dtype=bool)
        for edge in self.edges:
            changed[edge.columns] = True
        return changed

    def places(self, d: int) -> Labels:
        """Where each column is among the d coordinates."""
        return np.arange(d) if self.kept is None else np.array(self.kept)

    def check(self, d: int) -> None:
        if self.kept is not None:
            column_indices("The block", self.kept, d, None)
        if self.warp:
            self.warp.checked(len(self.places(d)))
        self.edges.check(len(self.places(d)))

    def widened(self, cells: NDArray[Any], d: int, filler: float) -> NDArray[Any]:
        """A table by column, as one by coordinate."""
        if self.kept is None:
            return cells
        wide = np.full((len(cells), d), filler, cells.dtype)
        wide[:, self.kept] = cells
        return wide

    @functools.cached_property
    def _warped(self) -> tuple[Labels, Warp | None]:
        """The columns that the warp changes, which may be few, and their own warp."""
        columns = np.flatnonzero(self.warp.changed if self.warp else [])
        return columns, self.warp.take(columns) if self.warp and len(columns) else None

    def inward(self, X: Array, d: int) -> tuple[Array, Array | float]:
        """Rows in the d coordinates, and the log of the Jacobian."""
        Z, log_jacobian = self.edges.forward(X) if self.edges else (X, 0.0)
        columns, warp = self._warped
        if warp:
            Z = Z if self.edges else Z.copy()
            Z[:, columns], log_slopes = warp.forward(Z[:, columns])
            log_jacobian = log_jacobian + log_slopes @ np.ones(len(columns))
        return self.widened(Z, d, np.nan), log_jacobian

    def outward(self, Z: Array) -> Array:
        X, (columns, warp) = Z if self.kept is None else Z[:, self.kept], self._warped
        if warp:
            X = X.copy()
            X[:, columns] = warp.inverse(X[:, columns])
        return self.edges.inverse(X) if self.edges else X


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
class TransformedDistributions:
    """`view` has one column for each distribution. If they have a slight share of a mixture, a rough mean will do."""

    inner: Laws
    view: View
    is_slight: bool = False

    def cdf(self, x: Array) -> Array:
        values, warp = self.inner.cdf(self.view.inward(x[None], len(x))[0][0]), self.view.warp
        return np.where(x <= warp.low, 0, np.where(x >= warp.high, 1, values)) if warp else values

    def ppf(self, q: Array | float) -> Array:
        return np.asarray(self.view.outward(self.inner.ppf(q)[None])[0])

    def mean(self) -> Array:
        """By quadrature over the quantiles; without a warp, only of what the edges add to the exact mean."""
        exact, warp = self.inner.mean(), self.view.warp
        if self.is_slight and not np.isnan(exact).any():
            return np.asarray(self.view.outward(exact[None])[0])
        unwarped = ~warp.changed if warp else np.ones(len(exact), dtype=bool)
        mean = np.where(unwarped, exact, 0)
        size = max(NODE_CELLS // max(len(exact), 1), 1)
        for nodes in (slice(first, first + size) for first in range(0, len(QUANTILES), size)):
            Z = np.array([self.inner.ppf(q) for q in QUANTILES[nodes]])
            mean += SHARES[nodes] @ self.view.outward(Z) - SHARES[nodes] @ Z * unwarped
        return np.where(np.isnan(exact) & np.isinf(warp.high - warp.low), np.nan, mean) if warp else mean

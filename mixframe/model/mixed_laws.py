"""The laws of missing cells under a whole mixture, in its blocks' columns."""

from collections.abc import Callable

import numpy as np

from mixframe.family.queries import Laws
from mixframe.integration.lattice import LatticeLaws
from mixframe.model import answers
from mixframe.model.weighted import WeightedBlocks
from mixframe.table.types import Array, Labels, Mask

NEGLIGIBLE = 1e-13  # a component that owns less of a row takes no part in its cells' laws
TIE = 1e-14  # a cdf this close to a level has reached it, but for rounding


class MixedLaws:
    """The law of each wanted cell of X, in row-major order: a mixture of its laws under the components.

    `whole` says that the families give those cells whole numbers only.
    """

    def __init__(self, model: WeightedBlocks, X: Array, wanted: Mask, whole: bool = False) -> None:
        R = model.evaluate("responsibilities", X)
        self.size, self.whole = int(wanted.sum()), whole
        numbers = np.full(X.shape, -1)
        numbers[wanted] = np.arange(self.size)
        self.parts: list[tuple[Laws, Labels, Array]] = []
        for block, span in zip(model.blocks, model.spans, strict=True):
            labels, rows = np.nonzero(R[:, span].T > NEGLIGIBLE)
            if len(rows):
                laws, cells, places = answers.conditional(block, X, rows, labels, numbers)
                self.parts.append((laws, cells, R[rows, span.start + labels][places]))

    def _mixed(self, answer: Callable[[Laws, Labels], Array]) -> Array:
        sums = (np.bincount(cells, shares * answer(laws, cells), self.size) for laws, cells, shares in self.parts)
        return np.asarray(sum(sums), dtype=float)

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._mixed(lambda laws, cells: laws.cdf(x[cells])), 1)

    def mean(self) -> Array:
        return self._mixed(lambda laws, cells: laws.mean())

    def ppf(self, q: Array | float) -> Array:
        """The root lies between the lowest and the highest of the components' own quantiles."""
        low, high = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        for laws, cells, _ in self.parts:
            own = laws.ppf(q if isinstance(q, float) else q[cells])
            np.minimum.at(low, cells, own)
            np.maximum.at(high, cells, own)
        levels = np.broadcast_to(q, self.size)
        return (self._first_whole if self.whole else self._root)(low, high, levels)

    def _first_whole(self, low: Array, high: Array, levels: Array) -> Array:
        """The lowest whole number whose cdf reaches the level, by bisection."""
        while (unsettled := (low < high) & (high < 2**53)).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= levels - TIE
            low, high = np.where(unsettled & ~reached, middle + 1, low), np.where(unsettled & reached, middle, high)
        return high

    def _root(self, low: Array, high: Array, levels: Array) -> Array:
        from scipy.optimize.elementwise import find_root

        x = low.copy()

        def excess(trial: Array, cells: Labels) -> Array:
            x[cells] = trial
            return np.asarray(self.cdf(x)[cells] - levels[cells])

        root = find_root(excess, (low, high), args=(np.arange(self.size),), tolerances={"frtol": 1e-13, "fatol": 0})
        # Rounding can leave the root just outside a narrow bracket; the nearer end is then the answer.
        return np.where(np.isfinite(root.x), root.x, np.where(root.f_bracket[0] >= 0, low, high))

    def probabilities(self, count: int) -> Array:
        """Those of the values from 0 to count - 1, (cells, count)."""
        from scipy.sparse import coo_array

        total = np.zeros((self.size, count))
        for laws, cells, shares in self.parts:
            table, rows = tabulated(laws, len(cells), count)
            total += coo_array((shares, (cells, rows)), shape=(self.size, len(table))) @ table
        return total


def tabulated(laws: Laws, size: int, count: int) -> tuple[Array, Labels]:
    """A table of probabilities of the values from 0 to count - 1, and the row of each of `size` laws."""
    if isinstance(laws, LatticeLaws) and laws.probabilities.shape[1] >= count and not laws.firsts.any():
        return laws.probabilities[:, :count], laws.rows
    cumulative = np.array([laws.cdf(np.full(size, value)) for value in np.arange(-1.0, count)])
    return np.diff(cumulative, axis=0).T, np.arange(size)

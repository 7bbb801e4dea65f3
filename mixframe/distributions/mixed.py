"""The laws of missing cells under a whole mixture, in its blocks' columns."""

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions import answers
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.family.queries import Laws
from mixframe.integration.lattice import LatticeLaws
from mixframe.integration.laws import MixedLaws


def mixed_laws(model: WeightedBlocks, X: Array, wanted: Mask, whole: bool = False, R: Array | None = None) -> MixedLaws:
    """The law of each wanted cell of X, in row-major order: a mixture of its laws under the components.

    R is their responsibilities for X, if those are known.
    """
    R = model.evaluate("responsibilities", X) if R is None else R
    numbers, parts = np.full(X.shape, -1), list[tuple[Laws, Labels, Array]]()
    numbers[wanted] = np.arange(wanted.sum())
    for block, span in zip(model.blocks, model.spans, strict=True):
        parts += answers.shared_laws(block, X, R[:, span], numbers)
    return MixedLaws(int(wanted.sum()), parts, whole)


def probabilities_of(mixed: MixedLaws, count: int) -> Array:
    """Those of the values from 0 to count - 1, (cells, count)."""
    from scipy.sparse import coo_array

    total = np.zeros((mixed.size, count))
    for laws, cells, shares in mixed.parts:
        table, rows = tabulated(laws, len(cells), count)
        total += coo_array((shares, (cells, rows)), shape=(mixed.size, len(table))) @ table
    return total


def tabulated(laws: Laws, size: int, count: int) -> tuple[Array, Labels]:
    """A table of probabilities of the values from 0 to count - 1, and the row of each of `size` laws."""
    if isinstance(laws, LatticeLaws) and laws.probabilities.shape[1] >= count and not laws.firsts.any():
        return laws.probabilities[:, :count], laws.rows
    cumulative = np.array([laws.cdf(np.full(size, value)) for value in np.arange(-1.0, count)])
    return np.diff(cumulative, axis=0).T, np.arange(size)

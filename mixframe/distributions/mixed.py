"""The distributions of missing cells under a whole mixture, in its blocks' columns."""

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions import answers
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.family.queries import Laws
from mixframe.integration.lattice import LatticeLaws
from mixframe.integration.univariate import MixedDistributions


def mixed_distributions(
    model: WeightedBlocks, X: Array, wanted: Mask, whole: bool = False, R: Array | None = None
) -> MixedDistributions:
    """The distribution of each wanted cell of X, in row-major order: a mixture of those under the components.

    R is their responsibilities for X, if those are known.
    """
    R = model.evaluate("responsibilities", X) if R is None else R
    numbers, parts = np.full(X.shape, -1), list[tuple[Laws, Labels, Array]]()
    numbers[wanted] = np.arange(wanted.sum())
    for block, span in zip(model.blocks, model.spans, strict=True):
        parts += answers.shared_distributions(block, X, R[:, span], numbers)
    return MixedDistributions(int(wanted.sum()), parts, whole)


def probabilities_of(mixed: MixedDistributions, count: int) -> Array:
    """Those of the values from 0 to count - 1, (cells, count)."""
    from scipy.sparse import coo_array

    total = np.zeros((mixed.size, count))
    for distributions, cells, shares in mixed.parts:
        table, rows = tabulated(distributions, len(cells), count)
        total += coo_array((shares, (cells, rows)), shape=(mixed.size, len(table))) @ table
    return total


def tabulated(distributions: Laws, size: int, count: int) -> tuple[Array, Labels]:
    """A table of probabilities of the values from 0 to count - 1, and the row of each of `size` distributions."""
    if (
        isinstance(distributions, LatticeLaws)
        and distributions.probabilities.shape[1] >= count
        and not distributions.firsts.any()
    ):
        return distributions.probabilities[:, :count], distributions.rows
    cumulative = np.array([distributions.cdf(np.full(size, value)) for value in np.arange(-1.0, count)])
    return np.diff(cumulative, axis=0).T, np.arange(size)

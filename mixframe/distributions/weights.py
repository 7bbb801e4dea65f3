"""A mixture's weights, as a fit estimates them."""

from collections.abc import Sequence

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Mask
from mixframe.distributions.block import Block
from mixframe.family.learning import Priors


def weight_prior(blocks: Sequence[Block]) -> kernels.WeightPrior:
    """Each family's pseudo-rows, unless one of them brings a prior for all the weights."""
    rows = []
    for block in blocks:
        if type(prior := Priors(block.family).weights(block.count)) is not kernels.PseudoRows:
            return prior
        rows.append(prior.rows)
    return kernels.PseudoRows(np.concatenate(rows))


def shared_out(counts: Array, weights: Array, held: Mask | None) -> Array:
    """New weights in proportion to the counts, but for those that are held."""
    if held is None:
        return np.asarray(counts / counts.sum())
    rest = max(1 - weights[held].sum(), 0) / (counts[~held].sum() or 1)
    return np.where(held, weights, counts * rest)

"""A mixture as optimizers see it: one vector of free coordinates, held weights, priors and a cost in parameters."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Mask
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.family.learning import Priors, Structure
from mixframe.family.parameters import Simplex


@dataclass(frozen=True, eq=False, repr=False)
class Trainable(WeightedBlocks):
    """`held` marks the weights that no fit may change."""

    held: Mask | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.held is not None and self.held.shape != self.weights.shape:
            raise ValueError(f"held must have one value for each component; got shape {self.held.shape}.")

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, as BIC counts them."""
        free = self.n_components - (0 if self.held is None else int(self.held.sum()))
        return max(free - 1, 0) + sum(block.coordinates.n_parameters for block in self.blocks)

    @property
    def is_simple(self) -> bool:
        """Whether it is one block with nothing held, as a family's compiled loops need."""
        return len(self.blocks) == 1 and self.held is None and not self.blocks[0].held

    @property
    def complexity(self) -> float:
        """The parameters that a search charges for."""
        return sum(block.count * (1 + Structure(block.family).complexity(block.d)) for block in self.blocks) - 1

    @functools.cached_property
    def free_spans(self) -> list[slice]:
        """Where each block's coordinates are in `flatten`."""
        edges = itertools.accumulate((block.coordinates.size for block in self.blocks), initial=self.n_components)
        return [slice(start, end) for start, end in itertools.pairwise(edges)]

    def flatten(self) -> Array:
        """The free coordinates of the weights and of every block, as one vector."""
        return np.concatenate([Simplex().free(self.weights), *(block.coordinates.point for block in self.blocks)])

    def unflatten(self, free: Array) -> Self:
        """The inverse of `flatten`."""
        blocks = [block.moved_to(free[span]) for block, span in zip(self.blocks, self.free_spans, strict=True)]
        return replace(
            self, blocks=tuple(blocks), weights=self.shared_out(Simplex().constrain(free[: self.n_components]))
        )

    def shared_out(self, counts: Array) -> Array:
        """Weights in proportion to the counts, but for those that are held."""
        if self.held is None:
            return np.asarray(counts / counts.sum())
        rest = max(1 - self.weights[self.held].sum(), 0) / (counts[~self.held].sum() or 1)
        return np.where(self.held, self.weights, counts * rest)

    @functools.cached_property
    def weight_prior(self) -> kernels.WeightPrior:
        """Each family's pseudo-rows, unless one of them brings a prior for all the weights."""
        rows = []
        for block in self.blocks:
            if type(prior := Priors(block.family).weights(block.count)) is not kernels.PseudoRows:
                return prior
            rows.append(prior.rows)
        return kernels.PseudoRows(np.concatenate(rows))

    @functools.cached_property
    def log_prior(self) -> float:
        """What the priors add to the summed log-likelihood in a fit's objective."""
        priors = [prior(b.params)[0] for b in self.blocks if (prior := Priors(b.family).log_prior)]
        return self.weight_prior.log_prior(self.weights)[0] + sum(priors)

    def anchored(self, broad: bool = False) -> Self:
        """With priors that suit the present parameters."""
        pairs = zip(self.blocks, self.spans, strict=True)
        blocks = [
            replace(b, family=Priors(b.family).anchored(b.params, self.weights[span], broad)) for b, span in pairs
        ]
        return replace(self, blocks=tuple(blocks))

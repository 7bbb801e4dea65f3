"""Which class a unit is of, when that depends on its covariates, its label, or all the rows of its group."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.chunks import chunks
from mixframe.common.types import Array, Labels
from mixframe.common.workers import parallel_map
from mixframe.data.design import Design
from mixframe.distributions.mixture import FiniteMixture
from mixframe.family.fast import Kernel

IMPOSSIBLE = -1e299  # the kernel's score for a unit that no class can have is below this


@dataclass(frozen=True, eq=False)
class Membership:
    """The log of a class's share is that of its weight plus its `slopes`, (K, terms), times a unit's terms.

    owners: each class's label, if there are labels.
    """

    slopes: Array
    owners: Labels | None = None

    def take(self, classes: Labels) -> "Membership":
        return Membership(self.slopes[classes], None if self.owners is None else self.owners[classes])

    def logits(self, weights: Array) -> Array:
        """Each class's intercept and slopes, (K, 1 + terms)."""
        return np.column_stack([np.log(np.maximum(weights, 1e-300)), self.slopes])

    def shares(self, weights: Array, terms: Array) -> Array:
        """Each class's probability given the terms alone, (n, K)."""
        table, scores = np.zeros((len(terms), len(weights))), np.empty(len(terms))
        kernels.share_out_units(table, terms, self.logits(weights), None, None, None, scores, False)
        return table

    def mean_shares(self, weights: Array, design: Design) -> Array:
        """Each class's share of a design's units, (K,)."""
        counts = design.unit_weights @ self.shares(weights, design.terms)
        return np.asarray(counts / counts.sum())


class Posterior(NamedTuple):
    """Each unit's responsibilities, times its weight, and its log-likelihood; and the flat sums of the kernel."""

    R: Array
    scores: Array
    sums: Array


class Chunk(NamedTuple):
    """Whole units: their rows' cells, and their design."""

    X: Array
    design: Design


def unit_chunks(mixture: FiniteMixture, X: Array, design: Design) -> list[Chunk]:
    """Cut where `chunks` would cut the rows, or at the end of the group that has that row."""
    ends = np.array([part.stop for part in chunks(len(X), mixture.workload, mixture.d)])
    if design.sizes is not None and len(X):
        ends = np.unique(np.searchsorted(np.cumsum(design.sizes), ends) + 1)
    parts = (design.take(slice(a, b)) for a, b in itertools.pairwise([0, *ends.tolist()]))
    return [Chunk(X[rows], own) for own, rows in parts]


class Classifier:
    """A mixture's classes under a membership, ready for chunks of units. A `kernel` may stand in for its own."""

    def __init__(self, mixture: FiniteMixture, membership: Membership, kernel: Kernel | None = None) -> None:
        self.mixture, self.kernel = mixture, kernel or mixture.kernel_with(np.ones(mixture.n_components))
        self.logits = membership.logits(mixture.weights)
        self.owners = None if membership.owners is None else membership.owners.astype(float)

    def __call__(self, chunk: Chunk, learning: bool = False) -> Posterior:
        X, design = chunk
        self.kernel.log_joint(X, of_rows := np.empty((len(X), len(self.logits))))
        table, scores = design.by_unit(of_rows), np.empty(len(design))
        arguments = design.terms, self.logits, design.labels, self.owners, design.weights
        return Posterior(table, scores, kernels.share_out_units(table, *arguments, scores, learning))

    def log_likelihood(self, X: Array, design: Design) -> float:
        return float(design.unit_weights @ self.posterior(X, design)[1])

    def posterior(self, X: Array, design: Design) -> tuple[Array, Array]:
        """Each unit's responsibilities and its log-likelihood, whatever its weight."""
        R, scores, _ = zip(*parallel_map(self, unit_chunks(self.mixture, X, design)), strict=True)
        joined = np.concatenate(scores)
        return np.concatenate(R) / design.unit_weights[:, None], np.where(joined < IMPOSSIBLE, -np.inf, joined)

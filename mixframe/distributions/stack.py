"""A weighted average of mixtures, and the distribution that any blocks make."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions.block import Block, spans_of
from mixframe.distributions.block_mixture import BlockMixture
from mixframe.distributions.kernels import StackKernel
from mixframe.distributions.mixture import FiniteMixture, Term
from mixframe.distributions.transformed import Hidden, TransformedMixture
from mixframe.family.fast import Kernel


@dataclass(frozen=True, eq=False, repr=False)
class Stack(FiniteMixture):
    """Its components are its members' in turn, and `all_weights` takes the place of the members' own."""

    members: tuple[FiniteMixture, ...]
    all_weights: Array

    @property
    def d(self) -> int:
        return self.members[0].d

    @property
    def weights(self) -> Array:
        return self.all_weights

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for member in self.members for block in member.blocks)

    @functools.cached_property
    def _spans(self) -> list[tuple[FiniteMixture, slice]]:
        return list(zip(self.members, spans_of(member.n_components for member in self.members), strict=True))

    def _owners(self, labels: Labels) -> Iterator[tuple[FiniteMixture, Labels, Labels]]:
        """Each member that has some of the labels, their places, and its own numbers for them."""
        for member, span in self._spans:
            if len(rows := np.flatnonzero((labels >= span.start) & (labels < span.stop))):
                yield member, rows, labels[rows] - span.start

    def kernel_with(self, weights: Array) -> Kernel:
        return StackKernel([(member.kernel_with(weights[span]), span) for member, span in self._spans], weights)

    def sample(self, labels: Labels, rng: Rng) -> Array:
        X = np.empty((len(labels), self.d))
        for member, rows, own in self._owners(labels):
            X[rows] = member.sample(own, rng)
        return X

    def fill(self, X: Array, wanted: Mask, labels: Labels, rng: Rng) -> Array:
        out = np.empty(X.shape)
        for member, rows, own in self._owners(labels):
            out[rows] = member.fill(X[rows], wanted[rows], own, rng)
        return out

    def terms(self, X: Array, R: Array, cells: Labels) -> Iterator[Term]:
        for member, span in self._spans:
            yield from member.terms(X, R[:, span], cells)

    def marginal(self, columns: Labels) -> "Stack":
        return Stack(tuple(member.marginal(columns) for member in self.members), self.weights)

    def support(self) -> Array:
        corners = np.concatenate([member.support() for member in self.members])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def moments(self) -> tuple[Array, Array]:
        return _joined(member.moments() for member in self.members)

    def spreads(self) -> tuple[Array, Array]:
        return _joined(member.spreads() for member in self.members)


def _joined(pairs: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    firsts, seconds = zip(*pairs, strict=True)
    return np.concatenate(firsts), np.concatenate(seconds)


def mixture_of(blocks: Sequence[Block], weights: Array) -> FiniteMixture:
    """The distribution of blocks with a weight for each component. Neighbours share the work of an equal transform."""
    first = blocks[0]
    if first.transform and all(block.transform == first.transform for block in blocks):
        return TransformedMixture(mixture_of([replace(b, transform=None) for b in blocks], weights), first.transform)
    if len(blocks) == 1 and first.kept is not None:
        return TransformedMixture(BlockMixture(replace(first, kept=None), weights), Hidden(first.kept, first.d))
    if len(blocks) == 1:
        return BlockMixture(first, weights)
    runs = [list(run) for _, run in itertools.groupby(blocks, lambda block: block.transform or object())]
    spans = spans_of(sum(block.count for block in run) for run in runs)
    members = (mixture_of(run, _normalised(weights[span])) for run, span in zip(runs, spans, strict=True))
    return Stack(tuple(members), weights)


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / weights.sum()) if weights.any() else np.full(len(weights), 1 / len(weights))

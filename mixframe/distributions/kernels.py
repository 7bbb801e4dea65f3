"""Scoring in plain NumPy: for families with no kernel of their own, for stacks, and through transforms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixframe._ext import kernels
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels
from mixframe.distributions.protocol import Transform
from mixframe.family.fast import Kernel


class TableKernel:
    """Answers everything from the table that `log_joint` writes."""

    weights: Array

    def log_joint(self, X: Array, out: Array) -> None:
        raise NotImplementedError

    def logpdf(self, X: Array, out: Array) -> None:
        table = np.empty((len(X), len(self.weights)))
        self.log_joint(X, table)
        out[:] = log_sum_exp(table)

    def responsibilities(self, X: Array, out: Array) -> None:
        self.log_joint(X, out)
        kernels.normalise_rows(out, self.weights)

    def labels(self, X: Array, out: Labels) -> None:
        table = np.empty((len(X), len(self.weights)))
        self.log_joint(X, table)
        best = table.argmax(axis=1)
        out[:] = np.where(table[np.arange(len(X)), best] == -np.inf, self.weights.argmax(), best)


class PlainKernel(TableKernel):
    def __init__(self, log_density: Callable[[Array], Array], weights: Array) -> None:
        self.log_density, self.weights = log_density, weights
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(weights)

    def log_joint(self, X: Array, out: Array) -> None:
        np.add(self.log_density(X), self.log_weights, out=out)


class StackKernel(TableKernel):
    """Several mixtures' kernels side by side, each with its span of the components."""

    def __init__(self, members: Sequence[tuple[Kernel, slice]], weights: Array) -> None:
        self.members, self.weights = members, weights

    def log_joint(self, X: Array, out: Array) -> None:
        for kernel, span in self.members:
            kernel.log_joint(X, table := np.empty((len(X), span.stop - span.start)))
            out[:, span] = table

    def logpdf(self, X: Array, out: Array) -> None:
        parts = np.empty((len(self.members), len(X)))
        for (kernel, _), part in zip(self.members, parts, strict=True):
            kernel.logpdf(X, part)
        out[:] = log_sum_exp(parts, axis=0)


@dataclass(frozen=True)
class RoutedKernel:
    """Passes rows to a method of the kernel that `route` gives for them, in the form that it gives."""

    def route(self, X: Array) -> tuple[Kernel, Array, Array | float]:
        """The kernel, its rows, and what to add to each row's log-density."""
        raise NotImplementedError

    def log_joint(self, X: Array, out: Array) -> None:
        kernel, Z, offsets = self.route(X)
        kernel.log_joint(Z, out)
        out += np.reshape(offsets, (-1, 1))

    def logpdf(self, X: Array, out: Array) -> None:
        kernel, Z, offsets = self.route(X)
        kernel.logpdf(Z, out)
        out += offsets

    def responsibilities(self, X: Array, out: Array) -> None:
        kernel, Z, _ = self.route(X)
        kernel.responsibilities(Z, out)

    def labels(self, X: Array, out: Labels) -> None:
        kernel, Z, _ = self.route(X)
        kernel.labels(Z, out)


@dataclass(frozen=True)
class TransformedKernel(RoutedKernel):
    base: Kernel
    transform: Transform

    def route(self, X: Array) -> tuple[Kernel, Array, Array]:
        return self.base, *self.transform.forward(X)


@dataclass(frozen=True)
class WholeRowsKernel(RoutedKernel):
    """A family's fast kernel that takes no missing cells, and a plain one for the chunks that have any."""

    fast: Kernel
    plain: Kernel

    def route(self, X: Array) -> tuple[Kernel, Array, float]:
        return self.plain if np.isnan(X).any() else self.fast, X, 0.0

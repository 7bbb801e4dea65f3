"""Scoring in plain NumPy, for families with no kernel of their own and for mixed families."""

from collections.abc import Callable, Sequence

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels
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
        peak = out.max(axis=1, keepdims=True)
        np.exp(out - np.maximum(peak, -1e308), out=out)
        out[peak[:, 0] == -np.inf] = self.weights  # a row outside every support says nothing
        out /= out.sum(axis=1, keepdims=True)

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


class MixedKernel(TableKernel):
    """Several blocks' kernels side by side."""

    def __init__(self, kernels: Sequence[Kernel], weights: Sequence[Array]) -> None:
        self.kernels, self.counts, self.weights = kernels, [len(w) for w in weights], np.concatenate(weights)

    def log_joint(self, X: Array, out: Array) -> None:
        at = 0
        for kernel, count in zip(self.kernels, self.counts, strict=True):
            table = np.empty((len(X), count))
            kernel.log_joint(X, table)
            out[:, at : at + count], at = table, at + count

    def logpdf(self, X: Array, out: Array) -> None:
        parts = np.empty((len(self.kernels), len(X)))
        for kernel, part in zip(self.kernels, parts, strict=True):
            kernel.logpdf(X, part)
        out[:] = log_sum_exp(parts, axis=0)


def joined_kernel(weighted: Sequence[tuple[Kernel, Array]]) -> tuple[Kernel, Array]:
    """One kernel and its weights, from several."""
    if len(weighted) == 1:
        return weighted[0]
    kernel = MixedKernel([kernel for kernel, _ in weighted], [weights for _, weights in weighted])
    return kernel, kernel.weights

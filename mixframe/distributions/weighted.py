"""The density itself: blocks with weights, on rows of float64 cells. `Model` puts users' tables around it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.checks import check_cells, column_label
from mixframe.common.chunks import as_floats, chunks
from mixframe.common.types import Array, Label, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.data.rows import Rows
from mixframe.distributions import answers, routes
from mixframe.distributions.block import Block
from mixframe.distributions.kernels import joined_kernel
from mixframe.distributions.view import ViewKernel
from mixframe.errors import Breakdown
from mixframe.family.components import frozen
from mixframe.family.fast import FastPaths, Kernel
from mixframe.family.parameters import Simplex

DRAWN_CELLS = 2**18  # in one task


@dataclass(frozen=True, eq=False, repr=False)
class WeightedBlocks:
    """Blocks of components, and one weight for each component."""

    blocks: tuple[Block, ...]
    weights: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        object.__setattr__(self, "weights", frozen(self.weights))
        if self.weights.shape != (sum(block.count for block in self.blocks),):
            raise ValueError(f"weights must have one value for each component; got shape {self.weights.shape}.")
        if fault := Simplex().fault(self.weights):
            raise Breakdown(f"weights must be {fault}; got {self.weights}.")
        if len(widths := set(map(answers.width, self.blocks))) > 1:
            raise ValueError(f"The blocks must have the same dimension; got {sorted(widths)}.")

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # and nothing that it has cached

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def width(self) -> int:
        """The number of columns that the blocks show."""
        return answers.width(self.blocks[0])

    @property
    def d(self) -> int:
        """The number of columns in a row that is asked about or drawn."""
        return self.width

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each block's components are among the weights."""
        ends = itertools.accumulate(block.count for block in self.blocks)
        return [slice(end - block.count, end) for block, end in zip(self.blocks, ends, strict=True)]

    @functools.cached_property
    def workload(self) -> int:
        """How many Gaussian components would cost as much to score."""
        return max(1, round(sum(block.count * FastPaths(block.family).workload(block.d) for block in self.blocks)))

    def _kernel(self, missing: bool) -> Kernel:
        weights = [self.weights[span] for span in self.spans]
        runs = itertools.groupby(zip(self.blocks, weights, strict=True), lambda pair: (pair[0].view, pair[0].d))
        kernels = []
        for (view, d), run in runs:  # neighbours with one view share the work of changing the rows
            own = [(routes.kernel(block, w, missing or view.kept is not None), w) for block, w in run]
            inner, w = joined_kernel(own)
            kernels.append((inner if view.is_plain else ViewKernel(view, d, inner), w))
        return joined_kernel(kernels)[0]

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Scores chunks of float64 rows, with no checks."""
        return self._kernel(False)

    @functools.cached_property
    def _kernel_for_holes(self) -> Kernel:
        return self._kernel(True)

    def empty_answer(self, method: str, n: int) -> NDArray[Any]:
        """The array that a method of the kernel writes for n rows."""
        shape = (n, self.n_components) if method == "responsibilities" else n
        return np.empty(shape, np.intp if method == "labels" else float)

    def evaluate(
        self, method: str, X: NDArray[Any], order: Sequence[int] | None = None, label: Label = column_label
    ) -> NDArray[Any]:
        """What a method of the kernel writes for rows of any number and dtype, whose columns are taken in `order`."""
        out = self.empty_answer(method, len(X))
        lean = getattr(self.kernel, "is_lean", False)

        def work(part: slice) -> None:
            chunk = as_floats(X[part], lean)
            if lean:
                if not getattr(self.kernel, method)(chunk if order is None else chunk[:, order], out[part]):
                    check_cells(chunk, part.start, label)
                return
            kernel = self._kernel_for_holes if check_cells(chunk, part.start, label) else self.kernel
            getattr(kernel, method)(chunk if order is None else chunk[:, order], out[part])

        parallel_map(work, chunks(len(X), self.workload, self.width, lean))
        return out

    def mean_logpdf(self, rows: Rows) -> float:
        """The mean log-density of weighted rows."""

        def work(X: Array, w: Array | None) -> Array:
            values = np.empty(len(X))
            self.kernel.logpdf(X, values)
            return np.array([values.sum() if w is None else w @ values])

        return float(rows.sum(work, self.workload)[0]) / rows.total

    def support(self) -> Array:
        """The lowest and highest corner of the box outside which there is no mass, (2, d)."""
        corners = np.concatenate([answers.support(block) for block in self.blocks])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def draw(self, n: int, rng: Rng) -> tuple[Array, Labels]:
        """n independent rows, and the component that made each."""
        size = max(DRAWN_CELLS // self.width, self.n_components * self.width)  # repays preparing the components
        if n <= size:
            return self._draw_at_once(n, rng)
        X, labels = np.empty((n, self.d)), np.empty(n, np.intp)

        def work(first: int, rng: Rng) -> None:
            X[first : first + size], labels[first : first + size] = self._draw_at_once(min(size, n - first), rng)

        seeded_map(work, range(0, n, size), rng)
        return X, labels

    def _draw_at_once(self, n: int, rng: Rng) -> tuple[Array, Labels]:
        labels = kernels.choose(self.weights, rng.random(n))
        if len(self.blocks) == 1:
            return answers.sample(self.blocks[0], labels, rng), labels
        X = np.empty((n, self.width))
        for block, span in zip(self.blocks, self.spans, strict=True):
            if (own := (labels >= span.start) & (labels < span.stop)).any():
                X[own] = answers.sample(block, labels[own] - span.start, rng)
        return X, labels

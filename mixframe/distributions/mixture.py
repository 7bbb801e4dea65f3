"""What all finite mixtures answer, given a few things that each kind says about its components."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.checks import check_cells, column_label
from mixframe.common.chunks import as_floats, chunks
from mixframe.common.types import Array, Label, Labels, Mask, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.family.contract import Family
from mixframe.family.fast import FastPaths, Kernel
from mixframe.family.queries import Laws, Queries
from mixframe.integration.univariate import MixedDistributions

TASK_CELLS = 2**18  # the numbers that one task of drawing or conditioning holds at a time
GRID_COST = 256  # the numbers that a cell's distribution takes on a grid, where a formula takes about one

Term: TypeAlias = tuple[Laws, Labels, Array]  # some components' distributions of cells, each one's cell and its weight
# Makes a mixture of a family from the rows' starting responsibilities, in some steps of EM. The fit loop supplies it.
RoughFit: TypeAlias = Callable[[Family, Rows, Array, int, Rng], "FiniteMixture"]


@dataclass(frozen=True, eq=False, repr=False)
class FiniteMixture(ABC):
    """A `Tractable` distribution whose rows each come from one of K components."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # and nothing that it has cached

    @property
    @abstractmethod
    def d(self) -> int: ...

    @property
    @abstractmethod
    def weights(self) -> Array: ...

    @property
    @abstractmethod
    def blocks(self) -> tuple[Block, ...]:
        """The components, from which and the weights `mixture_of` would build it again."""

    @abstractmethod
    def kernel_with(self, weights: Array) -> Kernel:
        """Scores rows under these weights in place of its own."""

    @abstractmethod
    def sample(self, labels: Labels, rng: Rng) -> Array:
        """One draw from each of the labelled components."""

    @abstractmethod
    def fill(self, X: Array, wanted: Mask, labels: Labels, rng: Rng) -> Array:
        """X with each row's wanted cells drawn together from its labelled component."""

    @abstractmethod
    def terms(self, X: Array, R: Array, cells: Labels) -> Iterator[Term]:
        """Those of the conditionals of the numbered cells (-1 marks the others), under the responsibilities R."""

    @abstractmethod
    def marginal(self, columns: Labels) -> "FiniteMixture": ...

    @abstractmethod
    def support(self) -> Array:
        """The lowest and highest corner of the box outside which there is no mass, (2, d)."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d)."""

    def spreads(self) -> tuple[Array, Array]:
        """Each component's means and variances, both (K, d). They may be far cheaper than its correlations."""
        means, covariances = self.moments()
        return means, covariances.diagonal(0, 1, 2)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    # Scores

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Scores chunks of float64 rows, with no checks."""
        return self.kernel_with(self.weights)

    @functools.cached_property
    def workload(self) -> int:
        """How many Gaussian components would cost as much to score."""
        return max(1, round(sum(block.count * FastPaths(block.family).workload(block.d) for block in self.blocks)))

    def evaluate(
        self, method: str, X: NDArray[Any], order: Sequence[int] | None = None, label: Label = column_label
    ) -> NDArray[Any]:
        """What a method of the kernel writes for rows of any number and dtype, whose columns are taken in `order`."""
        shape = (len(X), self.n_components) if method == "responsibilities" else len(X)
        out, lean = np.empty(shape, np.intp if method == "labels" else float), getattr(self.kernel, "is_lean", False)

        def work(part: slice) -> None:
            chunk = as_floats(X[part], lean)
            if not lean:
                check_cells(chunk, part.start, label)
            is_finite = getattr(self.kernel, method)(chunk if order is None else chunk[:, order], out[part])
            if lean and not is_finite:
                check_cells(chunk, part.start, label)

        parallel_map(work, chunks(len(X), self.workload, self.d, lean))
        return out

    def logpdf(self, X: Array) -> Array:
        return self.evaluate("logpdf", X)

    def responsibilities(self, X: Array) -> Array:
        """Each component's probability given each row, (n, K)."""
        return self.evaluate("responsibilities", X)

    def mean_logpdf(self, rows: Rows) -> float:
        def work(X: Array, w: Array | None) -> Array:
            self.kernel.logpdf(X, values := np.empty(len(X)))
            return np.array([values.sum() if w is None else w @ values])

        return float(rows.sum(work, self.workload)[0]) / rows.total

    # Draws

    def draw(self, n: int, rng: Rng) -> Array:
        return self.draw_labelled(n, rng)[0]

    def draw_labelled(self, n: int, rng: Rng) -> tuple[Array, Labels]:
        """n independent rows, and the component that made each."""
        size = max(TASK_CELLS // self.d, self.n_components * self.d)  # repays preparing the components
        if n <= size:
            labels = kernels.choose(self.weights, rng.random(n))
            return self.sample(labels, rng), labels
        X, labels = np.empty((n, self.d)), np.empty(n, np.intp)

        def work(first: int, rng: Rng) -> None:
            X[first : first + size], labels[first : first + size] = self.draw_labelled(min(size, n - first), rng)

        seeded_map(work, range(0, n, size), rng)
        return X, labels

    def fixed_draws(self) -> Iterator[Array]:
        """Many of each component in turn, the same at every call."""
        rng, size = np.random.default_rng(0), max(2048, TASK_CELLS // self.n_components)
        return (self.sample(np.full(size, k), rng) for k in range(self.n_components))

    # Conditioning

    @functools.cached_property
    def has_conditional_formulas(self) -> bool:
        """If not, some components condition on a grid, which is slow and large."""
        return all(Queries(block.family).conditional for block in self.blocks)

    def conditionals(self, X: Array, wanted: Mask) -> Laws:
        return self.mixed_conditionals(X, wanted, self.responsibilities(X))

    def mixed_conditionals(self, X: Array, wanted: Mask, R: Array, is_whole: bool = False) -> MixedDistributions:
        """The same under the responsibilities R. `is_whole` says that the cells take whole numbers only."""
        cells, count = np.full(X.shape, -1), np.count_nonzero(wanted)
        cells[wanted] = np.arange(count)
        return MixedDistributions(int(count), list(self.terms(X, R, cells)), is_whole)

    def by_component(self, columns: Mask) -> MixedDistributions:
        """Each component's marginal distribution of each of some columns, component after component."""
        blank = np.full((self.n_components, self.d), np.nan)
        return self.mixed_conditionals(blank, np.broadcast_to(columns, blank.shape), np.eye(self.n_components))

    def compiled_means(self, X: Array) -> Array | None:
        """X with each missing cell at its conditional mean, if the kernel has a formula for that."""
        if not (impute := getattr(self.kernel, "impute", None)):
            return None
        out, parts = X.copy(), chunks(len(X), self.workload, self.d, lean=True)
        return out if all(parallel_map(lambda part: impute(X[part], out[part]), parts)) else None

    def complete(self, X: Array, rng: Rng) -> Array:
        out, rows = X.copy(), np.isnan(X).any(axis=1)
        if rows.any():
            out[rows] = self.complete_labelled(X[rows], rng)[0]
        return out

    def complete_labelled(self, X: Array, rng: Rng) -> tuple[Array, Labels]:
        """X with each row's missing cells drawn together, and the component that they were drawn from."""
        out, labels = X.copy(), np.zeros(len(X), np.intp)

        def choose(rows: Labels, rng: Rng) -> None:
            cumulative = self.responsibilities(X[rows]).cumsum(axis=1)
            labels[rows] = (cumulative < rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)

        def fill(rows: Labels, rng: Rng) -> None:
            out[rows] = self.fill(X[rows], np.isnan(X[rows]), labels[rows], rng)

        seeded_map(choose, np.array_split(np.arange(len(X)), len(X) * self.n_components // (4 * TASK_CELLS) + 1), rng)
        cost = max(block.count for block in self.blocks) + self.d * (1 if self.has_conditional_formulas else GRID_COST)
        # Sorted by component, a task's rows need few of the blocks.
        tasks = np.array_split(np.argsort(labels, kind="stable"), len(X) * cost // (2 * TASK_CELLS) + 1)
        seeded_map(fill, [rows for rows in tasks if len(rows)], rng)
        return out, labels

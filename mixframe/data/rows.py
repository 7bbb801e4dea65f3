"""Weighted rows, and the one map-and-sum over them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.data.columns import Columns, describe
from mixframe.data.sampling import copies, distinct, spread_indices
from mixframe.data.table import MAX_COLUMNS, as_table, as_weights, check_cells, check_matrix
from mixframe.data.types import Array, Names, Rng
from mixframe.data.workers import in_order, parallel_map

SAMPLE_SIZE = 32768  # larger tables are described, and started, on this many rows


def row_cost(n_components: int, d: int) -> float:
    """Roughly the processor cycles that one row takes in a pass. It only decides how work is cut up."""
    return n_components * (3 + d / 4 + d * d / 7)


@functools.lru_cache(256)
def chunks(n: int, n_components: int, d: int) -> tuple[slice, ...]:
    """Cut n rows into pieces long enough to repay a thread, yet quick to interrupt and small in memory."""
    cost = row_cost(n_components, d)
    longest = min(65536, max(1536, 2e8 / cost), max(384, 2**19 / n_components), max(384, 2**20 / d))
    worth_sharing = min(8, n * cost // 4e5, n // (8 * d))
    count = int(max(-(-n // longest), worth_sharing // 2 * 2, 1))
    return tuple(slice(n * i // count, n * (i + 1) // count) for i in range(count))


def as_floats(X: NDArray[Any]) -> Array:
    """The same cells as native, aligned float64, copied only if they are not."""
    return X if X.dtype == np.float64 and X.flags.aligned else X.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table to fit. `X` may be of any real dtype and larger than memory; `chunk` hands out float64."""

    X: NDArray[Any]
    weights: Array | None = None
    names: Names = None

    @classmethod
    def checked(cls, table: Any, sample_weight: Any = None) -> Self:
        """Rows from a user's table and weights."""
        X, names = as_table(table)
        check_matrix(X)
        if not X.size:
            what = "feature" if len(X) else "sample"
            raise ValueError(f"X has 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
        if X.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {X.shape[1]} columns and the limit is {MAX_COLUMNS}. Reduce them first, as by PCA."
            )
        X = as_floats(X) if X.size <= 2**22 else X
        parallel_map(lambda part: check_cells(as_floats(X[part]), part.start, names), chunks(len(X), 1, X.shape[1]))
        return cls(X, as_weights(sample_weight, len(X)), names)

    @property
    def n(self) -> int:
        return len(self.X)

    @property
    def d(self) -> int:
        return int(self.X.shape[1])

    @functools.cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.n if self.weights is None else self.weights.sum())

    def chunk(self, part: slice = slice(None)) -> tuple[Array, Array | None]:
        """Some rows and their weights, without the rows of weight zero."""
        X = as_floats(self.X[part])
        if self.weights is None:
            return X, None
        w = self.weights[part]
        return (X, w) if w.all() else (X[w > 0], w[w > 0])

    def weighted(self) -> tuple[Array, Array]:
        """All the rows that count, and a weight for each."""
        X, w = self.chunk()
        return X, np.ones(len(X)) if w is None else w

    def sum(self, work: Callable[[Array, Array | None], Array], n_components: int = 1) -> Array:
        """Add up work(X, w) over fixed chunks, in index order. `work` returns a new array."""
        totals: list[Array] = []

        def add(value: Array) -> None:
            if totals:
                totals[0] += value
            else:
                totals.append(value)

        in_order(lambda part: work(*self.chunk(part)), chunks(self.n, n_components, self.d), add)
        return totals[0]

    def is_one_chunk(self, n_components: int) -> bool:
        """Whether `sum` would take all the rows at once."""
        return len(chunks(self.n, n_components, self.d)) == 1

    @functools.cached_property
    def _spread(self) -> tuple[Array, Array]:
        """All the rows or, of a large table, a fair share and those that hold a column's lowest or highest value."""
        if self.n <= SAMPLE_SIZE:
            return self.weighted()
        picked = spread_indices(self.n, self.weights, SAMPLE_SIZE)

        def edges(part: slice) -> Array:
            X, _ = self.chunk(part)
            return X[kernels.extremes(X).ravel()] if len(X) else X

        outer = np.concatenate(parallel_map(edges, chunks(self.n, 1, self.d)))
        outer = outer[np.unique(kernels.extremes(outer))]
        w = np.full(len(picked) + len(outer), self.total / self.n)
        w[: len(picked)] = (self.total - w[len(picked) :].sum()) / len(picked)
        return np.concatenate(
            [as_floats(self.X.take(picked, axis=0) if self.X.flags.c_contiguous else self.X[picked]), outer]
        ), w

    @functools.cached_property
    def columns(self) -> Columns:
        """Each column's range, spread and resolution."""
        return describe(*self._spread, self.total, self.names)

    @functools.cached_property
    def sample(self) -> "Rows":
        """Distinct rows that stand for the table, in an order that depends on neither its order nor its units."""
        X, w = distinct(*self._spread, self.columns)
        if self.n > SAMPLE_SIZE and len(X) < SAMPLE_SIZE // 32:  # so heavily tied that every row can be counted
            parts = parallel_map(lambda part: distinct(*self.chunk(part), self.columns), chunks(self.n, 1, self.d))
            X, w = distinct(np.concatenate([X for X, _ in parts]), np.concatenate([w for _, w in parts]), self.columns)
        return Rows(X, w, self.names)

    @functools.cached_property
    def summary(self) -> "Rows":
        """The sample, weighing as much as the evidence that a search may use: rows drawn for it, less mere copies."""
        X, w = self.sample.weighted()
        thinned = self.n > SAMPLE_SIZE and len(X) >= SAMPLE_SIZE // 32
        w = w * min(1, SAMPLE_SIZE / self.total) if thinned else w
        rows = Rows(X, w / copies(w, self.columns), self.names)
        return rows.described_as(self)

    def described_as(self, whole: "Rows") -> Self:
        """These distinct rows, taking their columns' description from the table that they came from."""
        vars(self).update(columns=whole.columns, sample=self, summary=self)
        return self

    def folds(self, count: int, rng: Rng) -> list[tuple["Rows", "Rows"]]:
        """Pairs of training and held-out rows. Call it on a sample, so that equal rows share a fold."""
        X, w = self.weighted()
        # Neighbours in the sample's order go to different folds, which spreads each fold over the table.
        fold = rng.permuted(np.tile(np.arange(count), (len(X) // count + 1, 1)), axis=1).ravel()[: len(X)]
        return [
            (
                Rows(X[fold != i], w[fold != i], self.names).described_as(self),
                Rows(X[fold == i], w[fold == i], self.names),
            )
            for i in range(count)
        ]

    def dequantised(self, rng: Rng) -> "Rows":
        """The rows spread evenly over the intervals that round to them, so that ties cannot attract a spike."""
        X, w = (self.sample if self.n <= SAMPLE_SIZE else self).weighted()
        repeats = np.ceil(w * min(1, max(SAMPLE_SIZE, len(X)) / w.sum()) - 1e-9).astype(np.intp).clip(1)
        X = np.repeat(X, repeats, axis=0)
        X += rng.uniform(-0.5, 0.5, X.shape) * self.columns.step
        return Rows(X, np.repeat(w / repeats, repeats), self.names)

    def has_distinct(self, count: int) -> bool:
        """Whether at least `count` of the rows differ. The first few usually settle it."""
        return len(set(self.chunk(slice(2 * count))[0][:, 0].tolist())) >= count or self.sample.n >= count

    def __post_init__(self) -> None:
        if self.X.ndim != 2 or (self.weights is not None and self.weights.shape != (len(self.X),)):
            raise ValueError("Rows takes X of shape (n, d) and weights of shape (n,).")

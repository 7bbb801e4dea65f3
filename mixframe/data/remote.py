"""Dask arrays and data frames. Their rows stay on the workers; only parameters, statistics and samples travel."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.data.rows import Change, Rows, Total, inspect
from mixframe.data.table import as_table, check_size, check_weights, weight_scale
from mixframe.data.types import Array, Rng


def is_remote(table: Any) -> bool:
    return hasattr(table, "__dask_graph__")


def as_rows(table: Any, sample_weight: Any = None) -> Rows:
    """Checked rows from a user's table, wherever it is."""
    return RemoteRows.spread(table, sample_weight) if is_remote(table) else Rows.checked(table, sample_weight)


def _whole_rows(table: Any) -> Any:
    """With every column of a row in one partition."""
    if hasattr(table, "rechunk"):
        return table.rechunk({1: -1}) if table.ndim == 2 else table
    return table


def _partitions(table: Any) -> list[Any]:
    return list(np.ravel(np.array(_whole_rows(table).to_delayed(), dtype=object)))


def empty_like(table: Any) -> Any:
    """A local table with the same columns and no rows."""
    return np.empty((0, *table.shape[1:]), table.dtype) if hasattr(table, "rechunk") else table._meta


def lazily(answer: Callable[[Any], NDArray[Any]], table: Any) -> Any:
    """A Dask array of `answer` on each partition. Wrong columns are refused at once."""
    import dask
    import dask.array

    sample, task = answer(empty_like(table)), dask.delayed(answer, pure=False)
    parts = _partitions(table)
    lengths = table.chunks[0] if hasattr(table, "rechunk") else [np.nan] * len(parts)
    pieces = [
        dask.array.from_delayed(task(part), (length, *sample.shape[1:]), sample.dtype)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return dask.array.concatenate(pieces, allow_unknown_chunksizes=True)


def _compute(tasks: list[Any]) -> tuple[Any, ...]:
    import dask

    return tuple(dask.compute(*tasks))


def _load(partition: Any, weights: Any, number: int) -> Rows:
    try:
        X, names = as_table(partition)
        holes, blank = inspect(X, names)
        w = None if weights is None and not len(blank) else check_weights(1 if weights is None else weights, len(X))
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
    if w is not None:
        w = w.copy()
        w[blank] = 0
    rows = Rows(X, w, names)
    vars(rows)["has_holes"] = holes
    return rows


def _survey(rows: Rows) -> tuple[int, bool, list[float]]:
    """The rows, whether they have holes, and their weights' sum, largest, norm and distance from whole numbers."""
    if (w := rows.weights) is None or not rows.n:
        return rows.n, rows.has_holes, [rows.n, min(rows.n, 1), rows.n**0.5, 0]
    largest = w.max() or 1
    return rows.n, rows.has_holes, [w.sum(), w.max(), largest * np.linalg.norm(w / largest), abs(w - w.round()).max()]


def _scaled(rows: Rows, scale: float) -> Rows:
    return replace(rows, weights=np.full(rows.n, scale) if rows.weights is None else rows.weights * scale)


def _visit(rows: Rows, changes: tuple[tuple[Change, int], ...], number: int, visit: Callable[[Rows], Any]) -> Any:
    return visit(replace(rows, changes=tuple((change, seed + number) for change, seed in changes)))


@dataclass(frozen=True, eq=False)
class RemoteRows(Rows):
    """`X` has no rows. `parts` are delayed `Rows`, with `sizes` rows and `totals` weight in each."""

    parts: tuple[Any, ...] = ()
    sizes: tuple[int, ...] = ()
    totals: tuple[float, ...] = ()

    @classmethod
    def spread(cls, table: Any, sample_weight: Any) -> "RemoteRows":
        """Check each partition where it is, and keep it there. A lost worker's partitions are made again."""
        import dask

        X, names = as_table(empty_like(table))
        check_size((1, *X.shape[1:]))
        partitions = _partitions(table)
        weights = _weight_partitions(sample_weight, table, partitions)
        pairs = enumerate(zip(partitions, weights, strict=True))
        parts = dask.persist(*(dask.delayed(_load)(partition, w, i) for i, (partition, w) in pairs))
        sizes, holes, facts = zip(*_compute([dask.delayed(_survey)(part) for part in parts]), strict=True)
        check_size((sum(sizes), X.shape[1]))
        totals, largest, norms, fractions = np.array(facts).T
        scale = weight_scale(totals.sum(), largest.max(), float(np.hypot.reduce(norms)), not fractions.any())
        if scale != 1:
            parts = dask.persist(*(dask.delayed(_scaled)(part, scale) for part in parts))
        rows = cls(X, None, names, (), parts, sizes, tuple(totals * scale))
        vars(rows).update(has_holes=any(holes), total=float(totals.sum() * scale))
        return rows

    @property
    def n(self) -> int:
        return sum(self.sizes)

    @property
    def is_small(self) -> bool:
        return False

    @functools.cached_property
    def total(self) -> float:
        return float(self.sum(lambda X, w: np.array([len(X) if w is None else w.sum()]))[0])

    def _each(self, visits: list[Callable[[Rows], Any]]) -> tuple[Any, ...]:
        import dask

        task, changes = dask.delayed(_visit), dask.delayed(self.changes, traverse=False)
        packed = {id(visit): dask.delayed(visit, traverse=False) for visit in visits}  # sent once
        pairs = enumerate(zip(self.parts, visits, strict=True))
        return _compute([task(part, changes, i, packed[id(visit)]) for i, (part, visit) in pairs if self.totals[i]])

    def sum(self, work: Callable[[Array, Array | None], Total], n_components: int = 1) -> Total:
        visit = operator.methodcaller("sum", work, n_components)
        total: Total = functools.reduce(operator.add, self._each([visit] * len(self.parts)))
        return total

    def is_one_chunk(self, n_components: int) -> bool:
        return False

    def chunk(self, part: slice = slice(None)) -> tuple[Array, Array | None]:
        raise ValueError("The rows of a Dask table stay on the workers. Use `sum`, `pick` or `sample`.")

    def pick(self, size: int, phase: float = 0) -> Array:
        counts = np.diff(np.rint(size * np.cumsum([0, *self.totals]) / np.sum(self.totals))).astype(int)
        return np.concatenate(self._each([operator.methodcaller("pick", int(count), phase) for count in counts]))

    def through(self, change: Change, rng: Rng) -> Rows:
        return replace(self, changes=(*self.changes, (change, int(rng.integers(2**62)))))


def _weight_partitions(sample_weight: Any, table: Any, partitions: list[Any]) -> list[Any]:
    """The weights, cut as the table is."""
    import dask

    if sample_weight is None or np.isscalar(sample_weight):
        return [sample_weight] * len(partitions)
    if hasattr(sample_weight, "rechunk") and hasattr(table, "rechunk") and sample_weight.shape == table.shape[:1]:
        sample_weight = sample_weight.rechunk(table.chunks[:1])
    if is_remote(sample_weight):
        if len(weights := _partitions(sample_weight)) != len(partitions):
            raise ValueError(f"sample_weight must have X's {len(partitions)} partitions; it has {len(weights)}.")
        return weights
    ends = np.cumsum(_compute([dask.delayed(len)(partition) for partition in partitions]))
    return np.split(check_weights(sample_weight, ends[-1]), ends[:-1])

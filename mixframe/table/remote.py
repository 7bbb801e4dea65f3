"""Dask arrays and data frames. Their rows stay on the workers; only parameters, statistics and samples travel."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixframe.table.reading import as_table, check_size
from mixframe.table.rows import Change, Rows, Total, inspect
from mixframe.table.schema import Schema
from mixframe.table.types import Array
from mixframe.table.weights import check_weights, weight_scale

Kept: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]  # results that stay on the workers, and a report on each


def is_remote(table: Any) -> bool:
    return hasattr(table, "__dask_graph__")


def as_rows(table: Any, sample_weight: Any = None, type: str = "real") -> Rows:
    """Checked rows from a user's table, wherever it is."""
    return (RemoteRows.spread if is_remote(table) else Rows.checked)(table, sample_weight, type)


def _is_array(table: Any) -> bool:
    return hasattr(table, "rechunk")


def _partitions(table: Any) -> list[Any]:
    """Delayed pieces, each of whole rows. A frame's optimiser may join some, as it does small files."""
    if not _is_array(table):
        return list(table.to_delayed())
    return list((table.rechunk({1: -1}) if table.ndim == 2 else table).to_delayed().ravel())


def empty_like(table: Any) -> Any:
    """A local table with the same columns and no rows."""
    return np.empty((0, *table.shape[1:]), table.dtype) if _is_array(table) else table._meta


def lazily(answer: Callable[[Any], NDArray[Any]], table: Any) -> Any:
    """A Dask array of `answer` on each partition. Wrong columns are refused at once."""
    import dask
    import dask.array

    sample, task = answer(empty_like(table)), dask.delayed(answer, pure=False)
    parts = _partitions(table)
    if not _is_array(table) and len(parts) != table.npartitions:  # the answer must line up with the frame
        parts = table.to_delayed(optimize_graph=False)
    lengths = table.chunks[0] if _is_array(table) else [np.nan] * len(parts)
    pieces = [
        dask.array.from_delayed(task(part), (length, *sample.shape[1:]), sample.dtype)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return dask.array.concatenate(pieces, allow_unknown_chunksizes=True)


def _tasks(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`, delayed."""
    import dask

    return list(map(dask.delayed(function, pure=False), *arguments))


def _computed(function: Callable[..., Any], *arguments: Iterable[Any]) -> tuple[Any, ...]:
    """`map` on the workers, with the results brought back."""
    import dask

    return tuple(dask.compute(*_tasks(function, *arguments)))


def _kept(report: Callable[[Any], Any], function: Callable[..., Any], *arguments: Iterable[Any]) -> Kept:
    """`map` with the results left on the workers, and a report on each. Those of a lost worker are made again."""
    import dask

    parts = tuple(dask.persist(*_tasks(function, *arguments)))
    return parts, _computed(report, parts)


class _Survey(NamedTuple):
    """A partition's rows, whether they have holes, and its weights' sum, largest, norm and whether they are counts."""

    n: int
    has_holes: bool
    total: float
    largest: float
    norm: float
    whole: bool

    @classmethod
    def of(cls, rows: Rows) -> "_Survey":
        if (w := rows.weights) is None or not rows.n:
            return cls(rows.n, rows.has_holes, rows.n, min(rows.n, 1), rows.n**0.5, True)
        norm = w.max() * float(np.linalg.norm(w / (w.max() or 1)))
        return cls(rows.n, rows.has_holes, w.sum(), w.max(), norm, bool((w == np.rint(w)).all()))


@contextlib.contextmanager
def _naming(partition: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {partition}: {error}") from None


def _load(schema: Schema, partition: Any, number: int) -> Rows:
    """Checked rows, of which those with nothing observed have no weight."""
    with _naming(number):
        X = as_table(partition).cells
        holes, blank = inspect(X, schema)
    rows = Rows(X, np.isin(np.arange(len(X)), blank, invert=True) * 1.0 if len(blank) else None, schema)
    vars(rows)["has_holes"] = holes
    return rows


def _weighted(rows: Rows, weights: Any, number: int) -> Rows:
    with _naming(number):
        w = check_weights(weights, rows.n)
    weighted = replace(rows, weights=w if rows.weights is None else w * rows.weights)
    vars(weighted)["has_holes"] = rows.has_holes
    return weighted


def _with_weights(parts: Sequence[Any], sizes: Sequence[int], sample_weight: Any) -> Kept:
    """The partitions with a user's weights, however those are cut."""
    ends = np.cumsum(sizes)
    weights: Sequence[Any]
    if is_remote(sample_weight):
        pieces, lengths = _kept(len, np.asarray, _partitions(sample_weight))  # which last only while they are held
        if sum(lengths) != ends[-1] or sample_weight.ndim != 1:
            raise ValueError(
                f"sample_weight must be flat, with a value for each of {ends[-1]} rows; it has {sum(lengths)}."
            )
        weights = _tasks(np.concatenate, map(functools.partial(_stretch, pieces, lengths), ends - sizes, ends))
    elif np.isscalar(sample_weight):
        weights = [sample_weight] * len(parts)
    else:
        weights = np.split(check_weights(sample_weight, ends[-1]), ends[:-1])
    return _kept(_Survey.of, _weighted, parts, weights, itertools.count())


def _stretch(pieces: Sequence[Any], lengths: Sequence[int], start: int, stop: int) -> list[Any]:
    """The slices of delayed pieces that hold the values from `start` to `stop`."""
    spans = zip(pieces, itertools.pairwise([0, *itertools.accumulate(lengths)]), strict=True)
    return [piece[max(start - a, 0) : stop - a] for piece, (a, b) in spans if a < stop and b > start] or [[]]


def _visit(visit: Callable[..., Any], changes: tuple[tuple[Change, int], ...], rows: Rows, number: int) -> Any:
    return visit(replace(rows, changes=tuple((change, seed + number) for change, seed in changes)), number)


@dataclass(frozen=True, eq=False)
class RemoteRows(Rows):
    """`X` has no rows. `parts` are delayed `Rows`, with `sizes` rows and `totals` weight in each."""

    parts: tuple[Any, ...] = ()
    sizes: tuple[int, ...] = ()
    totals: tuple[float, ...] = ()

    @classmethod
    def spread(cls, table: Any, sample_weight: Any, type: str) -> "RemoteRows":
        """Check each partition where it is, and keep it there."""
        X, names = as_table(empty_like(table))
        check_size((1, *X.shape[1:]))
        schema = Schema.plain(X.shape[1], names, type)
        parts, surveys = _kept(_Survey.of, functools.partial(_load, schema), _partitions(table), itertools.count())
        sizes = tuple(survey.n for survey in surveys)
        check_size((sum(sizes), X.shape[1]))
        if sample_weight is not None:
            parts, surveys = _with_weights(parts, sizes, sample_weight)
        _, holes, totals, largest, norms, whole = zip(*surveys, strict=True)
        scale = weight_scale(sum(totals), max(largest), math.hypot(*norms), all(whole))
        if scale != 1:
            parts, surveys = _kept(_Survey.of, _weighted, parts, itertools.repeat(scale), itertools.count())
        rows = cls(X, None, schema, (), parts, sizes, tuple(survey.total for survey in surveys), unit=1 / scale)
        vars(rows).update(has_holes=any(holes), total=float(sum(rows.totals)))
        return rows

    @property
    def n(self) -> int:
        return sum(self.sizes)

    @property
    def is_small(self) -> bool:
        return False

    def _each(self, visit: Callable[[Rows, int], Any]) -> tuple[Any, ...]:
        """visit(rows, number) of each partition that counts."""
        numbers = [i for i, total in enumerate(self.totals) if total]
        return _computed(functools.partial(_visit, visit, self.changes), [self.parts[i] for i in numbers], numbers)

    def sum(self, work: Callable[[Array, Array | None], Total], n_components: int = 1) -> Total:
        total: Total = functools.reduce(operator.add, self._each(lambda rows, _: rows.sum(work, n_components)))
        return total

    def is_one_chunk(self, n_components: int) -> bool:
        return False

    def chunk(self, part: slice = slice(None)) -> tuple[Array, Array | None]:
        raise ValueError("The rows of a Dask table stay on the workers. Use `sum`, `pick` or `sample`.")

    def pick(self, size: int, phase: float = 0) -> Array:
        counts = np.diff(np.rint(size * np.cumsum([0, *self.totals]) / np.sum(self.totals))).astype(int)
        return np.concatenate(self._each(lambda rows, number: rows.pick(int(counts[number]), phase)))

"""Dask arrays and data frames. Their rows stay on the workers; only parameters, statistics and samples travel."""

import contextlib
import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import are_whole, check_size
from mixframe.common.types import Array
from mixframe.data.lone import without_lone_values
from mixframe.data.rows import Change, Rows, Total, inspect, weight_of
from mixframe.data.weighting import settled, stated
from mixframe.data.weights import check_weights, weight_scale
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.schema.schema import Schema
from mixframe.type_inference.inference import Local, finish_schema, first_cells, without_left_out_warning
from mixframe.type_inference.numbers import Extent
from mixframe.type_inference.requests import SupportedTypes, TypeRequest, Types, as_requests, check_whole, requests_of
from mixframe.type_inference.summaries import ColumnSummary, drafted, joined, summarised

Kept: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]  # results that stay on the workers, and a report on each


def is_remote(table: Any) -> bool:
    return hasattr(type(table), "__dask_graph__") and hasattr(type(table), "to_delayed")  # xarray has only the first


def check_in_memory(table: Any, taker: str, remedy: str = "Compute the Dask table, or a sample of it.") -> None:
    if is_remote(table):
        raise ValueError(f"{taker} takes a table that is in memory. {remedy}")


def as_rows(
    table: Any,
    sample_weight: Any = None,
    supported: SupportedTypes = None,
    types: Types = None,
    weighting: str | None = None,
) -> Rows:
    """Checked rows from a user's table, wherever it is. With no `weighting`, whole weights are always counts.

    Rows that an estimator has read already, to hand to another, come back as they are.
    """
    if isinstance(table, Rows):
        return table
    read = RemoteRows.spread if is_remote(table) else Rows.checked
    rows = read(table, stated(sample_weight, weighting or "auto"), supported, types)
    if weighting and (sample_weight is not None or weighting == "survey"):
        found = settled(rows, weighting)
        if weighting == "auto" and found == "survey":  # they were read as counts
            with without_left_out_warning():  # which has been given
                rows = read(table, stated(sample_weight, found), supported, types)
        rows.knowing(weighting=found)
    return without_lone_values(rows, supported)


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
    """`answer` on each partition, as a Dask array, or with a frame's index. Wrong columns are refused at once."""
    import dask
    import dask.array

    if not _is_array(table):  # only as a part of the frame's own query does it follow the rows through a shuffle
        indexed = functools.partial(_indexed, answer)
        return table.map_partitions(indexed, meta=indexed(empty_like(table)))
    sample, task = answer(empty_like(table)), dask.delayed(answer, pure=False)
    pieces = [
        dask.array.from_delayed(task(part), (length, *sample.shape[1:]), sample.dtype)
        for part, length in zip(_partitions(table), table.chunks[0], strict=True)
    ]
    return dask.array.concatenate(pieces, allow_unknown_chunksizes=True)


def _indexed(answer: Callable[[Any], NDArray[Any]], frame: Any) -> Any:
    pandas, values = importlib.import_module("pandas"), answer(frame)
    return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, index=frame.index)


def aligned_with_weights(table: Any, sample_weight: Any) -> tuple[Any, Any]:
    """A table and its weights from one run of their query, since each run of a merge or a sort has its own order."""
    are_frames = all(is_remote(each) and not _is_array(each) for each in (table, sample_weight))
    if not are_frames or table.npartitions != sample_weight.npartitions:
        return table, sample_weight
    import dask
    import dask.dataframe as dd

    as_they_are = {"enforce_metadata": False, "align_dataframes": False, "transform_divisions": False}
    query = dd.map_partitions(lambda *pair: pair, table, sample_weight, meta=empty_like(table), **as_they_are)
    pairs = dask.persist(*query.to_delayed())
    return (
        dd.from_delayed([pair[0] for pair in pairs], empty_like(table), verify_meta=False),
        dd.from_delayed([pair[1] for pair in pairs], empty_like(sample_weight), verify_meta=False),
    )


def _tasks(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`, delayed."""
    import dask

    return list(map(dask.delayed(function, pure=False), *arguments))


def _computed(function: Callable[..., Any], *arguments: Iterable[Any]) -> tuple[Any, ...]:
    """`map` on the workers, with the results brought back."""
    import dask

    return tuple(dask.compute(*_tasks(function, *arguments)))


def over_partitions(function: Callable[[Any], Any], table: Any) -> tuple[Any, ...]:
    """Its result for each partition of a user's table. One in memory is its own only partition."""
    return _computed(function, _partitions(table)) if is_remote(table) else (function(table),)


def _kept(report: Callable[[Any], Any], function: Callable[..., Any], *arguments: Iterable[Any]) -> Kept:
    """`map` with the results left on the workers, and a report on each. Those of a lost worker are made again."""
    import dask

    parts = tuple(dask.persist(*_tasks(function, *arguments)))
    return parts, _computed(report, parts)


class _PartitionFacts(NamedTuple):
    """A partition's count of rows, its missing cells and blank rows, and its weights' sum, largest and norm."""

    n: int
    has_missing: bool
    blank: float
    total: float
    largest: float
    norm: float
    whole: bool

    @classmethod
    def of(cls, rows: Rows) -> "_PartitionFacts":
        if (w := rows.weights) is None or not rows.n:
            return cls(rows.n, rows.has_missing, rows.blank, rows.n, min(rows.n, 1), rows.n**0.5, True)
        norm = w.max() * float(np.linalg.norm(w / (w.max() or 1)))
        return cls(rows.n, rows.has_missing, rows.blank, w.sum(), w.max(), norm, are_whole(w))


@contextlib.contextmanager
def _naming(partition: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {partition}: {error}") from None


def _summarised(
    requests: Sequence[TypeRequest], partition: Any, w: Array | None, number: int
) -> tuple[list[ColumnSummary], int, bool]:
    """A partition's summaries, its rows that have weight, and whether those weights are counts."""
    with _naming(number):
        summaries = summarised(as_table(partition), w, requests)
    return summaries, len(partition) if w is None else int(np.count_nonzero(w)), are_whole(w)


def _drafted(
    draft: Schema, requests: Sequence[TypeRequest], are_counts: bool, partition: Any, w: Array | None, number: int
) -> Local:
    with _naming(number):
        X = first_cells(draft, as_table(partition))
        check_whole(draft, requests, X, w)
    return Local(X, w, are_counts)


def _read(schema: Schema, partition: Any, w: Array | None, number: int) -> Local:
    with _naming(number):
        return Local(read_cells(schema, partition), w)


@dataclass(frozen=True)
class _Spread:
    """A source for inference, whose `parts` are delayed local ones."""

    parts: Sequence[Any]
    sizes: Sequence[int]

    @property
    def n(self) -> int:
        return sum(self.sizes)

    def sample(self, size: int, places: list[int]) -> tuple[Array, Array | None]:
        shares = [math.ceil(size * each / self.n) or 1 for each in self.sizes]
        X, w = zip(*_computed(lambda part, share: part.sample(share, places), self.parts, shares), strict=True)
        return np.concatenate(X), None if w[0] is None else np.concatenate(w)

    def extents(self, limits: dict[int, int]) -> list[Extent]:
        found = zip(*_computed(lambda part: part.extents(limits), self.parts), strict=True)
        return list(map(Extent.joined, found, limits.values()))


def _inferred(
    empty: Any, pieces: Sequence[Any], weights: Sequence[Any], supported: SupportedTypes, types: Types
) -> tuple[Schema, Sequence[Any], list[int]]:
    """The schema, delayed cells with weights, and which columns of those it keeps."""
    if isinstance(types, Schema):
        cells = _tasks(functools.partial(_read, types), pieces, weights, itertools.count())
        return types, cells, list(range(len(types)))
    requests = as_requests(supported, types, empty.shape[1], empty.names)
    facts = _computed(functools.partial(_summarised, requests), pieces, weights, itertools.count())
    summaries, sizes, are_counts = zip(*facts, strict=True)
    draft = drafted(list(map(joined, zip(*summaries, strict=True))), requests, empty.names, empty.library)
    requests = requests_of(draft, supported, types)
    read = functools.partial(_drafted, draft, requests, all(are_counts))
    parts, _ = _kept(bool, read, pieces, weights, itertools.count())
    schema, kept = finish_schema(draft, requests, _Spread(parts, sizes))
    return schema, parts, kept


def _load(schema: Schema, kept: list[int], part: Local, number: int) -> Rows:
    """Checked rows, of which those with nothing observed have no weight."""
    X, w = part.X if len(kept) == part.X.shape[1] else part.X[:, kept], part.w
    with _naming(number):
        missing, blank = inspect(X, schema)
    if len(blank):
        w = np.isin(np.arange(len(X)), blank, invert=True) * (1.0 if w is None else w)
    return Rows(X, w, schema, blank=weight_of(blank, part.w)).knowing(has_missing=missing)


def _checked(weights: Any, n: int, number: int) -> Array:
    with _naming(number):
        return check_weights(weights, n)


def _scaled(rows: Rows, scale: float) -> Rows:
    weighted = replace(rows, weights=np.full(rows.n, scale) if rows.weights is None else scale * rows.weights)
    return weighted.knowing(has_missing=rows.has_missing)


def _cut_weights(sizes: Sequence[int], sample_weight: Any) -> Sequence[Any]:
    """A user's weights for each partition, however those are cut."""
    if sample_weight is None:
        return [None] * len(sizes)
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
        weights = [sample_weight] * len(sizes)
    else:
        weights = np.split(check_weights(sample_weight, ends[-1]), ends[:-1])
    return _kept(len, _checked, weights, sizes, itertools.count())[0]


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
    def spread(cls, table: Any, sample_weight: Any, supported: SupportedTypes, types: Types) -> "RemoteRows":
        """Read and check each partition where it is, and keep it there."""
        empty = as_table(empty_like(table))
        check_size((1, *empty.shape[1:]))
        table, sample_weight = aligned_with_weights(table, sample_weight)
        pieces, sizes = _kept(len, lambda piece: piece, _partitions(table))
        check_size((sum(sizes), empty.shape[1]))
        schema, parts, kept = _inferred(empty, pieces, _cut_weights(sizes, sample_weight), supported, types)
        parts, facts = _kept(_PartitionFacts.of, functools.partial(_load, schema, kept), parts, itertools.count())
        X = np.empty((0, len(schema)))
        _, missing, blanks, totals, largest, norms, whole = zip(*facts, strict=True)
        scale = weight_scale(sum(totals), max(largest), math.hypot(*norms), all(whole))
        if scale != 1:
            parts, facts = _kept(_PartitionFacts.of, _scaled, parts, itertools.repeat(scale))
        totals = tuple(each.total for each in facts)
        rows = cls(X, None, schema, (), parts, sizes, totals, unit=1 / scale, blank=sum(blanks))
        return rows.knowing(has_missing=any(missing), total=float(sum(totals)))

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

    def sum(self, work: Callable[[Array, Array | None], Total], n_components: int = 1, lean: bool = False) -> Total:
        total: Total = functools.reduce(operator.add, self._each(lambda rows, _: rows.sum(work, n_components, lean)))
        return total

    def is_one_chunk(self, n_components: int) -> bool:
        return False

    def chunk(self, part: slice = slice(None), lean: bool = False) -> tuple[Array, Array | None]:
        raise ValueError("The rows of a Dask table stay on the workers. Use `sum`, `pick` or `sample`.")

    def pick(self, size: int, phase: float = 0) -> Array:
        counts = np.diff(np.rint(size * np.cumsum([0, *self.totals]) / np.sum(self.totals))).astype(int)
        return np.concatenate(self._each(lambda rows, number: rows.pick(int(counts[number]), phase)))

"""Weighted rows, and the one map-and-sum over them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.checks import check_cells, check_size
from mixframe.common.chunks import as_floats, chunks
from mixframe.common.types import Array, Labels, Names, Rng
from mixframe.common.workers import in_order, parallel_map
from mixframe.data.columns import Columns, describe, describe_quickly
from mixframe.data.design import Design
from mixframe.data.repeats import copies, observations
from mixframe.data.sampling import distinct, projection, spread_indices
from mixframe.data.weights import as_weights, check_weights
from mixframe.io.tables import as_table
from mixframe.schema.schema import Schema
from mixframe.type_inference.inference import infer_schema
from mixframe.type_inference.requests import SupportedTypes, Types

SAMPLE_SIZE = 32768  # larger tables are described, and started, on this many rows
GLANCE_CELLS, LEAST_GLANCE = 2**18, 512  # a wide table is first described on so many cells, or else rows
WIDE = 32  # in more columns than this, a table is wide
SMALL = 2**24  # the cells of a table that may be copied whole

Total = TypeVar("Total", Array, list[Any])
Change: TypeAlias = Callable[[Array, Array | None, Rng], tuple[Array, Array | None]]  # of rows and their weights


def _counted(X: Array, w: Array | None) -> tuple[Array, Array | None]:
    return (X, w) if w is None or w.all() else (X[w > 0], w[w > 0])


def weight_of(rows: Labels, w: Array | None) -> float:
    return float(len(rows) if w is None else w[rows].sum())


def _unit(sample_weight: Any, scaled: Array | None) -> float:
    if sample_weight is None or scaled is None:
        return 1
    heaviest = scaled.argmax()
    return float(np.broadcast_to(np.asarray(sample_weight), scaled.shape)[heaviest]) / float(scaled[heaviest])


@dataclass(frozen=True, eq=False)
class Rows:
    """A table to fit, where NaN is a missing cell. `X` may be of any real dtype and larger than memory.

    Work that must scale goes through `sum`, `pick`, `through` and the samples, which also serve tables that are
    spread over a cluster. `chunk` and `weighted` hand out all the rows, and need `is_small`.
    """

    X: NDArray[Any]
    weights: Array | None = None
    schema: Schema = None  # type: ignore[assignment]  # left out, every column is real
    changes: tuple[tuple[Change, int], ...] = ()  # with their seeds; made to each chunk as it is read
    unit: float = field(default=1.0, kw_only=True)  # the user's weight that became a weight of one
    weighting: str = field(default="auto", kw_only=True)  # what the weights are, if that is known
    blank: float = field(default=0.0, kw_only=True)  # the user's weight of the rows with nothing observed
    exact: "Rows | None" = field(default=None, kw_only=True)  # as the user gave them, if lone values were since hidden
    design: Design | None = field(default=None, kw_only=True)  # a study's; its rows all count, and samples lack it

    def __post_init__(self) -> None:
        if self.X.ndim != 2 or (self.weights is not None and self.weights.shape != (len(self.X),)):
            raise ValueError("Rows takes X of shape (n, d) and weights of shape (n,).")
        if self.schema is None:
            object.__setattr__(self, "schema", Schema.encoded(self.X.shape[1], None))

    def __sizeof__(self) -> int:
        """Dask asks this, to know what is dear to move between workers and when to spill to disk."""
        return int(self.X.nbytes + (0 if self.weights is None else self.weights.nbytes))

    @classmethod
    def checked(
        cls, table: Any, sample_weight: Any = None, supported: SupportedTypes = None, types: Types = None
    ) -> Self:
        """Rows from a user's table and weights. An empty row gets no weight.

        `supported(index, name)` gives the types that the family accepts for a column, and `types` is the user's word.
        """
        table = as_table(table)
        check_size(table.shape)
        given = None if sample_weight is None else check_weights(sample_weight, table.shape[0])
        schema, X = infer_schema(table, given, supported, types)
        X = as_floats(X) if X.size <= SMALL // 4 else X
        missing, blank = inspect(X, schema)
        w = as_weights(sample_weight, len(X), blank)
        return cls(X, w, schema, unit=_unit(sample_weight, w), blank=weight_of(blank, given)).knowing(
            has_missing=missing
        )

    def knowing(self, **facts: Any) -> Self:
        """These new rows, told the values of cached properties that would otherwise take a pass to find."""
        vars(self).update(facts)
        return self

    @property
    def n(self) -> int:
        return len(self.X)

    @property
    def d(self) -> int:
        return len(self.schema)

    @property
    def names(self) -> Names:
        return self.schema.names

    @property
    def is_small(self) -> bool:
        return self.X.size <= SMALL

    @property
    def is_wide(self) -> bool:
        return self.d > WIDE

    @functools.cached_property
    def total(self) -> float:
        """The sum of the weights."""
        if self.changes:
            return float(self.sum(lambda X, w: np.array([len(X) if w is None else w.sum()]))[0])
        return float(self.n if self.weights is None else self.weights.sum())

    @functools.cached_property
    def has_missing(self) -> bool:
        """Whether a row that counts has a missing cell."""
        return any(self.sum(lambda X, w: [np.isnan(X).any()], lean=True))

    def _changed(self, X: NDArray[Any], w: Array | None, place: int, lean: bool = False) -> tuple[Array, Array | None]:
        X, w = _counted(as_floats(X, lean and not self.changes), w)
        for change, seed in self.changes:
            X, w = _counted(*change(X, w, np.random.default_rng([seed, place])))
        return X, w

    def chunk(self, part: slice = slice(None), lean: bool = False) -> tuple[Array, Array | None]:
        """Some rows as `as_floats` gives them, and their weights, without the rows of weight zero."""
        return self._changed(self.X[part], None if self.weights is None else self.weights[part], part.start or 0, lean)

    def weighted(self) -> tuple[Array, Array]:
        """All the rows that count, and a weight for each."""
        X, w = self.chunk()
        return X, np.ones(len(X)) if w is None else w

    def sum(self, work: Callable[[Array, Array | None], Total], n_components: int = 1, lean: bool = False) -> Total:
        """Add up work(X, w) over fixed chunks, in index order. `work` returns a new array, or a list to join.

        `lean` work takes float32 rows as they are, and makes no table of rows by components.
        """
        totals: list[Total] = []

        def add(value: Total) -> None:
            if totals:
                totals[0] += value
            else:
                totals.append(value)

        # Random changes are seeded by the chunk, so they keep the usual ones.
        parts = chunks(self.n, n_components, self.d, lean and not self.changes)
        in_order(lambda part: work(*self.chunk(part, lean)), parts, add)
        return totals[0]

    def is_one_chunk(self, n_components: int) -> bool:
        """Whether `sum` would take all the rows at once."""
        return len(chunks(self.n, n_components, self.d)) == 1

    def pick(self, size: int, phase: float = 0) -> Array:
        """Rows from all over the table, each as often as its weight says. Changes may drop some of the `size`."""
        picked = spread_indices(self.n, self.weights, size, phase)
        plain = self.X.flags.c_contiguous and self.X.flags.aligned  # `take` is quicker, but copies any other whole
        return self._changed(self.X.take(picked, axis=0) if plain else self.X[picked], None, 0)[0]

    def through(self, change: Change, rng: Rng, schema: Schema | None = None) -> "Rows":
        """The rows after a change, which may be random. A large table is changed a chunk at a time, at each reading."""
        if self.is_small or self.design is not None:
            X, w = _counted(*change(*self.chunk(), rng))
            return Rows(X, w, schema or self.schema, unit=self.unit, weighting=self.weighting, design=self.design)
        return replace(self, schema=schema or self.schema, changes=(*self.changes, (change, int(rng.integers(2**63)))))

    @functools.cached_property
    def _spread(self) -> tuple[Array, Array]:
        """All the rows or, of a large table, a fair share and those that hold a column's lowest or highest value."""
        if self.n <= SAMPLE_SIZE:
            parts = self.sum(lambda X, w: [(X, np.ones(len(X)) if w is None else w)])
            return np.concatenate([X for X, _ in parts]), np.concatenate([w for _, w in parts])
        picked = self.pick(SAMPLE_SIZE)
        outer = np.concatenate(self.sum(lambda X, w: [X[kernels.extremes(X).ravel()] if len(X) else X]))
        outer = outer[np.unique(kernels.extremes(outer))]
        w = np.full(len(picked) + len(outer), self.total / self.n)
        w[: len(picked)] = (self.total - w[len(picked) :].sum()) / len(picked)
        return np.concatenate([picked, outer]), w

    def excerpt(self, size: int) -> "Rows":
        """A copy of about `size` rows at the most, which stand for the table. It has a value in every column."""
        X, w = self._spread
        if len(X) <= size:
            return Rows(X, w, self.schema)
        counts = np.bincount(spread_indices(len(X), w, size), minlength=len(X)).astype(float)
        if self.has_missing:
            counts[np.isnan(X).argmin(axis=0)[np.isnan(X[counts > 0]).all(axis=0)]] = 1
        return Rows(*_counted(X, counts), self.schema)

    @functools.cached_property
    def columns(self) -> Columns:
        """Each column's range, spread and resolution."""
        size = max(LEAST_GLANCE, GLANCE_CELLS // self.d)
        if self.is_wide and self.n > 2 * size and not self.changes and not self.has_missing:
            ends = np.array(self.sum(lambda X, w: [kernels.ranges(X)], lean=True))
            low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
            if columns := describe_quickly(
                self.pick(size), low, high, min(self.n, SAMPLE_SIZE), self.total, self.schema
            ):
                return columns
        return describe(*self._spread, self.total, self.schema)

    @functools.cached_property
    def sample(self) -> "Rows":
        """Distinct rows that stand for the table, in an order that depends on neither its order nor its units."""
        columns = self.columns
        X, w = distinct(*self._spread, columns)
        if self.n > SAMPLE_SIZE and len(X) < SAMPLE_SIZE // 32:  # so heavily tied that every row can be counted
            parts = self.sum(lambda X, w: [distinct(X, w, columns)])
            X, w = distinct(np.concatenate([X for X, _ in parts]), np.concatenate([w for _, w in parts]), columns)
        return Rows(X, w, self.schema).knowing(columns=columns)

    @functools.cached_property
    def summary(self) -> "Rows":
        """The sample, weighing as much as the evidence that a search may use: rows drawn for it, less mere copies."""
        X, w = self.sample.weighted()
        thinned = self.n > SAMPLE_SIZE and len(X) >= SAMPLE_SIZE // 32
        w = w * min(1, SAMPLE_SIZE / self.total) if thinned else w
        w = w if self.weighting == "counts" else w / copies(X, w, self.columns)
        return Rows(X, w, self.schema).described_as(self)

    def under(self, schema: Schema) -> Self:
        """The same cells with another schema, and with what has been found of them."""
        if schema is self.schema:
            return self
        columns = replace(self.columns, schema=schema)
        return replace(self, schema=schema).knowing(columns=columns, total=self.total, has_missing=self.has_missing)

    def described_as(self, whole: "Rows") -> Self:
        """These distinct rows, taking their columns' description from the table that they came from."""
        return self.knowing(schema=whole.schema, columns=whole.columns, sample=self, summary=self)

    @functools.cached_property
    def separate(self) -> "Rows":
        """The summary with one row for each observation. A relative weight is one, however heavy."""
        if self.unit == 1 or self.n > SAMPLE_SIZE:
            return self.summary.unstacked()
        X, w = self.weighted()
        order = np.argsort(projection(X, self.columns), kind="stable")
        return Rows(X[order], w[order] * self.summary.total / w.sum(), self.schema)

    def unstacked(self) -> "Rows":
        """A sample's rows, with those that are equal by chance or very common made separate again."""
        X, w = self.weighted()
        repeats = observations(X, w, self.columns, SAMPLE_SIZE)
        return Rows(np.repeat(X, repeats, axis=0), np.repeat(w / repeats, repeats), self.schema)

    def has_distinct(self, count: int) -> bool:
        """Whether at least `count` of the rows differ. The first few usually settle it."""
        first = self.chunk(slice(2 * count))[0][:, 0] if self.is_small else self.pick(2 * count)[:, 0]
        return len(set(first[first == first].tolist())) >= count or self.sample.n >= count


def inspect(X: NDArray[Any], schema: Schema) -> tuple[bool, Labels]:
    """Refuse infinite cells. Say whether a row is partly missing, and which rows are wholly so."""

    def work(part: slice) -> tuple[bool, Labels]:
        chunk = as_floats(X[part], lean=True)
        if not check_cells(chunk, part.start, schema.label):
            return False, np.empty(0, np.intp)
        missing = np.isnan(chunk).sum(axis=1)
        return bool((missing % X.shape[1]).any()), part.start + np.flatnonzero(missing == X.shape[1])

    missing, blanks = zip(*parallel_map(work, chunks(len(X), 1, X.shape[1])), strict=True)
    return any(missing), np.concatenate(blanks)

"""Decides what each column of a table is: first by the kind of its values, and then by its cells."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import MAX_LEVELS, are_whole, check_size, column_label
from mixframe.common.types import Array, Labels, Names
from mixframe.io.reading import read_lazily, recoded
from mixframe.io.tables import Table, as_table
from mixframe.schema.scalars import NUMBERS
from mixframe.schema.schema import Column, LeftOut, Schema
from mixframe.type_inference.numbers import FEW, Extent, decimals, infer_number_column, is_amount
from mixframe.type_inference.requests import SupportedTypes, TypeRequest, Types, as_requests, check_whole, requests_of
from mixframe.type_inference.summaries import (
    DISTINCT,
    EMPTY,
    IDENTIFIER,
    IGNORED,
    NEARLY_ALL,
    check_some_kept,
    describe_left_out,
    drafted,
    may_be_free_text,
    may_be_inexact,
    summarised,
    too_many_levels,
)
from mixframe.type_inference.ties import SHARED, row_keys, tally

GLANCE = 2048  # rows, in which even the rarest atom would show as a tie
SAMPLE = 32768  # rows, on which atoms and the shape of counts are judged
LEFT_OUT, KEY = "Left out of the model", "an identifier"


class Source(Protocol):
    """Cells, wherever they are. Rows of weight zero are never shown. Weights are counts, or None."""

    @property
    def n(self) -> int: ...

    def sample(self, size: int, places: list[int]) -> tuple[Array, Array | None]:
        """Some columns of at most about `size` rows from all over the table, and their weights."""

    def extents(self, limits: dict[int, int]) -> list[Extent]:
        """Of the columns at these places, each with so many of its values."""


@dataclass(frozen=True, eq=False)
class Local:
    """A source in memory, or in a memory map."""

    X: NDArray[Any]
    w: Array | None
    are_counts: bool = True  # relative weights say nothing of what a column is

    def __sizeof__(self) -> int:
        """Dask asks this, to know what is dear to move between workers."""
        return int(self.X.nbytes)

    @functools.cached_property
    def _rows(self) -> Labels | None:
        return None if self.w is None or self.w.all() else np.flatnonzero(self.w)

    @property
    def n(self) -> int:
        return len(self.X if self._rows is None else self._rows)

    def sample(self, size: int, places: list[int]) -> tuple[Array, Array | None]:
        rows = np.arange(min(size, self.n))
        if self.n > size:  # one from each stretch, at places that follow no period
            edges = np.arange(size + 1) * self.n // size
            rows = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        rows = rows if self._rows is None else self._rows[rows]
        w = self.w[rows] if self.w is not None and self.are_counts else None
        return self.X[rows[:, None], np.array(places, dtype=np.intp)].astype(float, copy=False), w

    def extents(self, limits: dict[int, int]) -> list[Extent]:
        found = [Extent.of(np.empty(0), 0)] * len(limits)
        size = max(1024, 2**21 // self.X.shape[1])
        for start in range(0, self.n, size):
            chunk = self.X[slice(start, start + size) if self._rows is None else self._rows[start : start + size]]
            for i, (j, most) in enumerate(limits.items()):
                found[i] = Extent.joined([found[i], Extent.of(tally(chunk[:, j].astype(float), None)[0], most)], most)
        return found


def infer_schema(
    table: Any, w: Array | None, supported: SupportedTypes, types: Types, keeps_empty: bool = False
) -> tuple[Schema, NDArray[Any]]:
    """A table's schema, and its cells, which are the table itself if that is an array of numbers and all are kept."""
    table = as_table(table)
    check_size(table.shape)
    if isinstance(types, Schema):
        X, order, _ = read_lazily(types, table)
        return types, X if order is None else X[:, order]
    if supported is None and types is None and table.numbers is not None and not may_be_inexact(table):
        if table.library != "pandas":
            return Schema.plain(table.shape[1], table.names), table.numbers
        return _real_frame(table.names, tuple(table.dtypes), table.labels), table.numbers
    requests = as_requests(supported, types, table.shape[1], table.names)
    draft = drafted(summarised(table, w, requests), requests, table.names, table.library)
    X, requests = first_cells(draft, table), requests_of(draft, supported, types)
    check_whole(draft, requests, X, w)
    schema, kept = finish_schema(draft, requests, Local(X, w, are_whole(w)), keeps_empty)
    return schema, X if len(kept) == len(draft) else X[:, kept]


@functools.lru_cache(64)
def _real_frame(names: Names, dtypes: tuple[np.dtype[Any], ...], labels: tuple[Any, ...]) -> Schema:
    """The schema of a pandas frame of plain numbers that are all taken as real."""
    floats = {dtype: dtype.name if dtype.char in "ef" else "float64" for dtype in set(dtypes)}
    blank = [None] * len(dtypes)
    each = zip(names or blank, labels or blank, map(floats.__getitem__, dtypes), strict=True)
    columns = (Column(name=name, label=label, scalar=kind, dtype=kind) for name, label, kind in each)
    return Schema(tuple(columns), library="pandas")


def first_cells(draft: Schema, table: Table) -> NDArray[Any]:
    """The cells of the table that a schema was drafted from."""
    if table.numbers is None or not draft.are_quantities:
        return recoded(draft, table, draft.kept)
    return table.numbers[:, draft.kept] if draft.left_out else table.numbers


def finish_schema(
    draft: Schema, requests: Sequence[TypeRequest], source: Source, keeps_empty: bool = False
) -> tuple[Schema, list[int]]:
    """The schema, with a warning of what is left out, and which of the draft's columns it keeps."""
    columns, reasons = refined(draft, requests, source)
    reasons = {j: reason for j, reason in reasons.items() if not (keeps_empty and reason == EMPTY)}
    kept, places = [j for j in range(len(draft)) if j not in reasons], draft.kept
    left_out = [*draft.left_out, *(LeftOut(columns[j].name, places[j], reason) for j, reason in reasons.items())]
    left_out.sort(key=lambda each: each.place)
    columns = [as_written(columns[j]) for j in kept]
    check_some_kept(columns, left_out)
    library = draft.library
    if library in ("objects", "dict") and all(
        (c.is_quantity or c.is_in_digits) and c.scalar in NUMBERS for c in columns
    ):
        library = None
        columns = [
            replace(c, scalar="bool" if c.scalar == "bool" and not c.dtype else "float64", dtype=None) for c in columns
        ]
    if unasked := [each for each in left_out if each.reason != IGNORED]:
        warnings.warn(f"{LEFT_OUT}: {describe_left_out(unasked)}. To keep one, give its type in `types`.", stacklevel=5)
    _remark_on_twins(columns, [places[j] for j in kept])
    return Schema(tuple(columns), library=library, left_out=tuple(left_out)), kept


@contextmanager
def without_left_out_warning() -> Iterator[None]:
    """For callers that say in their own words what is left out, or to whom it does not matter."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", LEFT_OUT)
        yield


def as_written(column: Column) -> Column:
    """Floats hold what the table's dtype cannot: unrounded draws, and numbers between a categorical's levels."""
    is_unrounded = column.type == "real" and column.decimals is None and not column.scalar.startswith("float")
    if not (is_unrounded or (column.type != "category" and (column.scalar == "categorical"))):
        return column
    return replace(column, scalar="float64", dtype=None)


def _remark_on_twins(columns: Sequence[Column], places: Sequence[int]) -> None:
    remarks = []
    for column, j in zip(columns, places, strict=True):
        spellings = defaultdict(list)
        for level in column.levels:
            spellings[level.strip().casefold() if isinstance(level, str) else level].append(level)
        if twins := [group for group in spellings.values() if len(group) > 1]:
            where = f"column {j}" if column.name is None else repr(column.name)
            remarks.append(f"{twins[0]}{' and others' * (len(twins) > 1)} in {where}")
    if remarks:
        message = f"Levels that differ only in case or surrounding space are kept apart: {'; '.join(remarks)}."
        warnings.warn(f"{message} If they mean the same, merge them before fitting.", stacklevel=6)


def refined(draft: Schema, requests: Sequence[TypeRequest], source: Source) -> tuple[list[Column], dict[int, str]]:
    """Every column as its cells show it to be, and the reasons to leave some out."""
    columns, reasons, open_ = list(draft), dict[int, str](), []
    for j, (column, request) in enumerate(zip(draft, requests, strict=True)):
        if isinstance(given := request.forced, Column) and (given.type != "category" or given.levels):
            columns[j] = replace(given, **column.storage)
        elif request.is_counted:
            columns[j] = replace(column, type="integer", counts=True)
        elif request.allowed != ("real",):
            open_.append(j)
    if not open_ or not source.n:
        return columns, reasons
    settled = _plainly_real(draft, requests, source, open_)
    for j, facts in settled.items():
        columns[j] = replace(columns[j], **facts) if facts else columns[j]
    if not (open_ := [j for j in open_ if j not in settled]):
        return columns, reasons
    others = [j for j in range(len(draft)) if j not in set(open_)][:FEW]  # enough of them to tell rows apart
    X, w = source.sample(SAMPLE, open_ + others)
    if np.isinf(X).any():  # which the caller refuses, by row and column
        return columns, reasons
    tallies = {j: tally(X[:, i], w) for i, j in enumerate(open_)}
    extents = _extents(draft, requests, source, tallies)
    firsts, scale = functools.cache(lambda: _distinct_rows(X)), source.n / len(X)
    for i, j in enumerate(open_):
        column, request, extent = columns[j], requests[j], extents[j]
        values, mass = tallies[j] if len(tallies[j][0]) else (extent.values, np.ones(len(extent.values)))
        reason = len(request.allowed) > 1 and _reason_to_leave_out(column, values, mass, extent, firsts, i, scale)
        if reason:
            reasons[j] = reason
        elif column.type != "category" and len(values) and np.isfinite(extent.values).all():
            if len(extent.values) > MAX_LEVELS:
                raise too_many_levels(column_label(j, draft.names))
            columns[j] = infer_number_column(
                column, request, values, mass, extent, functools.partial(_rows_by_value, firsts, i)
            )
        if isinstance(request.forced, Column) and request.forced.ordered:
            columns[j] = replace(columns[j], ordered=True)
    return columns, reasons


def _plainly_real(
    draft: Schema, requests: Sequence[TypeRequest], source: Source, places: list[int]
) -> dict[int, dict[str, Any]]:
    """What there is to say of the columns that a glance shows to be fractions with no ties."""
    places = [j for j in places if draft.columns[j].type == "real" and "real" in requests[j].allowed]
    X, w = source.sample(GLANCE, places)
    if len(X) <= FEW or (w is not None and w.max() > 1):
        return {}
    X = np.sort(X.T, axis=1)
    plain = np.isfinite(X).all(axis=1) & (X[:, 1:] != X[:, :-1]).all(axis=1) & (np.rint(X) != X).any(axis=1)
    plain &= X[:, 0] != 0  # a lowest value of zero is a tie, even in one row
    facts: dict[int, dict[str, Any]] = {}
    for j, values in zip(np.compress(plain, places).tolist(), X[plain], strict=True):
        facts[j] = {} if (count := decimals(values)) is None else {"decimals": count}
        if requests[j].has_atoms and is_amount(values) and np.nanmin(source.sample(SAMPLE, [j])[0]) >= 0:
            facts[j]["is_amount"] = True
    return facts


def _extents(
    draft: Schema, requests: Sequence[TypeRequest], source: Source, tallies: dict[int, tuple[Array, Array]]
) -> dict[int, Extent]:
    """From the sample where that is all the rows or settles the matter, and otherwise from a pass over the table."""
    limits = {j: MAX_LEVELS if requests[j].allowed == ("category",) else FEW for j in tallies}
    extents = {j: Extent.of(values, limits[j]) for j, (values, _) in tallies.items()}
    unsure = {
        j: limits[j]
        for j, extent in extents.items()
        if not len(extent.values)
        or (draft[j].type != "category" and (extent.is_whole or len(extent.values) <= limits[j]))
    }
    return extents | dict(zip(unsure, source.extents(unsure), strict=True)) if unsure and source.n > SAMPLE else extents


def _distinct_rows(X: Array) -> Array:
    return X[np.unique(row_keys(X), return_index=True)[1]]


def _rows_by_value(firsts: Callable[[], Array], i: int) -> Array:
    return tally(firsts()[:, i], None)[1]


def _reason_to_leave_out(
    column: Column, values: Array, mass: Array, extent: Extent, firsts: Callable[[], Array], i: int, scale: float
) -> str | None:
    """From the tally of a sample, of which each row stands for `scale` of the table's."""
    if not len(values):
        return EMPTY
    is_text = column.type == "category" and not column.is_number and not column.ordered
    is_named = column.type != "date" and extent.is_whole and bool(IDENTIFIER.fullmatch(column.name or ""))
    if not (is_named and len(values) > 2) and not (is_text and len(values) > FEW):
        return None

    def reason(counts: Array) -> str | None:
        if not (is_text and len(values) > FEW):
            return KEY if is_named and counts.max() <= 1 else None
        n, distinct = counts.sum() * scale, len(column.levels) if scale > 1 else len(values)
        if is_named and distinct**2 > n:  # it has more values than each has rows
            return KEY
        # In a sample every level looks rarer, so the whole table's number of levels has a say too.
        is_free = 2 * counts[counts < SHARED].sum() > counts.sum() and may_be_free_text(distinct, n)
        return DISTINCT if is_free else None

    if (found := reason(mass)) or len(values) <= FEW or firsts().shape[1] == 1:
        return found
    # Weights and copies repeat whole rows. The column still names them, if they differ without it too.
    rows = firsts()[~np.isnan(firsts()[:, i])]
    found = reason(tally(rows[:, i], None)[1])
    return found if found and len(_distinct_rows(np.delete(rows, i, axis=1))) >= NEARLY_ALL * len(rows) else None

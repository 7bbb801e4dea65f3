"""The columns that a model leaves out and a copy has all the same: keys and free text, made afresh, and empty ones."""

import functools
import heapq
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.arguments import check_choice
from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Rng
from mixframe.data.remote import empty_like, is_remote, over_partitions
from mixframe.io.fields import Field, is_code, spelled
from mixframe.io.tables import as_table
from mixframe.schema.scalars import NUMBERS, STAMPS
from mixframe.schema.schema import TYPES, Column, Schema
from mixframe.type_inference.inference import KEY
from mixframe.type_inference.requests import Types
from mixframe.type_inference.summaries import IGNORED

PREFIX = "synthetic-"
LAST_START = 9e14  # floats count exactly from here. Longer keys lie too far apart to be met
ROOM = 1e9  # rows, for which a key's dtype must have numbers
PROBES = 4096  # keys, that show how often partitions have the same ones


@dataclass(frozen=True, eq=False)
class Key:
    """Numbers from the `column`'s origin on, after its form if they are text. The shares are the table's."""

    place: int
    column: Column
    distinct: float
    missing: float

    def __post_init__(self) -> None:
        if not (0 < self.distinct <= 1 and 0 <= self.missing <= 1):
            raise ValueError(f"A key's shares must be between 0 and 1; got {self.distinct} and {self.missing}.")

    def draw(self, n: int, before: int, rng: Rng, holes: bool) -> Array:
        """For n rows that follow so many others. Keys that repeat are shared out at random."""
        numbers = np.arange(n)
        if (count := math.ceil(self.distinct * n)) < n:
            numbers = rng.permutation(np.r_[numbers[:count], rng.integers(count, size=n - count)])
        is_missing = rng.random(n) < (self.missing if holes or self.missing == 1 else 0)
        return np.where(is_missing, np.nan, self.column.origin + before + numbers)


class _Facts(NamedTuple):
    """Of a column, or of its part in one partition. `top` is its largest number, if it has only numbers.

    probes: its first distinct values, each marked if it is text, so that all can be sorted together.
    """

    scalar: str
    dtype: str | None
    zone: str | None
    rows: int
    seen: int
    distinct: int
    top: float | None
    prefixes: int
    probes: list[tuple[bool, Any]]

    @classmethod
    def of(cls, field: Field) -> "_Facts":
        values, prefixes = np.unique(field.values), 0
        labels = [] if field.labels is None else [field.labels[i] for i in values.tolist()]
        numbers: Any = values
        if field.labels is not None:
            are_numbers = all(spelled(x) is not None and not is_code(x) for x in labels)
            numbers = np.array(list(map(spelled, labels)), float) if are_numbers else None
            prefixes = max((str(x).count(PREFIX) for x in labels), default=0)
        top = None if numbers is None or field.is_date else float(numbers[np.isfinite(numbers)].max(initial=0))
        firsts = heapq.nsmallest(PROBES, map(str, labels)) or values[:PROBES].tolist()
        sizes = len(field.missing), len(field.values), len(values)
        return cls(field.scalar, field.dtype, field.zone, *sizes, top, prefixes, [(bool(labels), x) for x in firsts])


def declared_keys(table: Any, types: Types) -> tuple[Types, list[int]]:
    """The `types` with each "key" ignored, and the places of those."""
    if not isinstance(types, Mapping):
        return types, []
    found = as_table(empty_like(table) if is_remote(table) else table)
    words = {name: kind for name, kind in types.items() if isinstance(kind, str)}
    for name, kind in words.items():
        check_choice(f"types[{name!r}]", kind, (*TYPES, "key", "ignore"))
    keys = [name for name, kind in words.items() if kind == "key"]
    places = column_indices("types", keys, found.shape[-1], found.names) if keys else []
    return {**types, **dict.fromkeys(keys, "ignore")}, places


def with_keys(schema: Schema, table: Any, declared: Sequence[int]) -> tuple[Schema, tuple[Key, ...]]:
    """A key for each column that is left out, unless the user asked for that; and the schema that says why they are."""
    left_out = tuple(each._replace(reason=KEY) if each.place in declared else each for each in schema.left_out)
    if not (wanted := [each for each in left_out if each.reason != IGNORED]):
        return schema, ()
    parts = over_partitions(functools.partial(_facts, [each.place for each in wanted]), table)
    labels = as_table(empty_like(table) if is_remote(table) else table).labels
    keys = []
    for (name, place, _), facts in zip(wanted, zip(*parts, strict=True), strict=True):
        rows, seen = sum(each.rows for each in facts), sum(each.seen for each in facts)
        column = _column([each for each in facts if each.seen]) if seen else _empty_column(facts[0])
        column = replace(column, name=name, label=labels[place] if labels else None)
        keys.append(Key(place, column, _distinct(facts) / seen if seen else 1, 1 - seen / rows))
    return replace(schema, left_out=left_out), tuple(keys)


def _facts(places: list[int], partition: Any) -> list[_Facts]:
    table = as_table(partition)
    return [_Facts.of(table.field(j)) for j in places]


def _distinct(parts: Sequence[_Facts]) -> float:
    """The number of keys in the whole table. The first few show how many partitions have each."""
    copies = [count for _, count in sorted(Counter(x for part in parts for x in part.probes).items())[:PROBES]]
    return sum(part.distinct for part in parts) * len(copies) / sum(copies)


def _empty_column(facts: _Facts) -> Column:
    """In its own dtype, unless that needs levels."""
    if facts.scalar in STAMPS:
        return Column("date", unit=facts.scalar, zone=facts.zone, scalar=facts.scalar, dtype=facts.dtype)
    if facts.scalar in NUMBERS:
        return Column("integer", scalar=facts.scalar, dtype=facts.dtype)
    return _column([facts])


def _column(parts: Sequence[_Facts]) -> Column:
    """Fresh numbers start at the next power of ten, which says little of the table's. Fresh text has its own prefix."""
    scalar, dtype = parts[0].scalar, parts[0].dtype
    if scalar not in (*NUMBERS, "text", "decimal") or dtype == "Categorical" or "dictionary" in str(dtype):
        scalar, dtype = "text", None
    if any(part.top is None for part in parts):
        prefix = PREFIX * (1 + max(part.prefixes for part in parts))
        return Column("integer", origin=1, form=prefix, scalar="text", dtype=dtype if scalar == "text" else None)
    top = max(part.top or 0 for part in parts)
    origin = min(10.0 ** len(str(int(top))), LAST_START)
    largest = {"int32": 2**31, "uint32": 2**32, "int64": 2**53, "uint64": 2**53, "float64": 2**53, "text": 2**53}
    if parts[0].seen and origin + ROOM > largest.get(scalar, 0):
        dtype = re.sub(r"(?i)u?(int)\d+", r"\g<1>64", dtype) if dtype and "int" in scalar else None  # still nullable
        scalar = "int64"
    return Column("integer", origin=origin, scalar=scalar, dtype=dtype)


def widened(schema: Schema, X: Array, keys: Sequence[Key], drawn: Sequence[Array]) -> tuple[Schema, Array]:
    """A schema and its rows, with the keys and their drawn cells in their places."""
    if not keys:
        return schema, X
    places = [key.place for key in keys]
    order = np.argsort(schema.kept + places).tolist()
    columns, cells = [*schema, *(key.column for key in keys)], [*X.T, *drawn]
    left_out = tuple(each for each in schema.left_out if each.place not in places)
    library = schema.library or ("objects" if any(key.column.form for key in keys) else None)
    wide = Schema(tuple(columns[j] for j in order), library=library, left_out=left_out)
    return wide, np.array([cells[j] for j in order]).T

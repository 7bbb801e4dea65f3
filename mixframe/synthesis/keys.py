"""The columns that a model leaves out and a copy has all the same: keys and free text, made afresh, and empty ones."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Rng
from mixframe.data.remote import empty_like, is_remote, over_partitions
from mixframe.io.fields import Field, is_code, spelled
from mixframe.io.tables import as_table
from mixframe.schema.scalars import NUMBERS
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.inference import KEY
from mixframe.type_inference.requests import Types
from mixframe.type_inference.summaries import IGNORED

PREFIX = "synthetic-"
LAST_START = 9e14  # floats count exactly from here. Longer keys lie too far apart to be met
ROOM = 1e9  # rows, for which a key's dtype must have numbers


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
    """Of a column, or of its part in one partition. `top` is its largest number, if it has only numbers."""

    scalar: str
    dtype: str | None
    rows: int
    seen: int
    distinct: int
    top: float | None
    prefixes: int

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
        return cls(field.scalar, field.dtype, len(field.missing), len(field.values), len(values), top, prefixes)


def declared_keys(table: Any, types: Types) -> tuple[Types, list[int]]:
    """The `types` with each "key" ignored, and the places of those."""
    if not isinstance(types, Mapping):
        return types, []
    found = as_table(empty_like(table) if is_remote(table) else table)
    keys = [name for name, kind in types.items() if isinstance(kind, str) and kind == "key"]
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
        column = replace(_column([each for each in facts if each.seen] or facts), name=name)
        rows, seen, distinct = np.sum([(each.rows, each.seen, each.distinct) for each in facts], axis=0).tolist()
        column = replace(column, label=labels[place]) if labels else column
        keys.append(Key(place, column, distinct / seen if seen else 1, 1 - seen / rows))
    return replace(schema, left_out=left_out), tuple(keys)


def _facts(places: list[int], partition: Any) -> list[_Facts]:
    table = as_table(partition)
    return [_Facts.of(table.field(j)) for j in places]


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
        scalar, dtype = "int64", None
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

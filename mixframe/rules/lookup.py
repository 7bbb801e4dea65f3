"""Lookups: one or two keys determine a column, by a table that is learned from the rows."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.io.text import printable, value_text
from mixframe.rules.formula import step_of
from mixframe.rules.rule import Limits, Rule, Unknown, plain_values
from mixframe.schema.calendar import PERIODS, calendar_part, has_calendar
from mixframe.schema.schema import Schema
from mixframe.type_inference.ties import SHARED

CLOSED = 0.002  # if no more of the rows have keys that are too rare to list, a copy has only the listed ones
SHOWN_EDGES = 4


@dataclass(frozen=True, eq=False)
class Key:
    """A column's value; or a `part` of its calendar; or else its band. A new band starts at each edge."""

    place: int
    part: str = ""
    edges: Array = field(default_factory=lambda: np.empty(0))

    def __call__(self, schema: Schema, cells: Array) -> Array:
        values = plain_values(schema.columns[self.place], cells[self.place])
        if self.part:
            return calendar_part(schema.columns[self.place], values, self.part)
        if len(self.edges):
            return np.where(np.isnan(values), np.nan, np.searchsorted(self.edges, values, "right"))
        return values


def joined(keys: list[Array]) -> Array:
    """One or two keys as one, which can be sorted."""
    return keys[0] if len(keys) == 1 else keys[0] + 1j * keys[1]


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Rule):
    """Each column of the `table` has the values of the `keys`, in rising order, and then the `target`'s.

    It lists a key only if several rows agree on it. is_closed: whether it lists nearly every row's.
    """

    keys: tuple[Key, ...]
    target: int
    table: Array
    is_closed: bool

    def __post_init__(self) -> None:
        are_parts = all(not k.part or (k.part in PERIODS and has_calendar(self.schema[k.place])) for k in self.keys)
        is_table = self.table.ndim == 2 and len(self.table) == len(self.keys) + 1 <= 3 and self.table.size
        if not (self.keys and is_table and are_parts and all(key.edges.ndim == 1 for key in self.keys)):
            raise ValueError("A lookup needs one or two keys, and a table of them.")

    @functools.cached_property
    def places(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys([*(key.place for key in self.keys), self.target]))

    @property
    def kind(self) -> str:
        return "lookup"

    @property
    def targets(self) -> tuple[int, ...]:
        return (self.target,)

    def _found(self, cells: Array) -> tuple[Array, Mask]:
        """What the table has for each row, and the rows that have all their keys."""
        listed, own = joined(list(self.table[:-1])), joined([key(self.schema, cells) for key in self.keys])
        at = np.searchsorted(listed, own).clip(max=len(listed) - 1)
        return np.where(listed[at] == own, self.table[-1, at], np.nan), ~np.isnan(own)

    def computed(self, j: int, cells: Array) -> Array:
        return self._found(cells)[0]

    def unlisted(self, cells: Array) -> Mask:
        """The rows that have keys which it does not know."""
        found, has_keys = self._found(cells)
        return np.isnan(found) & has_keys

    def verdicts(self, cells: Array) -> tuple[Mask, Mask]:
        expected, own = self._found(cells)[0], self.values(self.target, cells)
        applies = ~np.isnan(expected) & ~np.isnan(own)
        return applies, applies & (expected != own)

    def limits(self, j: int, cells: Array, unknown: Unknown) -> Limits:
        """A number lies in the band that its label names."""
        none, key = Limits.none(cells.shape[1]), self.keys[0]
        if j != key.place or len(self.keys) > 1 or not len(key.edges):
            return none
        is_named = (self.table[1] == cells[self.target, :, None]) & ~unknown.cells[self.target, :, None]
        band, edges = self.table[0, is_named.argmax(axis=1)].astype(np.intp), np.r_[-np.inf, key.edges, np.inf]
        gap = step_of(self.schema.columns[j]) / 2
        ends = np.where(is_named.sum(axis=1) == 1, [edges[band], edges[band + 1] - gap], np.nan)
        return none & Limits(ends[0], ends[1], none.may_miss)

    def relearned(self, schema: Schema, cells: Array) -> Self | None:
        return learn_lookup(schema, cells, self.keys, self.target)  # type: ignore[return-value]

    @property
    def text(self) -> str:
        keys = (f"{key.part}({self.name(key.place)})" if key.part else self.name(key.place) for key in self.keys)
        return f"{', '.join(keys)} -> {self.name(self.target)}"

    @property
    def words(self) -> str:
        def said(key: Key) -> str:
            title = printable(self.schema.titles[key.place])
            if not len(key.edges):
                return f"the {key.part} of {title}" if key.part else title
            edges = [value_text(self.schema[key.place], edge) for edge in key.edges[:SHOWN_EDGES].tolist()]
            return f"the band of {title} (from {', '.join(edges + ['...'] * (len(key.edges) > SHOWN_EDGES))})"

        verb = "determines" if len(self.keys) == 1 else "determine"
        return f"{' and '.join(map(said, self.keys))} {verb} {printable(self.schema.titles[self.target])}"


class Groups(NamedTuple):
    """For each distinct key, in rising order: its rows, their commonest value, and the rows that have that."""

    keys: Array
    sizes: Labels
    modes: Array
    agreeing: Labels

    @classmethod
    def of(cls, keys: Array, values: Array) -> "Groups":
        seen = ~np.isnan(keys) & ~np.isnan(values)
        keys, at, sizes = np.unique(keys[seen], return_inverse=True, return_counts=True)
        values, own = np.unique(values[seen], return_inverse=True)
        pairs, counts = np.unique(at * len(values) + own, return_counts=True)
        order = np.lexsort((counts, groups := pairs // max(len(values), 1)))
        best = order[np.searchsorted(groups, np.arange(len(keys)), "right") - 1]
        return cls(keys, sizes, values[pairs[best] % max(len(values), 1)], counts[best])

    @property
    def exceptions(self) -> int:
        return int((self.sizes - self.agreeing).sum())

    @property
    def repeats(self) -> int:
        """The rows that can agree or not with an earlier one."""
        return int((self.sizes - 1).sum())


def learn_lookup(schema: Schema, cells: Array, keys: tuple[Key, ...], target: int) -> Lookup | None:
    own = joined([key(schema, cells) for key in keys])
    groups = Groups.of(own, plain_values(schema.columns[target], cells[target]))
    if not (is_listed := (groups.agreeing >= SHARED) & (2 * groups.agreeing > groups.sizes)).any():
        return None
    table = np.array([*[groups.keys.real, groups.keys.imag][: len(keys)], groups.modes])[:, is_listed]
    is_closed = groups.sizes[is_listed].sum() >= (1 - CLOSED) * np.count_nonzero(~np.isnan(own))
    return Lookup(schema, keys, target, table, bool(is_closed))


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above one value and not above another. It gives neither away."""
    if low < 0 <= high:
        return 0.0
    if low == 0:  # the line is between none and some, wherever the least of those happens to be
        return min(1.0, 10.0 ** math.floor(math.log10(high)))
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    rounded = (round(low / 2 + high / 2 + (high - low) * 1e-6, digits) for digits in range(first, first + 17))
    return float(next((each for each in rounded if low < each <= high), high))


def band_edges(values: Array, labels: Array) -> Array | None:
    """Where one label gives way to the next, if each has one band of the values, but for stray rows."""
    groups = Groups.of(values, labels)
    starts = np.flatnonzero(np.r_[True, groups.modes[1:] != groups.modes[:-1]])[: len(groups.keys)]
    sizes, runs = np.add.reduceat(groups.agreeing, starts), np.diff(np.r_[starts, len(groups.keys)])
    is_kept = np.repeat(sizes >= SHARED, runs)
    keys, modes = groups.keys[is_kept], groups.modes[is_kept]
    changes = np.flatnonzero(modes[1:] != modes[:-1])
    if not len(changes) or len(changes) + 1 != len(np.unique(modes)):
        return None
    return np.array([roundest(*keys[i : i + 2].tolist()) for i in changes])

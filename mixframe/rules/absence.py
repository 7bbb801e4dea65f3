"""Cells that do not apply: a column is missing wherever another has some values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.io.text import printable, value_text
from mixframe.rules.chance import allowed
from mixframe.rules.lookup import Key, roundest
from mixframe.rules.rule import Limits, Rule, Unknown, is_quantity
from mixframe.schema.schema import Schema
from mixframe.type_inference.ties import SHARED

SHOWN_LEVELS = 4
UNLIKELY = 1e-3  # that all of a value's rows lack the cell, were it missing at random


@dataclass(frozen=True, eq=False, repr=False)
class Absence(Rule):
    """The `target` is missing where the `cause` has one of the `levels`, which with an edge are 0 or 1.

    With no levels, it is missing where the cause is. is_exact: whether it is present everywhere else.
    """

    cause: Key
    levels: Array
    target: int
    is_exact: bool

    def __post_init__(self) -> None:
        if self.cause.part or self.cause.edges.shape not in ((0,), (1,)) or self.levels.ndim != 1:
            raise ValueError("An absence follows from a column's levels, or from one edge.")

    @property
    def places(self) -> tuple[int, ...]:
        return self.cause.place, self.target

    @property
    def kind(self) -> str:
        return "absence"

    def sides(self, cells: Array) -> tuple[Mask, Mask]:
        """The rows to which the target does not apply, and those to which it does."""
        if not len(self.levels):
            return (lacks := np.isnan(cells[self.cause.place])), ~lacks
        keys = self.cause(self.schema, cells)
        return (lacks := np.isin(keys, self.levels)), ~lacks & ~np.isnan(keys)

    def verdicts(self, cells: Array) -> tuple[Mask, Mask]:
        (lacks, has), is_missing = self.sides(cells), np.isnan(cells[self.target])
        return lacks | (has & self.is_exact), np.where(is_missing, has & self.is_exact, lacks)

    def limits(self, j: int, cells: Array, unknown: Unknown) -> Limits:
        none = Limits.none(cells.shape[1])
        if j != self.target:
            return none
        lacks, has = (side & ~unknown.cells[self.cause.place] for side in self.sides(cells))
        return Limits(np.where(lacks, np.inf, none.low), np.where(lacks, -np.inf, none.high), ~(has & self.is_exact))

    def relearned(self, schema: Schema, cells: Array) -> Self | None:
        if not len(self.levels):
            return replace(self, schema=schema)
        return learn_absence(schema, cells, self.cause.place, self.target)  # type: ignore[return-value]

    @property
    def text(self) -> str:
        cause = self.name(self.cause.place)
        return f"{cause if len(self.levels) else f'missing({cause})'} -> missing({self.name(self.target)})"

    @property
    def words(self) -> str:
        cause, target = (printable(title) for title in self.columns)
        column = self.schema[self.cause.place]
        if len(self.cause.edges):
            edge = value_text(replace(column, levels=(), pools=(), shares=()), float(self.cause.edges[0]))
            where = f"{'at least' if self.levels[0] else 'below'} {edge}"
        else:
            names, more = [value_text(column, x) for x in self.levels[:SHOWN_LEVELS]], len(self.levels) - SHOWN_LEVELS
            where = " or ".join(names + [f"{more:,} more"] * (more > 0)) or "missing"
        return f"{target} is missing {'exactly ' * self.is_exact}where {cause} is {where}"


def learn_absence(schema: Schema, cells: Array, cause: int, target: int, by_missing: bool = False) -> Absence | None:
    """From the values of the cause at which the target is nearly always missing: a number's lowest or highest."""
    key, levels = Key(cause), np.array([], float)
    keys, is_missing = key(schema, cells), np.isnan(cells[target])
    if not by_missing:
        values, at = np.unique(keys[seen := ~np.isnan(keys)], return_inverse=True)
        sizes, lacking = np.bincount(at).astype(float), np.bincount(at, is_missing[seen]).astype(float)
        if is_quantity(schema[cause]) and len(values) > 2:
            key, levels = _end(key, values, sizes, lacking)
        else:
            chances = is_missing.mean() ** lacking
            levels = values[(sizes - lacking <= allowed(sizes)) & (lacking >= SHARED) & (chances < UNLIKELY)]
        if not 0 < len(levels) < len(values):
            return None
    rule = Absence(schema, key, levels, target, False)
    has = rule.sides(cells)[1]
    return replace(
        rule, is_exact=bool(has.any() and (has & is_missing).sum() <= allowed(min(has.sum(), is_missing.sum())))
    )


def _end(key: Key, values: Array, sizes: Array, lacking: Array) -> tuple[Key, Array]:
    """The stretch at either end with the most missing cells, where one that is present counts heavily against it."""
    gains = lacking - 10 * (sizes - lacking)
    sums = np.array([np.cumsum(gains)[:-1], np.cumsum(gains[::-1])[-2::-1]])
    side, at = np.unravel_index(sums.argmax(), sums.shape)
    if sums[side, at] < SHARED:
        return key, np.empty(0)
    if len(own := values[at + 1 :] if side else values[: at + 1]) == 1:
        return key, own
    return replace(key, edges=np.array([roundest(*values[at : at + 2].tolist())])), np.array([float(side)])

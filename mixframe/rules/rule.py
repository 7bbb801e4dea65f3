"""What every rule does: it tests rows, computes a cell, and limits one.

Cells come by column, (d, n). A rule says nothing of a row in which a cell that it needs is missing, or is a code.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.schema.schema import Column, Schema


class Limits(NamedTuple):
    """For each row, the range of a cell's values, which may be empty, and whether it may be missing."""

    low: Array
    high: Array
    may_miss: Mask

    @classmethod
    def none(cls, n: int) -> "Limits":
        return cls(np.full(n, -np.inf), np.full(n, np.inf), np.ones(n, bool))

    def take(self, rows: Labels) -> "Limits":
        return Limits(self.low[rows], self.high[rows], self.may_miss[rows])

    def __and__(self, other: "Limits") -> "Limits":
        return Limits(np.fmax(self.low, other.low), np.fmin(self.high, other.high), self.may_miss & other.may_miss)


class Unknown(NamedTuple):
    """The cells that are yet to be drawn or filled, (d, n) or (d, 1), and the `ranges` of their columns, (d, 2)."""

    cells: Mask
    ranges: Array


@dataclass(frozen=True, eq=False, repr=False)
class Rule(ABC):
    """It prints in words. Its `text` declares it."""

    schema: Schema

    @property
    @abstractmethod
    def places(self) -> tuple[int, ...]:
        """Those of its columns."""

    @property
    @abstractmethod
    def text(self) -> str: ...

    @property
    @abstractmethod
    def words(self) -> str: ...

    @property
    @abstractmethod
    def kind(self) -> str:
        """An "equality", "order", "lookup", "absence" or "calendar"."""

    @abstractmethod
    def verdicts(self, cells: Array) -> tuple[Mask, Mask]:
        """The rows that it says something of, and those that break it."""

    def broken(self, cells: Array) -> Mask:
        return self.verdicts(cells)[1]

    @property
    def targets(self) -> tuple[int, ...]:
        """The columns that it can compute from its others, best first."""
        return ()

    def computed(self, j: int, cells: Array) -> Array:
        """The cells of one of its `targets`, or NaN where it cannot tell."""
        raise NotImplementedError

    def limits(self, j: int, cells: Array, unknown: Unknown) -> Limits:
        """On column j, whose own cells it does not read. They may be wider than the rule itself."""
        return Limits.none(cells.shape[1])

    def relearned(self, schema: Schema, cells: Array) -> Self | None:
        """For the same columns once their levels have changed, if it still says anything."""
        return replace(self, schema=schema)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.schema.titles[j] for j in self.places)

    def values(self, j: int, cells: Array) -> Array:
        return plain_values(self.schema.columns[j], cells[j])

    def name(self, j: int) -> str:
        """As a rule's text spells it."""
        title = self.schema.titles[j]
        return title if re.fullmatch(r"[^\W\d][\w.]*", title) else f"`{title.replace('`', '``')}`"

    def __str__(self) -> str:
        return self.words

    def __repr__(self) -> str:
        return f"<Rule: {self.text}>"


def plain_values(column: Column, cells: Array) -> Array:
    """With NaN for codes."""
    return np.where(np.isin(cells, column.codes), np.nan, cells) if column.codes else cells


def is_quantity(column: Column) -> bool:
    """Whether sums and orders can mean something for it."""
    return column.is_number and (not column.levels or column.ordered or len(column.levels) <= 2)

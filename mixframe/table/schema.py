"""What each column of a table is. A schema is made once, at the edge, and nothing else guesses a column's nature."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from mixframe.table.arguments import check_choice
from mixframe.table.reading import column_indices, column_label
from mixframe.table.types import Array, Mask, Names

TYPES = ("real", "integer", "category", "date")


@dataclass(frozen=True)
class Column:
    """What a column is, and how its cells are to be read.

    A cell is the number itself; of a date, a count of units since 1970; of a category, its level's entry in `cells`.

    levels: a category's values, in the order of their cells.
    step, origin: the cells of a discrete number are origin + step * a whole number. A continuous one has no step.
    counts: whether those whole numbers start at zero and are mostly small, so that a family of counts suits them.
    atoms: the cells of a number that have a probability of their own, in rising order.
    is_constant: whether nothing but its atoms was seen.
    bounds: those that were declared for a discrete column. A real column's are in its model's warp.
    """

    type: str = "real"
    name: str | None = None
    levels: tuple[Any, ...] = ()
    step: float = 0.0
    origin: float = 0.0
    counts: bool = False
    atoms: tuple[float, ...] = ()
    is_constant: bool = False
    bounds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choice("A column's type", self.type, TYPES)
        if self.type == "integer" and not self.step:
            object.__setattr__(self, "step", 1.0)

    @functools.cached_property
    def is_number(self) -> bool:
        """Whether its cells are quantities. A category's are if its levels are numbers or booleans, in rising order."""
        numeric = all(isinstance(level, int | float) and abs(level) < 2**53 for level in self.levels)
        return numeric and list(self.levels) == sorted(self.levels)

    @functools.cached_property
    def cells(self) -> Array:
        """The cell of each level, in rising order: the level itself if those are quantities, or else its place."""
        return np.array(self.levels if self.is_number else range(len(self.levels)), dtype=float)


@dataclass(frozen=True)
class Schema:
    """The columns, in the order of the cells of a row. Index it by a column's name or place."""

    columns: tuple[Column, ...]
    is_encoded: bool = False  # whether these are a family's own columns, whose cells need no reading and no recoding

    def __post_init__(self) -> None:
        names = [column.name for column in self.columns]
        if set(names) != {None} and not (len(set(names)) == len(names) and all(isinstance(n, str) for n in names)):
            raise ValueError(f"columns must be {len(names)} different names; got {tuple(names)}.")

    @staticmethod
    @functools.lru_cache(64)
    def plain(d: int, names: Names = None, type: str = "real") -> "Schema":
        """d columns of one type."""
        if names is not None and len(names) != d:
            raise ValueError(f"columns must be {d} different names; got {names}.")
        return Schema(tuple(Column(type, name) for name in names or [None] * d))

    @staticmethod
    @functools.lru_cache(64)
    def encoded(d: int, names: Names) -> "Schema":
        """d real columns of a family's own."""
        return replace(Schema.plain(d, names), is_encoded=True)

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __getitem__(self, key: int | str) -> Column:
        return self.columns[self.places("The schema", key)[0]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @functools.cached_property
    def names(self) -> Names:
        return None if self.columns[0].name is None else tuple(str(column.name) for column in self)

    @functools.cached_property
    def real(self) -> Mask:
        """The columns whose cells have a density. Only those may be jittered, warped or laid on a grid."""
        return np.array([column.type == "real" for column in self])

    def check(self, X: Array, first_row: int) -> None:
        """Refuse a fraction in a column of whole numbers."""
        for i, j in () if self.real.all() else np.argwhere((abs(X - np.rint(X)) > 0) & ~self.real)[:1].tolist():
            raise ValueError(
                f"X has {X[i, j]} at row {first_row + i}, {column_label(j, self.names)}, and the family takes only "
                "whole numbers. Round the column, or use a family for real numbers."
            )

    def places(self, argument: str, keys: Any) -> list[int]:
        """Where columns are, that an argument gives by index or name, alone or in a list."""
        return column_indices(argument, keys, len(self), self.names)

    def take(self, places: Iterable[int]) -> "Schema":
        return replace(self, columns=tuple(self.columns[j] for j in places))

    def extended(self, columns: Iterable[Column]) -> "Schema":
        """With more columns, under names that no others have if those have names."""
        columns, taken = tuple(columns), set(self.names or ())
        names = (name for i in itertools.count() if (name := f"hidden {i}") not in taken)
        return replace(
            self, columns=self.columns + tuple(replace(c, name=next(names)) if taken else c for c in columns)
        )

    def named(self, names: Iterable[str | None]) -> "Schema":
        return replace(
            self, columns=tuple(replace(column, name=name) for column, name in zip(self, names, strict=True))
        )

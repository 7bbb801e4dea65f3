"""What each column of a table is. A schema is made once, at the edge, and nothing else guesses a column's nature."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.arguments import check_choice, check_count, check_number
from mixframe.common.checks import EXACT, MAX_LEVELS, column_indices, column_label
from mixframe.common.types import Array, Mask, Names
from mixframe.common.views import Table, View, as_html, as_text
from mixframe.schema.dates import CALENDAR, DIGITS, UNITS, as_zone, to_dates
from mixframe.schema.scalars import NUMBERS, SCALARS, plain_level

TYPES = ("real", "integer", "category", "date")
ROLES = ("term", "size", "side")
LIBRARIES = (None, "objects", "dict", "pandas", "polars", "pyarrow")
OPEN = 1e308  # stands for an open side among a column's bounds, which a file must be able to hold
SHOWN = 6  # the levels or atoms of a column that a printed schema lists


@dataclass(frozen=True, repr=False)
class Column:
    """What a column is, and how its cells are to be read.

    A cell is the number itself; of a date, a count of units since 1970; of a category, its level's entry in `cells`.

    levels: a category's values, in the order of their cells.
    step, origin: the cells of a discrete number are origin + step * a whole number. A continuous one has no step.
    counts: whether those whole numbers start at zero and are mostly small, so that a family of counts suits them.
    atoms: the cells of a number that have a probability of their own, in rising order.
    is_constant: whether nothing but its atoms was seen.
    ordered: whether a category's levels have an order of their own.
    decimals: how many a real number's draws keep; None for all.
    unit: what a date's cells count, such as "datetime64[D]" or "timedelta64[s]".
    zone: a date's time zone. Days, months and years are those of its calendar.
    is_local: whether finer units count on that zone's clocks too. Otherwise they count on UTC's.
    label: what the table called it, if that is neither a name nor its place. Only draws use it.
    form: how the table wrote dates that it held as text or numbers, such as "%d/%m/%Y"; or the prefix of a
        copy's keys.
    scalar, dtype: how the table held the values, in words that all libraries share and in its own library's.
    bounds: those that were declared for a discrete column. A real column's are in its model's warp.
    pools, shares: if a fit pooled rare levels: the level that families see for each, and its share of that.
    codes: the atoms that stand apart from the quantities, as -999 does. They take no part in an imputed mean.
    is_amount: whether it comes near zero and is never negative, so that no imputed value should be.
    ties, grain: a real column's repeated values, if its decimals do not explain them. Draws within half a grain
        round to them.
    role, source: of a column that is made for a family to read and not to model, and the column that it is made from.
        A "term" is a standardised input or a level's dummy, and a "size" a number of trials or an exposure. A "side"
        is -1 where the true value of its source is at most the cell, 1 where it is at least that, and otherwise 0.
    """

    type: str = "real"
    name: str | None = None
    levels: tuple[Any, ...] = ()
    step: float = 0.0
    origin: float = 0.0
    counts: bool = False
    atoms: tuple[float, ...] = ()
    is_constant: bool = False
    ordered: bool = False
    decimals: int | None = None
    unit: str | None = None
    zone: str | None = None
    scalar: str = "float64"
    dtype: str | None = None
    bounds: tuple[float, ...] = ()
    pools: tuple[int, ...] = field(default=(), repr=False)
    shares: tuple[float, ...] = field(default=(), repr=False)
    codes: tuple[float, ...] = field(default=(), compare=False)
    is_amount: bool = field(default=False, compare=False)
    ties: tuple[float, ...] = field(default=(), compare=False)
    grain: float = field(default=0.0, compare=False)
    is_local: bool = False
    form: str | None = None
    label: Any = field(default=None, compare=False)
    role: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        check_choice("A column's type", self.type, TYPES)
        if self.type == "integer" and not self.step:
            object.__setattr__(self, "step", 1.0)
        vars(self).update({k: _checked(k, value) for k, value in vars(self).items() if value is not getattr(Column, k)})
        if self.levels and self.type != "category":
            raise ValueError(f"Only a category has levels, and this column is {self.type}.")
        if self.atoms and self.type == "category":
            raise ValueError("A category has no atoms: each of its levels has a probability already.")
        if (self.pools or self.shares) and not (
            len(self.pools) == len(self.shares) == len(self.levels)
            and np.allclose(np.bincount(self.pools, self.shares), 1)
        ):
            raise ValueError("Each level of a column needs a pool and a share, and a pool's shares must sum to one.")

    def __repr__(self) -> str:
        given = {
            each.name: value
            for each in fields(self)[1:]
            if each.compare and each.repr and (value := getattr(self, each.name)) != each.default
        }
        shown = {
            k: f"({_listed(map(repr, v))})" if len(repr(v)) > 80 and k == "levels" else repr(v)
            for k, v in given.items()
        }
        return f"Column({', '.join([repr(self.type), *(f'{name}={text}' for name, text in shown.items())])})"

    @functools.cached_property
    def is_number(self) -> bool:
        """Whether its cells are quantities. A category's are if its levels are numbers or booleans, in rising order."""
        numeric = all(isinstance(level, int | float) and abs(level) < EXACT for level in self.levels)
        return numeric and list(self.levels) == sorted(self.levels)

    @functools.cached_property
    def cells(self) -> Array:
        """The cell of each level, in rising order: the level itself if those are quantities, or else its place."""
        return np.array(self.levels if self.is_number else range(len(self.levels)), dtype=float)

    @functools.cached_property
    def marks(self) -> Array:
        """The cells that have a probability of their own: those of its levels, or its atoms."""
        return self.cells if self.levels else np.array(self.atoms)

    @property
    def storage(self) -> dict[str, Any]:
        """The fields that say how its values are held, and not what they are like."""
        return {
            name: getattr(self, name)
            for name in ("name", "scalar", "dtype", "unit", "zone", "is_local", "form", "label")
        }

    @property
    def clock(self) -> str | None:
        """The zone whose local time a date's cells count, or None for UTC."""
        return self.zone if self.is_local or self.unit in CALENDAR else None

    @property
    def is_quantity(self) -> bool:
        """Whether its values, and not only its cells, are numbers."""
        return self.is_number and self.type != "date"

    @property
    def is_in_digits(self) -> bool:
        """Whether its values are dates that the table holds as numbers, such as 20240131."""
        return self.form == DIGITS and self.scalar in (*NUMBERS, "decimal")

    @functools.cached_property
    def fractions(self) -> Array:
        """The levels and atoms that float32 and float64 may hold differently, as they do 0.1."""
        marks = np.array(self.atoms or (self.levels if self.is_number else ()), dtype=float)
        return marks.compress((marks % 2**-10 != 0) & (abs(marks) > 1e-30))

    def details(self) -> str:
        """What was decided, besides the type."""
        if self.type == "category":
            levels = _listed(
                (f"{x:.7g}" if isinstance(x, float) else repr(x) for x in self.levels), " < " if self.ordered else ", "
            )
            return f"{len(self.levels)} level{'s' * (len(self.levels) != 1)}: {levels}"
        dates = self.unit and to_dates(np.array(self.atoms), self.unit, None)
        atoms = _listed(map(str, dates) if isinstance(dates, np.ndarray) else (f"{atom:.7g}" for atom in self.atoms))
        facts = {
            f"always {atoms}": self.is_constant,
            f"in {UNITS[np.datetime_data(self.unit)[0]] if self.unit else ''}": self.unit,
            "written as YYYYMMDD": self.form == DIGITS,
            f"zone {self.zone}": self.zone,
            f"counts from {self.origin:.12g}": self.counts,
            f"steps of {self.step:.12g}": self.step not in (0, 1),
            f"{self.decimals} decimal{'s' * (self.decimals != 1)}": self.decimals is not None and not self.is_constant,
            f"atom{'s' * (len(self.atoms) > 1)} at {atoms}": self.atoms and not self.is_constant,
        }
        return "; ".join(fact for fact, holds in facts.items() if holds)


def _listed(items: Iterable[str], between: str = ", ") -> str:
    first = [item if len(item) <= 24 else item[:21] + "..." for item in itertools.islice(items, SHOWN + 1)]
    return between.join(first[:SHOWN] + ["..."] * (len(first) > SHOWN))


def _checked(name: str, value: Any) -> Any:
    """A column's field, from a user or a file, in Python's own types."""
    label = f"A column's {name}"
    if name in ("step", "origin", "grain"):
        return check_number(label, value, -math.inf if name == "origin" else 0)
    if name in ("atoms", "codes", "ties"):
        return tuple(sorted({check_number(label, atom, -math.inf) for atom in value}))
    if name == "bounds":
        low, high = (check_number(label, bound, -math.inf) for bound in value or (0, 0))
        return (low, high) if value else ()
    if name == "pools":
        return tuple(check_count(label, pool, 0, MAX_LEVELS) for pool in value)
    if name == "shares":
        return tuple(check_number(label, share, 1 / EXACT) for share in value)
    if name == "label":
        return tuple(map(plain_level, value)) if isinstance(value, list | tuple) else plain_level(value)
    if name == "decimals":
        return check_count(label, value, 0, 22)
    if name == "levels":
        levels = tuple(map(plain_level, value))
        are_finite = all(math.isfinite(level) for level in levels if isinstance(level, float))
        if isinstance(value, str) or not are_finite or not len(set(levels)) == len(levels) <= MAX_LEVELS:
            raise ValueError(f"{label} must be at most {MAX_LEVELS:,} different, finite values; got {value!r:.80}.")
        return levels
    if name in ("counts", "is_constant", "ordered", "is_amount", "is_local"):
        check_choice(label, value, (True, False))
        return bool(value)
    if not isinstance(value, str):
        raise ValueError(f"{label} must be text; got {value!r}.")
    if name == "unit":
        check_choice(label, value, [f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in UNITS])
    elif name in ("scalar", "role"):
        check_choice(label, value, SCALARS if name == "scalar" else ROLES)
    elif name == "zone" and not as_zone(value):
        raise ValueError(f"{label} must be a time zone, such as 'Europe/Paris' or '+02:00'; got {value!r}.")
    return str(value)


class LeftOut(NamedTuple):
    """A column of the fitted table that the model does not have."""

    name: str | None
    place: int
    reason: str


class Indicator(NamedTuple):
    """Among a family's own columns, the `column` that says which atom a `number` has, and where each would lie."""

    number: int
    column: int
    places: tuple[float, ...]


@dataclass(frozen=True, repr=False)
class Schema:
    """The columns, in the order of the cells of a row. Index it by a column's name or place, and print it.

    library: the kind of table that draws come in. None is a float64 array, and "objects" an array of objects.
    """

    columns: tuple[Column, ...]
    is_encoded: bool = False  # whether these are a family's own columns, whose cells need no reading and no recoding
    library: str | None = None
    left_out: tuple[LeftOut, ...] = ()
    indicators: tuple[Indicator, ...] = ()

    def __post_init__(self) -> None:
        check_choice("A schema's library", self.library, LIBRARIES)
        names = [column.name for column in self.columns]
        if len(self.kept) != len(self) or len({each.place for each in self.left_out}) != len(self.left_out):
            raise ValueError(f"Each column that is left out must have its own place; got {self.left_out}.")
        if set(names) != {None} and not (len(set(names)) == len(names) and all(isinstance(n, str) for n in names)):
            raise ValueError(f"columns must be {len(names)} different names; got {tuple(names)}.")

    @staticmethod
    @functools.lru_cache(64)
    def plain(d: int, names: Names = None, type: str = "real") -> "Schema":
        """d columns of one type."""
        if names is not None and len(names) != d:
            raise ValueError(f"columns must be {d} different names; got {names}.")
        return Schema(tuple(Column(type, name, counts=type == "integer") for name in names or [None] * d))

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
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @functools.cached_property
    def names(self) -> Names:
        return None if self.columns[0].name is None else tuple(str(column.name) for column in self)

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        """What tables and pictures call the columns: their names, or else x0, x1 and so on."""
        return self.names or tuple(f"x{j}" for j in range(len(self)))

    @functools.cached_property
    def real(self) -> Mask:
        """The columns whose cells have a density. Only those may be jittered, warped or laid on a grid."""
        return np.array([column.type == "real" for column in self])

    @functools.cached_property
    def are_quantities(self) -> bool:
        """Whether every value is its own cell, so that an array of numbers needs no recoding."""
        return self.is_encoded or all(column.is_quantity for column in self)

    @functools.cached_property
    def fractions(self) -> Array:
        """Those of all the columns."""
        return np.concatenate([np.empty(0), *(c.fractions for c in self if c.atoms or c.levels)])

    @functools.cached_property
    def direct_shape(self) -> tuple[int] | None:
        """The shape of a row, if rows of float64 are cells as they stand."""
        return (len(self),) if self.is_encoded or (self.are_quantities and not len(self.fractions)) else None

    @functools.cached_property
    def rounded_places(self) -> list[int]:
        """The columns whose draws are rounded."""
        return [
            j
            for j, c in enumerate(self)
            if not self.is_encoded and (c.type != "real" or c.decimals is not None or c.ties)
        ]

    @property
    def kept(self) -> list[int]:
        """Where the columns were in the fitted table."""
        gone = {each.place for each in self.left_out}
        return [j for j in range(len(self) + len(gone)) if j not in gone]

    @property
    def all_names(self) -> Names:
        """The names in the fitted table, with those of the columns that are left out."""
        if not (self.names and self.left_out):
            return self.names
        named = dict(zip(self.kept, self.names, strict=True)) | {j: str(name) for name, j, _ in self.left_out}
        return tuple(named[j] for j in sorted(named))

    def bare(self) -> "Schema":
        """Without what only shapes draws. Models whose bare schemas are equal have comparable scores."""
        columns = (replace(column, decimals=None, scalar="float64", dtype=None, form=None) for column in self)
        return Schema(tuple(columns), self.is_encoded)

    def __repr__(self) -> str:
        types = [column.type for column in self]
        counts = [f"{types.count(type)} {type}" for type in TYPES if type in types]
        return f"<Schema: {', '.join(counts + [f'{len(self.left_out)} left out'] * bool(self.left_out))}>"

    def __str__(self) -> str:
        return as_text(self._view())

    def _repr_html_(self) -> str:
        return as_html(self._view())

    def _view(self) -> View:
        rows = {j: (column.name, column.type, column.details()) for j, column in zip(self.kept, self, strict=True)}
        rows |= {place: (name, "left out", reason) for name, place, reason in self.left_out}
        lines = [("column", "type".ljust(8), "details"), *((rows[j][0] or str(j), *rows[j][1:]) for j in sorted(rows))]
        return [Table(lines, 2, ends_in_words=True)]

    def label(self, j: int) -> str:
        """How a message about the fitted table's cells refers to column j."""
        return column_label(self.kept[j], self.all_names)

    def places(self, argument: str, keys: Any) -> list[int]:
        """Where columns are, that an argument gives by index or name, alone or in a list."""
        return column_indices(argument, keys, len(self), self.names)

    def marked_place(self, column: Any) -> int:
        """The place of one column that has `marks`."""
        places = [] if column is None else self.places("column", column)
        if len(places) != 1 or not len(self.columns[places[0]].marks):
            raise ValueError(f"column must be one category, or one number with atoms; got {column!r}.")
        return places[0]

    def take(self, places: Iterable[int]) -> "Schema":
        places = list(places)
        new = {old: j for j, old in enumerate(places)} if self.indicators else {}
        indicators = tuple(Indicator(new[j], new[i], at) for j, i, at in self.indicators if j in new and i in new)
        return replace(self, columns=tuple(self.columns[j] for j in places), left_out=(), indicators=indicators)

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

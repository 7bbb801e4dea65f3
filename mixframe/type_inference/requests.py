"""What the family and the user ask of each column."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Names
from mixframe.schema.schema import TYPES, Column, Schema

Takes: TypeAlias = Callable[[int, str | None], tuple[str, ...]] | None
Types: TypeAlias = Mapping[Any, str | Column | None] | Schema | str | None


class Wish(NamedTuple):
    """`takes` are the family's types. `forced` is the user's word or column; `numbers`, their word for any number."""

    takes: tuple[str, ...]
    forced: str | Column | None = None
    numbers: str | None = None

    @property
    def allowed(self) -> tuple[str, ...]:
        return (self.forced.type if isinstance(self.forced, Column) else self.forced,) if self.forced else self.takes

    @property
    def has_atoms(self) -> bool:
        return set(self.takes) >= set(TYPES) and self.forced != "real"

    @property
    def is_counted(self) -> bool:
        """Whether the family takes nothing but counts."""
        return self.takes == ("integer",) == self.allowed and not isinstance(self.forced, Column)

    def of_number(self) -> "Wish":
        return self._replace(forced=self.forced or self.numbers)


def as_wishes(takes: Takes, types: Types, d: int, names: Names, places: Sequence[int] | None = None) -> list[Wish]:
    """One for each of a table's d columns, or for those at `places`."""
    numbers, forced = None, dict[int, Any]()
    if isinstance(types, str) and types in TYPES[:3]:
        numbers = types
    elif isinstance(types, Mapping):
        for j, (key, wish) in zip(column_indices("types", list(types), d, names), types.items(), strict=True):
            if not (isinstance(wish, Column | None) or (isinstance(wish, str) and wish in (*TYPES, "ignore"))):
                raise ValueError(f"types[{key!r}] must be one of {(*TYPES, 'ignore')}, None or a Column; got {wish!r}.")
            forced[j] = wish or "ignore"
    elif types is not None:
        raise ValueError(f"types must be a dict by column, a Schema or one of {TYPES[:3]}; got {types!r:.80}.")
    wishes = {
        j: Wish(tuple(takes(j, names[j] if names else None)) if takes else ("real",), forced.get(j), numbers)
        for j in (range(d) if places is None else places)
    }
    if spare := [names[j] if names else j for j, wish in wishes.items() if not wish.allowed]:
        raise ValueError(
            f"No factor of the family takes the columns {spare}. Give each to a factor, or leave it out, as with "
            f"types={{{spare[0]!r}: None}}."
        )
    return list(wishes.values())


def wishes_of(schema: Schema, takes: Takes, types: Types) -> list[Wish]:
    """One for each column of a schema that was made with these arguments."""
    if isinstance(types, Schema):
        return [Wish(TYPES, column) for column in schema]
    wishes = as_wishes(takes, types, len(schema) + len(schema.left_out), schema.all_names, schema.kept)
    return [wish.of_number() if column.is_quantity else wish for wish, column in zip(wishes, schema, strict=True)]


def check_whole(schema: Schema, wishes: Sequence[Wish], X: Any, w: Array | None) -> None:
    """Refuse a fraction where only whole numbers will do, and a negative count, in the rows that have weight."""
    for j in [
        j for j, wish in enumerate(wishes) if wish.allowed == ("integer",) and not isinstance(wish.forced, Column)
    ]:
        for start in range(0, len(X), 2**16):
            cells = X[start : start + 2**16, j].astype(float)
            wrong = (np.floor(cells) < cells) | ((cells < 0) & wishes[j].is_counted)
            for i in np.flatnonzero(wrong if w is None else wrong & (w[start : start + 2**16] > 0))[:1]:
                why = (
                    "the family takes only whole numbers from 0"
                    if wishes[j].is_counted
                    else "types asks for whole numbers"
                )
                where = schema.label(j)
                raise ValueError(f"X has {cells[i]} at row {start + i}, {where}, and {why}. Mend the column.")

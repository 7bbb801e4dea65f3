"""What the family and the user ask of each column."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mixframe.common.checks import column_indices
from mixframe.common.types import Array, Names
from mixframe.schema.schema import TYPES, Column, Schema

SupportedTypes: TypeAlias = Callable[[int, str | None], tuple[str, ...]] | None
Types: TypeAlias = Mapping[Any, str | Column | None] | Schema | str | None


def every_type(index: int, name: str | None) -> tuple[str, ...]:
    """The `SupportedTypes` of a model that takes any column."""
    return TYPES


class TypeRequest(NamedTuple):
    """`supported` are the family's types. `forced` is the user's for this column, and `numbers` for any number."""

    supported: tuple[str, ...]
    forced: str | Column | None = None
    numbers: str | None = None

    @property
    def allowed(self) -> tuple[str, ...]:
        if isinstance(self.forced, Column):
            return (self.forced.type,)
        return (self.forced,) if self.forced else self.supported

    @property
    def has_atoms(self) -> bool:
        return set(self.supported) >= set(TYPES) and self.forced != "real"

    @property
    def is_counted(self) -> bool:
        """Whether the family takes nothing but counts."""
        return self.supported == ("integer",) == self.allowed and not isinstance(self.forced, Column)

    def of_number(self) -> "TypeRequest":
        return self._replace(forced=self.forced or self.numbers)


def as_requests(
    supported: SupportedTypes, types: Types, d: int, names: Names, places: Sequence[int] | None = None
) -> list[TypeRequest]:
    """One for each of a table's d columns, or for those at `places`."""
    numbers, forced = None, dict[int, Any]()
    if isinstance(types, str) and types in TYPES[:3]:
        numbers = types
    elif isinstance(types, Mapping):
        for j, (key, request) in zip(column_indices("types", list(types), d, names), types.items(), strict=True):
            if not (isinstance(request, Column | None) or (isinstance(request, str) and request in (*TYPES, "ignore"))):
                raise ValueError(
                    f"types[{key!r}] must be one of {(*TYPES, 'ignore')}, None or a Column; got {request!r}."
                )
            forced[j] = request or "ignore"
    elif types is not None:
        raise ValueError(f"types must be a dict by column, a Schema or one of {TYPES[:3]}; got {types!r:.80}.")
    requests = {
        j: TypeRequest(
            tuple(supported(j, names[j] if names else None)) if supported else ("real",), forced.get(j), numbers
        )
        for j in (range(d) if places is None else places)
    }
    if spare := [names[j] if names else j for j, request in requests.items() if not request.allowed]:
        raise ValueError(
            f"No factor of the family takes the columns {spare}. Give each to a factor, or leave it out, as with "
            f"types={{{spare[0]!r}: None}}."
        )
    return list(requests.values())


def requests_of(schema: Schema, supported: SupportedTypes, types: Types) -> list[TypeRequest]:
    """One for each column of a schema that was made with these arguments."""
    if isinstance(types, Schema):
        return [TypeRequest(TYPES, column) for column in schema]
    requests = as_requests(supported, types, len(schema) + len(schema.left_out), schema.all_names, schema.kept)
    return [
        request.of_number() if column.is_quantity else request for request, column in zip(requests, schema, strict=True)
    ]


def check_whole(schema: Schema, requests: Sequence[TypeRequest], X: Any, w: Array | None) -> None:
    """Refuse a fraction where only whole numbers will do, and a negative count, in the rows that have weight."""
    for j, request in enumerate(requests):
        if request.allowed != ("integer",) or isinstance(request.forced, Column):
            continue
        why = "the family takes only whole numbers from 0" if request.is_counted else "types asks for whole numbers"
        for start in range(0, len(X), 2**16):
            cells = X[start : start + 2**16, j].astype(float)
            wrong = (np.floor(cells) < cells) | ((cells < 0) & request.is_counted)
            for i in np.flatnonzero(wrong if w is None else wrong & (w[start : start + 2**16] > 0))[:1]:
                raise ValueError(f"X has {cells[i]} at row {start + i}, {schema.label(j)}, and {why}. Mend the column.")

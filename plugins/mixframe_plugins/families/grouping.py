"""Which factor of a product takes which columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixframe.api import Family
from mixframe.api.toolkit import Queries, Schema, column_label, resolve
from mixframe_plugins.families.categorical import Categorical

TYPES = ("real", "integer", "category")


class Group(NamedTuple):
    """A factor's family, and its columns by name or index. With None, it takes those that suit it and are left."""

    family: Family
    columns: tuple[int | str, ...] | None = None


def as_group(factor: Any) -> Group:
    """From a family or its name, or a pair of that and its columns."""
    if not isinstance(factor, tuple | list):
        return Group(resolve("family", factor))
    if len(factor) != 2:
        raise ValueError(f"A factor must be a family, a name or a pair (family, columns); got {factor!r}.")
    family, columns = factor
    if columns is None:
        return Group(resolve("family", family))
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    keys = tuple(key.item() if isinstance(key, np.generic) else key for key in listed)
    if not keys or not all(type(key) is str or (type(key) is int and key >= 0) for key in keys):
        raise ValueError(f"A factor's columns must be one or more names, or indices from zero; got {columns!r}.")
    return Group(resolve("family", family), keys)


def assigned(groups: Sequence[Group], schema: Schema) -> list[Group]:
    """With every column in one group, by index. A factor that gets none is left out."""
    groups = [*groups, Group(Categorical())]
    claims = [schema.places("A factor", list(columns)) if columns else [] for _, columns in groups]
    owners: dict[int, int] = {}
    for i, j in ((i, j) for i, claim in enumerate(claims) for j in claim):
        if owners.setdefault(j, i) != i:
            raise ValueError(f"Two factors of the product have {column_label(j, schema.names)}. Give it to one.")
    for j, column in enumerate(schema):
        if j not in owners:
            takers = (i for i, (family, columns) in enumerate(groups) if not columns and column.type in family.types)
            if (taker := next(takers, None)) is None:
                raise ValueError(
                    f"No factor of the product takes {column_label(j, schema.names)}, which is {column.type}. "
                    "Add a family for that type, or leave the column out."
                )
            claims[taker].append(j)
    return [own for (family, _), claim in zip(groups, claims, strict=True) for own in _apart(family, claim, schema)]


def _apart(family: Family, columns: list[int], schema: Schema) -> list[Group]:
    """A number is absent from the rows that are at one of its atoms.

    A family that cannot sum out one of its cells gets such a column as a factor of its own, which those rows skip.
    """
    alone = [] if Queries(family).takes_holes else [j for j, *_ in schema.indicators if j in columns]
    parts = [[j for j in columns if j not in alone], *([j] for j in alone)]
    return [Group(family, tuple(part)) for part in parts if part]

"""Columns that a study is given and does not model, and the terms by which they enter a linear predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mixframe.common.checks import column_indices, column_label
from mixframe.common.types import Array, Labels
from mixframe.io.reading import field_cells
from mixframe.io.tables import Table
from mixframe.io.writing import column_objects, column_values, nearest_places
from mixframe.schema.dates import UNITS
from mixframe.schema.schema import Column
from mixframe.type_inference.inference import infer_schema, without_left_out_warning
from mixframe.type_inference.requests import Types, every_type
from mixframe.type_inference.ties import SHARED

MOST_TERMS = 256
RARE = "(rare)"
DEPENDENT = 1e-11  # the share of a term's variance that the earlier ones leave, below which it is only rounding


@dataclass(frozen=True, eq=False)
class Source:
    """A column of the fitted table, and its place there. `noun` is what messages call it."""

    column: Column
    place: int
    noun: str

    @classmethod
    def of(cls, table: Table, place: int, noun: str, w: Array | None, kind: str | Column | None = None) -> Self:
        """What comes as numbers is a number, however few its values, unless its `kind` is given."""
        field = table.field(place)
        kind = kind or ("real" if field.labels is None and not field.is_date else None)
        try:
            with without_left_out_warning():
                schema = infer_schema(table.take([place]), w, every_type, {0: kind} if kind else None)[0]
        except ValueError as error:
            raise ValueError(f"The {noun} in {column_label(place, table.names)} cannot be used. {error}") from None
        column = replace(schema[0], label=table.labels[place] if table.labels else None)
        if kind == "real" and field.labels is None and field.values.dtype.kind in "biu":  # for draws to hand back
            column = replace(column, type="integer", scalar=field.scalar, dtype=field.dtype)
        return cls(column, place, noun)

    def written(self, table: Table) -> tuple[Column, Array]:
        """A given table's cells, and the column by which to write them. A level that it does not keep is missing."""
        cells, column = self.cells(table, np.arange(table.shape[0])), self.column
        if column.levels:
            return column, np.where(np.isin(cells, column.cells), cells, np.nan)
        if column.type == "integer" and not np.array_equal(column_values(column, cells), cells):
            return Column(name=column.name, label=column.label), cells
        return column, cells

    @property
    def title(self) -> str:
        return self.column.name or f"x{self.place}"

    def cells(self, table: Table, rows: Labels) -> Array:
        """Those of some rows, none of which may be missing."""
        name, place = self.column.name, self.place
        if name and table.names:
            place = table.names.index(name) if name in table.names else table.shape[1]
        if place >= table.shape[1]:
            raise ValueError(f"The table lacks the {self.noun} {self.title!r}, which the model is given.")
        cells = field_cells(self.column, table.field(place), column_label(place, table.names))[rows]
        if len(wrong := rows[~np.isfinite(cells)]):
            fault = "missing" if np.isnan(cells).any() else "infinite"
            raise ValueError(
                f"The {self.noun} {self.title!r} is {fault} in {len(wrong):,} of the rows, first at row {wrong.min()}. "
                "The model is given it, so drop those rows, or fill them first with `Imputer`."
            )
        return cells


@dataclass(frozen=True, eq=False)
class Input:
    """A number is one term, in units of two standard deviations. A category has a dummy for each level but its first.

    Levels that only one or two rows had are not kept: they share a last dummy, if `has_rare`. Terms are centred.
    """

    source: Source
    centres: Array
    scales: Array
    has_rare: bool = False

    @classmethod
    def of(cls, source: Source, table: Table, rows: Labels, w: Array, are_counts: bool) -> Self:
        cells, column = source.cells(table, rows), source.column
        if column.type != "category":
            centre = np.average(cells, weights=w)
            spread = np.sqrt(np.average((cells - centre) ** 2, weights=w)) if np.ptp(cells) else 0
            own = cls(source, np.array([centre]), np.array([2 * spread]))
        else:
            places = nearest_places(column.cells, cells)
            counts, mass = (np.bincount(places, each, len(column.levels)) for each in (w if are_counts else None, w))
            common, has_rare = counts >= SHARED, bool(counts[counts < SHARED].any())
            if not common.any():
                raise ValueError(
                    f"The {source.noun} {source.title!r} has no level that {SHARED} rows share. "
                    "Merge its levels, or leave it out."
                )
            levels = tuple(level for level, kept in zip(column.levels, common, strict=True) if kept)
            shares = np.r_[mass[common], [mass[~common].sum()] * has_rare][1:] / w.sum()
            source = replace(source, column=replace(column, levels=levels))
            own = cls(source, shares, np.ones(len(shares)), has_rare)
        if not (len(own.scales) and own.scales.all()):
            raise ValueError(f"The {source.noun} {source.title!r} has no two values to compare. Leave it out.")
        return own

    @property
    def levels(self) -> list[Any]:
        """A category's, with any pool of rare ones. A whole number has no point, however it was stored."""
        levels = column_objects(self.source.column, self.source.column.cells)
        return [int(x) if isinstance(x, float) and x.is_integer() else x for x in levels] + [RARE] * self.has_rare

    @property
    def names(self) -> list[str]:
        """Of its terms, such as "age", "plan[plus]" or "start (days)"."""
        column, title = self.source.column, self.source.title
        if column.type == "category":
            return [f"{title}[{level}]" for level in self.levels[1:]]
        return [f"{title} ({UNITS[np.datetime_data(column.unit)[0]]})" if column.unit else title]

    def terms(self, table: Table, rows: Labels) -> Array:
        cells, column = self.source.cells(table, rows), self.source.column
        if column.type != "category":
            return np.asarray((cells[:, None] - self.centres) / self.scales)
        places = nearest_places(column.cells, cells)
        is_unknown = column.cells[places] != cells
        if is_unknown.any() and not self.has_rare:
            raise ValueError(
                f"The {self.source.noun} {self.source.title!r} has a level at row {rows[is_unknown].min()} that the "
                f"fitted rows lacked, so it has no coefficient. They had {column.details()}."
            )
        places[is_unknown] = len(column.levels)
        return np.asarray((places[:, None] == np.arange(1, len(self.scales) + 1)) - self.centres)


def kinds_by_place(table: Table, types: Types, modelled: Sequence[int]) -> dict[int, str | Column]:
    """The user's types by place. One type for every number is for those that are modelled."""
    if isinstance(types, Mapping):
        places = column_indices("types", list(types), table.shape[1], table.names)
        return {j: kind or "ignore" for j, kind in zip(places, types.values(), strict=True)}
    if not isinstance(types, str):
        return {}
    return {j: types for j in modelled if (field := table.field(j)).labels is None and not field.is_date}


def term_names(inputs: Sequence[Input]) -> list[str]:
    return [name for each in inputs for name in each.names]


def terms_of(inputs: Sequence[Input], table: Table, rows: Labels) -> Array:
    return np.hstack([np.empty((len(rows), 0)), *(each.terms(table, rows) for each in inputs)])


def check_term_count(inputs: Sequence[Input]) -> None:
    if (count := sum(len(each.scales) for each in inputs)) > MOST_TERMS:
        worst = max(inputs, key=lambda each: len(each.scales))
        raise ValueError(
            f"The {worst.source.noun}s make {count:,} terms, and the limit is {MOST_TERMS}. "
            f"{worst.source.title!r} alone makes {len(worst.scales):,}: merge its levels, or leave it out."
        )


def check_independent(inputs: Sequence[Input], terms: Array) -> None:
    """Refuse a term that follows from the earlier ones: no table could tell their coefficients apart."""
    centred = terms - terms.mean(axis=0)
    left = centred.T @ centred
    for j, variance in enumerate(left.diagonal().copy()):
        if left[j, j] <= DEPENDENT * variance:
            raise ValueError(
                f"The term {term_names(inputs)[j]!r} is a linear function of the {inputs[0].source.noun}s before it, "
                "so its coefficient cannot be told from theirs. Leave one of them out."
            )
        left -= np.outer(left[j], left[j] / left[j, j])


def in_own_units(inputs: Sequence[Input], coefficients: Array) -> Array:
    """Intercepts and slopes, (K, 1 + terms), in the units of the table's columns, from those of the terms."""
    centres, scales = (np.concatenate([[], *(getattr(x, name) for x in inputs)]) for name in ("centres", "scales"))
    slopes = coefficients[:, 1:] / scales
    return np.column_stack([coefficients[:, 0] - slopes @ centres, slopes])

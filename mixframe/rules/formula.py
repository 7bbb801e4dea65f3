"""Equalities and orders: a sum of products of columns is zero, or is not above zero."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.arguments import check_choice
from mixframe.common.types import Array, Mask
from mixframe.io.text import printable
from mixframe.io.writing import nearest_places
from mixframe.rules.rule import Limits, Rule, Unknown, is_quantity
from mixframe.schema.dates import days_in
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.numbers import decimals

LOG = 0  # the power that stands for a logarithm, as in Box and Cox's
HIGHEST_POWER = 9
DOUBLE, SINGLE = 1e-14, 5e-7  # the relative errors of a few steps of arithmetic, or of numbers written to 7 digits


@dataclass(frozen=True)
class Term:
    """A coefficient times some columns, each to a power. With none, it is a constant."""

    coefficient: float
    places: tuple[int, ...] = ()
    powers: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        is_sound = len(set(self.places)) == len(self.places) == len(self.powers) and math.isfinite(self.coefficient)
        if not (is_sound and all(abs(power) <= HIGHEST_POWER for power in self.powers)):
            raise ValueError(f"A term needs a finite coefficient, and a power up to {HIGHEST_POWER} for each column.")

    def __call__(self, values: dict[int, Array], without: int = -1) -> Array:
        product = np.array(self.coefficient)
        for j, power in zip(self.places, self.powers, strict=True):
            if j != without:
                product = product * (np.log(values[j]) if power == LOG else values[j] ** power)
        return product


def _root(value: Array, power: int) -> Array:
    return np.asarray(np.exp(value) if power == LOG else value ** (1 / power))


def linear_term(coefficient: float, j: int) -> Term:
    return Term(float(coefficient), (int(j),), (1,))


def scale_of(column: Column) -> float:
    """What a formula multiplies its cells by. Dates and durations count in days."""
    return days_in(column.unit) if column.unit else 1.0


def step_of(column: Column) -> float:
    """The cells between neighbouring values, or 0 for a continuum."""
    places = decimals(column.cells) if column.levels else column.decimals
    return column.step or (0.0 if places is None else 10.0**-places)


def on_grid(column: Column, cells: Array) -> Array:
    """The nearest of a column's steps. One of its levels keeps its own bits."""
    if step := step_of(column):
        whole = np.rint((cells - column.origin) / step)
        cells = column.origin + (whole * step if step >= 1 or column.step else whole / round(1 / step))
    if len(marks := column.marks):
        near = marks[nearest_places(marks, cells)]
        cells = np.where(abs(near - cells) <= (step / 2 or SINGLE * abs(near)), near, cells)
    return cells


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Rule):
    """The sum of the `terms` stands in the `relation` to zero: "==", "<=" or "<".

    rounded: the columns whose rounding may excuse a difference. solvable: its `targets`.
    """

    terms: tuple[Term, ...]
    relation: str = "=="
    rounded: tuple[int, ...] = ()
    solvable: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_choice("A rule's relation", self.relation, ("==", "<=", "<"))
        if not {*self.rounded, *self.solvable} <= {*self.places} or not all(map(self.term_of, self.solvable)):
            raise ValueError("A rule can round and solve only its own columns.")

    @functools.cached_property
    def places(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(j for term in self.terms for j in term.places))

    @property
    def kind(self) -> str:
        return "equality" if self.relation == "==" else "order"

    @property
    def targets(self) -> tuple[int, ...]:
        return self.solvable

    @property
    def is_linear(self) -> bool:
        return all(term.powers in ((), (1,)) for term in self.terms)

    def term_of(self, j: int) -> Term | None:
        """The only one that has column j."""
        own = [term for term in self.terms if j in term.places]
        return own[0] if len(own) == 1 else None

    def _values(self, cells: Array) -> dict[int, Array]:
        return {j: self.values(j, cells) * scale_of(self.schema.columns[j]) for j in self.places}

    @np.errstate(all="ignore")
    def tolerances(self, cells: Array) -> Array:
        return self._tolerance(self._values(cells))

    def _tolerance(self, values: dict[int, Array]) -> Array:
        """How far from zero the errors of arithmetic and of rounding can take the sum."""
        columns, parts = self.schema.columns, [(term, term(values)) for term in self.terms]
        error = SINGLE if any(columns[j].scalar == "float32" for j in self.places) else DOUBLE
        total = error * sum(abs(part) for _, part in parts)
        for j in self.rounded:
            half = step_of(columns[j]) * scale_of(columns[j]) / 2
            half = np.maximum(half, SINGLE * abs(values[j])) if columns[j].type == "real" else half
            moved = values | {j: values[j] + np.copysign(half, values[j])}
            total = total + sum(abs(term(moved) - part) for term, part in parts if j in term.places)
        return np.asarray(total)

    @np.errstate(all="ignore")
    def residuals(self, cells: Array) -> Array:
        return self._total(self._values(cells))

    def _total(self, values: dict[int, Array]) -> Array:
        return np.asarray(sum(term(values) for term in self.terms))

    @np.errstate(all="ignore")
    def verdicts(self, cells: Array) -> tuple[Mask, Mask]:
        values = self._values(cells)
        total, tolerance = self._total(values), self._tolerance(values)
        applies = np.isfinite(total)
        if self.relation == "==":
            return applies, applies & (abs(total) > tolerance)
        if self.relation == "<":
            return applies, applies & (total >= -tolerance)
        return applies, applies & (total > tolerance)

    def _solved(self, j: int, values: dict[int, Array]) -> Array:
        own = self.term_of(j)
        assert own
        power = own.powers[own.places.index(j)]
        value = -sum(term(values) for term in self.terms if term is not own) / own(values, without=j)
        return _root(value, power)

    @np.errstate(all="ignore")
    def computed(self, j: int, cells: Array) -> Array:
        column = self.schema.columns[j]
        solved = np.broadcast_to(self._solved(j, self._values(cells)), cells.shape[1]) / scale_of(column)
        return on_grid(column, np.where(np.isfinite(solved), solved, np.nan))

    @np.errstate(all="ignore")
    def limits(self, j: int, cells: Array, unknown: Unknown) -> Limits:
        """By interval arithmetic, where the column is a factor of one term whose other factors are known."""
        own, column, none = self.term_of(j), self.schema.columns[j], Limits.none(cells.shape[1])
        if not own:
            return none
        power = own.powers[own.places.index(j)]
        if power != 1 and (column.unit or unknown.ranges[j, 0] < 0):  # other powers rise or fall only above zero
            return none
        values = {i: np.where(unknown.cells[i], np.nan, each) for i, each in self._values(cells).items()}
        rest = np.zeros((2, cells.shape[1]))
        for term in self.terms:
            if term is not own:
                span = np.array([-np.inf, np.inf])
                if term.powers == (1,):
                    span = np.sort(term({i: unknown.ranges[i] * scale_of(self.schema.columns[i]) for i in term.places}))
                rest += np.where(unknown.cells[list(term.places)].any(axis=0), span[:, None], term(values))
        factor = own(values, without=j) * scale_of(column)
        values[j] = np.nan_to_num(_root(-rest[0] / factor, power), posinf=0, neginf=0) * scale_of(column)
        slack = self._tolerance({i: np.nan_to_num(each) for i, each in values.items()})
        if self.relation == "<":
            slack = -2 * slack - abs(factor) * step_of(column) / 2 * (power == 1)
        ends = np.array([-rest[1] - slack if self.relation == "==" else none.low, slack - rest[0]]) / factor
        ends = np.where(factor > 0, ends, np.where(factor < 0, ends[::-1], np.nan))
        if power != 1:
            ends = _root(ends if power == LOG else ends.clip(0), power)
        low, high = ends[::-1] if power < 0 else ends
        return none & Limits(low, high, none.may_miss)

    def relearned(self, schema: Schema, cells: Array) -> Self | None:
        return replace(self, schema=schema) if all(is_quantity(schema.columns[j]) for j in self.places) else None

    def _sides(self, names: dict[int, str]) -> tuple[str, str]:
        """The first term's fellows are on the left, and those of the other sign on the right."""

        def spelled(term: Term) -> str:
            size, above, below = abs(term.coefficient), list[str](), list[str]()
            for j, power in zip(term.places, term.powers, strict=True):
                factor = f"log({names[j]})" if power == LOG else names[j] + f" ** {abs(power)}" * (abs(power) > 1)
                (below if power < 0 else above).append(factor)
            if size != 1 or not above:
                above.insert(0, f"{size:.12g}")
            return " / ".join([" * ".join(above), *below])

        def side(terms: list[Term], sign: float) -> str:
            signed = (f"{'+' if sign * term.coefficient > 0 else '-'} {spelled(term)}" for term in terms)
            return " ".join(signed).removeprefix("+ ") or "0"

        left = [term for term in self.terms if term.places and term.coefficient > 0]
        left = left or [term for term in self.terms if term.coefficient > 0]
        return side(left, 1), side([term for term in self.terms if term not in left], -1)

    @property
    def text(self) -> str:
        return f" {self.relation} ".join(self._sides({j: self.name(j) for j in self.places}))

    @property
    def words(self) -> str:
        left, right = self._sides({j: printable(self.schema.titles[j]) for j in self.places})
        are_dates = all(str(self.schema.columns[j].unit).startswith("datetime") for j in self.places)
        verbs = {"==": "is", "<=": "is at most", "<": "is less than"}
        if are_dates:
            verbs |= {"<=": "is never after", "<": "is before"}
        right = right.replace(f"{1 / math.log(10):.12g} * log(", "log10(")
        is_rough = self.relation == "==" and len(self.rounded) > 1
        return f"{left} {verbs[self.relation]} {right}{', within rounding' * is_rough}"

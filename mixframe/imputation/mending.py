"""Makes filled cells keep a table's rules, and deduces those that the rules determine."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.imputation.means import usual_extent
from mixframe.io.writing import rounded_cells
from mixframe.rules.absence import Absence
from mixframe.rules.formula import Formula, on_grid, scale_of, step_of
from mixframe.rules.plan import Plan, natural_ranges
from mixframe.rules.rule import Limits, Rule, Unknown
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Schema
from mixframe.transforms.typed import TypedMixture

RETRIES = 20  # draws from the mixture, for a row whose fills cannot be mended
NEAR_DAYS = np.array([1, -1, 2, -2, 3, -3])


@dataclass(frozen=True, eq=False)
class Mender:
    """ranges, plausible: the cells that each column may have, and those that are near the fitted ones, each (d, 2).

    order: of the columns that have rules. In each rule the narrowest is settled first, and the rest follow from it.
    """

    rules: tuple[Rule, ...]
    mixture: TypedMixture
    ranges: Array
    plausible: Array
    order: tuple[int, ...]

    @classmethod
    def of(cls, rules: tuple[Rule, ...], mixture: TypedMixture, X: Array) -> "Mender":
        plan, schema = Plan(rules), mixture.schema
        places = {j for rule in rules for j in rule.places}
        spreads = {j: 0 if schema[j].levels else np.nanstd(X[:, j]) * scale_of(schema[j]) for j in places}
        order = plan.ordered(sorted(places, key=lambda j: (j in plan.sources, spreads[j], j)))
        low, high = usual_extent(X)
        plausible = np.transpose([2 * low - high, 2 * high - low])
        return cls(rules, mixture, natural_ranges(schema, X.T), plausible, tuple(order))

    @functools.cached_property
    def schema(self) -> Schema:
        """By which to write mended cells. They must not be rounded to a nearby common value."""
        schema = self.mixture.schema
        return replace(
            schema, columns=tuple(replace(c, ties=()) if j in self.order else c for j, c in enumerate(schema))
        )

    @functools.cached_property
    def reasons(self) -> list[Absence]:
        """The rules by which a cell may not apply."""
        return [rule for rule in self.rules if isinstance(rule, Absence) and len(rule.levels)]

    @functools.cached_property
    def _binding(self) -> list[Rule]:
        """That two cells are missing together says nothing of their values."""
        return [rule for rule in self.rules if not isinstance(rule, Absence)] + list[Rule](self.reasons)

    def _broken(self, rules: list[Rule], cells: Array, missing: Mask) -> Mask:
        """The rows in which a fill breaks a rule. An absence binds its cause, by whether its target was there."""
        broken = np.zeros(cells.shape[1], bool)
        for rule in rules:
            own, places = cells, list(rule.places)
            if isinstance(rule, Absence):
                own, places = cells.copy(), [rule.cause.place]
                own[rule.target, missing[rule.target]] = np.nan
            broken |= rule.broken(own) & missing[places].any(axis=0)
        return broken

    def _deduce(self, cells: Array) -> None:
        """In place, for as long as any missing cell follows from the others."""
        is_changed = True
        while is_changed:
            is_changed = False
            for rule in self.rules:
                is_equality = isinstance(rule, Formula) and rule.kind == "equality"
                is_open = np.isnan(cells[list(rule.places)])
                for j, own in zip(rule.places, is_open & (is_open.sum(axis=0) == 1), strict=True):
                    if own.any() and (j in rule.targets or (is_equality and _has_one_solution(rule, j))):
                        values, column = rule.computed(j, cells[:, own]), self.mixture.schema[j]
                        is_valid = (values >= self.ranges[j, 0]) & (values <= self.ranges[j, 1])
                        is_valid &= np.isin(values, column.cells) | (not column.levels)
                        is_valid &= ~self._is_mistyped(rule, j, values, cells[:, own])
                        cells[j, own] = np.where(is_valid, values, np.nan)
                        is_changed |= bool(is_valid.any())

    def _is_mistyped(self, rule: Rule, j: int, values: Array, cells: Array) -> Mask:
        """Whether a deduced value is wild though the cells that give it are not, so that one of those must be wrong."""
        low, high = self.plausible[list(rule.places)].T[..., None]
        own = np.where(np.array(rule.places)[:, None] == j, values, cells[list(rule.places)])
        is_wild = (own < low) | (own > high)
        return np.asarray(is_wild[rule.places.index(j)] & (is_wild.sum(axis=0) == 1) & (rule.kind == "equality"))

    def deduced(self, X: Array) -> Array:
        self._deduce(cells := X.T.copy())
        return cells.T

    def _settled(self, j: int, cells: Array, missing: Mask, proposed: Array, rng: Rng | None) -> Array:
        """Column j of rows that lack it: the proposed cells, or else the nearest or likeliest that the rules allow."""
        column, rules = self.mixture.schema[j], [rule for rule in self._binding if j in rule.places]
        limits, unknown = Limits.none(len(proposed)), Unknown(np.isnan(cells), self.ranges)
        for rule in rules:
            if not (isinstance(rule, Absence) and rule.target == j):
                limits &= rule.limits(j, cells, unknown)
        low, high = np.fmax(limits.low, self.ranges[j, 0]), np.fmin(limits.high, self.ranges[j, 1])
        is_out = ((proposed < limits.low) | (proposed > limits.high)) & (low <= high) & ~np.isin(proposed, column.codes)
        edges = on_grid(column, np.where(is_out, proposed.clip(low, high), proposed))
        edges += step_of(column) * (1.0 * (edges < low) - (edges > high))
        if any(rule.kind == "equality" for rule in rules):
            is_out &= (edges >= self.plausible[j, 0]) & (edges <= self.plausible[j, 1])
        cells[j] = np.where(is_out, on_grid(column, edges), proposed)
        if not len(rows := np.flatnonzero(self._broken(rules, cells, missing))):
            return np.asarray(cells[j])
        own, cells, missing = cells[j], cells[:, rows], missing[:, rows]
        for candidates in self._alternatives(j, cells, rng):
            if not (is_wrong := self._broken(rules, cells, missing)).any():
                break
            cells[j, is_wrong] = candidates[is_wrong]
        own[rows] = np.where(self._broken(rules, cells, missing), own[rows], cells[j])
        return np.asarray(own)

    def _alternatives(self, j: int, cells: Array, rng: Rng | None) -> Array:
        """Other cells for each row, best first, (alternatives, n)."""
        column = self.mixture.schema[j]
        if not column.levels:
            is_dated = has_calendar(column) and scale_of(column) <= 1
            return np.asarray(cells[j] + NEAR_DAYS[: None if is_dated else 0, None] / scale_of(column))
        X = np.where(np.arange(len(cells)) == j, np.nan, cells.T)
        scores = np.log(self.mixture.probabilities(X, j) + 1e-300)
        return np.asarray(column.cells[np.argsort(-scores - (rng.gumbel(size=scores.shape) if rng else 0), axis=1)].T)

    def _mended(self, X: Array, proposed: Array, rng: Rng | None) -> tuple[Array, Mask]:
        cells, missing, proposed = X.T.copy(), np.isnan(X.T), rounded_cells(self.mixture.schema, proposed).T
        for j in self.order:
            self._deduce(cells)
            if len(rows := np.flatnonzero(np.isnan(cells[j]))):
                cells[j, rows] = self._settled(j, cells[:, rows], missing[:, rows], proposed[j, rows], rng)
        return np.where(np.isnan(cells), proposed, cells).T, self._broken(self._binding, cells, missing)

    def __call__(self, X: Array, filled: Array, rng: Rng | None = None) -> Array:
        """The filled rows, mended where the observed cells allow it. With a generator, the fills are draws."""
        rows: Labels = np.flatnonzero(np.isnan(X[:, list(self.order)]).any(axis=1))
        if not len(rows):
            return filled
        out, retries = filled.copy(), rng or np.random.default_rng(0)
        out[rows], is_broken = self._mended(X[rows], filled[rows], rng)
        for _ in range(RETRIES):
            if not len(rows := rows[is_broken]):
                break
            proposed = np.where(
                np.isin(np.arange(X.shape[1]), self.order), self.mixture.complete(X[rows], retries), filled[rows]
            )
            again, is_broken = self._mended(X[rows], proposed, rng)
            out[rows[~is_broken]] = again[~is_broken]
        return out

    def inapplicable(self, X: Array, filled: Array) -> Mask:
        """The missing cells that do not apply to their filled rows, and any that are missing with those."""
        found = np.zeros(X.shape, bool)
        for rule in self.reasons:
            found[:, rule.target] |= rule.sides(filled.T)[0] & np.isnan(X[:, rule.target])
        absences = [rule for rule in self.rules if isinstance(rule, Absence)]
        for rule in absences * len(absences):
            found[:, rule.target] |= found[:, rule.cause.place] & np.isnan(X[:, rule.target])
        return found


def _has_one_solution(rule: Rule, j: int) -> bool:
    term = isinstance(rule, Formula) and rule.term_of(j)
    return bool(term and abs(term.powers[term.places.index(j)]) <= 1)

"""Makes filled cells keep a table's rules, and deduces those that the rules determine.

`X` has rows with their missing cells, (n, d). `cells` and `missing` come by column, (d, n), as rules take them.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array, Mask, Rng
from mixframe.imputation.extents import bounded_schema, common_ends, usual_extent
from mixframe.io.writing import rounded_cells
from mixframe.rules.absence import Absence
from mixframe.rules.formula import Formula, on_grid, scale_of, step_of
from mixframe.rules.plan import Plan, natural_ranges
from mixframe.rules.rule import Limits, Rule, Unknown, plain_values
from mixframe.schema.calendar import has_calendar
from mixframe.schema.scalars import NUMBERS
from mixframe.schema.schema import Column, Schema
from mixframe.transforms.typed import TypedMixture

RETRIES = 20  # for a row whose fills cannot be mended
NEAR_DAYS = np.array([1, -1, 2, -2, 3, -3])


@dataclass(frozen=True, eq=False)
class Mender:
    """Call it to mend filled rows. It has four kinds of range, each (d, 2).

    ranges: what a filled cell may be.
    usual: where the fitted cells lie. A value far outside is not deduced from usual ones, since one may be mistyped.
    preferred: `ranges`, cut at ends that several rows share. Where an equality leaves a choice, fills stay within it.
    number_ranges: what a cell deduced from observed ones may be. A column of a few numbers may then get a new one.
    order: of the columns that have rules. In each rule the narrowest is settled first, and the rest follow from it.
    """

    rules: tuple[Rule, ...]
    mixture: TypedMixture
    ranges: Array
    usual: Array
    preferred: Array
    number_ranges: Array
    order: tuple[int, ...]

    @classmethod
    def of(cls, rules: tuple[Rule, ...], mixture: TypedMixture, X: Array) -> "Mender":
        plan, schema = Plan(rules), bounded_schema(mixture)

        def rank(j: int) -> tuple[bool, float, int]:
            spread = 0.0 if schema[j].levels else np.nanstd(X[:, j]) * scale_of(schema[j])
            return j in plan.sources, spread, j

        order = plan.ordered(sorted({j for rule in rules for j in rule.places}, key=rank))
        ranges = natural_ranges(schema, X.T)
        ends = np.array([common_ends(plain_values(column, cells)) for column, cells in zip(schema, X.T, strict=True)])
        preferred = ends.clip(ranges[:, :1], ranges[:, 1:])
        number_ranges = natural_ranges(replace(schema, columns=tuple(map(_as_number, schema))), X.T)
        return cls(rules, mixture, ranges, usual_extent(X).T, preferred, number_ranges, tuple(order))

    @functools.cached_property
    def schema(self) -> Schema:
        """By which to write mended cells. They must not be rounded to a nearby level or common value."""
        schema = self.mixture.schema
        columns = [replace(column, ties=()) if j in self.order else column for j, column in enumerate(schema)]
        for j in {j for rule in self.rules if rule.kind == "equality" for j in rule.places}:
            columns[j] = _as_number(columns[j])
        return replace(schema, columns=tuple(columns))

    @functools.cached_property
    def reasons(self) -> list[Absence]:
        """The rules by which a cell may not apply."""
        return [rule for rule in self.rules if isinstance(rule, Absence) and len(rule.levels)]

    @functools.cached_property
    def _binding(self) -> list[Rule]:
        """All but the rules that two cells are missing together, which say nothing of their values."""
        return [*(rule for rule in self.rules if not isinstance(rule, Absence)), *self.reasons]

    def __call__(self, X: Array, filled: Array, rng: Rng | None = None) -> Array:
        """The filled rows, mended where the observed cells allow it. With a generator, the fills are draws."""
        ruled = list(self.order)
        rows = np.flatnonzero(np.isnan(X[:, ruled]).any(axis=1))
        if not len(rows):
            return filled
        out, retry_rng = filled.copy(), rng or np.random.default_rng(0)
        out[rows], is_broken = self._mended(X[rows], filled[rows], self.order, rng)
        for retry in range(RETRIES):
            rows = rows[is_broken]
            if not len(rows):
                break
            proposed = filled[rows]
            if retry:
                proposed[:, ruled] = self.mixture.complete(X[rows], retry_rng)[:, ruled]
            # A cell that is settled early may leave a later one no value on its grid. The other order may succeed.
            order = self.order if retry % 2 else self.order[::-1]
            again, is_broken = self._mended(X[rows], proposed, order, rng)
            out[rows[~is_broken]] = again[~is_broken]
        return out

    def deduced(self, X: Array) -> Array:
        """The rows with the missing cells that follow from their others."""
        cells = X.T.copy()
        self._deduce(cells, are_observed=True)
        return cells.T

    def inapplicable(self, X: Array, filled: Array) -> Mask:
        """The missing cells that do not apply to their filled rows, and any that are missing with those."""
        found, missing = np.zeros(X.shape, bool), np.isnan(X)
        for rule in self.reasons:
            does_not_apply, _ = rule.sides(filled.T)
            found[:, rule.target] |= does_not_apply & missing[:, rule.target]
        absences = [rule for rule in self.rules if isinstance(rule, Absence)]
        for _ in absences:  # each pass follows a chain of absences one step further
            for rule in absences:
                found[:, rule.target] |= found[:, rule.cause.place] & missing[:, rule.target]
        return found

    def _mended(self, X: Array, proposed: Array, order: Sequence[int], rng: Rng | None) -> tuple[Array, Mask]:
        """The rows with their columns settled one by one, and those of them that still break a rule."""
        cells, missing = self.deduced(X).T, np.isnan(X.T)
        proposed = rounded_cells(self.mixture.schema, proposed).T
        for j in order:
            rows = np.flatnonzero(np.isnan(cells[j]))
            if len(rows):
                cells[j, rows] = self._settled(j, cells[:, rows], missing[:, rows], proposed[j, rows], rng)
                self._deduce(cells, are_observed=False)
        return np.where(np.isnan(cells), proposed, cells).T, _broken(self._binding, cells, missing)

    def _deduce(self, cells: Array, are_observed: bool) -> None:
        """In place, for as long as any missing cell follows from the others."""
        is_changed = True
        while is_changed:
            is_changed = False
            for rule in self.rules:
                is_open = np.isnan(cells[list(rule.places)])
                is_last_open = is_open & (is_open.sum(axis=0) == 1)
                for j, rows in zip(rule.places, is_last_open, strict=True):
                    if rows.any() and _determines(rule, j):
                        cells[j, rows] = self._computed(rule, j, cells[:, rows], are_observed)
                        is_changed |= not np.isnan(cells[j, rows]).all()

    def _computed(self, rule: Rule, j: int, cells: Array, are_observed: bool) -> Array:
        """What a rule gives for column j, or NaN where the column cannot have that.

        Observed cells can show a number that the fitted rows happened to lack. Fills cannot.
        """
        column = self.schema[j] if are_observed else self.mixture.schema[j]
        low, high = self.number_ranges[j] if are_observed and not column.levels else self.ranges[j]
        values = _as_written(column, rule.computed(j, cells))
        is_valid = (values >= low) & (values <= high)
        if column.levels:
            is_valid &= np.isin(values, column.cells)
        if rule.kind == "equality":  # a wild value that comes of usual ones shows that one of those is mistyped
            are_usual = [(cells[i] >= self.usual[i, 0]) & (cells[i] <= self.usual[i, 1]) for i in rule.places if i != j]
            is_valid &= ~(self._is_wild(j, values) & np.all(are_usual, axis=0))
        return np.where(is_valid, values, np.nan)

    def _is_wild(self, j: int, values: Array) -> Mask:
        """Whether values are farther from the usual ones than those are from each other."""
        low, high = self.usual[j]
        return np.asarray((values < low - (high - low)) | (values > high + (high - low)))

    def _settled(self, j: int, cells: Array, missing: Mask, proposed: Array, rng: Rng | None) -> Array:
        """Column j of rows that lack it: the proposed cells, or else the nearest or likeliest that the rules allow."""
        rules = [rule for rule in self._binding if j in rule.places]
        if equalities := [rule for rule in rules if rule.kind == "equality"]:
            proposed = self._within_limits(j, equalities, self.preferred, cells, proposed)
        settled = self._within_limits(j, rules, self.ranges, cells, proposed)
        cells[j] = settled
        rows = np.flatnonzero(_broken(rules, cells, missing))
        if not len(rows):
            return settled
        cells, missing, is_wrong = cells[:, rows], missing[:, rows], np.ones(len(rows), bool)
        for candidates in self._alternatives(j, cells, rng):
            cells[j, is_wrong] = candidates[is_wrong]
            is_wrong = _broken(rules, cells, missing)
            if not is_wrong.any():
                break
        settled[rows[~is_wrong]] = cells[j, ~is_wrong]
        return settled

    def _within_limits(self, j: int, rules: list[Rule], ranges: Array, cells: Array, proposed: Array) -> Array:
        """Proposed cells that are outside the rules' limits move to the nearest value of the column inside them."""
        column = self.mixture.schema[j]
        limits, unknown = Limits.none(len(proposed)), Unknown(np.isnan(cells), ranges)
        for rule in rules:
            if not (isinstance(rule, Absence) and rule.target == j):
                limits &= rule.limits(j, cells, unknown)
        low, high = np.fmax(limits.low, ranges[j, 0]), np.fmin(limits.high, ranges[j, 1])
        is_outside = (proposed < limits.low) | (proposed > limits.high)
        is_moved = is_outside & (low <= high) & ~np.isin(proposed, column.codes)
        nearest = on_grid(column, np.where(is_moved, proposed.clip(low, high), proposed))
        nearest[nearest < low] += step_of(column)  # where rounding took it back outside
        nearest[nearest > high] -= step_of(column)
        if any(rule.kind == "equality" for rule in rules):
            is_moved &= ~self._is_wild(j, nearest)
        return _as_written(column, np.where(is_moved, on_grid(column, nearest), proposed))

    def _alternatives(self, j: int, cells: Array, rng: Rng | None) -> Array:
        """Other cells for each row, best first, (alternatives, n): a category's levels, or the days around a date."""
        column = self.mixture.schema[j]
        if column.levels:
            X = cells.T.copy()
            X[:, j] = np.nan
            scores = np.log(self.mixture.probabilities(X, j) + 1e-300)
            if rng:  # the first that is allowed is then a draw from those that are
                scores += rng.gumbel(size=scores.shape)
            return np.asarray(column.cells[np.argsort(-scores, axis=1)].T)
        if has_calendar(column) and scale_of(column) <= 1:
            return np.asarray(cells[j] + NEAR_DAYS[:, None] / scale_of(column))
        return np.empty((0, cells.shape[1]))


def _as_number(column: Column) -> Column:
    """A column of numbers that has levels only because they are few, without those. Any other stays as it is."""
    if not (column.ordered and len(column.levels) > 2 and column.is_number and column.scalar in NUMBERS):
        return column
    kind = "real" if (column.cells % 1).any() else "integer"
    return Column(kind, bounds=column.bounds, **column.storage)


def _as_written(column: Column, cells: Array) -> Array:
    """Dates that are too scattered to have a step are still written in whole units, and must keep the rules then."""
    return np.rint(cells) if column.type == "date" and not column.step else cells


def _broken(rules: list[Rule], cells: Array, missing: Mask) -> Mask:
    """The rows in which a fill breaks a rule. An absence binds its cause, by whether its target was there."""
    broken = np.zeros(cells.shape[1], bool)
    for rule in rules:
        if isinstance(rule, Absence):
            as_given = cells.copy()
            as_given[rule.target, missing[rule.target]] = np.nan
            broken |= rule.broken(as_given) & missing[rule.cause.place]
        else:
            broken |= rule.broken(cells) & missing[list(rule.places)].any(axis=0)
    return broken


def _determines(rule: Rule, j: int) -> bool:
    """Whether the rule's other cells leave column j one value. A square leaves it two."""
    if j in rule.targets:
        return True
    if not (isinstance(rule, Formula) and rule.kind == "equality"):
        return False
    term = rule.term_of(j)
    return bool(term and abs(term.powers[term.places.index(j)]) <= 1)

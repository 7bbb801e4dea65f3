"""Which cells make a row odd: each is set against its distribution, given the rest of its row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.anomalies.calendar import WIDTH, Calendar, Part
from mixframe.anomalies.scorer import AnomalyScorer
from mixframe.anomalies.table_scorer import TableScorer
from mixframe.anomalies.units import is_label
from mixframe.common.types import Array, Labels, Mask
from mixframe.rules.rule import Rule
from mixframe.transforms.typed import TypedMixture

USUAL = 0.95  # the share of a cell's distribution that its usual range, or its usual levels, hold
BLAMED = 0.01  # the p-value below which a cell is to blame
MOST_BLAMED = 3  # cells in a row
SAME = 1 + 1e-9  # levels whose probabilities are within this ratio are equally likely


class Opinion(NamedTuple):
    """What a scorer makes of some `columns` of its own rows, X. They speak for the table's columns at `places`.

    calendar: that whose view the rows are, if any. part: that of a date, if the one column is its level.
    """

    scorer: AnomalyScorer
    X: Array
    hidden: Mask
    columns: Labels
    places: Labels
    calendar: Calendar | None = None
    part: Part | None = None

    def p_values(self) -> Array:
        out = np.ones((len(self.X), len(self.columns)))
        for model, rows, Z, overshoot, _ in self.scorer.references(self.X, self.hidden):
            p_values = np.column_stack([_p_values(model, Z, j) for j in self.columns.tolist()])
            out[rows] = self.scorer.tempered(p_values, overshoot[:, self.columns])
        return out


class Blame(NamedTuple):
    """Of each cell, (n, d): its p-value, and the place of the first opinion that blames it, or else of the harshest."""

    p_values: Array
    sources: Labels


class Expectation(NamedTuple):
    """A number's median and the ends of its usual range; or the usual levels of a label or a part, likeliest first."""

    values: Array
    calendar: Calendar | None
    part: Part | None


class Breach(NamedTuple):
    """The `rows` that break a rule. The rule's own column j is the table's `order[j]`."""

    rule: Rule
    chance: float
    rows: Mask
    order: Labels


@dataclass(frozen=True, eq=False)
class Anomalies:
    """Judges rows of a model's cells. One that the model cannot have is infinitely odd, whatever the scorer says."""

    model: TypedMixture
    scorer: AnomalyScorer

    def oddness(self, X: Array) -> Array:
        return np.where(self.model.are_impossible(X).any(axis=1), np.inf, self.scorer.oddness(X))

    def breaches(self, X: Array) -> list[Breach]:
        """The least likely first. Rules see only rows as they were given, so a hidden cell can break none."""
        if not isinstance(scorer := self.scorer, TableScorer):
            return []
        return [Breach(*each, scorer.mixtures.order) for each in scorer.broken(X) if each[-1].any()]

    def cell_p_values(self, X: Array) -> Array:
        """Of every cell, (n, d). Those of a broken rule have at most its chance."""
        out = self._judged(X, np.zeros(X.shape, dtype=bool)).p_values
        for rule, chance, rows, order in self.breaches(X):
            for j in order[list(rule.places)].tolist():
                np.minimum(out[:, j], chance, out=out[:, j], where=rows & ~np.isnan(X[:, j]))
        return out

    def _opinions(self, X: Array, hidden: Mask) -> Iterator[Opinion]:
        """That of the whole rows; then that of the columns which follow a calendar, and one for each of its parts."""
        hidden, every = hidden | self.model.are_impossible(X), np.arange(self.model.d)
        yield Opinion(self.scorer, X, hidden, every, every)
        if isinstance(self.scorer, TableScorer) and self.scorer.view:
            calendar, scorer = self.scorer.view
            cells, owners = calendar.cells(X), calendar.owners
            is_date = np.isin(owners, [part.place for part in calendar.parts])
            if len(followers := np.flatnonzero(~is_date)):
                yield Opinion(scorer, cells, hidden[:, owners], followers, owners[followers], calendar)
            for part, j in zip(calendar.parts, range(len(calendar.places), len(owners), WIDTH), strict=True):
                # The dates, their other calendars and its own point on the circle would give its level away.
                tells = is_date & ((owners != part.place) | (np.arange(len(owners)) < len(calendar.places)))
                tells[j + 1 : j + WIDTH] = True
                yield Opinion(scorer, cells, hidden[:, owners] | tells, np.array([j]), owners[[j]], calendar, part)

    def _judged(self, X: Array, hidden: Mask) -> Blame:
        """As if the hidden cells were missing. The least of a cell's p-values allows for their number, as Sidak's."""
        least, sources, counts = np.ones(X.shape), np.zeros(X.shape, np.intp), np.zeros(self.model.d)
        for k, opinion in enumerate(self._opinions(X, hidden)):
            own, places = opinion.p_values(), opinion.places
            sources[:, places] = np.where(
                (own < least[:, places]) & (least[:, places] >= BLAMED), k, sources[:, places]
            )
            least[:, places] = np.minimum(own, least[:, places])
            counts[places] += 1
        with np.errstate(divide="ignore"):
            p_values = np.where(counts > 1, -np.expm1(counts * np.log1p(-least)), least)
        return Blame(np.where(self.model.are_impossible(X), 0, p_values), sources)

    def blamed(self, X: Array) -> tuple[Mask, Blame]:
        """The cells to blame. Each row that breaks no rule has at least its oddest.

        One wrong cell makes those that depend on it look wrong too, so it is hidden before the next is sought.
        The cells of a broken rule look equally wrong, so one that another rule bears out is spared.
        """
        spared = np.zeros(X.shape, dtype=bool)
        for rule, _, breaks, order in self.breaches(X):
            spared[:, order[list(rule.places)]] |= breaks[:, None]
        is_explained = np.asarray(spared.any(axis=1))
        if isinstance(self.scorer, TableScorer):
            spared &= self.scorer.vouched(X) & ~self.model.are_impossible(X)
        blamed, rows = np.zeros(X.shape, dtype=bool), np.arange(len(X))
        blame = Blame(np.ones(X.shape), np.zeros(X.shape, np.intp))
        for turn in range(MOST_BLAMED):
            p, sources = self._judged(X[rows], blamed[rows])
            p[blamed[rows] | spared[rows] | np.isnan(X[rows])] = np.inf
            is_odd = p.min(axis=1) < np.where(is_explained[rows] | (turn > 0), BLAMED / self.model.d, np.inf)
            rows, columns = rows[is_odd], p.argmin(axis=1)[is_odd]
            blamed[rows, columns] = True
            blame.p_values[rows, columns], blame.sources[rows, columns] = p[is_odd, columns], sources[is_odd, columns]
        return blamed, blame

    def expectations(self, X: Array, blamed: Mask, sources: Labels) -> dict[tuple[int, int], Expectation]:
        """For each blamed cell, by its row and column, given the cells of its row that are not blamed."""
        found = {}
        for k, (scorer, cells, hidden, columns, places, calendar, part) in enumerate(self._opinions(X, blamed)):
            wanted = (blamed & (sources == k))[:, places]
            for model, rows, Z, _, ends in scorer.references(cells, hidden):
                for at in np.flatnonzero(wanted[rows].any(axis=0)).tolist():
                    j, place, own = int(columns[at]), int(places[at]), wanted[rows, at]
                    has_levels = part or is_label(self.model.schema[place])
                    each = _usual_levels(model, Z[own], j) if has_levels else _quantiles(model, Z[own], j, ends[:, j])
                    for i, values in zip(rows[own].tolist(), each, strict=True):
                        found[i, place] = Expectation(scorer.cells(values, j), calendar, part)
        return found


def _p_values(model: TypedMixture, X: Array, j: int) -> Array:
    """Of column j: the chance of a level that is no likelier, or twice that of a number as far out on the same side."""
    column, seen, out = model.schema[j], ~np.isnan(X[:, j]), np.ones(len(X))
    if not seen.any():
        return out
    values, wanted = X[seen, j], np.tile(np.arange(model.d) == j, (seen.sum(), 1))
    given = np.where(wanted, np.nan, X[seen])
    if column.levels:
        table = model.probabilities(given, j)
        own = (table * (column.cells == values[:, None])).sum(axis=1, keepdims=True)
        out[seen] = (table * (table <= own * SAME)).sum(axis=1)
    else:

        def cdf(x: Array) -> Array:
            return model.answer(given, wanted, lambda distributions, rows: distributions.cdf(x[rows]))[:, j]

        up_to = below = cdf(values)
        if column.step or column.atoms:  # the value itself has a probability, which belongs to both sides
            below = cdf(values - column.step / 2 if column.step else np.nextafter(values, -np.inf))
        out[seen] = 2 * np.minimum(up_to, 1 - below)
    return out.clip(np.finfo(float).eps, 1)  # as near to 0 or 1 as a cdf can be trusted


def _quantiles(model: TypedMixture, X: Array, j: int, ends: Array) -> list[Array]:
    """The median of column j, which is missing, and its usual range, which stops at the column's ends."""
    levels = np.tile([0.5, (1 - USUAL) / 2, (1 + USUAL) / 2], len(X))
    wanted = np.tile(np.arange(model.d) == j, (len(levels), 1))
    answer = model.answer(X.repeat(3, axis=0), wanted, lambda distributions, rows: distributions.ppf(levels[rows]))
    return list(answer[:, j].reshape(-1, 3).clip(*ends))


def _usual_levels(model: TypedMixture, X: Array, j: int) -> list[Array]:
    table = model.probabilities(X, j)
    orders = np.argsort(-table, axis=1, kind="stable")
    counts = (np.take_along_axis(table, orders, 1).cumsum(axis=1) < USUAL).sum(axis=1) + 1
    return [order[:count].astype(float) for order, count in zip(orders, counts, strict=True)]

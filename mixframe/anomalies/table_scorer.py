"""A table's whole scorer: its mixtures, those of its calendar, and its rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mixframe.anomalies.calendar import Calendar
from mixframe.anomalies.calibration import calibration, checked
from mixframe.anomalies.ensemble import EnsembleScorer
from mixframe.anomalies.scorer import CalibratedScorer, Reference
from mixframe.common.types import Array, Labels, Mask
from mixframe.data.weights import effective_weights
from mixframe.rules.rule import Rule

# Rules are chosen because these rows keep them, so as many fresh rows have more exceptions: about so many for each
# rule on real tables, as Jeffreys's prior also says.
UNSEEN = 0.5
STAND_INS = (0.3, 0.7, 0.9, 0.98)  # the quantiles of oddness that those have, since they tend to be odd in other ways


@dataclass(frozen=True, eq=False)
class RuleChances:
    """For each of the `rules`, the chance that an ordinary row breaks it, or another that is broken as seldom."""

    rules: tuple[Rule, ...] = ()
    chances: Array = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if self.chances.shape != (len(self.rules),) or not ((self.chances > 0) & (self.chances <= 1)).all():
            raise ValueError("Each rule of an anomaly scorer needs a chance of being broken.")

    @classmethod
    def of(cls, rules: Sequence[Rule], X: Array, w: Array) -> "RuleChances":
        """One more row is taken to break each. Every other rule adds its share of the rows, up to the rule's own.

        That share counts the `UNSEEN` exceptions.
        """
        cells, w = np.ascontiguousarray(X.T), effective_weights(w)
        applies, broken = np.reshape([[w @ rows for rows in rule.verdicts(cells)] for rule in rules], (-1, 2)).T
        rates = (broken + 1) / (applies + 1)
        shares = (broken + UNSEEN) / w.sum()
        return cls(tuple(rules), np.minimum(shares, rates[:, None]).sum(axis=1).clip(rates, 1))


class CalendarView(NamedTuple):
    calendar: Calendar
    scorer: EnsembleScorer


@dataclass(frozen=True, eq=False)
class TableScorer(CalibratedScorer):
    """A row is as odd as either set of mixtures finds it, plus the cost of the least likely rule that it breaks.

    The parts meet in yardsticks, since a few nats are much in a narrow table and nothing in a wide one. A rule
    costs about as many as `p_values` turns back into its chance.
    The `rules` know the columns in their fitted order.
    """

    mixtures: EnsembleScorer
    calibration: Array
    view: CalendarView | None = None
    rules: RuleChances = field(default_factory=RuleChances)

    def __post_init__(self) -> None:
        checked(self.calibration)

    @property
    def is_plain(self) -> bool:
        """Whether the mixtures alone give its answers."""
        return not (self.view or self.rules.rules)

    def reordered(self, columns: Labels) -> "TableScorer":
        """For all the columns, in another order. It gives each row the same answers."""
        view = self.view and self.view._replace(calendar=self.view.calendar.reordered(columns))
        return replace(self, mixtures=self.mixtures.reordered(columns), view=view)

    def broken(self, X: Array) -> Iterator[tuple[Rule, float, Mask]]:
        """Each rule, its chance, and the rows that break it. The least likely comes first."""
        cells = X.T if self.mixtures.places is None else X.T[self.mixtures.order]
        for i in np.argsort(self.rules.chances, kind="stable").tolist():
            yield self.rules.rules[i], float(self.rules.chances[i]), self.rules.rules[i].broken(cells)

    def vouched(self, X: Array) -> Mask:
        """The cells, (n, d), that a rule which they keep could compute."""
        order, out = self.mixtures.order, np.zeros(X.shape, dtype=bool)
        cells = X.T[order]
        for rule in self.rules.rules:
            applies, broken = rule.verdicts(cells)
            out[:, order[list(rule.targets)]] |= (applies & ~broken)[:, None]
        return out

    def oddness(self, X: Array) -> Array:
        return self.completed(X, self.mixtures.oddness(X))

    def completed(self, X: Array, oddness: Array) -> Array:
        """The rows' oddness, from that under the mixtures."""
        median, unit = self.mixtures.yardstick
        if self.view:
            calendar, scorer = self.view
            own_median, own_unit = scorer.yardstick
            oddness = np.maximum(oddness, median + (scorer.oddness(calendar.cells(X)) - own_median) * unit / own_unit)
        least = np.ones(len(X))
        for _, chance, rows in self.broken(X):
            np.minimum(least, chance, out=least, where=rows)
        return oddness + self._cost(least)

    def _cost(self, chances: Array) -> Array:
        return np.asarray(self.mixtures.yardstick[1] * (chances**-0.5 - 1))

    def calibrated(self, X: Array, oddness: Array, w: Array) -> "TableScorer":
        """On some rows, by their oddness under the mixtures, and on stand-ins for the `UNSEEN` exceptions."""
        oddness = self.completed(X, oddness)
        unseen = np.add.outer(np.quantile(oddness, STAND_INS), self._cost(self.rules.chances)).ravel()
        weights = np.full(len(unseen), UNSEEN / len(STAND_INS) * (w @ w) / w.sum())
        return replace(self, calibration=calibration(-np.r_[oddness, unseen], np.r_[w, weights]))

    def references(self, X: Array, hidden: Mask) -> Iterator[Reference]:
        return self.mixtures.references(X, hidden)

    def tempered(self, p_values: Array, overshoot: Array) -> Array:
        return self.mixtures.tempered(p_values, overshoot)

    def cells(self, values: Array, j: int) -> Array:
        return self.mixtures.cells(values, j)

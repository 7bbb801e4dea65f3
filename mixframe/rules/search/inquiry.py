"""The rows that a search judges by, the rules that it has accepted, and what chance and those rules explain."""

from collections.abc import Sequence

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.chance import CONTRAST, allowed, excerpt, is_beyond_chance, shuffled
from mixframe.rules.plan import Plan, natural_ranges
from mixframe.rules.rule import Rule, plain_values
from mixframe.schema.schema import Schema

MOST_ROWS, MOST_CELLS = 50_000, 10_000_000
SCREEN_ROWS, SCREEN_CELLS = 3000, 2_000_000


class Inquiry:
    """cells: (d, n). few: their first rows, with NaN for codes.

    null: those with each column shuffled, and then with the cells that the accepted rules compute. What holds there
    is no news.
    """

    def __init__(self, schema: Schema, X: Array, declared: Sequence[Rule]) -> None:
        X = X[: min(MOST_ROWS, MOST_CELLS // len(schema))]
        self.schema, self.cells = schema, np.ascontiguousarray(X[~np.isnan(X).all(axis=1)].T)
        self.d, self.n = self.cells.shape
        first = self.cells[:, : min(SCREEN_ROWS, SCREEN_CELLS // self.d)]
        self.few = np.array([plain_values(*each) for each in zip(schema, first, strict=True)])
        self.ranges, self.rules = natural_ranges(schema, self.cells), list(declared)
        self.replan()

    def values(self, j: int) -> Array:
        return plain_values(self.schema.columns[j], self.cells[j])

    def replan(self) -> None:
        self.plan, self.null = Plan(self.rules), np.random.default_rng(0).permuted(self.few, axis=1)
        self.plan.compute(self.null, self.ranges, range(self.d))

    def accept(self, rule: Rule) -> None:
        self.rules.append(rule)
        if (j := self.plan.add(rule)) is not None:
            self.plan.compute(self.null, self.ranges, [j])

    def repeats(self, rule: Rule) -> bool:
        return any(each.kind == rule.kind and {*each.places} == {*rule.places} for each in self.rules)

    def is_implied(self, rule: Rule) -> bool:
        """Whether it repeats an accepted rule, or holds wherever those are kept."""
        if self.repeats(rule):
            return True
        own = {*rule.places}
        near = [j for j, source in self.plan.sources.items() if j in own or len(own & {*source.places}) > 1]
        if not near:
            return False
        applies, broken = rule.verdicts(excerpt(self.null, rule.places, ~np.isnan(self.null[near]).any(axis=0)))
        return bool(applies.any() and CONTRAST * broken.sum() <= chance_of_breaking(rule, self.few) * applies.sum())

    def holds(self, rule: Rule, tries: float) -> bool:
        """Whether far fewer rows break it than would if its columns were unrelated."""
        applies, broken = rule.verdicts(self.cells)
        if broken.sum() > allowed(applies.sum()):
            return False
        chance = chance_of_breaking(rule, excerpt(self.cells, rule.places, np.flatnonzero(applies)[:SCREEN_ROWS]))
        return is_beyond_chance(int(broken.sum()), int(applies.sum()), chance, tries)


def chance_of_breaking(rule: Rule, cells: Array) -> float:
    """The share of rows that break it, once each column is dealt anew."""
    applies, broken = rule.verdicts(shuffled(cells, rule.places))
    return float(broken.sum() / max(applies.sum(), 1))

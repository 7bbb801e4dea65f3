"""Which rule computes which column, so that no column has two sources and none depends on itself."""

from collections.abc import Iterable, Sequence

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.formula import Formula, step_of
from mixframe.rules.rule import Rule, plain_values
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Schema
from mixframe.type_inference.ties import SHARED


class Plan:
    """`sources` has the rule of each computed column. Equalities choose first, and of those the least free."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.sources: dict[int, Rule] = {}
        for rule in sorted(rules, key=lambda rule: (not isinstance(rule, Formula), len(rule.targets))):
            self.add(rule)

    def add(self, rule: Rule) -> int | None:
        """The column that it is to compute, if any is left."""
        for j in rule.targets:
            if j not in self.sources and j not in self.ordered([i for i in rule.places if i != j]):
                self.sources[j] = rule
                return j
        return None

    def inputs(self, j: int) -> list[int]:
        return [i for i in self.sources[j].places if i != j] if j in self.sources else []

    def ordered(self, columns: Sequence[int]) -> list[int]:
        """Some columns and all that they are computed from, each after its inputs."""
        done, waiting = dict[int, None](), list(columns)[::-1]
        while waiting:
            if inputs := [i for i in self.inputs(waiting[-1]) if i not in done]:
                waiting += inputs
            else:
                done[waiting.pop()] = None
        return list(done)

    def dependents(self, j: int) -> list[int]:
        """The columns that are computed from one, directly or not."""
        found = {j}
        for i in self.ordered(list(self.sources)):
            if not found.isdisjoint(self.inputs(i)):
                found.add(i)
        return sorted(found - {j})

    def compute(self, cells: Array, ranges: Array, changed: Iterable[int]) -> None:
        """Brings the cells up to date with some changed columns. One that would leave its range becomes missing."""
        changed = set(changed)
        for j in self.ordered(list(self.sources)):
            if j in self.sources and not changed.isdisjoint(self.sources[j].places):
                own = self.sources[j].computed(j, cells)
                cells[j] = np.where((own >= ranges[j, 0]) & (own <= ranges[j, 1]), own, np.nan)
                changed.add(j)


def natural_ranges(schema: Schema, cells: Array) -> Array:
    """The lowest and highest cell that each column may have, (d, 2): its levels or bounds, and its usual sign."""
    ranges = np.tile([-np.inf, np.inf], (len(schema), 1))
    for own, column, values in zip(ranges, schema, cells, strict=True):
        if column.levels:
            own[:] = column.cells[[0, -1]]
            continue
        values = plain_values(column, values)
        if not has_calendar(column) and (values < 0).sum() < min(SHARED, (values > 0).sum()):
            own[0] = 0 if (values == 0).any() else step_of(column)
        if column.bounds:
            own[:] = max(own[0], column.bounds[0]), column.bounds[1]
    return ranges

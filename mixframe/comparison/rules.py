"""The first table's rules that the second breaks.

Rows keep the rules that were found on them better than fresh rows do. So half of the first table's rows are searched,
and only the other half is weighed against the second table.
"""

from collections.abc import Iterator

import numpy as np

from mixframe.common.types import Array, Mask
from mixframe.comparison.alignment import Aligned, Variable
from mixframe.comparison.chance import Chance
from mixframe.comparison.columns import FLAG
from mixframe.comparison.finding import Finding, share_size, shares_text
from mixframe.rules.rule import Rule
from mixframe.rules.search import search
from mixframe.rules.search.inquiry import MOST_ROWS
from mixframe.synthesis.withholding import POOLS


def broken_rules(tables: Aligned, chance: Chance) -> Iterator[Finding]:
    n = len(tables.first)
    searched = np.random.default_rng(0).choice(n, min(n // 2, MOST_ROWS), replace=False)
    rules = search(tables.schema, tables.unpooled[searched])
    places = {j for rule in rules for j in rule.places}
    exempt = {j: _exempt(tables.variables[j], tables.unpooled[:, j]) for j in places}
    for rule in rules:
        first, second = (
            _outcomes(rule, X, [exempt[j][side] for j in rule.places])
            for side, X in enumerate((tables.first, tables.second))
        )
        ours, theirs = first.sum(axis=1), second.sum(axis=1)
        if not chance.split(len(rules)).explains(FLAG, ours - first[:, searched].sum(axis=1), theirs):
            p, q = (float(counts[0] / counts.sum()) for counts in (ours, theirs))
            if q > p:
                text = f"the rule that {rule.words}: broken in {shares_text(p, q)} of rows"
                yield Finding("rule", rule.columns, p, q, float(share_size(p, q)), text)


def _exempt(variable: Variable, unpooled: Array) -> list[Mask]:
    """Each table's cells of which no rule says anything: a pool, and a category's new levels."""
    column = variable.column
    if column.levels and not column.ordered:
        known = [cell for cell in column.cells.tolist() if variable.labels[cell] not in POOLS]
        return [~np.isin(cells, known) & ~np.isnan(cells) for cells in variable.cells]
    first = variable.cells[0]
    pool = first[(first != unpooled) & ~np.isnan(first)][:1]
    return [np.isin(cells, pool) for cells in variable.cells]


def _outcomes(rule: Rule, X: Array, exempt: list[Mask]) -> Mask:
    """The rows that break it and those that keep it, (2, n)."""
    applies, broken = rule.verdicts(X.T)
    return np.where(np.any(exempt, axis=0), False, [broken, applies & ~broken])

"""Finds the pairs of numbers, or of dates, of which one is never above the other."""

from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.chance import CONTRAST, WRONG
from mixframe.rules.fitting import roundings
from mixframe.rules.formula import Formula, linear_term, scale_of, step_of
from mixframe.rules.rule import is_quantity
from mixframe.rules.search.inquiry import Inquiry
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Column

SCREEN_ROWS = 1000
EDGE = 0.02  # the share of the gaps that must lie close to zero, unless they are between dates


def find_orders(inquiry: Inquiry) -> None:
    """An order that follows from two others is left out, though those may be too plain to be rules themselves."""
    schema, d = inquiry.schema, inquiry.d
    values = inquiry.few[:, :SCREEN_ROWS] * np.array([[scale_of(column)] for column in schema])
    values[[not is_quantity(column) for column in schema]] = np.nan
    seen, dealt = ~np.isnan(values), np.roll(values, 1, axis=1)
    both = seen.astype(np.float32) @ seen.T.astype(np.float32)
    held = {rule.places: rule for rule in inquiry.rules if isinstance(rule, Formula) and len(rule.terms) == 2}
    held = {pair: rule for pair, rule in held.items() if rule.kind == "order"}
    for a in np.flatnonzero(seen.any(axis=1)).tolist():
        slack = np.array([[_slack(schema.columns[a], column)] for column in schema])
        above, by_chance = ((values[a] > each + slack).sum(axis=1) for each in (values, dealt))
        for b in np.flatnonzero((above <= 2 * WRONG * both[a] + 1) & (by_chance > 4 * above + 1)).tolist():
            if a != b and _sort_of(schema.columns[a]) == _sort_of(schema.columns[b]):
                rule = next(roundings(Formula(schema, (linear_term(1, a), linear_term(-1, b)), "<="), inquiry.cells))
                if (a, b) not in held and inquiry.holds(rule, d * d) and _has_an_edge(rule, inquiry.cells):
                    held[a, b] = rule
    for (a, b), rule in held.items():
        between = (m for m in range(d) if (a, m) in held and (m, b) in held and not {(m, a), (b, m)} & {*held})
        is_bridged = any((seen[a] & seen[b] & ~seen[m]).sum() <= WRONG * both[a, b] for m in between)
        if not (is_bridged or inquiry.is_implied(rule) or _is_of_a_copy(inquiry, a, b)):
            inquiry.accept(_strictest(rule, inquiry.cells))


def _sort_of(column: Column) -> tuple[bool, bool, str | None]:
    return column.type == "date", has_calendar(column), column.clock


def _slack(first: Column, second: Column) -> float:
    return max(scale_of(first), scale_of(second)) * (first.unit != second.unit)


def _is_of_a_copy(inquiry: Inquiry, a: int, b: int) -> bool:
    """Whether either column only repeats another, which has the same orders."""
    rules = [rule for j in (a, b) if isinstance(rule := inquiry.plan.sources.get(j), Formula)]
    return any(
        sorted((term.coefficient, term.powers) for term in rule.terms) == [(-1, (1,)), (1, (1,))] for rule in rules
    )


def _has_an_edge(rule: Formula, cells: Array) -> bool:
    """Whether the gaps come up to zero and stop there, where those of numbers that are merely related thin out.

    Amounts are compared by their ratios, since a zero is below anything, in any units.
    """
    if rule.schema.columns[rule.places[0]].type == "date":
        return True
    low, high = (rule.values(j, cells) for j in rule.places)
    is_seen = ~np.isnan(low + high) & (low != 0)
    low, high = low[is_seen], high[is_seen]
    gaps = (high - low) / (abs(high) + abs(low) if (low > 0).all() else 1)
    if not len(right := np.sort(gaps[gaps >= 0])):
        return False
    near, far = right[int(EDGE * len(right))], right[int(10 * EDGE * len(right))]
    is_next = abs(high - low) <= 1.5 * max(step_of(rule.schema.columns[j]) for j in rule.places)
    is_close = (abs(gaps) <= near) | is_next
    reaches = 2 * near <= far or (is_next.mean() >= 5 * EDGE and near < 1 / 3)
    return bool(reaches and CONTRAST * (is_close & (gaps < 0)).sum() <= (is_close & (gaps >= 0)).sum())


def _strictest(rule: Formula, cells: Array) -> Formula:
    """A strict order, if no row is tied though many are a step apart."""
    gaps = -rule.residuals(cells)
    step = max(step_of(column) * scale_of(column) for column in map(rule.schema.columns.__getitem__, rule.places))
    is_strict = not (gaps == 0).any() and ((gaps > 0) & (gaps < 1.5 * step)).sum() >= CONTRAST and not rule.rounded
    return replace(rule, relation="<") if is_strict else rule

"""Finds the pairs of numbers, or of dates, of which one is never above the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from mixframe.common.types import Array
from mixframe.rules.chance import CONTRAST, WRONG, allowed
from mixframe.rules.fitting import roundings
from mixframe.rules.formula import LOG, Formula, linear_term, scale_of, step_of
from mixframe.rules.lookup import Lookup
from mixframe.rules.rule import is_quantity
from mixframe.rules.search.inquiry import Inquiry
from mixframe.schema.calendar import has_calendar
from mixframe.schema.schema import Column

FIRST_ROWS = 200  # which rule out most pairs
EDGE_ROWS, EDGE_SHARE = 20, 0.2  # the fewest rows that show an edge, and the greatest share of them that can
EDGE_VALUES = 5  # the distinct values along an edge
UNLIKELY = 0.01  # that gaps which thin out towards zero look like an edge


def find_orders(inquiry: Inquiry) -> None:
    """An order that follows from two others is left out."""
    held = {rule.places: rule for rule in inquiry.rules if isinstance(rule, Formula) and rule.kind == "order"}
    held = {pair: rule for pair, rule in held.items() if len(pair) == len(rule.terms) == 2}
    for a, b in _candidates(inquiry):
        rule = next(roundings(Formula(inquiry.schema, (linear_term(1, a), linear_term(-1, b)), "<="), inquiry.cells))
        if (a, b) not in held and _has_an_edge(rule, inquiry.cells) and inquiry.holds(rule, inquiry.d**2):
            held[a, b] = rule
    seen = ~np.isnan(inquiry.few)
    for (a, b), rule in held.items():
        both = seen[a] & seen[b]
        above = [m for m in range(inquiry.d) if (a, m) in held and (m, a) not in held]
        between = [m for m in above if (m, b) in held and (b, m) not in held]
        is_bridged = any((both & ~seen[m]).sum() <= WRONG * both.sum() for m in between)
        if not (is_bridged or inquiry.is_implied(rule)):
            inquiry.accept(_strictest(rule, inquiry.cells))


def _candidates(inquiry: Inquiry) -> Iterator[tuple[int, int]]:
    """The pairs of like columns that are in order in nearly all of a few rows, though their ranges overlap."""
    columns, restated = inquiry.schema.columns, _restated(inquiry)
    groups: dict[tuple[object, ...], list[int]] = {}
    for j, column in enumerate(columns):
        if is_quantity(column) and j not in restated:
            groups.setdefault(_sort_of(column), []).append(j)
    for places in groups.values():
        scales = np.array([[scale_of(columns[j])] for j in places])
        values = inquiry.few[places] * scales
        tops = values + scales * (scales > scales.min())  # a day ends after any time on it
        first = np.ascontiguousarray(tops[:, :FIRST_ROWS])
        for k, own in enumerate(values):
            others = np.flatnonzero((own[:FIRST_ROWS] > first).sum(axis=1) <= 5 * WRONG * FIRST_ROWS)
            above, by_chance = ((each > tops[others]).sum(axis=1) for each in (own, np.roll(own, 1)))
            is_likely = (above <= 2 * WRONG * len(own) + 1) & (by_chance > CONTRAST / 2 * above + 1)
            yield from ((places[k], places[i]) for i in others[is_likely & (others != k)])


def _sort_of(column: Column) -> tuple[bool, bool, str | None]:
    return column.type == "date", has_calendar(column), column.clock


def _restated(inquiry: Inquiry) -> set[int]:
    """The columns that only restate another, whose orders they would repeat: copies, logarithms and dummies."""
    found = set[int]()
    for j, rule in inquiry.plan.sources.items():
        if isinstance(rule, Lookup) and len(np.unique(rule.table[-1])) <= 2:
            found.add(j)
        elif isinstance(rule, Formula) and len(rule.terms) == len(rule.places) == 2:
            first, second = rule.terms
            if second.powers == (LOG,):
                found.update(first.places)
            elif rule.is_linear and first.coefficient == -second.coefficient:
                found.add(j)
    return found


def _has_an_edge(rule: Formula, cells: Array) -> bool:
    """Whether the gaps come up to zero and stop there, where those of numbers that are merely related thin out.

    Amounts are compared by their ratios, without the rows in which the lower is below any amount.
    """
    columns = [rule.schema.columns[j] for j in rule.places]
    if has_calendar(columns[0]):
        return True
    low, high = (rule.values(j, cells) * scale_of(column) for j, column in zip(rule.places, columns, strict=True))
    is_amount = (high < 0).sum() <= WRONG * (high >= 0).sum()
    is_seen = ~np.isnan(low + high) & ((low > 0) if is_amount else (low != 0))
    exceptions, is_kept = int((is_seen & (low > high)).sum()), is_seen & (low <= high)
    low, high = low[is_kept], high[is_kept]
    if not len(low) or exceptions > allowed(is_seen.sum()):
        return False
    step = min(step_of(column) * scale_of(column) for column in columns)
    unrounded = high + step * np.random.default_rng(0).random(len(high))
    gaps = np.log(unrounded) - np.log(low) if is_amount else unrounded - low
    is_next = high - low <= 1.5 * step
    width = _level_width(gaps, exceptions)
    if not (width >= 0 or _ends_in_ties(int((low == high).sum()), int(is_next.sum()), exceptions)):
        return False
    return len(np.unique(high[is_next | (gaps <= width)])) >= min(EDGE_VALUES, (len(np.unique(low)) + 1) // 2)


def _level_width(gaps: Array, exceptions: int) -> float:
    """A width over which the least gaps lie about evenly, or -1.

    Were their density to fall to zero in a straight line, or faster, at most a quarter of those under twice the width
    would be under it.
    """
    rising, most = np.sort(gaps), max(int(EDGE_SHARE * len(gaps)), 1)
    for times in (1, 2, 4):
        width = rising[min(times * max(EDGE_ROWS, CONTRAST * exceptions), most) - 1]
        nearest, near, far = np.searchsorted(rising, [width / 4, width, 2 * width], "right")
        if nearest >= near // 8 and far <= 2.5 * near and special.bdtrc(near - 1, far, 0.25) < UNLIKELY:
            return float(width)
    return -1


def _ends_in_ties(ties: int, within_a_step: int, exceptions: int) -> bool:
    """Whether many rows would have crossed over, had the gaps gone on thinning out as in their last step."""
    return ties**2 / max(within_a_step - ties, ties, 1) >= CONTRAST * max(exceptions, 0.5)


def _strictest(rule: Formula, cells: Array) -> Formula:
    """A strict order, if no row is tied though many are a step apart."""
    gaps = -rule.residuals(cells)
    step = max(step_of(rule.schema.columns[j]) * scale_of(rule.schema.columns[j]) for j in rule.places)
    is_strict = not (gaps == 0).any() and ((gaps > 0) & (gaps < 1.5 * step)).sum() >= CONTRAST and not rule.rounded
    return replace(rule, relation="<") if is_strict else rule

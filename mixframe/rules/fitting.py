"""Fits a formula to a table: whose rounding excuses a difference, and which columns it can compute."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.chance import WRONG, shuffled
from mixframe.rules.formula import LOG, Formula, scale_of, step_of

PROBE_ROWS = 1000


def roundings(rule: Formula, cells: Array) -> Iterator[Formula]:
    """The rule with the tolerances worth trying. Whole numbers are seldom rounded, so theirs come last.

    Of each kind it is the one with the fewest exceptions, and then the tightest.
    """
    columns = rule.schema.columns
    if rule.relation != "==":  # a day is not before a time on it, so it gets two halves of a step
        dates = sorted((j for j in rule.places if columns[j].unit), key=lambda j: scale_of(columns[j]))
        is_mixed = len({columns[j].unit for j in dates}) > 1 and rule.relation == "<="
        yield replace(rule, rounded=(dates[-1],) * 2 * is_mixed if dates else ())
        return
    fractions = tuple(j for j in rule.places if step_of(columns[j]) < 1 and columns[j].type != "date")
    for places in dict.fromkeys([fractions, rule.places]):
        alone = [(j,) for j in places] if len(places) <= 4 else []
        tried = [replace(rule, rounded=each) for each in dict.fromkeys([(), *alone, places])]
        yield min(tried, key=lambda each: (each.broken(cells).sum(), np.nansum(each.tolerances(cells[:, :PROBE_ROWS]))))


def with_targets(rule: Formula, cells: Array) -> Formula:
    """The best is the one that was rounded, or else the one with the most entropy, which has the least to lose."""
    if rule.relation != "==":
        return rule
    cells = cells[:, np.flatnonzero(rule.verdicts(cells)[0])[:PROBE_ROWS]]
    dealt, merits = shuffled(cells, rule.places), {}
    for j in rule.places:
        if not (term := rule.term_of(j)) or term.powers[term.places.index(j)] not in (1, -1, LOG):
            continue
        own = rule.computed(j, cells)
        probe = dealt.copy()
        probe[j] = rule.computed(j, dealt)
        if rule.broken(probe).mean() <= WRONG:
            shares = np.unique(cells[j], return_counts=True)[1] / cells.shape[1]
            is_exact = np.isclose(own, cells[j], rtol=1e-6, atol=0).mean() > 1 - 2 * WRONG
            is_subject = any(j in each.places and each.coefficient > 0 for each in rule.terms)
            merits[j] = (rule.rounded == (j,), is_exact, round(-shares @ np.log(shares), 1), is_subject)
    return replace(rule, solvable=tuple(sorted(merits, key=merits.__getitem__, reverse=True)))

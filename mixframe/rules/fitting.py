"""Fits a formula to a table: whose rounding excuses a difference, and which columns it can compute."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.chance import WRONG, excerpt, shuffled
from mixframe.rules.formula import LOG, SINGLE, Formula, scale_of, step_of

PROBE_ROWS = 1000


def roundings(rule: Formula, cells: Array) -> Iterator[Formula]:
    """The rule with the tolerances worth trying. Whole numbers are seldom rounded, so theirs come last.

    Of each kind it is the one with the fewest exceptions, and then the tightest.
    """
    columns = rule.schema.columns
    if rule.relation != "==":  # a day and a time on that day may come in either order, so allow a whole step
        dates = [j for j in rule.places if columns[j].unit]
        if rule.relation == "<=" and len({columns[j].unit for j in dates}) > 1:
            coarsest = max(dates, key=lambda j: scale_of(columns[j]))
            yield replace(rule, rounded=(coarsest, coarsest))
        else:
            yield replace(rule, rounded=())
        return
    fractions = tuple(j for j in rule.places if step_of(columns[j]) < 1 and columns[j].type != "date")
    is_copy = (
        len(rule.terms) == 2 and rule.is_linear and abs(rule.terms[0].coefficient / rule.terms[1].coefficient) == 1
    )
    is_copy &= len({step_of(columns[j]) * scale_of(columns[j]) for j in rule.places}) == 1  # a copy is not rounded
    for places in dict.fromkeys([fractions] if is_copy else [fractions, rule.places]):
        alone = [(j,) for j in places] if len(places) <= 4 else []
        tried = [replace(rule, rounded=each) for each in dict.fromkeys([(), *alone, places])]
        yield min(tried, key=lambda each: (each.broken(cells).sum(), np.nansum(each.tolerances(cells[:, :PROBE_ROWS]))))


def with_targets(rule: Formula, cells: Array) -> Formula:
    """The rule with the columns that it can compute from its others, best first.

    The best has every digit of the result, or else was the one rounded. Ties go to the column with the most entropy.
    """
    if rule.relation != "==":
        return rule
    cells = excerpt(cells, rule.places, np.flatnonzero(rule.verdicts(cells)[0])[:PROBE_ROWS])
    dealt, merits = shuffled(cells, rule.places), {}
    for j in rule.places:
        if not (term := rule.term_of(j)) or term.powers[term.places.index(j)] not in (1, -1, LOG):
            continue
        own = rule.computed(j, cells)
        probe = excerpt(dealt, rule.places)
        probe[j] = rule.computed(j, dealt)
        if rule.broken(probe).mean() <= WRONG:
            entropy = _entropy(cells[j], step_of(rule.schema.columns[j]))
            is_exact = np.isclose(own, cells[j], rtol=1e-6, atol=0).mean() > 1 - 2 * WRONG
            is_subject = any(j in each.places and each.coefficient > 0 for each in rule.terms)
            is_sum = rule.is_linear and len(rule.places) > 2  # a total is best computed, whatever its digits
            column = rule.schema.columns[j]
            has_digits = is_exact and not (is_sum or step_of(column) or column.unit)
            is_rounded = rule.rounded == (j,) and not (is_sum or has_digits)
            merits[j] = (has_digits, is_rounded, is_exact or is_sum, round(entropy, 1), is_subject)
    return replace(rule, solvable=tuple(sorted(merits, key=merits.__getitem__, reverse=True)))


def _entropy(values: Array, step: float) -> float:
    """Of each value given the others: by its repeats, or else by how densely its neighbours lie on the steps."""
    rising, n = np.sort(values), len(values)
    repeats = np.searchsorted(rising, rising, "right") - np.searchsorted(rising, rising) - 1
    reach, step = math.isqrt(n), step or SINGLE * abs(rising).mean()
    widths = rising.take(np.arange(n) + reach, mode="clip") - rising.take(np.arange(n) - reach, mode="clip")
    return float(-np.log(np.where(repeats > 0, repeats, np.minimum(2 * reach * step / (widths + step), 1)) / n).mean())

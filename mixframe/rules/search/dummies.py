"""Finds sets of flags of which exactly one is on. Regression needs too many complete rows for a large set."""

from collections.abc import Iterator

import numpy as np

from mixframe.rules.chance import allowed
from mixframe.rules.fitting import with_targets
from mixframe.rules.formula import Formula, Term, linear_term
from mixframe.rules.rule import is_quantity
from mixframe.rules.search.inquiry import Inquiry

FEWEST = 6  # regression finds any smaller set


def find_dummies(inquiry: Inquiry) -> None:
    for places in _exclusive_sets(inquiry):
        rule = Formula(inquiry.schema, (*(linear_term(1, j) for j in places), Term(-1.0)))
        if inquiry.holds(rule, float(inquiry.d) ** 4) and not inquiry.is_implied(rule):
            inquiry.accept(with_targets(rule, inquiry.cells))


def _exclusive_sets(inquiry: Inquiry) -> Iterator[list[int]]:
    """Each takes the flags in the table's order, but for those that are often on together with its members."""
    few = inquiry.few
    is_flag = ((few == 0) | (few == 1) | np.isnan(few)).all(axis=1) & (few == 1).any(axis=1)
    places = np.flatnonzero(is_flag & [is_quantity(column) for column in inquiry.schema])
    on = (few[places] == 1).astype(np.float32)
    together, sizes = on @ on.T, on.sum(axis=1)
    np.fill_diagonal(together, 0)
    is_free = np.ones(len(places), bool)
    while is_free.any():
        members, clashes = list[int](), np.zeros(len(places))
        while len(fitting := np.flatnonzero(is_free & (clashes <= np.minimum(allowed(few.shape[1]), sizes / 2)))):
            members.append(k := int(fitting[0]))
            clashes += together[k]
            is_free[k] = False
        # A rare flag may have joined by chance while the set was small.
        if len(kept := [int(places[k]) for k in members if clashes[k] <= sizes[k] / 2]) >= FEWEST:
            yield kept

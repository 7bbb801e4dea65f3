"""The search for a table's rules: each kind screens on a few rows, and an `Inquiry` judges on all of them."""

from collections.abc import Sequence

from mixframe.common.types import Array
from mixframe.rules.rule import Rule
from mixframe.rules.search.absences import find_absences, find_weekdays
from mixframe.rules.search.dummies import find_dummies
from mixframe.rules.search.equalities import find_equalities
from mixframe.rules.search.inquiry import Inquiry
from mixframe.rules.search.lookups import find_lookups
from mixframe.rules.search.orders import find_orders
from mixframe.schema.schema import Schema

FEWEST_ROWS = 10


def search(schema: Schema, X: Array, declared: Sequence[Rule] = ()) -> tuple[Rule, ...]:
    """The declared rules, and then those that the rows show. The rows must be in random order."""
    inquiry = Inquiry(schema, X, declared)
    if inquiry.n >= FEWEST_ROWS:
        for find in (find_dummies, find_equalities, find_lookups, find_orders, find_absences, find_weekdays):
            find(inquiry)
    return tuple(inquiry.rules)

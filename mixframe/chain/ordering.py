"""Bends an order of the columns so that it suits the rules."""

from collections.abc import Iterable, Sequence

import numpy as np

from mixframe.common.types import Labels
from mixframe.rules.absence import Absence
from mixframe.rules.plan import Plan
from mixframe.rules.rule import Rule


def preferences(rules: Iterable[Rule], plan: Plan) -> dict[int, set[int]]:
    """The columns that each had better follow.

    A missing cell follows its cause. An equality's last input is one that a given result can be solved for.
    """
    after: dict[int, set[int]] = {}
    for rule in rules:
        if isinstance(rule, Absence):
            after.setdefault(rule.target, set()).add(rule.cause.place)
    for j, rule in plan.sources.items():
        if (last := next((i for i in rule.targets if i not in plan.sources), None)) is not None:
            after.setdefault(last, set()).update(i for i in rule.places if i not in (j, last))
    return after


def ruled_order(
    order: Sequence[int], needs: dict[int, list[int]], after: dict[int, set[int]], eager: set[int]
) -> Labels:
    """Each column waits for what it `needs`, and if it can for what it comes `after`. The `eager` wait no longer."""
    done, waiting = dict[int, None](), sorted(order, key=lambda j: j not in eager)
    while waiting:
        ready = [j for j in waiting if all(i in done for i in needs.get(j, ()))]
        preferred = (j for j in ready if all(i in done for i in after.get(j, ())))
        best = next(preferred, ready[0])
        done[best] = None
        waiting.remove(best)
    return np.array(list(done))

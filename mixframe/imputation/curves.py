"""Finds the squares and products through which a column bends another's mean."""

from typing import NamedTuple

import numpy as np

from mixframe.chain.inputs import Known
from mixframe.common.types import Array, Labels

PARTNERS = 8  # the most related columns, which may be a response or a factor
CLEAR = 3.0  # robust standard errors, from which a term counts
STRONG = 0.02  # the square of that, for each row, from which a curve is worth a model of its own
MOST_TERMS = 6
SCREEN_ROWS = 4000


class Curve(NamedTuple):
    """A `response`, and the pairs of columns whose products its regression needs."""

    response: int
    pairs: list[tuple[int, int]]


def factor(known: Known, j: int) -> Array:
    """A number in standard units, or whether a category has its commonest level."""
    coded = known.coded(j)
    return np.asarray(coded.numbers[0], float) if len(coded.numbers) else np.where(coded.dummies == 0, 1.0, -1.0)


def find_curves(known: Known, j: int, others: Labels, w: Array) -> list[Curve]:
    """Those among the other columns that depend on a square of column j, or on a product with it. Clearest first."""
    factors = {i: own[:SCREEN_ROWS] for i in [j, *others.tolist()] if np.ptp(own := factor(known, i)) > 0}
    if j not in factors:
        return []
    near, roots, found = list(factors)[: PARTNERS + 1], np.sqrt(w[:SCREEN_ROWS]), []
    for response in near[1:]:
        inputs = [i for i in near if i != response]
        pairs = [(a, b) for k, a in enumerate(inputs) for b in inputs[k:]]
        linear = np.array([np.ones(len(roots)), *(own for i, own in factors.items() if i != response)]) * roots
        terms = np.array([factors[response], *(factors[a] * factors[b] for a, b in pairs)]) * roots
        terms -= np.linalg.lstsq(linear.T, terms.T)[0].T @ linear
        chosen = _selected(terms[0], terms[1:])
        if sizes := [size for k, size in chosen.items() if j in pairs[k] and size**2 >= STRONG * len(roots)]:
            found.append((max(sizes), Curve(response, [pairs[k] for k in chosen])))
    return [curve for _, curve in sorted(found, key=lambda each: -each[0])]


def _selected(residuals: Array, terms: Array) -> dict[int, float]:
    """Forward selection by score tests: each term that is taken, with its statistic."""
    chosen, floor = dict[int, float](), 1e-6 * len(residuals)
    while len(chosen) < MOST_TERMS:
        sizes = (terms**2).sum(axis=1)
        scores = terms @ residuals
        left = residuals - terms * (scores / sizes.clip(floor))[:, None]
        errors = np.sqrt(np.maximum(((terms * left) ** 2).sum(axis=1), sizes * (left**2).mean(axis=1)) + 1e-300)
        statistics = abs(scores) / errors * (sizes > floor)
        if statistics[k := int(statistics.argmax())] < CLEAR:
            break
        chosen[k], unit = float(statistics[k]), terms[k] / np.sqrt(sizes[k])
        residuals, terms = left[k], terms - np.outer(terms @ unit, unit)
    return chosen

"""Finds sums and tariffs by regression, products by regression on logarithms, and logarithms themselves."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.rules.chance import allowed, shuffled
from mixframe.rules.fitting import roundings, with_targets
from mixframe.rules.formula import LOG, Formula, Term, linear_term, scale_of, step_of
from mixframe.rules.lookup import roundest
from mixframe.rules.rule import is_quantity
from mixframe.rules.search.inquiry import SCREEN_ROWS, Inquiry
from mixframe.rules.search.regression import Regressions, Relation
from mixframe.type_inference.ties import SHARED

ROUGH_CHANCE = 0.85  # of breaking an equality that needs rounding. Any wider tolerance makes it a mere correlation
MOST_FACTORS, MOST_POWER = 5, 3
LOOSER = 1.3  # how much rounder coefficients may widen the residuals


def find_equalities(inquiry: Inquiry) -> None:
    schema, declared = inquiry.schema, len(inquiry.rules)
    places = np.array([j for j, column in enumerate(schema) if is_quantity(column)], np.intp)
    if len(places) < 2:
        return
    values = inquiry.few[places] * np.array([[scale_of(schema.columns[j])] for j in places])
    with np.errstate(all="ignore"):
        logs = np.where((values != 0) & [[not schema.columns[j].unit] for j in places], np.log(abs(values)), np.nan)
        for rule in _logarithms(inquiry, places, values):
            _consider(inquiry, rule)
        for table, formulas in ((values, _sums), (logs, _products)):
            regressions = Regressions(table)
            for k in np.argsort(-np.nan_to_num(regressions.scales), kind="stable").tolist():
                if regressions.varies[k] and places[k] not in inquiry.plan.sources:
                    is_input = ~np.isin(places, inquiry.plan.dependents(int(places[k])))
                    if found := regressions.relation(k, is_input):
                        found = found._replace(places=places[found.places])
                        any(_consider(inquiry, rule) for rule in formulas(inquiry, found, places, values))
    _simplify(inquiry, declared)
    inquiry.replan()


def _consider(inquiry: Inquiry, rule: Formula) -> bool:
    """Accepts it, unless it fails or is no news. Returns whether it holds."""
    if (found := _held(inquiry, rule)) and not inquiry.is_implied(found):
        inquiry.accept(with_targets(found, inquiry.cells))
    return found is not None


def _held(inquiry: Inquiry, rule: Formula) -> Formula | None:
    """With the tolerance at which it holds, if there is one."""
    applies, broken = replace(rule, rounded=rule.places).verdicts(inquiry.few)
    if broken.sum() > 2 * allowed(applies.sum()) or not _has_more_points_than_numbers(rule, inquiry.few[:, applies]):
        return None
    tries = float(inquiry.d) ** min(len(rule.places), 4)
    for each in roundings(rule, inquiry.cells):
        is_held = not _is_overfitted(each) and inquiry.holds(each, tries, ROUGH_CHANCE * bool(each.rounded))
        if is_held and _needs_all(each, inquiry.cells):
            return each
    return None


def _is_overfitted(rule: Formula) -> bool:
    """Several free coefficients can fit a mere correlation within the rounding of a whole number."""
    free = {abs(term.coefficient) for term in rule.terms if term.places} - {1}
    return len(free) > 1 and any(step_of(rule.schema.columns[j]) >= 1 for j in rule.rounded)


def _has_more_points_than_numbers(rule: Formula, cells: Array) -> bool:
    """A line goes through any two points, however many rows are at each."""
    fitted = sum(abs(term.coefficient) != 1 for term in rule.terms)
    return len(np.unique(np.sin(np.arange(len(rule.places)) + 1) @ cells[list(rule.places)])) > 3 * fitted


def _needs_all(rule: Formula, cells: Array) -> bool:
    exceptions = rule.broken(cells).sum()
    tries = (cells[:, :SCREEN_ROWS], cells)  # only a rare term needs all the rows
    return all(
        any(rule.broken(shuffled(each, [j])).sum() >= exceptions + SHARED for each in tries) for j in rule.places
    )


def _logarithms(inquiry: Inquiry, places: Labels, values: Array) -> Iterator[Formula]:
    values = values[:, :64]
    for base in (1.0, float(f"{1 / math.log(10):.12g}")):
        for j, logs in zip(places.tolist(), base * np.log(values), strict=True):
            gaps = abs(values - logs)
            for i in places[((gaps < 0.01).sum(axis=1) > 0.9 * np.isfinite(gaps).sum(axis=1)) & (places != j)].tolist():
                yield Formula(inquiry.schema, (linear_term(1, i), Term(-base, (j,), (LOG,))))


def _rounded(numbers: Array, digits: int) -> Array:
    return np.array([float(f"{x:.{digits}g}") for x in numbers])


def _roundest(found: Relation) -> Array:
    """The coefficients with the fewest digits that do about as well. One of them is 1, and if it can be the least."""
    coefficients, values = found.coefficients, found.values - found.values.mean(axis=1, keepdims=True)
    noise = LOOSER * (coefficients @ values).std() + 1e-11 * abs(values[0]).max()
    units = [*coefficients[np.argsort(abs(coefficients))[[0, -1]]].tolist(), 1.0]
    for digits in range(1, 12):
        tried = [_rounded(coefficients / unit, digits) for unit in units]
        errors = (np.array(tried) @ values).std(axis=1) * np.abs(units)
        if errors.min() <= noise:
            return tried[int(np.argmax(errors <= 1.001 * errors.min() + 1e-11 * abs(values[0]).max()))]
    return coefficients


def _constant(numbers: Array, size: float) -> float:
    """The roundest that lies among some nearly equal numbers, which come from others of about that size."""
    middle, reach = float(numbers.mean()), float(numbers.std()) + 1e-12 * size
    return 0.0 if abs(middle) <= 1.5 * reach else roundest(middle - reach / 2, middle + reach / 2)


def _sums(inquiry: Inquiry, found: Relation, places: Labels, values: Array) -> Iterator[Formula]:
    """With any rare terms that mend its exceptions."""
    coefficients = _roundest(found)
    size = float(abs(coefficients) @ abs(found.values).max(axis=1))
    constant = _constant(totals := coefficients @ found.values, size)
    terms = dict(zip(found.places.tolist(), coefficients.tolist(), strict=True))
    rest, reach = (
        coefficients @ values[np.searchsorted(places, found.places)] - constant,
        4 * totals.std() + 1e-12 * size,
    )
    while (wrong := np.count_nonzero(abs(rest) > reach)) >= SHARED:
        mended = np.array([(~(abs(rest + sign * values) <= reach) & ~np.isnan(rest)).sum(axis=1) for sign in (1, -1)])
        side, k = np.unravel_index(mended.argmin(), mended.shape)
        if mended[side, k] > wrong - SHARED or places[k] in terms:
            break
        terms[int(places[k])] = sign = 1.0 - 2 * int(side)
        rest = rest + sign * values[k]
    yield _spelled(inquiry, terms, -constant)


def _spelled(inquiry: Inquiry, coefficients: dict[int, float], constant: float) -> Formula:
    """The lone term goes on the left: a total before its parts, and a charge before its tariff."""
    signs = np.sign(list(coefficients.values()))
    flip = -np.sign(signs.sum()) if abs(signs.sum()) < len(signs) else signs[0]
    flip = float(flip or next((c for c in coefficients.values() if abs(c) == 1), 1))
    terms = [linear_term(flip * coefficients[j], j) for j in sorted(coefficients)]
    return Formula(inquiry.schema, (*terms, *[Term(flip * constant)] * bool(constant)))


def _simplify(inquiry: Inquiry, first: int) -> None:
    """From some rule on: a sum gives way to its difference from another, if that has fewer terms and holds as well."""
    rules = inquiry.rules
    sums = {i: r for i, r in enumerate(rules) if r.kind == "equality" and isinstance(r, Formula) and r.is_linear}
    for i, k in itertools.permutations(sums, 2):
        if i >= first and len(shared := [j for j in sums[i].places if j in sums[k].places]) > 1:
            own, other = ({term.places: term.coefficient for term in sums[at].terms} for at in (i, k))
            ratio = own[shared[0],] / other[shared[0],]
            rest = {key: c for key in own | other if abs(c := own.get(key, 0) - ratio * other.get(key, 0)) > 1e-12}
            if 1 < len(rest.keys() - {()}) < len(sums[i].places):
                rule = _spelled(inquiry, {key[0]: c for key, c in rest.items() if key}, rest.get((), 0))
                if (found := _held(inquiry, rule)) is not None:
                    rules[i] = sums[i] = with_targets(found, inquiry.cells)


def _products(inquiry: Inquiry, found: Relation, places: Labels, values: Array) -> Iterator[Formula]:
    """Then with a factor that logarithms cannot see, as a flag is."""
    is_large = abs(found.coefficients) > 0.1
    exact = found.coefficients[is_large] / min(abs(found.coefficients[is_large]).min(), 1)
    powers, columns = np.rint(exact).astype(int), found.places[is_large]
    if abs(exact - powers).max() > 0.1 or abs(powers).max() > MOST_POWER or not 1 < len(powers) <= MOST_FACTORS:
        return
    if (abs(powers) > 1).sum() > 1:  # as where a geometric mean passes for an arithmetic one
        return
    own = values[np.searchsorted(places, columns)]
    # The subject is a first power, with as few divisors as can be, and then the most finely valued.
    k = max(
        np.flatnonzero(abs(powers) == 1).tolist(),
        key=lambda k: ((powers * powers[k] < 0).sum(), len(np.unique(own[k]))),
    )
    others, powers = np.arange(len(powers)) != k, -powers * powers[k]
    ratios = own[k] / np.prod(own[others] ** powers[others, None], axis=0)
    if len(usual := np.sort(ratios[np.isfinite(ratios) & (ratios != 0)])) < SHARED:
        return
    usual = usual[len(usual) // 10 : len(usual) - len(usual) // 10]
    factor = _constant(usual, abs(usual).max())
    flag = int(places[np.isclose(values, ratios / factor, 1e-3, 0).sum(axis=1).argmax()])
    for extra in ({}, {flag: 1}) if flag not in columns and factor else ({},) * bool(factor):
        factors = dict(
            sorted((dict(zip(columns[others].tolist(), powers[others].tolist(), strict=True)) | extra).items())
        )
        yield Formula(
            inquiry.schema, (linear_term(1, int(columns[k])), Term(-factor, (*factors,), (*factors.values(),)))
        )

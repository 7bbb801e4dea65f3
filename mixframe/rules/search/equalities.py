"""Finds sums and tariffs by regression, products by regression on logarithms, and logarithms themselves."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.rules.chance import allowed, excerpt
from mixframe.rules.fitting import roundings, with_targets
from mixframe.rules.formula import LOG, Formula, Term, linear_term, scale_of, step_of
from mixframe.rules.lookup import roundest
from mixframe.rules.plan import Plan
from mixframe.rules.rule import Rule, is_quantity
from mixframe.rules.search.inquiry import SCREEN_ROWS, Inquiry, chance_of_breaking
from mixframe.rules.search.regression import Regressions, Relation
from mixframe.type_inference.ties import SHARED

EXCUSED = 0.15  # the share of unrelated rows that rounding may excuse. Any wider tolerance lets a correlation pass
STRICTER = 2.5  # how much that share shrinks with each fitted coefficient
POINTS = 6  # the distinct rows for each fitted number
MOST_FACTORS, MOST_POWER = 5, 3
LOOSER = 1.3  # how much rounder coefficients may widen the residuals
NEEDED = 12  # the square of a constant's t statistic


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
        for table, is_alike, formulas in ((values, _is_sum, _sums), (logs, _is_product, _products)):
            # A column that a rule of this form computes would only lead the regressions back to that rule.
            regressions, plan = Regressions(table), Plan(filter(is_alike, inquiry.rules))
            for k in np.argsort(-np.nan_to_num(regressions.scales), kind="stable").tolist():
                if not regressions.varies[k] or places[k] in plan.sources:
                    continue
                if found := regressions.relation(k, ~np.isin(places, plan.dependents(int(places[k])))):
                    tried = formulas(inquiry, found._replace(places=places[found.places]), places, values)
                    if held := next(filter(None, (_consider(inquiry, rule) for rule in tried)), None):
                        plan.add(held)
        _simplify(inquiry, declared)
    inquiry.replan()


def _is_sum(rule: Rule) -> bool:
    return isinstance(rule, Formula) and rule.kind == "equality" and rule.is_linear


def _is_product(rule: Rule) -> bool:
    if not (isinstance(rule, Formula) and rule.kind == "equality" and len(rule.terms) == 2):
        return False
    return all(term.places and LOG not in term.powers for term in rule.terms)


def _consider(inquiry: Inquiry, rule: Formula) -> Formula | None:
    """Accepts it, unless it fails or is no news. Returns it as it holds."""
    if (found := _held(inquiry, rule)) and not inquiry.is_implied(found):
        inquiry.accept(found)
    return found


def _held(inquiry: Inquiry, rule: Formula) -> Formula | None:
    """With its targets and the tolerance at which it holds, if there is one."""
    applies, broken = replace(rule, rounded=rule.places).verdicts(inquiry.few)
    if broken.sum() > 2 * allowed(applies.sum()):
        return None
    points = _distinct_rows(rule, excerpt(inquiry.few, rule.places, applies))
    if points.shape[1] <= _fewest_points(rule):
        return None
    tries = float(inquiry.d) ** min(len(rule.places), 4)
    for each in roundings(rule, inquiry.cells):
        if inquiry.holds(each, tries) and _is_tight(each, points) and _needs_all(each, inquiry.cells):
            return with_targets(each, inquiry.cells)
    return None


def _free_coefficients(rule: Formula) -> int:
    return len({abs(term.coefficient) for term in rule.terms if term.places} - {1})


def _distinct_rows(rule: Formula, cells: Array) -> Array:
    hashes = np.sin(np.arange(len(rule.places)) + 1) @ cells[list(rule.places)]
    return excerpt(cells, rule.places, np.unique(hashes, return_index=True)[1])


def _fewest_points(rule: Formula) -> int:
    """A line goes through any two points, however many rows are at each. A constant counts for half a coefficient."""
    has_constant = any(not term.places and abs(term.coefficient) != 1 for term in rule.terms)
    return POINTS * _free_coefficients(rule) + POINTS // 2 * has_constant


def _is_tight(rule: Formula, points: Array) -> bool:
    """Whether its rounding excuses few of the rows that would break it by chance.

    Several free coefficients can fit a mere correlation within the joint rounding of whole numbers.
    """
    free, steps = _free_coefficients(rule), [step_of(rule.schema.columns[j]) for j in rule.rounded]
    if free > 1 and len(steps) > 1 and max(steps) >= 1:
        return False
    repeated = excerpt(points, rule.places, np.arange(SCREEN_ROWS) % points.shape[1])
    exact, rough = (chance_of_breaking(each, repeated) for each in (replace(rule, rounded=()), rule))
    return bool(exact - rough <= exact * EXCUSED / STRICTER**free)


def _needs_all(rule: Formula, cells: Array) -> bool:
    """Whether more rows break it once any one column is moved out of its rows."""

    def exceptions(j: int, rows: int) -> int:
        moved = excerpt(cells, rule.places, slice(rows))
        moved[j] = np.roll(moved[j], 1)
        return int(rule.broken(moved).sum())

    enough = rule.broken(cells).sum() + SHARED
    tries = (SCREEN_ROWS, cells.shape[1])  # only a rare term needs all the rows
    return all(any(exceptions(j, rows) >= enough for rows in tries) for j in rule.places)


def _logarithms(inquiry: Inquiry, places: Labels, values: Array) -> Iterator[Formula]:
    values = values[:, :64]
    for base in (1.0, float(f"{1 / math.log(10):.12g}")):
        for j, logs in zip(places.tolist(), base * np.log(values), strict=True):
            gaps = abs(values - np.where(logs == 0, np.nan, logs))  # any two dummies agree there
            is_near = (gaps < 0.01).sum(axis=1) > 0.9 * np.isfinite(gaps).sum(axis=1)
            for i in places[is_near & (places != j)].tolist():
                yield Formula(inquiry.schema, (linear_term(1, i), Term(-base, (j,), (LOG,))))


def _rounded(numbers: Array, digits: int) -> Array:
    return np.array([float(f"{x:.{digits}g}") for x in numbers])


def _size(residuals: Array) -> Array:
    return np.asarray(np.sqrt((residuals**2).mean(axis=-1)))


def _roundest(found: Relation) -> Iterator[Array]:
    """The coefficients with the fewest digits that do about as well, and need no constant if none is called for.

    One of them is 1, and if it can be the least. Rounder ones that hardly differ from the fitted ones are tried first.
    """
    coefficients, values = found.coefficients, found.values - found.values.mean(axis=1, keepdims=True)
    floor = 1e-11 * abs(values[0]).max()
    through_zero = np.r_[1, -np.linalg.lstsq(found.values[1:].T, found.values[0], rcond=None)[0]]
    if _size(through_zero @ found.values) <= (1 + NEEDED / values.shape[1]) ** 0.5 * _size(coefficients @ values):
        coefficients, values = through_zero, found.values
    noise = LOOSER * _size(coefficients @ values) + floor
    units = [*coefficients[np.argsort(abs(coefficients))[[0, -1]]].tolist(), 1.0]
    for digits in range(1, 12):
        tried = [_rounded(coefficients / unit, digits) for unit in units]
        errors = _size(np.array(tried) @ values) * np.abs(units)
        best = int(np.argmax(errors <= 1.001 * errors.min() + floor))
        if errors.min() <= noise:
            yield tried[best]
            return
        if digits == 1 and np.allclose(tried[best] * units[best], coefficients, rtol=1e-3, atol=0):
            yield tried[best]
    yield coefficients


def _constant(numbers: Array, size: float) -> float:
    """The roundest that lies among some nearly equal numbers, which come from others of about that size."""
    middle, reach = float(numbers.mean()), float(numbers.std()) + 1e-12 * size
    return 0.0 if abs(middle) <= 1.5 * reach else roundest(middle - reach / 2, middle + reach / 2)


def _sums(inquiry: Inquiry, found: Relation, places: Labels, values: Array) -> Iterator[Formula]:
    for coefficients in _roundest(found):
        yield _completed(inquiry, found._replace(coefficients=coefficients), places, values)


def _completed(inquiry: Inquiry, found: Relation, places: Labels, values: Array) -> Formula:
    """With its constant, and any rare terms that mend its exceptions."""
    coefficients = found.coefficients
    size = float(abs(coefficients) @ abs(found.values).max(axis=1))
    constant = _constant(totals := coefficients @ found.values, size)
    terms = dict(zip(found.places.tolist(), coefficients.tolist(), strict=True))
    rest = coefficients @ values[np.searchsorted(places, found.places)] - constant
    reach = 4 * totals.std() + 1e-12 * size
    while (wrong := np.count_nonzero(abs(rest) > reach)) >= SHARED:
        mended = np.array([(~(abs(rest + sign * values) <= reach) & ~np.isnan(rest)).sum(axis=1) for sign in (1, -1)])
        side, k = np.unravel_index(mended.argmin(), mended.shape)
        if mended[side, k] > wrong - SHARED or places[k] in terms:
            break
        terms[int(places[k])] = sign = 1.0 - 2 * int(side)
        rest = rest + sign * values[k]
    return _spelled(inquiry, terms, -constant)


def _spelled(inquiry: Inquiry, coefficients: dict[int, float], constant: float) -> Formula:
    """The lone term goes on the left: a total before its parts, and a charge before its tariff."""
    signs = np.sign(list(coefficients.values()))
    if abs(signs.sum()) == len(signs):  # shares, with their total on the right
        flip = float(signs[0])
    elif signs.sum():
        flip = float(-np.sign(signs.sum()))
    else:
        flip = next((c for c in coefficients.values() if abs(c) == 1), 1.0)
    terms = [linear_term(flip * coefficients[j], j) for j in sorted(coefficients)]
    if constant:
        terms.append(Term(flip * constant))
    return Formula(inquiry.schema, tuple(terms))


def _simplify(inquiry: Inquiry, first: int) -> None:
    """From some rule on: a sum gives way to its difference from another, if that is simpler and holds as well."""

    def cost(rule: Formula) -> tuple[int, int]:
        return len(rule.places), _free_coefficients(rule)

    sums = {i: rule for i, rule in enumerate(inquiry.rules) if isinstance(rule, Formula) and _is_sum(rule)}
    for i, k in itertools.permutations(sums, 2):
        if i >= first and (shared := [j for j in sums[i].places if j in sums[k].places]):
            own, other = ({term.places: term.coefficient for term in sums[at].terms} for at in (i, k))
            ratio = own[shared[0],] / other[shared[0],]
            rest = {key: float(f"{own.get(key, 0) - ratio * other.get(key, 0):.12g}") for key in own | other}
            if len(coefficients := {key[0]: c for key, c in rest.items() if key and abs(c) > 1e-12}) > 1:
                rule = _spelled(inquiry, coefficients, rest.get((), 0))
                if cost(rule) < cost(sums[i]) and (found := _held(inquiry, rule)):
                    inquiry.rules[i] = sums[i] = found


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
    if not factor:
        return

    def product(factors: dict[int, int]) -> Formula:
        term = Term(-factor, tuple(sorted(factors)), tuple(factors[j] for j in sorted(factors)))
        return Formula(inquiry.schema, (linear_term(1, int(columns[k])), term))

    yield product(factors := dict(zip(columns[others].tolist(), powers[others].tolist(), strict=True)))
    flag = int(places[np.isclose(values, ratios / factor, 1e-3, 0).sum(axis=1).argmax()])
    if flag not in columns:
        yield product(factors | {flag: 1})

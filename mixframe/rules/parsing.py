"""Reads the rules that users declare, and fits them to a table. Their text is parsed, and never run."""

import difflib
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.absence import learn_absence
from mixframe.rules.fitting import roundings, with_targets
from mixframe.rules.formula import LOG, Formula, Term
from mixframe.rules.lookup import Groups, Key, band_edges, joined, learn_lookup
from mixframe.rules.rule import Rule, is_quantity, plain_values
from mixframe.rules.weekdays import Weekdays
from mixframe.schema.calendar import PERIODS, WEEKDAYS, has_calendar
from mixframe.schema.schema import Schema
from mixframe.type_inference.numbers import FEW

OFTEN = 0.05  # a declared rule that more of the rows break is refused
LONGEST, DEEPEST, MOST_TERMS = 20_000, 20, 2048
MOST_WORK = 16 * MOST_TERMS  # the terms of all the products in one text, multiplied out
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
RELATIONS = {"==": (1, "=="), "=": (1, "=="), "<=": (1, "<="), "<": (1, "<"), ">=": (-1, "<="), ">": (-1, "<")}

Sum: TypeAlias = dict[tuple[tuple[int, int], ...], float]  # the coefficient of each product of columns and powers


def declared_rules(rules: Any, schema: Schema, X: Array) -> tuple[Rule, ...]:
    """From None, a text, or any texts and `Rule`s; and rows of cells in random order."""
    if not isinstance(rules, Iterable | Rule | None) or isinstance(rules, bytes):
        raise ValueError(f'rules must be a list of texts such as "start <= end"; got {rules!r}. See also find_rules.')
    found: dict[str, Rule] = {}
    for given in [] if rules is None else [rules] if isinstance(rules, str | Rule) else rules:
        if not isinstance(text := given.text if isinstance(given, Rule) else given, str):
            raise ValueError(f'Each of the rules must be a text such as "start <= end"; got {given!r}.')
        try:
            found |= {rule.text: _checked(rule, X.T) for rule in _Parser(text, schema, X.T).rules()}
        except ValueError as error:
            raise ValueError(f"The rule {text!r:.200} {error}") from None
    return tuple(found.values())


def _is_often_broken(rule: Rule, cells: Array) -> bool:
    applies, broken = rule.verdicts(cells)
    return bool(broken.sum() > OFTEN * applies.sum())


def _checked(rule: Rule, cells: Array) -> Rule:
    applies, broken = rule.verdicts(cells)
    if not applies.any():
        raise ValueError("applies to no row, since none has all of its cells.")
    if _is_often_broken(rule, cells):
        raise ValueError(f"is broken by {broken.sum():,} of {applies.sum():,} rows. Mend those, or drop the rule.")
    return rule


def _is_expression(name: str, names: set[str]) -> bool:
    """Whether a name, such as "a + b" or "2020", must be quoted since a rule's text could mean something else by it."""
    parts = re.split(" [-+*/<=>]+ |, ", name)
    return all(re.fullmatch(NUMBER, part) or (part != name and part in names) for part in parts)


class _Parser:
    """By recursive descent. Its errors continue the words "The rule"."""

    def __init__(self, text: str, schema: Schema, cells: Array) -> None:
        if len(text) > LONGEST:
            raise ValueError(f"is longer than {LONGEST:,} characters.")
        self.rest, self.schema, self.cells = text.strip(), schema, cells
        self.work = 0
        names = {*schema.titles, *(schema.all_names or ())} - {""}
        self.names = sorted((name for name in names if not _is_expression(name, names)), key=len, reverse=True)

    def take(self, pattern: str) -> str | None:
        if match := re.match(pattern, self.rest):
            self.rest = self.rest[match.end() :].lstrip()
        return match and match[0]

    def need(self, pattern: str, wanted: str) -> str:
        if (found := self.take(pattern)) is None:
            raise ValueError(f"needs {wanted} {f'before {self.rest!r:.30}' if self.rest else 'at its end'}.")
        return found

    def rules(self) -> list[Rule]:
        if "->" in re.sub("`[^`]*`", "", self.rest):
            found = [self.dependency()]
        elif "!=" in self.rest and self.take(r"weekday\s*\("):
            found = [self.weekdays()]
        else:
            found = self.formulas()
        self.need("$", "an operator, or nothing,")
        return found

    def bare_name(self) -> str | None:
        """The longest name of a column with which the rest begins."""
        starts = (name for name in self.names if self.rest.startswith(name))
        return next((name for name in starts if not re.match(r"[\w.(]", self.rest[len(name) :])), None)

    def column(self) -> int:
        if name := self.bare_name():
            self.take(re.escape(name))
        elif quoted := self.take("`(?:[^`]|``)*`"):
            name = quoted[1:-1].replace("``", "`")
        else:
            name = self.need(r"[^\W\d][\w.]*", "a column")
        if name in self.schema.titles:
            return self.schema.titles.index(name)
        if reasons := [each.reason for each in self.schema.left_out if each.name == name]:
            raise ValueError(f"names {name!r}, which is left out: {reasons[0]}. To keep it, give its type in `types`.")
        near = difflib.get_close_matches(name, self.schema.titles, 1)
        raise ValueError(f"names {name!r:.200}, which is no column.{f' Did you mean {near[0]!r}?' if near else ''}")

    def argument(self, is_date: bool = False) -> int:
        j = self.column()
        self.need(r"\)", "a )")
        if is_date and not has_calendar(self.schema[j]):
            raise ValueError(f"needs a date, and {self.schema.titles[j]!r} is none.")
        return j

    def weekdays(self) -> Rule:
        j, days = self.argument(is_date=True), set[int]()
        self.need("!=", "!=")
        while not days or self.take(","):
            days.add(WEEKDAYS.index(self.need(f"(?ai:{'|'.join(WEEKDAYS)})", "a day of the week").title()))
        if len(days) == len(WEEKDAYS):
            raise ValueError("leaves no day.")
        return Weekdays(self.schema, j, tuple(sorted(days)))

    def key(self) -> Key:
        if not (call := self.take(rf"(?:missing|{'|'.join(PERIODS)})\s*\(")):
            return Key(self.column())
        part = call[:-1].rstrip()
        return Key(self.argument(is_date=part != "missing"), part)

    def dependency(self) -> Rule:
        keys = [self.key()] + ([self.key()] if self.take(",") else [])
        self.need("->", "-> after one or two columns,")
        target, schema, cells = self.key(), self.schema, self.cells
        j, first, parts = target.place, keys[0], {key.part for key in keys}
        if any(key.place == j for key in keys):
            raise ValueError("has the same column on both sides.")
        if len(keys) > max(len(parts), len({key.place for key in keys})):
            raise ValueError("has the same column twice.")
        if target.part == "missing" and len(keys) == 1 and parts <= {"", "missing"}:
            if absence := learn_absence(schema, cells, first.place, j, bool(first.part)):
                return absence
            raise ValueError(f"does not hold: no values of {schema.titles[first.place]!r} make the other missing.")
        if target.part or "missing" in parts:
            raise ValueError(
                'must be as "a, b -> c", "month(a) -> c", "a -> missing(c)" or "missing(a) -> missing(c)".'
            )
        values, labels = (plain_values(schema[i], cells[i]) for i in (first.place, j))
        if len(keys) == 1 and not first.part and is_quantity(schema[first.place]):
            count, edges = len(np.unique(values)), band_edges(values, labels)
            if edges is not None and count > max(FEW, 2 * len(edges) + 2):
                band = learn_lookup(schema, cells, (Key(first.place, edges=edges),), j)
                if band and not _is_often_broken(band, cells):
                    return band
        return self.lookup(tuple(keys), j)

    def lookup(self, keys: tuple[Key, ...], j: int) -> Rule:
        """Its table leaves out the keys whose rows disagree, so those are counted here."""
        own = joined([key(self.schema, self.cells) for key in keys])
        groups = Groups.of(own, plain_values(self.schema[j], self.cells[j]))
        if groups.exceptions > OFTEN * groups.repeats:
            raise ValueError(
                f"is broken by {groups.exceptions:,} of {groups.sizes.sum():,} rows. Mend those, or drop the rule."
            )
        if not (rule := learn_lookup(self.schema, self.cells, keys, j)):
            raise ValueError("cannot be learned, since no three rows share a key and agree.")
        return rule

    def formulas(self) -> list[Rule]:
        sides, relations = [self.sum(0)], [self.need("[<>=]=?", "one of ==, <=, >=, <, > and ->")]
        while len(sides) == len(relations):
            sides.append(self.sum(0))
            relations += filter(None, [self.take("[<>=]=?")])
        pairs = zip(itertools.pairwise(sides), map(RELATIONS.__getitem__, relations), strict=True)
        return [self.formula(_added(_times(a, {(): sign}), b, -sign), relation) for (a, b), (sign, relation) in pairs]

    @np.errstate(all="ignore")  # a declared coefficient may be of any size
    def formula(self, total: Sum, relation: str) -> Rule:
        try:
            terms = [Term(c, *map(tuple, zip(*product, strict=True))) for product, c in total.items() if c]
        except ValueError:
            raise ValueError("has too large a number or power.") from None
        terms.sort(key=lambda term: not term.places)
        if not (rule := Formula(self.schema, tuple(terms), relation)).places:
            raise ValueError("says nothing of any column.")
        dates = [column for j in rule.places if has_calendar(column := self.schema[j])]
        if len(dates) == 1 or len({column.clock for column in dates}) > 1:
            raise ValueError("needs two dates, in one time zone. A single date takes `bounds`.")
        tried = list(roundings(rule, self.cells))
        rule = next((each for each in tried if not _is_often_broken(each, self.cells)), tried[0])
        return with_targets(rule, self.cells) if rule.verdicts(self.cells)[0].any() else rule

    def sum(self, depth: int) -> Sum:
        if depth > DEEPEST:
            raise ValueError(f"has more than {DEEPEST} nested parentheses.")
        total, sign = Sum(), self.take("[-+]") or "+"
        while sign:
            product = self.counted(self.factor(depth))
            while operator := self.take("[*/]"):
                factor = self.factor(depth)
                product = self.counted(_times(product, factor if operator == "*" else _inverse(factor)))
            total, sign = _added(total, product, -1 if sign == "-" else 1), self.take("[-+]") or ""
        return total

    def counted(self, product: Sum) -> Sum:
        self.work += len(product)
        if self.work > MOST_WORK:
            raise ValueError(f"multiplies out to more than {MOST_WORK:,} terms in all.")
        return product

    def factor(self, depth: int) -> Sum:
        sign = -1 if not self.bare_name() and self.take("-") else 1
        is_name = self.bare_name() is not None
        if not is_name and (number := self.take(NUMBER)):
            base: Sum = {(): float(number)}
        elif not is_name and self.take(r"\("):
            base = self.sum(depth + 1)
            self.need(r"\)", "a )")
        else:
            j, power = (self.argument(), LOG) if self.take(r"log\s*\(") else (self.column(), 1)
            if not is_quantity(self.schema[j]):
                raise ValueError(f"needs numbers or dates, and {self.schema.titles[j]!r} is a category.")
            base = {((j, power),): 1.0}
        power = int(self.need(r"-?[1-9](?![\w.])", "a power from 1 to 9")) if self.take(r"\*\*|\^") else 1
        return functools.reduce(_times, [base if power > 0 else _inverse(base)] * abs(power), {(): sign})


def _added(first: Sum, second: Sum, sign: float) -> Sum:
    return first | {product: first.get(product, 0) + sign * c for product, c in second.items()}


def _times(first: Sum, second: Sum) -> Sum:
    if len(first) * len(second) > MOST_TERMS:
        raise ValueError(f"has more than {MOST_TERMS:,} terms.")
    total = Sum()
    for (own, a), (other, b) in itertools.product(first.items(), second.items()):
        powers = dict(own)
        for j, power in other:
            if j not in powers:
                powers[j] = power
            elif LOG in (power, powers[j]):
                raise ValueError("multiplies a logarithm by its own column.")
            elif summed := powers.pop(j) + power:
                powers[j] = summed
        product = tuple(sorted(powers.items()))
        total[product] = total.get(product, 0) + a * b
    return total


def _inverse(divisor: Sum) -> Sum:
    (product, c), *others = divisor.items()
    if others or not c or any(power == LOG for _, power in product):
        raise ValueError("divides by a sum, a logarithm or zero. Multiply both sides instead.")
    return {tuple((j, -power) for j, power in product): 1 / c}

"""Declared rules: each form means what it says, each refusal says why, and no text is ever run."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mixframe.rules.parsing import declared_rules
from mixframe.rules.search import search
from rules.planted import CASES, START, days, money, read


def stays(n=300):
    """Only the first row breaks any rule."""
    rng = np.random.default_rng(0)
    t = pd.DataFrame({"a": money(rng, n) + 1, "b": money(rng, n) + 1, "start": START + days(rng.integers(700, size=n))})
    t["start"] -= days(np.maximum(t.start.dt.day_of_week - 4, 0))
    t = t.assign(total=t.a + t.b, area=t.a * t.b, ln=np.log(t.a), square=t.a**2, nights=rng.integers(1, 40, n))
    t = t.assign(end=t.start + days(t.nights), month=t.start.dt.month, zone=rng.choice([*"xyz"], n))
    t = t.assign(size=rng.choice([*"SL"], n), land=t.zone.map({"x": "in", "y": "in", "z": "out"}))
    t = t.assign(code=t.zone + t["size"], band=np.where(t.a < 50, "low", "high"), tax=t.b.mask(t.zone == "z"))
    t = t.assign(duty=t.tax * 2, rest=t.b.where(t.zone == "z"), note=[f"free text {i}" for i in range(n)])
    t = t.assign(utc=t.end.dt.tz_localize("UTC"))
    wrong = {"total": 0.5, "area": 0.5, "ln": 9.5, "square": 0.5, "start": pd.Timestamp("2024-06-01"), "month": 1}
    wrong |= {"zone": "z", "size": "S", "land": "in", "code": "xL", "a": 20.0, "band": "high", "tax": np.nan}
    t.loc[0, [*wrong, "duty", "rest"]] = [*wrong.values(), 1.5, np.nan]
    return t


SCHEMA, X = read(stays())


def declared(rules):
    return declared_rules(rules, SCHEMA, X)


@pytest.mark.parametrize(
    ("text", "kind", "spelled"),
    [
        ("total == a + b", "equality", None),
        (" total=a+b\n", "equality", "total == a + b"),
        ("-a - b == -total", "equality", "total == a + b"),
        ("total - (a - -1 * b) == 0", "equality", "total == a + b"),
        ("total + -a == b", "equality", "total == a + b"),
        ("2 * (a + b) / 4 == .5e0 * total", "equality", "0.5 * a + 0.5 * b == 0.5 * total"),
        ("area == a * b", "equality", None),
        ("area / b == a", "equality", "area / b == a"),
        ("area * b ** -1 == a", "equality", "area / b == a"),
        ("square == a ** 2", "equality", None),
        ("square + -2 ** 2 == a^2 - 4", "equality", "square == a ** 2"),
        ("(a + 1) ** 2 == square + 2 * a + 1", "equality", "a ** 2 == square"),
        ("ln == log(a)", "equality", None),
        ("end == start + nights", "equality", None),
        ("a <= total", "order", None),
        ("total >= a", "order", "a <= total"),
        ("total > 1", "order", "1 < total"),
        ("-3 + a < total", "order", "a < total + 3"),
        ("start < end", "order", None),
        ("zone -> land", "lookup", None),
        ("zone,size->code", "lookup", "zone, size -> code"),
        ("a -> band", "lookup", None),
        ("month(start) -> month", "lookup", None),
        ("month\n( start ) -> month", "lookup", "month(start) -> month"),
        ("zone -> missing(duty)", "absence", None),
        ("missing(tax) -> missing(duty)", "absence", None),
        ("weekday(start) != sunday, SATURDAY", "calendar", "weekday(start) != Saturday, Sunday"),
    ],
)
def test_each_form_is_broken_by_the_wrong_row_alone(text, kind, spelled):
    [rule] = declared(text)
    assert (rule.kind, rule.text) == (kind, spelled or text)
    assert np.flatnonzero(rule.broken(X.T)).tolist() == [0]


def test_chains_are_split_and_repeats_dropped():
    rules = declared(["1 <= a < total", "total > a"])
    assert [rule.text for rule in rules] == ["1 <= a", "a < total"]
    assert [rule.text for rule in declared(iter(rules))] == [rule.text for rule in rules]
    assert (len(declared(rules[0])), declared(None), declared([])) == (1, (), ())


ODD = ["net pay", "a-b", "a + b", "a.b", "größe", "2020", "1e3", "x`y", "p->q", "a != b", "cost ($)", "log", "log(a)"]
ODD += ["missing", "missing(a)", "weekday", " a", "a\nb", "(", "-", "a,b", "b <= a"]


@pytest.mark.parametrize("name", ODD)
def test_any_name_can_be_quoted_and_is_spelled_so_as_to_be_read_again(name):
    a, b = money(np.random.default_rng(0), (2, 60))
    schema, X = read({"a": a, "b": b, name: a + b + 1})
    [rule] = declared_rules(f"`{name.replace('`', '``')}` == b + a + 1", schema, X)
    [again] = declared_rules(rule, schema, X)
    assert rule.columns == again.columns == (name, "b", "a")


@pytest.mark.parametrize("name", ["net pay", "net-pay", "größe", "cost ($)", "log", "2nd"])
def test_a_plain_enough_name_needs_no_quotes(name):
    net = np.arange(60) % 6
    schema, X = read({"net": net, name: 2 * net})
    for text in (f"{name} == 2 * net", f"{name} -> net"):
        assert declared_rules(text, schema, X)[0].columns == (name, "net")


@pytest.mark.parametrize("name", ["a-b", "a + b", "log(a)", "1"])
def test_a_rules_own_text_is_not_taken_for_a_name(name):
    a, b, other = money(np.random.default_rng(0), (3, 60))
    schema, X = read({"a": a, "b": b, "y": a + b + np.log(a) + 1, name: other})
    [rule] = declared_rules("y == `a` + `b` + log(`a`) + 1", schema, X)
    assert declared_rules(rule, schema, X)[0].columns == ("y", "a", "b")


@pytest.mark.parametrize("case", CASES)
def test_a_found_rule_is_declared_by_its_text(case):
    rng = np.random.default_rng(0)
    schema, X = read({**CASES[case](rng, 600)[0], "noise": rng.normal(size=600)})
    rules = search(schema, X)
    assert rules
    dealt = np.random.default_rng(1).permuted(X.T, axis=1)
    for rule in rules:
        [again] = declared_rules(rule.text, schema, X)
        assert (again.text, again.words) == (rule.text, rule.words)
        assert_array_equal(again.verdicts(dealt), rule.verdicts(dealt))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "needs a column at its end"),
        ("a + b", "needs one of =="),
        ("a != b", "needs one of =="),
        ("a <= total b", "needs an operator, or nothing, before 'b'"),
        ("(a <= total", "needs a )"),
        ("a <= totl", "no column. Did you mean 'total'?"),
        ("note -> zone", "which is left out"),
        ("zone <= a", "'zone' is a category"),
        ("a <= b", "of 300 rows. Mend those"),
        ("size -> zone", "of 300 rows. Mend those"),
        ("weekday(start) != Monday", "of 300 rows. Mend those"),
        ("tax <= rest", "applies to no row"),
        ("a - a == 0", "says nothing of any column"),
        ("start <= 5", "needs two dates"),
        ("start <= utc", "in one time zone"),
        ("a ** 10 >= 0", "a power from 1 to 9"),
        ("a ** 2.5 >= 0", "a power from 1 to 9"),
        ("a ** 9 * a >= 0", "too large a number or power"),
        ("a <= 1e999", "too large a number or power"),
        ("a / (a + b) <= 1", "divides by a sum"),
        ("a / 0 <= 1", "divides by a sum, a logarithm or zero"),
        ("a * log(a) >= 0", "multiplies a logarithm"),
        ("(a + b + total + area + ln + square) ** 9 >= 0", "more than 2,048 terms"),
        ("(" * 30 + "a" + ")" * 30 + " >= 0", "nested parentheses"),
        pytest.param("a + " * 6000 + "a >= 0", "is longer than", id="long"),
        pytest.param("(a + b + total + area) ** 9" + " * 1" * 200 + " >= 0", "terms in all", id="laborious"),
        ("weekday(start) != fr\u0131day", "a day of the week"),
        ("zone, size, land -> code", "one or two columns"),
        ("zone -> zone", "same column on both sides"),
        ("zone, zone -> land", "same column twice"),
        ("zone -> month(start)", "must be as"),
        ("missing(tax) -> zone", "must be as"),
        ("month(a) -> zone", "needs a date, and 'a' is none"),
        ("size -> missing(tax)", "does not hold"),
        ("area -> square", "no three rows share a key"),
        ("weekday(start) != Caturday", "a day of the week"),
        ("weekday(start) != Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday", "leaves no day"),
    ],
)
def test_a_refusal_quotes_the_rule_and_says_why(text, reason):
    with pytest.raises(ValueError, match=f"^The rule '{re.escape(text[:100])}.*{re.escape(reason)}"):
        declared(text)


def test_a_refusal_is_short_however_long_the_name():
    with pytest.raises(ValueError, match=r"^.{,450} which is no column"):
        declared("x" * 10_000 + " >= 0")


@pytest.mark.parametrize("rules", [5, b"a <= total", [5], [None], [["a <= total"]], lambda row: True])
def test_only_texts_and_rules_are_taken(rules):
    with pytest.raises(ValueError, match="rules must be a"):
        declared(rules)


@pytest.mark.parametrize("form", ["{}", "a <= {}", "a <= total; {}", "`{}` -> a", "log({}) == a"])
def test_nothing_is_run(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="The rule"):
        declared(form.format("open('ran', 'w').close()"))
    assert not any(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_any_text_gives_rules_that_can_be_read_again_or_a_refusal_that_quotes_it():
    rng, accepted = np.random.default_rng(0), 0
    operands = [*SCHEMA.titles, "0", "1", "2.5", "1e308", "1e-320", "٣", "log(a)", "(a-a)", "(a+b)"]
    operands += ["missing(tax)", "weekday(start)", "Sunday"]
    operators, relations = [*"+-*/^,", "**", "*-"], ["==", "<=", ">", "->", "!="]
    noise = [*"()`'\\.\n\0é", "log(", "hour(", *operands, *operators, *relations]

    def pick(words):
        return words[rng.integers(len(words))]

    def side():
        return [pick(each) for _ in range(rng.geometric(0.6)) for each in (operators, operands)][1:]

    for _ in range(1500):
        words = [*side(), pick(relations), *side()]
        text = pick(["", " "]).join(pick(noise) if rng.random() < 0.05 else word for word in words)
        try:
            rules = declared(text)
        except ValueError as error:
            assert re.fullmatch(rf"The rule {re.escape(repr(text))} [a-z].*[.?]", str(error))  # noqa: PT017
        else:
            accepted += 1
            assert [rule.words for rule in declared(rules)] == [rule.words for rule in rules], text
    assert accepted > 25

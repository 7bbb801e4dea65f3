"""HTML views, read back by a strict parser."""

import functools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import mixframe as mf
from mixframe.common.views import GAP, Table, as_html, as_text

NAME, LEVEL = "<script>$a$&amp;", '</td>"$b$&lt;'
TAGS = {"div", "style", "p", "b", "code", "table", "thead", "tbody", "tr", "th", "td"}


@functools.cache
def table():
    rng = np.random.default_rng(0)
    side, (a, b, c) = np.arange(120) % 2, rng.normal(size=(3, 120))
    return {NAME: (a + 6 * side).round(2), "b": (b + 4 * side).round(2), "c": c, "kind": np.array([LEVEL, "x"])[side]}


def with_sum():
    return table() | {"sum": (table()[NAME] + table()["b"]).round(2)}


def without_name():
    return {name: table()[name] for name in "bc"}


@functools.cache
def fit(family="auto", **settings):
    return mf.Mixture(family, 2, random_state=0, **settings).fit(table())


def plain():
    return mf.Mixture(n_components=2, random_state=0).fit(without_name())


def regression():
    return fit(mf.Regression("b", on=[NAME])).model_


RESULTS = {
    "model": (lambda: fit().model_, [NAME, LEVEL]),
    "regression": (regression, [NAME]),
    "labelled": (lambda: mf.Mixture(n_components=2).fit(without_name(), labels=table()["kind"]).model_, [LEVEL]),
    "chain": (lambda: mf.Synthesizer(random_state=0).fit(with_sum()).model_, [NAME]),
    "schema": (lambda: fit().model_.schema, [NAME, LEVEL]),
    "rules": (lambda: mf.find_rules(with_sum()), [NAME]),
    "profile": (lambda: fit().profile(), [NAME]),
    "bootstrap": (lambda: mf.bootstrap(fit(), table(), 3, random_state=0), [NAME]),
    "coefficients": (lambda: regression().coefficients(), [NAME]),
    "diagnosis": (lambda: fit().diagnose(table()), [NAME]),
    "outcomes": (lambda: mf.relate(plain(), without_name(), {NAME: table()[NAME]}), [NAME]),
    "selection": (lambda: mf.select(without_name(), [1, 2], "VVV", random_state=0), []),
    "comparison": (lambda: mf.compare(table(), table() | {NAME: table()[NAME] + 9}), [NAME]),
    "pooled": (lambda: mf.pool([{NAME: 1}, {NAME: 2}], [[1], [1]]), [NAME]),
    "report": (lambda: fit().explain(table() | {NAME: table()[NAME] + 99}, 3), [NAME]),
}


def parsed(page):
    """As XML, which refuses an unclosed tag or a bare ampersand."""
    root = ElementTree.fromstring(page.encode())
    assert {"tex2jax_ignore", "mathjax_ignore"} <= set(root.get("class").split())
    assert {each.tag for each in root.iter()} <= TAGS
    assert {name for each in root.iter() for name in each.attrib} == {"class"}
    assert all(len({len(row) for row in each.iter("tr")}) == 1 for each in root.iter("table"))
    return root


def rows(root):
    return [[cell.text or "" for cell in row] for row in root.iter("tr")]


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_shows_the_cells_that_it_prints_and_users_text_stays_text(kind):
    make, hostile = RESULTS[kind]
    result = make()
    root, printed = parsed(result._repr_html_()), getattr(result, "summary", result.__str__)()
    cells = [cell.text for cell in root.iter("td") if cell.text]
    assert cells
    assert [cell for cell in cells if cell not in printed] == []
    assert all(any(text in cell for row in rows(root) for cell in row) for text in hostile)
    figures = [set(re.findall(r"\d+\.\d+", text)) for text in (printed, " ".join(root.itertext()))]
    assert figures[0] <= figures[1]


def test_a_model_is_headed_by_its_one_line():
    assert parsed(fit().model_._repr_html_()).findtext("p/b") == repr(fit().model_).strip("<>")


def test_a_large_table_keeps_its_ends_and_says_what_it_leaves_out():
    root = parsed(as_html([Table([[f"{i}:{j}" for j in range(200)] for i in range(1201)])]))
    found = rows(root)
    assert (len(found), len(found[0])) == (102, 31)
    assert [found[i][-3:] for i in (0, -2, -1)] == [["0:28", "…", "0:199"], ["…"] * 3, ["1200:28", "…", "1200:199"]]
    assert root.findtext("p") == "Showing 100 of 1,200 rows and 30 of 200 columns. "


def test_a_table_at_the_limit_is_whole():
    cells = [[f"{i}:{j}" for j in range(30)] for i in range(101)]
    root = parsed(as_html([Table(cells)]))
    assert (rows(root), root.find("p")) == (cells, None)


def test_long_text_is_cut_and_control_characters_are_spelled_out():
    root = parsed(as_html(["&" * 10**5, Table([["a\0\n\u202e\ud800", "<" * 10**5]])]))
    assert root.findtext("p") == "&" * 999 + "…"
    assert rows(root) == [[r"a\x00\n\u202e\ud800", "<" * 99 + "…"]]


def test_printed_columns_that_do_not_fit_continue_after_the_stub():
    wide = Table([["name", "a" * 56, "b" * 56, "c"], ["x", "1", "2", "3"]], stub=1)
    assert as_text([GAP, wide, "", "Note."]).splitlines() == [
        f"name  {'a' * 56}  {'b' * 56}",
        f"x     {1:56}  {2:56}",
        "",
        "name  c",
        "x     3",
        "Note.",
    ]

"""Small chains with rules, against brute force."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from chain.small import assert_follow, blanked, grid
from mixframe.chain.given import draw_given

NAN, N = np.nan, 1200


def tables(rng):
    """Each with its rule, and the axes of all its possible rows."""
    a, b = rng.binomial(40, 0.3, N), rng.poisson(2, N).clip(max=9)
    kind, wide = rng.integers(3, size=N), range(-5, 75)
    rough = np.rint(a * 0.6 + b * 0.6 + rng.uniform(-0.6, 0.6, N))
    return {
        "order": ([a, blanked(np.maximum(a, rng.binomial(50, 0.3, N)), 0.1, rng)], "a <= b", [wide, [*wide, NAN]]),
        "sum": (
            [blanked(a, 0.1, rng), b, blanked(a + b, 0.1, rng)],
            "c == a + b",
            [[*range(45), NAN], range(14), [*range(55), NAN]],
        ),
        "rounded": ([a, b, rough], "c == 0.6 * a + 0.6 * b", [range(45), range(14), range(40)]),
        "total": (rng.multinomial(14, [0.2, 0.7, 0.1], N).T, "a + b + c == 14", [range(25)] * 3),
        "lookup": ([b, kind, b % 3 + kind], "a, b -> c", [range(14), range(3), range(5)]),
        "absence": ([kind, np.where(kind == 0, NAN, a)], "a -> missing(b)", [range(3), [*wide, NAN]]),
    }


@functools.cache
def listed(case):
    columns, rule, axes = tables(np.random.default_rng(0))[case]
    table = pd.DataFrame(dict(zip("abc", columns, strict=False)))
    chain = mf.Synthesizer(rules=[rule], find_rules=False, random_state=0).fit(table).model_.chain
    rows = grid(*axes)
    return chain, rows, np.exp(chain.logpdf(rows))


pytestmark = pytest.mark.filterwarnings("ignore:Pooled")
CASES = ["order", "sum", "rounded", "total", "lookup", "absence"]


@pytest.mark.parametrize("case", CASES)
def test_masses_sum_to_one_over_the_rows_that_keep_the_rule(case):
    chain, rows, masses = listed(case)
    assert_allclose(masses.sum(), 1, atol=1e-6 if chain.acceptance == 1 and case != "rounded" else 0.005)
    assert masses[chain.rules[0].broken(rows.T)].sum() < 1e-8


@pytest.mark.parametrize("case", [case for case in CASES if case != "lookup"])
def test_draws_follow_the_scores_and_keep_the_rule(case):
    chain, rows, masses = listed(case)
    assert_follow(drawn := chain.draw(20_000, np.random.default_rng(1)), rows, masses)
    assert not chain.rules[0].broken(drawn.T).any()


@pytest.mark.parametrize(
    ("case", "given"),
    [
        ("order", [NAN, 12]),
        ("order", [17, NAN]),
        ("sum", [NAN, NAN, 15]),
        ("sum", [12, NAN, NAN]),
        ("sum", [NAN, 3, 15]),
        ("rounded", [NAN, NAN, 9]),
        ("total", [NAN, 9, NAN]),
        ("total", [NAN, NAN, 2]),
        ("absence", [NAN, 12]),
    ],
    ids=str,
)
def test_draws_around_given_cells_follow_the_conditional(case, given):
    chain, rows, masses = listed(case)
    drawn = draw_given(chain, np.tile(np.array(given, float), (3000, 1)), np.random.default_rng(0))
    assert_follow(drawn, rows, masses * ((rows == given) | np.isnan(given)).all(axis=1))


def test_dates_that_are_drawn_by_week_and_by_gap_sum_to_one():
    rng = np.random.default_rng(0)
    first = rng.choice(pd.bdate_range("2024-01-01", periods=150).to_numpy().astype("M8[D]"), N)
    table = pd.DataFrame({"first": first, "second": first + rng.poisson(2, N)})
    chain = mf.Synthesizer(random_state=0).fit(table).model_.chain
    assert {"week's start", "gap"} <= {each.part for each in chain.hidden}
    rows = np.cumsum(grid(first.min().astype(int) + np.arange(-60, 270), range(-2, 20)), axis=1)
    assert_allclose((masses := np.exp(chain.logpdf(rows))).sum(), 1, atol=0.005)
    assert_follow(chain.draw(20_000, rng), rows, masses)

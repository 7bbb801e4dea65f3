"""Small chains against brute force."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from chain.small import assert_follow, blanked, category, chain_of, grid, mixed
from mixframe.schema.schema import Column

N = 1200


def tilted(chain):
    """As calibration may leave its last column."""
    last = chain.links[-1].model
    numbers = replace(last.numbers, tilt=np.linspace(1, -1, len(last.numbers.tilt)))
    return replace(chain, links=(*chain.links[:-1], replace(chain.links[-1], model=replace(last, numbers=numbers))))


def two_modes(rng):
    """Two categories, and a number whose modes depend on both at once."""
    a, b = rng.integers(2, size=(2, N))
    return a, b, np.where(a == b, rng.choice([-3, 3], N), 1) + rng.normal(0, 0.6, N)


@functools.cache
def listed(case):
    """A chain, all its rows, and their masses."""
    if case == "mixed":
        return mixed()
    a, b, z = two_modes(rng := np.random.default_rng(0))
    if case == "twins":
        first = rng.integers(60, size=N)
        second = np.where(rng.random(N) < 0.3 + 0.4 * a, first, rng.integers(50, size=N))
        columns = [category(2), *(Column("integer", bounds=(0, top)) for top in (59, 49))]
        chain = tilted(chain_of(columns, [a, blanked(first, 0.1, rng), np.where(second < 50, second, first - 30)]))
        assert len(chain.links[2].model.twins)
        rows = grid(range(2), [*range(60), np.nan], range(50))
        return chain, rows, np.exp(chain.logpdf(rows))
    column, cells, values = {
        "counts": (Column("integer"), rng.poisson(np.exp(z / 2 + 2)), np.arange(-50, 1500)),
        "steps": (Column("integer", step=5, origin=2), 2 + 5 * np.rint(8 * z), 2 + 5 * np.arange(-300, 300)),
        "decimals": (Column("real", decimals=1), z.round(1), np.arange(-300, 300) / 10),
        "atoms": (Column("integer", atoms=(-99, 8)), np.where(z < -3, -99, np.rint(8 * z)), np.arange(-300, 300)),
        "bounds": (Column("integer", bounds=(-25, 28)), np.rint(8 * z).clip(-25, 28), np.arange(-25, 29)),
        "levels": (category(40), np.rint(4 * z + 20).clip(0, 39), np.arange(40)),
    }[case]
    chain = chain_of([category(2), category(2), column], [a, b, blanked(cells, 0.05 + 0.2 * a, rng)])
    chain, rows = chain if column.levels else tilted(chain), grid(range(2), range(2), [*values, np.nan])
    widths = np.where(np.isnan(rows[:, 2]), 1, 0.1 if column.decimals else 1)
    return chain, rows, np.exp(chain.logpdf(rows)) * widths


each_case = pytest.mark.parametrize(
    "case", ["mixed", "counts", "steps", "decimals", "atoms", "bounds", "levels", "twins"]
)


@each_case
def test_the_masses_of_all_rows_sum_to_one(case):
    chain, _, masses = listed(case)
    assert sum(model.n_trees for model in chain.links)
    assert_allclose(masses.sum(), 1, atol=1e-6)


@each_case
def test_draws_follow_the_scores(case):
    chain, rows, masses = listed(case)
    assert_follow(chain.draw(20_000, np.random.default_rng(1)), rows, masses)


@pytest.mark.parametrize("atoms", [(), (1.0,)], ids=str)
def test_a_continuous_column_integrates_to_one_and_its_draws_follow_that(atoms):
    a, b, z = two_modes(rng := np.random.default_rng(0))
    z = np.where(rng.random(N) < 0.2 * len(atoms), 1, z)
    chain = tilted(chain_of([category(2), category(2), Column("real", atoms=atoms)], [a, b, z]))
    assert len(chain.links[2].model.numbers.trees.sizes)
    edges = np.linspace(-12, 12, 12_001)
    rows = grid(range(2), range(2), [*(edges[1:] + edges[:-1]) / 2, *atoms])
    masses = np.exp(chain.logpdf(rows)).reshape(4, -1) * np.r_[np.diff(edges), np.ones(len(atoms))]
    assert_allclose(masses.sum(), 1, atol=3e-3)
    drawn = chain.draw(20_000, rng)
    drawn, smooth = drawn[(drawn[:, :2] == 0).all(axis=1) & (drawn[:, 2] != 1), 2], masses[0, : len(edges) - 1]
    assert stats.kstest(drawn, lambda x: np.interp(x, edges[1:], smooth.cumsum() / smooth.sum())).pvalue > 1e-4


def test_a_synthesizer_s_calibrated_chain_sums_to_one_and_draws_by_its_scores():
    a, b, z = two_modes(rng := np.random.default_rng(0))
    table = pd.DataFrame({"n": np.rint(5 * z).astype(int), "a": a == 1, "b": blanked(b, 0.1, rng)})
    chain = mf.Synthesizer(random_state=0).fit(table).model_.chain
    rows = grid(range(-200, 200), range(2), [0, 1, np.nan])
    assert_allclose((masses := np.exp(chain.logpdf(rows))).sum(), 1, atol=1e-6)
    assert_follow(chain.draw(20_000, rng), rows, masses)

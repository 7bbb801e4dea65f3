"""The model of one column, given others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from chain.small import blanked, category, chain_of, grid
from mixframe.chain.column import fit_column
from mixframe.chain.trees import Evidence
from mixframe.schema.schema import Column

REAL = Column("real")


def last_scores(chain, cells):
    known = chain.known(np.array(cells, float))
    return chain.links[-1].model.logpdf(known, known.cells[-1])


def regression(n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return np.array([x, 2 * x + noise])


def test_a_linear_relation_scores_nearly_as_the_truth_does():
    chain, (x, y) = chain_of([REAL, REAL], regression(1500)), regression(3000, seed=1)
    assert -0.15 < np.mean(last_scores(chain, [x, y]) - stats.norm.logpdf(y, 2 * x)) < 0.01


@pytest.mark.parametrize("column", [category(2), Column("integer"), REAL], ids=lambda column: column.type)
def test_weights_count_as_repeated_rows_do(column):
    x, y = regression(1500)
    counts = np.where(y > 2 * x, 5, 1)
    cells = np.array([x, {"category": y > 0, "integer": np.rint(9 * y), "real": y}[column.type]])
    fits = (cells, 1.0 * counts), (cells.repeat(counts, axis=1), None), (cells, None)
    weighted, repeated, plain = (chain_of([REAL, column], *fit, trees=False) for fit in fits)
    means = [each.draw(8000, np.random.default_rng(0))[:, 1].mean() for each in (weighted, repeated, plain)]
    assert abs(means[0] - means[1]) < 0.25 * abs(means[2] - means[1])
    scores = [np.average(last_scores(each, cells), weights=counts) for each in (weighted, repeated, plain)]
    assert scores[0] > scores[2]


def test_a_missing_input_says_what_it_said_in_the_table():
    rng, (x, y) = np.random.default_rng(1), regression(1500)
    x = blanked(x, 0.3, rng)
    chain = chain_of([REAL, REAL], [x, np.where(np.isnan(x), rng.normal(6, 0.5, 1500), y)])
    known = chain.known(np.repeat([[np.nan, 0], [0, 0]], 2000, axis=1))
    drawn = chain.links[1].model.draw(known, rng.random((2, 4000))).reshape(2, -1)
    assert_allclose([np.median(drawn, axis=1), stats.iqr(drawn, axis=1) / 1.35], [[6, 0], [0.5, 1]], atol=0.3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1, -1e6), (-3, 0)])
def test_other_units_change_a_density_by_the_jacobian(scale, shift):
    cells, fresh = regression(600), regression(600, seed=1)
    plain = chain_of([REAL, REAL], cells, trees=False).logpdf(fresh.T)
    moved = chain_of([REAL, REAL], scale * cells + shift, trees=False).logpdf(scale * fresh.T + shift)
    assert np.median(abs(moved + 2 * np.log(abs(scale)) - plain)) < (0.01 if scale > 0 else 0.2)


@pytest.mark.parametrize("column", [REAL, Column("real", decimals=2), Column("integer")], ids=repr)
@pytest.mark.parametrize("kind", ["spread", "tiny", "constant", "few", "outlier", "copy", "missing"])
def test_every_row_has_a_finite_score(column, kind):
    x, y = np.rint(20 * regression(300))
    y = {
        "spread": y,
        "tiny": y * 1e-12 if column is REAL else y,
        "constant": 0 * y + 4,
        "few": np.sign(y),
        "outlier": np.r_[1e12, y[1:]],
        "copy": x,
        "missing": np.r_[y[:2], np.nan * y[2:]],
    }[kind]
    chain, odd = chain_of([column, column], [x, y], trees=False), [np.nan, 0, 0.123, 4, -1e15, 1e300, -1e300]
    assert np.isfinite(chain.logpdf(np.vstack([grid(odd, odd), chain.draw(200, np.random.default_rng(0))]))).all()


def test_only_cells_beyond_the_bounds_are_impossible():
    x, y = regression(400)
    chain = chain_of([REAL, Column("real", bounds=(-1, 3))], [x, 1 + 2 * np.tanh(y / 3)], trees=False)
    rows = grid([np.nan, -50, 0, 50], [-1.001, -1, 0, 3, 3.001])
    scores, is_within = chain.logpdf(rows), abs(rows[:, 1] - 1) <= 2
    assert np.isfinite(scores[is_within]).all()
    assert (scores[~is_within] == -np.inf).all()
    assert (abs(chain.draw(5000, np.random.default_rng(0))[:, 1] - 1) <= 2).all()


def test_a_plain_model_of_a_heaped_number_keeps_its_heap_and_its_slope():
    x, y = regression(3000)
    y = np.where(abs(y) < 1.2, 0, np.rint(2 * y))
    chain = chain_of([REAL, Column("integer")], [x, y], trees=False)
    known, evidence = chain.known(np.array([x, y])), Evidence(np.ones(len(x)), np.zeros(len(x), bool))
    model = fit_column(Column("integer"), y, np.array([0]), known, evidence, is_plain=True)
    drawn = model.draw(known.repeated(10), np.random.default_rng(0).random((2, 10 * len(x))))
    assert_allclose(
        [(drawn == 0).mean(), np.polyfit(np.tile(x, 10), drawn, 1)[0]],
        [(y == 0).mean(), np.polyfit(x, y, 1)[0]],
        rtol=0.025,
    )

"""The default `Imputer` on odd tables and rows."""

import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mixframe as mf

N = 300


def imputer(**settings):
    return mf.Imputer(**{"random_state": 0, "n_jobs": 1} | settings)


def complete(n=N, seed=0):
    x, first, second = np.random.default_rng(seed).normal(size=(3, n))
    return pd.DataFrame({"x": x, "y": 2 * x + first, "group": np.where(x + second > 0, "high", "low")})


def with_gaps(table):
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.2)


@pytest.fixture(params=["means", "draws", "multiple"])
def fill(request):
    """Each way to complete a table."""

    def filled(table, sample_weight=None, **settings):
        if request.param == "multiple":
            return imputer(**settings).multiple(table, 2, sample_weight)[1]
        return imputer(draw=request.param == "draws", **settings).fit_transform(table, sample_weight=sample_weight)

    return filled


def test_no_fill_passes_a_declared_bound(fill):
    table = complete().assign(share=lambda t: (0.5 + 0.3 * t.x + 0.02 * t.y**2).where(lambda s: s.between(0, 1)))
    assert table.share.isna().sum() > 20
    assert fill(table, bounds={"share": (0, 1)}, inapplicable="fill").share.between(0, 1).all()


def test_no_fill_passes_a_top_score(fill):
    table = complete().assign(score=lambda t: (85 + 8 * t.y).round().clip(upper=100))
    table.loc[table.y > 2.5, "score"] = np.nan
    assert fill(table, inapplicable="fill").score.max() == 100


def test_amounts_are_not_negative_and_nothing_lies_between_a_code_and_the_numbers(fill):
    table = complete()
    table["amount"] = np.exp(table.y).round(2).where(table.x > 0, 0)
    table["score"] = np.random.default_rng(2).normal(50 + 5 * table.x, 5).round(1)
    table.loc[table.y > 1, "score"] = -999
    filled = fill(with_gaps(table))
    assert filled.amount.min() == 0
    assert ((filled.score == -999) | filled.score.between(10, 90)).all()


def test_constant_and_nearly_empty_columns_are_filled(fill):
    table = with_gaps(complete(60).assign(constant=3.0)).assign(lone=np.r_[7.5, [np.nan] * 59])
    filled = fill(table)
    assert filled.notna().all(axis=None)
    assert (filled.constant == 3).all()


def test_a_table_with_two_distinct_rows_is_filled(fill):
    assert set(fill(with_gaps(complete()[["group"]])).group) == {"high", "low"}


def test_rows_of_no_weight_and_a_wild_cell_do_not_sway_the_fills(fill):
    table = complete()
    given, is_counted = with_gaps(table), np.arange(N) >= 60
    given.loc[~is_counted, "y"] += 100
    given.loc[60, ["x", "y"]] = 1e9, 1
    errors = (fill(given, 1.0 * is_counted).y - table.y)[is_counted & given.y.isna() & given.x.notna()]
    assert np.sqrt(np.mean(errors**2)) < 0.9 * table.y.std()


def test_the_number_of_threads_changes_no_bit(fill):
    table = with_gaps(complete())
    pd.testing.assert_frame_equal(fill(table), fill(table, n_jobs=2), check_exact=True)


@pytest.mark.parametrize("draw", [False, True])
def test_fresh_rows_are_filled_where_the_fitted_ones_were_complete(draw):
    fitted, fresh = imputer(draw=draw).fit(complete()), complete(seed=1)
    errors = fitted.transform(fresh.assign(y=np.nan)).y - 2 * fresh.x
    assert errors.std() == pytest.approx(1 if draw else 0, abs=0.35)
    odd = fitted.transform(pd.DataFrame({"x": [np.nan, 1.0], "y": np.nan, "group": [None, "unseen"]}))
    assert odd.notna().all(axis=None)
    assert odd.group[1] == "unseen"


def test_a_row_is_filled_alike_alone_and_among_others():
    table = with_gaps(complete())
    fitted, row = imputer().fit(table), [table.y.isna().idxmax()]
    pd.testing.assert_frame_equal(fitted.transform(table.loc[row]), fitted.transform(table).loc[row])


@pytest.mark.parametrize("draw", [False, True])
def test_a_pickle_fills_alike_and_holds_no_number_of_the_table(draw):
    table = with_gaps(complete())
    saved = pickle.dumps(fitted := imputer(draw=draw).fit(table))
    assert not [cell for cell in table[["x", "y"]].to_numpy().ravel() if cell == cell and holds(saved, cell)]
    pd.testing.assert_frame_equal(pickle.loads(saved).transform(table), fitted.transform(table))


def holds(saved, number):
    """In an array, or as a Python float, which a pickle has in the other byte order."""
    return number.tobytes() in saved or number.tobytes()[::-1] in saved


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_the_models_that_were_still_waiting():
    fitted, fresh = imputer(n_jobs=2).fit(complete()), with_gaps(complete(seed=1))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(fitted.transform(fresh)), daemon=True).start()
    pd.testing.assert_frame_equal(results.get(timeout=60), fitted.transform(fresh), check_exact=True)


def test_a_dask_table_is_fitted():
    table = complete()
    fitted = imputer().fit(pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2))
    assert (fitted.transform(table.assign(y=np.nan)).y - 2 * table.x).std() < 0.35


def test_a_failed_fit_leaves_the_earlier_one_and_a_clone_repeats_it():
    table = with_gaps(complete(60))
    fitted = imputer().fit(table)
    expected = clone(fitted).fit_transform(table)
    with pytest.raises(ValueError, match="no column"):
        fitted.set_params(rules="x <= absent").fit(complete(60, seed=1))
    pd.testing.assert_frame_equal(fitted.transform(table), expected)


def test_a_given_estimator_gives_the_fills():
    table = complete()[["x", "y"]].assign(y=lambda t: t.y + t.x**2)
    filled = imputer(estimator=mf.GaussianMixture(1)).fit(table).transform(table.assign(y=np.nan))
    np.testing.assert_allclose(filled.y, np.polyval(np.polyfit(table.x, table.y, 1), table.x), atol=0.05)


@pytest.mark.parametrize("estimator", [None, mf.Mixture(n_components=1)])
def test_each_remark_on_the_table_is_made_once(fill, estimator):
    table = with_gaps(complete(120)).assign(id=np.arange(120))
    table.loc[:20, "group"] = "High"
    with pytest.warns(UserWarning, match="Left out|Levels that differ") as caught:
        fill(table, estimator=estimator)
    assert len(caught) == 2

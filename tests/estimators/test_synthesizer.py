"""The tables that a `Synthesizer` takes, and its habits as an estimator."""

import os
import pickle
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import mixframe as mf
from support import python

N = 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=N)
GROUP = RNG.choice(["a", "b"], N)
TABLE = pd.DataFrame({"x": X, "group": GROUP, "y": 2 * X + 3 * (GROUP == "b") + RNG.normal(size=N)})
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 300, N), "D")


def fitted(table, weights=None, **settings):
    return mf.Synthesizer(**{"random_state": 0, "n_jobs": 1} | settings).fit(table, sample_weight=weights)


def coefficients(table):
    return np.linalg.lstsq(np.c_[np.ones(len(table)), table.x, table.group == "b"], table.y, rcond=None)[0]


def test_a_copy_gives_the_tables_regression():
    synthesizer = fitted(TABLE)
    assert synthesizer.sample().shape == TABLE.shape
    assert coefficients(synthesizer.sample(5000)) == pytest.approx(coefficients(TABLE), abs=0.3)


def test_scores_are_near_the_true_density():
    truth = np.log(0.5) - np.log(2 * np.pi) - (X**2 + (TABLE.y - 2 * X - 3 * (GROUP == "b")) ** 2) / 2
    assert fitted(TABLE).score(TABLE) == pytest.approx(truth.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("holder", "kind"),
    [
        (lambda table: table.to_dict("list"), dict),
        (pl.from_pandas, pl.DataFrame),
        (pa.table, pa.Table),
        (lambda table: dd.from_pandas(table, 3), pd.DataFrame),
        (lambda table: table.to_numpy(), np.ndarray),
    ],
)
def test_every_container_gives_the_same_copy_in_its_own_kind(holder, kind):
    copy, expected = fitted(holder(TABLE)).sample(), fitted(TABLE).sample()
    assert isinstance(copy, kind)
    for j, name in enumerate(TABLE):
        assert_array_equal(copy[:, j] if kind is np.ndarray else np.asarray(copy[name]), expected[name])


def test_a_dask_array_gives_an_array():
    cells = TABLE[["x", "y"]].to_numpy()
    assert_array_equal(fitted(da.from_array(cells, (70, 2))).sample(), fitted(cells).sample())


def test_pandas_dtypes_and_missing_shares_are_kept():
    columns = {
        "nullable": pd.array(np.arange(N) % 40, "Int16"),
        "flag": pd.array(X > 0, "boolean"),
        "single": X.astype("float32"),
        "scale": pd.cut(X, [-9, -0.5, 0.5, 9]),
        "level": pd.Categorical(GROUP),
        "zoned": DAYS.tz_localize("Europe/Paris"),
        "span": DAYS - DAYS.min(),
    }
    table = pd.DataFrame(columns).mask(np.random.default_rng(1).random((N, len(columns))) < 0.25)
    synthesizer = fitted(table)
    copy = synthesizer.sample(3000)
    assert copy.dtypes.to_dict() == table.dtypes.to_dict()
    assert copy.isna().mean().tolist() == pytest.approx(table.isna().mean().tolist(), abs=0.05)
    assert synthesizer.sample(holes=False).notna().all(axis=None)


def test_empty_columns_stay_empty_in_their_own_dtypes():
    dtypes = ["float32", "Int8", "boolean", "string", "datetime64[us]", "datetime64[ns, UTC]", "timedelta64[s]"]
    table = pd.DataFrame({"x": X} | {dtype: pd.Series([None] * N, dtype=dtype) for dtype in dtypes})
    assert_frame_equal(fitted(table).sample(holes=False)[dtypes], table[dtypes])


def test_arrow_types_are_kept():
    cents = [Decimal(i) / 100 for i in range(N)]
    table = pa.table({"level": pa.array(GROUP).dictionary_encode(), "cents": cents, "day": DAYS.date, "no": [None] * N})
    assert fitted(table).sample().schema == table.schema


def test_constant_and_copied_columns_stay_so():
    whole = np.arange(N) * 7 % 150
    copy = fitted(pd.DataFrame({"whole": whole, "twin": whole, "rate": 2.5, "site": "here"})).sample(500)
    assert (copy.whole == copy.twin).mean() > 0.95
    assert set(zip(copy.rate, copy.site, strict=True)) == {(2.5, "here")}


def test_empty_rows_keep_their_share():
    copy = fitted(TABLE.reindex(range(2 * N))).sample(2000)
    assert copy.isna().all(axis=1).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("shape", [(3, 1), (3, 2), (N, 1), (8, 20)])
def test_small_and_wide_tables_fit(shape):
    synthesizer = fitted(cells := np.random.default_rng(0).normal(size=shape))
    copy = synthesizer.sample()
    assert copy.shape == shape
    assert np.isfinite(synthesizer.score_samples(np.r_[cells, copy])).all()


def test_counts_equal_repeated_rows():
    table, counts = pd.DataFrame({"sex": list("ffmm"), "vote": list("ynyn")}), [30, 10, 5, 55]
    repeated = fitted(table.loc[table.index.repeat(counts)]).sample(2000)
    assert_frame_equal(fitted(table, counts, weighting="counts").sample(2000), repeated)
    assert (repeated.vote == "y").mean() == pytest.approx(0.35, abs=0.05)


def test_relative_weights_shift_the_copy():
    w = np.where(GROUP == "a", 4.5, 0.5)
    assert (fitted(TABLE, w).sample(3000).group == "a").mean() == pytest.approx(w @ (GROUP == "a") / w.sum(), abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_keeps_the_share_of_very_heavy_rows(seed):
    levels, w = np.r_[np.tile(["a", "b"], 2000), ["heavy"] * 3], np.r_[np.full(4000, 1.5), [2000] * 3]
    copy = fitted(pd.DataFrame({"c": levels}), w, max_rows=200, random_state=seed).sample(2000)
    assert (copy.c == "heavy").mean() == pytest.approx(0.5, abs=0.05)


def test_rows_of_no_weight_take_no_room_in_the_sample():
    padded, w = pd.concat([TABLE] * 10), np.arange(10 * N) < N
    assert_frame_equal(fitted(padded, w, max_rows=N).sample(50), fitted(TABLE).sample(50))


def test_a_sample_comes_from_all_over_a_sorted_table():
    synthesizer = fitted(np.linspace(0, 1, 20_000)[:, None], max_rows=300)
    assert synthesizer.n_rows_ == 20_000
    assert np.quantile(synthesizer.sample(), [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.05)


def test_nothing_is_drawn_outside_the_bounds():
    table = pd.DataFrame({"share": np.linspace(-0.999, 0.999, N), "count": np.arange(N) // 2 - 50, "day": DAYS})
    bounds = {"share": (-1, 1), "count": (-50, 49), "day": (DAYS.min(), DAYS.max())}
    synthesizer = fitted(table, bounds=bounds)
    copy = synthesizer.sample(5000)
    assert all(copy[name].between(*pair).all() for name, pair in bounds.items())
    assert synthesizer.score_samples(table[:1].assign(share=1.5)) == -np.inf


def test_types_override_what_is_inferred():
    table = pd.DataFrame({"code": np.arange(N) % 20 * 7 % 101})
    assert set(fitted(table, types={"code": "category"}).sample(2000).code) == set(table.code)
    assert fitted(table, types={"code": "real"}).model_.schema["code"].type == "real"


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (TABLE[:2], {}, "at least 3 different rows"),
        (TABLE[:0], {}, "0 sample"),
        (X, {}, "2D array"),
        (TABLE.assign(y=np.inf), {}, r"infinite value .* row 0, column 2 \('y'\)"),
        (pd.DataFrame({"id": range(N)}), {}, "Every column of X is left out: 'id'"),
        (TABLE, {"bounds": {"x": (0, None)}}, r"\('x'\), outside its bounds"),
        (TABLE, {"types": {"x": "keys"}}, r"types\['x'\] must be one of .*'key'"),
        (TABLE, {"types": {"z": "key"}}, "types has the column 'z'"),
        (TABLE, {"max_rows": 2}, "max_rows"),
        (TABLE, {"time_budget": -1}, "time_budget"),
        (TABLE, {"weighting": "both"}, "weighting"),
        (TABLE, {"verbose": "yes"}, "verbose"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_earlier_fit(table, settings, message):
    synthesizer = fitted(TABLE[["x"]])
    twin = pickle.loads(pickle.dumps(synthesizer))
    with pytest.raises(ValueError, match=message):
        synthesizer.set_params(**settings).fit(table)
    assert_frame_equal(synthesizer.sample(), twin.sample())


@pytest.mark.filterwarnings("ignore:Pooled in the copy")
def test_given_keys_and_rare_levels_are_refused_with_a_remedy():
    table = TABLE.assign(id=range(N), group=[*"uvw", *GROUP[3:]])
    synthesizer = fitted(table)
    with pytest.raises(ValueError, match=r"'id', which the model leaves out .* Drop it"):
        synthesizer.sample(given=table[["id", "x"]])
    with pytest.raises(ValueError, match=r"For a rare level, give '\(other\)'"):
        synthesizer.sample(given={"group": "u"})


def test_an_unfitted_one_says_so():
    with pytest.raises(NotFittedError):
        mf.Synthesizer().sample()


@pytest.mark.parametrize("question", ["marginal", "condition", "impute", "cdf", "p_values", "level_probabilities"])
def test_a_question_that_a_chain_cannot_answer_points_to_density(question):
    assert hasattr(mf.Model, question)
    with pytest.raises(ValueError, match=f"For `{question}`, fit a mixframe.Density"):
        getattr(fitted(TABLE[["x"]]).model_, question)(TABLE)


def test_clones_pickles_and_files_draw_the_same_rows(tmp_path):
    synthesizer = fitted(TABLE, bounds={"x": (-9, 9)}, max_rows=150)
    twins = clone(synthesizer).fit(TABLE), pickle.loads(pickle.dumps(synthesizer))
    first = synthesizer.sample()
    for twin in twins:
        assert twin.get_params() == synthesizer.get_params()
        assert_frame_equal(twin.sample(), first)
    assert not synthesizer.sample().x.isin(first.x).any()
    synthesizer.model_.save(tmp_path / "model.npz")
    assert_frame_equal(mf.load(tmp_path / "model.npz").sample(50, 1), synthesizer.model_.sample(50, 1))


def test_a_spent_time_budget_grows_no_trees():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 600))
    cells = np.c_[a, b, np.sign(a * b) + 0.1 * rng.normal(size=600)]
    assert fitted(cells, time_budget=0).score(cells) < fitted(cells).score(cells) - 0.2


@pytest.mark.parametrize("verbose", [True, False, None])
def test_progress_is_shown_when_asked_for(capsys, verbose):
    fitted(TABLE, verbose=verbose)
    assert ("3/3" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_and_forks_change_no_bit():
    result = python("""
        import multiprocessing, threading, numpy as np, mixframe as mf
        X = np.random.default_rng(0).normal(size=(1500, 3))
        X[:, 2] += abs(X[:, 0])
        def copy(n_jobs):
            return mf.Synthesizer(random_state=0, n_jobs=n_jobs).fit(X).sample(40_000).tobytes()
        serial = copy(1)
        assert copy(2) == serial and any(thread.name.startswith("mixframe_") for thread in threading.enumerate())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(copy, (2,)).get(60) == serial
    """)
    assert result.returncode == 0, result.stderr

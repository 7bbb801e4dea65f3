"""What a `Synthesizer` withholds, and the keys that it makes afresh."""

import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mixframe as mf

pytestmark = pytest.mark.filterwarnings("ignore:Pooled in the copy", "ignore:Replaced by fresh keys")

N = 120
X = np.random.default_rng(0).normal(size=N)
LEVELS = ["a"] * 60 + ["b"] * 48 + [f"secret {i // 2}" for i in range(12)]
NAMES = [f"secret {i}" for i in range(N)]
OUTLIER = 98765.4321


def frame(**columns):
    return pd.DataFrame({"x": X, **columns})


def fitted(table, weights=None, **settings):
    return mf.Synthesizer(random_state=0, n_jobs=1, **settings).fit(table, sample_weight=weights)


@pytest.fixture
def handed_over(tmp_path):
    """The bytes of a synthesizer's file, of its pickle and of its draws with their dtypes."""

    def contents(synthesizer):
        synthesizer.model_.save(tmp_path / "model.npz")
        with zipfile.ZipFile(tmp_path / "model.npz") as file:
            members = [file.read(name) for name in file.namelist()]
        return b"".join([*members, pickle.dumps(synthesizer), pickle.dumps(synthesizer.sample(2000))])

    return contents


HOLDERS = {
    "text": lambda values: frame(c=values),
    "bytes": lambda values: frame(c=[value.encode() for value in values]),
    "categorical": lambda values: frame(c=pd.Categorical(values)),
    "ordered": lambda values: frame(c=pd.Categorical(values, ordered=True)),
    "index": lambda values: frame().set_axis(values),
    "enum": lambda values: pl.DataFrame({"x": X, "c": pl.Series(values, dtype=pl.Enum(sorted(set(values))))}),
    "polars": lambda values: pl.DataFrame({"x": X, "c": pl.Series(values, dtype=pl.Categorical)}),
    "dictionary": lambda values: pa.table({"x": X, "c": pa.array(values).dictionary_encode()}),
    "dask": lambda values: dd.from_pandas(frame(c=pd.Categorical(values)), 3),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("values", [LEVELS, NAMES, ["a"] * (N - 1) + ["secret"]], ids=["some", "all", "one"])
def test_rare_text_is_not_stored_or_drawn_and_its_rows_still_score(handed_over, holder, values):
    synthesizer = fitted(table := HOLDERS[holder](values))
    assert b"secret" not in handed_over(synthesizer)
    assert np.isfinite(np.asarray(synthesizer.score_samples(table))).all()


def test_text_that_three_rows_have_is_kept(handed_over):
    assert b"secret" in handed_over(fitted(frame(c=["a"] * (N - 3) + ["secret"] * 3)))


@pytest.mark.parametrize("holder", ["categorical", "ordered", "enum", "dictionary"])
def test_levels_left_over_from_other_rows_are_dropped(handed_over, holder):
    assert b"secret" not in handed_over(fitted(HOLDERS[holder](LEVELS)[:100]))


def test_an_unused_step_of_a_scale_stays_unless_rows_went_unseen(handed_over):
    scale = pd.CategoricalDtype(["low", "mid", "secret", "top"], ordered=True)
    table = pd.DataFrame({"c": pd.Series(["low", "mid", "top"] * 40, dtype=scale)})
    assert fitted(table).sample().c.dtype == scale
    table.loc[7, "c"] = "secret"
    for seed in range(3):  # the weights make the sample's rows as many as the table's
        synthesizer = mf.Synthesizer(max_rows=60, random_state=seed).fit(table, sample_weight=1 + (table.c != "secret"))
        assert b"secret" not in handed_over(synthesizer)


@pytest.mark.parametrize(
    ("copies", "weights", "settings"),
    [
        (4, None, {}),
        (4, None, {"max_rows": 400}),
        (1, None, {"max_rows": 60}),
        (1, np.full(N, 5), {}),
        (1, np.linspace(1.5, 300, N), {}),
        (1, 1 + np.arange(N) % 9, {"weighting": "survey"}),
        (1, np.arange(N) < 108, {}),
    ],
    ids=["stacked", "stacked and sampled", "sampled", "equal", "relative", "survey", "zero"],
)
def test_copies_weights_and_sampling_make_no_rare_level_common(handed_over, copies, weights, settings):
    table = pd.concat([frame(c=LEVELS)] * copies)
    assert b"secret" not in handed_over(fitted(table, weights, **settings))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "others", [X, np.zeros(N), np.arange(N) % 3, np.full(N, np.nan)], ids=["real", "zeros", "levels", "missing"]
)
def test_an_outlier_is_not_stored_and_no_draws_gather_there(handed_over, others, count):
    synthesizer = fitted(frame(v=np.r_[others[count:], [OUTLIER] * count]))
    contents = handed_over(synthesizer)
    assert not any(
        form in contents for form in (b"98765", *(np.array(OUTLIER, t).tobytes() for t in ("<d", ">d", "f")))
    )
    assert not (synthesizer.sample(5000).v > OUTLIER / 10).any()


def test_no_draws_gather_at_a_stray_date():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.r_[np.arange(N - 1) // 2, -20_000], "D")
    assert fitted(frame(day=days)).sample(5000).day.min() > pd.Timestamp("2019-01-01")


@pytest.mark.parametrize("n", [3, 4, 7, N])
def test_no_number_of_a_single_row_is_stored_or_drawn(handed_over, n):
    contents = handed_over(fitted(frame()[:n]))
    assert not any(np.array(x, t).tobytes() in contents for x in X[:n] for t in ("<d", ">d"))


def test_a_tiny_scale_with_no_common_step_is_still_numbers():
    drawn = fitted(pd.DataFrame({"x": X[:6], "stars": [1, 1, 2, 2, 3, 3]})).sample(200).stars
    assert drawn.dtype == np.int64
    assert 1 < drawn.mean() < 3


def test_rare_levels_keep_their_share():
    copy = fitted(frame(c=LEVELS, code=pd.Categorical(np.r_[[1] * 108, 500 + np.arange(12)]))).sample(4000)
    assert (copy.c == "(other)").mean() == pytest.approx(0.1, abs=0.03)
    assert (copy.code == -1).mean() == pytest.approx(0.1, abs=0.03)


def test_rare_levels_that_can_have_no_pool_join_their_neighbours():
    months = pd.period_range("2020-01", periods=12, freq="M").repeat([20, 10, 20, 20, 20, 20, 1, 2, 2, 2, 2, 1])
    shares = fitted(pd.DataFrame({"month": months})).sample(4000).month.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, np.array([20, 10, 20, 20, 20, 30]) / N, atol=0.03)


def test_a_rare_level_scores_as_its_pool():
    scores = fitted(frame(c=LEVELS)).score_samples({"x": [0.0] * 3, "c": ["(other)", "secret 0", "new"]})
    assert scores[0] == scores[1] == scores[2]


def test_another_models_schema_gives_nothing_away(handed_over):
    table = frame(c=LEVELS)
    for model in (mf.Mixture(n_components=1, family="auto").fit(table).model_, fitted(table).model_):
        synthesizer = fitted(table, types=model.schema).set_params(types=None)
        assert b"secret" not in handed_over(synthesizer)
        assert (synthesizer.sample(4000).c == "(other)").mean() == pytest.approx(0.1, abs=0.03)


def test_one_warning_says_what_was_withheld_and_what_that_is_not():
    table = frame(id=range(N), c=LEVELS, v=[1.5] + [np.nan] * (N - 1), job=["clerk"] * 20 + NAMES[20:], none=np.nan)
    with pytest.warns(UserWarning, match="not differential privacy") as caught:
        fitted(table).sample()
    (warning,) = caught
    assert warning.filename == __file__
    assert str(warning.message).startswith(
        "Pooled in the copy: 'c' (6 rare levels as '(other)'), 'v' (1 cell left missing). Replaced by fresh keys: "
        "'id', 'job'. To keep the common values of 'job', give it the type \"category\"."
    )


def test_the_warning_counts_unnamed_columns_as_the_table_does():
    with pytest.warns(UserWarning, match="Pooled in the copy: column 2 .* fresh keys: column 0"):
        fitted(np.array([NAMES, X, LEVELS], object).T)


@pytest.mark.filterwarnings("error")
def test_nothing_is_said_if_nothing_is_withheld():
    fitted(frame(c=["a", "b"] * 60, large=1e9 + 1e8 * X + np.arange(N)))


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [
        (np.arange(N), "int64"),
        (np.arange(N, dtype="int8"), "int64"),
        (pd.array(np.arange(N), "UInt8"), "Int64"),
        (np.arange(N) + 10**18, "int64"),
        (pd.array(NAMES, "string"), "string"),
        (pd.array([str(1000 + i) for i in range(N)], "string"), "string"),
        (pd.array([f"synthetic-{i}" for i in range(N)], "string"), "string"),
    ],
)
def test_keys_are_fresh_and_unique_over_calls(keys, dtype):
    synthesizer = fitted(table := frame(id=keys, c=["a", "b"] * 60))
    parts = [synthesizer.sample(300), synthesizer.sample(given={"c": ["a", "b"]}), synthesizer.sample(1)]
    copy = pd.concat([*parts, pickle.loads(pickle.dumps(synthesizer)).sample()])
    assert list(copy) == list(table)
    assert copy.id.dtype == dtype
    assert copy.id.is_unique
    assert not copy.id.isin(table.id).any()


def test_keys_are_unique_over_threads():
    synthesizer = fitted(frame(id=range(N)))
    with ThreadPoolExecutor(3) as pool:
        assert pd.concat(pool.map(synthesizer.sample, [5000] * 6)).id.is_unique


@pytest.mark.parametrize(
    "holder", [lambda table: table, lambda table: dd.from_pandas(table, 4)], ids=["pandas", "dask"]
)
def test_keys_repeat_and_are_missing_as_the_tables_are(holder):
    table = frame(id=range(N), customer_id=[f"c{i % 30}" if i < 90 else None for i in range(N)], shop=np.arange(N) % 12)
    synthesizer = fitted(holder(table), types={"shop": "key"})
    copy = synthesizer.sample(3000, holes=False)
    assert copy[["id", "customer_id", "shop"]].nunique().tolist() == pytest.approx([3000, 1000, 300], abs=1)
    assert synthesizer.sample(3000).customer_id.isna().mean() == pytest.approx(0.25, abs=0.03)


def test_an_ignored_column_gets_no_keys():
    assert list(fitted(frame(name=NAMES), types={"name": "ignore"}).sample()) == ["x"]

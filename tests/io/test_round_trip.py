"""Tables of every library are read with no value changed, and answers come back in their own types."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_array_equal

import mixframe as mf
from mixframe.data.remote import as_rows
from mixframe.io.reading import read_cells
from mixframe.io.writing import write_table
from mixframe.schema.schema import TYPES

K = np.arange(60) % 20
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(K * 17, "D")
FRAME = pd.DataFrame(
    {
        "real": (K / 10).astype("f4"),
        "small": K.astype("u1"),
        "nullable": pd.array(K * 3, "Int32"),
        "flag": K > 5,
        "text": np.array(["b", "a", "c"])[K % 3],
        "size": pd.Categorical.from_codes(K % 2, ["small", "large", "unused"], ordered=True),
        "grade": pd.Categorical.from_codes(K % 2, ["y", "x"]),
        "day": DAYS,
        "midnight": DAYS.tz_localize("Europe/Paris"),
        "instant": (DAYS + pd.to_timedelta(K, "s")).tz_localize("UTC").tz_convert("Asia/Tokyo"),
        "span": pd.to_timedelta(K, "min"),
        "date": DAYS.date,
        "time": [dt.time(k, 30) for k in K],
        "price": [Decimal(int(k)) / 4 + Decimal("0.00") for k in K],
        "huge": 2**60 + K % 2,
    }
)
RARE = pd.DataFrame(
    {
        "bin": pd.cut(K / 7, 3),
        "era": pd.cut(DAYS.tz_localize("Europe/Paris"), 3),
        "dated": pd.Categorical(DAYS[K % 3]),
        "interval": pd.arrays.IntervalArray.from_arrays(K % 3, K % 3 + 0.5, "left"),
        "month": DAYS[:10].repeat(len(DAYS) // 10).to_period("M"),
        "bytes": np.array([b"a", b"\xff", b"\\xff"], dtype=object)[K % 3],
        "sparse": pd.arrays.SparseArray(K / 4, fill_value=0),
        "sparse flag": pd.arrays.SparseArray(K > 5),
        "sparse holes": pd.arrays.SparseArray(K / 4),
    }
)
HOLES = np.arange(60) % 7 == 3
LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas on arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.table(frame).replace_schema_metadata(),
}


def model_of(table, types=None):
    """One wide normal over the cells, whose draws need rounding and clipping."""
    rows = as_rows(table, None, lambda *_: TYPES, types)
    spread = np.diag(np.nanvar(rows.X, axis=0) * 9 + 1)
    return replace(
        mf.Model.build("gaussian", [1], means=[np.nanmean(rows.X, 0)], covariances=[spread]), schema=rows.schema
    )


def dtypes(table):
    return table.dtypes.to_dict() if isinstance(table, pd.DataFrame) else table.schema


@pytest.mark.parametrize("library", LIBRARIES)
def test_cells_and_draws_come_back_in_the_tables_types(library, tmp_path):
    table = LIBRARIES[library](FRAME)
    model_of(table).save(tmp_path / "model")
    model = mf.load(tmp_path / "model")
    assert model.schema == model_of(table).schema
    assert model.schema["midnight"].unit == "datetime64[D]"
    cells = read_cells(model.schema, table)
    assert write_table(model.schema, cells).equals(table)
    assert_array_equal(read_cells(model.schema, FRAME[FRAME.columns[::-1]]), cells)
    assert dtypes(model.sample(200, rng=0)) == dtypes(table)
    assert len(model.sample(0)) == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_imputing_keeps_dtypes_and_observed_cells(library):
    whole = FRAME.astype({"small": "UInt8", "flag": "boolean", "huge": "Int64"})
    model = model_of(whole)
    whole.loc[0, "text"] = "unseen"
    table = LIBRARIES[library](whole.apply(lambda column: column.mask(HOLES)))
    filled = model.impute(table, draw=True, rng=0)
    assert dtypes(filled) == dtypes(table)
    assert not np.isnan(read_cells(model.schema, filled)).any()
    assert filled[:3].equals(table[:3])


def test_other_containers_come_back_as_they_went_in():
    frame = FRAME[["real", "text", "day"]]
    holed = frame.assign(text=frame.text.mask(HOLES), day=frame.day.mask(HOLES))
    for convert in (
        lambda f: {name: f[name].to_numpy() for name in f},
        pd.DataFrame.to_numpy,
        lambda f: f.to_records(index=False),
    ):
        model = model_of(convert(frame))
        filled = model.impute(convert(holed))
        assert type(filled) is type(convert(holed))
        assert_array_equal(read_cells(model.schema, filled)[~HOLES], read_cells(model.schema, frame)[~HOLES])
        assert np.isfinite(read_cells(model.schema, filled)).all()
        assert isinstance(model.sample(3), dict if isinstance(filled, dict) else np.ndarray)
        assert model.logpdf(model.sample(3)).shape == (3,)
    assert model_of({"a": K, "b": K > 3}).sample(2).dtype == np.float64


def test_one_row_may_come_in_any_form():
    frame = FRAME[["real", "text", "day"]]
    model, row = model_of(frame), frame.iloc[4]
    for form in (row, row.to_dict(), row.tolist(), row[::-1]):
        assert model.logpdf(form) == model.logpdf(frame)[4]
    assert model.impute(row.to_dict() | {"text": None})["text"] == "b"
    assert model.impute(row.mask(row.index == "text"))["text"] == "b"
    assert model.impute([0.5, None, None])[1] == "b"
    assert model.impute(frame.assign(text=np.nan, day=None)).notna().all(axis=None)


def test_a_level_matches_whatever_carries_it():
    schema = model_of({"a": [True, False] * 9, "b": ["1", "2+"] * 9, "c": np.float32([0.1, 0.7] * 9)}).schema
    expected = [[1, 0, np.float32(0.1)]]
    for row in ([True, "1", 0.1], [1.0, 1, "0.1"], {"a": ["True"], "b": pd.Categorical(["1"]), "c": [0.1]}):
        assert_array_equal(read_cells(schema, row), expected)
    assert_array_equal(read_cells(schema, [5, "new", None]), [[5, -1, np.nan]])


def test_every_container_keeps_its_holes():
    model = mf.Model.build("gaussian", [1.0], columns=["a"], means=[[0.0]], covariances=[[[1.0]]])
    masked, coded = np.ma.array([1.5, 9.0], mask=[0, 1]), pa.array([1.5, None]).dictionary_encode()
    records = np.ma.array([(1.5,), (9.0,)], [("a", float)], mask=[(0,), (1,)])
    tables = [{"a": masked}, records, pa.table({"a": coded}), {"a": coded}, [1.5, pd.NA], pl.Series([1.5, None])]
    for table in [*tables, pd.Series([1.5, None]), masked, pa.record_batch({"a": [1.5, None]})]:
        assert_array_equal(read_cells(model.schema, table), [[1.5], [np.nan]])
        assert_array_equal(read_cells(model.schema, model.impute(table)), [[1.5], [0]])
    assert isinstance(model.impute(table), pa.RecordBatch)
    assert model.impute(pa.table({"a": [None]})).to_pydict() == {"a": [0]}
    assert mf.GaussianMixture().fit(xarray.DataArray(np.c_[K, K % 3])).n_features_in_ == 2


def test_what_would_change_a_value_is_refused():
    with pytest.raises(ValueError, match=r"2\*\*53"):
        mf.GaussianMixture().fit(2**60 + K[:, None])
    with pytest.raises(ValueError, match="time zone"):
        model_of(FRAME[["midnight"]]).logpdf({"midnight": DAYS})


def test_a_named_family_draws_floats_in_the_fitted_library():
    frame = FRAME[["real", "small"]]
    assert list(mf.Mixture("gaussian", 1).fit(frame).sample(3)[0].dtypes) == ["f4", "f8"]
    assert isinstance(mf.GaussianMixture().fit(frame).sample(3)[0], np.ndarray)


def test_left_out_columns_pass_through_the_imputer():
    frame = FRAME[["text", "real"]].assign(x=np.where(HOLES, np.nan, K**0.5)).set_axis(range(100, 160))
    imputer = mf.Imputer(mf.Mixture("gaussian", 1, types={"text": "ignore"})).fit(frame)
    filled = imputer.transform(frame[["x", "real", "text"]])
    assert filled[~HOLES].equals(frame[~HOLES])
    assert list(imputer.get_feature_names_out()) == list(filled)


def test_ordered_columns_take_and_give_their_own_values():
    model = model_of(FRAME[["real", "day", "text", "size"]])
    days = model.marginal("day")
    assert days.ppf([0.2, 0.8]).dtype == FRAME.day.dtype
    assert days.cdf(days.ppf(0.5)) == pytest.approx(0.5, abs=0.02)
    assert model.marginal("size").cdf("small") < model.marginal("size").cdf("large")
    assert model.condition("real", [1.0]).sample(rng=0)[0, 1] in "abc"
    with pytest.raises(ValueError, match="needs an order"):
        model.marginal("text").cdf("a")


def test_models_combine_if_their_cells_mean_the_same():
    table = FRAME[["small", "text"]]
    assert mf.Model.combine([model_of(table), model_of(pl.from_pandas(table))], [0.5, 0.5]).n_components == 2
    with pytest.raises(ValueError, match="types="):
        mf.Model.combine([model_of(table), model_of(table, {"small": "real"})], [0.5, 0.5])


@pytest.mark.parametrize("name", ["day", "midnight", "span", "date", "time"])
def test_one_date_may_stand_alone_in_a_query(name):
    model, value = model_of(FRAME[["real", name]]), FRAME[name][4]
    law = model.marginal(name)
    assert law.cdf(value) == law.cdf(FRAME[name])[4]
    assert law.logpdf(value) == law.logpdf(FRAME[name])[4]
    assert_array_equal(model.condition(name, value).given, model.condition(name, FRAME[name][4:5]).given)
    assert law.logpdf(pd.NaT) == 0


def test_draws_beyond_a_dtypes_range_stay_on_the_columns_grid():
    table = pd.DataFrame({"time": FRAME.time, "hour": [dt.time(k) for k in K], "fives": (3 + 5 * K).astype("i1")})
    draws = model_of(table).sample(500, rng=0)
    assert {(time.minute, time.second) for time in draws.time} == {(30, 0)}
    assert (draws.time.min(), draws.time.max(), draws.hour.max()) == (dt.time(0, 30), dt.time(23, 30), dt.time(23))
    assert set(draws.fives % 5) == {3}
    assert draws.fives.max() == 123
    late = pd.DataFrame({"time": [dt.time(23, 59, 59, 1000 * k) for k in K]})
    schema = model_of(late).schema
    assert write_table(schema, read_cells(schema, late)).equals(late)


@pytest.mark.parametrize(
    "table", [RARE, pl.from_pandas(RARE[["bytes"]]), pa.table({"a": pa.array([b"ab", b"\xff0"] * 9, pa.binary(2))})]
)
def test_intervals_bytes_and_sparse_columns_come_back(table, tmp_path):
    model_of(table).save(tmp_path / "model")
    model = mf.load(tmp_path / "model")
    assert write_table(model.schema, read_cells(model.schema, table)).equals(table)
    assert dtypes(model.sample(20, rng=0)) == dtypes(table)
    assert len(model.sample(0)) == 0


def test_intervals_bytes_and_sparse_columns_are_imputed():
    whole = RARE.drop(columns="sparse flag")
    filled = model_of(whole).impute(whole.apply(lambda column: column.mask(HOLES)))
    assert dtypes(filled) == dtypes(whole)
    assert filled[~HOLES].equals(whole[~HOLES])
    assert set(filled["bytes"]) == set(whole["bytes"])


@pytest.mark.parametrize(
    ("table", "blank"),
    [
        *((FRAME.join(RARE), pd.DataFrame(hole, range(2), [*FRAME, *RARE])) for hole in (np.nan, pd.NA, pd.NaT)),
        (pl.from_pandas(FRAME), pl.DataFrame({name: [None] for name in FRAME})),
        (LIBRARIES["arrow"](FRAME), pa.table({name: [None] for name in FRAME})),
    ],
)
def test_a_blank_column_is_imputed_in_the_fitted_dtype(table, blank):
    model = model_of(table)
    filled = model.impute(blank)
    assert dtypes(filled) == dtypes(table)
    assert not np.isnan(read_cells(model.schema, filled)).any()
    assert model.logpdf(filled).min() > model.logpdf(table).min()


def test_a_blank_column_keeps_a_dtype_that_was_chosen():
    blank = pd.DataFrame({"real": [None], "small": [None]}).astype({"real": "Float64", "small": "Int16"})
    assert dtypes(model_of(FRAME[["real", "small"]]).impute(blank)) == dtypes(blank)


@pytest.mark.parametrize("name", ["bin", "interval", "month"])
def test_arrows_periods_and_intervals_are_refused_by_name(name):
    table = pa.table(FRAME[["real"]].join(RARE[name]))
    with pytest.raises(ValueError, match=f"periods or intervals in column 1 .'{name}'"):
        model_of(table)
    assert model_of(table, {name: None}).columns == ("real",)


def test_records_and_a_narrower_table_for_the_imputer_are_refused_with_a_remedy():
    frame = FRAME[["text", "real"]]
    with pytest.raises(ValueError, match=r"list of records.*DataFrame"):
        model_of(frame.to_dict("records"))
    imputer = mf.Imputer(mf.Mixture("gaussian", 1, types={"text": None})).set_output(transform="pandas").fit(frame)
    assert imputer.transform(frame).equals(frame)
    with pytest.raises(ValueError, match="leaves out: 'text'"):
        imputer.transform(frame[["real"]])


WORDS = pl.Series(["b", "", None, "a"] * 15)
ARROW = {
    "text views": pa.chunked_array(WORDS),
    "byte views": pa.chunked_array(WORDS.cast(pl.Binary)),
    "a dictionary of views": pa.chunked_array(WORDS.cast(pl.Categorical)),
    "a dictionary for each chunk": pa.chunked_array(
        [pa.array(part.to_list()).dictionary_encode() for part in (WORDS[:3], WORDS[3:])]
    ),
}


@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize("name", ARROW)
def test_arrows_views_and_chunked_dictionaries_are_text(name, in_pandas):
    table = pa.table({"x": K / 7, "word": ARROW[name]})
    table = table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table
    model = model_of(table)
    cells = read_cells(model.schema, table)
    assert sorted(model.schema["word"].levels) == ["", "a", "b"]
    assert_array_equal(cells, read_cells(model.schema, {"x": K / 7, "word": WORDS.to_list()}))
    written = write_table(model.schema, cells, has_missing=True)
    assert pa.table(written)["word"].to_pylist() == ARROW[name].to_pylist()
    assert dtypes(written) == dtypes(model.sample(9)) == dtypes(model.impute(table)) == dtypes(table)


THREE = DAYS[K % 3]
SPANS = pd.to_timedelta(K % 3 * 30, "h")
COMPOSED, DECOMPOSED = ["caf\u00e9", "tea"] * 30, ["cafe\u0301", "tea"] * 30


@pytest.mark.parametrize(
    "containers",
    [
        [pd.Categorical(THREE), THREE, THREE.date, pd.Categorical(THREE.date), THREE.strftime("%Y-%m-%d")],
        [pd.Categorical(THREE.tz_localize("Asia/Tokyo")), THREE.tz_localize("Asia/Tokyo").tz_convert("UTC")],
        [pd.Categorical(SPANS), SPANS],
        [K > 5, pd.array(K > 5, "boolean"), (K > 5).astype(str), pd.Categorical(K > 5)],  # Dask makes text of objects
        [COMPOSED, DECOMPOSED, pd.Categorical(DECOMPOSED)],
    ],
    ids=["dates", "instants", "durations", "booleans", "accents"],
)
def test_a_level_is_known_and_imputed_in_any_container(containers):
    tables = [pd.DataFrame({"x": K / 7, "a": each}) for each in containers]
    for fitted in tables:
        model = model_of(fitted, {"a": "category"})
        for table in tables:
            assert_array_equal(read_cells(model.schema, table), read_cells(model.schema, fitted))
            filled = model.impute(table.assign(a=table.a.mask(HOLES)), draw=True, rng=0)
            assert set(filled.a) == set(table.a)


def test_two_spellings_in_unicode_are_one_level():
    assert len(model_of({"a": COMPOSED + DECOMPOSED}).schema["a"].levels) == 2


def test_a_categorical_of_dates_is_read_and_imputed_for_a_column_of_dates():
    model = model_of(table := FRAME[["day", "span", "midnight", "date", "time"]])
    coded = table.astype("category")
    assert_array_equal(model.logpdf(coded), model.logpdf(table))
    filled = model.impute(coded.apply(lambda column: column.mask(HOLES)))
    assert np.isfinite(model.logpdf(filled)).all()
    assert_array_equal(model.logpdf(filled)[~HOLES], model.logpdf(table)[~HOLES])


@pytest.mark.parametrize("labels", [[2020, 0, 7], [0, 1, 2], ["a", 1, 2.5], [("a", 1), ("a", 2), ("b", 1)]])
def test_labels_that_are_not_names_come_back_in_draws(labels, tmp_path):
    frame = pd.DataFrame(dict(zip(labels, [K / 7, K % 3, K**0.5], strict=True)))
    assert list(mf.Mixture("gaussian", 1).fit(frame).sample(2)[0]) == labels
    model_of(frame, {1: None}).save(tmp_path / "model")
    assert list(mf.load(tmp_path / "model").sample(2)) == labels[::2]

"""Dates that a table holds as whole numbers, such as 20240131."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mixframe as mf
from mixframe.io.writing import write_table
from mixframe.type_inference.inference import infer_schema
from mixframe.type_inference.requests import every_type

RNG = np.random.default_rng(0)
OFFSETS = RNG.integers(0, 400, 300)
DATES = pd.Series(pd.Timestamp("2023-11-01") + pd.to_timedelta(OFFSETS, "D"))
DAYS = DATES.dt.strftime("%Y%m%d").astype("int64").to_numpy()
TABLE = pd.DataFrame({"day": DAYS, "x": OFFSETS + RNG.normal(0, 5, 300)})
GAPS = np.arange(300) % 10 == 0


def parsed(numbers):
    return pd.to_datetime([str(int(number)) for number in numbers], format="%Y%m%d")


def inferred(table, types=None, w=None):
    return infer_schema(table, w, every_type, types)


@pytest.fixture(scope="module")
def model():
    return mf.Mixture(n_components=1, random_state=0).fit(TABLE).model_


@pytest.mark.parametrize(
    "table",
    [
        *(TABLE.astype({"day": kind}) for kind in ("int64", "int32", "Int64", "float64", "str", "int64[pyarrow]")),
        TABLE.assign(day=TABLE.day.mask(GAPS)),
        TABLE.assign(day=TABLE.day.astype("UInt32").mask(GAPS)),
        TABLE.assign(day=list(map(Decimal, DAYS.tolist()))),
        TABLE.assign(day=np.select([GAPS, np.roll(GAPS, 1)], [0, 99991231], DAYS)),
        pl.DataFrame({"day": pl.Series(DAYS, dtype=pl.Int32).scatter([3], None)}),
        pa.table({"day": pa.array(DAYS, mask=GAPS)}),
    ],
)
def test_they_are_dates_and_come_back_as_they_were(table):
    schema, cells = inferred(table)
    assert schema["day"].type == "date"
    assert cells[2, 0] == (DATES[2] - pd.Timestamp(0)).days
    assert write_table(schema, cells, has_missing=True).equals(table)


@pytest.mark.parametrize("table", [TABLE.to_numpy(), {"day": DAYS, "x": TABLE.x.to_numpy()}])
def test_plain_numbers_give_an_array_of_floats(table):
    model = mf.Mixture(n_components=1, random_state=0).fit(table).model_
    draws = model.sample(200, rng=0)
    assert draws.dtype == float
    assert parsed(draws[:, 0]).year.min() > 2020
    filled = model.impute(np.array([[np.nan, 92.0], [20240131, np.nan]]))
    assert filled.dtype == float
    assert filled[1, 0] == 20240131
    assert abs(parsed(filled[:, 0])[0] - pd.Timestamp("2024-02-01")).days < 5


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("serial", 20240101 + np.arange(60)),
        ("order_id", 20240101 + np.arange(25)),
        ("amount", RNG.integers(19_000_000, 21_000_000, 100)),
        ("few", np.array([20240131, 20240301, 0, 99991231] * 9)),
        ("early", DAYS - 9000000),
        ("late", DAYS + 30000000),
        ("leap", np.r_[DAYS, 20230229]),
        ("last", np.r_[np.tile(DAYS, 20), 7]),
        ("fraction", DAYS + 0.5),
        ("single", DAYS[DAYS % 2 == 0].astype(np.float32)),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_other_numbers_are_not_dates(name, numbers):
    schema, _ = inferred({name: numbers, "x": np.sqrt(np.arange(len(numbers)))})
    assert "date" not in [column.type for column in schema]


def test_a_key_to_a_calendar_is_a_date_and_rows_without_weight_have_no_say():
    assert inferred({"date_id": np.r_[15000101, DAYS]}, w=np.r_[0.0, np.ones(300)])[0]["date_id"].type == "date"


def test_types_override_in_both_directions():
    for types in ({"day": "integer"}, {"day": "real"}, {"day": "category"}, "real"):
        assert inferred(TABLE, types)[0]["day"].type != "date"
    assert mf.Mixture("gaussian", 1).fit(TABLE).model_.schema["day"].type == "real"
    old = pd.DataFrame({"day": [16660902.0, 0, 17550111.0]})
    for date in ("date", mf.Column("date")):
        schema, cells = inferred(old, {"day": date})
        assert schema["day"].type == "date"
        assert write_table(schema, cells).equals(old)
    with pytest.raises(ValueError, match=r"'20240230' at row 2.*not a date"):
        inferred({"day": [20240131, 0, 20240230]}, {"day": "date"})


def test_scores_are_those_of_real_dates(model):
    real = TABLE.assign(day=DATES)
    expected = mf.Mixture(n_components=1, random_state=0).fit(real).model_.logpdf(real)
    for table in (TABLE, real, TABLE.astype(float), TABLE.to_numpy()):
        np.testing.assert_allclose(model.logpdf(table), expected)
    with pytest.raises(ValueError, match=r"'20241301' at row 1.*not a date"):
        model.logpdf({"day": [20240131, 20241301], "x": [1.0, 2.0]})


def test_fills_are_written_like_their_neighbours(model):
    expected = model.impute(TABLE.assign(day=DATES.mask(GAPS))).day
    assert expected.dtype == DATES.dtype
    for kind in ("float64", "Int32", "str"):
        day = TABLE.day.astype(kind).mask(GAPS)
        filled = model.impute(TABLE.assign(day=day)).day
        assert filled.dtype == day.dtype
        assert (parsed(filled) == expected).all()


def test_a_saved_model_draws_the_same(model, tmp_path):
    model.save(tmp_path / "model.npz")
    assert mf.load(tmp_path / "model.npz").sample(20, rng=0).equals(model.sample(20, rng=0))


def test_a_copy_keeps_placeholders_and_given_dates():
    table = TABLE.assign(day=np.select([GAPS, np.roll(GAPS, 1)], [0, 99991231], DAYS))
    synthesizer = mf.Synthesizer(random_state=0).fit(table)
    day = synthesizer.sample(1000).day
    assert day.dtype == "int64"
    assert 50 < (day == 0).sum() < 150
    assert 50 < (day == 99991231).sum() < 150
    assert set(parsed(day[~day.isin([0, 99991231])]).year) <= {2023, 2024, 2025}
    for given in (20240229, dt.date(2024, 2, 29)):
        assert (synthesizer.sample(5, given={"day": given}).day == 20240229).all()


def test_partitions_decide_together():
    dd = pytest.importorskip("dask.dataframe")

    def type_of(days):
        table = pd.DataFrame({"day": np.repeat(days, 20), "x": np.sqrt(np.arange(20 * len(days)))})
        return mf.Mixture(n_components=1).fit(dd.from_pandas(table, len(days))).model_.schema["day"].type

    assert type_of([0, 20240131, np.nan, 20240201, 20240305]) == "date"
    assert type_of([20240131, 20240201, 20240305, 17]) != "date"

"""Dates keep their codes, their hour and their zone."""

import datetime as dt
import json
import zoneinfo
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_array_equal

import mixframe as mf
from mixframe.io.reading import read_cells
from mixframe.io.writing import write_table

PARIS = zoneinfo.ZoneInfo("Europe/Paris")
DAYS = pd.date_range("2024-01-01", periods=330, unit="us")


def fitted(column):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(column)), "at": column})
    return table, mf.Mixture(n_components=1, random_state=0).fit(table).model_


@pytest.mark.parametrize(
    ("dates", "code"),
    [
        (DAYS, pd.Timestamp("9999-12-31")),
        (DAYS, pd.Timestamp("0001-01-01")),
        (DAYS, pd.Timestamp(dt.datetime.max)),
        (DAYS.as_unit("ns"), pd.Timestamp("2262-04-11")),
        (DAYS.as_unit("ns"), pd.Timestamp.max),
        (DAYS.as_unit("ns"), pd.Timestamp.min),
        (DAYS.tz_localize("UTC"), pd.Timestamp("9999-12-31 23:59:59", tz="UTC")),
        (DAYS.date, dt.date.max),
        (DAYS.strftime("%Y-%m-%d"), "9999-12-31"),
        (DAYS.strftime("%Y-%m-%d"), "0001-01-01"),
    ],
)
def test_a_code_at_the_end_of_time_is_drawn_and_imputed_as_itself(dates, code):
    table, model = fitted(pd.Series(dates).mask(np.arange(330) % 3 > 0, code))
    assert (model.sample(1000, rng=0)["at"] == code).mean() == pytest.approx(2 / 3, abs=0.05)
    filled = model.impute(table.assign(at=None), draw=True, rng=0)
    assert (filled["at"] == code).mean() == pytest.approx(2 / 3, abs=0.1)


@pytest.mark.parametrize("zone", [PARIS, tz.gettz("Europe/Paris")])
def test_nine_o_clock_survives_daylight_saving(zone):
    nines = (DAYS + pd.Timedelta(hours=9)).tz_localize(zone)
    assert set(fitted(nines[::5])[1].sample(100, rng=0)["at"].dt.hour) == {9}  # with no ties
    _, model = fitted(nines.repeat(2))
    drawn = model.sample(500, rng=0)["at"]
    assert drawn.dt.tz == PARIS
    assert set(drawn.dt.hour) == {9}
    _, winter = fitted(nines[:80].repeat(2))
    assert (np.diff(winter.marginal("at").logpdf(nines[85:95])) > -1).all()


@pytest.mark.parametrize(
    ("start", "step"), [("2024-10-26", "h"), ("2024-03-30", "h"), ("2024-01-01 09:00", "D"), ("2024-10-27", "7min")]
)
def test_stamps_that_follow_utc_keep_their_instants_and_their_step(start, step):
    table, model = fitted(pd.date_range(start, periods=120, freq=step, tz="UTC").tz_convert(PARIS).repeat(2))
    assert write_table(model.schema, read_cells(model.schema, table)).equals(table)
    drawn = model.sample(300, rng=0)["at"]
    assert not ((drawn - table["at"][0]) % (table["at"][2] - table["at"][0])).any()
    objects = model.marginal("at").ppf(model.marginal("at").cdf(table["at"]) - 1e-9).ravel()
    assert_array_equal([t.timestamp() for t in objects], [t.timestamp() for t in table["at"]])


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (tz.tzutc(), "UTC"),
        (tz.tzoffset(None, 5400), "UTC+01:30"),
        (dt.timezone(dt.timedelta(hours=1), "CET"), "UTC+01:00"),
    ],
)
def test_a_fixed_offset_of_any_library_comes_back(zone, name):
    assert str(fitted(DAYS.tz_localize(zone))[1].sample(2)["at"].dt.tz) == name


@pytest.mark.parametrize("code", ["9999-12-31 23:59:59", "9999-12-31 23:59:59.999999", "1900-01-01"])
def test_a_code_leaves_the_other_dates_their_hour(code):
    _, model = fitted(pd.Series(DAYS.repeat(2) + pd.Timedelta(hours=9)).mask(np.arange(660) > 400, pd.Timestamp(code)))
    drawn = model.sample(500, rng=0)["at"]
    assert set(drawn[drawn != code].dt.time) == {dt.time(9)}
    assert (drawn == code).mean() == pytest.approx(0.4, abs=0.07)


def test_a_file_of_format_2_counts_hours_from_utc(tmp_path):
    schema = mf.Schema((mf.Column("date", "at", step=1, unit="datetime64[h]", zone="Europe/Paris"),), library="dict")
    replace(mf.Model.build("gaussian", [1], means=[[5]], covariances=[[[0.001]]]), schema=schema).save(tmp_path / "m")
    with np.load(tmp_path / "m") as file:
        assert json.loads(file["header"].tobytes())["version"] == 2
    model, five = mf.load(tmp_path / "m"), pd.Timestamp("1970-01-01 05:00Z")
    assert model.sample(1, rng=0)["at"][0] == five
    assert model.logpdf({"at": [five]}) > 0

"""Dates, times and durations in text are read as the command line reads them, and written back as they came."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mixframe as mf
from mixframe.data.remote import as_rows
from mixframe.io.reading import read_cells
from mixframe.io.writing import write_table
from mixframe.schema.schema import TYPES

STAMPS = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(120) * 412_345, "s"))
SPANS = pd.to_timedelta(np.arange(-20, 100) * 4321, "s")


def rows_of(table, types=None):
    return as_rows(table if hasattr(table, "columns") else pd.DataFrame({"at": table}), None, lambda *_: TYPES, types)


@pytest.mark.parametrize(
    "texts",
    [
        *(
            STAMPS.dt.strftime(form)
            for form in (
                *("%H:%M:%S", "%H:%M", "%I:%M %p", "%H:%M:%S.250", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y"),
                *("%b %d, %Y", "%Y %b", "%Y-%m-%d 00:00:00", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M+05:30"),
            )
        ),
        [f"{t.month}/{t.day}/{t.year}" for t in STAMPS],
        [f"{t.hour % 12 or 12}:{t:%M}{'ap'[t.hour > 11]}m" for t in STAMPS],
        [f"{i}:{i % 60:02}" for i in range(120)],
        [str(span).removesuffix(" 00:00:00") for span in SPANS],
    ],
    ids=lambda texts: texts[1],
)
def test_text_is_read_as_dates_and_written_back_alike(texts):
    rows = rows_of(texts)
    assert rows.schema["at"].type == "date"
    assert list(write_table(rows.schema, rows.X)["at"]) == list(texts)


def test_times_of_day_are_drawn_within_the_day_and_imputed_like_their_neighbours(tmp_path):
    table = pd.DataFrame({"at": STAMPS.dt.strftime("%H:%M:%S"), "x": np.sin(np.arange(120))})
    mf.Mixture(n_components=1, random_state=0).fit(table).model_.save(tmp_path / "model")
    model = mf.load(tmp_path / "model")
    assert model.sample(500, rng=0)["at"].str.fullmatch(r"([01]\d|2[0-3]):\d\d:\d\d").all()
    assert_array_equal(model.logpdf(table), model.logpdf(table.assign(at=STAMPS.dt.time)))
    assert model.impute(pd.DataFrame({"at": ["9:30 PM", None], "x": 0.0}))["at"][1].endswith("M")


def test_the_fitted_form_settles_the_order_of_day_and_month():
    schema = rows_of(STAMPS.dt.strftime("%m/%d/%Y")).schema
    assert_array_equal(read_cells(schema, ["01/02/2024"]), read_cells(schema, ["2024-01-02"]))
    with pytest.raises(ValueError, match="'13/02/2024' at row 0"):
        read_cells(schema, ["13/02/2024"])


def test_one_partition_settles_it_for_the_others():
    table = pd.DataFrame({"at": [f"{month:02}/{day:02}/2024" for day in (1, 20) for month in range(1, 13)]})
    assert (
        rows_of(dd.from_pandas(table, 2)).schema["at"].storage | {"dtype": "str"} == rows_of(table).schema["at"].storage
    )
    with pytest.raises(ValueError, match="no cell shows which"):
        rows_of(dd.from_pandas(table[:12], 2))


def test_an_ambiguity_is_refused_unless_the_column_is_a_category():
    texts = ["01/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024' in column 0 .* may be 2024-02-01 or 2024-01-02.*to_datetime"):
        rows_of(texts)
    assert rows_of(texts, {"at": "category"}).schema["at"].levels


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([*STAMPS.dt.strftime("%d/%m/%Y"), "soon"], "'soon' at row 120, .* not a date"),
        ([f"{13 + i % 15}/03/{50 + i % 40}" for i in range(120)], "/68' at row .* century is clear"),
        ([*(f"{i % 60}:{i // 2:02}" for i in range(119)), "1:02:03"], "'1:02:03' at row 119"),
    ],
)
def test_a_typo_is_named_and_is_refused_if_dates_were_asked_for(texts, message):
    with pytest.warns(UserWarning, match=message):
        assert rows_of(texts * 3).schema["at"].levels
    with pytest.raises(ValueError, match=message):
        rows_of(texts, {"at": "date"})


def test_a_few_short_texts_with_a_colon_stay_levels():
    assert rows_of(["1:10", "1:20", "1:40"] * 9).schema["at"].levels == ("1:10", "1:20", "1:40")


@pytest.mark.parametrize("form", ["${}", "{}%", "{} kg", "1,{}"])
def test_amounts_do_not_become_levels_in_silence(form):
    with pytest.warns(UserWarning, match=r"'at' as text, .* Remove the signs"):
        rows_of([form.format(100 + i % 80) for i in range(400)])

"""What a copy withholds, and the commands that take its saved model."""

import json
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe.common import progress

pytestmark = pytest.mark.filterwarnings("always:.*not differential privacy")

N = 120
PLACES = np.r_[np.arange(N - 6) % 2, 2:8]  # two common levels, and six that one row has
TOWNS = np.array(["Bonn", "Ulm", *(f"secret{i}" for i in range(6))])[PLACES]
NAMES = [f"secret name {i}" for i in range(N)]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    pay = np.where(rng.random(N) < 0.3, np.nan, rng.gamma(2, 5, N).round(2))
    frame = pd.DataFrame({"town": TOWNS, "name": NAMES, "pay": pay, "blank": None, "badge": rng.permutation(N) + 300})
    frame.to_csv("t.csv")
    return frame


def test_a_copy_has_every_column_with_fresh_keys_and_one_warning(table, printed):
    text = printed("copy", "t.csv", "--types", "badge=key", "-n", 300, "--bounds", "pay=0:99")
    assert text.startswith(",town,name,pay,blank,badge\n")
    assert "secret" not in text
    [warning, _] = printed.remarks.splitlines()
    assert warning.startswith("mixframe: warning: Pooled in the copy: 'town' (6 rare levels as '(other)').")
    assert "fresh keys: 'column1', 'name', 'badge'." in warning
    Path("copy.csv").write_text(text)
    copy = pd.read_csv("copy.csv", index_col=0)
    assert set(copy["town"]) == {"Bonn", "Ulm", "(other)"}
    assert (copy.index.nunique(), copy["name"].nunique(), copy["badge"].nunique()) == (300, 300, 300)
    assert not set(copy["badge"]) & set(table["badge"])
    assert copy["blank"].isna().all()
    assert copy["pay"].min() >= 0
    assert 0.2 < copy["pay"].isna().mean() < 0.45
    assert "findings" in json.loads(printed("compare", "t.csv", "copy.csv", "--json"))


def test_options_choose_the_columns_the_missing_cells_and_the_draws(table, printed):
    command = "copy", "t.csv", "--exclude", "name", "--types", "column1=ignore", "--no-holes", "--json"
    copy = pd.DataFrame(json.loads(first := printed(*command)))
    assert list(copy) == ["town", "pay", "blank", "badge"]
    assert copy["pay"].notna().all()
    assert first == printed(*command)
    assert first != printed(*command, "--seed", 1)
    assert first != printed(*command, "--max-rows", 50)


def test_a_long_fit_shows_progress_in_a_terminal_alone(table, printed, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    printed("copy", "t.csv")
    assert "columns:" not in printed.remarks
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    printed("copy", "t.csv")
    assert "columns:" in printed.remarks


def test_other_fits_leave_a_key_out(table, printed):
    printed("fit", "t.csv", "-k", 1, "--types", "badge=key", "-o", "m.npz")
    assert mf.load("m.npz").columns == ("town", "pay")


def test_codes_stay_text_and_dates_can_be_keys(printed):
    days = pd.date_range("2024-01-13", periods=N).strftime("%d/%m/%Y")
    pd.DataFrame({"zip": [f"0{place}" for place in PLACES], "day": days}).to_csv("t.csv", index=False)
    rows = json.loads(printed("copy", "t.csv", "--types", "day=key", "--json"))
    assert {row["zip"] for row in rows} == {"00", "01", "(other)"}
    assert rows[0]["day"] == "synthetic-1"


def test_a_saved_model_draws_more_of_the_copy_without_repeating_a_key(table, printed):
    printed("copy", "t.csv", "--save", "m.npz", "-o", "copy.csv")
    printed("sample", "m.npz", "-n", N, "-o", "same.csv")
    printed("sample", "m.npz", "-n", 30, "--seed", 1, "--first-key", N, "--given", "town=Ulm", "-o", "more.csv")
    copy, same, more = (pd.read_csv(f"{name}.csv", index_col=0) for name in ("copy", "same", "more"))
    assert same.equals(copy)
    assert set(more["town"]) == {"Ulm"}
    assert pd.concat([copy, more])["name"].nunique() == N + 30


def test_a_saved_model_scores_as_in_python_and_is_shown(table, printed):
    printed("copy", "t.csv", "--save", "m.npz")
    scored = pd.DataFrame(json.loads(printed("score", "m.npz", "t.csv", "--json")))
    assert list(scored) == ["column1", *table, "log_density"]
    assert_allclose(scored["log_density"], mf.load("m.npz").logpdf(table))
    assert "that the model does not have, such as 'secret0'" in printed.remarks
    shown = printed("show", "m.npz", "--all")
    assert "3 columns\n\ncolumn " in shown
    assert "fresh keys in 'column1', 'name'." in shown
    assert "Levels of 'town': 'Bonn', 'Ulm', '(other)'." in shown
    facts = json.loads(printed("show", "m.npz", "--json"))
    assert (sorted(facts["order"]), facts["keys"]) == (["badge", "pay", "town"], ["column1", "name"])


def test_what_a_chain_cannot_answer_is_refused(table, printed, refusal, model):
    printed("copy", "t.csv", "--save", "m.npz")
    for command, question in [
        ("impute m.npz t.csv", "`impute`"),
        ("plot m.npz -o p.png", "`plot`"),
        ("score m.npz t.csv --oddest 1", "--oddest"),
        ("sample m.npz --labels", "--labels"),
        ("show m.npz --profile", "--profile"),
    ]:
        assert refusal(*command.split()).endswith(f"for {question}, make a model with `mixframe fit`")
    assert "'name', which is a key" in refusal("sample", "m.npz", "--given", "name=x")
    assert "cannot have" in refusal("sample", "m.npz", "--given", "town=secret0")
    assert "draws no keys" in refusal("sample", "model.npz", "--first-key", "5")
    assert "it is the input" in refusal("copy", "t.csv", "--save", "t.csv")
    assert "both" in refusal("copy", "t.csv", "--save", "c.csv", "-o", "c.csv")


def whole_text(path):
    """All that a reader can learn from a Parquet file: its cells, dictionaries, statistics and metadata."""
    table = pq.read_table(path)
    levels = [each.combine_chunks().dictionary for each in table.columns if pa.types.is_dictionary(each.type)]
    notes = [table.schema.metadata, *(field.metadata for field in table.schema), pq.read_metadata(path).to_dict()]
    return repr([table.to_pylist(), [each.to_pylist() for each in levels], notes])


def test_pandas_categories_and_notes_give_nothing_away(printed):
    frame = pd.DataFrame(
        {
            "town": pd.Categorical(TOWNS, [*np.unique(TOWNS), "secret of a dropped row"]),
            "grade": pd.Categorical(TOWNS, ["Ulm", *TOWNS[-6:], "Bonn"], ordered=True),
            "user_id": pd.Categorical([NAMES[i % 40] for i in range(N)]),
            "pay": np.arange(N) % 17 * 1.5,
        },
        index=NAMES,
    )
    frame.attrs["top"] = "secret"
    frame.to_parquet("t.parquet")
    printed("copy", "t.parquet", "-o", "copy.parquet")
    assert "secret" in whole_text("t.parquet")
    assert "secret" not in whole_text("copy.parquet")
    copy = pd.read_parquet("copy.parquet")
    assert list(copy) == list(frame)
    assert list(copy["town"].cat.categories) == ["Bonn", "Ulm", "(other)"]
    assert list(copy["grade"].cat.categories) == ["Ulm", "Bonn"]
    notes = pq.read_schema("copy.parquet").pandas_metadata["columns"]
    assert [each["metadata"]["num_categories"] for each in notes[:2]] == [3, 2]


def test_balance_passes_over_an_unused_step_of_a_scale(printed):
    size = pd.Categorical(["S", "L", "L", None] * 10, ["S", "M", "L"], ordered=True)
    pd.DataFrame({"size": size, "x": np.arange(40) / 3}).to_parquet("t.parquet")
    rows = json.loads(printed("copy", "t.parquet", "--balance", "size", "-n", 4, "--json"))
    assert [row["size"] for row in rows] == ["S", "L", "S", "L"]


def test_polars_enums_give_nothing_away(printed):
    columns = {
        "enum": pl.Series(TOWNS, dtype=pl.Enum(np.unique(TOWNS))),
        "plain": pl.Series(TOWNS, dtype=pl.Categorical),
    }
    pl.DataFrame(columns).write_parquet("t.parquet")
    printed("copy", "t.parquet", "-o", "copy.parquet")
    assert "secret" not in whole_text("copy.parquet")
    assert set(pl.read_parquet("copy.parquet")["plain"]) == {"Bonn", "Ulm", "(other)"}


MAKERS = {
    "text": lambda places: pa.array([f"secret{i}" if i > 1 else f"t{i}" for i in places], pa.string_view()),
    "numerals": lambda places: pa.array(places.astype(str)),
    "bytes": lambda places: pa.array([b"\xff%d" % i for i in places]).dictionary_encode(),
    "fixed": lambda places: pa.array([b"x%03d" % i for i in places], pa.binary(4)),
    "uuid": lambda places: pa.array([uuid.UUID(int=int(i) + 2**127).bytes for i in places], pa.uuid()),
    "json": lambda places: pa.array([f'{{"a": {i}}}' for i in places], pa.json_()),
    "uint8": lambda places: pa.array(places, pa.uint8()),
    "decimal": lambda places: pa.array(places).cast(pa.string()).cast(pa.decimal128(3, 0)),
    "date": lambda places: pa.array(places.astype("M8[D]")),
    "period": lambda places: pa.array(pd.period_range("2024-01", periods=N, freq="M")[places]),
    "interval": lambda places: pa.array(pd.interval_range(0, N)[places].array),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_pool_and_fresh_keys_are_written_whatever_the_type(printed, kind):
    source = pa.table({"level": MAKERS[kind](PLACES), "key": MAKERS[kind](np.arange(N)), "none": pa.nulls(N)})
    fields = [field.with_metadata({"top": "secret"}) for field in source.schema]
    pq.write_table(source.cast(pa.schema(fields)), "t.parquet")
    printed("copy", "t.parquet", "--types", "level=category", "key=key", "-n", 400, "-o", "copy.parquet")
    assert "secret" not in whole_text("copy.parquet")
    copy = pq.read_table("copy.parquet")
    levels, keys = (set(map(str, copy[name].to_pylist())) for name in ("level", "key"))
    assert len(levels) == (2 if kind == "date" else 3)
    assert not levels & set(map(str, source["level"].to_pylist()[-6:]))
    assert len(keys - set(map(str, source["key"].to_pylist()))) == 400
    assert copy["none"].null_count == 400
    if kind == "numerals":
        assert copy.schema.types[:2] == [pa.string()] * 2
    if kind == "json":  # which other readers would refuse to parse
        assert pa.json_() not in copy.schema.types

"""The copy and compare commands, and the options of draws."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixframe as mf


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    shop = rng.choice(["Köln", "=Bonn"], 200, p=[0.8, 0.2])
    return pd.DataFrame(
        {
            "order_id": rng.permutation(200),
            "shop": shop,
            "price": np.where(rng.random(200) < 0.2, np.nan, rng.gamma(9, np.where(shop == "Köln", 1, 3)).round(2)),
            "items": rng.poisson(20, 200).astype("int16"),
            "day": np.datetime64("2024-03-13") + rng.integers(90, size=200).astype("m8[D]"),
        }
    )


@pytest.mark.filterwarnings("always:Replaced by fresh keys")
def test_a_copy_is_written_as_the_file_was_and_is_judged(table, printed):
    table.to_csv("t.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False, encoding="cp1252")
    dialect = "--decimal", ",", "--encoding", "cp1252"
    printed("copy", "t.csv", *dialect, "--holes", "--verbatim", "-o", "copy.csv")
    assert "fresh keys: 'order_id'" in printed.remarks
    copy = pd.read_csv("copy.csv", sep=";", decimal=",", parse_dates=["day"], date_format="%d.%m.%Y")
    assert copy.shape == (200, 5)
    assert [dtype.kind for dtype in copy.dtypes[2:]] == ["f", "i", "M"]
    assert set(copy["shop"]) == set(table["shop"])
    assert 0.1 < copy["price"].isna().mean() < 0.3

    found = json.loads(printed("compare", "t.csv", "copy.csv", *dialect, "--json", "--plot", "compared.png"))
    assert found["auc"] < 0.65
    assert (len(found["columns"]), len(found["pairs"])) == (4, 6)
    assert Path("compared.png").stat().st_size > 10_000


def test_parquet_keeps_its_types_and_a_column_is_balanced(table, printed):
    table.drop(columns="order_id").to_parquet("t.parquet")
    printed("copy", "t.parquet", "-n", 50, "--balance", "shop", "--given", "items=18", "-o", "copy.parquet")
    copy = pd.read_parquet("copy.parquet")
    assert list(copy["shop"].value_counts()) == [25, 25]
    assert copy["items"].dtype == "int16"
    assert copy["day"].dtype.kind == "M"
    assert (copy["items"] == 18).all()


def test_draws_of_a_saved_model_take_given_values_or_refuse_them(table, printed, refusal):
    mf.Mixture(n_components=2, random_state=0).fit(table[["shop", "price"]]).model_.save("m.npz")
    lines = printed("sample", "m.npz", "-n", 4, "--given", "shop==Bonn", "shop=Köln").splitlines()
    assert [line.partition(",")[0] for line in lines] == ["shop", "'=Bonn", "Köln", "'=Bonn", "Köln"]
    assert "cannot have in column 0 ('shop')" in refusal("sample", "m.npz", "--given", "shop=Ulm")
    assert "'cheap'" in refusal("sample", "m.npz", "--given", "price=cheap")
    assert "--balance takes categories" in refusal("sample", "m.npz", "--balance", "price")


def test_a_later_file_is_compared_in_words_and_records(table, printed):
    table.assign(note=None).to_csv("t.csv", index=False)
    later = table.assign(shop=table["shop"].replace("=Bonn", "Ulm"), note="late", vat=1).drop(columns="items")
    later.assign(day=later["day"] + pd.Timedelta(days=365)).to_csv("later.csv", index=False)
    assert "shop: new level Ulm, in 0% to " in printed("compare", "t.csv", "later.csv")
    assert "never saw" not in printed.remarks
    found = json.loads(printed("compare", "t.csv", "later.csv", "--json"))["findings"]
    assert sorted((each["kind"], *each["columns"]) for each in found) == [
        *[("column", "items"), ("column", "vat"), ("mean", "day")],
        *[("missing", "note"), ("new", "shop"), ("vanished", "shop")],
    ]


def test_a_copy_must_share_a_column_with_the_table(table, refusal):
    table.to_csv("t.csv", index=False)
    table.add_prefix("other_").to_csv("copy.csv", index=False)
    assert "none of the table's columns" in refusal("compare", "t.csv", "copy.csv")

"""The rules command, and the rules of a copy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mixframe.rules import report


@pytest.fixture(autouse=True)
def table(folder):
    rng = np.random.default_rng(0)
    net, fee, city = *rng.gamma(2, 30, (2, 600)).round(2), rng.integers(9, size=600)
    table = pd.DataFrame({"=net": net, "fee": fee, "total": (net + fee).round(2), "zip": [f"00{i}" for i in city]})
    table["region"] = np.array(["=1+1", "north", "south"])[city % 3]
    table.loc[[4, 598], "total"] += 5
    table.loc[4, ["zip", "region"]] = "001", "=1+1"
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_exceptions_are_counted_in_all_rows_and_numbered_from_one(source, table, printed, monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 300)
    table.to_parquet("t.parquet")
    total, region = printed("rules", source).splitlines()
    assert total.endswith(": 2 exceptions (rows 5, 599)")
    assert region == "zip determines region: 1 exception (row 5)"
    records = json.loads(printed("rules", source, "--json"))
    assert [(each["kind"], each["rows"]) for each in records] == [("equality", [5, 599]), ("lookup", [5])]
    assert printed("rules", source, "--no-search", "--rule", records[0]["text"]).splitlines() == [total]


def test_the_rows_that_break_a_rule_are_written_and_text_stays_text(printed):
    total, region = (each["words"] for each in json.loads(printed("rules", "t.csv", "--json", "-o", "wrong.csv")))
    wrong = pd.read_csv("wrong.csv", dtype=str)
    assert wrong[["row", "zip", "region"]].iloc[0].tolist() == ["5", "001", "'=1+1"]
    assert wrong["rule"].tolist() == [f"{total}; {region}", total]
    assert printed("rules", "t.csv", "-o", "-") == Path("wrong.csv").read_text()
    printed("rules", "t.csv", "-o", "wrong.parquet", "--prefix", "_")
    assert pd.read_parquet("wrong.parquet")[["_row", "zip"]].iloc[0].tolist() == [5, "001"]


@pytest.mark.parametrize(("name", "read"), [("wrong.csv", pd.read_csv), ("wrong.parquet", pd.read_parquet)])
def test_without_rules_no_row_is_written(name, read, printed):
    assert printed("rules", "t.csv", "--no-search", "-o", name) == "No rules.\n"
    assert read(name).shape == (0, 7)


def test_refusals(table, refusal):
    (table := table.drop(columns="zip")).to_csv("t.csv", index=False)  # whose leading zeros get a remark
    assert "Did you mean 'total'" in refusal("rules", "t.csv", "--rule", "fee <= totl")
    assert "is broken by" in refusal("copy", "t.csv", "--rule", "total <= fee")
    assert "it is the input" in refusal("rules", "t.csv", "-o", "t.csv")
    assert "-o FILE" in refusal("rules", "t.csv", "--format", "csv")
    assert "-o FILE" in refusal("rules", "t.csv", "--json", "-o", "-")
    table.assign(rule=1).to_csv("t.csv", index=False)
    assert "--prefix" in refusal("rules", "t.csv", "-o", "wrong.csv")


def test_a_copy_keeps_the_rules_that_it_is_told_to(printed):
    def adds_up(*options):
        printed("copy", "t.csv", "--exclude", "zip", "region", "--verbatim", "-o", "copy.csv", *options)
        copy = pd.read_csv("copy.csv")
        return np.allclose(copy["total"], copy["=net"] + copy["fee"])

    assert adds_up()
    assert not adds_up("--no-search")
    assert adds_up("--no-search", "--rule", "total == `=net` + fee")

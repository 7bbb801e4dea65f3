"""What each kind of column is taken for."""

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from mixframe.data.remote import as_rows
from mixframe.io.reading import read_cells
from mixframe.schema.schema import TYPES
from mixframe.type_inference.revising import reinferred, with_new_levels

N = 2000


def everything(index, name):
    return TYPES


def schema_of(table, w=None, types=None, supported=everything):
    return as_rows(table, w, supported, types).schema


def spiked(rng, rest, *spikes):
    return np.where(rng.random(len(rest)) < 0.3, rng.choice(spikes, len(rest)), rest)


def days(counts):
    return np.datetime64("2020-01-06", "s") + counts * np.timedelta64(1, "D")


KINDS = {
    "floats": (lambda r: r.normal(size=N), {"type": "real", "decimals": None}),
    "cents": (lambda r: r.lognormal(3, 1, N).round(2), {"type": "real", "decimals": 2}),
    "float32": (lambda r: r.normal(50, 9, N).round(1).astype("f4"), {"type": "real", "decimals": 1}),
    "whole without ties": (lambda r: r.choice(10**9, N, replace=False), {"type": "real", "decimals": 0}),
    "grams": (lambda r: 25.0 * np.rint(r.normal(160, 30, N)), {"type": "integer", "step": 25, "counts": False}),
    "poisson": (lambda r: r.poisson(5, N), {"type": "integer", "counts": True, "origin": 0}),
    "nights": (lambda r: r.geometric(0.3, N), {"type": "integer", "counts": True, "origin": 1}),
    "extra zeros": (lambda r: spiked(r, r.poisson(6, N), 0), {"counts": True, "origin": 0, "atoms": (0,)}),
    "debts": (lambda r: spiked(r, r.lognormal(8, 1, N), 0), {"type": "real", "atoms": (0,)}),
    "cap": (lambda r: r.normal(size=N).clip(max=1.5), {"atoms": (1.5,)}),
    "codes": (lambda r: spiked(r, r.geometric(0.2, N) - 1, -9, -8, -7), {"atoms": (-9, -8, -7), "counts": True}),
    "hours": (lambda r: spiked(r, np.rint(r.normal(38, 9, N)), 40), {"type": "integer", "atoms": (40,)}),
    "ratings": (lambda r: r.integers(1, 6, N), {"type": "category", "levels": (1, 2, 3, 4, 5)}),
    "flags": (lambda r: r.random(N) < 0.5, {"type": "category", "levels": (False, True)}),
    "constant": (lambda r: np.full(N, 2.5), {"type": "real", "is_constant": True, "atoms": (2.5,)}),
    "text": (lambda r: r.choice(["b", "a"], N), {"type": "category", "levels": ("a", "b")}),
    "spelled": (lambda r: r.normal(size=N).round(3).astype(str), {"type": "real", "decimals": 3}),
    "postcodes": (lambda r: r.choice(["01234", "90210"], N), {"levels": ("01234", "90210")}),
    "underscores": (lambda r: r.choice(["2019_1", "2019_2"], N), {"levels": ("2019_1", "2019_2")}),
    "mondays": (lambda r: days(7 * r.integers(99, size=N)), {"unit": "datetime64[D]", "step": 7}),
    "days without ties": (lambda r: days(np.arange(N)), {"type": "date", "unit": "datetime64[D]", "step": 0}),
    "months": (lambda r: r.integers(99, size=N).astype("M8[M]").astype("M8[ns]"), {"unit": "datetime64[M]"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_column_is_recognised(kind):
    make, facts = KINDS[kind]
    facts = {"atoms": ()} | facts
    for seed in range(3):
        column = schema_of({"x": make(np.random.default_rng(seed))})["x"]
        assert {name: getattr(column, name) for name in facts} == facts


def smooth(rng, n):
    laws = [rng.poisson(m, n) for m in (0.1, 1, 30)] + [rng.geometric(p, n) for p in (0.02, 0.8)]
    return np.column_stack(laws + [np.rint(rng.normal(0, s, n)) for s in (0.4, 2, 50, 500)] + [rng.normal(size=n)])


@pytest.mark.parametrize("n", [60, 1000])
def test_smooth_columns_have_no_atoms_however_they_are_stacked_or_weighted(n):
    rng = np.random.default_rng(0)
    X, survey = smooth(rng, n), np.ceil(rng.lognormal(5, 1, n))
    for table, w in [(X, None), (np.tile(X, (7, 1)), None), (X, survey), (X, survey / 7), (X[:, -1:], survey)]:
        assert not any(column.atoms for column in schema_of(table, w) if not column.is_constant)


def mixed():
    return pd.DataFrame({kind: make(np.random.default_rng(i)) for i, (kind, (make, _)) in enumerate(KINDS.items())})


def test_whole_weights_give_the_schema_of_repeated_rows():
    table, w = mixed(), np.random.default_rng(0).integers(0, 4, N)
    table.loc[w.argmin(), ["text", "poisson"]] = "ghost", -5
    assert schema_of(table, w) == schema_of(table.loc[table.index.repeat(w)])


def test_units_do_not_change_atoms():
    x = KINDS["debts"][0](np.random.default_rng(0))[:, None]
    assert schema_of(1e-7 * x + 3)[0].atoms == (3,)


def test_a_sample_does_not_decide_wholeness_or_levels():
    X = np.random.default_rng(0).integers(0, [50, 3], (200_000, 2)).astype(float)
    X[123_457] = 0.5, 7
    rows = as_rows(X, None, everything)
    assert (rows.schema[0].type, rows.schema[1].levels) == ("real", (0, 1, 2, 7))
    assert rows.X is X


def test_names_identifiers_and_empty_columns_are_left_out_in_one_warning():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"customerId": range(50), "email": [f"u{i}@x.org" for i in range(50)], "none": None})
    table = table.assign(paid=rng.permutation(50), x=rng.normal(size=50))
    for w in (None, rng.integers(1, 900, 50)):
        with pytest.warns(UserWarning, match="customerId.*email.*none") as caught:
            schema = schema_of(table, w)
        assert (len(caught), schema.names) == (1, ("paid", "x"))
    assert "email       left out  most rows have" in str(schema)
    assert repr(schema) == "<Schema: 1 real, 1 integer, 3 left out>"
    assert np.array_equal(read_cells(schema, table), read_cells(schema, table[["x", "paid"]]))
    assert schema_of(table[["email", "x"]][:5]).names == ("email", "x")


def test_levels_that_differ_in_case_get_a_remark():
    with pytest.warns(UserWarning, match="' male', 'Male', 'male'"):
        assert len(schema_of({"sex": ["Male", "male", " male", "female"] * 9})[0].levels) == 4


def test_the_family_limits_the_types():
    X = np.array([[0, 1], [2, 1], [2, 5]] * 9)
    assert schema_of(X, supported=None) == mf.Schema.plain(2)
    assert schema_of(X, supported=lambda *_: ("integer",))[0] == mf.Column("integer", counts=True)
    assert schema_of(X / 2, supported=lambda *_: ("category",))[1].levels == (0.5, 2.5)
    for wrong in (X / 2, -X):
        with pytest.raises(ValueError, match=r"row \d, column \d.*whole numbers"):
            schema_of(wrong, supported=lambda *_: ("integer",))
    with pytest.raises(ValueError, match='family="auto"'):
        schema_of({"a": ["x", "y"]}, supported=None)


def test_types_override_what_is_inferred():
    table = mixed()[["ratings", "debts", "poisson", "text", "floats"]].assign(day="2020-02-03")
    types = {"ratings": "integer", 1: "real", "poisson": "category", "text": None, "day": "date"}
    schema = schema_of(table, types=types | {"floats": mf.Column(atoms=[0])})
    assert [column.type for column in schema] == ["integer", "real", "category", "real", "date"]
    assert (schema["debts"].atoms, schema["floats"].atoms) == ((), (0,))
    assert schema_of(table[:9], types=schema) is schema
    assert [column.type for column in schema_of(table, types="real")][:4] == ["real", "real", "real", "category"]
    wrongs = {"nope": {"nope": "real"}, "float": {0: "float"}, "not a number": {"text": "real"}, "dict": []}
    for message, wrong in (wrongs | {"whole": {"debts": "integer"}, "not a date": {"text": "date"}}).items():
        with pytest.raises(ValueError, match=message):
            schema_of(table, types=wrong)


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="65,536 levels"):
        schema_of({"code": [f"c{i % 70_000}" for i in range(280_000)]})


def test_a_stream_keeps_the_meaning_of_its_cells():
    first = schema_of({"t": ["m", "z"] * 9, "k": [1, 2] * 9, "day": days(np.arange(18))})
    later = {"t": ["a", "z"] * 50, "k": np.arange(100) // 2, "day": days(np.arange(100)) + np.timedelta64(12, "h")}
    schema = with_new_levels(first, later)
    cells = read_cells(schema, later)
    assert (schema["t"].levels, cells[0, 0], cells[0, 2] % 1) == (("m", "z", "a"), 2, 0.5)
    afresh = reinferred(schema, cells, np.ones(100), everything, None)
    assert [column.type for column in afresh] == ["category", "integer", "date"]
    assert np.array_equal(read_cells(afresh, later), cells)


def test_dask_partitions_may_hold_different_levels():
    dd = pytest.importorskip("dask.dataframe")
    table = mixed().sort_values("text", ignore_index=True)
    assert schema_of(dd.from_pandas(table, npartitions=4)).bare() == schema_of(table).bare()


def test_dask_weights_and_answers_stay_with_their_rows_after_a_shuffle():
    dd, rng = pytest.importorskip("dask.dataframe"), np.random.default_rng(0)
    left = pd.DataFrame({"a": rng.normal(size=2000), "key": rng.integers(50, size=2000)}).eval("w = (a > 0) * 1")
    right = dd.from_pandas(pd.DataFrame({"key": range(50), "b": rng.normal(size=50)}), npartitions=4)
    merged = dd.from_pandas(left, npartitions=4).merge(right, on="key")
    for frame in (merged, merged.sort_values("b")):
        fit = mf.GaussianMixture().fit(frame[["a"]], sample_weight=frame["w"])
        assert fit.means_[0, 0] == pytest.approx(left.a[left.a > 0].mean())
        assert fit.score(frame[["a"]], None, frame["w"]) == pytest.approx(fit.score(left[["a"]], None, left.w))
        scored = frame.assign(score=fit.score_samples(frame[["a"]])).compute()
        np.testing.assert_allclose(scored.score, fit.score_samples(scored[["a"]]))


@pytest.mark.parametrize("frequency", ["D", "MS", "min"])
def test_text_in_iso_form_is_read_and_drawn_as_dates(frequency):
    dates = pd.Series(pd.date_range("2020-01-01", periods=60, freq=frequency).repeat(2))
    parsed, spelled = (pd.DataFrame({"day": x, "y": np.sin(np.arange(120))}) for x in (dates, dates.astype(str)))
    first, second = (mf.Mixture(n_components=1).fit(table).model_ for table in (parsed, spelled))
    assert second.schema["day"].type == "date"
    assert np.allclose(second.logpdf(spelled), first.logpdf(parsed))
    assert second.sample(50, rng=0)["day"].tolist() == first.sample(50, rng=0)["day"].astype(str).tolist()


@pytest.mark.parametrize("odd", ["soon", "2020-02-30", "2020-01-01 10:00+01:00"])
def test_text_with_a_cell_that_is_no_such_date_stays_a_category(odd):
    table = {"day": ["2020-01-01", "2020-01-02", odd] * 9}
    assert mf.Mixture(n_components=1).fit(table).model_.schema["day"].type == "category"

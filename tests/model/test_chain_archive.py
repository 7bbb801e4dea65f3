"""A chain's file: what it keeps, and what becomes of a damaged one."""

import functools
import json
import math
import operator
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mixframe as mf
from mixframe.model import container
from support import python


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 400
    group, x, count = rng.integers(3, size=n), rng.normal(size=n), rng.integers(200, size=n)
    return pd.DataFrame(
        {
            "id": [f"k{i}" for i in range(n)],
            "group": np.array(list("uvw"))[group],
            "x": np.where(rng.random(n) < 0.1, np.nan, x),
            "count": count,
            "twin": np.where(rng.random(n) < 0.5, count, rng.integers(200, size=n)),
            "y": (4 * np.sin(3 * x) * (group - 1) + rng.normal(0, 0.3, n)).round(2),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    with pytest.warns(UserWarning, match="keys"):
        return mf.Synthesizer(random_state=0).fit(table).model_


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("chain") / "model.npz")
    return path


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    """The file of a model with a key, every kind of rule, and hidden columns."""
    return Path(shutil.copy(Path(__file__).parent / "saved" / "v3" / "chain.npz", tmp_path_factory.mktemp("ruled")))


class Draft:
    """A file's header and arrays, to be changed."""

    def __init__(self, saved):
        with np.load(saved) as file:
            self.arrays, self.path = dict(file), saved.with_name("changed.npz")
        self.header = json.loads(self.arrays["header"].tobytes())

    def at(self, place):
        return functools.reduce(operator.getitem, place, self.header)

    def places(self, place=()):
        """Of every field in the header, in order."""
        value = self.at(place)
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield (*place, key)
            yield from self.places((*place, key))

    def views(self):
        """Each of the chain's arrays that has entries, after the name of its field."""
        left = self.arrays.copy()
        for place in self.places(("chain",)):
            if place[-1] == "dtype":
                name = f"chain/{self.at(place)}"
                view, left[name] = np.split(left[name], [math.prod(self.at(place[:-1])["shape"])])
                if len(view):
                    yield place[-2], view

    def load(self):
        np.savez(self.path, **self.arrays | {"header": np.frombuffer(json.dumps(self.header).encode(), np.uint8)})
        return mf.load(self.path)

    def assert_refused_or_sound(self, rows):
        try:
            model = self.load()
        except ValueError:
            return
        with np.errstate(all="ignore"):
            rows = np.vstack([model.chain.draw(40, np.random.default_rng(1)), rows])
            assert len(model.sample(3, 0)) == 3
            assert (model.chain.logpdf(rows) < np.inf).all()
        assert model.summary()


@pytest.mark.parametrize("route", ["file", "pickle"])
def test_a_round_trip_gives_the_same_bits(model, saved, table, route):
    again = mf.load(saved) if route == "file" else pickle.loads(pickle.dumps(model))
    assert any(each.n_trees for each in again.chain.links)
    assert again.schema == model.schema
    assert_array_equal(again.logpdf(table), model.logpdf(table))
    for options in ({}, {"given": {"group": "v"}, "holes": False}):
        pd.testing.assert_frame_equal(again.sample(50, 0, **options), model.sample(50, 0, **options), check_exact=True)


def test_a_loaded_model_saves_the_same_file(saved, tmp_path):
    mf.load(saved).save(tmp_path / "again.npz")
    np.testing.assert_equal(Draft(tmp_path / "again.npz").arrays, Draft(saved).arrays)


def test_loading_drawing_and_scoring_need_no_lightgbm(saved):
    result = python(f"""
        import sys, mixframe
        model = mixframe.load({str(saved)!r})
        model.logpdf(model.sample(5, given={{"group": "u"}}))
        assert "lightgbm" not in sys.modules
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(saved, tmp_path, share):
    data = saved.read_bytes()
    (path := tmp_path / "short.npz").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match="damaged"):
        mf.load(path)


@pytest.mark.parametrize(
    "change", [lambda x: x[:-1], lambda x: np.r_[x, x[:1]], lambda x: x.astype(complex), lambda x: x[None]]
)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint16", "uint8"])
def test_an_array_of_another_length_or_type_is_refused(saved, dtype, change):
    draft = Draft(saved)
    draft.arrays[f"chain/{dtype}"] = change(draft.arrays[f"chain/{dtype}"])
    with pytest.raises(ValueError, match="damaged"):
        draft.load()


def test_a_model_over_the_limit_is_neither_saved_nor_opened(model, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit"):
        model.save(tmp_path / "large.npz")
    with pytest.raises(ValueError, match="too large"):
        mf.load(saved)


@pytest.mark.parametrize("shape", [[10**9], [0, 10**9], [10**9, 10**9], [-1]], ids=str)
def test_a_huge_shape_is_refused_without_being_allocated(saved, shape):
    draft = Draft(saved)
    draft.header["chain"]["links"][0]["model"]["twins"]["shape"] = shape
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            draft.load()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("field", "value"),
    [("order", 0), ("columns", -1), ("shares", 0.9), ("coefficients", np.nan), ("lines", 1e300)],
)
def test_arrays_that_make_no_distribution_are_refused(saved, field, value):
    draft = Draft(saved)
    for view in (view for name, view in draft.views() if name == field and np.can_cast(type(value), view.dtype)):
        view[:] = value
    with pytest.raises(ValueError, match="has a fault"):
        draft.load()


def test_a_column_that_comes_before_its_inputs_is_refused(saved):
    draft = Draft(saved)
    order = next(view for name, view in draft.views() if name == "order")
    order[:] = order[::-1]
    with pytest.raises(ValueError, match="fault in its inputs"):
        draft.load()


def test_a_changed_header_is_refused_or_still_sound(model, saved):
    draft, rng = Draft(saved), np.random.default_rng(0)
    places, rows = list(draft.places()), model.chain.draw(40, rng)
    values = [None, -1, 0, 2, 10**12, 1.5, np.nan, "uint8", [], {}, True, [1]]
    for i in rng.permutation(len(places))[:60]:
        parent, key = draft.at(places[i][:-1]), places[i][-1]
        old, parent[key] = parent[key], values[i % len(values)]
        draft.assert_refused_or_sound(rows)
        parent[key] = old


def test_a_changed_rule_or_calendar_is_refused_or_still_sound(ruled):
    draft, rng = Draft(ruled), np.random.default_rng(0)
    rows = mf.load(ruled).chain.draw(40, rng)
    places = [place for place in draft.places() if {"rules", "source", "hidden", "acceptance"} & {*place}]
    values = [None, -1, 0, 2, 10**12, 1e-300, np.nan, "hour", [], [1]]
    for i in rng.permutation(len(places))[:20]:
        parent, key = draft.at(places[i][:-1]), places[i][-1]
        old, parent[key] = parent[key], values[i % len(values)]
        draft.assert_refused_or_sound(rows)
        parent[key] = old
    for name, view in dict(draft.views()).items():
        for value in (np.nan, -1e300) if name in ("table", "levels", "ranges", "copy_range") else ():
            old, view[-1] = view[-1], value
            draft.assert_refused_or_sound(rows)
            view[-1] = old


def test_a_key_with_a_damaged_dtype_is_refused(ruled):
    draft = Draft(ruled)
    draft.header["keys"][0]["column"]["dtype"] = "nonsense"
    with pytest.raises(ValueError, match="damaged"):
        draft.load()


def test_a_changed_array_is_refused_or_still_sound(model, saved):
    draft, rng = Draft(saved), np.random.default_rng(0)
    rows = model.chain.draw(40, rng)
    for view in dict(draft.views()).values():
        for value in {"f": (0, -np.finfo(np.float32).max), "i": (-1, 2**62), "u": (0, 255)}[view.dtype.kind]:
            old, view[i] = view[i := rng.integers(len(view))], value
            draft.assert_refused_or_sound(rows)
            view[i] = old

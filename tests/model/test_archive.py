"""The model file."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mixframe as mf
from support import FORMS, Normal, blobs, gaussians

X = blobs(60)


@pytest.fixture
def path(tmp_path):
    gaussians().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header, arrays):
    with np.load(path, allow_pickle=False) as file:
        contents = dict(file)
    text = json.dumps(json.loads(contents["header"].tobytes()) | header)
    np.savez_compressed(path, **contents | {"header": np.frombuffer(text.encode(), np.uint8)} | arrays)


@pytest.mark.parametrize("form", FORMS)
def test_a_fitted_model_comes_back_exactly(tmp_path, form):
    parts = [(mf.Gaussian(form, prior=2), 2), (mf.Uniform(low=(-50, -60)), 1)]
    model = mf.Mixture(parts, 3, random_state=0).fit({"größe": X[:, 0], "b": X[:, 1]}).model_
    model.save(tmp_path / "model")
    loaded = mf.load(tmp_path / "model")
    assert loaded.columns == ("größe", "b")
    assert [block.family for block in loaded.blocks] == [family for family, _ in parts]
    assert_array_equal(loaded.logpdf(X), model.logpdf(X))


@pytest.mark.usefixtures("scratch_registry")
def test_an_outside_family_is_saved_once_it_is_registered(path):
    model = mf.Mixture(Normal(), 2, random_state=0).fit(X).model_
    with pytest.raises(ValueError, match="register"):
        model.save(path)
    mf.register(Normal)
    model.save(path)
    assert_array_equal(mf.load(path).logpdf(X), model.logpdf(X))


def test_a_failed_save_leaves_the_older_file_and_nothing_else(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        mf.Model.save(gaussians(seed=1), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 999}, {}, "newer.*Upgrade"),
        ({"format": "other"}, {}, "not a mixframe model"),
        ({"blocks": [{"family": {"name": "gaussian", "options": {}}, "count": 3, "d": 10**9}]}, {}, "damaged"),
        ({"blocks": []}, {}, "damaged"),
        ({"blocks": [{"family": {"name": "absent", "options": {}}, "count": 3}]}, {}, "install.*'absent'"),
        ({}, {"weights": np.ones(3)}, "damaged.*weights"),
        ({}, {"weights": np.array([0.5, 0.25, 0.25], dtype=object)}, "damaged"),
        ({}, {"0.means": np.full((3, 2), np.nan)}, "damaged.*means"),
        ({}, {"0.factors": np.zeros((3, 2, 2))}, "damaged.*factors"),
        ({}, {"padding": np.broadcast_to(0.0, 2**22)}, "too large"),
    ],
)
def test_an_unsound_file_is_refused_with_the_reason(path, header, arrays, message):
    rewrite(path, header, arrays)
    with pytest.raises(ValueError, match=rf"model\.npz.*{message}"):
        mf.load(path)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            mf.load(path)


def test_a_flipped_bit_is_noticed(path):
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(gaussians().blocks[0].params["means"].tobytes())] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match="damaged"):
        mf.load(path)

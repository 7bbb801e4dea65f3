"""A damaged file is refused with a reason, or makes a model that works: within a memory cap, and without a crash."""

import json
from pathlib import Path

import numpy as np
import pytest

import mixframe as mf
from support import python

FOLDER = Path(__file__).parent


def test_seeded_damage_shows_no_fault():
    pytest.importorskip("resource")
    code = f"import runpy; runpy.run_path({str(FOLDER / 'damage.py')!r})['main'](0, 112)"
    result = python(code, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr[-3000:]
    *faults, opened = result.stdout.splitlines()
    assert faults == []
    assert 10 < int(opened.split()[0]) < 56


@pytest.mark.parametrize(
    ("name", "old", "new", "factors"),
    [
        ("v2/poisson", '"kept": null', '"kept": []', {}),
        ("v1/neural_boxed", '"kept": null', '"kept": 0', {}),
        ("v3/censored", '"sides": [[2, 0]]', '"sides": [[2]]', {}),
        ("v3/rates", '"has_sides": false', '"has_sides": true', {}),
        ("v3/rates", '"mean_size": ', '"mean_size": -', {}),
        ("v1/neural_boxed", "", "", {"0.box": -1}),
        ("v1/fixed", "", "", {"0.factors": 1e-300}),
        ("v1/neural_marginal", "", "", {"0.log_amplitude": -1e30}),
    ],
)
def test_damage_that_only_use_would_show_is_refused_on_opening(name, old, new, factors, tmp_path):
    with np.load(FOLDER / "saved" / f"{name}.npz") as file:
        arrays = dict(file) | {key: file[key] * factor for key, factor in factors.items()}
    header = arrays.pop("header").tobytes().replace(old.encode(), new.encode())
    assert json.loads(header)
    np.savez(tmp_path / "model.npz", **arrays, header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match="is damaged"):
        mf.load(tmp_path / "model.npz")

"""Models that earlier versions saved open whole, and no damaged file does worse than raise a ValueError."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe_plugins import mixframe_families
from support import python

FOLDER = Path(__file__).parent / "saved"  # never change these files: add a folder for a new format version
SAVED = sorted(FOLDER.glob("*/*.npz"))
MIXTURES = [path for path in SAVED if path.stem != "chain"]


def test_every_built_in_family_has_a_saved_model():
    saved = {block.family.name for model in map(mf.load, MIXTURES) for block in getattr(model, "inner", model).blocks}
    assert saved == {family.name for family in mixframe_families()} - {"auto"}  # which becomes one of the others


@pytest.mark.parametrize("path", MIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_gives_the_answers_that_it_gave(path):
    model, table = mf.load(path), pd.read_csv(path.with_suffix(".csv"))
    rows = table if isinstance(model, mf.StudyModel) else table[list(model.columns)]
    assert_allclose(model.logpdf(rows), table["logpdf"], atol=1e-6)
    assert model.n_parameters == table["n_parameters"][0]
    if "p_value" in table:
        assert_allclose(model.p_values(rows), table["p_value"], atol=1e-3)


def test_a_saved_chain_keeps_its_rules_and_gives_the_scores_and_draws_that_it_gave():
    model = mf.load(FOLDER / "v3" / "chain.npz")
    table = pd.read_csv(FOLDER / "v3" / "chain.csv", parse_dates=["placed", "shipped"])
    assert {rule.kind for rule in model.rules} == {"equality", "order", "lookup", "absence", "calendar"}
    assert {"week's start", "weekday", "gap"} <= {each.part for each in model.chain.hidden}
    rows = table.drop(columns="logpdf")
    assert_allclose(model.logpdf(rows), table["logpdf"], atol=1e-6)
    pd.testing.assert_frame_equal(model.sample(len(rows), 0), rows, check_dtype=False)


FUZZ = """
    import io, json, pathlib, resource, sys, tempfile, warnings, numpy as np, mixframe as mf
    warnings.simplefilter("ignore")
    rng, opened, refused = np.random.default_rng(0), 0, 0
    files = [pathlib.Path(name).read_bytes() for name in {names}]
    odd = [None, -1, 0, 10**12, 1e308, "", "gaussian", [], [10**9], {{}}, True, [[0]]]

    def change_json(node):
        key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else rng.integers(len(node))
        if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
            return change_json(node[key])
        node[key] = odd[rng.integers(len(odd))]

    def damaged(data):
        if rng.random() < 0.2:
            data = bytearray(data[: rng.integers(len(data))] if rng.random() < 0.3 else data) or bytearray(1)
            for place in rng.integers(len(data), size=3):
                data[place] = rng.integers(256)
            return data
        arrays = dict(np.load(io.BytesIO(data)))
        name = "header" if rng.random() < 0.4 else list(arrays)[rng.integers(len(arrays))]
        old = arrays.pop(name)
        if name == "header":
            change_json(header := json.loads(old.tobytes()))
            arrays[name] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        else:
            options = [old.ravel(), old[None], old.T, old.astype(int), old * np.nan, old * -1.0, old * 0.0, old * 1e300]
            arrays |= {{name: option for option in options[rng.integers(9) :][:1]}}
        np.savez(out := io.BytesIO(), **arrays)
        return out.getvalue()

    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "model.npz")
        for i in range({rounds}):
            path.write_bytes(damaged(files[i % len(files)]))
            try:
                model = getattr(loaded := mf.load(path), "inner", loaded)
                scores = model.distribution.logpdf(np.ones((1, model.d)))  # a marginal checks its mass only now
            except ValueError as error:
                assert not isinstance(error.__cause__, MemoryError), i
                refused += 1
            else:
                assert not np.isnan(scores).any(), i
                opened += 1
    print(opened, refused)
"""


def test_damaged_files_are_refused_or_score_under_a_memory_cap():
    pytest.importorskip("resource")
    result = python(FUZZ.format(names=[str(path) for path in MIXTURES], rounds=1000), OMP_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr
    opened, refused = map(int, result.stdout.split())
    assert refused > 2 * opened > 0

"""Models that earlier versions saved open whole, and give the answers that they gave."""

import importlib
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe._ext import kernels, variants
from mixframe_plugins import mixframe_families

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
    if "responsibility" in table:
        assert_allclose(model.responsibilities(rows)[:, 0], table["responsibility"], atol=1e-6)


def test_a_saved_density_keeps_its_rules_its_calendar_and_its_missing_cells():
    model = mf.load(FOLDER / "v3" / "scored.npz")
    assert [rule.kind for rule in model.scorer().rules.rules].count("equality") == 1
    assert model.scorer().view
    assert model.sample(2000, 0, holes=True).isna().mean().tolist() == pytest.approx([0, 0.15, 0], abs=0.06)


def test_a_saved_chain_keeps_its_rules_and_gives_the_scores_and_draws_that_it_gave():
    model = mf.load(FOLDER / "v3" / "chain.npz")
    table = pd.read_csv(FOLDER / "v3" / "chain.csv", parse_dates=["placed", "shipped"])
    assert {rule.kind for rule in model.rules} == {"equality", "order", "lookup", "absence", "calendar"}
    assert {"week's start", "weekday", "gap"} <= {each.part for each in model.chain.hidden}
    rows = table.drop(columns="logpdf")
    assert_allclose(model.logpdf(rows), table["logpdf"], atol=1e-6)
    pd.testing.assert_frame_equal(model.sample(len(rows), 0), rows, check_dtype=False)


@pytest.mark.parametrize("variant", variants()[:-1])
def test_a_saved_chain_scores_alike_on_every_processor(variant, monkeypatch):
    model = mf.load(FOLDER / "v3" / "chain.npz")
    scores = model.logpdf(rows := model.sample(1000, 0))
    for name in ("Halving", "linear_sums"):
        monkeypatch.setattr(kernels, name, getattr(importlib.import_module(f"mixframe._ext.{variant}"), name))
    assert_allclose(model.logpdf(rows), scores, atol=1e-8)

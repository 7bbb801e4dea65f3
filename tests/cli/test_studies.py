"""Covariates, regressions, groups, labels and censoring, from a file to a saved model and back."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixframe as mf
from mixframe.cli import main

STUDY = ["-k", 2, "--covariates", "grade", "--groups", "who", "--labels", "kind", "--columns", "x", "y"]


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype={"who": str})


@pytest.fixture
def table(folder):
    """Sixty people of two kinds, with two rows each. As numbers, their ids would not all differ."""
    rng = np.random.default_rng(0)
    grade = rng.integers(1, 4, 60)
    second = np.repeat(rng.random(60) < grade / 4, 2)
    x, y = rng.normal(3 * second, 1, (2, 120)).round(2)
    who = np.repeat(["007", "7", "1.1", "1.10", *map(str, range(100, 156))], 2)
    kind = np.where(np.arange(120) < 40, np.where(second, "=high", "low"), None)
    table = pd.DataFrame({"x": x, "y": y, "grade": np.repeat(grade, 2), "who": who, "kind": kind})
    table.assign(line=(1 + 2 * x + rng.normal(0, 0.5, 120)).round(2)).to_csv("t.csv", index=False)
    return table


def test_fit_and_show_give_the_librarys_coefficients(printed, table):
    fit = mf.Mixture(n_components=2, covariates=["grade"], random_state=0).fit(table, groups="who", labels="kind")
    found = json.loads(printed("fit", "t.csv", *STUDY, "--diagnose", "--json", "-o", "m.npz"))
    assert [each["term"] for each in found["coefficients"]] == ["intercept", "grade"]
    assert np.allclose([each["estimate"] for each in found["coefficients"]], fit.coefficients().estimate, atol=0.01)
    assert found["diagnosis"]["entropy"] == pytest.approx(fit.diagnose(table).entropy, abs=1e-3)
    assert found["left_out"] == {"line": "not asked for"}
    coefficients = str(mf.load("m.npz").coefficients())
    for text in (printed("fit", "t.csv", *STUDY), printed("show", "m.npz"), printed("show", "m.npz", "--profile")):
        assert text.endswith(f"{coefficients}\n")
        assert "is of 'low'" in text
        assert "Left out" not in text


def test_types_make_a_covariate_a_category_and_names_match_in_any_case(printed, table):
    text = printed("fit", "t.csv", "-k", 2, "--columns", "x", "--covariates", "GRADE", "--types", "grade=category")
    assert "grade[3]" in text


def test_score_classes_by_group_and_name(printed, table):
    printed("fit", "t.csv", *STUDY, "-o", "m.npz")
    model, scored = mf.load("m.npz"), frame(printed("score", "m.npz", "t.csv"))
    assert np.allclose(scored.log_density, model.logpdf(table))
    assert np.allclose(scored[["probability_=high", "probability_low"]], model.class_probabilities(table))
    assert list(scored.predicted_class) == [name.replace("=", "'=") for name in model.predict(table)]
    assert scored.probability_low[:8].nunique() == 4
    table.drop(columns="who").to_parquet("alone.parquet")
    assert frame(printed("score", "m.npz", "alone.parquet")).probability_low[:8].nunique() == 8
    assert "by itself" in printed.remarks
    assert len(frame(printed("score", "m.npz", "t.csv", "--oddest", 3)).reason) == 3
    printed("impute", "m.npz", "t.csv")
    assert "no covariates" in printed.remarks


def test_sample_keeps_what_it_is_given(printed, refusal, table):
    printed("fit", "t.csv", *STUDY, "-o", "m.npz")
    table.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        drawn = frame(printed("sample", "m.npz", "--inputs", name, "--labels"))
        assert drawn[["grade", "who"]].equals(table[["grade", "who"]])
        assert (drawn.groupby("who").drawn_class.nunique() == 1).all()
    assert list(frame(printed("sample", "m.npz", "-n", 3, "--given", "grade=1.25", "grade=2")).grade) == [1.25, 2, 1.25]
    assert "--inputs TABLE" in refusal("sample", "m.npz")
    assert "cannot fix 'x'" in refusal("sample", "m.npz", "--given", "x=1")


def test_booleans_and_whole_numbers_keep_their_spelling(printed, table):
    table.assign(high=np.where(table.x > 1, "up", "down"), odd=table.grade != 2).to_csv("t.csv", index=False)
    options = ["--regress", "high", "--on", "odd", "--response", "binomial", "--labels", "grade", "--shared", "y"]
    assert "log-odds that 'high' is 'up'" in printed("fit", "t.csv", *options, "-k", 3, "-o", "m.npz")
    assert "log-odds that 'high' is 'up'" in str(mf.load("m.npz").coefficients())
    assert printed("score", "m.npz", "t.csv").splitlines()[0].endswith(",probability_2,probability_3")
    assert frame(printed("sample", "m.npz", "--given", "odd=true", "y=0")).odd.all()
    assert frame(printed("sample", "m.npz", "--balance", "odd", "--given", "y=0")).odd.mean() == 0.5


def test_censoring_needs_a_limit(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "t.csv", "--censored", "x=:"])
    assert "a limit on one side" in capsys.readouterr().err


def test_one_regression_is_least_squares(printed, refusal, table):
    options = ["t.csv", "--regress", "line", "--on", "x", "--maximum-likelihood"]
    found, table = json.loads(printed("fit", *options, "-k", 1, "--json", "-o", "m.npz")), pd.read_csv("t.csv")
    line = stats.linregress(table.x, table.line)
    assert np.allclose([each["estimate"] for each in found["coefficients"]], [line.intercept, line.slope])
    residuals = table.line - line.intercept - line.slope * table.x
    expected = stats.norm.logpdf(residuals, 0, residuals.std(ddof=0))
    assert np.allclose(frame(printed("score", "m.npz", "t.csv")).log_density, expected, atol=1e-4)
    assert frame(printed("sample", "m.npz", "--given", "x=10")).line.mean() == pytest.approx(21, abs=1)
    assert json.loads(printed("select", *options, "-k", 1, "--json"))[0]["log_likelihood"] == pytest.approx(
        sum(expected)
    )
    assert "Residual standard" in printed("show", "m.npz")
    for command in (["impute", "m.npz", "t.csv"], ["plot", "m.npz", "-o", "p.png"], ["show", "m.npz", "--profile"]):
        assert "without --regress" in refusal(*command)


@pytest.mark.parametrize("request_", ["x=:2", "x=over"])
def test_censored_fit_is_scipys(printed, refusal, table, request_):
    table.assign(x=table.x.clip(upper=2), over=table.x >= 2).to_csv("t.csv", index=False)
    options = ["-k", 1, "--columns", "x", "--censored", request_, "--maximum-likelihood", "--tol", 1e-10]
    [column] = json.loads(printed("fit", "t.csv", *options, "--json", "-o", "m.npz"))["columns"]
    mean, sd = stats.norm.fit(stats.CensoredData.right_censored(table.x.clip(upper=2), table.x >= 2))
    assert [column["mean"], column["sd"]] == pytest.approx([mean, sd], abs=0.01)
    scored = frame(printed("score", "m.npz", "t.csv"))
    assert np.allclose(scored.log_density[scored.over], stats.norm.logsf(2, mean, sd), atol=0.01)
    assert (frame(printed("sample", "m.npz", "-n", 50)).x.max() == 2) == (request_ == "x=:2")
    assert "censored" in refusal("impute", "m.npz", "t.csv")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            "--covariates z --columns x",
            "first at row 4. The model is given it, so drop those rows, or fill them first with `mixframe",
        ),
        ("--groups z --columns x", "--groups is empty at row 4"),
        ("--groups g --covariates w --columns x", "within the group of row 3"),
        ("--censored x=w --columns x", "is 2 at row 3"),
        ("--covariates z --exclude z", "cannot leave it out"),
        ("--covariates x --regress x", "one role"),
        ("--covariates x --columns x", "no column is left"),
        ("--censored z=1: --columns x", "add it to --columns"),
        ("--on x", "--regress"),
        ("--regress x --trials w", "--response binomial"),
        ("--covariates nothing", "no column is named"),
    ],
)
def test_refusals_name_options_and_the_files_rows(refusal, options, words):
    Path("t.csv").write_text("x,z,g,w\n1.5,1,a,0\n,1,a,0\n2.5,2,b,2\n3.1,,b,3\n4.2,3,c,1\n")
    assert words in refusal("fit", "t.csv", *options.split())

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import mixframe as mf
from mixframe.data.rows import Rows
from mixframe.inference.diagnostics import diagnose
from mixframe.io.reading import read_cells
from mixframe.schema.schema import Column, Schema
from mixframe.selection.grid import Figures


def classes(levels, K=2):
    rng = np.random.default_rng(0)
    block = mf.Categorical.block([rng.dirichlet(np.full(n, 3), K) for n in levels])
    return mf.Model(
        (block,), np.full(K, 1 / K), Schema(tuple(Column("category", levels=tuple(range(n))) for n in levels))
    )


def drawn(model, n):
    return model.distribution.draw(n, np.random.default_rng(1))


def diagnosed(model, X, w=None):
    R = model.distribution.responsibilities(X)
    return diagnose(model, Rows(X, w, model.schema), R, np.ones(len(X)) if w is None else w, model.n_parameters)


def all_cells(levels):
    return np.array(list(itertools.product(*map(range, levels))), float)


def test_absolute_fit_is_that_of_the_whole_table():
    model, cells = classes((2, 3, 3, 4)), all_cells((2, 3, 3, 4))
    X = drawn(model, 100)
    observed, expected = (X[:, None] == cells).all(axis=2).sum(axis=0), 100 * model.pdf(cells)
    for found in diagnosed(model, X), diagnosed(model, cells, observed.astype(float)):
        assert found.chi_squared == pytest.approx(stats.chisquare(observed, expected).statistic)
        assert found.g_squared == pytest.approx(2 * special.rel_entr(observed, expected).sum())
        assert found.df == 72 - 1 - 17
        assert found.p_value == pytest.approx(stats.chi2.sf(found.g_squared, 54))
        assert "sparse" in str(found)
    assert "sparse" not in str(diagnosed(model, drawn(model, 1000)))


def test_with_missing_cells_the_model_is_compared_with_the_saturated_one():
    model, cells = classes((2, 3, 3)), all_cells((2, 3, 3))
    X, rng = drawn(model, 400), np.random.default_rng(2)
    X[:, 1:][rng.random((400, 2)) < 0.5 * X[:, :1]] = np.nan
    agrees = ((X[:, None] == cells) | np.isnan(X[:, None])).all(axis=2)
    best = optimize.minimize(lambda z: -np.log(agrees @ special.softmax(z)).sum(), np.zeros(18))
    found = diagnosed(model, X)
    assert found.g_squared == pytest.approx(2 * (-best.fun - model.logpdf(X).sum()), abs=1e-3)
    assert np.isnan(found.chi_squared)
    assert "missing at random" in str(found)
    X[::2, 0] = X[1::2, 1] = np.nan
    assert "no row is complete" in str(diagnosed(model, X))


def test_residuals_of_one_class_are_tests_of_independence_on_the_rows_that_have_both():
    X = drawn(classes((2, 3, 4)), 500)
    X[:100, 1] = np.nan
    found = diagnosed(classes((2, 3, 4), 1), X)
    for i, j in itertools.combinations(range(3), 2):
        pair = X[:, [i, j]][~np.isnan(X[:, [i, j]]).any(axis=1)]
        test = stats.chi2_contingency(stats.contingency.crosstab(*pair.T).count, correction=False)
        assert found.residuals[f"x{i}", f"x{j}"] == pytest.approx(test.statistic / test.dof)
    values = [record["residual"] for record in found.residuals.records()]
    assert values == sorted(values, reverse=True)


def test_residuals_at_maximum_likelihood_are_pearsons():
    X = drawn(classes((3,) * 4, 3), 2000)
    model = mf.Mixture(n_components=2, family=mf.Categorical(prior=0), random_state=0).fit(X).model_
    expected = 2000 * model.level_probabilities(0).T * model.weights @ model.level_probabilities(2)
    observed = stats.contingency.crosstab(X[:, 0], X[:, 2]).count
    pearson = ((observed - expected) ** 2 / expected).sum()
    assert diagnosed(model, X).residuals["x0", "x2"] == pytest.approx(pearson / 4, rel=1e-3)


def test_numbers_show_only_the_relation_that_the_model_lacks():
    def gaussians(covariance):
        return mf.Model.build("gaussian", [0.4, 0.6], means=[np.zeros(8), np.ones(8)], covariances=[covariance] * 2)

    covariance = 0.5 + 0.5 * np.eye(8)
    model, other = gaussians(covariance), covariance.copy()
    found = diagnosed(model, drawn(model, 1500))
    assert 0.7 < np.mean(list(found.residuals.values())) < 1.3
    assert np.isnan(found.g_squared)
    assert "x0 is not one" in str(found)
    other[2, 5] = other[5, 2] = 0.85
    first, second, *_ = diagnosed(model, drawn(gaussians(other), 1500)).residuals.items()
    assert first[0] == ("x2", "x5")
    assert first[1] > 10 > 4 > second[1]


def test_a_copied_column_changes_neither_the_fit_nor_the_residuals():
    X = drawn(classes((3,) * 4), 1000)
    table = {name: np.array(list("xyz"))[X[:, j].astype(int)] for name, j in zip("abcde", (0, 1, 2, 3, 0), strict=True)}
    model = mf.Mixture(n_components=2, random_state=0).fit(table).model_
    found = diagnosed(model, read_cells(model.schema, table))
    assert found.df == 81 - 1 - 17
    assert found.p_value > 0.01
    assert max(found.residuals.values()) < 3


def test_one_hot_columns_count_as_the_category_that_they_stand_for():
    X = drawn(classes((3,) * 4), 1000)
    table = {name: np.array(list("xyz"))[X[:, j].astype(int)] for j, name in enumerate("abc")}
    table |= {f"d{level}": X[:, 3] == level for level in range(3)}
    model = mf.Mixture(n_components=2, random_state=0).fit(table).model_
    assert diagnosed(model, read_cells(model.schema, table)).df == 81 - 1 - 17


def test_many_levels_are_merged():
    model = classes((3000, 3000, 2))
    assert max(diagnosed(model, drawn(model, 3000)).residuals.values()) < 3


def test_classification_by_hand():
    R, w = np.array([[0.9, 0.1, 0], [0.6, 0.4, 0], [0.2, 0.7, 0.1]]), np.array([1.0, 2, 1])
    found = diagnose(None, Rows(np.zeros((3, 1))), R, w, 0)
    np.testing.assert_allclose(found.classification, [[2.1 / 2.3, 0.2 / 2.3, 0], [0.9 / 1.6, 0.7 / 1.6, 0], [0, 1, 0]])
    np.testing.assert_allclose(found.average_posterior, [[0.7, 0.3, 0], [0.2, 0.7, 0.1], [np.nan] * 3])
    assert found.error_rate == pytest.approx(0.3)
    assert str(found).startswith("How each class")
    with pytest.raises(ValueError, match="shape"):
        diagnose(None, Rows(np.zeros((3, 1))), R, w[:2], 0)


def test_entropy_is_that_of_a_selection():
    X = drawn(model := classes((3,) * 4), 200)
    assert diagnosed(model, X).entropy == pytest.approx(Figures.of(model, Rows(X, None, model.schema)).entropy)

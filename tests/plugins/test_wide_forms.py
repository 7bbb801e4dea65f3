"""The routes for tied and low-rank covariances in many columns, against those that form every matrix."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import FactorAnalysis

import mixframe as mf
from mixframe.api import Rows
from mixframe.api.fast import em_map, kernels
from mixframe.api.toolkit import em_step
from mixframe.testing import check_family
from support import blobs

FORMS = {"tied": {"covariance": "tied"}, "lowrank": {"covariance": "lowrank", "rank": 5}}
TABLES = {
    "plain": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "rounded": np.rint,
    "offset": lambda X: X + 1e6,
    "scales": lambda X: X * np.geomspace(1e-20, 1e20, X.shape[1]),
    "far apart": lambda X: X + 1e7 * (np.arange(len(X)) % 7 == 0)[:, None],
    "dependent": lambda X: np.c_[X[:, 1:], X[:, 1] + 1e-3 * X[:, 0]],
    "holes": lambda X: np.where(np.arange(X.size).reshape(X.shape) % 101 == 0, np.nan, X),
}
X = blobs(2100, 43, 7, gap=0.7)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(family, table, max_iter=1, **settings):
    return mf.Mixture(family, 7, max_iter=max_iter, random_state=0, **settings).fit(table).model_


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", [mf.Gaussian, mf.StudentT])
@pytest.mark.parametrize("form", FORMS)
def test_scores_and_steps_are_those_of_the_full_matrices(form, kind, table):
    cells = TABLES[table](X)
    model = fitted(kind(**FORMS[form]), cells)
    (block,), rows = model.blocks, Rows(cells, np.random.default_rng(0).integers(0, 3, len(X)).astype(float))
    means, factors = block.family.frame(block.params)
    expected = np.empty(len(X))
    kernels.Ellipses(model.weights, means, factors, None, block.params.get("dofs")).logpdf(cells, expected)
    assert_allclose(model.logpdf(cells), expected, rtol=1e-9)

    iteration, point, model_at = em_map(model, rows)
    point, _, _, scores, _ = kernels.iterate(iteration, point, point, 0, (), 1, 0, False)
    (score, plain), quick = em_step(model, rows), model_at(point)
    assert_allclose(scores[0], score, rtol=1e-10)
    assert_allclose(quick.weights, plain.weights, rtol=1e-7)
    for name, value in plain.blocks[0].params.items():
        size = abs(value).max(axis=1 if (form, name) == ("tied", "factors") else 0, keepdims=True)
        assert_allclose(quick.blocks[0].params[name] / size, value / size, atol=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_no_matrix_is_formed_for_each_component(form, monkeypatch):
    model = fitted(mf.StudentT(**FORMS[form]), X)
    monkeypatch.setattr(type(model.blocks[0].family.form), "expand", None)
    iteration, point, model_at = em_map(model, Rows(X))
    assert model_at(kernels.iterate(iteration, point, point, 0, (), 3, 0, True)[0]).logpdf(X).sum() > -1e6


@pytest.mark.parametrize("form", [*FORMS.values(), {"covariance": "diag"}, {}])
def test_threads_and_the_length_of_a_step_change_no_bit(form, monkeypatch):
    table = blobs(6000, 43, 7, gap=2).astype(np.float32)
    first = fitted(mf.Gaussian(**form), table, 4, n_jobs=1, tol=0)
    monkeypatch.setattr("mixframe_plugins.optimizers.em.STEP_SECONDS", 0)
    assert_array_equal(first.flatten(), fitted(mf.Gaussian(**form), table, 4, n_jobs=3, tol=0).flatten())


@pytest.mark.parametrize("form", FORMS)
def test_an_infinite_cell_is_refused_and_the_kernel_travels(form):
    model, table = fitted(mf.Gaussian(**FORMS[form]), X), X.copy()
    out = np.empty(len(X))
    pickle.loads(pickle.dumps(model.encoded.kernel)).logpdf(X, out)
    assert_allclose(out, model.logpdf(X))
    table[1234, 5] = np.inf
    with pytest.raises(ValueError, match="row 1234, column 5"):
        model.logpdf(table)


def test_thin_loadings_find_factor_analysis():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(500, 30)) * np.linspace(0.5, 1, 30)
    ours = mf.Mixture(mf.Gaussian("lowrank", rank=2, prior=0), 1, tol=1e-10).fit(rows)
    theirs = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(rows)
    assert_allclose(ours.covariances_[0], theirs.get_covariance(), atol=5e-3)


def test_the_gradient_of_the_prior_on_thin_loadings_matches_differences():
    block = fitted(mf.StudentT("lowrank", rank=2), X[:200, :16]).blocks[0]
    point, direction = block.coordinates.point, np.random.default_rng(0).normal(size=block.coordinates.size)
    ahead, behind = (block.family.log_prior(block.moved_to(point + h * direction).params)[0] for h in (1e-6, -1e-6))
    assert_allclose(block.pull(block.family.log_prior(block.params)[1]) @ direction, (ahead - behind) / 2e-6, rtol=1e-5)


def test_a_product_keeps_its_low_rank_factor_in_form():
    table = np.c_[X[:300, :16], np.arange(300) % 3]
    family = mf.Product([(mf.Gaussian("lowrank", rank=2), range(16)), (mf.Categorical(), [16])])
    history = mf.Mixture(family, 2, optimizer=mf.EM(accelerate=False), max_iter=8, random_state=0).fit(table)
    assert 0 <= history.score(table) - history.history_[-1] < 0.2


def test_the_family_passes_its_checks_with_thin_loadings(monkeypatch):
    monkeypatch.setattr("mixframe_plugins.families.covariance.THIN", 2)
    check_family(mf.Gaussian("lowrank", rank=1))


def test_a_tied_start_is_the_pooled_covariance_of_soft_shares():
    R = np.random.default_rng(0).dirichlet(np.full(7, 0.2), len(X)) * np.arange(len(X))[:, None] / 1000
    params = mf.Gaussian("tied", prior=0).init(X, R, np.random.default_rng(0))
    expected = sum(r.sum() * np.cov(X.T, aweights=r, bias=True) for r in R.T) / R.sum()
    assert_allclose(params["factors"] @ params["factors"].T, expected, atol=1e-8)
    assert_allclose(params["means"], R.T @ X / R.sum(axis=0)[:, None])


@pytest.mark.parametrize("form", [*FORMS.values(), {"covariance": "diag"}])
def test_a_dask_table_takes_the_same_steps(form):
    lazy = pytest.importorskip("dask.array").from_array(X.astype(np.float32), chunks=(800, -1))
    local, remote = (fitted(mf.StudentT(**form), table, 3, tol=0) for table in (X.astype(np.float32), lazy))
    assert_allclose(remote.logpdf(X), local.logpdf(X), rtol=1e-7)

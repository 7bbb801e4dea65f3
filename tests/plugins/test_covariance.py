"""The forms of covariance, for Gaussian and Student-t components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import FactorAnalysis

import mixframe as mf
from mixframe.api import Positive
from mixframe.testing import check_family
from support import blobs, logpdf

FORMS = ["full", "tied", "diag", "spherical", "proportional", "lowrank"]
FAMILIES = {"gaussian": mf.Gaussian, "student": mf.StudentT, "fixed": lambda form: mf.StudentT(form, dof=5)}
each_form = pytest.mark.parametrize("form", [*FORMS, "EII", "VEI", "EVE", "VEV"])
each_family = pytest.mark.parametrize("family", FAMILIES)
X = blobs(150, 4, gap=3.0)


def fitted(family, X=X, **settings):
    return mf.Mixture(family, 3, random_state=0, **settings).fit(X)


def shaken(family, d=4):
    """A block with a prior, away from any optimum."""
    block = fitted(family, X[:, :d]).model_.blocks[0]
    return block.moved_to(block.coordinates.point + 0.1 * np.random.default_rng(0).normal(size=block.coordinates.size))


def differences(function, block):
    point, steps = block.coordinates.point, 1e-5 * np.eye(block.coordinates.size)
    return np.array([function(block.moved_to(point + h)) - function(block.moved_to(point - h)) for h in steps]) / 2e-5


@each_family
@each_form
@pytest.mark.parametrize("d", [1, 4])
def test_gradients_of_the_likelihood_and_the_prior_match_differences(family, form, d):
    block, rows = shaken(FAMILIES[family](form), d), X[:40, :d]
    R = np.random.default_rng(1).normal(size=(40, 3))
    expected = differences(lambda moved: (R * moved.raw_log_density(rows)).sum(), block)
    assert_allclose(block.pull(block.family.pullback(block.params, rows, R)), expected, rtol=1e-5, atol=1e-5)
    expected = differences(lambda moved: moved.family.log_prior(moved.params)[0], block)
    assert abs(expected).max() > 0.01
    assert_allclose(block.pull(block.family.log_prior(block.params)[1]), expected, rtol=1e-5, atol=1e-6)


@each_form
def test_the_gradient_of_roughness_matches_differences(form):
    block, weights, units = shaken(mf.Gaussian(form)), np.array([0.2, 0.3, 0.5]), np.array([1, 2, 0.5, 3])
    expected = differences(lambda moved: moved.family.roughness(moved.params, weights, units)[0], block)
    gradient = block.pull(block.family.roughness(block.params, weights, units)[2])
    assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7 * abs(expected).max())


@each_family
@each_form
@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_em_never_loses(family, form, holes):
    table = np.where(holes & (np.random.default_rng(0).random(X.shape) < 0.1), np.nan, X)
    settings = {"optimizer": mf.EM(accelerate=False), "max_iter": 30, "tol": 0, "random_state": 0}
    history = mf.Mixture(FAMILIES[family](form), 4, **settings).fit(table).history_  # three would start converged
    assert np.diff(history).min() > -1e-7
    assert history[-1] > history[0]


@each_form
@pytest.mark.parametrize("kind", [mf.Gaussian, mf.StudentT])
def test_em_ends_where_the_gradient_vanishes(kind, form):
    options = {"dof": 5} if kind is mf.StudentT else {}
    rows = blobs(900, 4)
    model = fitted(kind(form, prior=0, rounding=False, **options), rows, tol=1e-9, max_iter=5000).model_
    block = model.blocks[0]
    gradient = block.pull(block.family.pullback(block.params, rows, model.responsibilities(rows)))
    assert abs(gradient).max() / len(rows) < 1e-3


@pytest.mark.parametrize(("form", "scales"), list(zip(FORMS, [30, 10, 12, 3, 9 + 3, 3 * (4 + 4)], strict=True)))
def test_parameters_are_counted(form, scales):
    counts = [fitted(family(form)).model_.n_parameters for family in FAMILIES.values()]
    assert counts == [2 + 12 + scales + dofs for dofs in (0, 3, 0)]


@pytest.mark.parametrize(("rank", "scales"), [(2, 6 + 11), (4, 21), (9, 21)])
def test_a_low_rank_counts_no_rotations_and_never_more_than_a_full_matrix(rank, scales):
    model = mf.Mixture(mf.Gaussian("lowrank", rank=rank), 1).fit(blobs(200, 6)).model_
    assert model.n_parameters == 6 + scales


def test_built_models_have_the_covariances_that_their_forms_describe():
    rng, weights = np.random.default_rng(0), [0.4, 0.6]
    means, loadings, deviations = rng.normal(size=(2, 4)), rng.normal(size=(2, 4, 2)), rng.uniform(1, 2, (2, 4))
    family = mf.Gaussian("lowrank", rank=2)
    model = mf.Model.build(family, weights, means=means, loadings=loadings, deviations=deviations)
    matrices = loadings @ loadings.mT + deviations[:, None] ** 2 * np.eye(4)
    assert_allclose(model.logpdf(X), logpdf(X, weights, means, matrices))

    shape = np.linalg.cholesky(matrices[0])
    model = mf.Model.build(mf.Gaussian("proportional"), weights, means=means, shape=shape, sizes=[1, 3])
    assert_allclose(model.logpdf(X), logpdf(X, weights, means, [matrices[0], 9 * matrices[0]]))


@each_family
@each_form
def test_a_saved_model_scores_the_same_and_has_the_same_marginals(family, form, tmp_path):
    model = fitted(FAMILIES[family](form)).model_
    model.save(tmp_path / "model.npz")
    loaded = mf.load(tmp_path / "model.npz")
    assert_array_equal(loaded.logpdf(X), model.logpdf(X))
    assert loaded.n_parameters == model.n_parameters
    assert_allclose(loaded.marginal([3, 1]).logpdf(X[:, [3, 1]]), model.logpdf(X * [np.nan, 1, np.nan, 1]))


def test_one_low_rank_component_is_factor_analysis():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 8)) + rng.normal(size=(500, 8)) * np.linspace(0.5, 1, 8)
    ours = mf.Mixture(mf.Gaussian("lowrank", rank=2, prior=0), 1, tol=1e-10).fit(rows)
    theirs = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(rows)
    assert_allclose(ours.covariances_[0], theirs.get_covariance(), atol=2e-3)


def test_proportional_components_find_one_shape_and_their_sizes():
    shape = np.array([[1, 0.95], [0.95, 1]])
    laws = [stats.multivariate_normal([60 * k, 0], 4**k * shape) for k in range(3)]
    mixture = fitted(mf.Gaussian("proportional"), np.vstack([law.rvs(2000, k) for k, law in enumerate(laws)]))
    assert_allclose(mixture.covariances_[np.argsort(mixture.means_[:, 0])], [law.cov for law in laws], rtol=0.08)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "spherical"])
def test_the_columns_units_change_only_the_jacobian(form):
    units = np.array([1e-6, 1, 1e6, 3])
    expected = fitted(mf.StudentT(form)).score_samples(X) - np.log(units).sum()
    assert_allclose(fitted(mf.StudentT(form), X * units).score_samples(X * units), expected, atol=0.02)


@each_form
@pytest.mark.parametrize("rows", [blobs(8, 20), np.c_[X, X[:, 0], np.ones(150)]], ids=["wide", "dependent"])
def test_degenerate_tables_fit(form, rows):
    assert np.isfinite(fitted(mf.StudentT(form), rows).score_samples(rows + 0.1)).all()


@pytest.mark.parametrize("options", [{"rank": 2}, {"covariance": "lowrank", "rank": 0}])
def test_a_misplaced_or_bad_rank_is_refused(options):
    with pytest.raises(ValueError, match="rank"):
        mf.Gaussian(**options)


@pytest.mark.usefixtures("scratch_registry")
def test_a_form_may_be_an_object_of_the_users_own(tmp_path):
    @mf.register
    class CommonVariances(mf.CovarianceForm):
        name = "common_variances"
        dense = False

        def kinds(self, d):
            return {"deviations": Positive((d,), shared=True)}

        def expand(self, params):
            return np.broadcast_to(params["deviations"], params["means"].shape)

        def contract(self, factors, counts, old):
            return {"deviations": np.sqrt(counts @ factors**2 / counts.sum())}

        def pull(self, params, by_covariances):
            return {"deviations": 2 * by_covariances.sum(axis=0) * params["deviations"]}

    check_family(mf.Gaussian(CommonVariances()))
    X = blobs(gap=30)
    model = mf.Mixture(mf.Gaussian(CommonVariances(), prior=0), 3, random_state=0).fit(X).model_
    assert_allclose(model.blocks[0].params["deviations"] ** 2, X.reshape(-1, 3, 2).var(axis=0).mean(axis=0), rtol=1e-3)
    for each in (model, mf.Mixture(mf.StudentT(mf.LowRank(1)), 2).fit(X).model_):
        each.save(tmp_path / "m.npz")
        assert_allclose(mf.load(tmp_path / "m.npz").logpdf(X), each.logpdf(X), rtol=0)

"""Parameters that the user holds fixed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import mixframe as mf
from support import FORMS, blobs, known, log_joint

WAYS = ["GaussianMixture", "em", "gradient"]
SIZES = {"full": 3, "tied": 3, "diag": 2, "spherical": 1}  # of one covariance, at d = 2


def truth(form):
    weights, means, covariances, matrices = known(form)
    means = means + 4 * np.array([[0, 0], [1, 0], [0, 1]])
    X = mf.Model.build(mf.Gaussian(form), weights, means=means, covariances=covariances).sample(400, rng=0)
    return X, {"weights": weights, "means": means, "covariances": covariances}, matrices


def estimator(way, form, fixed):
    if way == "GaussianMixture":
        return mf.GaussianMixture(3, covariance_type=form, fixed=fixed, tol=1e-10, random_state=0)
    family = mf.Gaussian(form, prior=0, rounding=False)
    return mf.Mixture(family, 3, optimizer=way, fixed=fixed, tol=1e-10, random_state=0)


def assert_the_rest_is_likeliest(model, X, form, held):
    """What is not held is where a plain M-step would put it."""
    weights, (means, matrices) = model.weights, model.component_moments()
    R = special.softmax(log_joint(X, weights, means, matrices), axis=1)
    counts, offsets = R.sum(axis=0), X - means[:, None]
    scatters = (offsets.mT * R.T[:, None]) @ offsets / counts[:, None, None]
    scatters = {
        "full": scatters,
        "tied": np.array([np.average(scatters, 0, counts)] * 3),
        "diag": scatters * np.eye(2),
        "spherical": scatters.trace(0, 1, 2)[:, None, None] / 2 * np.eye(2),
    }[form]
    free = {name: ~np.isin(range(3), held.get(name, [])) for name in ("weights", "means", "covariances")}
    assert_allclose(
        weights[free["weights"]] * counts[free["weights"]].sum(),
        (counts * weights[free["weights"]].sum())[free["weights"]],
        rtol=2e-3,
    )
    assert_allclose(means[free["means"]], (R.T @ X / counts[:, None])[free["means"]], atol=2e-3)
    assert_allclose(matrices[free["covariances"]], scatters[free["covariances"]], atol=5e-3)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("form", "name", "components"),
    [
        (form, name, components)
        for form in FORMS
        for name in ("weights", "means", "covariances")
        for components in ([0, 1, 2], [2], [2, 0])
        if (form, name) != ("tied", "covariances") or len(components) == 3
    ],
    ids=str,
)
def test_held_values_keep_their_bits_and_the_rest_is_fitted(way, form, name, components, tmp_path):
    X, values, matrices = truth(form)
    whole = len(components) == 3
    fit = estimator(way, form, {name: values[name] if whole else {k: values[name][k] for k in components}}).fit(X)
    expected = matrices if name == "covariances" and way != "GaussianMixture" else values[name]
    place = ... if whole else components
    assert_array_equal(getattr(fit, name + "_")[place], expected[place])
    assert_the_rest_is_likeliest(fit.model_, X, form, {name: components})

    each = {"weights": 1, "means": 2, "covariances": SIZES[form]}
    totals = {"weights": 2, "means": 6, "covariances": SIZES[form] * (1 if form == "tied" else 3)}
    count = sum(totals.values()) - (totals[name] if whole else each[name] * len(components))
    assert fit.bic(X) == pytest.approx(-2 * fit.score_samples(X).sum() + count * np.log(len(X)))

    fit.model_.save(tmp_path / "model.npz")
    loaded = mf.load(tmp_path / "model.npz")
    assert loaded.n_parameters == count
    assert_array_equal(loaded.flatten(), fit.model_.flatten())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", FORMS)
def test_with_everything_held_the_fit_is_the_given_model(way, form):
    X, values, matrices = truth(form)
    fit = estimator(way, form, values).fit(X)
    assert fit.model_.n_parameters == 0
    assert_allclose(fit.score_samples(X), special.logsumexp(log_joint(X, *list(values.values())[:2], matrices), axis=1))


@pytest.mark.parametrize("way", WAYS)
def test_holds_last_through_missing_cells_and_batches(way):
    X, values, _ = truth("full")
    X[::5, 0] = np.nan
    fixed = {name: {k: values[name][k]} for k, name in enumerate(values)}
    stream = estimator(way, "full", fixed)
    for batch in np.split(X, 4):
        stream.partial_fit(batch)
    for fit in (estimator(way, "full", fixed).fit(X), stream):
        for k, name in enumerate(values):
            assert_array_equal(getattr(fit, name + "_")[k], values[name][k])
        assert_allclose(fit.means_, values["means"], atol=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_a_held_mean_takes_the_cluster_that_it_lies_in(seed):
    X = blobs()
    fit = mf.GaussianMixture(3, fixed={"means": {0: X[2::3].mean(axis=0)}}, random_state=seed).fit(X)
    assert fit.score(X) == pytest.approx(mf.GaussianMixture(3, random_state=0).fit(X).score(X), abs=1e-4)


def test_a_students_held_covariance_is_its_scale_matrix():
    fit = mf.Mixture("student", 1, fixed={"covariances": [4 * np.eye(2)], "dofs": [6]}).fit(blobs(count=1))
    assert_allclose(fit.covariances_[0], 6 * np.eye(2))
    assert fit.model_.n_parameters == 2


@pytest.mark.parametrize("family", [[("gaussian", 2), ("uniform", 1)], mf.Warped("student")], ids=["mixed", "warped"])
def test_weights_can_be_held_for_any_family(family):
    weights = mf.Mixture(family, 3, fixed={"weights": {2: 0.07}}, random_state=0).fit(blobs(count=2)).weights_
    assert weights[2] == 0.07
    assert weights.sum() == pytest.approx(1, abs=1e-15)


def test_holding_nothing_is_an_ordinary_fit():
    assert_array_equal(*(mf.Mixture(fixed=fixed, random_state=0).fit(blobs()).means_ for fixed in ({}, None)))


def test_a_fit_does_not_share_the_users_array():
    covariances = np.array([np.eye(2)])
    fit = mf.GaussianMixture(fixed={"covariances": covariances}).fit(blobs())
    covariances *= 2
    assert_array_equal(fit.covariances_[0], np.eye(2))


@pytest.mark.parametrize(
    ("fixed", "settings", "message"),
    [
        ([0.5, 0.5], {}, "must be a dict"),
        ({0: [0, 0]}, {}, "must be a dict"),
        ({"mean": [[0, 0]] * 2}, {}, r"only \['weights', 'means', 'covariances'\]"),
        ({"means": {}}, {}, "names no component"),
        ({"means": {2: [0, 0]}}, {}, "from 0 to 1"),
        ({"means": [[0, 0]]}, {}, r"shape \(2, 2\)"),
        ({"means": {0: [0, np.nan]}}, {}, "finite"),
        ({"means": {0: "origin"}}, {}, "must hold numbers"),
        ({"weights": [0.5, 0.6]}, {}, "sum to one"),
        ({"weights": {0: 1}}, {}, "sum to one"),
        ({"weights": {0: 0}}, {}, "above zero"),
        ({"covariances": {0: [[1, 2], [2, 1]]}}, {}, "positive definite"),
        ({"covariances": {0: np.eye(2)}}, {"family": mf.Gaussian("tied")}, "share their covariances"),
        ({"covariances": {0: np.eye(2)}}, {"family": mf.Gaussian("lowrank")}, "can hold only"),
        ({"weights": {0: 0.5}}, {"n_components": "auto"}, "given number of components"),
        ({"weights": {0: 0.5}}, {"optimizer": "split_merge"}, "none can be fixed"),
        ({"means": {0: [0, 0]}}, {"family": [("gaussian", 1), ("student", 1)]}, "single family"),
        ({"means": {0: [0, 0]}}, {"bounds": (-99, None)}, "only weights"),
    ],
)
def test_what_cannot_be_held_is_refused(fixed, settings, message):
    with pytest.raises(ValueError, match=message):
        mf.Mixture(**{"n_components": 2} | settings, fixed=fixed).fit(blobs())

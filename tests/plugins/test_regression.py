import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from mixframe.api import Model, Rows
from mixframe.api.toolkit import Column, Schema, block_from_shares, em_step, load, run_em
from mixframe_plugins import Regression

KINDS = {
    "gaussian": {},
    "tobit": {},
    "poisson": {"response": "poisson"},
    "rates": {"response": "poisson", "exposure": "n"},
    "binary": {"response": "binomial"},
    "trials": {"response": "binomial", "trials": "n"},
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def prepared(kind, X, **options):
    """The family and the rows, for a table of the response, any size, terms named a, b, ... and any side."""
    sizes = [Column(role="size", source="n")] * (kind in ("rates", "trials"))
    sides = [Column(role="side", source="y")] * (kind == "tobit")
    names = "abcdefghijkl"[: X.shape[1] - 1 - len(sizes) - len(sides)]
    terms = [Column(role="term", source=name) for name in names]
    rows = Rows(X, None, Schema((Column(), *sizes, *terms, *sides), is_encoded=True))
    family = Regression("y", list(names), **KINDS[kind], **options)
    return (family.censored() if sides else family).prepare(rows.columns), rows


def table(kind, n=250, terms=3):
    """Rows from two regressions, and their labels as responsibilities."""
    rng = np.random.default_rng(0)
    T, labels, sizes = rng.normal(0, 0.5, (n, terms)), rng.integers(2, size=n), rng.integers(1, 30, n)
    eta = labels + (T * rng.normal(size=(2, terms))[labels]).sum(axis=1)
    y = rng.normal(eta, 0.3 + 0.3 * labels)
    columns = {
        "gaussian": [y, T],
        "tobit": [y.clip(-0.3, 1.5), T, 1.0 * (y > 1.5) - (y < -0.3)],
        "poisson": [rng.poisson(np.exp(eta)), T],
        "rates": [rng.poisson(70.5 * sizes * np.exp(eta)), 70.5 * sizes, T],
        "binary": [rng.binomial(1, special.expit(eta)), T],
        "trials": [rng.binomial(sizes, special.expit(eta)), sizes, T],
    }
    return np.column_stack(columns[kind]), np.eye(2)[labels]


def started(family, rows, R):
    block = block_from_shares(family, rows.X, R, np.random.default_rng(0)).checked()
    return Model((block,), np.full(block.count, 1 / block.count), rows.schema).anchored()


def specimen(kind, terms=3, **options):
    X, R = table(kind, terms=terms)
    block = started(*prepared(kind, X, **options), R).blocks[0]
    return block.family, dict(block.params), X, 0.2 + 0.6 * R


def fitted(family, rows):
    """The block of one regression."""
    return run_em(started(family, rows, np.ones((rows.n, 1))), rows, 200, 1e-13)[1].blocks[0]


def reference(kind, beta, deviations, X):
    has_size, y = kind in ("rates", "trials"), X[:, :1]
    size = X[:, 1:2] if has_size else 1
    eta = beta[:, 0] + X[:, 1 + has_size : has_size + beta.shape[1]] @ beta[:, 1:].T
    if kind in ("poisson", "rates"):
        return stats.poisson.logpmf(y, size * np.exp(eta))
    if kind in ("binary", "trials"):
        return stats.binom.logpmf(y, size, special.expit(eta))
    z, side = (y - eta) / deviations, X[:, -1:] * (kind == "tobit")
    return np.where(side, special.log_ndtr(-side * z), -z * z / 2 - np.log(deviations * np.sqrt(2 * np.pi)))


def differences(function, params):
    def slope(name, at):
        step = np.zeros(params[name].shape)
        step[at] = 1e-5
        return (function(params | {name: params[name] + step}) - function(params | {name: params[name] - step})) / 2e-5

    return {name: np.reshape([slope(name, at) for at in np.ndindex(x.shape)], x.shape) for name, x in params.items()}


@every_kind
@pytest.mark.parametrize("terms", [0, 3, 9])
def test_log_densities_match_scipy(kind, terms):
    family, params, X, _ = specimen(kind, terms, shared="a" if terms else ())
    expected = reference(kind, family.coefficients(params), family.deviations(params), X)
    assert_allclose(family.log_density(params, X), expected, atol=1e-9)
    assert family.log_density(params, X[:0]).shape == (0, 2)


@every_kind
def test_a_missing_response_adds_nothing(kind):
    family, params, X, R = specimen(kind)
    X[:50, 0] = np.nan
    assert not family.log_density(params, X)[:50].any()
    assert_allclose(family.statistics(params, X, R), family.statistics(params, X[50:], R[50:]), atol=1e-7)


def test_impossible_counts_have_no_probability():
    family, params, X, _ = specimen("trials")
    X[:3, 0] = -1, 0.5, X[2, 1] + 1
    assert (family.log_density(params, X)[:3] == -np.inf).all()


@every_kind
def test_the_kernel_and_the_sweep_agree_with_the_plain_methods(kind):
    family, params, X, R = specimen(kind)
    weights, w, others = np.array([0.3, 0.7]), R[:, 0].copy(), -5 * R[:, 1]
    joint = family.log_density(params, X) + np.log(weights)
    kernel, total = pickle.loads(pickle.dumps(family.kernel(params, weights))), special.logsumexp(joint, axis=1)
    answers = {"logpdf": total, "responsibilities": special.softmax(joint, axis=1), "labels": joint.argmax(axis=1)}
    for method, expected in answers.items():
        getattr(kernel, method)(np.asfortranarray(X), out := np.empty_like(expected))
        assert_allclose(out, expected, atol=1e-9)
    total = np.logaddexp(total, others)
    R = np.exp(joint - total[:, None]) * w[:, None]
    expected = [w @ total, *R.sum(axis=0), *family.statistics(params, X, R).ravel()]
    assert_allclose(family.sweep(params, weights)(X, w, others), expected, atol=1e-8)


@every_kind
def test_gradients_match_finite_differences(kind):
    family, params, X, R = specimen(kind, 5, shared=["b", "d"])
    R -= 0.3
    for gradient, function in (
        (family.pullback(params, X, R), lambda p: (R * family.log_density(p, X)).sum()),
        (family.log_prior(params)[1], lambda p: family.log_prior(p)[0]),
    ):
        for name, expected in differences(function, params).items():
            assert_allclose(gradient[name], expected, rtol=1e-5, atol=1e-5)
    assert all(x.shape == params[name].shape for name, x in family.curvature(params, np.ones(2)).items())


@every_kind
@pytest.mark.parametrize("options", [{"prior": 0}, {"shared": ["a", "c"]}])
def test_updates_climb_from_far_away_to_a_stationary_point(kind, options):
    family, params, X, R = specimen(kind, **options)
    params["intercepts"] = params["intercepts"] + [-8, 8]
    last = -np.inf
    for _ in range(80):
        score = (R * family.log_density(params, X)).sum() + family.log_prior(params)[0]
        assert score >= last - 1e-7
        last, params = score, family.update(params, R.sum(axis=0), family.statistics(params, X, R))
    for name, gradient in family.pullback(params, X, R).items():
        assert_allclose(gradient + family.log_prior(params)[1][name], 0, atol=1e-5)


@pytest.mark.parametrize("terms", [1, 3, 7, 12])
def test_one_update_is_weighted_least_squares(terms):
    family, params, X, R = specimen("gaussian", terms, prior=0)
    statistics = family.statistics(params, X, R)
    new = family.update(params, R.sum(axis=0), statistics)
    for k, root in enumerate(np.sqrt(R.T)):
        beta, squares, *_ = np.linalg.lstsq(np.c_[np.ones(len(X)), X[:, 1:]] * root[:, None], X[:, 0] * root)
        assert_allclose(family.coefficients(new)[k], beta)
        assert_allclose(new["deviations"][k] ** 2, squares / R[:, k].sum())
    assert_allclose(family.rebased(params, new, statistics), family.statistics(new, X, R), atol=1e-10)


def test_a_censored_fit_is_the_tobit_estimate():
    X, _ = table("tobit", terms=1)
    block = fitted(*prepared("tobit", X, prior=0))
    best = optimize.minimize(lambda p: -reference("tobit", p[None, :2], np.exp(p[2]), X).sum(), np.zeros(3)).x
    assert_allclose(np.concatenate([*map(np.ravel, block.params.values())]), [*best[:2], np.exp(best[2])], atol=1e-4)


@pytest.mark.parametrize("z", [-50, 5, 19.9, 20.1, 40, 1e4])
def test_censoring_is_accurate_in_far_tails(z):
    family, *_ = specimen("tobit", 0)
    params, X = {"intercepts": np.zeros(1), "deviations": np.ones(1)}, np.array([[z, 1.0], [-z, -1.0]])
    assert_allclose(family.log_density(params, X), special.log_ndtr(-z), rtol=1e-12)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
    gradient = family.pullback(params, X[:1], np.ones((1, 1)))
    assert_allclose([gradient["intercepts"][0], gradient["deviations"][0]], [hazard, z * hazard], 1e-10, 1e-12)


def test_a_fit_follows_the_units_and_a_huge_offset():
    X, R = table("gaussian")
    fits = []
    for cells in (X, X * [10, 1, 1, 1] + [1e9, 0, 0, 0]):
        family, rows = prepared("gaussian", cells)
        model = started(family, rows, R)
        for _ in range(10):
            model = em_step(model, rows)[1]
        fits.append(model.blocks[0].params)
    for name, value in fits[0].items():
        assert_allclose(fits[1][name] - 1e9 * (name == "intercepts"), 10 * value, atol=1e-5)


@every_kind
@pytest.mark.parametrize("prior", [0, 1])
def test_collinear_terms_and_nearly_empty_components_do_no_harm(kind, prior):
    X, _ = table(kind)
    X[:, 3] = X[:, 2]
    R = np.zeros((len(X), 3))
    R[:, 0], R[:2, 1] = 1, 1
    family, rows = prepared(kind, X, prior=prior, shared="c")
    model = started(family, rows, R)
    params = model.blocks[0].params
    model.blocks[0].with_params(family.update(params, R.sum(axis=0), family.statistics(params, X, R))).checked()
    assert run_em(model, rows, 20, 0)[0] > model.mean_logpdf(rows)


def test_the_prior_keeps_separation_finite():
    x = np.linspace(-1, 1, 40)
    assert 5 < fitted(*prepared("binary", np.c_[x > 0, x])).params["slopes"].item() < 20
    assert fitted(*prepared("poisson", np.c_[0 * x, x])).params["intercepts"].item() > -10


def test_a_deviation_stays_above_that_of_rounding():
    x = np.arange(60) % 6
    assert_allclose(fitted(*prepared("gaussian", np.c_[x / 10, x - 2.5])).params["deviations"], 0.1 / np.sqrt(12))
    assert fitted(*prepared("gaussian", np.c_[x / 10, x - 2.5], prior=0)).params["deviations"] < 1e-7


@every_kind
def test_drawn_responses_give_back_the_coefficients(kind):
    family, params, X, _ = specimen(kind, prior=0)
    X = np.tile(X, (40, 1))
    drawn = family.respond(params, X, np.ones(len(X), dtype=np.intp), np.random.default_rng(1))
    assert kind != "tobit" or not drawn[:, -1].any()
    again = family.init(drawn, np.ones((len(X), 1)), None)
    assert_allclose(family.coefficients(again)[0], family.coefficients(params)[1], atol=0.2)


@every_kind
def test_a_model_survives_its_file(kind, tmp_path):
    X, R = table(kind)
    model = started(*prepared(kind, X, shared="b"), R)
    model.save(tmp_path / "model")
    block = load(tmp_path / "model").blocks[0]
    assert block.family == model.blocks[0].family
    assert (block.raw_log_density(X) == model.blocks[0].raw_log_density(X)).all()


def test_a_shared_column_is_an_input_once():
    family = Regression("y", on=["a", "b"], shared=np.array(["b", "c"]), response="poisson", exposure=np.int64(4))
    assert family.roles() == (("y",), ("a", "b", "c"), (4,))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": None}, "needs its columns"),
        ({"y": ["a", "b"]}, "name or index"),
        ({"on": ["a", "a"]}, "once"),
        ({"on": "y"}, "cannot explain itself"),
        ({"response": "gamma"}, "must be one of"),
        ({"trials": "n"}, "binomial"),
        ({"exposure": "n"}, "poisson"),
        ({"prior": -1}, "prior"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Regression(**{"y": "y"} | options)


def test_unsuitable_columns_are_refused():
    X, _ = table("poisson")
    with pytest.raises(ValueError, match="only family"):
        Regression(0, on=[1, 2, 3]).prepare(Rows(X).columns)
    with pytest.raises(ValueError, match="`trials`"):
        prepared("binary", X)
    with pytest.raises(ValueError, match="censored"):
        Regression(0, response="poisson").censored()


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("trials", [5, 4], "more than the trials"),
        ("trials", [1, 2.5], "whole numbers"),
        ("rates", [1, 0], "above zero"),
        ("rates", [-1, 1], "from zero"),
    ],
)
def test_impossible_rows_are_objected_to(kind, cells, message):
    X, _ = table(kind)
    family, rows = prepared(kind, X)
    assert not list(family.objections(SimpleNamespace(rows=rows)))
    X[7, :2] = cells
    [objection] = family.objections(SimpleNamespace(rows=rows))
    assert message in objection

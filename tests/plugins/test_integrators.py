"""The integrators, on integrals that are known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mixframe as mf
from mixframe import api
from mixframe_plugins.integrators import metropolis
from support import blobs, gaussians

NAMES = ["quadrature", "sobol", "metropolis"]
each_integrator = pytest.mark.parametrize("name", NAMES)
CORRELATED = np.array([[1, 0.99], [0.99, 1]])


def normal(X):
    return -(X**2).sum(axis=1) / 2


def gumbel(X):
    return -(X + np.exp(np.minimum(-X, 500))).sum(axis=1)


def within(low, high, log_density):
    return lambda X: np.where(((low <= X) & (high >= X)).all(axis=1), log_density(X), -np.inf)


# d, the log of the integrand, its box, and its integral. The first guess is always a unit spread about the origin.
INTEGRALS = {
    "normal": (1, normal, None, np.sqrt(2 * np.pi)),
    "skewed": (1, gumbel, None, 1),
    "heavy tails": (1, lambda X: -2 * np.log1p(X[:, 0] ** 2), None, np.pi / 2),
    "narrow peak": (1, lambda X: normal((X - 3) / 1e-6), None, 1e-6 * np.sqrt(2 * np.pi)),
    "distant peak": (1, lambda X: normal(X - 1000), None, np.sqrt(2 * np.pi)),
    "wide peak": (1, lambda X: normal(X / 1e6), None, 1e6 * np.sqrt(2 * np.pi)),
    "box": (1, within(5, 7, lambda X: X[:, 0]), [5, 7], np.exp(7) - np.exp(5)),
    "ridge": (2, stats.multivariate_normal([1, -1], CORRELATED).logpdf, None, 1),
    "narrow peak in the plane": (2, lambda X: normal((X - 2) / [1e-4, 1e-2]), None, 2e-6 * np.pi),
    "banana": (2, lambda X: normal(np.c_[X[:, 0], X[:, 1] - X[:, 0] ** 2 / 2]), None, 2 * np.pi),
    "square": (2, within(0, 1, lambda X: X.sum(axis=1)), [[0, 0], [1, 1]], (np.e - 1) ** 2),
    "three skewed columns": (3, gumbel, None, 1),
    "eight skewed columns": (8, gumbel, None, 1),
    "narrow peak in eight columns": (8, lambda X: normal((X - 1) / 0.01), None, (2e-4 * np.pi) ** 4),
}
CASES = [(name, case) for name in NAMES for case in INTEGRALS if name != "quadrature" or INTEGRALS[case][0] <= 3]


def target_of(case):
    d, log_density, box, _ = INTEGRALS[case]
    return api.Target.around(log_density, np.zeros(d), box=box)


def integral_of(target, integrator, seed=0, **options):
    return api.integrate(target, api.resolve("integrator", integrator), np.random.default_rng(seed), **options)


def terms(target, nodes):
    return np.exp(target.log_density(nodes.points) + nodes.log_weights)


@pytest.mark.parametrize(("name", "case"), CASES)
def test_integrals_match_their_closed_forms(name, case):
    d, *_, expected = INTEGRALS[case]
    integral = integral_of(target_of(case), name, goal=4e-4 if d == 1 else None)
    assert integral.value == pytest.approx(expected, rel=1e-3 if d == 1 else 1e-2)
    assert integral.error < (5e-4 if d == 1 else 5e-3)


@pytest.mark.parametrize("case", ["normal", "skewed", "narrow peak", "distant peak"])
def test_quadrature_is_exact_to_rounding_on_smooth_peaks(case):
    assert integral_of(target_of(case), "quadrature").value == pytest.approx(INTEGRALS[case][3], rel=1e-9)


@pytest.mark.parametrize("name", ["quadrature", "sobol"])
def test_a_narrow_peak_on_a_wide_one_is_counted(name):
    target = api.Target.around(lambda X: np.logaddexp(normal(X), normal((X - 1) / 0.01) + np.log(100)), [0])
    assert integral_of(target, name, goal=1e-3).value == pytest.approx(2 * np.sqrt(2 * np.pi), rel=4e-3)


@pytest.mark.parametrize(
    ("name", "case"), [("quadrature", "box"), ("sobol", "skewed"), ("sobol", "banana"), ("metropolis", "banana")]
)
def test_reported_error_is_the_size_of_the_real_one(name, case):
    integrals = [integral_of(target_of(case), name, seed, goal=1) for seed in range(12)]
    misses = [integral.log_value - np.log(INTEGRALS[case][3]) for integral in integrals]
    assert 0.4 < np.linalg.norm(misses) / np.linalg.norm([integral.error for integral in integrals]) < 2.5


def test_a_tighter_goal_spends_more_nodes_and_is_met():
    loose, tight = (integral_of(target_of("banana"), "sobol", goal=goal) for goal in (1, 2e-4))
    assert tight.error < 2e-4 < loose.error
    assert tight.diagnostics["nodes"] > loose.diagnostics["nodes"]


@each_integrator
@pytest.mark.parametrize("level", [-2000, 2000])
def test_integrals_past_the_range_of_floats_keep_their_logs(name, level):
    integral = integral_of(api.Target.around(lambda X: gumbel(X) + level, [0]), name, goal=1)
    assert integral.log_value == pytest.approx(level, abs=5e-3)


@pytest.mark.parametrize("name", ["quadrature", "sobol"])
def test_a_function_with_no_mass_reports_an_infinite_error(name):
    integral = integral_of(api.Target.around(lambda X: np.full(len(X), -np.inf), [0]), name)
    assert (integral.value, integral.error) == (0, np.inf)


@each_integrator
@pytest.mark.parametrize("progress", [None, 0, 0.5, 1])
def test_nodes_give_mass_and_moments_at_any_stage_of_training(name, progress):
    target = api.Target.around(gumbel, [0.5, 0.5], 1.3)
    nodes = api.resolve("integrator", name).nodes(target, np.random.default_rng(0), 32, progress)
    mean, covariance = api.moments(nodes.points, terms(target, nodes) / terms(target, nodes).sum())
    assert terms(target, nodes).sum() == pytest.approx(1, abs=0.03)
    assert_allclose(mean, np.euler_gamma, atol=0.08)
    assert_allclose(covariance, np.pi**2 / 6 * np.eye(2), atol=0.15)


@each_integrator
def test_entropy_of_a_gaussian_matches_its_formula(name):
    model = gaussians(count=1)
    assert model.entropy(name) == pytest.approx(stats.multivariate_normal(cov=model.cov()).entropy(), abs=0.03)


@pytest.mark.parametrize(
    ("integrator", "count"), [(mf.Quadrature(11), 121), (mf.Sobol(200), 256), (mf.Metropolis(2048), 2048)], ids=str
)
def test_size_and_effort_set_the_number_of_nodes(integrator, count):
    for effort in (1, 4):
        nodes = integrator.nodes(target_of("banana"), np.random.default_rng(0), effort)
        assert len(nodes.points) == len(nodes.log_weights) == pytest.approx(effort * count, rel=0.2)


@pytest.mark.parametrize("theta", [0.07, 0.5])
def test_share_of_known_points_follows_the_papers_schedule_between_its_limits(theta):
    progress = np.linspace(0, 1, 21)
    expected = np.clip(special.expit((0.5 - progress) / theta), 1 / 8, 7 / 8)
    assert_allclose([mf.Metropolis(theta=theta).alpha(t) for t in progress], expected)


def shares_in_training(monkeypatch, optimizer, **options):
    """The share of `size` that the chains leave to the known density, at each draw of a fit to one column."""
    sizes, nodes, run_chains = [], mf.Metropolis.nodes, metropolis.run_chains

    def counted(*arguments):
        chains = run_chains(*arguments)
        sizes.append(chains.log_densities.size)
        return chains

    def in_training_alone(self, target, rng, effort=1, progress=None):
        return mf.Quadrature().nodes(target, rng) if progress is None else nodes(self, target, rng, effort, progress)

    monkeypatch.setattr(metropolis, "run_chains", counted)
    monkeypatch.setattr(mf.Metropolis, "nodes", in_training_alone)
    X, integrator = np.random.default_rng(0).gumbel(size=(200, 1)), mf.Metropolis(chains=16, **options)
    fit = mf.Mixture("neural", 1, optimizer=optimizer, integrator=integrator, random_state=0).fit(X)
    assert fit.converged_
    return 1 - np.array(sizes) / integrator.size


@pytest.mark.parametrize(
    ("optimizer", "epochs", "draws"),
    [
        ("auto", 16, 16),
        ("em", 16, 16),
        ("em", 11, 11),
        (mf.Gradient(holdout=0.3, patience=1), 11, 11),
        (mf.Gradient(rounds=7), 16, 7),
        (mf.Gradient("adam", rounds=40, steps=2, holdout=0.3, patience=1), 11, 22),
        (mf.Gradient("online", steps=20), 16, 16),
    ],
)
def test_a_fit_runs_the_whole_schedule(monkeypatch, optimizer, epochs, draws):
    shares = shares_in_training(monkeypatch, optimizer, epochs=epochs)
    expected = np.clip(special.expit((0.5 - np.arange(draws) / draws) / 0.07), 1 / 8, 7 / 8)
    assert_allclose(shares[:draws], expected, atol=0.03)
    assert_allclose(shares[draws:], 1 / 8, atol=0.03)


def test_the_schedule_does_not_prolong_a_fit_that_needs_no_normaliser():
    X = np.random.default_rng(0).normal(size=(200, 1))
    assert mf.Mixture("gaussian", 1, optimizer="gradient", integrator="metropolis").fit(X).n_iter_ < 5


def test_chains_take_over_from_the_known_density_as_training_goes_on():
    target, rng = api.Target.around(normal, [0], spread=30), np.random.default_rng(0)
    early, late = (np.mean(abs(mf.Metropolis().nodes(target, rng, progress=t).points) < 3) for t in (0, 1))
    assert early < 0.3 < 0.8 < late


def test_metropolis_reports_how_well_its_chains_mix():
    def report(**options):
        integrator = mf.Metropolis(size=2**15, chains=64, **options)
        return integrator.nodes(target_of("normal"), np.random.default_rng(0)).diagnostics

    adapted, timid, unadapted = report(burn_in=40), report(step=1e-3), report(burn_in=0)
    assert adapted["acceptance"] == pytest.approx(0.44, abs=0.08)
    assert 400 < adapted["chain_effective_size"] < 2000  # of 4,096 draws
    assert (timid["step"], unadapted["step"]) == (1e-3, 1.3)
    assert timid["acceptance"] > 0.99
    assert timid["chain_effective_size"] == pytest.approx(64, rel=0.05)
    assert set(adapted) < set(integral_of(target_of("normal"), "metropolis", goal=1).diagnostics)


def test_chains_that_find_no_start_say_so():
    with pytest.raises(ValueError, match="start a chain"):
        integral_of(api.Target.around(lambda X: np.full(len(X), -np.inf), [0]), "metropolis")


@pytest.mark.parametrize(("d", "name"), [(1, "quadrature"), (2, "sobol"), (30, "sobol")])
def test_auto_chooses_by_dimension(d, name):
    assert api.choose("integrator", "auto", d).name == name


def test_quadrature_refuses_four_columns_with_a_remedy():
    with pytest.raises(api.Refusal, match="sobol"):
        mf.Mixture("neural", 2, integrator="quadrature").fit(blobs(d=4))
    with pytest.raises(ValueError, match="sobol"):
        integral_of(api.Target.around(normal, np.zeros(4)), "quadrature")


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [(name, "size", value) for name in NAMES for value in (1, 10**9, 100.5)]
    + [("metropolis", *pair) for pair in [("chains", 1), ("burn_in", -1), ("step", 0), ("step", np.nan), ("theta", 0)]],
)
def test_bad_options_are_refused_by_name(name, option, value):
    with pytest.raises(ValueError, match=option):
        mf.registered("integrator")[name](**{option: value})

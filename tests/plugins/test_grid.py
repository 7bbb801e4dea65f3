"""Every built-in family, regularizer, optimizer and integrator together: a density of mass one, or a refusal."""

import itertools

import numpy as np
import pytest
from scipy import integrate

import mixframe as mf
from mixframe.api import Refusal

KINDS = ("family", "regularizer", "optimizer", "integrator")
DISCRETE = {"categorical", "poisson", "negative_binomial"}
WRAPPERS = {"auto", "product"}  # on one column these are the family inside them
RANGES = {"gamma": (0, 400), "beta": (0, 1), "von_mises": (0, 2 * np.pi)}  # which hold all the mass, or one turn
CONDITIONAL = {"regression"}  # needs its columns named, and is no density of the table
QUICK = {
    "gradient": {"rounds": 2, "steps": 3},
    "em": {"inner_steps": 2},
    "evolution": {"population": 2, "children": 3, "generations": 2, "local": mf.EM(inner_steps=2)},
    "split_merge": {"trial_steps": 1, "rounds": 1, "local": mf.EM(inner_steps=2)},
    "roughness": {"strength": 1.0},
    "sobol": {"size": 256},
    "metropolis": {"size": 256, "chains": 32, "burn_in": 2},
}
rng = np.random.default_rng(0)
X = (rng.gumbel(size=80) + 8 * (np.arange(80) % 2))[:, None]


def built_in(kind):
    plugins = mf.registered(kind).items()
    return sorted(
        name
        for name, cls in plugins
        if cls.__module__.startswith("mixframe_plugins") and name not in WRAPPERS | CONDITIONAL
    )


def expected_reasons(family, regularizer, optimizer):
    """A phrase from each objection that the mathematics calls for."""
    jumps = family in ("uniform", "binned", *RANGES) and regularizer == "roughness"
    unbounded = regularizer == "entropy" and optimizer in ("em", "gradient")
    discrete = {"noise": ["changes real cells"], "roughness": ["discrete"]}.get(regularizer, []) * (family in DISCRETE)
    return ["no maximum"] * unbounded + ["roughness is infinite"] * jumps + discrete


def rows_for(family):
    if family in RANGES:
        return (X + 6) / 24
    return abs(X).round() if family in DISCRETE else X


def mass(model, family):
    """A sum, or the trapezoid rule on points that are close among the rows and reach far into the tails."""
    if model.schema[0].type != "real":
        return model.pdf(np.arange(2000)).sum()
    if family in RANGES:
        x = RANGES[family][1] * np.linspace(0, 1, 20_001) ** 2
        return integrate.trapezoid(model.pdf(x), x)
    x = X.mean() + X.std() * np.sinh(np.linspace(-12, 12, 20_001))
    return integrate.trapezoid(model.pdf(x), x)


def cells():
    """The integrators take turns, so that each meets every family, regularizer and optimizer.

    All are tried where one alone weighs neural components, or alone drives a search among Gaussians.
    """
    integrators, others = built_in("integrator"), [enumerate(built_in(kind)) for kind in KINDS[:3]]
    for (i, family), (j, regularizer), (k, optimizer) in itertools.product(*others):
        integrates = (family, regularizer) in [("neural", "likelihood"), ("gaussian", "entropy")]
        takes_all = integrates and not expected_reasons(family, regularizer, optimizer)
        for integrator in integrators if takes_all else [integrators[(i + j + k) % len(integrators)]]:
            yield family, regularizer, optimizer, integrator


@pytest.mark.filterwarnings("ignore:A model of 2 classes on 1 item is not identified")  # its mass is still one
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(KINDS, list(cells()))
def test_fits_to_mass_one_or_is_refused_beforehand(family, regularizer, optimizer, integrator):
    names, steps = dict(zip(KINDS, (family, regularizer, optimizer, integrator), strict=True)), []
    rows = rows_for(family)
    options = QUICK | {"noise": {"scale": np.ptp(rows) / 80}}
    plugins = {kind: mf.registered(kind)[name](**options.get(name, {})) for kind, name in names.items()}
    estimator = mf.Mixture(**plugins, n_components=2, max_iter=4, tol=0.01, random_state=0, callback=steps.append)
    if phrases := expected_reasons(family, regularizer, optimizer):
        with pytest.raises(Refusal) as refusal:
            estimator.fit(rows)
        assert all(phrase in reason for phrase, reason in zip(phrases, refusal.value.reasons, strict=True))
        assert steps == []
    else:
        model = estimator.fit(rows).model_
        assert mass(model, family) == pytest.approx(1, abs=2e-3)
        assert model.logpdf(rows).mean() > -np.log(
            1.1 * np.ptp(rows if family in RANGES else X)
        )  # no worse than a flat density


def test_the_grid_holds_every_kind_of_plugin():
    assert {"gaussian", "neural", "uniform"} <= set(built_in("family"))
    assert {"likelihood", "roughness", "noise", "entropy"} <= set(built_in("regularizer"))
    assert {"em", "gradient", "evolution", "split_merge"} <= set(built_in("optimizer"))
    assert {"quadrature", "sobol", "metropolis"} <= set(built_in("integrator"))


def test_quadrature_is_refused_past_three_columns_only_where_it_is_needed():
    wide = np.random.default_rng(0).normal(size=(60, 4))
    for settings in ({"family": "neural"}, {"regularizer": "entropy"}):
        with pytest.raises(Refusal, match="at most 3"):
            mf.Mixture(**settings, integrator="quadrature").fit(wide)
    assert mf.Mixture(integrator="quadrature", random_state=0).fit(wide).n_components_ == 1


def test_one_refusal_gives_every_reason():
    with pytest.raises(Refusal, match=r"no maximum.*roughness is infinite"):
        mf.Mixture([("gaussian", 2), ("uniform", 1)], regularizer=["roughness", "entropy"], optimizer="em").fit(X)

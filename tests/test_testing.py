"""The built-in plugins pass the kit for plugin authors, and each of its checks catches a broken plugin."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import mixframe as mf
from mixframe import api
from mixframe.testing import check_family, check_integrator, check_optimizer, check_regularizer
from mixframe.testing.densities import check_mass
from mixframe.testing.specimen import Specimen
from support import FORMS, Normal, blobs, python

CHECKS = {
    "family": check_family,
    "integrator": check_integrator,
    "regularizer": check_regularizer,
    "optimizer": check_optimizer,
}
VARIANTS = [
    *(family(form) for family in (mf.Gaussian, mf.StudentT) for form in [*FORMS[1:], "proportional", "lowrank"]),
    mf.Gaussian(prior=0, rounding=False),
    *(mf.StudentT(dof=dof) for dof in (1, 2.5)),
    mf.Uniform(0, 20),
    mf.Neural(box=True, rho=0.1, hidden=(4,)),
    mf.Neural(start="random", hidden=(4, 3)),
    mf.Neural(shared=False, hidden=()),
    Normal(),
    mf.Metropolis(step=0.5),
    mf.Quadrature(32),
    mf.Sobol(64),
    mf.Noise(0.3, closed_form=False),
    mf.Roughness(2, units=[1, 2]),
    mf.Entropy(0.5),
    mf.Entropy(absolute=True),
    mf.EM(accelerate=False),
    mf.Gradient("adam"),
    mf.Gradient("online", rounds=6, steps=250, rate=0.02),
    mf.Gradient(mixing="sigmoid"),
    mf.SplitMerge(local="gradient"),
]


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in CHECKS for name in mf.registered(kind) if name != "regression"]
)
def test_a_built_in_passes_by_name(kind, name):
    """A regression needs its columns named, so its name alone makes no family."""
    CHECKS[kind](name)


@pytest.mark.parametrize("plugin", VARIANTS, ids=lambda plugin: plugin.label)
def test_a_built_in_passes_with_other_options(plugin):
    CHECKS[plugin.kind](plugin)


@pytest.mark.parametrize("family", ["gaussian", "student", "uniform", Normal()], ids=str)
def test_a_family_passes_on_a_table_in_awkward_units(family):
    check_family(family, blobs(d=3) * [1e3, 1, 1e-3] + [1e5, 0, -1])


def test_regularizers_and_optimizers_pass_with_other_families():
    check_regularizer("roughness", "student")
    check_regularizer(mf.Entropy(0.5), Normal())
    check_optimizer("em", Normal())
    check_optimizer(mf.Gradient(holdout=0.3), held_out=True)


def broken(parent, **members):
    """An instance of a subclass. Each function among the members is given the parent's answer, then the arguments."""

    def spoiled(name, change):
        return lambda self, *arguments: change(getattr(parent, name)(self, *arguments), *arguments)

    members = {name: spoiled(name, value) if callable(value) else value for name, value in members.items()}
    offers = {"offers": lambda self, method: parent().offers(method)}  # a subclass would lose the shortcuts
    return type("Broken", (parent,), {"name": "broken"} | offers | members)()


def scaled(name, factor):
    return lambda values, *_: {**values, name: values[name] * factor}


def overwriting(answer, params, X):
    X += 0
    return answer


def independent(draws, params, labels, rng):
    """Right in each column, but with no correlation."""
    for k in np.unique(labels):
        draws[labels == k] = rng.permuted(draws[labels == k], axis=0)
    return draws


class Shifted:
    """Laws whose method `wrong` answers a little too high."""

    def __init__(self, laws, wrong):
        for name in ("cdf", "ppf", "mean"):
            method = getattr(laws, name)
            setattr(self, name, lambda *x, method=method, by=0.05 * (name == wrong): method(*x) + by)


G, OTHER = mf.Gaussian, mf.Gaussian(prior=0)


def wider(params):
    return {**params, "factors": 1.05 * params["factors"]}


BROKEN_FAMILIES = {
    "its mass.*integrates to 1.03": broken(Normal, log_density=lambda values, *_: values + 0.03),
    r"its mass \(d=2\)": broken(Normal, log_density=lambda values, params, X: values + 0.1 * (X.shape[1] - 1)),
    "its mass.*Is it finite": broken(
        Normal, log_density=lambda values, *_: -0.1 * np.log(9 - values), normalised=False
    ),
    "log_density must give shape": broken(Normal, log_density=lambda values, *_: values.T),
    "no NaN": broken(Normal, log_density=lambda values, *_: np.where(values < -1e4, np.nan, values)),
    "of a few rows": broken(Normal, log_density=lambda values, *_: values + 1e-4 * len(values)),
    "component 1 alone": broken(Normal, log_density=lambda values, *_: values + 1e-3 * values.shape[1]),
    "must not change their arguments": broken(Normal, log_density=overwriting),
    "init.*must be above zero": broken(Normal, init=scaled("scales", -1)),
    "init.*equal rng": broken(Normal, init=lambda p, *_: scaled("scales", 1 + np.random.default_rng().random())(p)),
    "`bounded`": broken(mf.Uniform, bounded=False),
    "-inf outside": broken(mf.Uniform, support=lambda boxes, _: boxes * [[1], [0.9]]),
    "sample.*column 0": broken(G, sample=lambda draws, *_: draws + 0.1),
    r"sample \(d=2\)": broken(G, sample=independent),
    "sample.*equal rng": broken(G, sample=lambda draws, *_: draws + np.random.default_rng().random() * 1e-9),
    "moments.*mean": broken(G, moments=lambda pair, _: (pair[0] + 0.05, pair[1])),
    "moments.*covariance": broken(mf.StudentT, moments=lambda pair, p: (pair[0], p["factors"] @ p["factors"].mT)),
    "frame.*scales from its centre": broken(mf.Neural, frame=lambda pair, _: (pair[0], pair[1] / 30)),
    r"marginal.*\[1, 0\]": broken(G, marginal=lambda _, params, columns: OTHER.marginal(params, np.sort(columns))),
    "marginal.*integrating out": broken(
        G, marginal=lambda pair, p, columns: pair if len(columns) == p["means"].shape[1] else (pair[0], wider(pair[1]))
    ),
    "conditional.*cell's cdf": broken(G, conditional=lambda _, p, X, *rest: OTHER.conditional(p, X * np.nan, *rest)),
    "conditional.*ppf": broken(G, conditional=lambda laws, *_: Shifted(laws, "ppf")),
    "conditional.*mean": broken(G, conditional=lambda laws, *_: Shifted(laws, "mean")),
    "pullback.*step in factors": broken(G, pullback=scaled("factors", 1.01)),
    "pullback.*step in dofs": broken(mf.StudentT, pullback=scaled("dofs", -1)),
    "with negative R": broken(G, pullback=lambda _, params, X, R: OTHER.pullback(params, X, abs(R))),
    "pullback must give factors": broken(G, pullback=lambda gradient, *_: {"means": gradient["means"]}),
    "log_prior.*factors": broken(G, log_prior=lambda pair, _: (pair[0] / 2, pair[1])),
    "curvature.*above zero": broken(G, curvature=scaled("means", -1)),
    "refit loses": broken(Normal, refit=scaled("scales", 1.1)),
    "refit gains 0 ": broken(Normal, refit=lambda answer, params, *_: params or answer),
    "refit loses.*log_prior": broken(Normal, refit=lambda _, p, X, R: Normal().refit(p, X, (R > 0.1) + 1e-3)),
    "summed over chunks": broken(G, statistics=lambda sums, *_: sums + 1e-3),
    "`rebased`, update loses": broken(G, rebased=lambda _, old, new, statistics: statistics),
    "update_holding loses": broken(G, update_holding=scaled("factors", 3)),
    "blurred": broken(G, blurred=lambda family, _: replace(family, blur=None)),
    "kernel's log_joint": broken(G, kernel=lambda _, params, weights: OTHER.kernel(params, weights[::-1].copy())),
    "sweep's log-likelihood": broken(G, sweep=lambda sweep, *_: lambda X, w, others: sweep(X, w, None)),
    "compiled_em": broken(G, compiled_em=lambda _, *arguments: OTHER.compiled_em(*arguments)),
    "roughness.*value": broken(G, roughness=lambda answer, *_: (1.1 * answer[0], *answer[1:])),
    "roughness.*weights": broken(G, roughness=lambda answer, *_: (answer[0], answer[1] / 2, answer[2])),
    "compiled_density": broken(mf.Neural, compiled_density=lambda _, p, k: mf.Neural().compiled_density(p, 0)),
    "compiled_objective": broken(mf.Neural, compiled_objective=lambda _, *a: mf.Neural(prior=2).compiled_objective(*a)),
}


def reweighted(change):
    return lambda nodes, *arguments: replace(nodes, log_weights=change(nodes, *arguments))


BROKEN_INTEGRATORS = {
    "on average the integral": broken(mf.Sobol, nodes=reweighted(lambda nodes, *_: nodes.log_weights + 0.03)),
    r"\(d=2\).*the integral": broken(
        mf.Sobol, nodes=reweighted(lambda n, t, *_: n.log_weights - t.log_volume + math.log(t.scale[0, 0]))
    ),
    "progress=1.0": broken(mf.Sobol, nodes=reweighted(lambda n, *a: n.log_weights + 0.1 * (a[3:] == (1.0,)))),
    "in a box": broken(mf.Sobol, nodes=reweighted(lambda n, t, *_: n.log_weights + 0.1 * (t.box is not None))),
    "must have the shapes": broken(mf.Sobol, nodes=reweighted(lambda nodes, *_: nodes.log_weights[:, None])),
    "not finite": broken(mf.Sobol, nodes=reweighted(lambda nodes, *_: nodes.log_weights * np.nan)),
    "more effort": broken(mf.Sobol, nodes=lambda _, target, rng, *rest: mf.Sobol().nodes(target, rng)),
    "equal rng": broken(mf.Sobol, nodes=lambda _, target, *rest: mf.Sobol().nodes(target, np.random.default_rng())),
    "repeated calls agree": broken(mf.Quadrature, nodes=reweighted(lambda nodes, *_: nodes.log_weights + 0.004)),
    "nothing can be checked": broken(mf.Sobol, objections=lambda *_: ["Never."]),
}


@dataclass(frozen=True)
class Mild(mf.Entropy):
    name = "mild"
    strength: float = 0.5


@dataclass(frozen=True)
class Set(mf.Noise):
    name = "set"
    scale: float = 0.3


def sloped(parent, **changes):
    def change(slope, *_):
        return slope._replace(**{name: how(getattr(slope, name)) for name, how in changes.items()})

    return broken(parent, slope=change)


BROKEN_REGULARIZERS = {
    "slope's value": sloped(Mild, value=lambda value: -value),
    "step in the weights": sloped(Mild, R=lambda R: 1.02 * R),
    "step in the components' parameters": sloped(mf.Roughness, gradient=lambda by: np.r_[by[:3], -by[3:]]),
    "gradient must have shape": sloped(mf.Roughness, gradient=lambda by: by[:3]),
    "both of `points` and `R`": sloped(Mild, R=lambda R: None),
    "one finite number": broken(Mild, penalty=lambda *_: math.inf),
    "likelihood` is NaN": broken(Mild, penalty=lambda value, model, situation: value + 0 * situation.likelihood),
    "ladder.*is_tuned": broken(mf.Noise, ladder=lambda *_: [mf.Noise()]),
    "`blur` states": broken(Set, blur=lambda variances, _: np.sqrt(variances)),
    "perturb.*finite rows": broken(Set, perturb=lambda X, *_: X[1:]),
    "perturb.*must not change": broken(Set, perturb=lambda _, X, rng: np.add(X, 1, out=X)),
}


@dataclass(frozen=True)
class Plain(api.Optimizer):
    name = "plain"

    def objections(self, problem):
        return ["No penalties."] * bool(problem.penalties)

    def start(self, problem, model, rng):
        return api.State(model, memory={"steps": [0]})

    def step(self, problem, state, rng, limit):
        score, model = api.em_step(state.model, problem.rows)
        return api.State(model, [score], score - state.score, state.memory)


def stepping(change):
    return broken(Plain, step=lambda new, problem, old, *_: change(new, problem, old) or new)


def with_model(state, **changes):
    return replace(state, model=replace(state.model, **changes))


BROKEN_OPTIMIZERS = {
    r"changed.*state.memory\['steps'\]": stepping(lambda new, problem, old: old.memory["steps"].append(1)),
    "equal rng": stepping(lambda new, *_: with_model(new, weights=np.random.default_rng().dirichlet([9] * 3))),
    "reported 0 scores": stepping(lambda new, *_: replace(new, scores=[])),
    "limit=1, step reported 2": stepping(lambda new, *_: replace(new, scores=[new.score] * 2)),
    "is NaN": stepping(lambda new, *_: replace(new, gain=math.nan)),
    "its last score": stepping(lambda new, *_: replace(new, scores=[new.score + 0.1])),
    "says that it has converged": stepping(
        lambda new, problem, old: api.State(old.model, [old.model.mean_logpdf(problem.rows)], 0)
    ),
    "weighted rows.*whole objective|weighted rows.*last score": broken(
        Plain, step=lambda _, problem, *rest: Plain().step(replace(problem, rows=api.Rows(problem.rows.X)), *rest)
    ),
    "result with a penalty": broken(Plain, objections=lambda *_: []),
    "a fixed weight": stepping(lambda new, *_: with_model(new, held=None)),
    "components open": broken(
        mf.SplitMerge, step=lambda _, problem, *rest: mf.SplitMerge(rounds=1).step(problem, *rest)
    ),
}
BROKEN = BROKEN_FAMILIES.items(), BROKEN_INTEGRATORS.items(), BROKEN_REGULARIZERS.items(), BROKEN_OPTIMIZERS.items()


@pytest.mark.parametrize(
    ("message", "plugin"), [pytest.param(*pair, id=f"{pair[1].kind}-{pair[0]}") for pairs in BROKEN for pair in pairs]
)
def test_a_broken_plugin_is_caught(message, plugin):
    with pytest.raises(AssertionError, match=f"The broken {plugin.kind} fails the check of .*({message})"):
        CHECKS[plugin.kind](plugin)


@dataclass(frozen=True)
class Comb(Normal):
    """Normal in each column, but with all of its mass on every other one of many narrow steps."""

    name = "comb"

    def log_density(self, params, X):
        return super().log_density(params, X) + np.where(X * 997 % 2 < 1, np.log(2), -np.inf).sum(axis=1)[:, None]


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize(("parent", "excess"), [(Normal, 0.008), (Comb, 0.035)])
def test_the_tolerance_of_a_mass_follows_the_density_and_not_what_its_family_declares(parent, excess, smooth):
    X = (2 * np.floor(500 * blobs()) + 0.5) / 997  # on the comb's teeth
    check_mass(Specimen.started(broken(parent, smooth=smooth), X))
    for factor in (1 - excess, 1 + excess):
        wrong = broken(parent, smooth=smooth, log_density=lambda values, *_, by=factor: values + np.log(by))
        with pytest.raises(AssertionError, match="integrates to"):
            check_mass(Specimen.started(wrong, X))


@pytest.mark.parametrize("parent", [Normal, mf.Gaussian, mf.Sobol, Mild, Set, Plain])
def test_the_same_plugin_passes_unbroken(parent):
    CHECKS[parent.kind](broken(parent))


class Undecorated(Normal):
    name = "undecorated"
    width: float = 1


@dataclass(frozen=True)
class Annotated(Normal):
    name: str = "annotated"


@dataclass(frozen=True)
class Unsaveable(Normal):
    name = "unsaveable"
    link: object = abs


@dataclass(frozen=True)
class Forgetful(Normal):
    """Its density depends on a field that no file keeps."""

    name = "forgetful"
    origin: float = field(default=0.0, compare=False)

    def prepare(self, columns):
        return replace(self, origin=0.1)

    def log_density(self, params, X):
        return super().log_density(params, X - self.origin)


@pytest.mark.parametrize(
    ("family", "message"),
    [(Undecorated, "@dataclass"), (Annotated, "no annotation"), (Unsaveable, "a file keeps"), (Forgetful, "no file")],
)
def test_a_badly_declared_family_is_caught(family, message):
    with pytest.raises(AssertionError, match=message):
        check_family(family())


def test_a_wrong_argument_is_a_value_error():
    with pytest.raises(ValueError, match="No family is named 'sobol'"):
        check_family("sobol")
    with pytest.raises(ValueError, match="at least 100 rows"):
        check_family("gaussian", blobs(20))


def test_the_kit_needs_neither_pytest_nor_scikit_learn_nor_assert():
    code = """
        import sys
        sys.modules.update(pytest=None, sklearn=None)  # so that importing either fails
        import mixframe as mf, mixframe.testing as kit
        kit.check_family("uniform"), kit.check_integrator("sobol"), kit.check_regularizer("noise")
        kit.check_optimizer("em")
        print("passed")
        kit.check_optimizer(mf.Gradient("adam", rounds=1, steps=1))
    """
    result = python(code, PYTHONOPTIMIZE="1")
    assert result.stdout == "passed\n"
    assert "AssertionError: The gradient optimizer fails" in result.stderr

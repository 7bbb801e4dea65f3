"""Tables, references and small plugins that several tests share."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import mixframe as mf
from mixframe.api import Family, Positive, Real

FORMS = ["full", "tied", "diag", "spherical"]
both_estimators = pytest.mark.parametrize("kind", ["Mixture", "GaussianMixture"])


def estimator(kind, n_components=3, **settings):
    return getattr(mf, kind)(n_components=n_components, **{"random_state": 0} | settings)


def blobs(n=300, d=2, count=3, gap=8.0, seed=0):
    """Correlated clusters, where row i belongs to cluster i % count."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % count
    shapes = np.eye(d) + 0.3 * rng.normal(size=(count, d, d)) / np.sqrt(d)
    centres = gap * np.cos(np.outer(np.arange(count), 1 + np.arange(d)) + np.arange(d))
    centres[:, 0] = gap * np.arange(count)
    return centres[labels] + np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(n, d)))


def known(form="full", count=3, d=2, seed=0):
    """Weights, means, covariances in scikit-learn's shape for the form, and the same as (K, d, d)."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, d, d))
    full, variances = roots @ roots.mT / d + 0.5 * np.eye(d), rng.uniform(0.5, 2, (count, d))
    covariances, matrices = {
        "full": (full, full),
        "tied": (full[0], np.array([full[0]] * count)),
        "diag": (variances, variances[:, None] * np.eye(d)),
        "spherical": (variances[:, 0], variances[:, :1, None] * np.eye(d)),
    }[form]
    return rng.dirichlet(np.full(count, 5)), 2 * rng.normal(size=(count, d)), covariances, matrices


def gaussians(form="full", count=3, d=2, seed=0, columns=None):
    """The model with the parameters that `known` gives."""
    weights, means, covariances, _ = known(form, count, d, seed)
    return mf.Model.build(mf.Gaussian(form), weights, means=means, covariances=covariances, columns=columns)


def log_joint(X, weights, means, matrices):
    """SciPy's weighted log-density of each Gaussian at each row."""
    columns = [stats.multivariate_normal(m, c).logpdf(X) for m, c in zip(means, matrices, strict=True)]
    return np.column_stack(columns) + np.log(weights)


def logpdf(X, weights, means, matrices):
    return special.logsumexp(log_joint(X, weights, means, matrices), axis=1)


def python(code, **environment):
    """Run code in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@dataclass(frozen=True)
class Normal(Family):
    """Independent normal columns in plain NumPy: a log-density and a weighted refit, and nothing else."""

    name = "plain_normal"

    def parameters(self, d):
        return {"centres": Real((d,)), "scales": Positive((d,))}

    def init(self, X, R, rng):
        return self.refit(None, X, R)

    def log_density(self, params, X):
        Z = (X[:, None] - params["centres"]) / params["scales"]
        return -(Z**2 / 2 + np.log(params["scales"] * np.sqrt(2 * np.pi))).sum(axis=2)

    def refit(self, params, X, R):
        shares = R / R.sum(axis=0)
        centres = shares.T @ X
        return {"centres": centres, "scales": np.sqrt(np.einsum("nk,nkd->kd", shares, (X[:, None] - centres) ** 2))}

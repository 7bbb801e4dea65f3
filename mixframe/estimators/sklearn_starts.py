"""The starts that scikit-learn's `init_params` and `*_init` arguments ask for."""

import numpy as np
from numpy.typing import ArrayLike

from mixframe._ext import kernels
from mixframe.common.checks import as_numbers
from mixframe.common.types import Array, Labels, Rng
from mixframe.fit.problem import Problem
from mixframe.fit.starts.shares import model_from_shares, shares_of
from mixframe.fit.starts.start import tie_proof_start
from mixframe.fit.starts.subsample import start_rows
from mixframe.model.model import Model


def _nearest(Z: Array, centres: Array) -> Labels:
    labels = np.empty(len(Z), np.intp)
    kernels.Ellipses(np.ones(len(centres)), centres, np.ones(centres.shape)).labels(Z, labels)
    return labels


def _seeds(Z: Array, w: Array, count: int, rng: Rng) -> Labels:
    return kernels.kmeans(Z, w, count, rng, refine=False)


def _random_rows(Z: Array, w: Array, count: int, rng: Rng) -> Labels:
    return _nearest(Z, Z[rng.choice(len(Z), count, replace=False, p=w / w.sum())])


def _random_shares(Z: Array, w: Array, count: int, rng: Rng) -> Labels:
    """Random labels that lean with position. With no lean, every component starts alike, on a saddle."""
    directions = rng.normal(size=(Z.shape[1], count))
    directions -= directions.mean(axis=1, keepdims=True)
    lean = 2 * Z @ directions / (np.linalg.norm(directions) / np.sqrt(count) or 1)
    return np.asarray(np.argmax(lean + rng.gumbel(size=lean.shape), axis=1))


LABELLINGS = {"k-means++": _seeds, "random": _random_shares, "random_from_data": _random_rows}
STARTS = ("kmeans", *LABELLINGS)


def named_start(name: str, problem: Problem, rng: Rng, means: Array | None = None) -> Model:
    """The start that `init_params` names or, if means are given, one on the rows that are nearest to each."""
    if name == "kmeans" and means is None:
        return tie_proof_start(problem, rng)
    rows = start_rows(problem, rng)
    (X, w), count, standardise = rows.weighted(), problem.parts[0].count, problem.rows.columns.standardise
    if means is None:
        labels = LABELLINGS[name](standardise(X), w, count, rng)
    else:
        labels = _nearest(standardise(X), standardise(means))
    return model_from_shares(problem.parts, rows, shares_of(labels, count), rng)


def given_array(name: str, values: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if values is None:
        return None
    array = as_numbers(name, values)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite and have shape {shape}; got shape {array.shape}.")
    return array


def given_covariances(values: ArrayLike | None, covariance_type: str, count: int, d: int) -> Array | None:
    """The inverse of `precisions_init`."""
    shapes = {"full": (count, d, d), "tied": (d, d), "diag": (count, d), "spherical": (count,)}
    precisions = given_array("precisions_init", values, shapes[covariance_type])
    if precisions is None:
        return None
    try:
        if covariance_type in ("diag", "spherical"):
            if precisions.min() > 0:
                return 1 / precisions
        elif abs(precisions - precisions.mT).max() <= 1e-6 * abs(precisions).max():
            root = np.linalg.inv(np.linalg.cholesky(precisions))
            return np.asarray(root.mT @ root)
    except np.linalg.LinAlgError:
        pass
    raise ValueError("precisions_init must be symmetric and positive definite.")

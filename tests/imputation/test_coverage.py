"""An analysis of completed tables finds the true coefficients, when gaps depend on the outcome."""

import numpy as np
import pytest
from scipy import special

import mixframe as mf

ROWS, TABLES, REPEATS = 600, 4, 8
SCENARIOS = {  # the terms, their common coefficient, and whether the outcome is binary
    "square": (lambda x, z: [x, z, x * x], 0.5, False),
    "interaction": (lambda x, z: [x, z, x * z], 0.5, False),
    "binary": (lambda x, z: [x, z], 0.8, True),
}


def simulated(terms, coefficient, is_binary, rng):
    x, z, noise = rng.normal(size=(3, ROWS))
    z = 0.4 * x + 0.9 * z
    mean = coefficient * sum(terms(x, z))
    y = 1.0 * (rng.random(ROWS) < special.expit(mean)) if is_binary else mean + noise
    x[rng.random(ROWS) < special.expit((y - y.mean()) / y.std() - 0.6)] = np.nan
    return np.c_[x, z, y]


def regression(table, terms, is_binary):
    """The slopes and their variances, by least squares or by Newton's method."""
    x, z, y = np.asarray(table, float).T
    design = np.column_stack([np.ones(ROWS), *terms(x, z)])
    if is_binary:
        slopes = np.zeros(design.shape[1])
        for _ in range(7):
            chances = special.expit(design @ slopes)
            covariance = np.linalg.inv(design.T * chances * (1 - chances) @ design)
            slopes += covariance @ design.T @ (y - chances)
    else:
        slopes, squares, *_ = np.linalg.lstsq(design, y)
        covariance = np.linalg.inv(design.T @ design) * squares / (ROWS - len(slopes))
    return slopes[1:], covariance.diagonal()[1:]


@pytest.mark.parametrize("name", SCENARIOS)
def test_effects_keep_their_size_and_intervals_cover(name):
    terms, truth, is_binary = SCENARIOS[name]
    results = []
    for seed in range(REPEATS):
        table = simulated(terms, truth, is_binary, np.random.default_rng(seed))
        tables = mf.Imputer(random_state=seed, n_jobs=1).multiple(table, TABLES)
        results.append(
            mf.pool(*zip(*(regression(each, terms, is_binary) for each in tables), strict=True), df=ROWS - 4)
        )
    low, high = np.transpose([pooled.interval() for pooled in results], (1, 0, 2))
    assert np.mean([pooled.estimate for pooled in results], axis=0) == pytest.approx(truth, rel=0.15)
    assert np.mean((low < truth) & (truth < high)) >= 0.8
    assert 0.15 < np.mean([pooled.missing_information[0] for pooled in results]) < 0.75

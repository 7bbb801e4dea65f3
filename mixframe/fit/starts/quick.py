"""Starts that hold no trials, for work that makes many fits or that mends a poor start itself."""

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.sampling import embedded
from mixframe.fit.merging import shares_under
from mixframe.fit.problem import Problem
from mixframe.fit.starts.kmeans import kmeans
from mixframe.fit.starts.shares import model_from_shares, shares_of
from mixframe.fit.starts.subsample import start_rows
from mixframe.model.model import Model


def kmeans_start(problem: Problem, rng: Rng, units: Array | float = 1.0) -> Model:
    """From one run of k-means, for a problem of one family. `units` stretch the standardised columns."""
    rows, count = start_rows(problem, rng), problem.parts[0].count
    X, w = rows.weighted()
    labels = kmeans(embedded(X, w, problem.rows.columns) * units, w, count, rng)
    return model_from_shares(problem.parts, rows, shares_of(labels, count), rng)


def divided_start(model: Model, k: int, problem: Problem, rng: Rng) -> Model:
    """The model's components and one more, which takes one side of a random cut through component k."""
    rows = problem.rows.sample
    X, w = rows.weighted()
    shares, Z = shares_under(model, rows), embedded(X, w, rows.columns)
    places = Z @ rng.standard_normal(Z.shape[1])
    taken = shares[:, k] * np.where(places > np.average(places, weights=w * shares[:, k]), 0.9, 0.1)
    shares[:, k] -= taken
    return model_from_shares(problem.parts, rows, np.column_stack([shares, taken]), rng)

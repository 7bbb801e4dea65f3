"""A start for maximum likelihood, which tied values would otherwise capture.

A component on one value of a column has a likelihood without bound, so the partition by a one-hot column beats any
true one. k-means offers it readily, as standard units set the values of a mostly tied column far apart.
"""

from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.family.learning import MStep
from mixframe.fit.problem import Problem
from mixframe.fit.starts.start import partition_start
from mixframe.fit.starts.subsample import start_rows
from mixframe.model.model import Model


def tie_chance(X: Array) -> Array:
    """For each column, the chance that three draws are three rows with one value. A missing cell ties with nothing."""
    ordered, chance = np.sort(X, axis=0), np.zeros(X.shape[1])
    for j in np.flatnonzero((ordered[2:] == ordered[:-2]).any(axis=0)):
        runs = np.diff(np.flatnonzero(ordered[1:, j] != ordered[:-1, j]), prepend=-1.0, append=len(X) - 1)
        chance[j] = (runs * (runs - 1)) @ (runs - 2) / len(X) ** 3
    return chance


def tie_proof_start(problem: Problem, rng: Rng) -> Model:
    """The likeliest start of one family, when tied columns count for less in k-means and are blurred in EM.

    The blur is a column's variance times the odds of a tie. For a rounded normal, and for an even split between two
    values, that is about the variance of rounding, step^2 / 12. Unlike that, it also covers a heap of zeros.
    """
    rows, columns, (part,) = start_rows(problem, rng), problem.rows.columns, problem.parts
    untied, blurred = np.ones(rows.d), MStep(part.family).blurred
    suspects = (columns.interval > 0) | (not rows.is_wide)  # sorting is dear in a wide table
    untied[suspects] -= tie_chance(rows.X[:, suspects])
    if not blurred or untied.min() == 1:
        return partition_start(problem, rows, columns, rng)
    blur = np.where(columns.constant, 0, columns.spread**2 * (1 / untied - 1))
    stand_in = replace(problem, parts=(part._replace(family=blurred(blur)),))
    # With the square, two equally common values lie about one unit apart, as they do in a table that is not scaled.
    model = partition_start(stand_in, rows, replace(columns, spread=columns.spread / untied**2), rng)
    return replace(model, blocks=(replace(model.blocks[0], family=part.family),))

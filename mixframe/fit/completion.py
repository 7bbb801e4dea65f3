"""Training on rows with missing cells, for families that have no formula for a row's marginal.

By Fisher's identity, the gradient of the given cells' log-density is the mean gradient over rows whose missing cells
the model draws. So each round fills the missing cells afresh, and then trains as on any table.
"""

from collections.abc import Iterator

import numpy as np

from mixframe.common.checks import column_label
from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.family.queries import Queries
from mixframe.fit.problem import Problem
from mixframe.integration.grids import NODES
from mixframe.model.model import Model

MOST_MISSING = max(NODES)  # in one row: the fitted model could not score a row with more


def missing_objections(problem: Problem) -> Iterator[str]:
    """Why the families cannot learn from the missing cells in these rows."""
    for family in problem.families if problem.rows.has_missing else ():
        if Queries(family).takes_holes:
            continue
        if indicators := problem.rows.schema.indicators:
            where = column_label(indicators[0].number, problem.rows.names)
            yield f'The {family.label} family cannot skip the atoms of {where}. Make it "real" in `types`.'
        elif family.normalised or not getattr(family, "starts_on_holes", False):
            yield (
                f"X has missing cells, and the {family.label} family has no formula for a row's marginal to learn "
                "from. Use a family that has one, or fill the cells first with `Model.impute`."
            )
        elif count := int(problem.rows.sum(_count_sparse)[0]):
            yield (
                f"The {family.label} family learns from rows with at most {MOST_MISSING} missing cells, and X has more "
                f"in {count:,} of its rows. Drop those rows or their emptiest columns, or fill them with `Imputer`."
            )


def _count_sparse(X: Array, w: Array | None) -> Array:
    return np.array([np.count_nonzero(np.isnan(X).sum(axis=1) > MOST_MISSING)])


def completed(problem: Problem, model: Model, rows: Rows, rng: Rng) -> Rows:
    """The rows for one step: if a family needs them whole, with the model's draws in their missing cells."""
    if not problem.rows.has_missing or all(Queries(family).takes_holes for family in problem.families):
        return rows

    def change(X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        partial, whole = np.isnan(X).any(axis=1), X.copy()
        whole[partial] = _drawn(model, X[partial], rng)
        return whole, w

    return rows.through(change, rng)


def _drawn(model: Model, X: Array, rng: Rng) -> Array:
    """Each row as one component fills it. Gumbel noise picks that component with its probability given the row."""
    best, whole = np.full(len(X), -np.inf), X.copy()
    for block, span in zip(model.blocks, model.spans, strict=True):
        for k, weight in enumerate(model.weights[span]):
            logs, filled = block.integrals.fill_missing(k, X, rng)
            logs += np.log(max(weight, 1e-300)) + rng.gumbel(size=len(X))
            wins = logs >= best
            best[wins], whole[wins] = logs[wins], filled[wins]
    return whole

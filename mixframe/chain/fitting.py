"""Fits a chain: held-out rows choose the order, each column's model takes a thread, and draws calibrate them."""

from collections.abc import Callable

import numpy as np

from mixframe.chain.calibration import calibrated, drawn_rows
from mixframe.chain.chain import Chain
from mixframe.chain.column import ColumnModel, fit_column
from mixframe.chain.inputs import Known
from mixframe.chain.relatedness import MOST_INPUTS, coded_table, nearest, spanning_order
from mixframe.chain.trees import LEAF_ROWS, Evidence
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import in_order, parallel_map
from mixframe.schema.schema import Schema

TRIAL_ROWS = 1500  # on which a larger table's orders are tried


def fit_chain(schema: Schema, X: Array, evidence: Evidence, rng: Rng, progress: Progress) -> Chain:
    known, information = coded_table(schema, np.ascontiguousarray(X.T), evidence.w)

    def fitter(order: Labels, known: Known, evidence: Evidence) -> Callable[[int], ColumnModel]:
        def fit(position: int) -> ColumnModel:
            j = int(order[position])
            return fit_column(schema, j, nearest(information, j, order[:position]), known.codings, known, evidence)

        return fit

    def chain(order: Labels, models: list[ColumnModel]) -> Chain:
        return Chain(order, tuple(known.codings), tuple(models[i] for i in np.argsort(order)))

    # People often list causes before effects, and parts before what is computed from them.
    positions, orders = range(len(schema)), [spanning_order(information), np.arange(len(schema))]
    order, fit = orders[0], fitter(orders[0], known, evidence)
    if evidence.held.sum() >= 2 * LEAF_ROWS and len(schema) <= MOST_INPUTS and (orders[0] != orders[-1]).any():
        rows = np.arange(known.n) if known.n <= 2 * TRIAL_ROWS else _trial_rows(evidence, rng)
        trials = [parallel_map(fitter(each, known.take(rows), evidence.take(rows)), positions) for each in orders]
        first, second = (chain(*each).logpdf(X[evidence.held]) for each in zip(orders, trials, strict=True))
        best = int(_is_clear_gain(second - first, evidence.w[evidence.held]))
        order = orders[best]
        fit = trials[best].__getitem__ if len(rows) == known.n else fitter(order, known, evidence)

    drawn, models = Known(np.empty((len(schema), drawn_rows(known.n))), known.codings), list[ColumnModel]()

    def take(model: ColumnModel) -> None:
        j = int(order[len(models)])
        model, drawn.cells[j] = calibrated(model, known, j, evidence.w, drawn, rng)
        models.append(model)
        progress.advance(1)

    in_order(fit, positions, take)
    return chain(order, models)


def _trial_rows(evidence: Evidence, rng: Rng) -> Labels:
    counts = (~evidence.held, TRIAL_ROWS), (evidence.held, TRIAL_ROWS // 5)
    return np.concatenate([rng.permutation(np.flatnonzero(rows))[:count] for rows, count in counts])


def _is_clear_gain(gains: Array, w: Array) -> bool:
    """Whether the mean is over its standard error. A row that one model cannot have counts for no more than others."""
    gains = gains.clip(*np.quantile(gains, [0.02, 0.98]))
    return bool(w @ gains > np.linalg.norm(w * (gains - np.average(gains, weights=w))))

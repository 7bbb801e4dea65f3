"""Finds why cells are missing, and the weekdays that dates avoid."""

import numpy as np

from mixframe.common.types import Array
from mixframe.rules.absence import Absence, learn_absence
from mixframe.rules.chance import WRONG, is_beyond_chance
from mixframe.rules.search.inquiry import Inquiry
from mixframe.rules.weekdays import learn_weekdays
from mixframe.schema.calendar import has_calendar
from mixframe.schema.dates import days_in
from mixframe.type_inference.ties import SHARED

RANGES = 64  # of a cause's values, in the screen
TRIED = 3  # causes of each kind, for a column


def find_absences(inquiry: Inquiry) -> None:
    """Each column gets the cause of most of its missing cells, if one accounts for half. Values come before gaps."""
    missing = np.isnan(inquiry.cells[:, : inquiry.few.shape[1]])
    counts = missing.sum(axis=1)
    if not len(targets := np.flatnonzero((counts >= SHARED) & (counts < missing.shape[1]))):
        return
    by_value = np.array([_covered(values, missing[targets].T) for values in inquiry.few])
    together = missing.astype(np.float32) @ missing[targets].T.astype(np.float32)
    together *= together >= (1 - 3 * WRONG) * counts[:, None]
    declared = {rule.target for rule in inquiry.rules if isinstance(rule, Absence)}
    for k, j in enumerate(targets.tolist()):
        is_before = (counts < counts[j]) | ((counts == counts[j]) & (np.arange(inquiry.d) < j))
        is_missing, best, most = np.isnan(inquiry.cells[j]), None, 0.0
        for by_missing, scores in ((False, by_value[:, k]), (True, together[:, k] * is_before)):
            for cause in np.argsort(-scores, kind="stable")[:TRIED].tolist():
                if j in declared or scores[cause] < counts[j] / 3:
                    break
                if rule := learn_absence(inquiry.schema, inquiry.cells, cause, j, by_missing):
                    lacks = rule.sides(inquiry.cells)[0]
                    covered, rows = int((lacks & is_missing).sum()), int(lacks.sum())
                    tries = (
                        float(inquiry.d) ** 2 * 2.0 ** min(len(rule.levels), 100) * inquiry.n ** len(rule.cause.edges)
                    )
                    is_better = covered > (1 + WRONG) * most and 2 * covered >= is_missing.sum()
                    if is_better and is_beyond_chance(rows - covered, rows, 1 - is_missing.mean(), tries):
                        best, most = rule, covered
        if best:
            inquiry.accept(best)


def _covered(values: Array, missing: Array) -> Array:
    """Of each column's missing cells, (n, targets): those in ranges of the values that have hardly any others."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    starts = np.flatnonzero(np.r_[True, np.diff(values[order]) > 0])[: len(order)]
    if len(starts) < 2:
        return np.zeros(missing.shape[1])
    if len(starts) > RANGES:
        starts = starts[np.unique(starts * RANGES // len(order), return_index=True)[1]]
    lacking, sizes = np.add.reduceat(missing[order], starts, dtype=np.int16), np.diff(np.r_[starts, len(order)])
    return np.asarray((lacking * (lacking >= (1 - 3 * WRONG) * sizes[:, None].clip(SHARED))).sum(axis=0))


def find_weekdays(inquiry: Inquiry) -> None:
    """Each day is one piece of evidence, however many rows it has."""
    for j, column in enumerate(inquiry.schema):
        if has_calendar(column) and days_in(str(column.unit)) * max(column.step, 1) < 7:
            rule = learn_weekdays(inquiry.schema, inquiry.cells, j)
            if rule and not inquiry.repeats(rule):
                applies, broken = rule.verdicts(inquiry.cells)
                days = len(np.unique(np.floor(inquiry.cells[j, applies] * days_in(str(column.unit)))))
                if is_beyond_chance(int(broken.sum() * days / applies.sum()), days, len(rule.never) / 7, 2**7):
                    inquiry.accept(rule)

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
    """Each column gets the cause of most of its missing cells. Another's values come before its missing cells."""
    missing = np.isnan(inquiry.cells[:, : inquiry.few.shape[1]])
    counts = missing.sum(axis=1)
    is_target = (counts >= SHARED) & (counts < missing.shape[1])
    is_target[[rule.target for rule in inquiry.rules if isinstance(rule, Absence)]] = False
    if not len(targets := np.flatnonzero(is_target)):
        return
    by_row = np.ascontiguousarray(missing[targets].T)
    by_value = np.array([_covered(values, by_row) for values in inquiry.few])
    together = missing.astype(np.float32) @ by_row.astype(np.float32)
    together *= together >= (1 - 3 * WRONG) * counts[:, None]
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    together *= ranks[:, None] < ranks[targets]  # so that no two columns explain each other
    for k, j in enumerate(targets.tolist()):
        best, most = None, 0
        for by_missing, scores in ((False, by_value[:, k]), (True, together[:, k])):
            causes = np.argsort(-scores, kind="stable")[:TRIED]
            for cause in causes[scores[causes] >= counts[j] / 3].tolist():
                rule = learn_absence(inquiry.schema, inquiry.cells, cause, j, by_missing)
                if rule and (explained := _explained(inquiry, rule)) > (1 + WRONG) * most:
                    best, most = rule, explained
        if best:
            inquiry.accept(best)


def _explained(inquiry: Inquiry, rule: Absence) -> int:
    """The missing cells that it accounts for, if that is half of them and more than chance would give. Otherwise 0."""
    lacks, is_missing = rule.sides(inquiry.cells)[0], np.isnan(inquiry.cells[rule.target])
    explained, rows = int((lacks & is_missing).sum()), int(lacks.sum())
    tries = float(inquiry.d) ** 2 * 2.0 ** min(len(rule.levels), 100)
    if 2 * explained >= is_missing.sum() and is_beyond_chance(rows - explained, rows, 1 - is_missing.mean(), tries):
        return explained
    return 0


def _covered(values: Array, missing: Array) -> Array:
    """Of each column's missing cells, (n, targets): those in ranges of the values that have hardly any others."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    starts = np.flatnonzero(np.r_[True, np.diff(values[order]) > 0])[: len(order)]
    if len(starts) < 2:
        return np.zeros(missing.shape[1])
    if len(starts) > (ranges := min(RANGES, len(order) // (2 * SHARED) + 2)):
        starts = starts[np.unique(starts * ranges // len(order), return_index=True)[1]]
    lacking = np.array([each.sum(axis=0, dtype=np.int16) for each in np.split(missing[order], starts[1:])])
    sizes = np.diff(np.r_[starts, len(order)])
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

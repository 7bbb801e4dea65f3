"""Whether whole weights count separate observations, or are a survey's, where each row is one however heavy."""

import warnings
from typing import Any

import numpy as np

from mixframe.common.arguments import check_choice
from mixframe.common.checks import EXACT, as_numbers
from mixframe.common.types import Array
from mixframe.data.repeats import copies
from mixframe.data.rows import Rows

WEIGHTINGS = ("auto", "counts", "survey")
SMALL_COUNT = 10  # rounding would spoil smaller weights, so no survey publishes them whole
NUDGE = 1 - 2.0**-40  # makes whole numbers fractions, which are relative, and changes no ratio


def stated(sample_weight: Any, weighting: str) -> Any:
    """The user's weights, in the form in which every reader takes them as `weighting` says."""
    check_choice("weighting", weighting, WEIGHTINGS)
    if sample_weight is None or weighting != "survey":
        return sample_weight
    if hasattr(sample_weight, "to_delayed"):
        return sample_weight.astype(float) * NUDGE
    return as_numbers("sample_weight", sample_weight) * NUDGE


def settled(rows: Rows, weighting: str) -> str:
    """The weighting of rows that have the user's weights. "auto" stays so where it makes no difference.

    Large whole weights are counts only in a table of frequencies, which lists each combination once. Anywhere else
    they may be either. They are then taken for a survey's, since counts would claim far more evidence than it has.
    """
    if weighting == "survey":
        return weighting
    counted, small, fractions = rows.sum(_tallied)
    are_relative = fractions or rows.unit != 1
    if weighting == "counts" and are_relative:
        raise ValueError('With weighting="counts", sample_weight must be whole numbers. Round it, or say "survey".')
    if weighting == "counts" or are_relative or small >= counted / 10:
        return weighting
    if rows.sample.n == counted and copies(*rows.sample.weighted(), rows.columns) == 1:
        return "counts"
    warnings.warn(
        "sample_weight has large whole numbers, and the table cannot tell whether they are counts or a survey's "
        'weights. They are taken for a survey\'s, so each row is one observation. Say weighting="survey" or "counts".',
        stacklevel=4,
    )
    return "survey"


def _tallied(X: Array, w: Array | None) -> Array:
    """The rows, those with small weights, and those whose weights can be no counts."""
    w = np.ones(len(X)) if w is None else w
    return np.array([len(w), np.count_nonzero(w <= SMALL_COUNT), np.count_nonzero((w % 1 > 0) | (w > EXACT))])

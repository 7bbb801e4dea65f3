"""Whether dealing the rows of both tables at random could give a difference.

Every statistic is a sum, over the second table's rows, of scores that sum to zero over both tables. Chernoff's bound on
its tail holds for any scores, so neither a heavy tail nor a rare level passes for a difference, as it would under a
normal approximation. Bonferroni's rule shares one error rate among all the statistics, however dependent.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array
from mixframe.comparison.alignment import Aligned
from mixframe.data.repeats import MANY, typical_weight
from mixframe.type_inference.ties import row_keys

ERROR_RATE = 0.05  # a bound on the chance that two samples of one population get any finding at all
TILTS = 2 ** (np.array(sorted(range(-8, 9), key=abs)) / 2)  # about the best for a normal sum. Each gives a valid bound


def _design_effect(X: Array) -> float:
    """By what factor repeated rows overstate a table's evidence, as after a join or a resampling."""
    counts = np.unique(row_keys(X), return_counts=True)[1]
    if len(counts) == len(X) or len(counts) < MANY:
        return 1
    # The equal rows that a row would have if the columns were independent. If there are none, every repeat is a copy.
    twins = len(X) * math.prod(np.sum((np.unique(x, return_counts=True)[1] / len(X)) ** 2) for x in X.T)
    return typical_weight(counts.astype(float)) if twins < 1 else float(np.gcd.reduce(counts))


@dataclass(frozen=True)
class Chance:
    """`level` is the error rate that is left to spend, and `copies` the rows that make one observation."""

    level: float
    copies: float

    @classmethod
    def of(cls, tables: Aligned) -> "Chance":
        return cls(ERROR_RATE, max(_design_effect(tables.first), _design_effect(tables.second)))

    def split(self, tests: int) -> "Chance":
        return replace(self, level=self.level / max(tests, 1))

    @property
    def log_limit(self) -> float:
        """The logarithm of a tail's probability, for independent rows, below which chance is ruled out."""
        return math.log(self.level / 2) * self.copies

    def explains(self, scores: Array, first: Array, second: Array) -> bool:
        """For scores that `first` rows of one table have, and `second` rows of the other."""
        counts = first + second
        if not (first.any() and second.any()):
            return True
        scores = scores - counts @ scores / counts.sum()
        total = float(second @ scores)
        return self.explains_sum(abs(total), np.sign(total) * scores, second.sum() / counts.sum(), counts)

    def explains_samples(self, first: Array, second: Array) -> bool:
        """For the score of each row."""
        is_second = np.repeat([0.0, 1.0], [len(first), len(second)])
        return self.explains(np.r_[first, second], 1 - is_second, is_second)

    def explains_sum(self, total: float, scores: Array, p: Array | float, counts: Array) -> bool:
        """Whether a sum may reach `total`, if each of `counts` terms is its score with probability p, or else zero."""
        excess, variance = total - counts @ (p * scores), counts @ (p * (1 - p) * scores**2)
        if excess <= 0 or excess**2 <= -self.log_limit * variance:  # too near even for a tail twice as light as normal
            return True
        with np.errstate(divide="ignore"):
            absent, present = np.log1p(-p), np.log(p)
        tilts = TILTS * min(excess / max(variance, 1e-300), -self.log_limit / abs(scores).max())
        return all(counts @ np.logaddexp(absent, present + t * scores) - t * total > self.log_limit for t in tilts)

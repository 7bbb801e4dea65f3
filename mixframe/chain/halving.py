"""A cell is reached by yes-or-no choices, each of which halves a base's mass. One set of trees corrects them all."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from mixframe._ext import kernels
from mixframe.chain.trees import NO_TREES, Codes, Evidence, Trees, boosted
from mixframe.common.types import Array, Labels


class Choices(NamedTuple):
    """Some rows' choices: where each is cut, the base's chance of the upper side, and what the trees see."""

    rows: Labels
    cuts: Array
    chances: Array
    codes: Codes

    @property
    def odds(self) -> Array:
        return np.asarray(special.logit(self.chances.clip(1e-12, 1 - 1e-12)))


class Descent(NamedTuple):
    """Rows on their way to their cells, with what `Halving.cut` takes."""

    halving: "kernels.Halving"
    codes: Codes
    anchors: Array
    factors: Array

    def steps(self) -> Iterator[Choices]:
        """The caller makes each with `halving.choose`."""
        while len((step := Choices(*self.halving.cut(self.codes, self.anchors, self.factors))).rows):
            yield step

    def finished(self, correction: Callable[[Choices], Array]) -> "kernels.Halving":
        for step in self.steps():
            self.halving.choose(correction(step))
        return self.halving

    def choices(self) -> Choices | None:
        """All that lead the rows to their targets, if there are any."""
        steps = []
        for step in self.steps():
            steps.append(step)
            self.halving.choose(np.zeros(len(step.rows)))
        return Choices(*(np.concatenate(each, axis=-1) for each in zip(*steps, strict=True))) if steps else None


def choice_trees(choices: Choices | None, places: Array, evidence: Evidence, shifts: Array | float = 0.0) -> Trees:
    """The trees that correct these choices, once the base's log-odds are shifted."""
    if not choices:
        return NO_TREES
    are_upper = places[choices.rows] >= choices.cuts
    return boosted("choice", choices.codes, are_upper, choices.odds + shifts, evidence.take(choices.rows))

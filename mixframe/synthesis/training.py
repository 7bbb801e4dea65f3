"""The weights of the rows that a chain is fitted on, and which of them are held out."""

import numpy as np

from mixframe.chain.trees import HELD, Evidence
from mixframe.common.types import Rng
from mixframe.data.observations import Observations
from mixframe.data.repeats import COMMON
from mixframe.data.weights import effective_weights

MOST_HELD = 2500  # rows, which are enough to say when trees should stop


def evidence_of(sample: Observations, rng: Rng) -> Evidence:
    """A row's few repeats stay together, or trees would be rewarded for learning it by heart."""
    w, sources, repeats = sample.w, sample.sources, np.bincount(sample.sources)
    chances = np.where(repeats[sources] <= COMMON, rng.random(len(repeats))[sources], rng.random(len(w)))
    held = chances < np.quantile(chances, min(HELD, MOST_HELD / len(w)))
    return Evidence(np.ones(len(w)) if np.ptp(w) < 0.02 * w[0] else effective_weights(w), held)

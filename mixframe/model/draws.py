"""Draws from a model, shared among the threads."""

from typing import TYPE_CHECKING

import numpy as np

from mixframe._ext import kernels
from mixframe.data.types import Array, Labels, Rng
from mixframe.data.workers import seeded_map
from mixframe.model import views

if TYPE_CHECKING:
    from mixframe.model.model import Model

CELLS = 2**18  # in one task


def sample(model: "Model", n: int, rng: Rng) -> tuple[Array, Labels]:
    """n independent draws, and the component that made each."""
    size = max(CELLS // model.d, model.n_components * model.d)  # enough rows to repay preparing the components
    if n <= size:
        return _sample(model, n, rng)
    X, labels, firsts = np.empty((n, model.d)), np.empty(n, np.intp), range(0, n, size)

    def work(first: int, generator: Rng) -> None:
        X[first : first + size], labels[first : first + size] = _sample(model, min(size, n - first), generator)

    seeded_map(work, firsts, rng)
    return X, labels


def _sample(model: "Model", n: int, rng: Rng) -> tuple[Array, Labels]:
    labels = kernels.choose(model.weights, rng.random(n))
    if len(model.blocks) == 1:
        return views.outward(model.blocks[0], model.blocks[0].sample(labels, rng)), labels
    X = np.empty((n, model.d))
    for block, span in zip(model.blocks, model.spans, strict=True):
        own = (labels >= span.start) & (labels < span.stop)
        X[own] = views.outward(block, block.sample(labels[own] - span.start, rng))
    return X, labels

"""Boosted trees over inputs of one byte each. LightGBM grows them, and they are kept as plain arrays."""

import math
import re
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask

Codes: TypeAlias = NDArray[np.uint8]  # (inputs, n)

HELD = 0.15  # the share of the rows that say when trees should stop
LEAF_ROWS = 20  # the fewest in a leaf
PATIENCE = 8  # trees that may fail to help the held-out rows
FULL_PACE = 100_000  # fewer rows can afford smaller steps, and more of them
NEGLIGIBLE = 1e-6  # a fall in the mean loss
# For each job: LightGBM's objective, the learning rate, the most trees, their leaves for each root of a row, and the
# share of the inputs that a split may choose from.
GROWTH = {
    "centre": ("l2", 0.15, 300, 0.5, 1.0),
    "spread": ("gamma", 0.25, 30, 0.1, 1.0),
    "choice": ("binary", 0.25, 60, 0.4, 1.0),
    "mean": ("l2", 0.2, 300, 0.5, 0.4),
}


class Evidence(NamedTuple):
    """Rows' weights, and which are `held` out of the trees, to say when those should stop. So does the `deadline`.

    firmest: the highest precision that a linear model's prior may take.
    """

    w: Array
    held: Mask
    deadline: float = math.inf
    firmest: float = math.inf

    def take(self, rows: Labels) -> "Evidence":
        return self._replace(w=self.w[rows], held=self.held[rows])


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees, in the arrays that `kernels.add_trees` takes."""

    sizes: Codes
    splits: Codes
    values: NDArray[np.float32]

    def __call__(self, codes: Codes) -> Array:
        return kernels.add_trees(codes, self.sizes, self.splits, self.values)


NO_TREES = Trees(np.empty(0, np.uint8), np.empty((0, 3), np.uint8), np.empty(0, np.float32))


def squashed(values: Array) -> Codes:
    """Numbers of about unit size as bytes, in their order."""
    return (128 + 127 * values / (abs(values) + 2)).astype(np.uint8)


def boosted(job: str, codes: Codes, y: Array | Mask, offsets: Array, evidence: Evidence) -> Trees:
    """What to add to the offsets. Trees grow for as long as they help the held-out rows."""
    w, held, deadline, _ = evidence
    if min(held.sum(), (~held).sum() / 2) < LEAF_ROWS or not len(codes) or time.monotonic() > deadline:
        return NO_TREES
    lightgbm, (objective, rate, most, leaves, share) = _lightgbm(), GROWTH[job]
    pace = min(1, len(y) / FULL_PACE) ** 0.25
    settings = {
        "objective": objective,
        "learning_rate": rate * pace,
        "num_leaves": int(np.clip(leaves * math.sqrt(len(y)), 4, 255)),
        "feature_fraction_bynode": share,
        "max_delta_step": 3 * (objective != "l2"),
        "min_data_in_leaf": LEAF_ROWS,
        "lambda_l2": 5.0,
        "bin_construct_sample_cnt": 10_000,  # the inputs are bins already
        "min_data_in_bin": 1,
        "use_missing": False,
        "enable_bundle": False,
        "is_enable_sparse": False,
        "force_row_wise": True,
        "num_threads": 1,  # columns share our own pool, which is safe after a fork and changes no bit
        "verbosity": -1,
    }

    def dataset(rows: Mask, reference: Any = None) -> Any:
        X = np.ascontiguousarray(codes.compress(rows, axis=1).T, np.float32)
        weights = None if (w == 1).all() else w[rows]
        return lightgbm.Dataset(X, y[rows], reference, weights, init_score=offsets[rows], params=settings)

    booster = lightgbm.Booster(settings, fitted := dataset(~held))
    booster.add_valid(dataset(held, fitted), "held")
    best, least = 0, _loss(objective, y[held], offsets[held], w[held])
    for count in range(1, int(most / pace) + 1):
        if count > best + PATIENCE or time.monotonic() > deadline or booster.update():
            break
        if (loss := booster.eval_valid()[0][2]) < least - NEGLIGIBLE:
            best, least = count, loss
    return _parsed(booster.model_to_string(best)) if best else NO_TREES


def _loss(objective: str, y: Array | Mask, offsets: Array, w: Array) -> float:
    """As LightGBM measures it, which it does only once there is a tree."""
    if objective == "binary":
        each = np.logaddexp(0, np.where(y, -offsets, offsets))
    elif objective == "gamma":
        each = y * np.exp(-offsets) + offsets
    else:
        each = (y - offsets) ** 2
    return float(w @ each / w.sum())


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise ImportError(
            "LightGBM could not load its OpenMP library. Install that with `brew install libomp` on macOS, or "
            "`apt install libgomp1` on Debian."
        ) from error
    return lightgbm


def _parsed(text: str) -> Trees:
    """From LightGBM's text, which numbers a tree's splits as they were made, and is far quicker than its JSON."""

    def field(name: str) -> list[Array]:
        return [np.fromstring(line, sep=" ") for line in re.findall(f"\n{name}=(.*)", text)]

    splits, values = [], field("leaf_value")
    for children, inputs, thresholds in zip(
        field("left_child"), field("split_feature"), field("threshold"), strict=True
    ):
        leaves = children.astype(int)
        while (is_split := leaves >= 0).any():  # a split's lower side keeps the number of the leaf that it divided
            leaves[is_split] = leaves[leaves[is_split]]
        splits.append(np.column_stack([~leaves, inputs, thresholds]))
    sizes = np.array(list(map(len, values)), np.uint8)
    return Trees(sizes, np.concatenate(splits).astype(np.uint8), np.concatenate(values).astype(np.float32))

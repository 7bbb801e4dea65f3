"""Boxes, each given by its lowest and highest corner, (2, d)."""

import numpy as np

from mixframe.common.types import Array


def everywhere(d: int) -> Array:
    """The corners of the box that is all of space, (2, d)."""
    return np.array([np.full(d, -np.inf), np.full(d, np.inf)])


def reflect(X: Array, box: Array | None) -> Array:
    """Rows that have left a box, (2, d), mirrored back into it."""
    if box is None or np.isinf(box).all():
        return X
    X = np.where(box[0] > X, 2 * box[0] - X, X)
    return np.clip(np.where(box[1] < X, 2 * box[1] - X, X), box[0], box[1])

"""Partitions for clusters that lie across or inside one another.

k-means cuts a cross into two Vs, and a nest into two halves, and EM stays there. The sign of such a cut is that it
runs through many rows, which the components on either side then share.
"""

from collections.abc import Iterator

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Rng
from mixframe.data.sampling import spread_indices

TOUCHING = 0.002  # the share of its rows that a normal cluster has in common with its like six deviations away
MOST = 4  # clusters through one point; a larger group that touches is a patchwork, which k-means cuts well
PROBES = 16  # rows at which the density is taken, each by the reach of its nearest sixteenth of the rows
KNOT = 4  # how many times shorter than usual that reach is in a knot; at a normal's centre it is about two


def touching_groups(R: Array, w: Array) -> list[Labels]:
    """The small groups of components that share rows, directly or through others, by responsibilities (n, K)."""
    common, sizes = R.T * w @ R, w @ R
    linked = common > TOUCHING * np.minimum.outer(sizes, sizes)
    reach = np.linalg.matrix_power(linked + np.eye(len(sizes)), MOST) > 0
    groups = (np.flatnonzero(row) for row in reach)
    return [group for k, group in enumerate(groups) if group[0] == k and 1 < len(group) <= MOST]


def as_cross(Z: Array, w: Array, count: int, rng: Rng) -> Labels | None:
    """Label rows by the line through their centre that they lie on."""
    if Z.shape[1] == 1:
        return None
    Z = Z - w @ Z / w.sum()
    if Z.shape[1] > MOST:  # the lines span the leading axes, which a step of subspace iteration finds well enough
        Z = Z @ np.linalg.qr(Z.T * w @ (Z @ rng.normal(size=(Z.shape[1], MOST))))[0]
    squares = np.einsum("ij,ij->i", Z, Z) + 1e-12
    projectors = (Z[:, :, None] * Z[:, None, :]).reshape(len(Z), -1) / squares[:, None]
    return kernels.kmeans(projectors, w * squares, count, rng)  # far rows show their line best


def as_nest(Z: Array, w: Array, count: int, rng: Rng) -> Labels | None:
    """Label rows by their distance from the densest spot, if they crowd into a knot there."""
    probes, squares = spread_indices(len(Z), None, PROBES), np.einsum("ij,ij->i", Z, Z)
    distances = abs(squares[probes, None] - 2 * Z[probes] @ Z.T + squares) + 1e-12  # squared, as are the reaches
    reaches = np.partition(distances, len(Z) // PROBES, axis=1)[:, len(Z) // PROBES]
    densest, usual = reaches.argmin(), np.sort(reaches)[-PROBES // 4]  # most probes may be in the knot
    if KNOT**2 * reaches[densest] > usual:
        return None
    return kernels.kmeans(np.log(distances[densest] + reaches[densest])[:, None], w, count, rng)


def regroupings(Z: Array, w: Array, labels: Labels, groups: list[Labels], rng: Rng) -> Iterator[Labels]:
    """The labels with the rows of each group dealt out anew: as a cross, and as a nest."""
    for deal in (as_cross, as_nest):
        new = labels.copy()
        for group in groups:
            inside = (labels[:, None] == group).any(axis=1)
            if inside.sum() >= 2 * PROBES and (dealt := deal(Z[inside], w[inside], len(group), rng)) is not None:
                new[inside] = group[dealt]
        if (new != labels).any():
            yield new

"""Candidate partitions of the rows: k-means in several metrics, and regroupings of clusters that overlap."""

from collections.abc import Iterator

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import seeded_map, threads
from mixframe.data.rows import WIDE
from mixframe.data.sampling import spread_indices
from mixframe.fit.starts.kmeans import kmeans
from mixframe.fit.starts.shares import shares_of

THREADED_KMEANS = 1e5  # cells times clusters: less work does not repay waking a thread
TOUCHING = 0.002  # the share of their rows that two equal normal clusters have in common, six deviations apart
MOST = 4  # clusters through one point; a larger group that touches is a patchwork, which k-means cuts well
PROBES = 16  # rows at which the density is estimated, each by the radius that holds a sixteenth of the rows
NARROW = 4  # how many times shorter than usual that radius is in a narrow cluster; at a normal's centre it is about two


def partitions(Z: Array, w: Array, count: int, rng: Rng) -> list[Labels]:
    """k-means in the metrics that suit round clusters, correlated columns and clusters of one shape."""
    if Z.shape[1] == 1 or count == 1:
        return [kmeans(Z, w, count, rng)]

    def pair(metric: Array, rng: Rng) -> list[Labels]:
        labels = kmeans(metric, w, count, rng)
        return [labels, refined(Z, w, labels, count, rng)]

    metrics = [Z] if Z.shape[1] > WIDE else [Z, _whitened(Z, Z, w)]  # whitening a wide table drowns its clusters
    with threads(None if Z.size * count > THREADED_KMEANS else 1):
        return [labels for found in seeded_map(pair, metrics, rng) for labels in found]


def refined(Z: Array, w: Array, labels: Labels, count: int, rng: Rng) -> Labels:
    """k-means again, in the coordinates where the labels' clusters are round on average."""
    R = shares_of(labels, count) * w[:, None]
    return kmeans(_whitened(Z, Z - (R.T @ Z / R.sum(axis=0)[:, None])[labels], w), w, count, rng)


def _whitened(Z: Array, residuals: Array, w: Array) -> Array:
    """Z in the coordinates where the residuals are uncorrelated and equally wide."""
    covariance = residuals.T * (w / w.sum()) @ residuals
    covariance += np.diag(1e-6 * covariance.diagonal() + 1e-14)
    return np.asarray(Z @ np.linalg.inv(np.linalg.cholesky(covariance)).T)


def touching_groups(R: Array, w: Array) -> list[Labels]:
    """The small groups of components that share rows, directly or through others, by responsibilities (n, K)."""
    common, sizes = R.T * w @ R, w @ R
    linked = common > TOUCHING * np.minimum.outer(sizes, sizes)
    reach = np.linalg.matrix_power(linked + np.eye(len(sizes)), MOST) > 0
    groups = (np.flatnonzero(row) for row in reach)
    return [group for k, group in enumerate(groups) if group[0] == k and 1 < len(group) <= MOST]


def _as_cross(Z: Array, w: Array, count: int, rng: Rng) -> Labels | None:
    """Label rows by the line through their centre that they lie on."""
    if Z.shape[1] == 1:
        return None
    Z = Z - w @ Z / w.sum()
    if Z.shape[1] > MOST:  # the lines span the leading axes, which a step of subspace iteration finds well enough
        Z = Z @ np.linalg.qr(Z.T * w @ (Z @ rng.normal(size=(Z.shape[1], MOST))))[0]
    squares = np.einsum("ij,ij->i", Z, Z) + 1e-12
    projectors = (Z[:, :, None] * Z[:, None, :]).reshape(len(Z), -1) / squares[:, None]
    return kernels.kmeans(projectors, w * squares, count, rng)  # far rows show their line best


def _as_nest(Z: Array, w: Array, count: int, rng: Rng) -> Labels | None:
    """Label rows by their distance from the densest spot, if a narrow cluster lies there."""
    probes, squares = spread_indices(len(Z), None, PROBES), np.einsum("ij,ij->i", Z, Z)
    distances = abs(squares[probes, None] - 2 * Z[probes] @ Z.T + squares) + 1e-12  # squared, as are the radii
    radii = np.partition(distances, len(Z) // PROBES, axis=1)[:, len(Z) // PROBES]
    densest, usual = radii.argmin(), np.sort(radii)[-PROBES // 4]  # most probes may be in the narrow cluster
    if NARROW**2 * radii[densest] > usual:
        return None
    return kernels.kmeans(np.log(distances[densest] + radii[densest])[:, None], w, count, rng)


def regroupings(Z: Array, w: Array, labels: Labels, groups: list[Labels], rng: Rng) -> Iterator[Labels]:
    """The labels with the rows of each group dealt out anew: as lines that cross, and as clusters inside one another.

    k-means cuts a cross into two Vs, and a nest into two halves, and EM stays there. The sign of such a cut is that it
    runs through many rows, which the components on either side then share.
    """
    for deal in (_as_cross, _as_nest):
        new = labels.copy()
        for group in groups:
            inside = (labels[:, None] == group).any(axis=1)
            if inside.sum() >= 2 * PROBES and (dealt := deal(Z[inside], w[inside], len(group), rng)) is not None:
                new[inside] = group[dealt]
        if (new != labels).any():
            yield new

"""k-means for starts: the compiled kind, or for many columns or clusters one that works by matrix products.

In the second kind, Lloyd's steps leave some clusters cut in two and others joined. So between the steps every cluster
is tried in halves, and each split that saves more than the cheapest merger costs is made together with that merger.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import WIDE

Points = NDArray[np.floating[Any]]

PRODUCTS_PAY = 20_000  # clusters times columns squared, past which matrix products are the quicker
SEED_ROUNDS = 4  # of k-means++, each of which draws its share of the seeds at once
SPLIT_STEPS, MOST_ROUNDS = 3, 20  # of Lloyd's steps on the halves of a cluster, and on all
WORTHWHILE = 0.01  # the share of a usual cluster's cost that an exchange, or a whole step, must save
REMOTE = 2  # in many columns, few ordinary rows have this many times the usual squared distance from a centre
RESOLVED = 1e-3  # single precision cannot rank the centres of clusters whose cost is a smaller share of the table's
CLEAR = 5  # times the separation that chance gives. On pure noise, k-means reaches two or three
PIECE = 2**19  # distances that are held at a time


class Split(NamedTuple):
    gain: float
    halves: Points


def kmeans(Z: Array, w: Array, count: int, rng: Rng) -> Labels:
    """Put weighted rows, centred and in standard units, in `count` clusters."""
    d = Z.shape[1]
    if count == 1 or (d <= WIDE and count * d**2 <= PRODUCTS_PAY):
        return kernels.kmeans(Z, w, count, rng)
    w = w / w.mean()
    if max(Z.max(), -Z.min()) < 1e6:  # single precision must hold the cubes that a split takes
        labels, unexplained = _by_products(Z.astype(np.float32), w, count, rng)
        if unexplained > RESOLVED:
            return labels
    return _by_products(Z.clip(-1e60, 1e60), w, count, rng)[0]


def are_distinct(Z: Array, w: Array, labels: Labels, count: int) -> bool:
    """Whether most clusters lie much further from the next than the sampling error in their centres."""
    from scipy.sparse import csr_array

    w = w / w.mean()
    sizes = np.bincount(labels, w, count) + 1e-300
    centres = csr_array((w, (labels, np.arange(len(w)))), (count, len(w))) @ Z / sizes[:, None]
    cost = w @ np.einsum("ij,ij->i", Z, Z) - sizes @ np.einsum("ij,ij->i", centres, centres)
    by_chance = cost * (w @ w) / len(w) ** 2  # Ward's cost of joining two random groups is that of one row
    return bool(np.median(_merger_costs(centres, sizes).min(axis=1)) > CLEAR * by_chance)


def _nearest(Z: Points, centres: Points) -> tuple[Labels, Array]:
    """Each row's nearest centre, and its squared distance less the row's own squared length."""
    labels, distances, size = np.empty(len(Z), np.intp), np.empty(len(Z)), PIECE // len(centres) + 1
    lengths, doubled = np.einsum("ij,ij->i", centres, centres), -2 * centres.T
    for first in range(0, len(Z), size):
        table = Z[first : first + size] @ doubled
        table += lengths
        labels[first : first + size] = own = table.argmin(axis=1)
        distances[first : first + size] = table[np.arange(len(own)), own]
    return labels, distances


def _seeds(Z: Points, w: Array, lengths: Array, count: int, rng: Rng) -> Points:
    distances, chosen = lengths, []
    for size in filter(None, np.diff(np.arange(SEED_ROUNDS + 1) * count // SEED_ROUNDS)):
        chances = w * np.maximum(distances, 0) + 1e-200
        chosen.append(Z[np.argsort(rng.exponential(size=len(Z)) / chances)[:size]])
        found = lengths + _nearest(Z, chosen[-1])[1]
        distances = found if len(chosen) == 1 else np.minimum(distances, found)
    return np.concatenate(chosen)


def _split(Z: Points, w: Points, centre: Points, rng: Rng) -> Split:
    """The better of two-means along the main axis, and towards a row that is remote."""
    offsets = Z - centre
    lengths = np.einsum("ij,ij->i", offsets, offsets)
    axis = offsets[np.argmax(w * lengths / rng.exponential(size=len(Z)))]
    for _ in range(2):  # in many columns a row is mostly noise, which power iteration takes out
        axis = (w * (offsets @ axis)) @ offsets
        axis /= max(abs(axis).max(), 1e-30)
    splits = [_halved(offsets, w, centre, axis, 0)]
    if lengths.max() * w.sum() > REMOTE * (w @ lengths):
        splits.append(_halved(offsets, w, centre, offsets[lengths.argmax()], lengths.max() / 2))
    return max(splits, key=lambda split: split.gain)


def _halved(offsets: Points, w: Points, centre: Points, direction: Points, threshold: float) -> Split:
    """Two-means, from the cut where the product with a direction passes a threshold."""
    best, total = Split(0, np.array([centre, centre])), w.sum()
    for _ in range(SPLIT_STEPS):
        own = w * (offsets @ direction > threshold)
        if not 0 < (mass := own.sum()) < total * (1 - 1e-6):
            break
        direction, ratio = own @ offsets / mass, mass / (total - mass)
        length = float(direction @ direction)
        threshold = length * (1 - ratio) / 2
        best = Split(float(mass * (1 + ratio)) * length, centre + np.outer([1, -ratio], direction).astype(w.dtype))
    return best


def _merger_costs(centres: Points, masses: Array) -> Array:
    """Ward's, for each pair of clusters."""
    wide = centres.astype(float)
    lengths = np.einsum("ij,ij->i", wide, wide)
    costs = (lengths[:, None] + lengths - 2 * wide @ wide.T) * np.outer(masses, masses)
    costs /= np.add.outer(masses, masses) + 1e-300
    np.fill_diagonal(costs, np.inf)
    return np.asarray(costs)


def _exchange(centres: Points, masses: Array, splits: dict[int, Split], least: float) -> list[int]:
    """Make the splits and mergers that pay, in place, and return the clusters that took part."""
    costs = _merger_costs(centres, masses)
    partners, cheapest = costs.argmin(axis=1), costs.min(axis=1)
    mergers, used = [(a, int(partners[a])) for a in np.argsort(cheapest, kind="stable").tolist()], set[int]()
    for k in sorted(splits, key=lambda k: -splits[k].gain):
        if splits[k].gain < cheapest.min() + least:
            break
        if k in used or not (pair := next((p for p in mergers if k not in p and used.isdisjoint(p)), None)):
            continue
        a, b = pair
        if splits[k].gain < cheapest[a] + least:
            break
        centres[b] += (centres[a] - centres[b]) * (masses[a] / (masses[a] + masses[b] + 1e-300))
        centres[k], centres[a] = splits[k].halves
        used |= {k, a, b}
    return sorted(used)


def _by_products(Z: Points, w: Array, count: int, rng: Rng) -> tuple[Labels, float]:
    """The labels, and the share of the rows' squared lengths that the centres do not explain."""
    lengths, shares = np.einsum("ij,ij->i", Z, Z).astype(float), w.astype(Z.dtype)
    centres, splits = _seeds(Z, w, lengths, count, rng), dict[int, Split]()
    labels, changed, cost = np.zeros(len(Z), np.intp), np.ones(count, dtype=bool), np.inf
    for _ in range(MOST_ROUNDS):
        old, (labels, distances) = labels, _nearest(Z, centres)
        before, cost, moved = cost, float(w @ (lengths + distances)), old != labels
        changed[old[moved]] = changed[labels[moved]] = True
        masses, ends = np.bincount(labels, w, count).astype(float), np.cumsum(np.bincount(labels, minlength=count))
        for k, own in enumerate(np.split(np.argsort(labels, kind="stable"), ends[:-1])):
            if not masses[k]:
                splits[k] = Split(0, centres[:2])
            elif changed[k]:
                rows = Z[own]
                centres[k] = shares[own] @ rows / masses[k]
                splits[k] = _split(rows, shares[own], centres[k], rng)
        least = WORTHWHILE * abs(cost) / count
        if not (exchanged := _exchange(centres, masses, splits, least)) and before - cost <= least:
            break
        changed = np.isin(np.arange(count), exchanged)
    return labels, cost / (float(w @ lengths) + 1e-300)

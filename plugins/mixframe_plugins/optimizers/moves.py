"""Changes of structure for any family: each redraws who owns which rows, and the family's `init` does the rest."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.api import Array, Block, Columns, Labels, Model, Rng, Rows, log_sum_exp
from mixframe.api.toolkit import Structure, embedded, moments, weight_prior

UNOWNED = 1e-4  # rows of which a group of components owns less take no part in its moves
CONFUSED = 0.08  # the share of its rows that a component must have in common with another to be of its cluster
REMOTE = 100  # nats by which the other components would fit a remote group's rows worse than usual rows, in all


class Patch(NamedTuple):
    """The rows that some components own: how much of each they own together, and their shares (n, members) of that."""

    X: Array
    w: Array
    shares: Array


@dataclass(frozen=True)
class Posterior:
    """A model, and its responsibilities for these distinct rows."""

    model: Model
    rows: Rows

    @functools.cached_property
    def R(self) -> Array:
        """The responsibilities, (K, n)."""
        return np.ascontiguousarray(self.model.responsibilities(self.rows.X).T)

    @functools.cached_property
    def w(self) -> Array:
        return self.rows.weighted()[1]

    @functools.cached_property
    def counts(self) -> Array:
        return self.R @ self.w

    @functools.cached_property
    def points(self) -> Array:
        """The rows in standard units."""
        columns = self.rows.columns
        return columns.standardise(self.rows.X) if columns.schema.real.all() else embedded(self.rows.X, self.w, columns)

    @functools.cached_property
    def centres(self) -> Array:
        """The mean of each component's rows, in standard units."""
        return self.R @ (self.points * self.w[:, None]) / (self.counts[:, None] + 1e-300)

    @functools.cached_property
    def overlaps(self) -> Array:
        """How alike each two components' responsibilities are. Distance settles it where they share no row."""
        gram = (self.R * self.w) @ self.R.T
        lengths = np.sqrt(gram.diagonal()) + 1e-300
        gaps = ((self.centres[:, None] - self.centres) ** 2).sum(axis=2)
        return np.asarray(gram / np.outer(lengths, lengths) + 1e-6 / (1 + gaps))

    def members(self, b: int) -> list[int]:
        """The components of block b."""
        return list(range(self.model.n_components)[self.model.spans[b]])

    def neighbours(self, b: int, group: Sequence[int], count: int) -> list[int]:
        """The other components of block b that overlap most with the group."""
        closeness = self.overlaps[list(group)].sum(axis=0)
        return sorted((k for k in self.members(b) if k not in group), key=lambda k: -closeness[k])[:count]

    def clusters(self, b: int, fewest: int) -> Array:
        """Block b's responsibilities, (clusters, n), added up where rows of one are often taken for another's."""
        R = self.R[self.model.spans[b]]
        while len(R) > fewest:
            shared = (R * self.w) @ R.T / (R @ self.w + 1e-300)[:, None]
            np.fill_diagonal(shared, 0)
            i, j = np.unravel_index(shared.argmax(), shared.shape)
            if shared[i, j] < CONFUSED:
                break
            R = np.vstack([R[i] + R[j], np.delete(R, [i, j], axis=0)])
        return R

    def are_one_cluster(self, k: int, other: int) -> bool:
        return bool(self.R[k] * self.w @ self.R[other] > CONFUSED * self.counts[[k, other]].min())

    def patch(self, group: Sequence[int]) -> Patch:
        R = self.R[list(group)]
        together = R.sum(axis=0)
        own = np.flatnonzero(together > UNOWNED * together.max())
        return Patch(self.rows.X[own], self.w[own] * together[own], (R[:, own] / together[own]).T)

    def spikes(self, b: int) -> list[int]:
        """The components of block b that rest on too few rows for their family, weakest first.

        A remote group is spared if a prior gives it width, since its rows would only distort another component.
        """
        span, block = self.model.spans[b], self.model.blocks[b]
        sizes, fewest = self.counts[span], Structure(block.family).fewest_rows(block.d)
        if self.rows.schema.real.any():  # copies of a row give no width
            sizes = np.minimum(sizes**2 / (self.R[span] ** 2 @ self.w**2 + 1e-300), sizes)
        weak = [span.start + int(k) for k in np.argsort(sizes) if sizes[k] <= fewest]
        has_prior = weight_prior(self.model.blocks).log_prior(self.model.weights)[1][span].any()
        return [k for k in weak if not (has_prior and self._is_remote(k))]

    def _is_remote(self, k: int) -> bool:
        own = self.R[k] > 0.5
        joint = np.empty((int(own.sum()), self.model.n_components))
        self.model.encoded.kernel.log_joint(self.rows.X[own], joint)
        joint[:, k] = -np.inf
        shortfall = self.w[own] @ (np.median(self.model.logpdf(self.rows.X)) - log_sum_exp(joint))
        return bool(shortfall > REMOTE)


def halves(X: Array, w: Array, columns: Columns, ways: Sequence[str], rng: Rng) -> Iterator[Array]:
    """Ways to divide weighted rows in two, each as the share of every row that goes to the first half.

    "principal" cuts the longest axis, "flat" the one of least kurtosis, which is most like two clusters,
    "core" parts the middle from the rim, and "random" cuts anywhere.
    """
    X, shares = embedded(X, w, columns), w / w.sum()
    mean, covariance = moments(X, shares)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > 1e-12 * variances[-1]
    if not kept.any():
        return
    Z = (X - mean) @ (axes[:, kept] / np.sqrt(variances[kept]))
    radii = np.einsum("ij,ij->i", Z, Z)
    for way in ways:
        if way == "core":
            side = (Z.shape[1] - radii) / np.sqrt(2 * Z.shape[1])
        elif way == "flat":
            side = Z @ np.linalg.eigh(Z.T * (shares * radii) @ Z)[1][:, 0]
        elif way == "principal":
            side = Z[:, -1]
        else:
            direction = rng.standard_normal(Z.shape[1])
            side = Z @ direction / np.linalg.norm(direction)
        yield 0.5 + 0.5 * np.tanh(3 * side)


def divided(shares: Array, half: Array) -> Array:
    """The shares, with their first column made two."""
    return np.column_stack([shares[:, 0] * half, shares[:, 0] * (1 - half), shares[:, 1:]])


def merged(shares: Array) -> Array:
    """The shares, with their first two columns made one."""
    return np.column_stack([shares[:, 0] + shares[:, 1], shares[:, 2:]])


def replaced(model: Model, b: int, gone: Sequence[int] | Labels, new: Sequence[tuple[Block, Array]] = ()) -> Model:
    """The model without the components `gone` of block b, and with new ones, of the given weights, at its end."""
    span = model.spans[b]
    kept = [k - span.start for k in range(span.start, span.stop) if k not in gone]
    pieces = [(model.blocks[b].take(kept), model.weights[span][kept])] * bool(kept) + list(new)
    block = functools.reduce(Block.join, (block for block, _ in pieces))
    weights = np.concatenate([model.weights[: span.start], *(w for _, w in pieces), model.weights[span.stop :]])
    return Model((*model.blocks[:b], block, *model.blocks[b + 1 :]), weights / weights.sum(), model.schema)

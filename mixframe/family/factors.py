"""Components that are products over groups of columns, and how the factors' answers join."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Params
from mixframe.data.rows import Rows
from mixframe.family.contract import Capability, Family, default, offered
from mixframe.family.queries import Laws


class Factor(NamedTuple):
    """A family and its parameters, over some of a product's columns."""

    family: Family
    params: Params
    columns: Labels


class Factored(Capability):
    """Where a product has no formula, the core then puts the question to each factor, in its own columns."""

    @offered("log_density")
    def factored(self, params: Params) -> list[Factor]:
        """The factors, whose parameters are the product's in the same order.

        The product's `log_density` must leave out a factor whose cells are all NaN.
        """

    @default
    def integrated(self, d: int) -> Labels:
        """The columns over which a constant is found: those of any factors that are not normalised, or else all."""
        return np.arange(d)


def summary_at(rows: Rows, places: Labels) -> Rows:
    """Some columns of the rows' summary, described as the whole table's are."""
    (X, w), columns = rows.summary.weighted(), rows.columns.take(places)
    part = Rows(X[:, places], w, columns.schema)
    return part.knowing(columns=columns, sample=part, summary=part)


def side_by_side(groups: Sequence[Labels], parts: Sequence[Array]) -> Array:
    """One array, whose last axis has each part in its group of columns."""
    joined = np.empty((*parts[0].shape[:-1], sum(map(len, groups))))
    for columns, part in zip(groups, parts, strict=True):
        joined[..., columns] = part
    return joined


def independent(groups: Sequence[Labels], parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The centres (K, d) and matrices (K, d, d) of independent groups of columns, from each group's own."""
    centres = side_by_side(groups, [centre for centre, _ in parts])
    matrices = np.zeros((*centres.shape, centres.shape[1]))
    for columns, (_, matrix) in zip(groups, parts, strict=True):
        matrices[:, columns[:, None], columns] = matrix
    return centres, matrices


@dataclass(frozen=True)
class JoinedDistributions:
    """Batches of distributions, each with its places in the whole batch."""

    parts: Sequence[tuple[Laws, Labels]]

    def gathered(self, answer: Callable[[Any, Labels], Array]) -> Array:
        """answer(distributions, places) of each batch, in its places."""
        out = np.empty(sum(len(places) for _, places in self.parts))
        for distributions, places in self.parts:
            out[places] = answer(distributions, places)
        return out

    def cdf(self, x: Array) -> Array:
        return self.gathered(lambda distributions, places: distributions.cdf(x[places]))

    def ppf(self, q: Array | float) -> Array:
        return self.gathered(
            lambda distributions, places: distributions.ppf(q[places] if isinstance(q, np.ndarray) else q)
        )

    def mean(self) -> Array:
        return self.gathered(lambda distributions, _: distributions.mean())


def joined_laws(groups: Sequence[Labels], wanted: Mask, distributions_of: Callable[[int, Labels, Mask], Laws]) -> Laws:
    """The distributions of the wanted cells, in row-major order. If those lie in one group, they are that group's own.

    laws_of(i, rows, wanted) gives those of group i, in the rows that want any.
    """
    at, d, parts = np.flatnonzero(wanted), wanted.shape[1], []
    is_asked = np.bincount(at % d, minlength=d).astype(bool).tolist()
    for i, columns in enumerate(groups):
        if any(map(is_asked.__getitem__, columns.tolist())):
            own = wanted[:, columns]
            rows = np.flatnonzero(own.any(axis=1))
            own = own[rows]
            parts.append((distributions_of(i, rows, own), np.searchsorted(at, (rows[:, None] * d + columns)[own])))
    return parts[0][0] if len(parts) == 1 and (np.diff(parts[0][1]) > 0).all() else JoinedDistributions(parts)

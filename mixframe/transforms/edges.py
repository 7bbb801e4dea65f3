"""Sharp edges: a change of variable that folds the mass which a fit puts beyond a column's edge back inside it."""

from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels


class Edge(NamedTuple):
    """Maps the knots x of some columns to z, with straight lines between them, and a slope of one beyond."""

    columns: Labels
    x: Array
    z: Array


class Edges(tuple[Edge, ...]):
    """The maps of the columns that have one. Each leaves the middle of its column as it is."""

    @classmethod
    def from_table(cls, table: Array) -> "Edges":
        """From rows of each knot's column, x and z."""
        columns = np.unique(table[0])
        return cls(Edge(np.array([j], np.intp), *table[1:, table[0] == j]) for j in columns)

    def table(self) -> Array:
        return np.hstack([[np.full(len(x), j), x, z] for columns, x, z in self for j in columns])

    def check(self, d: int) -> None:
        for columns, x, z in self:
            rises = len(x) > 1 and np.isfinite([x, z]).all() and (np.diff([x, z]) > 0).all()
            if not (rises and 0 <= columns.min() <= columns.max() < d):
                raise ValueError(f"The edges are not a bijection of {d} columns.")

    def take(self, columns: Labels) -> "Edges":
        taken = (edge._replace(columns=np.flatnonzero((columns[:, None] == edge.columns).any(axis=1))) for edge in self)
        return Edges(edge for edge in taken if len(edge.columns))

    def forward(self, X: Array) -> tuple[Array, Array]:
        """The changed rows, and the log of each row's Jacobian."""
        Z, log_jacobians = X.copy(), np.zeros(len(X))
        for columns, x, z in self:
            log_slopes = np.zeros(len(x) + 1)
            log_slopes[1:-1] = np.log((z[1:] - z[:-1]) / (x[1:] - x[:-1]))
            Z[:, columns] += np.interp(X[:, columns], x, z - x)
            log_jacobians += log_slopes[np.searchsorted(x, X[:, columns])].sum(axis=1)  # a missing cell sorts last
        return Z, log_jacobians

    def inverse(self, Z: Array) -> Array:
        X = Z.copy()
        for columns, x, z in self:
            X[:, columns] += np.interp(Z[:, columns], z, x - z)
        return X

"""Sharp edges: a change of variable that folds the mass which a fit puts beyond a column's edge back inside it."""

from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels


class Edge(NamedTuple):
    """Maps the knots x of some columns to z, with straight lines between them, and a slope of one beyond."""

    columns: Labels
    x: Array
    z: Array

    @classmethod
    def of(cls, j: int, knots: Array) -> "Edge":
        """Of one column, from rows of x and z."""
        return cls(np.array([j], np.intp), *np.ascontiguousarray(knots, float))


class Edges(tuple[Edge, ...]):
    """The maps of the columns that have one. Each leaves the middle of its column as it is."""

    @classmethod
    def from_table(cls, table: Array) -> "Edges":
        """From rows of each knot's column, x and z."""
        columns = np.unique(table[0])
        return cls(Edge.of(j, table[1:, table[0] == j]) for j in columns)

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
        """A changed copy of the rows, and the log of each row's Jacobian."""
        Z, log_jacobians = np.array(X, float), np.zeros(len(X))
        for columns, x, z in self:
            kernels.add_shifts(Z, columns, x, z, log_jacobians)
        return Z, log_jacobians

    def inverse(self, Z: Array) -> Array:
        X = np.array(Z, float)
        for columns, x, z in self:
            kernels.add_shifts(X, columns, z, x)
        return X

    def by_column(self, d: int) -> tuple[tuple[Array, Array], ...]:
        """Each column's x and z, which are empty if it has no edge."""
        knots = {j: (x, z) for columns, x, z in self for j in columns.tolist()}
        none = np.empty(0), np.empty(0)
        return tuple(knots.get(j, none) for j in range(d))

"""How the cells of typed columns become the plain ones that families model. It follows from the schema alone.

A level becomes its place among the levels, or its pool's, and a discrete number its count of steps from the origin. An
atom becomes a NaN, and a level of one more column that says which atom a row has, if any. The steps skip the atoms, so
that no value has two probabilities.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions.protocol import Columnwise
from mixframe.schema.schema import Column, Indicator, Schema

LOG_UNSEEN = math.log(1e-9)  # the score of a value that its column cannot hold: too small to show in any sum


def listed(column: Column) -> Array:
    """All the cells that a column can hold, if those are listed; otherwise none."""
    return np.array(column.atoms) if column.is_constant else column.cells


def skipped_steps(column: Column) -> Array:
    """Where the steps skip an atom: each is the first encoded value that lies above one."""
    if not column.step or column.is_constant:
        return np.empty(0)
    steps = (np.array(column.atoms) - column.origin) / column.step
    steps = steps[(steps == np.rint(steps)) & ((steps >= 0) | (not column.counts))]
    return np.asarray(steps - np.arange(len(steps)))


def _places(column: Column) -> tuple[float, ...]:
    """Where each atom lies among the encoded numbers."""
    if not column.step:
        return column.atoms
    steps, skipped = (np.array(column.atoms) - column.origin) / column.step, skipped_steps(column)
    return tuple((steps - np.searchsorted(skipped + np.arange(len(skipped)), steps) - 0.5).tolist())


@dataclass(frozen=True, eq=False)
class Encoding(Columnwise):
    """The encoded columns are the schema's, followed by an indicator for each column in `with_atoms`."""

    schema: Schema

    @property
    def d(self) -> int:
        return len(self.schema)

    @functools.cached_property
    def is_identity(self) -> bool:
        return self.schema.is_encoded or not any(c.step or c.levels or c.atoms for c in self.schema)

    @functools.cached_property
    def sources(self) -> Labels:
        return np.array([*range(self.d), *self.with_atoms])

    @functools.cached_property
    def nonlinear(self) -> Mask:
        return np.array([column.is_number and len(column.marks) > 0 for column in self.schema])

    def take(self, columns: Labels) -> "Encoding":
        return Encoding(self.schema.take(columns.tolist()))

    @functools.cached_property
    def with_atoms(self) -> list[int]:
        if self.schema.is_encoded:
            return []
        return [j for j, column in enumerate(self.schema) if column.atoms and not column.is_constant]

    def indicator(self, j: int) -> int:
        """The encoded column that says which atom column j has: 0 for none, 1 for the lowest, and so on."""
        return len(self.schema) + self.with_atoms.index(j)

    def marked(self, j: int) -> tuple[int, int]:
        """The encoded category that says which level or atom column j has, and its number of levels."""
        place = self.indicator(j) if j in self.with_atoms else j
        return place, len(self.inner.columns[place].levels)

    def places(self, columns: Labels) -> Labels:
        return np.array([*columns, *(self.indicator(j) for j in columns if j in self.with_atoms)])

    @functools.cached_property
    def inner(self) -> Schema:
        """A discrete number that is no count is real, with a step: its density is read at whole numbers."""
        if self.is_identity:
            return self.schema
        columns = []
        for column in self.schema:
            if count := len(set(column.pools)) or len(listed(column)):
                columns.append(Column("category", column.name, tuple(range(count)), ordered=column.ordered))
            elif column.role:
                columns.append(column)
            else:
                columns.append(Column("integer" if column.counts else "real", column.name, step=float(column.step > 0)))
        indicators = [Column("category", levels=tuple(range(len(self.schema[j].atoms) + 1))) for j in self.with_atoms]
        links = tuple(Indicator(j, self.indicator(j), _places(self.schema[j])) for j in self.with_atoms)
        return Schema(tuple(columns), is_encoded=True, indicators=links).extended(indicators)

    @functools.cached_property
    def _grid(self) -> tuple[Array, Array, Array, Array, Mask]:
        """Each column's origin, step, and lowest and highest count of steps; and whether those must be whole."""
        table: list[tuple[float, ...]] = []
        for column in Schema.plain(self.d) if self.is_identity else self.schema:
            cells = listed(column)
            if self._is_even(cells):
                table.append((cells[0], cells[1] - cells[0] if len(cells) > 1 else 1, 0, len(cells) - 1, True))
            elif column.step and not len(cells):
                table.append((column.origin, column.step, 0 if column.counts else -np.inf, np.inf, True))
            else:
                table.append((0, 1, -np.inf, np.inf, False))
        origin, step, low, high, whole = np.array(table, dtype=float).T
        return origin, step, low, high, whole > 0

    @staticmethod
    def _is_even(cells: Array) -> bool:
        """Whether listed cells are whole and evenly spaced, as codes are, so that arithmetic finds their places."""
        return bool(len(cells) and (cells == np.rint(cells)).all() and not np.diff(cells, 2).any())

    @functools.cached_property
    def _uneven(self) -> list[tuple[int, Array]]:
        each = enumerate(map(listed, self.schema))
        return [(j, cells) for j, cells in each if len(cells) and not self._is_even(cells)]

    @functools.cached_property
    def _pooled(self) -> dict[int, tuple[Array, Array, Array]]:
        """For each column with pools: each level's pool and the log of its share, and each pool's first level."""
        return {
            j: (np.array(c.pools, float), np.log(c.shares), np.unique(c.pools, return_index=True)[1].astype(float))
            for j, c in enumerate(self.schema)
            if c.pools
        }

    @property
    def affine(self) -> tuple[Array, Array]:
        """Apart from atoms and uneven levels, a cell is the first of these plus the second times its encoded value."""
        return self._grid[:2]

    @functools.cached_property
    def _encoder(self) -> kernels.Encoder:
        none, uneven, codes = np.empty(0), dict(self._uneven), []
        for j, (column, *grid) in enumerate(zip(self.schema, *self._grid, strict=True)):
            atoms, skipped = np.array(column.atoms if j in self.with_atoms else (), float), skipped_steps(column)
            marks = uneven.get(j, none), atoms, skipped + np.arange(len(skipped)), *self._pooled.get(j, (none,) * 2)[:2]
            codes.append((*grid, *(column.bounds or (-np.inf, np.inf)), *marks))
        return kernels.Encoder(tuple(codes), LOG_UNSEEN)

    def forward(self, X: Array) -> tuple[Array, Array]:
        """The encoded rows, and what each row's score loses by pooled levels and by unseen values, which go missing."""
        return (X, np.zeros(len(X))) if self.is_identity else self._encoder(np.asarray(X, float))

    def numbers(self, U: Array) -> Array:
        """The cells of encoded rows, as if none had an atom. A pool gives its first level."""
        origin, step, _, _, whole = self._grid
        steps = np.where(whole, np.rint(U[:, : len(whole)]), U[:, : len(whole)])
        for j in self.with_atoms:
            steps[:, j] += np.searchsorted(skipped_steps(self.schema[j]), steps[:, j], side="right")
        for j, values in [*((j, firsts) for j, (*_, firsts) in self._pooled.items()), *self._uneven]:
            steps[:, j] = np.append(values, np.nan)[np.nan_to_num(steps[:, j], nan=-1).astype(np.intp)]
        return origin + step * steps

    def inverse(self, U: Array) -> Array:
        if self.is_identity:
            return U
        X = self.numbers(U)
        for i, j in enumerate(self.with_atoms, X.shape[1]):
            rows = np.flatnonzero(U[:, i] > 0)
            X[rows, j] = np.array(self.schema[j].atoms)[U[rows, i].astype(np.intp) - 1]
        return X

    def limits(self, box: Array) -> Array:
        """The box outside which a cell has no score at all, from that which holds the encoded ones."""
        declared = np.array([column.bounds or (-np.inf, np.inf) for column in self.schema]).T
        return np.where([bool(c.step or len(listed(c))) for c in self.schema], declared, self.corners(box))

    def corners(self, box: Array) -> Array:
        """The box that holds the cells, from that which holds the encoded ones."""
        if self.is_identity:
            return box
        d, (_, _, low, high, whole) = len(self.schema), self._grid
        inside = np.clip(box[:, :d] + whole * np.array([[1e-6], [-1e-6]]), low, high)  # a bound lies between two steps
        inside[:, [*dict(self._uneven), *self._pooled]] = 0
        corners = self.numbers(inside)
        for j, column in enumerate(self.schema):
            cells = listed(column) if len(listed(column)) else np.r_[corners[:, j], column.atoms]
            corners[:, j] = cells.min(), cells.max()
        return corners

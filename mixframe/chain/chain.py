"""A distribution of whole rows: the product of each column's, given the columns before it."""

from dataclasses import dataclass

import numpy as np

from mixframe.chain.column import ColumnModel
from mixframe.chain.inputs import Coding, Known
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import parallel_map, seeded_map


@dataclass(frozen=True, eq=False)
class Chain:
    """A `Distribution`, in which a missing cell is an outcome like any other.

    order: the columns, as they are drawn. codings, models: of each column, as an input and given the earlier ones.
    """

    order: Labels
    codings: tuple[Coding, ...]
    models: tuple[ColumnModel, ...]

    @property
    def d(self) -> int:
        return len(self.models)

    def chunks(self, n: int) -> list[slice]:
        """Long enough to repay their calls, and short enough for the cache."""
        count = -(-n // int(np.clip(2**21 // self.d, 2000, 12_000)))
        return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]

    def logpdf(self, X: Array) -> Array:
        def work(part: slice) -> Array:
            known = Known(np.ascontiguousarray(X[part].T), self.codings)
            return np.asarray(sum(model.logpdf(known, known.cells[j]) for j, model in enumerate(self.models)))

        return np.concatenate([np.empty(0), *parallel_map(work, self.chunks(len(X)))])

    def draw(self, n: int, rng: Rng) -> Array:
        return self.continued(np.empty((self.d, n)), 0, rng)

    def continued(self, cells: Array, start: int, rng: Rng, holes: bool = True) -> Array:
        """Rows from cells, (d, n), that are drawn in place from a position in the order on."""

        def work(part: slice, rng: Rng) -> None:
            known = Known(cells[:, part], self.codings)
            for j in self.order[start:].tolist():
                known.cells[j] = self.models[j].draw(known, rng.random((2, known.n)), holes)

        seeded_map(work, self.chunks(cells.shape[1]), rng)
        return cells.T

"""A mixture over typed columns. Its blocks model the encoded columns, and this answers in the columns' own cells."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import check_cells, column_label
from mixframe.common.chunks import as_floats, chunks
from mixframe.common.types import Array, Label, Labels, Rng
from mixframe.common.workers import parallel_map
from mixframe.distributions import answers
from mixframe.distributions.block import Block
from mixframe.distributions.trainable import Trainable
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.schema.schema import Schema
from mixframe.transforms import moments
from mixframe.transforms.encoding import Encoding

EXTENT_DRAWS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class TypedBlocks(Trainable):
    """`schema` may be given as the columns' names, if they are of the first family's type."""

    schema: Schema = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.schema, Schema):
            is_one_name = isinstance(self.schema, str) and self.width == 1
            names = None if self.schema is None else tuple([self.schema] if is_one_name else self.schema)
            object.__setattr__(self, "schema", Schema.plain(self.width, names, self.blocks[0].family.types[0]))
        if len(self.encoding.inner if self.encoding else self.schema) != self.width:
            raise ValueError(f"The blocks have {self.width} columns, which do not suit a schema of {self.d}.")

    @property
    def d(self) -> int:
        """The number of columns."""
        return len(self.schema)

    @functools.cached_property
    def encoding(self) -> Encoding | None:
        return Encoding.of(self.schema)

    @functools.cached_property
    def encoded(self) -> WeightedBlocks:
        """The density of the encoded cells."""
        return WeightedBlocks(self.blocks, self.weights) if self.encoding else self

    def evaluate(
        self, method: str, X: NDArray[Any], order: Sequence[int] | None = None, label: Label = column_label
    ) -> NDArray[Any]:
        if not (encoding := self.encoding):
            return super().evaluate(method, X, order, label)
        out = self.empty_answer(method, len(X))

        def work(part: slice) -> None:
            check_cells(chunk := as_floats(X[part]), part.start, label)
            U, unseen = encoding.forward(chunk if order is None else chunk[:, order])
            out[part] = self.encoded.evaluate(method, U)
            if method == "logpdf":
                out[part] += unseen

        parallel_map(work, chunks(len(X), self.workload, self.width))
        return out

    def imputed(self, X: Array) -> Array | None:
        """X with each missing cell at its mean, if its columns are plain and its kernel has a formula for that."""
        impute = None if self.encoding else getattr(self.kernel, "impute", None)
        if not impute:
            return None
        out = X.copy()
        parts = chunks(len(X), self.workload, self.width, lean=True)
        return out if all(parallel_map(lambda part: impute(X[part], out[part]), parts)) else None

    def _draw_at_once(self, n: int, rng: Rng) -> tuple[Array, Labels]:
        U, labels = super()._draw_at_once(n, rng)
        return self.encoding.inverse(U) if self.encoding else U, labels

    def support(self) -> Array:
        """The lowest and highest corner of the box outside which there is no mass, (2, d)."""
        return self.encoding.corners(super().support()) if self.encoding else super().support()

    @functools.cached_property
    def extent(self) -> Array:
        """The same for some thousands of fixed draws: where a table's cells would lie."""
        draws = self.draw(EXTENT_DRAWS, np.random.default_rng(0))[0]
        return np.array([draws.min(axis=0), draws.max(axis=0)])

    def blocks_over(self, columns: Labels) -> tuple[Block, ...]:
        """Those of the marginal density of some columns."""
        places = self.encoding.places(columns) if self.encoding else columns
        return tuple(answers.marginal(block, places) for block in self.blocks)

    @functools.cached_property
    def _moments(self) -> list[tuple[Array, Array]]:
        return [moments.of_cells(block, self.encoding) for block in self.blocks]

    def component_moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d). A column of text has NaN."""
        means, covariances = zip(*self._moments, strict=True)
        return np.concatenate(means), np.concatenate(covariances)

    def rest_spreads(self) -> Array:
        """Each component's means and standard deviations of the values that are at no atom, (2, K, d)."""
        return np.concatenate([moments.of_rest(block, self.encoding) for block in self.blocks], axis=1)

    def level_probabilities(self, column: int | str) -> Array:
        """Each component's probability of each of a category's `levels`, or of a number's `atoms`, (K, values)."""
        j, encoding = self.schema.marked_place(column), self.encoding
        assert encoding
        table = np.concatenate([moments.level_shares(block, encoding, j) for block in self.blocks])
        return table[:, int(j in encoding.with_atoms) :]

"""A mixture over typed columns. Its blocks model the encoded columns, and this answers in the columns' own cells."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.model import answers
from mixframe.model.block import Block
from mixframe.model.encoding import Encoding, listed
from mixframe.model.mixed_laws import tabulated
from mixframe.model.trainable import Trainable
from mixframe.model.weighted import WeightedBlocks
from mixframe.table.reading import check_cells
from mixframe.table.rows import as_floats, chunks
from mixframe.table.schema import Schema
from mixframe.table.types import Array, Labels, Names, Rng
from mixframe.table.workers import parallel_map

EXTENT_DRAWS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class TypedBlocks(Trainable):
    """`schema` may be given as the columns' names, if they are of the first family's type."""

    schema: Schema = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.schema, Schema):
            names = None if self.schema is None else tuple(self.schema)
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
        self, method: str, X: NDArray[Any], order: Sequence[int] | None = None, names: Names = None
    ) -> NDArray[Any]:
        if not (encoding := self.encoding):
            return super().evaluate(method, X, order, names)
        out = self.room_for(method, len(X))

        def work(part: slice) -> None:
            check_cells(chunk := as_floats(X[part]), part.start, names)
            U, unseen = encoding.forward(chunk if order is None else chunk[:, order])
            out[part] = self.encoded.evaluate(method, U)
            if method == "logpdf":
                out[part] += unseen

        parallel_map(work, chunks(len(X), self.workload, self.width))
        return out

    def imputed(self, X: Array) -> Array | None:
        """X with each hole at its mean, if its columns are plain and its kernel has a formula for that."""
        impute = None if self.encoding else getattr(self.kernel, "impute", None)
        if not impute:
            return None
        out = X.copy()
        parts = chunks(len(X), self.workload, self.width, lean=True)
        return out if all(parallel_map(lambda part: impute(X[part], out[part]), parts)) else None

    def draw(self, n: int, rng: Rng) -> tuple[Array, Labels]:
        U, labels = super().draw(n, rng)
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
        return [_moments(block, self.encoding) if self.encoding else answers.moments(block) for block in self.blocks]

    def component_moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d). A column of text has NaN."""
        means, covariances = zip(*self._moments, strict=True)
        return np.concatenate(means), np.concatenate(covariances)


def _moments(block: Block, encoding: Encoding) -> tuple[Array, Array]:
    """The correlations of columns with levels or atoms come from fixed draws. Their own moments have formulas."""
    schema, (origin, step), (means, covariances) = encoding.schema, encoding.affine, answers.moments(block)
    d, is_number = len(schema), np.array([column.is_number for column in schema])
    means, covariances = origin + step * means[:, :d], covariances[:, :d, :d] * np.outer(step, step)
    with_table = is_number & np.array([bool(column.levels or column.atoms) for column in schema])
    if with_table.any():
        variances, drawn = covariances.diagonal(0, 1, 2).copy(), []
        for k, U in enumerate(answers.fixed_draws(block)):
            drawn.append(np.atleast_2d(np.cov(encoding.inverse(U).T)))
            skipping = encoding.numbers(U)  # which differs from the plain steps by the atoms that it skips
            plain = origin + step * np.where(
                np.array([column.step > 0 for column in schema]), np.rint(U[:, :d]), U[:, :d]
            )
            means[k] += (skipping - plain).mean(axis=0)
            variances[k] += skipping.var(axis=0) - plain.var(axis=0)
        for j in np.flatnonzero(with_table).tolist():
            means[:, j], variances[:, j] = _tabled_moments(block, encoding, j, means[:, j], variances[:, j])
        drawn_covariances = answers.with_variances(np.array(drawn), np.maximum(variances, 0))
        covariances = np.where(with_table[:, None] | with_table, drawn_covariances, covariances)
    return np.where(is_number, means, np.nan), np.where(is_number[:, None] & is_number, covariances, np.nan)


def _tabled_moments(block: Block, encoding: Encoding, j: int, means: Array, variances: Array) -> tuple[Array, Array]:
    """Column j's mean and variance in each component, from those that it has where it is not at an atom."""
    has_rest = j in encoding.with_atoms
    values = np.r_[0, encoding.schema[j].atoms] if has_rest else listed(encoding.schema[j])
    laws, order = answers.alone(block, np.arange(len(encoding.inner)) == (encoding.indicator(j) if has_rest else j))
    table, rows = tabulated(laws, block.count, len(values))
    shares, centres = table[rows[order]], np.tile(values, (block.count, 1))
    if has_rest:
        centres[:, 0] = means
    mean = (shares * centres).sum(axis=1)
    return mean, (shares * (centres - mean[:, None]) ** 2).sum(axis=1) + (shares[:, 0] * variances if has_rest else 0)

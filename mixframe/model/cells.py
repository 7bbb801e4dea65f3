"""Questions about missing cells, given the rest of their rows: means, quantiles and draws."""

from collections.abc import Callable

import numpy as np

from mixframe.family.queries import Queries
from mixframe.model import answers
from mixframe.model.block import Block
from mixframe.model.cell_laws import CellLaws, TableLaws
from mixframe.model.typed import TypedBlocks
from mixframe.model.weighted import WeightedBlocks
from mixframe.table.sampling import differ
from mixframe.table.types import Array, Labels, Mask, Rng
from mixframe.table.workers import parallel_map, seeded_map


def _pieces(model: WeightedBlocks, rows: Labels, alike: bool = False) -> list[Labels]:
    """Few enough rows at a time that their laws are small in memory. A grid is large, but `alike` rows share it."""

    def size(block: Block) -> float:
        if (queries := Queries(block.family)).mixed_conditional:
            return block.count / 8 + model.width  # a share takes an eighth of a law's memory
        return block.count * model.width * (1 if alike or queries.conditional else 256)

    return np.array_split(rows, min(len(rows), int(len(rows) * sum(map(size, model.blocks))) // 2**18 + 1) or 1)


def answered(model: TypedBlocks, X: Array, wanted: Mask, question: Callable[[CellLaws, Labels], Array]) -> Array:
    """X with question(laws, rows) in its wanted cells, where `rows` are those that the laws belong to."""
    out = X.copy()

    def work(rows: Labels) -> None:
        piece = X[rows]
        piece[wanted[rows]] = question(CellLaws(model, X[rows], wanted[rows]), rows)
        out[rows] = piece

    if wanted.any():
        parallel_map(work, _pieces(model, np.flatnonzero(wanted.any(axis=1)), not differ(X, X[:1]).any()))
    return out


def centred(model: TypedBlocks, X: Array) -> Array:
    """X with each hole at the centre of its law. A relation that is carried past zero stops there for an amount."""
    out = answered(model, X, np.isnan(X), lambda laws, _: laws.centre())
    for j, column in enumerate(model.schema):
        if column.is_amount:
            cells = out[:, j]
            cells[(cells < 0) & np.isnan(X[:, j]) & ~np.isin(cells, column.codes)] = 0
    return out


def _completed(model: WeightedBlocks, X: Array, rng: Rng) -> Array:
    out = X.copy()

    def work(rows: Labels, generator: Rng) -> None:
        cumulative = model.evaluate("responsibilities", X[rows]).cumsum(axis=1)
        labels = (cumulative < generator.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
        for block, span in zip(model.blocks, model.spans, strict=True):
            own = (labels >= span.start) & (labels < span.stop)
            out[rows[own]] = answers.complete(block, X[rows[own]], labels[own] - span.start, generator)

    pieces = _pieces(model, np.flatnonzero(np.isnan(X).any(axis=1)))
    seeded_map(work, pieces, rng)
    return out


def drawn(model: TypedBlocks, X: Array, rng: Rng) -> Array:
    """X with its holes drawn jointly."""
    if not model.encoding:
        return _completed(model, X, rng)
    out, rows = X.copy(), np.isnan(X).any(axis=1)
    out[rows] = model.encoding.inverse(_completed(model.encoded, model.encoding.forward(X[rows])[0], rng))
    return np.where(np.isnan(X), out, X)


def probabilities(model: TypedBlocks, X: Array, j: int) -> Array:
    """Those of the levels of column j, which is missing in X, (n, levels)."""
    encoding = model.encoding
    assert encoding
    pieces = _pieces(model, np.arange(len(X)))
    tables = parallel_map(
        lambda rows: TableLaws(model, encoding, encoding.forward(X[rows])[0], j).probabilities, pieces
    )
    return np.concatenate(tables)

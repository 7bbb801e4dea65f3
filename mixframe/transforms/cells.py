"""Questions about missing cells, given the rest of their rows: means, quantiles and draws."""

from collections.abc import Callable

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.common.workers import parallel_map, seeded_map
from mixframe.data.sampling import differ
from mixframe.distributions import answers
from mixframe.distributions.block import Block
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.family.queries import Queries
from mixframe.transforms.cell_distributions import CellDistributions, TabledDistributions
from mixframe.transforms.typed import TypedBlocks

FORETOLD, CONTRADICTED = 1.0, 3.0  # the nats by which a row must favour a cell's usual value, and count against its own


def _pieces(model: WeightedBlocks, rows: Labels, alike: bool = False) -> list[Labels]:
    """Few enough rows that their distributions are small in memory. A grid is large, but `alike` rows share it."""

    def size(block: Block) -> float:
        if (queries := Queries(block.family)).mixed_conditional:
            return block.count / 8 + model.width  # a share takes an eighth of a distribution's memory
        return block.count * model.width * (1 if alike or queries.conditional else 256)

    distributions = int(len(rows) * sum(map(size, model.blocks)))
    count = (
        max(min(distributions // 2**18, 3), distributions // 2**20) + 1
    )  # a few for the threads, but each has a large fixed cost
    return np.array_split(rows, min(len(rows), count) or 1)


def fill_from_distributions(
    model: TypedBlocks, X: Array, wanted: Mask, question: Callable[[CellDistributions, Labels], Array]
) -> Array:
    """X with question(distributions, rows) in its wanted cells, where `rows` are those that they belong to."""
    out = X.copy()

    def work(rows: Labels) -> None:
        piece = X[rows]
        piece[wanted[rows]] = question(CellDistributions(model, X[rows], wanted[rows]), rows)
        out[rows] = piece

    if wanted.any():
        parallel_map(work, _pieces(model, np.flatnonzero(wanted.any(axis=1)), not differ(X, X[:1]).any()))
    return out


def centred(model: TypedBlocks, X: Array) -> Array:
    """X with each missing cell at the centre of its distribution. An amount is never imputed below zero."""
    if (out := model.imputed(X)) is None:
        out = fill_from_distributions(model, X, np.isnan(X), lambda distributions, _: distributions.centre())
    for j, column in enumerate(model.schema):
        if column.is_amount:
            cells = out[:, j]
            cells[(cells < 0) & np.isnan(X[:, j]) & ~np.isin(cells, column.codes)] = 0
    return out


def robustly_centred(model: TypedBlocks, X: Array) -> Array:
    """As `centred`, but a row that is filled outside the model's range first loses any cell that looks mistyped.

    That is a cell which the rest of its row foretells, and contradicts. One that is merely extreme is believed.
    """
    out, (low, high) = centred(model, X), model.extent
    rows = np.flatnonzero((np.isnan(X) & ((out < low) | (out > high))).any(axis=1))
    if not len(rows := rows[np.isfinite(model.evaluate("logpdf", X[rows]))]):
        return out
    given = X[rows]
    supports = np.transpose([_evidence(model, given, np.arange(model.d) == j) for j in range(model.d)])
    suspect = supports.argmin(axis=1)[:, None] == np.arange(model.d)
    mended = centred(model, np.where(suspect, np.nan, given))
    is_foretold = _evidence(model, np.where(suspect, mended, given), suspect) > FORETOLD
    doubted = is_foretold & (supports.min(axis=1) < -CONTRADICTED)
    out[rows[doubted]] = np.where(np.isnan(given), mended, given)[doubted]
    return out


def _evidence(model: TypedBlocks, X: Array, cell: Mask) -> Array:
    """By how many nats the rest of each row makes one of its cells likelier."""
    parts = (model.evaluate("logpdf", np.where(hidden, np.nan, X)) for hidden in (cell, ~cell))
    return np.asarray(model.evaluate("logpdf", X) - sum(parts))


def completed(model: WeightedBlocks, X: Array, rng: Rng) -> tuple[Array, Labels]:
    """Rows of the blocks' own columns with their missing cells drawn jointly, and the component drawn for each."""
    out, labels = X.copy(), np.zeros(len(X), np.intp)

    def choose(rows: Labels, generator: Rng) -> None:
        cumulative = model.evaluate("responsibilities", X[rows]).cumsum(axis=1)
        labels[rows] = (cumulative < generator.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)

    def work(job: tuple[Block, int, Labels], generator: Rng) -> None:
        block, first, rows = job
        out[rows] = answers.complete(block, X[rows], labels[rows] - first, generator)

    seeded_map(choose, np.array_split(np.arange(len(X)), len(X) * model.n_components // 2**20 + 1), rng)
    jobs = []
    for block, span in zip(model.blocks, model.spans, strict=True):
        rows = np.flatnonzero((labels >= span.start) & (labels < span.stop))
        size = block.count + model.width * (1 if Queries(block.family).conditional else 256)
        jobs += [(block, span.start, own) for own in np.array_split(rows, len(rows) * size // 2**19 + 1) if len(own)]
    seeded_map(work, jobs, rng)
    return out, labels


def drawn_labelled(model: TypedBlocks, X: Array, rng: Rng) -> tuple[Array, Labels]:
    """The same for rows of cells."""
    if not model.encoding:
        return completed(model, X, rng)
    U, labels = completed(model.encoded, model.encoding.forward(X)[0], rng)
    return np.where(np.isnan(X), model.encoding.inverse(U), X), labels


def drawn(model: TypedBlocks, X: Array, rng: Rng) -> Array:
    """X with its missing cells drawn jointly."""
    out, rows = X.copy(), np.isnan(X).any(axis=1)
    if rows.any():
        out[rows] = drawn_labelled(model, X[rows], rng)[0]
    return out


def probabilities(model: TypedBlocks, X: Array, j: int) -> Array:
    """Those of the levels of column j, which is missing in X, (n, levels)."""
    encoding = model.encoding
    assert encoding
    pieces = _pieces(model, np.arange(len(X)))
    tables = parallel_map(
        lambda rows: TabledDistributions(model, encoding, encoding.forward(X[rows])[0], j).probabilities, pieces
    )
    return np.concatenate(tables)

"""Questions about missing cells, given the rest of their rows: means, quantiles and draws."""

from collections.abc import Callable

import numpy as np

from mixframe.family.queries import Laws, Queries
from mixframe.model import answers
from mixframe.model.weighted import WeightedBlocks
from mixframe.table.sampling import differ
from mixframe.table.schema import Schema
from mixframe.table.types import Array, Labels, Mask, Rng
from mixframe.table.workers import parallel_map, seeded_map

NEGLIGIBLE = 1e-13  # a component that owns less of a row takes no part in its cells' laws
TIE = 1e-14  # a cdf this close to a level has reached it, but for rounding


class CellLaws:
    """The law of each wanted cell of X, in row-major order: a mixture of its laws under the components."""

    def __init__(self, model: WeightedBlocks, schema: Schema, X: Array, wanted: Mask) -> None:
        R = model.evaluate("responsibilities", X)
        self.size, self.whole = int(wanted.sum()), ~schema.real[np.nonzero(wanted)[1]]
        numbers = np.full(X.shape, -1)
        numbers[wanted] = np.arange(self.size)
        self.parts: list[tuple[Laws, Labels, Array]] = []
        for block, span in zip(model.blocks, model.spans, strict=True):
            labels, rows = np.nonzero(R[:, span].T > NEGLIGIBLE)
            if len(rows):
                laws, cells, places = answers.conditional(block, X, rows, labels, numbers)
                self.parts.append((laws, cells, R[rows, span.start + labels][places]))

    def _mixed(self, answer: Callable[[Laws, Labels], Array]) -> Array:
        sums = (np.bincount(cells, shares * answer(laws, cells), self.size) for laws, cells, shares in self.parts)
        return np.asarray(sum(sums), dtype=float)

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._mixed(lambda laws, cells: laws.cdf(x[cells])), 1)

    def mean(self) -> Array:
        return self._mixed(lambda laws, cells: laws.mean())

    def ppf(self, q: Array | float) -> Array:
        """The root lies between the lowest and the highest of the components' own quantiles."""
        low, high = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        for laws, cells, _ in self.parts:
            own = laws.ppf(q if isinstance(q, float) else q[cells])
            np.minimum.at(low, cells, own)
            np.maximum.at(high, cells, own)
        levels = np.broadcast_to(q, self.size)
        x = self._root(low, np.where(self.whole, low, high), levels)
        return np.where(self.whole, self._first_whole(low, high, levels), x)

    def _first_whole(self, low: Array, high: Array, levels: Array) -> Array:
        """For discrete cells, the lowest whole number whose cdf reaches the level, by bisection."""
        while (unsettled := self.whole & (low < high) & (high < 2**53)).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= levels - TIE
            low, high = np.where(unsettled & ~reached, middle + 1, low), np.where(unsettled & reached, middle, high)
        return high

    def _root(self, low: Array, high: Array, levels: Array) -> Array:
        from scipy.optimize.elementwise import find_root

        x = low.copy()

        def excess(trial: Array, cells: Labels) -> Array:
            x[cells] = trial
            return np.asarray(self.cdf(x)[cells] - levels[cells])

        root = find_root(excess, (low, high), args=(np.arange(self.size),), tolerances={"frtol": 1e-13, "fatol": 0})
        # Rounding can leave the root just outside a narrow bracket; the nearer end is then the answer.
        return np.where(np.isfinite(root.x), root.x, np.where(root.f_bracket[0] >= 0, low, high))

    def centre(self) -> Array:
        """The mean, to the nearest whole number in a discrete column, or the median where there is no mean."""
        means = self.mean()
        means = np.where(self.whole, np.rint(means), means)
        return np.where(np.isnan(means), self.ppf(0.5), means) if np.isnan(means).any() else means


def _pieces(model: WeightedBlocks, rows: Labels, alike: bool = False) -> list[Labels]:
    """Few enough rows at a time that their laws are small in memory. A grid is large, but `alike` rows share it."""
    size = sum(block.count * (1 if alike or Queries(block.family).conditional else 256) for block in model.blocks)
    return np.array_split(rows, min(len(rows), len(rows) * size * model.d // 2**18 + 1) or 1)


def answered(
    model: WeightedBlocks, schema: Schema, X: Array, wanted: Mask, question: Callable[[CellLaws, Labels], Array]
) -> Array:
    """X with question(laws, rows) in its wanted cells, where `rows` are those that the laws belong to."""
    out = X.copy()

    def work(rows: Labels) -> None:
        piece = X[rows]
        piece[wanted[rows]] = question(CellLaws(model, schema, X[rows], wanted[rows]), rows)
        out[rows] = piece

    if wanted.any():
        parallel_map(work, _pieces(model, np.flatnonzero(wanted.any(axis=1)), not differ(X, X[:1]).any()))
    return out


def centred(model: WeightedBlocks, schema: Schema, X: Array) -> Array:
    """X with each hole at its mean, or its median if it has none."""
    return answered(model, schema, X, np.isnan(X), lambda laws, _: laws.centre())


def drawn(model: WeightedBlocks, X: Array, rng: Rng) -> Array:
    """X with its holes drawn jointly."""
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

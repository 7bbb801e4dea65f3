"""Components over columns of every type, which tilt one shared forest of categories and binned numbers."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from mixframe.api import Array, Columns, Labels, Laws, Mask, Params, Problem, Real, Rng, Rows, check_count
from mixframe.api.fast import CompiledFactor, kernels
from mixframe.api.toolkit import joined_laws
from mixframe_plugins.families import binned_tree
from mixframe_plugins.families.binned_tree import BinnedTree
from mixframe_plugins.families.bins import BinnedDistributions
from mixframe_plugins.families.forest import LEAST, MAX_ENTRIES, Forest, Tables, level_distributions, one_hot
from mixframe_plugins.families.lookup import START_PRIOR, Lookup

_GROWN = WeakKeyDictionary[Rows, BinnedTree]()  # no option changes the forest, so candidates share it


@dataclass(frozen=True)
class Binned(Lookup):
    """A Chow-Liu forest over all the columns, which each component tilts by a weight of its own for each level.

    A number's levels are bins, within which it follows a histogram. So it assumes no shape, and keeps heaped values.

    prior: pseudo-rows from the whole table, which hold each component's tilts.
    resolution: how many ranges of an ordered column a component can tell apart; None for every level.
    links: the forest, its tables and the histograms. A fit finds them.
    """

    name = "binned"
    types = ("real", "integer", "category", "date")
    smooth = False
    takes_warps = False
    prior: float = 8.0
    resolution: int | None = None
    links: BinnedTree | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resolution is not None:
            check_count("resolution", self.resolution, 1, 2**16)

    @property
    def _tree(self) -> BinnedTree:
        if not isinstance(self.links, BinnedTree):
            raise ValueError("The binned family has no parameters until a fit has shown it a table.")
        return self.links

    def parameters(self, d: int) -> dict[str, Real]:
        if len(levels := self._tree.levels) != d:
            raise ValueError(f"The binned family knows {len(levels)} columns, and needs {d}.")
        return {"tilts": Tables((sum(levels),), forest=Forest(levels, (-1,) * d))}

    def is_fixed(self, d: int) -> bool:
        return False

    def check(self, params: Params) -> None:
        self._tilts(params["tilts"])

    def objections(self, problem: Problem) -> Iterator[str]:
        count = sum(part.count for part in problem.parts if part.family is self)
        if count * len(self._tree.margins) > MAX_ENTRIES:
            yield f"{count} components of so many levels are past the limit of {MAX_ENTRIES:,} in all. Use fewer."
        if any(regularizer.label == "roughness" for regularizer in problem.regularizers):
            yield "The binned family's density has steps, so its roughness is infinite. Smooth it with its `prior`."

    def prepare(self, columns: Columns) -> Self:
        return replace(self, links=None)

    def shaped(self, rows: Rows) -> Self:
        if rows not in _GROWN:
            _GROWN[rows] = binned_tree.grow(*rows.separate.weighted(), rows.columns)
        return replace(self, links=_GROWN[rows])

    def fewest_rows(self, d: int) -> int:
        return 2

    @functools.cached_property
    def _fixed(self) -> tuple[Any, ...]:
        return *self._tree.compiled, self._tree.groups(self.resolution)

    def _tilts(self, tilts: Array, prior: float | None = None) -> kernels.Tilts:
        return kernels.Tilts(tilts, *self._fixed, self.prior if prior is None else prior)  # type: ignore[call-arg]

    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor:
        shape = params["tilts"].shape
        return CompiledFactor(self._tilts(params["tilts"]), lambda point, _: {"tilts": np.exp(point).reshape(shape)})

    def support(self, params: Params) -> Array | None:
        box = np.transpose([bins.bounds if bins else (-math.inf, math.inf) for bins in self._tree.bins])
        return np.tile(box, (len(params["tilts"]), 1, 1)) if np.isfinite(box).any() else None

    # Learning

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        whole = np.tile(self._tree.margins, (R.shape[1], 1))
        return {
            "tilts": self._tilts(whole, max(self.prior, START_PRIOR)).update(self.statistics({"tilts": whole}, X, R))
        }

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        return {"tilts": self._tilts(params["tilts"]).update(np.ascontiguousarray(statistics))}

    def _gradient(self, tilts: Array, statistics: Array) -> Params:
        tree = self._tree
        own, *above = np.split(statistics, np.cumsum([len(tree.margins), *tree.forest.heights[:-1]]), axis=1)
        pairs = zip(above, tree.affinities, tree.spans, strict=True)
        expected = [rows / np.maximum(tilts[:, span] @ table.T, LEAST) @ table for rows, table, span in pairs]
        return {"tilts": own / np.maximum(tilts, LEAST) - np.hstack(expected)}

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        return self._gradient(params["tilts"], self.statistics(params, X, R))

    def log_prior(self, params: Params) -> tuple[float, Params]:
        tree, tilts = self._tree, params["tilts"]
        above = [tree.margins[tree.spans[i]] if i >= 0 else [1.0] for i in tree.parents]
        pseudo_rows = self.prior * np.concatenate([tree.margins, *above])
        return self._tilts(tilts).log_prior(), self._gradient(tilts, pseudo_rows[None])

    def curvature(self, params: Params, counts: Array) -> Params:
        return {"tilts": 1 + (counts[:, None] + self.prior) * np.hstack(self._margins(params))}

    # Queries. Those of a number with atoms are of its other values, as the rest of the library expects.

    def _margins(self, params: Params) -> list[Array]:
        """For each column, the probability of each level in each component, (K, levels)."""
        tree, found = self._tree, {-1: np.ones((len(params["tilts"]), 1))}
        for j in tree.forest.order:
            tilts, table = params["tilts"][:, tree.spans[j]], tree.affinities[j]
            found[j] = found[tree.parents[j]] / np.maximum(tilts @ table.T, LEAST) @ table * tilts
        return [found[j] for j in range(len(tree.levels))]

    def _cell_moments(self, params: Params) -> tuple[Array, Array, list[Array]]:
        """The means and variances, (K, d), and each column's mean deviation at each level."""
        means, variances, deviations = [], [], []
        for shares, bins in zip(self._margins(params), self._tree.bins, strict=True):
            values, within = bins.moments if bins else (np.arange(shares.shape[1]), 0)
            own = shares[:, : len(values)] / np.maximum(shares[:, : len(values)].sum(axis=1, keepdims=True), LEAST)
            means.append(own @ values)
            offsets = values - means[-1][:, None]
            variances.append((own * (offsets**2 + within)).sum(axis=1))
            deviations.append(np.hstack([offsets, 0 * shares[:, len(values) :]]))
        return np.transpose(means), np.transpose(variances), deviations

    def frame(self, params: Params) -> tuple[Array, Array]:
        means, variances, _ = self._cell_moments(params)
        is_whole = np.array([not bins or bins.is_whole for bins in self._tree.bins])  # and so a cell wide
        return means, np.sqrt(variances + is_whole / 12)[:, None] * np.eye(means.shape[1])

    def _rows(self, tilts: Array, j: int, components: Labels, above: Labels) -> Array:
        """Rows of the components' tilted tables."""
        rows = self._tree.affinities[j][above] * tilts[components, self._tree.spans[j]]
        return np.asarray(rows / np.maximum(rows.sum(axis=1, keepdims=True), LEAST))

    def moments(self, params: Params) -> tuple[Array, Array]:
        (means, variances, deviations), forest, count = (
            self._cell_moments(params),
            self._tree.forest,
            len(params["tilts"]),
        )
        each = (
            self._rows(params["tilts"], j, *np.divmod(np.arange(count * h), h)) for j, h in enumerate(forest.heights)
        )
        entries = np.hstack([table.reshape(count, -1) for table in each])
        return means, forest.covariances(entries, deviations, variances)

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        columns = self._tree.forest.draw(functools.partial(self._rows, params["tilts"]), labels, rng)
        for levels, bins, margin in zip(columns, self._tree.bins, self._margins(params), strict=True):
            if bins:
                at_atom = np.flatnonzero(levels >= bins.count)
                levels[at_atom] = level_distributions(margin[:, : bins.count], labels[at_atom]).ppf(
                    1 - rng.random(len(at_atom))
                )
                levels[:] = bins.number_at(levels + rng.random(len(levels)))
        return np.ascontiguousarray(columns.T)

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        return self.mixed_conditional(params, X, one_hot(labels, len(params["tilts"])), wanted)

    def mixed_conditional(self, params: Params, X: Array, R: Array, wanted: Mask) -> Laws:
        kernel = self._tilts(params["tilts"])

        def distributions_of(j: int, rows: Labels, _: Mask) -> Laws:
            given, bins = X[rows], self._tree.bins[j]
            if bins and bins.indicator >= 0:
                given[:, bins.indicator] = 0
            table = kernel.posteriors(given, R[rows], j)
            return (
                BinnedDistributions(bins, level_distributions(table[:, : bins.count]))
                if bins
                else level_distributions(table)
            )

        return joined_laws(list(np.arange(X.shape[1])[:, None]), wanted, distributions_of)

"""Components over category columns: independent, as in latent class analysis, or joined by a forest."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.api import (
    Array,
    Block,
    Columns,
    Family,
    Labels,
    Laws,
    Mask,
    Params,
    Problem,
    Real,
    Rng,
    Rows,
    check_choice,
    check_count,
)
from mixframe.api.fast import CompiledEM, CompiledFactor, Packed, kernels
from mixframe.api.toolkit import Queries, joined_laws
from mixframe_plugins.families import chow_liu
from mixframe_plugins.families.forest import (
    LEAST,
    MAX_ENTRIES,
    Forest,
    Tables,
    cell_moments,
    level_distributions,
    one_hot,
)
from mixframe_plugins.families.lookup import START_PRIOR, Lookup, product_em

BUNDLE = 128  # the most entries in one table for several columns: larger ones fall out of the cache
ROWS_PER_ENTRY = 12  # with fewer, such a table takes longer to build than it saves
RULE_COMPLEXITY = 0.01  # what a search charges for a column that is a function of its parent

_forest = functools.lru_cache(64)(Forest)


@dataclass(frozen=True)
class Categorical(Lookup):
    """Each component has a table of probabilities for each column, whose cells are 0, 1, ... up to its levels.

    prior: pseudo-rows that smooth each row of a component's tables towards the whole table's; 0 for maximum likelihood.
    tree: True joins the columns by one Chow-Liu forest, which the components share. "functional" takes only the
        edges whose child is a function of its parent, so that copied columns and dummies make no components.
    levels, parents, determined: each column's number of levels, its parent or -1, and the columns that are functions
        of their parents. A fit finds them.
    """

    name = "categorical"
    types = ("category",)
    tree: bool | Literal["functional"] = False
    levels: tuple[int, ...] = field(default=(), repr=False, kw_only=True)
    parents: tuple[int, ...] = field(default=(), repr=False, kw_only=True)
    determined: tuple[int, ...] = field(default=(), repr=False, kw_only=True)
    base: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("tree", self.tree, (True, False, "functional"))
        for name in ("levels", "parents", "determined"):
            checked = tuple(check_count(f"An entry of {name}", value, -1) for value in getattr(self, name))
            object.__setattr__(self, name, checked)
        self.forest.checked()

    @functools.cached_property
    def forest(self) -> Forest:
        return _forest(self.levels, self.parents or (-1,) * len(self.levels))

    @functools.cached_property
    def _base(self) -> Array:
        """What the pseudo-rows hold: the whole table's entries, or even ones if it is not known."""
        return 1 / self.forest.over_rows(np.ones(self.forest.offsets[-1])) if self.base is None else self.base

    @functools.cached_property
    def _has_edges(self) -> bool:
        return max(self.parents, default=-1) >= 0

    @classmethod
    def block(cls, probabilities: Sequence[ArrayLike], **options: Any) -> Block:
        """Known components, for a `Model`. A column has (K, levels) probabilities, or (K, parent's levels, levels)."""
        tables = [np.array(table, dtype=float, ndmin=2) for table in probabilities]
        family = cls(levels=tuple(table.shape[-1] for table in tables), **options)
        entries = np.hstack([table.reshape(len(table), -1) for table in tables])
        return Block(family, {"probabilities": entries}, len(entries), len(tables)).checked()

    def parameters(self, d: int) -> dict[str, Real]:
        if len(self.levels) != d:
            raise ValueError(
                f"The categorical family knows the levels of {len(self.levels)} columns, and needs those of {d}. "
                "Fit it to a table, or make known components with `Categorical.block`."
            )
        return {"probabilities": Tables((self.forest.offsets[-1],), forest=self.forest)}

    def is_fixed(self, d: int) -> bool:
        return False

    def offers(self, method: Any) -> bool:
        return super().offers(method) and not (method is Queries.marginal and self._has_edges)

    def objections(self, problem: Problem) -> Iterator[str]:
        count = sum(part.count for part in problem.parts if part.family is self)
        if count * self.forest.offsets[-1] > MAX_ENTRIES:
            yield (
                f"{count} components with {self.forest.offsets[-1]:,} probabilities each are past the limit of "
                f"{MAX_ENTRIES:,} in all. Use fewer components, or fewer levels."
            )

    def prepare(self, columns: Columns) -> Self:
        levels = tuple(len(column.levels) or 1 for column in columns.schema)
        if len(levels) == len(self.levels) or not self.tree:
            return replace(self, levels=levels, base=None)
        return replace(self, levels=levels, parents=(), determined=(), base=None)

    def shaped(self, rows: Rows) -> Self:
        X, w = rows.summary.weighted()
        codes, parents, determined = chow_liu.codes_of(X, self.levels), self.parents, self.determined
        if self.tree:
            parents, determined = chow_liu.grow(codes, w, self.levels, self.tree != "functional")
        forest = _forest(self.levels, parents or (-1,) * rows.d)
        base = chow_liu.whole_tables(codes, w, forest, determined)
        return replace(self, parents=parents, determined=determined, base=base)

    def complexity(self, d: int) -> float:
        sizes = enumerate(zip(self.forest.heights, self.levels, strict=True))
        return sum(RULE_COMPLEXITY if j in self.determined else height * (levels - 1) for j, (height, levels) in sizes)

    def _tables(self, probabilities: Array, prior: float | None = None) -> kernels.Tables:
        return kernels.Tables(probabilities, *self.forest.arrays, self._base, self.prior if prior is None else prior)

    def compiled_factor(self, params: Params, learning: bool = False) -> CompiledFactor:
        shape = params["probabilities"].shape
        return CompiledFactor(
            self._tables(params["probabilities"]), lambda point, _: {"probabilities": np.exp(point).reshape(shape)}
        )

    def packed(self, params: Params, rows: Rows) -> Packed | None:
        most, has_missing = min(BUNDLE, rows.n // ROWS_PER_ENTRY), rows.has_missing
        if not rows.is_small or self._has_edges or (min(self.levels) + has_missing) ** 2 > most:
            return None

        def bundles(params: Params) -> kernels.Bundles:
            return kernels.Bundles(self._tables(params["probabilities"]), has_missing, most)

        return Packed(bundles(params).pack(rows.chunk()[0]), bundles)

    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM:
        factor = self.compiled_factor(params, True)
        if packed := self.packed(params, rows):
            factor, rows = factor._replace(kernel=packed.factor(params)), Rows(packed.X, rows.chunk()[1])
        return product_em(self, [factor], [np.arange(rows.d)], weights, rows)

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        self.parameters(X.shape[1])
        whole = np.tile(self._base, (R.shape[1], 1))
        statistics = self.statistics({"probabilities": whole}, X, R)
        return {"probabilities": self._tables(whole, max(self.prior, START_PRIOR)).update(statistics)}

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        return {"probabilities": self._tables(params["probabilities"]).update(np.ascontiguousarray(statistics))}

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        return {"probabilities": self.statistics(params, X, R) / np.maximum(params["probabilities"], LEAST)}

    def log_prior(self, params: Params) -> tuple[float, Params]:
        gradient = self.prior * self._base / np.maximum(params["probabilities"], LEAST)
        return self._tables(params["probabilities"]).log_prior(), {"probabilities": gradient}

    def curvature(self, params: Params, counts: Array) -> Params:
        probabilities, margins = params["probabilities"], self.level_probabilities(params)
        shares = np.hstack([np.ones((len(counts), 1)) if i < 0 else margins[i] for i in self.forest.parents])
        rows = np.repeat(counts[:, None] * shares + self.prior, self.forest.row_lengths, axis=1)
        return {"probabilities": 1 + rows * probabilities}

    def level_probabilities(self, params: Params) -> list[Array]:
        """For each column, the probability of each level in each component, (K, levels)."""
        return self.forest.margins(params["probabilities"])

    def moments(self, params: Params) -> tuple[Array, Array]:
        means, variances = cell_moments(self.level_probabilities(params))
        deviations = [np.arange(levels) - means[:, j, None] for j, levels in enumerate(self.levels)]
        return means, self.forest.covariances(params["probabilities"], deviations, variances)

    def frame(self, params: Params) -> tuple[Array, Array]:
        means, variances = cell_moments(self.level_probabilities(params))
        return means, np.sqrt(variances + 1 / 12)[:, None] * np.eye(means.shape[1])  # a level is a cell wide

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        forest, entries = self.forest, params["probabilities"]
        return np.ascontiguousarray(forest.draw(lambda j, k, above: forest.table(entries, j)[k, above], labels, rng).T)

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        family = Categorical(self.prior, self.tree, levels=tuple(self.levels[j] for j in columns))
        tables = [self.forest.table(params["probabilities"], j)[:, 0] for j in columns]
        return family, {"probabilities": np.hstack(tables)}

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        return self._distributions(params, X, labels, wanted)

    def mixed_conditional(self, params: Params, X: Array, R: Array, wanted: Mask) -> Laws:
        return self._distributions(params, X, R, wanted)

    def _distributions(self, params: Params, X: Array, owners: NDArray[Any], wanted: Mask) -> Laws:
        """`owners` has each row's component, or its shares of them all."""
        entries, parents = params["probabilities"], self.forest.parents
        tables = functools.cache(lambda: self._tables(entries))

        def distributions_of(j: int, rows: Labels, _: Mask) -> Laws:
            own, table = owners[rows], self.forest.table(entries, j)[:, 0]
            if parents[j] < 0 and j not in parents:
                return level_distributions(table, own) if own.ndim == 1 else level_distributions(own @ table)
            return level_distributions(
                tables().posteriors(X[rows], one_hot(own, len(entries)) if own.ndim == 1 else own, j)
            )

        return joined_laws(list(np.arange(len(parents))[:, None]), wanted, distributions_of)

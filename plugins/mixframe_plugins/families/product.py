"""A product of families over groups of columns: log-densities add, statistics join, and questions go to the owner."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from mixframe.api import Array, Columns, Family, Labels, Laws, Mask, Params, Problem, Real, Rng, Rows
from mixframe.api.fast import CompiledEM, CompiledFactor, FastPaths, Kernel, Sweep, kernels, row_cost
from mixframe.api.toolkit import (
    Conditioning,
    Factor,
    Factored,
    MStep,
    Priors,
    Structure,
    Values,
    independent,
    joined_laws,
    side_by_side,
    summary_at,
)
from mixframe_plugins.families.grouping import TYPES, Group, as_group, assigned
from mixframe_plugins.families.lookup import compiled_product, product_em
from mixframe_plugins.families.product_factor import ProductFactor, factors_of, supplies

Value = TypeVar("Value")
DEFAULT = ("gaussian", "negative_binomial", "categorical")


@dataclass(frozen=True, init=False)
class Product(Family):
    """Within a component the groups of columns are independent, as in `Product(("student", ["x", "y"]), "poisson")`.

    factors: each is a family or its name, or a pair of that and its columns, by name or index. Any other column goes
        to the first factor that has no columns and takes its type, or else, if `types` makes it a category,
        to a `Categorical`.

    A parameter keeps its factor's name for it. If several factors have that name, factor i's is "i.name".
    """

    name = "product"
    types = TYPES
    takes_holes = True  # a factor that does not skips the rows that lack all its cells, and objects to others
    factors: tuple[Group, ...] = ()

    def __init__(self, *listed: Any, factors: Iterable[Any] = ()) -> None:
        given = [*(listed[0] if len(listed) == 1 and isinstance(listed[0], list) else listed), *factors]
        groups = tuple(map(as_group, given or DEFAULT))
        families = [group.family for group in groups]
        types = {"category"}.union(*(family.types for family in families))
        vars(self).update(
            factors=groups,
            types=tuple(kind for kind in TYPES if kind in types),
            normalised=all(family.normalised for family in families),
            smooth=all(family.smooth for family in families),
            takes_warps=all(family.takes_warps for family in families),
            bounded=any(family.bounded for family in families),
            rounding=any(family.rounding and "real" in family.types for family in families),
        )

    def __repr__(self) -> str:
        shown = (repr((family, list(columns)) if columns else family) for family, columns in self.factors)
        return f"Product({', '.join(shown)})"

    def __str__(self) -> str:
        return " x ".join(str(family) for family, _ in self.factors)

    @functools.cached_property
    def _members(self) -> list[ProductFactor]:
        return factors_of(self.factors)

    @functools.cached_property
    def _groups(self) -> list[Labels]:
        return [member.columns for member in self._members]

    def _with(self, families: Iterable[Family]) -> Self:
        """With other families over the same columns."""
        return replace(self, factors=tuple(g._replace(family=f) for g, f in zip(self.factors, families, strict=True)))

    def _joined(self, parts: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
        pairs = zip(self._members, parts, strict=True)
        return {key: value for member, part in pairs for key, value in member.named(part).items()}

    def offers(self, method: Any) -> bool:
        if (name := method.__name__) not in self._offered:  # a fit asks thousands of times
            self._offered[name] = super().offers(method) and all(supplies(group, name) for group in self.factors)
        return self._offered[name]

    @functools.cached_property
    def _offered(self) -> dict[str, bool]:
        return {}

    def factored(self, params: Params) -> list[Factor]:
        return [Factor(m.family, m.own(params), m.columns) for m in self._members]

    def integrated(self, d: int) -> Labels:
        lacking = [m.columns[Factored(m.family).integrated(m.d)] for m in self._members if not m.family.normalised]
        return np.concatenate(lacking or [np.arange(d)])

    # The table

    def column_types(self, index: int, name: str | None) -> tuple[str, ...]:
        for family, columns in self.factors:
            if columns and (index in columns or name in columns):
                return Values(family).column_types(columns.index(index if index in columns else name), name)
        offered = {kind for family, columns in self.factors if not columns for kind in family.types}
        return tuple(kind for kind in (*TYPES, "date") if kind in offered)

    def prepare(self, columns: Columns) -> Self:
        groups = assigned(self.factors, columns.schema)
        for family, places in groups if not self.takes_warps else ():
            if family.takes_warps and any(columns.schema[j].bounds for j in places or ()):
                raise ValueError(
                    f"Bounds on the {family.label} factor need a warp, which another factor does not take."
                )
        prepared = (Group(f.prepare(columns.take(np.array(places))), places) for f, places in groups)
        return replace(self, factors=tuple(prepared))

    def censored(self) -> Self:
        """The sides, which no factor names, go to the first factor for real columns that has none of its own."""
        real = [group for group in self.factors if "real" in group.family.types]
        taker = next((group for group in real if not group.columns), None)
        if not (taker and (censored := Conditioning(taker.family).censored)):
            raise ValueError('Censored columns go to the first real factor that lists no columns. Make it "gaussian".')
        return self._with(censored() if group is taker else group.family for group in self.factors)

    def shaped(self, rows: Rows) -> Self:
        return self._with(  # not by its members, since a factor may have no parameters until it is shaped
            Structure(family).shaped(summary_at(rows, np.array(columns))) if family.offers(Structure.shaped) else family
            for family, columns in self.factors
        )

    def objections(self, problem: Problem) -> Iterator[str]:
        own = [part for part in problem.parts if part.family is self]
        for member in self._members:
            yield from member.objections(problem, own)
        if len({"real" in m.family.types for m in self._members if not m.family.normalised}) > 1:
            yield "Factors that are not normalised must be all real or all discrete. Give one kind its constant."

    # Parameters

    def parameters(self, d: int) -> dict[str, Real]:
        if sum(map(len, self._groups)) != d:
            raise ValueError(f"The product's factors have {sum(map(len, self._groups))} columns, and not {d}.")
        return self._joined(member.kinds for member in self._members)

    def is_fixed(self, d: int) -> bool:
        return all(columns and family.is_fixed(len(columns)) for family, columns in self.factors)

    def from_known(self, **values: Array) -> Params:
        known = Counter(name for member in self._members for name in member.known_names)
        parts = []
        for i, member in enumerate(self._members):
            keys = {f"{i}.{name}": name for name in (*member.known_names, *member.kinds)} | member.plain_names(known)
            given = {name: values.pop(key) for key, name in keys.items() if key in values}
            parts.append(Values(member.family).from_known(**given) if given else {})
        return self._joined(parts) | values

    def known_names(self, d: int) -> list[str]:
        known = Counter(name for member in self._members for name in member.known_names)
        return [n if known[n] == 1 else f"{i}.{n}" for i, m in enumerate(self._members) for n in m.known_names]

    def check(self, params: Params) -> None:
        for family, own, _ in self.factored(params):
            Values(family).check(own)

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        return self._joined(m.init(X, R, rng) for m in self._members)

    # Scores and queries

    def log_density(self, params: Params, X: Array) -> Array:
        return np.asarray(sum(member.log_density(params, X) for member in self._members))

    def support(self, params: Params) -> Array | None:
        boxes = [family.support(own) for family, own, _ in self.factored(params)]
        if (count := next((len(box) for box in boxes if box is not None), None)) is None:
            return None
        everywhere = np.broadcast_to([[-np.inf], [np.inf]], (count, 2, 1))
        return side_by_side(self._groups, [everywhere if box is None else box for box in boxes])

    def _ask(self, method: str, params: Params, *arguments: Any) -> list[Any]:
        """Every factor's answer from a method that all of them offer."""
        return [getattr(family, method)(own, *arguments) for family, own, _ in self.factored(params)]

    def sample(self, params: Params, labels: Labels, rng: Rng) -> Array:
        return side_by_side(self._groups, self._ask("sample", params, labels, rng))

    def moments(self, params: Params) -> tuple[Array, Array]:
        return independent(self._groups, self._ask("moments", params))

    def frame(self, params: Params) -> tuple[Array, Array]:
        return independent(self._groups, [member.frame(params) for member in self._members])

    def marginal(self, params: Params, columns: Labels) -> tuple[Family, Params]:
        groups, parts = [], []
        for member in self._members:
            places, inner = np.nonzero(columns[:, None] == member.columns)
            if len(places):
                family, own = member.call("marginal", params, inner)
                groups.append(Group(family, tuple(places.tolist())))
                parts.append(own)
        if len(groups) == 1:
            return groups[0].family, parts[0]
        product = Product(factors=groups)
        return product, product._joined(parts)

    def conditional(self, params: Params, X: Array, labels: Labels, wanted: Mask) -> Laws:
        def distributions_of(i: int, rows: Labels, own: Mask) -> Any:
            member = self._members[i]
            return member.call("conditional", params, X[rows[:, None], member.columns], labels[rows], own)

        return joined_laws(self._groups, wanted, distributions_of)

    # Learning

    def _split(self, params: Params, statistics: Array) -> list[tuple[ProductFactor, Array]]:
        edges = np.cumsum([member.width(params, len(statistics)) for member in self._members])
        return list(zip(self._members, np.split(statistics, edges[:-1], axis=1), strict=True))

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        return np.hstack([member.statistics(params, X, R) for member in self._members])

    def update(self, params: Params, counts: Array, statistics: Array) -> Params:
        return self.update_holding(params, counts, statistics, {})

    def update_holding(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Params:
        return self._joined(m.update(params, counts, own, held) for m, own in self._split(params, statistics))

    def refit(self, params: Params, X: Array, R: Array) -> Params:
        return self._joined(member.refit(params, X, R) for member in self._members)

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        parts = self._split(old, statistics)
        return np.hstack([m.rebased(old, new, own) for m, own in parts])

    def noise_costs(self, params: Params) -> Array | float:
        return sum(MStep(family).noise_costs(own) for family, own, _ in self.factored(params))

    def blurred(self, variances: Array) -> Self:
        return self._with(
            blurred(variances[m.columns]) if (blurred := MStep(m.family).blurred) else m.family for m in self._members
        )

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        return self._joined(member.pullback(params, X, R) for member in self._members)

    def curvature(self, params: Params, counts: Array) -> Params:
        return self._joined({} if m.is_fixed else m.call("curvature", params, counts) for m in self._members)

    def log_prior(self, params: Params) -> tuple[float, Params]:
        values, gradients = zip(*(member.log_prior(params) for member in self._members), strict=True)
        return sum(values), self._joined(gradients)

    def log_prior_value(self, params: Params) -> float:
        return sum(Priors(family).value(own) for family, own, _ in self.factored(params))

    @property
    def weight_prior(self) -> Any:
        """A factor's own prior on the weights, or else the most pseudo-rows that any factor asks for."""
        priors = [getattr(family, "weight_prior", 0.0) for family, _ in self.factors]
        return next((prior for prior in priors if isinstance(prior, kernels.WeightPrior)), None) or max(priors)

    def anchored(self, params: Params, weights: Array, broad: bool = False) -> Self:
        return self._with(Priors(family).anchored(own, weights, broad) for family, own, _ in self.factored(params))

    def without_prior(self) -> Self:
        return self._with(Priors(family).without_prior() for family, _ in self.factors)

    def mass_penalty(self, log_mass: Array) -> tuple[float, Array]:
        """That of the first factor that is not normalised, on the whole product's mass."""
        first = min(self.factors, key=lambda group: group.family.normalised).family
        return Priors(first).mass_penalty(log_mass)

    def pilot(self) -> Family | None:
        pilots = [Structure(family).pilot() for family, _ in self.factors]
        return self._with(p or g.family for p, g in zip(pilots, self.factors, strict=True)) if any(pilots) else None

    def fewest_rows(self, d: int) -> int:
        return max(Structure(member.family).fewest_rows(member.d) for member in self._members)

    def complexity(self, d: int) -> float:
        return sum(Structure(member.family).complexity(member.d) for member in self._members)

    # Fast paths

    def workload(self, d: int) -> float:
        cost = sum(FastPaths(m.family).workload(m.d) * row_cost(1, m.d) for m in self._members)
        return cost / row_cost(1, d)

    def _compiled(self, params: Params, learning: bool) -> Sequence[CompiledFactor]:
        return [member.compiled(params, learning) for member in self._members]

    def kernel(self, params: Params, weights: Array) -> Kernel:
        return compiled_product(self._compiled(params, False), self._groups, weights)

    def sweep(self, params: Params, weights: Array) -> Sweep:
        return compiled_product(self._compiled(params, True), self._groups, weights).sweep

    def compiled_em(self, params: Params, weights: Array, rows: Rows) -> CompiledEM | None:
        factors = self._compiled(params, True)
        return product_em(self, factors, self._groups, weights, rows) if all(f.has_step for f in factors) else None

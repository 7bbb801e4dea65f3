"""One factor as its product sees it: its columns, its share of the parameters, and what it can supply."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from mixframe.api import Array, Family, Labels, Mask, Params, Problem, Real, Rng
from mixframe.api.fast import CompiledFactor
from mixframe.api.toolkit import MStep, Part, Priors, Queries, Values, column_label, summary_at
from mixframe_plugins.families.grouping import Group

Value = TypeVar("Value")

# For a product to offer a method, each factor must have all the methods of one of these lists. Any other it can supply.
NEEDS = {
    **{name: [[name]] for name in ("sample", "moments", "marginal", "conditional")},
    "frame": [["frame"], ["moments"]],
    "kernel": [["compiled_factor"]],
    "sweep": [["compiled_factor", "sweep", "statistics"]],
    "compiled_em": [["compiled_factor", "compiled_em"]],
}
# The same for methods that a factor with nothing to learn need not have.
LEARNER_NEEDS = {
    **{name: [[name]] for name in ("pullback", "curvature", "blurred")},
    **{name: [["statistics", "update"]] for name in ("statistics", "update")},
    "update_holding": [["statistics", "update", "update_holding"]],
    "refit": [["refit"], ["statistics", "update"]],
}


def supplies(group: Group, method: str) -> bool:
    """Whether this factor lets its product offer the method."""
    family, columns = group
    if method in ("sweep", "compiled_em") and not Queries(family).takes_holes:
        return False  # its statistics are not the compiled factor's
    if method == "blurred" and "real" not in family.types:
        return True
    if (needs := NEEDS.get(method) or LEARNER_NEEDS.get(method)) is None:
        return True
    if any(all(family.offers(_declared(name)) for name in names) for names in needs):
        return True
    return method in LEARNER_NEEDS and family.is_fixed(len(columns or "1"))


@functools.cache
def _declared(name: str) -> Any:
    return getattr(Family, name)


@dataclass(frozen=True, eq=False)
class ProductFactor:
    """`keys` gives the product's name for each of the factor's parameters. Methods take the product's parameters."""

    family: Family
    columns: Labels
    kinds: Mapping[str, Real]
    keys: Mapping[str, str]
    _width: list[int] = field(default_factory=list)  # of its statistics, once that is known

    @property
    def d(self) -> int:
        return len(self.columns)

    @functools.cached_property
    def is_fixed(self) -> bool:
        return self.family.is_fixed(self.d)

    @property
    def known_names(self) -> list[str]:
        return Values(self.family).known_names(self.d)

    def plain_names(self, known: Mapping[str, int]) -> dict[str, str]:
        """The names by which users reach this factor alone, given how many factors know each."""
        own = {name: name for name in self.known_names if known[name] == 1}
        return own | {key: name for name, key in self.keys.items()}

    def own(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Those of the product's values that are this factor's, by its names."""
        return {name: values[key] for name, key in self.keys.items() if key in values}

    def named(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """The inverse of `own`."""
        return {self.keys.get(name, name): value for name, value in values.items()}

    def call(self, method: str, params: Params, *arguments: Any) -> Any:
        return getattr(self.family, method)(self.own(params), *arguments)

    @functools.cached_property
    def needs_whole_rows(self) -> bool:
        """If so, it learns only from the rows that have its cells, and its statistics begin with their weight."""
        return not Queries(self.family).takes_holes

    def _present(self, X: Array) -> tuple[Array, Mask | slice]:
        """The factor's cells, in the rows that have any; and those rows."""
        cells = X[:, self.columns]
        present = np.asarray(~np.isnan(cells).all(axis=1))
        return (cells, slice(None)) if present.all() else (cells[present], present)

    def _training(self, X: Array, R: Array) -> tuple[Array, Array]:
        """The cells that it learns from, and their responsibilities."""
        if not self.needs_whole_rows:
            return X[:, self.columns], R
        cells, rows = self._present(X)
        return cells, R[rows]

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        cells, own = self._training(X, R)
        if not (has_rows := own.any(axis=0)).all():  # a component with none of them starts on them all
            own = np.where(has_rows, own, own.mean(axis=1, keepdims=True))
        return self.family.init(cells, own, rng)

    def log_density(self, params: Params, X: Array) -> Array:
        cells, rows = self._present(X)
        values = self.call("log_density", params, cells)
        out = np.zeros((len(X), values.shape[1]))
        out[rows] = values
        return out

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        cells, rows = self._present(X)
        return {} if self.is_fixed else self.call("pullback", params, cells, R[rows])

    def log_prior(self, params: Params) -> tuple[float, Params]:
        if log_prior := Priors(self.family).log_prior:
            return log_prior(self.own(params))
        return 0.0, {name: np.zeros(value.shape) for name, value in self.own(params).items()}

    def frame(self, params: Params) -> tuple[Array, Array]:
        if frame := Queries(self.family).frame:
            return frame(self.own(params))
        means, covariances = self.call("moments", params)
        return means, np.linalg.cholesky(covariances)

    def statistics(self, params: Params, X: Array, R: Array) -> Array:
        if self.is_fixed and not MStep(self.family).statistics:
            return np.empty((R.shape[1], 0))
        cells, R = self._training(X, R)
        own = self.call("statistics", params, cells, R)
        return np.column_stack([R.sum(axis=0), own]) if self.needs_whole_rows else np.asarray(own)

    def rebased(self, old: Params, new: Params, statistics: Array) -> Array:
        counts, own = np.hsplit(statistics, [int(self.needs_whole_rows)])
        return np.hstack([counts, MStep(self.family).rebased(self.own(old), self.own(new), own)])

    def width(self, params: Params, count: int) -> int:
        if not self._width:
            self._width.append(
                self.statistics(params, np.zeros((1, self.columns.max() + 1)), np.zeros((1, count))).shape[1]
            )
        return self._width[0]

    def update(self, params: Params, counts: Array, statistics: Array, held: Mapping[str, Mask]) -> Any:
        if self.is_fixed:
            return self.own(params)
        if self.needs_whole_rows:
            counts, statistics = statistics[:, 0], statistics[:, 1:]
        if own := self.own(held):
            return self.call("update_holding", params, counts, statistics, own)
        return self.call("update", params, counts, statistics)

    def refit(self, params: Params, X: Array, R: Array) -> Any:
        if MStep(self.family).refit:
            return self.call("refit", params, *self._training(X, R))
        return self.update(params, R.sum(axis=0), self.statistics(params, X, R), {})

    def compiled(self, params: Params, learning: bool) -> CompiledFactor:
        own: CompiledFactor = self.call("compiled_factor", params, learning)
        return own._replace(unpack=lambda point, weights: self.named(own.unpack(point, weights)))

    def _count_gaps(self, X: Array, w: Array | None) -> Array:
        """The NaN in each column that it would have to sum out. With its constant known, it can skip a whole row."""
        cells = self._present(X)[0] if self.family.normalised else X[:, self.columns]
        return np.asarray(np.isnan(cells).sum(axis=0), dtype=float)

    def objections(self, problem: Problem, parts: Sequence[Part]) -> Iterator[str]:
        rows, family = problem.rows, self.family
        labels = [column_label(j, rows.names) for j in self.columns.tolist()]
        for j, label in zip(self.columns.tolist(), labels, strict=True):
            if (kind := rows.schema.columns[j].type) not in family.types:
                yield f"The {family.label} factor takes only {' and '.join(family.types)} columns; {label} is {kind}."
                return
        if rows.has_missing and (self.needs_whole_rows or not family.normalised):
            for j in np.flatnonzero(rows.sum(self._count_gaps))[:1]:
                if self.columns[j] in (indicator.number for indicator in rows.schema.indicators):
                    yield f'The {family.label} factor cannot skip the atoms of {labels[j]}. Make it "real" in `types`.'
                else:
                    yield (
                        f"X has missing cells in {labels[j]}, and the {family.label} factor has no formula for a row's "
                        "marginal to learn from. Give the column to another factor, or fill the cells first."
                    )
        own = tuple(part._replace(family=family) for part in parts)
        where = labels[0] + (f" and {self.d - 1} more" if self.d > 1 else "")
        for reason in family.objections(replace(problem, rows=summary_at(rows, self.columns), parts=own)):
            yield f"In the factor of {where}: {reason}"


def factors_of(groups: Sequence[Group]) -> list[ProductFactor]:
    """For groups that share out all the columns, by index."""
    listed = [j for _, columns in groups for j in columns or [None]]
    if set(listed) != set(range(len(listed))):
        raise ValueError("The product has not seen a table. Fit it, or give every column to one factor, by index.")
    kinds = [family.parameters(len(columns or ())) for family, columns in groups]
    uses = Counter(name for own in kinds for name in own)
    return [
        ProductFactor(family, np.array(columns, np.intp), own, {n: n if uses[n] == 1 else f"{i}.{n}" for n in own})
        for i, ((family, columns), own) in enumerate(zip(groups, kinds, strict=True))
    ]

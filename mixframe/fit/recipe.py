"""A mixture's settings apart from any table, and the fit that they make of one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mixframe.common.arguments import check_choice, check_number
from mixframe.common.types import Rng
from mixframe.data.rows import WIDE, Rows
from mixframe.errors import Breakdown
from mixframe.family.contract import Family
from mixframe.family.queries import Values
from mixframe.fit.alternatives import best_alternative
from mixframe.fit.finishing import in_table_columns, with_edges
from mixframe.fit.holding import as_holds
from mixframe.fit.loop import Fit, Refusal, Start, Step, design_objections, fit
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import PARAMETER_COST, Part, Problem, Regularizer, integrated_columns, prepared
from mixframe.fit.sizing import best_size
from mixframe.fit.starts.units import rests_on_few_rows
from mixframe.fit.support import require_start_support, require_support
from mixframe.plugin.registry import choose
from mixframe.schema.schema import TYPES, Schema
from mixframe.transforms.table import TableTransform, takes_every_type
from mixframe.transforms.warping import all_take_warps
from mixframe.type_inference.requests import SupportedTypes, Types


@dataclass(frozen=True)
class Recipe:
    """The fields are `Mixture`'s settings. `asinh` says whether its family was wrapped in `Warped`."""

    parts: tuple[Part, ...]
    optimizer: str | Optimizer = "auto"
    regularizers: tuple[Regularizer, ...] = ()
    integrator: Any = "auto"
    complexity: str | float = "auto"
    tol: float | str = "auto"
    asinh: bool = False
    bounds: Any = None
    fixed: Any = None
    max_iter: int = field(default=1000, repr=False)
    types: Types = None
    finds_edges: bool = True
    pools_levels: bool = field(default=True, repr=False)

    @property
    def families(self) -> list[Family]:
        return [part.family for part in self.parts]

    @property
    def supported(self) -> SupportedTypes:
        """The types that a table's columns may be taken for. Fixed parameters are in the columns' own units."""
        is_fixed = isinstance(self.fixed, Mapping) and set(self.fixed) - {"weights"}
        return None if is_fixed and takes_every_type(self.families) else shared_types(self.families)

    def with_alternative(self, choice: Family | None) -> Self:
        """With the alternative that a fit chose, if it chose one, in place of the family."""
        return replace(self, parts=(self.parts[0]._replace(family=choice),)) if choice else self

    def problem(self, rows: Rows, shaping: Rows | None = None) -> Problem:
        """For rows in the families' own coordinates. Any structure comes from the `shaping` rows, or else from all."""
        given = (part._replace(family=prepared(part.family, shaping or rows)) for part in self.parts)
        parts = tuple(part._replace(most=0) if part.family.is_fixed(rows.d) else part for part in given)
        if isinstance(self.complexity, str):
            automatic = 0 if any(regularizer.ranks_structure for regularizer in self.regularizers) else PARAMETER_COST
            bic = math.log(max(rows.total if rows.design is None else rows.design.total, 1)) / 2
            costs = {"auto": automatic if rows.design is None else max(automatic, bic), "aic": 1, "bic": bic}
            check_choice("complexity", self.complexity, costs)
            complexity = costs[self.complexity]
        else:
            complexity = check_number("complexity", self.complexity)
        holds = {} if self.fixed is None else as_holds(self.fixed, parts, rows.d)
        if (self.asinh or self.bounds is not None) and set(holds) - {"weights"}:
            raise ValueError("With bounds or a warp a family models changed columns, so only weights can be fixed.")
        integrator = choose("integrator", self.integrator, len(integrated_columns(parts, rows.d)))
        tol = usual_tolerance(rows.d) if isinstance(self.tol, str) else self.tol
        return Problem(rows, parts, integrator, self.regularizers, tol, complexity, holds)

    def fit(self, rows: Rows, rng: Rng, callback: Callable[[Step], object] | None = None, **options: Any) -> Fit:
        """Encode and warp the rows, and run the fit loop with these options. Scores are in the user's units."""
        pools = self.pools_levels and not isinstance(self.types, Schema)
        cells, transform = rows, TableTransform.fit(rows, self.families, self.bounds, pools)
        encoded = transform.encode(rows)
        transform = transform.with_warp(encoded, self.families, self.asinh, rng)
        offset, rows = transform.mean_log_jacobian(encoded, rng), transform.coordinates(encoded, rng)

        def report(step: Step) -> object:
            model = in_table_columns(step.model, transform)
            return callback and callback(step._replace(score=step.score + offset, model=model))

        def solve(problem: Problem, start: Start | None = None) -> Fit:
            optimizer = choose("optimizer", self.optimizer, problem)
            own = options | {"start": start, "n_init": 1} if start else options
            return fit(problem, optimizer, rng, max_iter=self.max_iter, callback=callback and report, **own)

        problem = self.problem(rows)
        try:
            result = solve(problem) if rows.design is None else self._solve_design(problem, solve, rng)
        except Breakdown:
            require_start_support(problem, transform, cells, rng)
            raise
        if len(self.parts) == 1 and "start" not in options and rows.design is None:
            result = best_alternative(
                self.families[0], problem, result, lambda f: self.with_alternative(f).problem(rows), solve, rng
            )
        model = replace(result.model, blocks=transform.unwarped(result.model.blocks))
        is_free = takes_every_type(self.families) and all_take_warps(self.families)
        if self.finds_edges and is_free and not self.fixed and rows.design is None:
            model = with_edges(model, encoded, transform.schema)
        state = replace(
            result.state, model=replace(model, blocks=transform.decoded(model.blocks), schema=transform.schema)
        )
        if rows.design is None:  # whose own E-step refuses such a row
            require_support(state.model, cells)
        return replace(result, state=state, history=result.history + offset, transform=transform)

    def _solve_design(self, problem: Problem, solve: Callable[[Problem, Start | None], Fit], rng: Rng) -> Fit:
        """If the number of classes is open, the search's own fit competes with fresh ones of that number."""
        if reasons := list(design_objections(problem, choose("optimizer", self.optimizer, problem.closed()))):
            raise Refusal(*reasons)
        if not problem.is_open:
            return solve(problem, None)
        model = best_size(problem, rng)
        fits = [solve(problem.closed(model), start) for start in (lambda *_: model, None)]
        return max(fits, key=lambda fit: (not rests_on_few_rows(fit.model, problem.rows), fit.state.score))


def usual_tolerance(d: int) -> float:
    """1e-6 nats a row, and up to 1e-4 in a wide table, where each of very many parameters creeps on by a little."""
    return 1e-6 * min(max(1, d / WIDE) ** 2, 100)


def shared_types(families: Sequence[Family]) -> SupportedTypes:
    """The types that all the families take, for each column. Scores of different types would not compare."""
    if all(family.types == ("real",) for family in families):
        return None

    def supported(index: int, name: str | None) -> tuple[str, ...]:
        offers = [Values(family).column_types(index, name) for family in families]
        if not (shared := tuple(kind for kind in TYPES if all(kind in offer for offer in offers))) and all(offers):
            each = ", ".join(f"{f.label} takes {' or '.join(offer)}" for f, offer in zip(families, offers, strict=True))
            raise ValueError(f"The families have no type of column in common: {each}. Join them in a Product.")
        return shared

    return (
        supported
        if len(set(map(id, families))) > 1 or families[0].offers(Values.column_types)
        else lambda *_: families[0].types
    )


@dataclass(frozen=True)
class Warped:
    """Wraps a family, or a list of (family, count): it then models columns that are made more nearly normal."""

    family: Any = "auto"

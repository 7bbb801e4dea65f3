"""A mixture's settings apart from any table, and the fit that they make of one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fitting.holding import as_holds
from mixframe.fitting.loop import Fit, Step, fit
from mixframe.fitting.optimizer import Optimizer
from mixframe.fitting.problem import Part, Problem, Regularizer, integrated_columns
from mixframe.fitting.rounding import Rounding
from mixframe.fitting.warping import as_box, choose_warp, warped_rows, with_warp
from mixframe.plugin.registry import choose
from mixframe.table.arguments import check_choice, check_number
from mixframe.table.rows import Rows
from mixframe.table.types import Rng


@dataclass(frozen=True)
class Recipe:
    """The fields are `Mixture`'s settings. `bend` says whether its family was wrapped in `Warped`."""

    parts: tuple[Part, ...]
    optimizer: str | Optimizer = "auto"
    regularizers: tuple[Regularizer, ...] = ()
    integrator: Any = "auto"
    complexity: str | float = "auto"
    tol: float = 1e-6
    bend: bool = False
    bounds: Any = None
    fixed: Any = None
    max_iter: int = field(default=1000, repr=False)

    @property
    def families(self) -> list[Family]:
        return [part.family for part in self.parts]

    @property
    def column_type(self) -> str:
        """What a table's numbers are taken for."""
        return self.families[0].types[0]

    def problem(self, rows: Rows) -> Problem:
        """For rows in the families' own coordinates."""
        parts = tuple(
            Part(Structure(family.prepare(rows.columns)).shaped(rows), count, 0 if family.is_fixed(rows.d) else most)
            for family, count, most in self.parts
        )
        if isinstance(self.complexity, str):
            automatic = 0 if any(regularizer.ranks_structure for regularizer in self.regularizers) else 2
            costs = {"auto": automatic, "aic": 1, "bic": math.log(max(rows.total, 1)) / 2}
            check_choice("complexity", self.complexity, costs)
            complexity = costs[self.complexity]
        else:
            complexity = check_number("complexity", self.complexity)
        holds = {} if self.fixed is None else as_holds(self.fixed, parts, rows.d)
        if (self.bend or self.bounds is not None) and set(holds) - {"weights"}:
            raise ValueError("With bounds or a warp a family models changed columns, so only weights can be fixed.")
        integrator = choose("integrator", self.integrator, len(integrated_columns(parts, rows.d)))
        return Problem(rows, parts, integrator, self.regularizers, self.tol, complexity, holds)

    def fit(self, rows: Rows, rng: Rng, callback: Callable[[Step], object] | None = None, **options: Any) -> Fit:
        """Warp the rows if need be, and run the fit loop with these options. Scores are in the user's units."""
        box = as_box(self.bounds, rows)
        warp, offset = choose_warp(rows, self.families, box, self.bend, rng), 0.0
        if warp:
            rounding = Rounding.of(rows, self.families, box)
            X, w = rounding.spread(rows.sample, rng).weighted()
            offset = float(np.average(warp.forward(X)[1].sum(axis=1), weights=w))
            rows = warped_rows(rounding.spread(rows, rng), warp, rng)

        def report(step: Step) -> object:
            return callback and callback(step._replace(score=step.score + offset, model=with_warp(step.model, warp)))

        problem = self.problem(rows)
        result = fit(
            problem,
            choose("optimizer", self.optimizer, problem),
            rng,
            max_iter=self.max_iter,
            callback=callback and report,
            **options,
        )
        state = replace(result.state, model=with_warp(result.model, warp))
        return replace(result, state=state, history=result.history + offset)

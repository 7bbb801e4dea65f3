"""Learning from batches: a stream fits its memory, a bounded sample of the rows so far."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.rows import SMALL, Rows
from mixframe.data.sampling import thin
from mixframe.family.learning import MStep
from mixframe.family.queries import Queries
from mixframe.fit.em_step import is_simple
from mixframe.fit.finishing import in_family_columns, in_table_columns
from mixframe.fit.loop import Fit, Refusal, objections, posed_for, with_search
from mixframe.fit.normalise import normalised
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import TRIAL_TOL, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.shares import model_from_shares
from mixframe.fit.support import require_support
from mixframe.plugin.registry import choose
from mixframe.schema.schema import Schema
from mixframe.streaming.contest import Contest
from mixframe.streaming.learner import STEPS, Learner, adds_up
from mixframe.streaming.memory import SIZES, Memory
from mixframe.transforms.bounds import as_box
from mixframe.transforms.dequantisation import Dequantisation
from mixframe.transforms.table import TableTransform, takes_every_type
from mixframe.type_inference.revising import in_new_time_units, reinferred

WARM_UP = 1024  # until it has this many rows, a stream starts afresh whenever they have doubled
FEW = 5  # rows for each component, below which a start is made on blurred copies of them
TELLING = 32  # the fewest rows from which a number's type is inferred
USUAL_ROWS = 512  # the latest rows, beside whose scores a batch may look surprising

FreshFit = Callable[[Recipe, Rows, Rng], Fit]


@dataclass(frozen=True, eq=False)
class Stream:
    """All that lasts from batch to batch. `fit` holds the model so far, and the optimizer's state if that lives on."""

    recipe: Recipe
    memory: Memory
    fit: Fit
    contest: Contest
    seen: int
    restart: float = np.inf  # the number of rows seen at which to start afresh

    @classmethod
    def begun(cls, recipe: Recipe, memory: Memory, seen: int, start: FreshFit, rng: Rng) -> Self:
        """From a fresh fit of the memory, with its types inferred afresh. It finds no edges, which drift would move."""
        memory = _retyped(memory, recipe)
        fit = start(replace(recipe, finds_edges=False), _padded(memory.rows, recipe, rng), rng)
        fit = replace(fit, state=replace(fit.state, memory=None))  # which would hold on to the rows
        contest = Contest(Learner(in_family_columns(fit.model, _transform(fit))))
        stream = cls(recipe, memory, fit, contest, seen, restart=2 * seen if 2 * seen <= WARM_UP else np.inf)
        if stream._is_full:
            return stream._thinned(*stream._problem(rng), rng)
        # A form that was chosen for want of rows is chosen afresh as they double, for as long as the memory holds all.
        return replace(stream, restart=2 * seen) if fit.choice and len(memory.X) >= seen else stream

    @classmethod
    def continuing(cls, recipe: Recipe, fit: Fit, total: float, unit: float, rng: Rng) -> Self:
        """From a fit of `total` rows that are gone, each of weight `unit`: its own draws stand in for them."""
        model, size = fit.model, 2 * SIZES[1]
        if all(MStep(block.family).is_additive for block in model.blocks):  # their statistics will outlast the draws
            size = max(size, min(200 * model.n_parameters, SMALL // 2 // model.d))
        memory = Memory.standing_for(model.distribution.draw(size, rng), model.schema, total, unit)
        contest = Contest(Learner(in_family_columns(model, _transform(fit))), wait=2 * SIZES[1])
        return cls(recipe, memory, fit, contest, WARM_UP)

    @property
    def is_warming_up(self) -> bool:
        return self.restart < np.inf

    def after(self, batch: Rows, kept: float, start: FreshFit, rng: Rng) -> "Stream":
        """The stream once it has learned a batch with the user's weights, keeping this share of the past."""
        X, w = batch.weighted()
        memory = self.memory.faded(kept)
        earlier = in_new_time_units(memory.X, memory.schema, batch.schema)
        has_new_units = earlier is not memory.X
        memory = replace(memory, X=earlier, schema=batch.schema).added(X, w).completed(self.fit.model, rng)
        if has_new_units or self.seen + len(X) >= self.restart:
            return self.begun(self.recipe, memory, self.seen + len(X), start, rng)
        if self._has_unencodable_cells(batch):
            return self._begun_from_here(memory, self.seen + len(X), start, rng)
        contest = self.contest.each(lambda learner: learner.faded(kept))
        fit = _written_as(self.fit, batch.schema)
        stream = replace(self, memory=memory, fit=fit, contest=contest, seen=self.seen + len(X))
        problem, optimizer = stream._problem(rng)
        pairs = zip(problem.families, contest.champion.model.blocks, strict=True)
        if any(family == b.family and family.parameters(b.d) != b.kinds for family, b in pairs):
            return self.begun(self.recipe, memory, stream.seen, start, rng)  # the batch has changed a family's shapes
        if optimizer.offers(Optimizer.resume):
            stream = stream._resumed(problem, optimizer, rng)
        else:
            stream = stream._contested(problem, optimizer, len(X), kept < 1, rng)
        if stream._is_full:
            stream = stream._thinned(problem, optimizer, rng)
        return stream._published(problem, batch, rng)

    def _has_unencodable_cells(self, batch: Rows) -> bool:
        """Whether it holds a level, or a number, that the model's columns cannot."""
        if isinstance(self.recipe.types, Schema):
            return False
        own = _transform(self.fit)  # `fit` pools rare levels, and a stream does not
        return any(c.pools for c in own.schema) or bool(own.encoding.forward(batch.weighted()[0])[1].any())

    def _begun_from_here(self, memory: Memory, seen: int, start: FreshFit, rng: Rng) -> "Stream":
        """Under a new schema. The components keep their rows and their order, unless only a fresh fit will do."""
        model = self.fit.model

        def carried_over(recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
            shares = model.distribution.responsibilities(rows.X) + 1e-9
            recipe = recipe.with_alternative(self.fit.choice)
            parts, regularizers = (recipe.parts[0]._replace(count=model.n_components, most=0),), self.fit.regularizers
            closed = replace(recipe, parts=parts, regularizers=regularizers, max_iter=STEPS)
            fit = closed.fit(
                rows, rng, start=lambda problem, rng: model_from_shares(problem.parts, problem.rows, shares, rng)
            )
            return replace(fit, choice=self.fit.choice)

        may_carry = is_simple(model) and not _transform(self.fit).warp and len(memory.X) > FEW * model.n_components
        stream = self.begun(self.recipe, memory, seen, carried_over if may_carry else start, rng)
        return replace(stream, restart=self.restart)

    def _problem(self, rng: Rng) -> tuple[Problem, Optimizer]:
        """The problem of fitting the memory, row for row, in the families' coordinates."""
        transform = _transform(self.fit)
        rows = transform.coordinates(transform.encode(self.memory.rows), rng, row_for_row=True)
        recipe = replace(self.recipe.with_alternative(self.fit.choice), regularizers=self.fit.regularizers)
        problem = recipe.problem(rows)
        optimizer = with_search(problem, choose("optimizer", self.recipe.optimizer, problem))
        if rows.has_missing:  # the start may have had none, and nothing else that a plugin objects to can change
            enough = replace(problem, rows=transform.encode(_padded(self.memory.rows, self.recipe, rng)))
            if reasons := list(objections(enough, optimizer)):
                raise Refusal(*reasons)
        return replace(posed_for(problem, optimizer), tol=TRIAL_TOL), optimizer

    def _evidence(self, rows: Rows) -> Rows:
        """The memory's rows, each weighing only for itself: one that stands for many is still one observation."""
        return replace(rows, weights=self.memory.own * self.memory.scale).knowing(columns=rows.columns)

    def _resumed(self, problem: Problem, optimizer: Optimizer, rng: Rng) -> Self:
        """After one step of an optimizer whose state lives on."""
        rows = problem.rows
        some = thin(*self._evidence(rows).summary.weighted(), rows.columns, SIZES[0], rng.random())
        problem = replace(problem, rows=Rows(*some, rows.schema).described_as(rows))
        state = optimizer.resume(problem, replace(self.fit.state, model=self.contest.champion.model), rng)
        state = optimizer.step(problem, state, rng, 1)
        return replace(self, fit=replace(self.fit, state=state), contest=Contest(Learner(state.model)))

    def _contested(self, problem: Problem, optimizer: Optimizer, new: int, forgets: bool, rng: Rng) -> Self:
        """Judge the models on the memory's last `new` rows, let them learn, and find a challenger if one is due."""
        (X, w), scale = problem.rows.weighted(), self.memory.scale
        local = choose("optimizer", "auto", problem.closed()) if optimizer.searches else optimizer
        contest = self.contest.judged(X[-new:], w[-new:], X[:-new][-USUAL_ROWS:], forgets)
        contest = contest.each(lambda learner: learner.learned(problem, local, scale, rng))
        if contest.is_due(problem):
            champion = contest.champion
            contest = contest.opened(replace(problem, rows=self._evidence(problem.rows)), optimizer, forgets, rng)
            contest = contest.each(lambda each: each if each is champion else each.learned(problem, local, scale, rng))
        return replace(self, contest=contest)

    @property
    def _size(self) -> int:
        return self.memory.size(self.contest.champion.model.n_parameters)

    @property
    def _is_full(self) -> bool:
        return len(self.memory.X) > 2 * self._size

    def _thinned(self, problem: Problem, optimizer: Optimizer, rng: Rng) -> Self:
        """With fewer rows in memory and, where they add up, the statistics of those that went."""
        X, contest = problem.rows.X, self.contest
        memory, places = self.memory.thinned(self._size, contest.champion.model.predict(X), rng)
        if not optimizer.offers(Optimizer.resume) and adds_up(problem, optimizer):
            before, after = Rows(X, self.memory.weights), Rows(X[places], memory.weights)
            contest = contest.each(lambda learner: learner.thinned(before, after))
        return replace(self, memory=memory, contest=contest)

    def _published(self, problem: Problem, batch: Rows, rng: Rng) -> Self:
        """With the champion, normalised and in the user's columns, as its model."""
        model = in_table_columns(normalised(self.contest.champion.model, problem, rng), _transform(self.fit))
        require_support(model, batch)
        X, w = batch.weighted()
        state = replace(self.fit.state, model=model)
        return replace(
            self,
            fit=replace(self.fit, state=state, history=np.array([np.average(model.distribution.logpdf(X), weights=w)])),
        )


def _transform(fit: Fit) -> TableTransform:
    return fit.transform or TableTransform(fit.model.schema)


def _written_as(fit: Fit, schema: Schema) -> Fit:
    """With the schema's decimals and dtypes, if it differs in nothing else."""
    own = _transform(fit)
    if schema is own.schema or schema.bare() != own.schema.bare():
        return fit
    return replace(fit, transform=replace(own, schema=schema))


def _retyped(memory: Memory, recipe: Recipe) -> Memory:
    """With the types that its numbers now seem to have. A few rows cannot tell, so there they are real."""
    if recipe.supported is None or isinstance(recipe.types, Schema):
        return memory
    are_few = len(memory.X) < TELLING or not memory.rows.has_distinct(sum(part.count for part in recipe.parts))
    types = "real" if are_few and recipe.types is None and takes_every_type(recipe.families) else recipe.types
    return replace(memory, schema=reinferred(memory.schema, memory.X, memory.own, recipe.supported, types))


def _padded(rows: Rows, recipe: Recipe, rng: Rng) -> Rows:
    """The rows or, if they are too few for the components, copies that are blurred over the gaps between them."""
    wanted = sum(part.count for part in recipe.parts)
    if rows.total >= FEW * wanted and rows.has_distinct(wanted):
        return rows
    X, w = rows.sample.weighted()
    is_continuous = np.array([not (column.step or column.levels or column.atoms) for column in rows.schema])
    copies = max(FEW, -(-FEW * wanted // len(X)))
    X, w = np.repeat(X, copies, axis=0), np.repeat(w / copies, copies)
    return Rows(*Dequantisation(rows.columns.step * is_continuous, as_box(recipe.bounds, rows))(X, w, rng), rows.schema)


def must_wait(recipe: Recipe, X: Array) -> bool:
    """Whether a stream's first rows have nothing in some column, and fit in a memory until later rows do."""
    takes_holes = all(Queries(family).takes_holes for family in recipe.families)
    return takes_holes and len(X) <= 2 * SIZES[1] and bool(np.isnan(X).all(axis=0).any())

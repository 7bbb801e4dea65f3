"""A greedy search over structure: split and merge components while that pays for their parameters."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe.api import Array, Block, Family, Model, Optimizer, Problem, Rng, Rows, State, check_count
from mixframe.api.toolkit import (
    BREAKDOWNS,
    TRIAL_TOL,
    Part,
    Structure,
    best_start,
    block_from_shares,
    choose,
    criterion,
    improve,
    likelihood,
    responsibilities,
    roughly_normalised,
)
from mixframe_plugins.optimizers.moves import Patch, Posterior, divided, halves, merged, replaced
from mixframe_plugins.optimizers.search import Polish, Search, open_blocks, pruned

# Each stage is tried only once those before it change nothing, and divides rows in these ways.
STAGES = {"split": ("principal", "flat", "core"), "merge": ("flat",), "reshape": ("random",)}
MARGIN = 0.5  # nats that a move must gain, so that no move undoes another for ever
LONGEST_LEAP = 64  # components, past which a fresh start may only double their number, to save time
PATIENCE = 2  # rounds without a better model, after which a stage is passed over: the refit keeps undoing its moves


class Move(NamedTuple):
    """Replaces a group of one block's components by those of `block`, which take `shares` of its weight."""

    group: list[int]
    block: Block
    shares: Array


class SearchRecord(NamedTuple):
    """Each component has a tag that lasts until a move replaces it; `refused` holds the trials that need no repeat.

    `best` is the model with the `record` score, and `idle` the number of rounds since that rose.
    """

    best: Model
    record: float = -np.inf
    idle: int = 0
    rounds: int = 0
    tags: tuple[int, ...] = ()
    next_tag: int = 0
    refused: frozenset[tuple[object, ...]] = frozenset()

    def scored(self, model: Model, score: float, margin: float) -> Self:
        """At the beginning of a round."""
        progress = self._replace(rounds=self.rounds + 1, idle=0 if score > self.record + margin else self.idle + 1)
        return progress._replace(best=model, record=score) if score > self.record else progress

    def retagged(self, model: Model) -> Self:
        tags = tuple(range(self.next_tag, self.next_tag + model.n_components))
        return self._replace(tags=tags, next_tag=tags[-1] + 1)

    def moved(self, moves: Sequence[Move], span: slice) -> Self:
        """After these moves in the block that had this span."""
        gone = {k for move in moves for k in move.group}
        new = range(self.next_tag, self.next_tag + sum(move.block.count for move in moves))
        kept = (tag for k, tag in enumerate(self.tags[: span.stop]) if k not in gone)
        return self._replace(tags=(*kept, *new, *self.tags[span.stop :]), next_tag=new.stop)


@dataclass(frozen=True)
class SplitMerge(Search):
    """From the fewest components allowed, each round tries to split each one, then to merge and to re-split pairs.

    A trial is `trial_steps` of the local optimizer on the components concerned, over the rows that they own. Its gain
    is a lower bound on the gain in the whole likelihood, so trials on different components add up.
    """

    name = "split_merge"
    trial_steps: int = 20
    rounds: int = 60

    def __post_init__(self) -> None:
        check_count("trial_steps", self.trial_steps)
        check_count("rounds", self.rounds)

    def preference(self, problem: Problem) -> float | None:
        return 3 if problem.is_open else None

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        model = roughly_normalised(self.first_model(problem, model, rng), problem)
        return State(model, memory=SearchRecord(model).retagged(model))

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        if isinstance(state.memory, Polish):
            return self.polish_step(problem, state.memory, rng, limit)
        plain, progress = replace(self.plain(problem), tol=TRIAL_TOL), state.memory
        local = self.local_for(plain)
        model = state.model
        if local.uses_m_step(plain) or not progress.rounds:  # other optimizers are too slow to repeat
            model = improve(plain, local, model.anchored(), rng, self.trial_steps)
        posterior = pruned(problem, Posterior(model, plain.rows))
        if posterior.model is not model:
            progress = progress.retagged(posterior.model)
        score = criterion(problem, posterior.model, plain.rows)
        progress = progress.scored(posterior.model, score, MARGIN / plain.rows.total)
        has_time, refused = progress.rounds <= self.rounds, set(progress.refused)
        stages = list(STAGES)[progress.idle // PATIENCE :] if has_time else []
        for stage, b in itertools.product(stages, open_blocks(problem)):
            trials = _Trials(problem, plain, local, self.trial_steps, posterior, b, rng)
            if moves := trials.run(stage, progress.tags, refused, score):
                progress = progress.moved(moves, posterior.model.spans[b])._replace(refused=frozenset(refused))
                return State(trials.applied(moves), [score], memory=progress)
        if has_time and (wider := self._leap(problem, plain, local, posterior, progress.record, rng)):
            return State(wider, [score], memory=progress.retagged(wider))
        polish = self.polish(problem, progress.best, rng)._replace(is_cut_short=not has_time and not progress.idle)
        return State(progress.best, [progress.record], memory=polish)

    def _leap(
        self, problem: Problem, plain: Problem, local: Optimizer, posterior: Posterior, score: float, rng: Rng
    ) -> Model | None:
        """A better fresh start with several times the components: among evenly spaced clusters no one split pays."""
        if not (problem.is_open and local.uses_m_step(plain)):
            return None
        for factor in (2, 4, 8):
            pairs = zip(problem.parts, posterior.model.blocks, strict=True)
            parts = tuple(Part(part.family, min(factor * block.count, part.limit)) for part, block in pairs)
            count = sum(part.count for part in parts)
            needed = sum(part.count * (Structure(part.family).fewest_rows(plain.rows.d) + 1) for part in parts)
            if needed > plain.rows.n or (factor > 2 and count > LONGEST_LEAP):
                break
            wider = replace(plain, parts=parts, tol=1e-2)
            try:
                model = improve(wider, local, best_start(wider, rng), rng, 5)
            except BREAKDOWNS:
                continue
            model = pruned(problem, Posterior(model, plain.rows)).model
            if criterion(problem, model, plain.rows) > score + MARGIN / plain.rows.total:
                return model
        return None


@dataclass(frozen=True)
class _Trials:
    """One round's trials on block b."""

    problem: Problem
    plain: Problem
    local: Optimizer
    steps: int
    posterior: Posterior
    b: int
    rng: Rng

    @property
    def block(self) -> Block:
        return self.posterior.model.blocks[self.b]

    @functools.cached_property
    def pilot(self) -> Family | None:
        return Structure(self.block.family).pilot()

    @functools.cached_property
    def cost(self) -> float:
        """Of one more component."""
        return self.problem.complexity * (1 + Structure(self.block.family).complexity(self.block.d))

    def run(self, stage: str, tags: Sequence[int], refused: set[tuple[object, ...]], score: float) -> list[Move]:
        """The moves that pay, no two of which touch the same component."""
        part, moves, busy = self.problem.parts[self.b], list[Move](), set[int]()
        count = self.block.count
        for core in self._cores(stage):
            key = (stage, *sorted(tags[k] for k in core))
            group = core + self._neighbours(stage, core)
            if key in refused or busy.intersection(group):
                continue
            move = self._best(stage, group, count < part.limit, count > part.count)
            if move and self.problem.penalties:
                after = criterion(self.problem, self.applied([*moves, move]), self.plain.rows)
                move, score = (move, after) if after > score else (None, score)
            if move:
                moves.append(move)
                busy.update(group)
                count += move.block.count - len(group)
            else:
                refused.add(key)
        return moves

    def _neighbours(self, stage: str, core: list[int]) -> list[int]:
        """The components that are refitted together with those that a move changes."""
        if self.block.is_coupled and not self.pilot:
            return self.posterior.neighbours(self.b, core, self.block.count)
        return [] if stage == "split" else self.posterior.neighbours(self.b, core, 2)

    def _cores(self, stage: str) -> list[list[int]]:
        members = sorted(self.posterior.members(self.b), key=lambda k: -self.posterior.counts[k])
        if stage != "merge":
            return [] if self.pilot and stage == "reshape" else [[k] for k in members]
        pairs = [[k, other] for k in reversed(members) for other in self.posterior.neighbours(self.b, [k], 1)]
        # One flexible component could cover two separate groups, but would then no longer mean a group.
        return [pair for pair in pairs if not self.pilot or self.posterior.are_one_cluster(*pair)]

    def _proposals(self, stage: str, patch: Patch, may_grow: bool, may_shrink: bool) -> Iterator[Array]:
        """New shares of the patch. The first column, or for a merge the first two, is what changes."""
        shares = patch.shares
        if stage == "merge":
            shares = merged(shares)
            if may_shrink:
                yield shares
        elif not may_grow:
            return
        if (w := patch.w * shares[:, 0]).sum() > 2:
            for half in halves(patch.X, w, self.plain.rows.columns, STAGES[stage], self.rng):
                yield divided(shares, half)

    def _best(self, stage: str, group: list[int], may_grow: bool, may_shrink: bool) -> Move | None:
        """The first proposal that pays."""
        patch = self.posterior.patch(group)
        rows = Rows(patch.X, patch.w).described_as(self.plain.rows)
        weights = self.posterior.model.weights[group]
        old = self.block.take([k - self.posterior.model.spans[self.b].start for k in group])
        before = likelihood(Model((old,), weights / weights.sum(), rows.schema), rows)
        proposals = self._proposals(stage, patch, may_grow, may_shrink)
        if self.pilot:
            proposals = self._screened(
                self.pilot, rows, patch, itertools.islice(proposals, 1 if stage == "merge" else None)
            )
        for shares in proposals:
            model = self._fit(self.block.family, rows, shares, len(group) < self.block.count)
            if model and likelihood(model, rows) - before >= MARGIN + self.cost * (shares.shape[1] - len(group)):
                return Move(group, model.blocks[0], model.weights)
        return None

    def _screened(self, pilot: Family, rows: Rows, patch: Patch, proposals: Iterator[Array]) -> Iterator[Array]:
        """The proposal that the pilot likes best, as the pilot leaves it.

        The pilot is the stiffer family, and so has more to gain from a split: one that would not pay there is dropped.
        """
        tried = filter(None, (self._fit(pilot, rows, shares) for shares in proposals))
        if not (best := max(tried, key=lambda model: likelihood(model, rows), default=None)):
            return
        if best.n_components > patch.shares.shape[1]:
            unsplit = self._fit(pilot, rows, patch.shares)
            if unsplit and likelihood(best, rows) - likelihood(unsplit, rows) < MARGIN + self.cost:
                return
        yield responsibilities(best, patch.X)

    def _fit(self, family: Family, rows: Rows, shares: Array, is_part: bool = False) -> Model | None:
        """The patch's own mixture, from these shares; None if it breaks down.

        If it `is_part` of the block, what it shares with the other components is held.
        """
        X, w = rows.weighted()
        R = shares * w[:, None]
        counts = R.sum(axis=0)
        if counts.min() < 1e-3:
            return None
        tol = max(self.cost, 2) / 100 / rows.total  # give up once the steps left could not pay the cost
        problem = replace(self.plain, rows=rows, parts=(Part(family, len(counts)),), tol=tol)
        local = self.local if family is self.block.family else choose("optimizer", "auto", problem)
        try:
            block = block_from_shares(family, X, R, self.rng)
            if is_part and block.is_coupled:
                shared = {
                    name: self.block.params[name] for name, kind in block.kinds.items() if kind.shared and kind.size
                }
                block = replace(
                    block.with_params({**block.params, **shared}), held=dict.fromkeys(shared, np.array(True))
                )
            model = Model((block,), counts / counts.sum(), rows.schema)
            model = improve(
                problem, local, model if family is self.block.family else model.anchored(), self.rng, self.steps
            )
        except BREAKDOWNS:
            return None
        return replace(model, blocks=(replace(model.blocks[0], held={}),)) if block.held else model

    def applied(self, moves: Sequence[Move]) -> Model:
        model = self.posterior.model
        new = [(move.block, move.shares * model.weights[move.group].sum()) for move in moves]
        return roughly_normalised(replaced(model, self.b, [k for move in moves for k in move.group], new), self.problem)

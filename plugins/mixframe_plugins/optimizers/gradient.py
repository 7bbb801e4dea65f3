"""Gradient ascent on any family: L-BFGS, minibatch Adam, or one row at a time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixframe.api import (
    Array,
    Breakdown,
    Model,
    Optimizer,
    Problem,
    Rng,
    Rows,
    State,
    check_choice,
    check_count,
    check_number,
)
from mixframe.api.toolkit import (
    BREAKDOWNS,
    Objective,
    Refusal,
    completed,
    draw_nodes,
    perturbed,
    roughly_normalised,
    training_rows,
)


@dataclass(frozen=True)
class Schedule:
    """A method's defaults: rounds, steps in a round, and learning rate."""

    rounds: int
    steps: int
    rate: float


SCHEDULES = {"lbfgs": Schedule(30, 20, 1), "adam": Schedule(16, 25, 0.02), "online": Schedule(20, 1000, 0.005)}
MASS_ERROR = 0.07  # a round whose masses are less sure than this is hiding mass from the nodes
RESOLUTION = 5e-4  # the least gain per row that integrals on a round's nodes can show
WEIGHTS_PER_ROW = 3  # a network with more weights than this gets fewer of Adam's rounds, in proportion
SETBACK = 0.5  # a round that loses this much per row has diverged


@dataclass(frozen=True)
class Run:
    """What lasts from round to round. `model` is the one at `point`; the state holds the best one."""

    objective: Objective
    method: str
    schedule: Schedule
    rows: Rows
    held: Rows | None
    point: Array
    model: Model
    best: float
    moments: tuple[Array, Array, int]
    round: int = 0
    waited: int = 0

    def node_progress(self, within: float = 0) -> float:
        """How far along its schedule the integrator is, with this share of the round done."""
        return min((self.round + within) / min(self.objective.problem.epochs or math.inf, self.schedule.rounds), 1)


@dataclass(frozen=True)
class Gradient(Optimizer):
    """Climbs the objective in rounds, each of which the fit loop counts as one iteration, and keeps the best round.

    method: "lbfgs", "adam" or "online". "auto" takes L-BFGS unless integrals in several dimensions make noise.
    rounds, steps, rate: how many rounds, the steps in each, and the learning rate; None for the method's own.
        With no integrals to take, L-BFGS runs until it converges.
    batch: the rows in one step of Adam.
    holdout: the share of rows that judge the rounds instead of training; `patience` idle rounds end the fit.
    mixing: "softmax", or "sigmoid" for weights proportional to sigmoids, as in Trentin's equation 4.
    """

    name = "gradient"
    method: str = "auto"
    rounds: int | None = None
    steps: int | None = None
    rate: float | None = None
    batch: int = 512
    holdout: float = 0.0
    patience: int = 6
    mixing: str = "softmax"

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", *SCHEDULES))
        check_choice("mixing", self.mixing, ("softmax", "sigmoid"))
        check_number("holdout", self.holdout, 0, 0.9)
        check_count("batch", self.batch)
        check_count("patience", self.patience)
        for option in ("rounds", "steps"):
            if getattr(self, option) is not None:
                check_count(option, getattr(self, option))
        if self.rate is not None:
            check_number("rate", self.rate, 1e-300)

    def preference(self, problem: Problem) -> float:
        return 1

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        exact = not (_integrates(problem, model) or problem.perturbations)
        smooth = exact or (model.d == 1 and not problem.perturbations)
        method = self.method
        if method == "auto":
            method = "lbfgs" if smooth else "adam"
        default = SCHEDULES[method]
        rounds = self.rounds or (10**9 if exact and method == "lbfgs" else default.rounds)
        if method == "adam" and not self.rounds and not self.holdout:
            rounds = _supported(rounds, model, problem.rows.total)
        schedule = Schedule(rounds, self.steps or default.steps, self.rate or default.rate)
        rows, held = _hold_out(training_rows(problem, model, rng), self.holdout, rng)
        model = roughly_normalised(model, problem)
        objective = Objective(problem, model, rows.total, self.mixing == "sigmoid")
        point = objective.point_of(model)
        run = Run(objective, method, schedule, rows, held, point, model, -math.inf, (0 * point, 0 * point, 0))
        with np.errstate(all="ignore"):  # with no prior, a penalty may have widened an idle component past all measure
            return State(model, memory=replace(run, best=_score(run, model)))

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        run: Run = state.memory
        hides_mass = False
        try:
            with np.errstate(all="ignore"):
                moved, gain = {"lbfgs": self._lbfgs, "adam": self._adam, "online": self._online}[run.method](run, rng)
                model = roughly_normalised(_framed(run.objective.model_at(moved.point), run.model), problem)
                hides_mass = _mass_error(model) > max(MASS_ERROR, 2 * _mass_error(run.objective.model))
                score = -math.inf if hides_mass else _score(run, model)
        except BREAKDOWNS:
            if run.method == "lbfgs":
                raise
            score = -math.inf
        if run.held is not None:
            gain = math.inf  # patience decides
        elif run.method == "lbfgs" and (_integrates(problem, run.model) or problem.perturbations):
            gain = score - run.best - RESOLUTION  # the gain within a round is partly a fit to its nodes
        if score > run.best:
            state, run = replace(state, model=model), replace(moved, model=model, best=score, waited=0)
        elif score > run.best - SETBACK:
            run = replace(moved, model=model, waited=run.waited + 1)
        elif run.schedule.rate < SCHEDULES[run.method].rate / 50:
            is_sharp = hides_mass or _mass_error(state.model) > MASS_ERROR / 2  # too sharp to improve on, it will serve
            if state.model is run.objective.model and not is_sharp:
                run.objective.require_density(run.rows)
                raise Breakdown("Gradient training diverges at every learning rate. Check the family's gradient.")
            return State(state.model, [run.best], -math.inf, run)
        else:  # diverged: return to the best model, and retake the round more gently, at the usual rate or less
            gentler = replace(run.schedule, rate=min(run.schedule.rate / 4, SCHEDULES[run.method].rate))
            point = run.objective.point_of(state.model)
            run = replace(run, point=point, model=state.model, schedule=gentler, moments=(0 * point, 0 * point, 0))
            return State(state.model, [run.best], math.inf, run)
        if run.round + 1 < min(problem.epochs, run.schedule.rounds):  # the integrator's schedule has still to run
            return State(state.model, [run.best], math.inf, replace(run, round=run.round + 1))
        finished = run.round + 1 >= run.schedule.rounds or (run.held is not None and run.waited >= self.patience)
        return State(state.model, [run.best], -math.inf if finished else gain, replace(run, round=run.round + 1))

    def _lbfgs(self, run: Run, rng: Rng) -> tuple[Run, float]:
        objective, model = run.objective, run.model
        nodes = draw_nodes(model, objective.problem, rng, lbfgs_effort(model.d), run.node_progress())
        steps = math.ceil(run.schedule.steps * min(run.schedule.rate, 1))
        rows = completed(objective.problem, model, perturbed(objective.problem, model, run.rows, rng), rng)
        point, gain = objective.maximise(run.point, objective.scales(model.weights), steps, rows, nodes)
        return replace(run, point=point), gain

    def _adam(self, run: Run, rng: Rng) -> tuple[Run, float]:
        objective, schedule, point, (mean, square, done) = run.objective, run.schedule, run.point, run.moments
        scales = _even_scales(run)
        for i, batch in enumerate(_batches(run, schedule.steps, self.batch, rng)):
            progress = (run.round + i / schedule.steps) / schedule.rounds
            nodes = draw_nodes(run.model, objective.problem, rng, progress=run.node_progress(i / schedule.steps))
            gradient = scales * objective(point, batch, nodes)[1]
            mean, square, done = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2, done + 1
            direction = mean / (1 - 0.9**done) / (np.sqrt(square / (1 - 0.99**done)) + 1e-8)
            point = point + schedule.rate * _decay(progress) * scales * direction
        return replace(run, point=point, moments=(mean, square, done)), math.inf

    def _online(self, run: Run, rng: Rng) -> tuple[Run, float]:
        progress = run.round / run.schedule.rounds
        nodes = draw_nodes(run.model, run.objective.problem, rng, progress=run.node_progress())
        (batch,) = _batches(run, 1, run.schedule.steps, rng)
        rates = run.schedule.rate * _decay(progress) * _even_scales(run) ** 2
        return replace(run, point=run.objective.ascend(run.point, rates, batch.X, nodes)), math.inf


def _supported(rounds: int, model: Model, total: float) -> int:
    """Early stopping: nets with far more weights than rows learn the shape first, and then the rows themselves."""
    weights = sum(block.coordinates.n_parameters for block in model.blocks if not block.family.normalised)
    return max(math.ceil(rounds * min(1, WEIGHTS_PER_ROW * total / max(weights, 1))), 2)


def _framed(model: Model, last: Model) -> Model:
    """With the frames that the last round found."""
    pairs = zip(model.blocks, last.blocks, strict=True)
    return replace(model, blocks=tuple(replace(block, frame=old.frame) for block, old in pairs))


def _mass_error(model: Model) -> float:
    return max((float(block.mass.error.max()) for block in model.blocks if block.mass), default=0)


def _decay(progress: float) -> float:
    """Full speed for the first half, then down to nothing."""
    return min(1, 2 * (1 - progress))


def _even_scales(run: Run) -> Array:
    """Steps that move one component's log-density by about one, whatever its weight."""
    count = run.model.n_components
    return np.asarray(run.objective.scales(np.full(count, 1 / count)) / math.sqrt(count))


def _picked(run: Run, size: int, rng: Rng) -> Rows:
    """Shuffled rows that hold each in proportion to its weight, as nearly as can be."""
    X = run.rows.pick(size, rng.random())
    return perturbed(run.objective.problem, run.model, Rows(X[rng.permutation(len(X))]), rng)


def _batches(run: Run, count: int, size: int, rng: Rng) -> list[Rows]:
    rows = completed(run.objective.problem, run.model, _picked(run, count * size, rng), rng)
    return [Rows(X) for X in np.array_split(rows.X, count)]


def _integrates(problem: Problem, model: Model) -> bool:
    """Whether the objective is known only on nodes."""
    unnormalised = not all(family.normalised for family in problem.families)
    return unnormalised or any(regularizer.wants_nodes(model) for regularizer in problem.penalties)


def _hold_out(rows: Rows, share: float, rng: Rng) -> tuple[Rows, Rows | None]:
    if not share:
        return rows, None
    seed = int(rng.integers(2**63))

    def part(held: bool) -> Rows:
        def change(X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array]:
            chosen = rng.permutation(len(X)) < math.ceil(share * len(X))
            return X, (chosen == held) * (1.0 if w is None else w)

        return rows.through(change, np.random.default_rng(seed))

    if not (training := part(False)).total:
        raise Refusal(f"holdout={share} leaves none of the {rows.n} rows to train on. Lower it.")
    return training, part(True) if rows.is_small else Rows(part(True).pick(2**17))


def _score(run: Run, model: Model) -> float:
    """The held-out log-likelihood per row if there are such rows, and otherwise the objective."""
    if run.held is not None:
        return model.mean_logpdf(run.held)
    rows = run.rows
    if run.objective.problem.perturbations:  # the same noise for every round, and enough of it
        rows = _picked(run, min(max(rows.n, 8192), 2**18), np.random.default_rng(0))
    return model.mean_logpdf(rows) + run.objective.regularity(model)


def lbfgs_effort(d: int) -> int:
    """L-BFGS keeps its nodes for many steps, and would learn the gaps between a few. One column's grid has none."""
    return 1 if d == 1 else 8

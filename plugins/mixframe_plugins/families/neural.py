"""Neural components: each density is the output of a small perceptron, divided by its integral."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mixframe.api import (
    Array,
    Block,
    Columns,
    Family,
    Fixed,
    Nodes,
    Params,
    Problem,
    Real,
    Rng,
    Rows,
    check_choice,
    check_count,
    check_number,
    log_sum_exp,
)
from mixframe.api.fast import CompiledObjective, kernels, parallel_map
from mixframe.api.toolkit import proposal_nodes
from mixframe_plugins.families import bell
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.uniform import Uniform

MAX_COLUMNS = 64
START_STEPS = 20  # of EM, for the Gaussians that components start from when cells are missing
THREADED = 3e5  # weights times nodes: less work does not repay waking a thread
# The prior's precision for each learned parameter, in the order of the compiled network's point. All start at zero.
PRECISIONS = {"log_amplitude": 0.0, "shift": 1.0, "mix": 4.0, "shape": 1.0, "common": 1.0}


@dataclass(frozen=True)
class Neural(Family):
    """phi(x) = amplitude * sigmoid(net(z)) * envelope(z), where z is x in the component's own axes.

    hidden: the sizes of the net's hidden layers, of sigmoid units with a trainable amplitude for each layer.
        None is 32 units in several dimensions; in one, the bell's nine units are the hidden layer.
    start: "gaussian" fits Gaussians first, and gives each axis of z nine units that trace a bell.
        "random" has the hidden layers alone, with random weights, on the axes of a k-means cluster.
    shared: whether the components' bells are small changes to a common one.
    box: confine the density to the table's range (True) or to (low, high), with no envelope.
    rho: the strength of the penalty rho / 2 * (1 - integral of phi)^2. The density is normalised in any case.
    prior: multiplies the precision of the prior that holds the weights near their start.
    """

    name = "neural"
    normalised = False
    starts_on_holes = True
    hidden: Sequence[int] | None = None
    start: str = "gaussian"
    shared: bool = True
    box: bool | tuple[float | Sequence[float], float | Sequence[float]] = False
    rho: float = 0.0
    prior: float = 1.0
    gaussian: Gaussian | None = field(default=None, compare=False, repr=False, kw_only=True)
    corners: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("start", self.start, ("gaussian", "random"))
        check_choice("shared", self.shared, (True, False))
        check_number("rho", self.rho, 0, 20)  # beyond that, the noise in the integrals drowns the rows
        check_number("prior", self.prior)
        if self.hidden is not None:
            sizes = self.hidden if isinstance(self.hidden, Sequence) else [self.hidden]
            object.__setattr__(self, "hidden", tuple(check_count("A size in hidden", size, 1, 4096) for size in sizes))
        if self.hidden == () and self.start == "random":
            raise ValueError('start="random" needs at least one layer in hidden.')
        if not (isinstance(self.box, bool) or (isinstance(self.box, tuple | list) and len(self.box) == 2)):
            raise ValueError(f"box must be True, False or (low, high); got {self.box!r}.")

    @property
    def _per_axis(self) -> int:
        return len(bell.CENTRES) if self.start == "gaussian" else 0

    def _layers(self, d: int) -> tuple[int, ...]:
        if self.hidden is not None:
            return tuple(self.hidden)
        if d > 1:
            return (32,)
        return () if self._per_axis else (len(bell.CENTRES),)

    def parameters(self, d: int) -> dict[str, Real]:
        sizes = (d, *self._layers(d))
        size = 2 + 3 * d * self._per_axis  # the output's bias and amplitude, and the bell's units
        size += sum((inputs + 1) * units + 1 for inputs, units in itertools.pairwise(sizes))
        if len(sizes) > 1:  # the last hidden layer feeds the output, and each axis of a bell
            size += sizes[-1] * (1 + d * bool(self._per_axis))
        return {
            "log_amplitude": Real(),
            "shift": Real((d,)),
            "mix": Real((d, d)),
            "shape": Real((size,)),
            "common": Real((size,), shared=True),
            "centre": Fixed((d,)),
            "whitener": Fixed((d, d)),
            "origin": Fixed((size,)),
            "reach": Fixed((2, size), shared=True),
        } | ({"box": Fixed((2, d), shared=True)} if self.box else {})

    def prepare(self, columns: Columns) -> Self:
        return replace(self, gaussian=Gaussian().prepare(columns), corners=self._box(columns) if self.box else None)

    def objections(self, problem: Problem) -> Iterator[str]:
        if problem.rows.d > MAX_COLUMNS:
            yield f"Neural components take at most {MAX_COLUMNS} columns, past which their mass cannot be found."
        elif self.box:
            (low, high), columns = self._box(problem.rows.columns), problem.rows.columns
            if len(problem.parts) == 1 and ((columns.low < low) | (columns.high > high)).any():
                yield f"The rows run from {columns.low} to {columns.high}, outside the neural box. Widen it."

    def pilot(self) -> Family | None:
        return replace(self.gaussian or Gaussian(), prior=0.3) if self.start == "gaussian" else None

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return bool(self.box)

    def complexity(self, d: int) -> float:
        """A Gaussian's parameters, and about as many as the prior leaves free in the net."""
        return d * (d + 3) / 2 + 2 * d + sum(self._layers(d)) / 3

    def workload(self, d: int) -> float:
        return max(1, self.parameters(d)["shape"].size / (2 + d * d / 4))

    def _box(self, columns: Columns) -> Array:
        return (Uniform() if isinstance(self.box, bool) else Uniform(*self.box)).corners(columns)

    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        if not self.gaussian:
            return self.prepare(Rows(X).columns).init(X, R, rng)
        count, d = R.shape[1], X.shape[1]
        kinds = self.parameters(d)
        params: dict[str, Array] = {
            name: np.zeros(kind.shape if kind.shared else (count, *kind.shape)) for name, kind in kinds.items()
        }
        gaussians = _gaussians(X, R, self.gaussian, rng)
        params["centre"], params["whitener"] = gaussians["means"], np.linalg.inv(gaussians["factors"])
        for k, (centre, whitener) in enumerate(zip(params["centre"], params["whitener"], strict=True)):
            own = R[:, k] > 1e-3 * R[:, k].max()
            if self._per_axis and 1 < d < own.sum():
                ellipse = kernels.Ellipses(np.ones(1), centre[None], gaussians["factors"][k, None])
                rows = ellipse.conditional(X[own])[0] if np.isnan(X[own]).any() else X[own]
                whitener[:] = bell.skew_axes((rows - centre) @ whitener.T, R[own, k] / R[own, k].sum()) @ whitener
            origin, params["reach"] = bell.starting_weights(d, self._layers(d), bool(self._per_axis), self.shared, rng)
            params["origin"][k] = origin
        if self.corners is not None:
            params["box"] = self.corners
        return params | {"log_amplitude": -self._rough_log_mass(params, rng)}

    def _rough_log_mass(self, params: Params, rng: Rng) -> Array:
        logs = []
        for target in Block(self, params, *params["centre"].shape).integrals.targets:
            nodes = proposal_nodes(target, 512, rng)
            logs.append(log_sum_exp(target.log_density(nodes.points) + nodes.log_weights))
        return np.array(logs)

    def _network(self, params: Params) -> kernels.Network:
        d = params["centre"].shape[1]
        fixed = [np.ascontiguousarray(params[name]) for name in ("centre", "whitener", "origin", "reach")]
        point = np.concatenate([params[name].ravel() for name in PRECISIONS])
        return kernels.Network(
            self._per_axis, self._layers(d), fixed[0], fixed[1], fixed[2], fixed[3], params.get("box"), point
        )

    def log_density(self, params: Params, X: Array) -> Array:
        return self._network(params).log_density(X)

    def support(self, params: Params) -> Array | None:
        return np.broadcast_to(params["box"], (len(params["centre"]), *params["box"].shape)) if self.box else None

    def frame(self, params: Params) -> tuple[Array, Array]:
        scales = np.linalg.inv(params["whitener"] + params["mix"] @ params["whitener"])
        return params["centre"] + (scales @ params["shift"][..., None])[..., 0], scales

    def pullback(self, params: Params, X: Array, R: Array) -> Params:
        flat = self._network(params).pullback(X, R)
        parts = np.split(flat, np.cumsum([params[name].size for name in PRECISIONS])[:-1])
        return {name: part.reshape(params[name].shape) for name, part in zip(PRECISIONS, parts, strict=True)}

    def log_prior(self, params: Params) -> tuple[float, Params]:
        gradient = {name: -self.prior * precision * params[name] for name, precision in PRECISIONS.items()}
        return sum(float(np.vdot(by, params[name])) for name, by in gradient.items()) / 2, gradient

    def mass_penalty(self, log_mass: Array) -> tuple[float, Array]:
        mass = np.exp(log_mass if self.rho else 0 * log_mass)
        return self.rho / 2 * float((1 - mass) @ (1 - mass)), self.rho * (mass - 1) * mass

    def curvature(self, params: Params, counts: Array) -> Params:
        per_row = 0.05 * params["reach"].max(axis=1, keepdims=True).clip(0, 2) ** 2 + 0 * params["reach"]
        return {
            "log_amplitude": counts,
            "shift": counts[:, None] + 0 * params["shift"],
            "mix": 2 * counts[:, None, None] + 0 * params["mix"],
            "shape": 1 + counts[:, None] * per_row[1],
            "common": 1 + counts.sum() * per_row[0],
        }

    def compiled_density(self, params: Params, k: int) -> kernels.Density:
        return kernels.NetworkDensity(self._network(params), k)

    def compiled_objective(self, params: Params, total: float, logistic: bool) -> CompiledObjective:
        precision = np.repeat(list(PRECISIONS.values()), [params[name].size for name in PRECISIONS])
        network = self._network(params)
        kernel = kernels.NetworkObjective(network, precision * (self.prior / total), self.rho, logistic)
        return _Objective(kernel, round(network.count * self.workload(network.d)), network.theta_size)


def _gaussians(X: Array, R: Array, family: Gaussian, rng: Rng) -> Params:
    """One for each component. With missing cells, one step of EM would leave their correlations too weak."""
    params = family.init(X, R, rng)
    for _ in range(START_STEPS * bool(np.isnan(X).any())):
        params = family.anchored(params, R.sum(axis=0) / R.sum()).refit(params, X, R)
    return params


@dataclass(frozen=True)
class _Objective:
    """Shares the compiled objective's work among the threads."""

    kernel: kernels.NetworkObjective
    workload: int
    theta_size: int

    def __call__(self, point: Array, rows: Rows, nodes: Sequence[Nodes]) -> tuple[float, Array]:
        self.kernel.move_to(point)
        if self.theta_size * len(nodes) * len(nodes[0].points) > THREADED:
            parallel_map(lambda k: self.kernel.integrate(k, nodes[k].points, nodes[k].log_weights), range(len(nodes)))
        else:
            for k, own in enumerate(nodes):
                self.kernel.integrate(k, own.points, own.log_weights)
        return self.kernel.conclude(rows.sum(self.kernel.gather, self.workload), rows.total)

    def ascend(self, point: Array, rates: Array, X: Array, nodes: Sequence[Nodes]) -> Array:
        self.kernel.move_to(point)
        points, log_weights = np.concatenate([n.points for n in nodes]), np.concatenate([n.log_weights for n in nodes])
        edges = np.cumsum([0, *(len(n.points) for n in nodes)])
        for first in range(0, len(X), 64):  # short stretches, between which Ctrl-C is seen
            point = self.kernel.ascend(rates, X[first : first + 64], points, log_weights, edges)
        return point

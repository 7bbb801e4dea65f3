"""A family together with the stacked parameters of its components."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.contracts.family import Family, Kernel, Laws
from mixframe.contracts.integrator import Integrator, Target
from mixframe.contracts.parameters import Real
from mixframe.contracts.registry import choose
from mixframe.data.table import column_indices
from mixframe.data.types import Array, Labels, Mask, Params, Rng
from mixframe.data.workers import parallel_map, seeded_map
from mixframe.integration import chains, estimate
from mixframe.integration.proposal import proposal_nodes
from mixframe.model import numerical
from mixframe.model.kernels import PlainKernel
from mixframe.model.warp import Warp


def frozen(values: ArrayLike) -> Array:
    """A read-only copy."""
    array = np.array(values, dtype=float, order="C")
    array.flags.writeable = False
    return array


class FrozenParams(Mapping[str, Array]):
    """Parameters that nobody can change."""

    def __init__(self, params: Mapping[str, ArrayLike]) -> None:
        self._values = {name: frozen(value) for name, value in params.items()}

    def __getitem__(self, name: str) -> Array:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[type[Self], tuple[Params]]:
        return type(self), (self._values,)


class Mass(NamedTuple):
    """The log of each component's integral before it is normalised, and the standard error of that.

    `reports` holds what the integrator said of each, such as its effective sample size. A file does not keep those.
    """

    log: Array
    error: Array
    reports: tuple[Mapping[str, float], ...] = ()


class Frame(NamedTuple):
    """Roughly where each component's mass lies: centres (K, d), scale matrices (K, d, d) and skews (K, d)."""

    centres: Array
    scales: Array
    skews: Array


@dataclass(frozen=True, eq=False)
class Block:
    """`count` components of one family in d dimensions.

    If the family is not normalised, `mass` holds the constants; left out, they are found when first needed.
    `frame` remembers where the components were last found, if numerical work needs that.
    `held` marks, for some parameters, the components whose value no fit may change.
    The methods work in the family's d coordinates. The user's columns are the `kept` ones, before the `warp`.
    """

    family: Family
    params: Params
    count: int
    d: int
    mass: Mass | None = None
    frame: Frame | None = None
    held: Mapping[str, Mask] | None = None
    kept: tuple[int, ...] | None = None
    warp: Warp | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.params, FrozenParams):
            object.__setattr__(self, "params", FrozenParams(self.params))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def width(self) -> int:
        """The number of the user's columns."""
        return self.d if self.kept is None else len(self.kept)

    @property
    def is_plain(self) -> bool:
        """Whether the family's coordinates are the user's columns."""
        return self.kept is None and self.warp is None

    @functools.cached_property
    def kinds(self) -> Mapping[str, Real]:
        return self.family.parameters(self.d)

    @property
    def is_coupled(self) -> bool:
        """Whether the components share something that they learn."""
        return any(kind.shared and kind.size for kind in self.kinds.values())

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, without the weights."""
        held = sum(self.kinds[name].size * int(mask.sum()) for name, mask in (self.held or {}).items())
        return sum(kind.size * (1 if kind.shared else self.count) for kind in self.kinds.values()) - held

    @property
    def n_free(self) -> int:
        """The length of `flatten`."""
        return sum(self.params[name].size for name, kind in self.kinds.items() if kind.size)

    def _shape(self, kind: Real) -> tuple[int, ...]:
        return kind.shape if kind.shared else (self.count, *kind.shape)

    def matching_shapes(self) -> int:
        """How many parameters have the shape that the family declares for one component."""
        shapes = [(self.params[name].shape, kind) for name, kind in self.kinds.items() if name in self.params]
        return sum(shape[not kind.shared :] == kind.shape for shape, kind in shapes)

    def checked(self) -> Self:
        """The block itself, if its parameters are as its family declares them."""
        label = self.family.label
        if set(self.params) != set(self.kinds):
            raise ValueError(f"The {label} family has the parameters {list(self.kinds)}; got {list(self.params)}.")
        for name, kind in self.kinds.items():
            value, shape = self.params[name], self._shape(kind)
            if value.shape != shape:
                raise ValueError(f"The {label} family's {name} must have shape {shape}; got {value.shape}.")
            if fault := kind.fault(value):
                raise ValueError(f"The {label} family's {name} must be {fault}.")
        stored: list[tuple[Array, tuple[int, ...]]] = [(self.mass.log, ())] if self.mass else []
        stored += zip(self.frame, [(self.d,), (self.d, self.d), (self.d,)], strict=True) if self.frame else []
        if not all(value.shape == (self.count, *shape) and np.isfinite(value).all() for value, shape in stored):
            raise ValueError(f"The {label} block's masses and frames must be finite, with one for each component.")
        if any(
            mask.shape != self._shape(self.kinds[name])[: not self.kinds[name].shared]
            for name, mask in (self.held or {}).items()
        ):
            raise ValueError(f"The {label} block must say of each component whether it is held.")
        if self.kept is not None:
            column_indices("The block", self.kept, self.d, None)
        if self.warp:
            self.warp.checked(self.width)
        self.family.check(self.params)
        return self

    def with_params(self, params: Params) -> Self:
        """With new parameters, but for those that are held."""
        if self.held:
            params = dict(params) | {
                name: np.where(self._mask(name), self.params[name], params[name]) for name in self.held
            }
        return replace(self, params=params, mass=None)

    def _mask(self, name: str) -> Mask:
        mask, value = (self.held or {}).get(name, np.False_), self.params[name]
        return np.broadcast_to(np.reshape(mask, mask.shape + (1,) * (value.ndim - mask.ndim)), value.shape)

    @property
    def movable(self) -> Array:
        """One for each coordinate of `flatten` that is not held, and zero for the others."""
        return self.concatenate({name: 1.0 - self._mask(name) for name in self.kinds})

    def take(self, indices: Labels | list[int]) -> Self:
        """Some of the components."""
        params = {name: value if self.kinds[name].shared else value[indices] for name, value in self.params.items()}
        mass = self.mass and Mass(self.mass.log[indices], self.mass.error[indices])
        frame = self.frame and Frame(*(values[indices] for values in self.frame))
        return replace(self, params=params, count=len(indices), mass=mass, frame=frame, held=None)

    def join(self, other: "Block") -> Self:
        """These components and the other's. Shared parameters stay this block's."""
        params = {
            name: value if self.kinds[name].shared else np.concatenate([value, other.params[name]])
            for name, value in self.params.items()
        }
        pairs = zip(self.whereabouts, other.whereabouts, strict=True) if self.frame or other.frame else ()
        frame = [np.concatenate(pair) for pair in pairs]
        count = self.count + other.count
        return replace(self, params=params, count=count, mass=None, frame=Frame(*frame) if frame else None, held=None)

    def concatenate(self, values: Params) -> Array:
        """Values shaped as the parameters that can be learned, as one vector."""
        return np.concatenate([np.empty(0), *(values[name].ravel() for name, kind in self.kinds.items() if kind.size)])

    def flatten(self) -> Array:
        """The free coordinates of all that can be learned."""
        return self.concatenate({name: kind.free(self.params[name]) for name, kind in self.kinds.items()})

    def pull(self, gradient: Params) -> Array:
        """A gradient in the parameters, as one in the free coordinates."""
        return self.concatenate({name: self.kinds[name].pull(self.params[name], by) for name, by in gradient.items()})

    def unflatten(self, free: Array) -> Self:
        """The inverse of `flatten`."""
        params, at = dict(self.params), 0
        for name, kind in self.kinds.items():
            if kind.size:
                old = params[name]
                params[name], at = kind.constrain(free[at : at + old.size].reshape(old.shape)), at + old.size
        return self.with_params(params)

    def raw_log_density(self, X: Array) -> Array:
        """The family's log-density, (n, count), which may not be normalised."""
        values = np.asarray(self.family.log_density(self.params, X), dtype=float)
        if values.shape != (len(X), self.count) or not (values < np.inf).all():
            raise ValueError(
                f"The {self.family.label} family's log_density must give shape {(len(X), self.count)}, "
                f"with no NaN or +inf; got shape {values.shape}, with {np.sum(~(values < np.inf))} of those."
            )
        return values

    def log_density(self, X: Array) -> Array:
        """Each component's log-density at each row, or of the cells that the row has, (n, count)."""
        if not self.family.offers(Family.conditional) and np.isnan(X).any():
            return numerical.log_marginal(self, X)
        values = self.raw_log_density(X)
        return values if self.family.normalised else values - self.log_mass

    def kernel(self, weights: Array, holes: bool = False) -> Kernel:
        """The fastest way that the family has to score rows, which may have `holes`."""
        family = self.family
        if family.normalised and family.offers(Family.kernel) and (not holes or family.offers(Family.conditional)):
            return family.kernel(self.params, weights)
        return PlainKernel(self.log_density, weights)

    def conditional(self, X: Array, labels: Labels, wanted: Mask) -> Laws:
        """As `Family.conditional`."""
        if self.family.offers(Family.conditional):
            return self.family.conditional(self.params, X, labels, wanted)
        return numerical.conditional(self, X, labels, wanted)

    def marginal(self, columns: Labels) -> "Block":
        """Over some of the user's columns."""
        warp = self.warp and self.warp.take(columns)
        inner = columns if self.kept is None else np.array(self.kept)[columns]
        if self.family.normalised and self.family.offers(Family.marginal):
            return Block(*self.family.marginal(self.params, inner), self.count, len(inner), warp=warp)
        numerical.check_hidden(self.family, self.d - len(inner))
        kept = tuple(inner.tolist())
        return replace(self, kept=None if kept == tuple(range(self.d)) else kept, warp=warp)

    def component(self, k: int) -> Callable[[Array], Array]:
        """Component k's raw log-density."""
        one = self.take([k])

        def log_density(X: Array) -> Array:
            with np.errstate(over="ignore", divide="ignore"):  # nodes reach far into the tails
                return one.raw_log_density(X)[:, 0]

        return log_density

    @property
    def whereabouts(self) -> Frame:
        """The best that is known of where the components lie."""
        if self.frame:
            return self.frame
        centres, scales = np.zeros((self.count, self.d)), np.tile(np.eye(self.d), (self.count, 1, 1))
        if self.family.offers(Family.frame):
            return Frame(*self.family.frame(self.params), centres)
        if self.family.offers(Family.moments):
            return Frame(self.moments[0], np.linalg.cholesky(self.moments[1]), centres)
        return Frame(centres, scales, centres)

    @functools.cached_property
    def targets(self) -> list[Target]:
        """The components, as things to integrate or draw from."""
        family, params, (centres, scales, skews) = self.family, self.params, self.whereabouts
        boxes, compiled = family.support(params), family.offers(Family.compiled_density)
        return [
            Target(
                self.component(k),
                centres[k],
                scales[k],
                None if boxes is None else boxes[k],
                functools.partial(family.compiled_density, params, k) if compiled else None,
                skews[k] if skews[k].any() else None,
            )
            for k in range(self.count)
        ]

    @functools.cached_property
    def focused(self) -> list[Target]:
        """The same, with the frames that their mass really has."""
        return parallel_map(lambda target: estimate.focus(target, np.random.default_rng(0)), self.targets)

    @property
    def needs_frame(self) -> bool:
        return not (self.family.offers(Family.frame) or self.family.offers(Family.moments))

    def refocused(self) -> Self:
        """With its remembered frame brought up to date."""
        if self.d == 1 and not self.needs_frame:  # in one dimension a rough frame serves
            return self
        found = [(t.centre, t.scale, np.zeros(self.d) if t.skew is None else t.skew) for t in self.focused]
        return replace(self, frame=Frame(*map(frozen, zip(*found, strict=True))))

    def integrated(self, integrator: Integrator, rng: Rng) -> Self:
        """With its normalising constants, or an error if one of them cannot be found to 1%."""
        integrals = seeded_map(lambda target, rng: estimate.integrate(target, integrator, rng), self.targets, rng)
        for k, integral in enumerate(integrals):
            if not integral.error <= (4e-4 if self.d == 1 else 5e-3):
                raise ValueError(
                    f"The mass of {self.family.label} component {k} could not be found to 1% (0.1% in one column) by "
                    f"the {integrator.label} integrator: its standard error is {integral.error:.2%}. Use another "
                    "integrator, more nodes, fewer columns or a simpler component."
                )
        logs, errors, reports = zip(*((i.log_value, i.error, i.diagnostics) for i in integrals), strict=True)
        return replace(self, mass=Mass(frozen(logs), frozen(errors), reports))

    @functools.cached_property
    def log_mass(self) -> Array:
        """The log of each component's integral before it is normalised."""
        if self.family.normalised:
            return np.zeros(self.count)
        if self.mass is None:
            return self.integrated(choose("integrator", "auto", self.d), np.random.default_rng(0)).log_mass
        return self.mass.log

    def sample(self, labels: Labels, rng: Rng) -> Array:
        """One draw from each of the labelled components; by Metropolis-Hastings if the family has no sampler."""
        if self.family.offers(Family.sample):
            return self.family.sample(self.params, labels, rng)
        X = np.empty((len(labels), self.d))
        for k in np.unique(labels):
            X[labels == k] = chains.draw(self.focused[k], int((labels == k).sum()), rng)
        return X

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """The components' means and covariances; by importance sampling if the family has no formula."""
        if self.family.offers(Family.moments):
            means, covariances = self.family.moments(self.params)
            return frozen(means), frozen(covariances)

        def of(target: Target) -> tuple[Array, Array]:
            nodes = proposal_nodes(target, 2**16, np.random.default_rng(0))
            return estimate.moments(nodes.points, estimate.shares(estimate.log_terms(target, nodes)))

        pairs = parallel_map(of, self.focused)
        return frozen([mean for mean, _ in pairs]), frozen([covariance for _, covariance in pairs])

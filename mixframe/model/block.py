"""A family together with the stacked parameters of its components."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.contracts.family import Family, Kernel
from mixframe.contracts.parameters import Real
from mixframe.data.types import Array, Labels, Params, Rng
from mixframe.model.kernels import PlainKernel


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


@dataclass(frozen=True, eq=False)
class Block:
    """`count` components of one family in d dimensions."""

    family: Family
    params: Params
    count: int
    d: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "params", FrozenParams(self.params))

    @functools.cached_property
    def kinds(self) -> Mapping[str, Real]:
        return self.family.parameters(self.d)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, without the weights."""
        return sum(kind.size * (1 if kind.shared else self.count) for kind in self.kinds.values())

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
        self.family.check(self.params)
        return self

    def with_params(self, params: Params) -> Self:
        return replace(self, params=params)

    def take(self, indices: Labels | list[int]) -> Self:
        """Some of the components."""
        params = {name: value if self.kinds[name].shared else value[indices] for name, value in self.params.items()}
        return replace(self, params=params, count=len(indices))

    def flatten(self) -> Array:
        """The free coordinates of all that can be learned, as one vector."""
        parts = [kind.free(self.params[name]).ravel() for name, kind in self.kinds.items() if kind.size]
        return np.concatenate([np.empty(0), *parts])

    def unflatten(self, free: Array) -> Self:
        """The inverse of `flatten`."""
        params, at = dict(self.params), 0
        for name, kind in self.kinds.items():
            if kind.size:
                old = params[name]
                params[name], at = kind.constrain(free[at : at + old.size].reshape(old.shape)), at + old.size
        return self.with_params(params)

    def log_density(self, X: Array) -> Array:
        """Each component's log-density at each row, (n, count)."""
        values = np.asarray(self.family.log_density(self.params, X), dtype=float)
        if values.shape != (len(X), self.count) or not (values < np.inf).all():
            raise ValueError(
                f"The {self.family.label} family's log_density must give shape {(len(X), self.count)}, "
                f"with no NaN or +inf; got shape {values.shape}, with {np.sum(~(values < np.inf))} of those."
            )
        return values

    def kernel(self, weights: Array) -> Kernel:
        """The fastest way that the family has to score rows."""
        if self.family.offers(Family.kernel):
            return self.family.kernel(self.params, weights)
        return PlainKernel(self.log_density, weights)

    def sample(self, labels: Labels, rng: Rng) -> Array:
        """One draw from each of the labelled components."""
        if not self.family.offers(Family.sample):
            raise ValueError(f"The {self.family.label} family cannot draw. Give it a `sample` method.")
        return self.family.sample(self.params, labels, rng)

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """The components' means and covariances; from draws if the family has no formula."""
        if self.family.offers(Family.moments):
            return self.family.moments(self.params)
        rng = np.random.default_rng(0)
        draws = [self.sample(np.full(100_000, k), rng) for k in range(self.count)]
        return np.array([X.mean(axis=0) for X in draws]), np.array([np.atleast_2d(np.cov(X.T)) for X in draws])

"""A family together with the stacked parameters of its components."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.types import Array, Labels, Params
from mixframe.errors import Breakdown
from mixframe.family.contract import Family
from mixframe.family.parameters import Real
from mixframe.family.queries import Values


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
class Components:
    """`count` components of one family in d dimensions."""

    family: Family
    params: Params
    count: int
    d: int

    def __post_init__(self) -> None:
        if not isinstance(self.params, FrozenParams):
            object.__setattr__(self, "params", FrozenParams(self.params))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @functools.cached_property
    def kinds(self) -> Mapping[str, Real]:
        return self.family.parameters(self.d)

    @property
    def is_coupled(self) -> bool:
        """Whether the components share something that they learn."""
        return any(kind.shared and kind.size for kind in self.kinds.values())

    def checked(self) -> Self:
        """Itself, if its parameters are as its family declares them."""
        label = self.family.label
        if set(self.params) != set(self.kinds):
            raise ValueError(f"The {label} family has the parameters {list(self.kinds)}; got {list(self.params)}.")
        for name, kind in self.kinds.items():
            value, shape = self.params[name], kind.stacked(self.count)
            if value.shape != shape:
                raise ValueError(f"The {label} family's {name} must have shape {shape}; got {value.shape}.")
            if fault := kind.fault(value):
                raise Breakdown(f"The {label} family's {name} must be {fault}.")
        try:
            Values(self.family).check(self.params)
        except ValueError as error:  # which is how a family says that they break a rule of its own
            raise Breakdown(*error.args) from error
        return self

    def select(self, indices: Labels | list[int]) -> Params:
        """The parameters of some of the components."""
        return {name: value if self.kinds[name].shared else value[indices] for name, value in self.params.items()}

    def raw_log_density(self, X: Array) -> Array:
        """The family's log-density, (n, count), which may not be normalised."""
        values = np.asarray(self.family.log_density(self.params, X), dtype=float)
        if values.shape != (shape := (len(X), self.count)):
            raise ValueError(
                f"The {self.family.label} family's log_density must give shape {shape}; got {values.shape}."
            )
        if count := np.count_nonzero(~(values < np.inf)):
            raise Breakdown(f"The {self.family.label} family's log_density must give no NaN or +inf; got {count}.")
        return values

    def component(self, k: int) -> Callable[[Array], Array]:
        """Component k's raw log-density."""
        one = Components(self.family, self.select([k]), 1, self.d)

        def log_density(X: Array) -> Array:
            with np.errstate(over="ignore", divide="ignore"):  # nodes reach far into the tails
                return one.raw_log_density(X)[:, 0]

        return log_density

"""Components' parameters as one vector of free coordinates, which is what optimizers move."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Params
from mixframe.family.components import Components
from mixframe.family.parameters import Real


class Coordinates(NamedTuple):
    """`held` marks, for some parameters, the components whose value no fit may change."""

    components: Components
    held: Mapping[str, Mask]

    @property
    def _learned(self) -> dict[str, Real]:
        return {name: kind for name, kind in self.components.kinds.items() if kind.size}

    @property
    def size(self) -> int:
        return sum(self.components.params[name].size for name in self._learned)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom."""
        counts = {name: 1 if kind.shared else self.components.count for name, kind in self._learned.items()}
        return sum(
            kind.size * int(counts[name] - np.sum(self.held.get(name, 0))) for name, kind in self._learned.items()
        )

    def mask(self, name: str) -> Mask:
        """Which entries of a parameter are held."""
        mask, value = self.held.get(name, np.False_), self.components.params[name]
        return np.broadcast_to(np.reshape(mask, mask.shape + (1,) * (value.ndim - mask.ndim)), value.shape)

    def concatenate(self, values: Params) -> Array:
        """Values shaped as the parameters, as one vector."""
        return np.concatenate([np.empty(0), *(values[name].ravel() for name in self._learned)])

    @property
    def movable(self) -> Array:
        """One for each coordinate that is not held, and zero for the others."""
        return self.concatenate({name: 1.0 - self.mask(name) for name in self._learned})

    @property
    def point(self) -> Array:
        return self.concatenate({name: kind.free(self.components.params[name]) for name, kind in self._learned.items()})

    def pull(self, gradient: Params) -> Array:
        """A gradient in the parameters, as one in the coordinates."""
        params = self.components.params
        return self.concatenate({name: kind.pull(params[name], gradient[name]) for name, kind in self._learned.items()})

    def params_at(self, point: Array) -> Params:
        params, at = dict(self.components.params), 0
        for name, kind in self._learned.items():
            old = params[name]
            params[name], at = kind.constrain(point[at : at + old.size].reshape(old.shape)), at + old.size
        return params

    def groups(self) -> Iterator[Labels]:
        """Coordinates that can be nudged together: the same one of every component, or a shared one alone."""
        at = 0
        for name, kind in self._learned.items():
            size = self.components.params[name].size
            yield from np.arange(at, at + size).reshape(1 if kind.shared else self.components.count, -1).T
            at += size

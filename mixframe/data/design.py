"""What a study knows of its rows besides their cells: which belong together, their covariates and their labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixframe.common.types import Array, Labels


@dataclass(frozen=True, eq=False)
class Design:
    """A unit is what belongs to one class: a group of consecutive rows, or else one row.

    terms: the covariates in standard units, (units, terms).
    labels: each unit's place among the `n_labels` names, or -1 if it is not known.
    sizes: the rows in each unit, if there are groups. `repeats` then says how often each row counts in its own.
    weights: of the units. With `is_sampled` each is one observation, however heavy, as in a survey.
    has_prior: whether the slopes on the terms have one.
    places: where each row is in the user's table.
    """

    terms: Array
    labels: Array | None = None
    n_labels: int = 0
    sizes: Labels | None = None
    repeats: Array | None = None
    weights: Array | None = None
    is_sampled: bool = False
    has_prior: bool = True
    places: Labels | None = None

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def unit_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def total(self) -> float:
        """The number of observations, as BIC counts them."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def row_weights(self) -> Array | None:
        if self.weights is None:
            return self.repeats
        return np.asarray(self.by_row(self.weights) * (1 if self.repeats is None else self.repeats))

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each unit's values, for each of its rows."""
        return values if self.sizes is None else np.repeat(values, self.sizes, axis=0)

    def counted(self, values: Array) -> Array:
        """The rows' values, (n, m), times their repeats."""
        return values if self.repeats is None else values * self.repeats[:, None]

    def by_unit(self, values: Array) -> Array:
        """The sum of the values, (n, m), over each unit's rows."""
        if self.sizes is None or not len(values):
            return values
        return np.add.reduceat(self.counted(values), np.cumsum(self.sizes) - self.sizes, axis=0)

    def take(self, units: Labels | slice) -> tuple[Self, Labels | slice]:
        """Some of the units, in rising order, and where their rows are."""
        rows = units
        if self.sizes is not None and isinstance(units, slice):
            rows = slice(int(self.sizes[: units.start].sum()), int(self.sizes[: units.stop].sum()))
        elif self.sizes is not None:
            rows = np.flatnonzero(self.by_row(np.isin(np.arange(len(self)), units)))  # type: ignore[arg-type]
        fields = dict.fromkeys(("terms", "labels", "sizes", "weights"), units) | {"repeats": rows, "places": rows}
        taken = {name: value[at] for name, at in fields.items() if (value := getattr(self, name)) is not None}
        return replace(self, **taken), rows

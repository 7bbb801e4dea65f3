"""A batch of conditional densities."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.arguments import as_rng, check_count
from mixframe.common.checks import as_numbers, column_label
from mixframe.common.types import Array, Labels, Mask, Names, Seed
from mixframe.io.levels import check_levels
from mixframe.io.reading import read_cells
from mixframe.io.writing import column_values, rounded_cells, write_objects
from mixframe.schema.schema import Schema
from mixframe.transforms.typed import FAINT, TypedMixture


@dataclass(frozen=True, eq=False, repr=False)
class Conditional:
    """m densities of the r columns that were not given, one for each row of given values. `Model.condition` makes it.

    An argument Y has one row for each density. One row serves all of them, and one density takes any number of rows.
    """

    model: TypedMixture
    given: Array  # (m, d), with NaN in the other columns
    others: Labels

    def __post_init__(self) -> None:
        if (outside := np.flatnonzero(self._log_given == -np.inf)).size:
            raise ValueError(f"Row {outside[0]} of the given values has no density: it is outside the model's support.")

    @classmethod
    def _on(cls, model: TypedMixture, columns: Any, values: Any) -> Self:
        """From the arguments of `Model.condition`."""
        indices = model.schema.places("columns", columns)
        if not 0 < len(indices) < model.d:
            raise ValueError(f"columns must name some of the model's {model.d} columns, but not all; got {columns!r}.")
        check_levels(own := model.schema.take(indices), values, known := read_cells(own, values, "values"))
        given = np.full((len(known), model.d), np.nan)
        given[:, indices] = known
        return cls(model, given, np.array(sorted({*range(model.d)} - {*indices})))

    @classmethod
    def _alone(cls, model: TypedMixture, method: str) -> Self:
        """The only column of a model, given nothing. A refusal names the `method` that wanted it."""
        if model.d > 1:
            raise ValueError(f"{method} needs a model of one column, and this has {model.d}. Take a `marginal` first.")
        return cls(model, np.full((1, 1), np.nan), np.zeros(1, np.intp))

    @functools.cached_property
    def _log_given(self) -> Array:
        return self.model.logpdf(self.given)

    @property
    def columns(self) -> Names:
        """The names of the r columns."""
        return self._own.names

    @functools.cached_property
    def _own(self) -> Schema:
        """The schema of the r columns."""
        return self.model.schema if len(self.others) == len(self.model.schema) else self.model.schema.take(self.others)

    def _values(self, cells: Array) -> Any:
        """Cells of shape (..., r) in their own types: floats if all are numbers, and objects if they differ."""
        if self._own.are_quantities:
            return cells
        if len(self._own) == 1 and not self._own[0].zone:
            return column_values(self._own[0], cells.ravel()).reshape(cells.shape)
        return write_objects(self._own, cells)

    def _check_order(self, method: str) -> None:
        schema = self.model.schema
        for j in self.others:
            if not (schema.columns[j].is_number or schema.columns[j].ordered):
                raise ValueError(
                    f"{method} needs an order, and the levels of {column_label(j, schema.names)} have none. Ask "
                    "for their probabilities, leave the column out by a marginal, or make it an ordered categorical."
                )

    def __len__(self) -> int:
        return len(self.given)

    def __repr__(self) -> str:
        return f"<Conditional: {len(self)} densities of {list(self.columns or self.others.tolist())}>"

    def _wanted(self, count: int) -> Mask:
        wanted = np.zeros((count, self.model.d), bool)
        wanted[:, self.others] = True
        return wanted

    def _paired(self, Y: Array) -> tuple[Array, Array]:
        """As many given rows as rows of Y."""
        if len(Y) != len(self) and 1 not in (len(Y), len(self)):
            raise ValueError(f"Y must have one row for each of the {len(self)} densities, or one in all; got {len(Y)}.")
        count = len(Y) if len(self) == 1 else len(self)
        return np.broadcast_to(self.given, (count, self.model.d)).copy(), np.broadcast_to(Y, (count, Y.shape[1]))

    def logpdf(self, Y: Any) -> Array:
        """The log-density of each row of Y, (m,)."""
        X, values = self._paired(read_cells(self._own, Y, "Y"))
        X[:, self.others] = values
        return np.asarray(self.model.logpdf(X) - self._log_given)

    def pdf(self, Y: Any) -> Array:
        return np.exp(self.logpdf(Y))

    def probabilities(self, column: int | str | None = None) -> Array:
        """Those of a category's `levels`, (m, levels). Name it, unless it is the only column."""
        schema = self.model.schema
        places = self.others.tolist() if column is None else schema.places("column", column)
        if len(places) != 1 or places[0] not in self.others or not schema[places[0]].levels:
            categories = [schema[j].name or j for j in self.others.tolist() if schema[j].levels]
            raise ValueError(f"column must be one category that was not given, of {categories}; got {column!r}.")
        return self.model.probabilities(self.given, places[0])

    def mean(self) -> Array:
        """(m, r), with NaN for text, and where the tails are too heavy for a mean."""
        if (filled := self.model.compiled_means(self.given)) is not None:
            return filled[:, self.others]
        wanted = self._wanted(len(self)) & [column.is_number for column in self.model.schema]
        return self.model.answer(self.given, wanted, lambda distributions, _: distributions.mean(), FAINT)[
            :, self.others
        ]

    def cdf(self, Y: Any) -> Array:
        """For each column on its own, the probability of a value up to Y's, (m, r)."""
        self._check_order("cdf")
        X, values = self._paired(read_cells(self._own, Y, "Y", infinite=True))
        known = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        answer = self.model.answer(
            X, self._wanted(len(X)), lambda distributions, rows: distributions.cdf(known[rows].ravel())
        )
        return np.where(np.isfinite(values), answer[:, self.others], np.clip(values, 0, 1))

    def ppf(self, q: ArrayLike) -> Any:
        """Each column's quantile: (m, r) for one level, and (len(q), m, r) for several."""
        self._check_order("ppf")
        levels = as_numbers("q", q)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be from 0 to 1; got {levels[~((levels >= 0) & (levels <= 1))].flat[0]}.")
        X, inner = np.tile(self.given, (levels.size, 1)), np.where((levels > 0) & (levels < 1), levels, 0.5).ravel()
        each = np.repeat(inner, len(self))
        answer = self.model.answer(
            X,
            self._wanted(len(X)),
            lambda distributions, rows: distributions.ppf(
                np.repeat(each[rows], len(self.others)) if levels.ndim else float(inner[0])
            ),
        )
        answer = answer[:, self.others].reshape(*levels.shape, len(self), len(self.others))
        low, high = self.model.support()[:, self.others]
        ends = levels[..., None, None]
        return self._values(np.where(ends == 0, low, np.where(ends == 1, high, answer)))

    def sample(self, n: int | None = None, rng: Seed = None) -> Any:
        """One draw from each density, (m, r); or n of them, (n, m, r)."""
        shape = () if n is None else (check_count("n", n, 0),)
        X = self.model.complete(np.tile(self.given, (1 if n is None else n, 1)), as_rng(rng))
        return self._values(rounded_cells(self._own, X[:, self.others].reshape(*shape, len(self), len(self.others))))

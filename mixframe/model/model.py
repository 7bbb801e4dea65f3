"""The immutable mixture that every fit returns."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.anomalies import calibration
from mixframe.anomalies.attributions import Attributions
from mixframe.anomalies.report import Report, report
from mixframe.anomalies.scorer import AnomalyScorer
from mixframe.common.arguments import as_rng, check_choice, check_count
from mixframe.common.checks import as_numbers
from mixframe.common.types import Array, Labels, Mask, Names, Rng, Seed
from mixframe.data.remote import check_in_memory, is_remote, lazily
from mixframe.distributions.block import Block
from mixframe.distributions.nodes import mixture_nodes
from mixframe.distributions.view import View
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.queries import Values
from mixframe.integration.contract import Integrator
from mixframe.io.fields import as_array
from mixframe.io.filling import filled_copy
from mixframe.io.reading import read_cells, read_lazily
from mixframe.io.tables import as_table
from mixframe.io.writing import write_table
from mixframe.model import archive, summary
from mixframe.model.conditional import Conditional
from mixframe.model.deferred import Deferred
from mixframe.model.profile import Profile
from mixframe.plugin.registry import choose, resolve
from mixframe.schema.schema import Schema
from mixframe.synthesis import copies
from mixframe.transforms import cells
from mixframe.transforms.table import TableTransform
from mixframe.transforms.typed import TypedBlocks

BY_PARTITION = "Map it over a Dask table's partitions."


@dataclass(frozen=True, eq=False, repr=False)
class Model(TypedBlocks):
    """A mixture density: blocks of components, one weight for each component, and the `schema` of its columns.

    Methods that take X accept an array, a list, a data frame or a dict of columns. Named columns may come in any order.
    A flat X is one column if the model has one, and otherwise one row. NaN is a missing cell.

    `schema` may be given as the columns' names. `scorer` gives what measures a row's oddness against the fitted table,
    and `missingness` where that table's cells were missing, if any were.
    A model from an older file may instead have a `calibration`: log-densities of held-out rows, and their p-values.
    """

    calibration: Array | None = field(default=None, kw_only=True)
    scorer: Deferred[AnomalyScorer] | None = field(default=None, kw_only=True)
    missingness: Deferred[copies.Missingness | None] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.calibration is not None:
            object.__setattr__(self, "calibration", frozen(calibration.checked(self.calibration)))

    @classmethod
    def build(
        cls, family: str | Family, weights: ArrayLike, *, columns: Sequence[str] | None = None, **values: ArrayLike
    ) -> Self:
        """A model with known parameters, such as `Model.build("gaussian", weights, means=..., covariances=...)`."""
        plugin: Family = resolve("family", family)
        shares = np.array(weights, dtype=float, ndmin=1)
        try:
            params = Values(plugin).from_known(**{name: frozen(value) for name, value in values.items()})
        except TypeError as error:
            raise ValueError(f"These are not the {plugin.label} family's parameters: {error}") from None
        lengths = sorted({1, *(length for value in params.values() for length in value.shape)})
        blocks = [Block(plugin, params, len(shares), d) for d in lengths]
        block = max(blocks, key=_matching_shapes).checked()
        model = cls((block,), shares, columns)  # type: ignore[arg-type]
        return replace(model, weights=shares / shares.sum())

    @classmethod
    def combine(cls, models: Sequence["Model"], weights: ArrayLike) -> Self:
        """The mixture of several models over the same columns."""
        shares = np.array(weights, dtype=float, ndmin=1)
        named = [model.schema for model in models if model.columns]
        if (
            not models
            or shares.shape != (len(models),)
            or len({(s.names) for s in named}) > 1
            or len({m.d for m in models}) > 1
        ):
            raise ValueError("combine takes one weight for each model, and models with the same columns.")
        if len({model.schema.named([None] * model.d).bare() for model in models}) > 1:
            raise ValueError(
                "combine takes models with the same columns, and these differ in their types, levels or atoms. "
                "Fit the others with types=first.schema."
            )
        combined = np.concatenate([share * model.weights for share, model in zip(shares, models, strict=True)])
        blocks = tuple(block for model in models for block in model.blocks)
        model = cls(blocks, combined, next(iter(named), models[0].schema))
        return replace(model, weights=combined / combined.sum())

    @property
    def columns(self) -> Names:
        """The columns' names, if they have any."""
        return self.schema.names

    def logpdf(self, X: Any) -> Array:
        """The log-density of each row, (n,)."""
        return self._answer("logpdf", X)

    def pdf(self, X: Any) -> Array:
        """The density of each row, (n,)."""
        return np.exp(self.logpdf(X))

    def responsibilities(self, X: Any) -> Array:
        """The probability that each component produced each row, (n, K)."""
        return self._answer("responsibilities", X)

    def predict(self, X: Any) -> Labels:
        """Each row's likeliest component, (n,)."""
        return self._answer("labels", X)

    def _answer(self, method: str, table: Any) -> NDArray[Any]:
        """What a method of the kernel writes for a user's table; lazily for a Dask one."""
        if is_remote(table):
            return lazily(functools.partial(self._answer, method), table)  # type: ignore[no-any-return]
        return self.evaluate(method, *read_lazily(self.schema, table))

    def oddness(self, X: Any) -> Array:
        """How odd each row is, in nats, (n,). It ranks rows as `p_values` does, with fewer ties."""
        if is_remote(X):
            return lazily(self.oddness, X)  # type: ignore[no-any-return]
        return self.oddness_of(read_cells(self.schema, X))

    def oddness_of(self, table: Array) -> Array:
        """That of rows which are already cells."""
        if not self.scorer:
            return -calibration.comparable_scores(self, table, self.evaluate("logpdf", table))
        return np.where(self._are_impossible(table).any(axis=1), np.inf, self.scorer().oddness(table))

    def _are_impossible(self, table: Array) -> Mask:
        """The cells that lie outside declared bounds, or outside the support of a bounded family."""
        low, high = self.encoding.limits(self.encoded.support()) if self.encoding else self.support()
        return np.asarray((table < low) | (table > high))

    def p_values(self, X: Any) -> Array:
        """For each row, the chance that an ordinary one is as odd, (n,). It holds for fitted and fresh rows alike.

        A model that has no `scorer` goes by its density, and by its `calibration` or else its own draws.
        """
        if is_remote(X):
            return lazily(self.p_values, X)  # type: ignore[no-any-return]
        return self.p_values_of(self.oddness(X))

    def p_values_of(self, oddness: Array) -> Array:
        """The p-values of rows that are this odd."""
        if self.scorer:
            return self.scorer().p_values(oddness)
        return calibration.p_values(self._own_calibration if self.calibration is None else self.calibration, -oddness)

    def cell_p_values(self, X: Any) -> Array:
        """For each cell, the chance of one as odd, given the rest of its row, (n, d). A missing cell gets 1."""
        return self._attributions(X, "cell_p_values").p_values()

    def explain(self, X: Any, n: int = 10) -> Report:
        """The n oddest rows, and the cells to blame in each. Print it."""
        attributions = self._attributions(X, "explain")
        oddness = self.oddness_of(attributions.X)
        rows = calibration.oddest(attributions.X, oddness, check_count("n", n))
        return report(X, rows, self.p_values_of(oddness[rows]), attributions.take(rows))

    def _attributions(self, X: Any, method: str) -> Attributions:
        check_in_memory(X, method, BY_PARTITION)
        table = read_cells(self.schema, X)
        return Attributions(self, self.scorer() if self.scorer else None, table, self._are_impossible(table))

    @functools.cached_property
    def _own_scores(self) -> Array:
        return self.evaluate("logpdf", self.draw(2**16, as_rng(0))[0])

    @functools.cached_property
    def _own_calibration(self) -> Array:
        return calibration.calibration(self._own_scores, np.ones(len(self._own_scores)))

    def level(self, mass: ArrayLike) -> Array:
        """The density whose contour encloses this share of the mass, found to about 0.2% of mass on fixed draws."""
        shares = as_numbers("mass", mass)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"mass must be between 0 and 1; got {mass!r}.")
        return np.asarray(np.exp(np.quantile(self._own_scores, 1 - shares)))[()]

    def marginal(self, columns: Any) -> "Model":
        """The density of some columns, given by index or name, in that order."""
        if not (indices := self.schema.places("columns", columns)):
            raise ValueError("columns must name at least one column.")
        return Model(self.blocks_over(np.array(indices)), self.weights, self.schema.take(indices))

    def condition(self, columns: Any, values: Any) -> Conditional:
        """The densities of the other columns, one for each row of `values`, (m, len(columns))."""
        indices = self.schema.places("columns", columns)
        if not 0 < len(indices) < self.d:
            raise ValueError(f"columns must name some of the model's {self.d} columns, but not all; got {columns!r}.")
        known = read_cells(self.schema.take(indices), values, "values")
        given = np.full((len(known), self.d), np.nan)
        given[:, indices] = known
        return Conditional(self, given, np.array(sorted({*range(self.d)} - {*indices})))

    def _single(self, method: str) -> Conditional:
        if self.d > 1:
            raise ValueError(f"{method} needs a model of one column, and this has {self.d}. Take a `marginal` first.")
        return Conditional(self, np.full((1, 1), np.nan), np.zeros(1, np.intp))

    def cdf(self, x: Any) -> Array:
        """The probability of a value up to each x, in its shape; flat for a table. For a model of one column."""
        distribution, table = self._single("cdf"), as_table(x)
        if (len(table.shape) == 2 and (table.names or table.shape[1] == 1)) or len(table.shape) == 1:
            return distribution.cdf(x)[:, 0]
        return distribution.cdf(as_array(x).ravel()).reshape(table.shape)[()]

    def ppf(self, q: ArrayLike) -> Any:
        """The inverse of `cdf`, in the shape of q and the column's own type."""
        return self._single("ppf").ppf(q)[..., 0, 0][()]

    def impute(self, X: Any, draw: bool = False, rng: Seed = None, *, robust: bool = False) -> Any:
        """A copy of X, of the same kind, with each missing cell at its conditional mean, or its median if it has none.

        With `draw`, a row's missing cells are drawn together instead; repeat that for multiple imputation.
        With `robust`, a cell that the rest of its row contradicts cannot carry a mean outside its column's range.
        """
        check_choice("draw", draw, (True, False))
        check_choice("robust", robust, (True, False))
        check_in_memory(X, "impute", BY_PARTITION)
        table = read_cells(self.schema, X)
        centred = cells.robustly_centred if robust else cells.centred
        whole = cells.drawn(self, table, as_rng(rng)) if draw else centred(self, table)
        return filled_copy(self.schema, X, whole, np.isnan(table))

    def sample(self, n: int | None = None, rng: Seed = None, *, given: Any = None, holes: bool = False) -> Any:
        """n independent draws, as a table like the fitted one.

        `given` fixes some columns, as a dict or a frame. The draws take its rows in turn, by default once each.
        With `holes`, cells are missing as they were in the fitted table: as often, and in the same kinds of row.
        """
        check_choice("holes", holes, (True, False))
        fixed = None if given is None else copies.given_cells(self.schema, given)
        count = check_count("n", n, 0) if n is not None else 1 if fixed is None else len(fixed)
        schema, X, _ = self.draw_copy(count, as_rng(rng), fixed, holes)
        return write_table(schema, X, holes)

    def draw_copy(self, n: int, rng: Rng, given: Array | None, holes: bool) -> tuple[Schema, Array, Labels]:
        """The same in cells, with the schema by which to write them, and the component that made each row."""
        if given is None:
            schema, (X, labels) = self.schema, self.draw(n, rng)
        else:
            copies.check_given(self, given)
            schema, given = copies.keeping(self.schema, given), given[np.arange(n) % len(given)]
            X, labels = cells.drawn_labelled(self, given, rng)
        if holes and self.missingness and (pattern := self.missingness()):
            X[pattern.drawn(self, X, rng) & (given is None or np.isnan(given))] = np.nan
        return schema, X, labels

    def sample_labelled(self, n: int = 1, rng: Seed = None) -> tuple[Any, Labels]:
        """n independent draws, and the component that made each."""
        X, labels = self.draw(check_count("n", n, 0), as_rng(rng))
        return write_table(self.schema, X), labels

    def mean(self) -> Array:
        """The mean, (d,); NaN if the tails are too heavy for one."""
        alive = self.weights > 0
        return self.weights[alive] @ self.component_moments()[0][alive]

    def cov(self) -> Array:
        """The covariance, (d, d); infinite if the tails are too heavy for one."""
        weights, means, covariances = (each[self.weights > 0] for each in (self.weights, *self.component_moments()))
        offsets = np.nan_to_num(means - self.mean())
        return np.tensordot(weights, covariances, 1) + offsets.T * weights @ offsets

    def entropy(self, integrator: str | Integrator = "auto", rng: Seed = 0) -> float:
        """The entropy in nats, by numerical integration; for warped or numerical marginals, on draws."""
        plugin, generator = choose("integrator", integrator, self.d), as_rng(rng)
        if not all(block.view.is_plain for block in self.blocks) or (
            self.encoding and not all(c.counts for c in self.schema)
        ):
            return -float(self._own_scores.mean())
        effort = min(32, max(1, 256 / self.n_components))
        nodes = mixture_nodes(self.encoded, plugin, generator, effort)
        values = self.encoded.evaluate("logpdf", nodes.points)
        return float(-np.exp(nodes.log_weights + values) @ values)

    def summary(self) -> str:
        """A table of the components: each one's weight, and what it is like in each column."""
        return summary.table(self)

    def profile(self) -> Profile:
        """What each component is like beside the whole table, with the most telling columns first. Print it."""
        return Profile.of(self)

    def __repr__(self) -> str:
        return f"<Model: {summary.headline(self)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        scorer, holes = self.scorer() if self.scorer else None, self.missingness() if self.missingness else None
        archive.write(path, self, self.schema, self.calibration, scorer, holes)


def _matching_shapes(block: Block) -> int:
    """How many parameters have the shape that the family declares for one component."""
    shapes = [(block.params[name].shape, kind) for name, kind in block.kinds.items() if name in block.params]
    return sum(shape[not kind.shared :] == kind.shape for shape, kind in shapes)


def in_table_columns(model: Model, transform: TableTransform) -> Model:
    """The model of a table's cells, from that of the families' coordinates."""
    return replace(model, blocks=transform.decoded(transform.unwarped(model.blocks)), schema=transform.schema)


def in_family_columns(model: Model, transform: TableTransform) -> Model:
    """The inverse of `in_table_columns`."""
    blocks = tuple(replace(block, view=View()) for block in model.blocks)
    return Model(blocks, model.weights, transform.inner, held=model.held)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote."""
    return archive.read(path, Model)

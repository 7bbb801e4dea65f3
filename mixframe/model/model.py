"""The immutable mixture that every fit returns: it reads a user's table, and puts the question to its distribution."""

import functools
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.anomalies.attributions import Anomalies
from mixframe.anomalies.calibration import checked
from mixframe.anomalies.report import Report, report
from mixframe.anomalies.scorer import DensityScorer
from mixframe.anomalies.table_scorer import TableScorer
from mixframe.common.arguments import as_rng, check_choice, check_count
from mixframe.common.checks import as_numbers
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Mask, Names, Seed
from mixframe.common.views import Summarised, View, as_text
from mixframe.data.remote import check_in_memory, is_remote, lazily
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block, spans_of
from mixframe.distributions.membership import Membership
from mixframe.distributions.mixture import FiniteMixture
from mixframe.distributions.nodes import entropy
from mixframe.distributions.stack import mixture_of
from mixframe.distributions.weights import shared_out, weight_prior
from mixframe.errors import Breakdown
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.learning import Priors, Structure
from mixframe.family.parameters import Simplex
from mixframe.imputation.means import centred, robustly_centred
from mixframe.integration.contract import Integrator
from mixframe.io.fields import as_array
from mixframe.io.filling import filled_copy
from mixframe.io.reading import read_cells, read_lazily
from mixframe.io.tables import as_table
from mixframe.io.writing import write_table
from mixframe.model import archive, summary
from mixframe.model.conditional import Conditional
from mixframe.model.profile import Profile
from mixframe.plugin.registry import choose, resolve
from mixframe.schema.schema import Schema
from mixframe.synthesis.copies import draw_copy, given_cells
from mixframe.synthesis.missingness import Missingness
from mixframe.transforms.encoding import Encoding
from mixframe.transforms.typed import TypedMixture

BY_PARTITION = "Map it over a Dask table's partitions."


@dataclass(frozen=True, eq=False, repr=False)
class Model(Summarised):
    """A mixture density: blocks of components, one weight for each component, and the `schema` of its columns.

    Methods that take X accept an array, a list, a data frame or a dict of columns. Named columns may come in any order.
    A flat X is one column if the model has one, and otherwise one row. NaN is a missing cell.

    `schema` may be given as the columns' names, if they are of the first family's type. `held` marks the weights that
    no fit may change. A model of a table has its anomaly `scorer` and its `missingness`, each fitted when first wanted.
    One from an older file may instead have a `calibration`: log-densities of held-out rows, and their p-values.
    """

    blocks: tuple[Block, ...]
    weights: Array
    schema: Schema = None  # type: ignore[assignment]
    _: KW_ONLY
    held: Mask | None = None
    membership: Membership | None = None  # inside a `StudyModel`, and while one is fitted
    calibration: Array | None = None
    scorer: Deferred[TableScorer] | None = None
    missingness: Deferred[Missingness | None] | None = None

    def __post_init__(self) -> None:
        own = vars(self)
        own.update(blocks=tuple(self.blocks), weights=frozen(self.weights))
        if self.weights.shape != (sum(block.count for block in self.blocks),):
            raise ValueError(f"weights must have one value for each component; got shape {self.weights.shape}.")
        if fault := Simplex().fault(self.weights):
            raise Breakdown(f"weights must be {fault}; got {self.weights}.")
        if self.held is not None and self.held.shape != self.weights.shape:
            raise ValueError(f"held must have one value for each component; got shape {self.held.shape}.")
        width, *others = sorted({block.width for block in self.blocks})
        if others:
            raise ValueError(f"The blocks must have the same dimension; got {[width, *others]}.")
        if not isinstance(self.schema, Schema):
            names = [self.schema] if isinstance(self.schema, str) and width == 1 else self.schema
            own["schema"] = Schema.plain(width, None if names is None else tuple(names), self.blocks[0].family.types[0])
        if self.d + len(Encoding(self.schema).with_atoms) != width:
            raise ValueError(f"The blocks have {width} columns, which do not suit a schema of {self.d}.")
        if self.calibration is not None:
            own["calibration"] = frozen(checked(self.calibration))

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # and nothing that it has cached

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def build(
        cls, family: str | Family, weights: ArrayLike, *, columns: Sequence[str] | None = None, **values: ArrayLike
    ) -> Self:
        """A model with known parameters, such as `Model.build("gaussian", weights, means=..., covariances=...)`."""
        shares = np.array(weights, dtype=float, ndmin=1)
        model = cls((Block.known(resolve("family", family), len(shares), values),), shares, columns)  # type: ignore[arg-type]
        return replace(model, weights=shares / shares.sum())

    @classmethod
    def combine(cls, models: Sequence["Model"], weights: ArrayLike) -> Self:
        """The mixture of several models over the same columns."""
        shares = np.array(weights, dtype=float, ndmin=1)
        named = [model.schema for model in models if model.columns]
        if shares.shape != (len(models),) or len({m.d for m in models}) != 1 or len({s.names for s in named}) > 1:
            raise ValueError("combine takes one weight for each model, and models with the same columns.")
        schemas = {id(model.schema): model.schema for model in models}.values()
        if len(schemas) > 1 and len({schema.named([None] * len(schema)).bare() for schema in schemas}) > 1:
            raise ValueError(
                "combine takes models with the same columns, and these differ in their types, levels or atoms. "
                "Fit the others with types=first.schema."
            )
        combined = np.concatenate([share * model.weights for share, model in zip(shares, models, strict=True)])
        blocks = tuple(block for model in models for block in model.blocks)
        model = cls(blocks, combined, next(iter(named), models[0].schema))
        return replace(model, weights=combined / combined.sum())

    @functools.cached_property
    def encoded(self) -> FiniteMixture:
        """The distribution of the encoded cells, which are what the blocks model."""
        return mixture_of(self.blocks, self.weights)

    @functools.cached_property
    def distribution(self) -> TypedMixture:
        """The distribution of the table's cells."""
        return TypedMixture(self.encoded, Encoding(self.schema))

    @property
    def columns(self) -> Names:
        """The columns' names, if they have any."""
        return self.schema.names

    @property
    def d(self) -> int:
        """The number of columns."""
        return len(self.schema)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, as BIC counts them."""
        free = self.n_components - (0 if self.held is None else int(self.held.sum()))
        terms = self.membership.slopes.shape[1] if self.membership else 0
        return max(free - 1, 0) * (1 + terms) + sum(block.coordinates.n_parameters for block in self.blocks)

    # Scores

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
        return self.distribution.evaluate(method, *read_lazily(self.schema, table))

    # Anomalies

    @functools.cached_property
    def _density_scorer(self) -> DensityScorer:
        return DensityScorer(self.distribution, self.calibration)

    @property
    def anomalies(self) -> Anomalies:
        """What judges rows that are already cells."""
        return Anomalies(self.distribution, self.scorer() if self.scorer else self._density_scorer)

    def oddness(self, X: Any) -> Array:
        """How odd each row is, in nats, (n,). It ranks rows as `p_values` does, with fewer ties."""
        if is_remote(X):
            return lazily(self.oddness, X)  # type: ignore[no-any-return]
        return self.anomalies.oddness(read_cells(self.schema, X))

    def p_values(self, X: Any) -> Array:
        """For each row, the chance that an ordinary one is as odd, (n,). It holds for fitted and fresh rows alike.

        A model that has no `scorer` goes by its density, and by its `calibration` or else its own draws.
        """
        if is_remote(X):
            return lazily(self.p_values, X)  # type: ignore[no-any-return]
        return self.anomalies.scorer.p_values(self.oddness(X))

    def cell_p_values(self, X: Any) -> Array:
        """For each cell, the chance of one as odd, given the rest of its row, (n, d). A missing cell gets 1."""
        check_in_memory(X, "cell_p_values", BY_PARTITION)
        return self.anomalies.cell_p_values(read_cells(self.schema, X))

    def explain(self, X: Any, n: int = 10) -> Report:
        """The n oddest rows, and the cells to blame in each. Print it."""
        check_in_memory(X, "explain", BY_PARTITION)
        return report(self.anomalies, X, check_count("n", n))

    # Questions

    def level(self, mass: ArrayLike) -> Array:
        """The density whose contour encloses this share of the mass, found to about 0.2% of mass on fixed draws."""
        shares = as_numbers("mass", mass)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"mass must be between 0 and 1; got {mass!r}.")
        return np.asarray(np.exp(np.quantile(self._density_scorer.drawn_scores, 1 - shares)))[()]

    def marginal(self, columns: Any) -> "Model":
        """The density of some columns, given by index or name, in that order.

        The scorer and the missingness are of whole rows, so they stay only if every column does.
        """
        if not len(places := np.array(self.schema.places("columns", columns))):
            raise ValueError("columns must name at least one column.")
        own = self.distribution.marginal(places)
        if len(places) < self.d:
            return Model(own.blocks, self.weights, own.schema)
        if (places == np.arange(self.d)).all():
            return replace(self, schema=own.schema)
        scorer = self.scorer and self.scorer.then(lambda scorer: scorer.reordered(places))
        missingness = self.missingness and self.missingness.then(lambda x: x and x.reordered(self.distribution, places))
        return replace(self, blocks=own.blocks, schema=own.schema, scorer=scorer, missingness=missingness)

    def condition(self, columns: Any, values: Any) -> Conditional:
        """The densities of the other columns, one for each row of `values`, (m, len(columns))."""
        return Conditional._on(self.distribution, columns, values)

    def cdf(self, x: Any) -> Array:
        """The probability of a value up to each x, in its shape; flat for a table. For a model of one column."""
        distribution, table = Conditional._alone(self.distribution, "cdf"), as_table(x)
        if (len(table.shape) == 2 and (table.names or table.shape[1] == 1)) or len(table.shape) == 1:
            return distribution.cdf(x)[:, 0]
        return distribution.cdf(as_array(x).ravel()).reshape(table.shape)[()]

    def ppf(self, q: ArrayLike) -> Any:
        """The inverse of `cdf`, in the shape of q and the column's own type."""
        return Conditional._alone(self.distribution, "ppf").ppf(q)[..., 0, 0][()]

    def impute(self, X: Any, draw: bool = False, rng: Seed = None, *, robust: bool = False) -> Any:
        """A copy of X, of the same kind, with each missing cell at its conditional mean, or its median if it has none.

        With `draw`, a row's missing cells are drawn together instead; repeat that for multiple imputation.
        With `robust`, a cell that the rest of its row contradicts cannot carry a mean outside its column's range.
        """
        check_choice("draw", draw, (True, False))
        check_choice("robust", robust, (True, False))
        check_in_memory(X, "impute", BY_PARTITION)
        table = read_cells(self.schema, X)
        if draw:
            whole = self.distribution.complete(table, as_rng(rng))
        else:
            whole = (robustly_centred if robust else centred)(self.distribution, table)
        return filled_copy(self.schema, X, whole, np.isnan(table))

    def sample(self, n: int | None = None, rng: Seed = None, *, given: Any = None, holes: bool = False) -> Any:
        """n independent draws, as a table like the fitted one.

        `given` fixes some columns, as a dict or a frame. The draws take its rows in turn, by default once each.
        With `holes`, cells are missing as they were in the fitted table: as often, and in the same kinds of row.
        """
        check_choice("holes", holes, (True, False))
        fixed = None if given is None else given_cells(self.schema, given)
        if n is None:
            n = 1 if fixed is None else len(fixed)
        missingness = self.missingness() if holes and self.missingness else None
        schema, X, _ = draw_copy(self.distribution, check_count("n", n, 0), as_rng(rng), fixed, missingness)
        return write_table(schema, X, holes)

    def sample_labelled(self, n: int = 1, rng: Seed = None) -> tuple[Any, Labels]:
        """n independent draws, and the component that made each."""
        X, labels = self.distribution.draw_labelled(check_count("n", n, 0), as_rng(rng))
        return write_table(self.schema, X), labels

    def support(self) -> Array:
        """The lowest and highest corner of the box outside which there is no mass, (2, d)."""
        return self.distribution.support()

    def component_moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d). A column of text has NaN."""
        return self.distribution.moments()

    def level_probabilities(self, column: int | str) -> Array:
        """Each component's probability of each of a category's `levels`, or of a number's `atoms`, (K, values)."""
        return self.distribution.mark_probabilities(self.schema.marked_place(column))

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
        plugin = choose("integrator", integrator, self.d)
        is_plain = self.distribution.transform.is_identity or all(column.counts for column in self.schema)
        if is_plain and not any(block.kept or block.transform for block in self.blocks):
            return entropy(self.encoded, plugin, as_rng(rng))
        return -float(self._density_scorer.drawn_scores.mean())

    def summary(self) -> str:
        """A table of the components: each one's weight, and what it is like in each column."""
        return as_text(self._view())

    def _view(self) -> View:
        return summary.view(self.distribution)

    def profile(self) -> Profile:
        """What each component is like beside the whole table, with the most telling columns first. Print it."""
        return Profile.of(self.distribution)

    def __repr__(self) -> str:
        return f"<Model: {summary.headline(self.distribution)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        scorer = self.scorer() if self.scorer else None
        missingness = self.missingness() if self.missingness else None
        archive.write(path, self.distribution, self.held, self.calibration, scorer, missingness)

    # As optimizers and regularizers see it

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each block's components are among the weights."""
        return spans_of(block.count for block in self.blocks)

    @functools.cached_property
    def free_spans(self) -> list[slice]:
        """Where each block's coordinates are in `flatten`."""
        return spans_of((block.coordinates.size for block in self.blocks), self.n_components)

    def flatten(self) -> Array:
        """The free coordinates of the weights and of every block, as one vector."""
        return np.concatenate([Simplex().free(self.weights), *(block.coordinates.point for block in self.blocks)])

    def unflatten(self, free: Array) -> Self:
        """The inverse of `flatten`."""
        blocks = tuple(block.moved_to(free[span]) for block, span in zip(self.blocks, self.free_spans, strict=True))
        weights = shared_out(Simplex().constrain(free[: self.n_components]), self.weights, self.held)
        return replace(self, blocks=blocks, weights=weights)

    @property
    def complexity(self) -> float:
        """The parameters that a search charges for."""
        return sum(block.count * (1 + Structure(block.family).complexity(block.d)) for block in self.blocks) - 1

    @functools.cached_property
    def log_prior(self) -> float:
        """What the priors add to the summed log-likelihood in a fit's objective."""
        of_weights = weight_prior(self.blocks).log_prior(self.weights)[0]
        return of_weights + sum(Priors(block.family).value(block.params) for block in self.blocks)

    def anchored(self, broad: bool = False) -> Self:
        """With priors that suit the present parameters."""
        pairs = zip(self.blocks, self.spans, strict=True)
        blocks = (replace(b, family=Priors(b.family).anchored(b.params, self.weights[at], broad)) for b, at in pairs)
        return replace(self, blocks=tuple(blocks))

    def mean_logpdf(self, rows: Rows) -> float:
        """The mean log-density of weighted, encoded rows."""
        return self.encoded.mean_logpdf(rows)

"""The immutable mixture that every fit returns."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.contracts.family import Family, Kernel
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.parameters import Simplex
from mixframe.contracts.registry import choose, resolve
from mixframe.data.arguments import as_rng, check_choice, check_count
from mixframe.data.filling import filled_copy
from mixframe.data.remote import is_remote, lazily
from mixframe.data.rows import Rows, as_floats, chunks
from mixframe.data.table import as_numbers, as_table, check_cells, column_indices, matched_cells, shaped
from mixframe.data.types import Array, Labels, Mask, Names, Seed
from mixframe.data.workers import parallel_map
from mixframe.model import anomaly, archive, cells, draws, summary, views
from mixframe.model.block import Block, frozen
from mixframe.model.conditional import Conditional
from mixframe.model.kernels import MixedKernel
from mixframe.model.nodes import mixture_nodes


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A mixture density: blocks of components, one weight for each component, and the columns' names if known.

    Methods that take X accept an array, a list, a data frame or a dict of columns. Named columns may come in any order.
    A flat X is one column if the model has one, and otherwise one row. NaN is a missing cell.

    `held` marks the weights that no fit may change. `calibration` holds scores of held-out rows and their p-values.
    """

    blocks: tuple[Block, ...]
    weights: Array
    columns: Names = None
    held: Mask | None = None
    calibration: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        object.__setattr__(self, "weights", frozen(self.weights))
        if self.weights.shape != (sum(block.count for block in self.blocks),):
            raise ValueError(f"weights must have one value for each component; got shape {self.weights.shape}.")
        if fault := Simplex().fault(self.weights):
            raise ValueError(f"weights must be {fault}; got {self.weights}.")
        if any(block.width != self.d for block in self.blocks):
            raise ValueError(f"The blocks must have the same dimension; got {[block.width for block in self.blocks]}.")
        if self.held is not None and self.held.shape != self.weights.shape:
            raise ValueError(f"held must have one value for each component; got shape {self.held.shape}.")
        if self.calibration is not None:
            object.__setattr__(self, "calibration", frozen(anomaly.checked(self.calibration)))
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))
            if not (
                len(self.columns) == len(set(self.columns)) == self.d and all(isinstance(c, str) for c in self.columns)
            ):
                raise ValueError(f"columns must be {self.d} different names; got {self.columns}.")

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.blocks, self.weights, self.columns, self.held, self.calibration)

    @classmethod
    def build(
        cls, family: str | Family, weights: ArrayLike, *, columns: Sequence[str] | None = None, **values: ArrayLike
    ) -> Self:
        """A model with known parameters, such as `Model.build("gaussian", weights, means=..., covariances=...)`."""
        plugin: Family = resolve("family", family)
        shares = np.array(weights, dtype=float, ndmin=1)
        try:
            params = plugin.from_known(**{name: frozen(value) for name, value in values.items()})
        except TypeError as error:
            raise ValueError(f"These are not the {plugin.label} family's parameters: {error}") from None
        lengths = sorted({1, *(length for value in params.values() for length in value.shape)})
        blocks = [Block(plugin, params, len(shares), d) for d in lengths]
        block = max(blocks, key=Block.matching_shapes).checked()
        model = cls((block,), shares, None if columns is None else tuple(columns))
        return replace(model, weights=shares / shares.sum())

    @classmethod
    def combine(cls, models: Sequence["Model"], weights: ArrayLike) -> Self:
        """The mixture of several models over the same columns."""
        shares = np.array(weights, dtype=float, ndmin=1)
        names = {model.columns for model in models} - {None}
        if not models or shares.shape != (len(models),) or len(names) > 1:
            raise ValueError("combine takes one weight for each model, and models with the same columns.")
        combined = np.concatenate([share * model.weights for share, model in zip(shares, models, strict=True)])
        model = cls(tuple(block for model in models for block in model.blocks), combined, next(iter(names), None))
        return replace(model, weights=combined / combined.sum())

    @property
    def d(self) -> int:
        """The number of columns."""
        return self.blocks[0].width

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, as BIC counts them."""
        free = self.n_components - (0 if self.held is None else int(self.held.sum()))
        return max(free - 1, 0) + sum(block.n_parameters for block in self.blocks)

    @property
    def is_simple(self) -> bool:
        """Whether it is one block with nothing held, as a family's compiled loops need."""
        return len(self.blocks) == 1 and self.held is None and not self.blocks[0].held

    @property
    def complexity(self) -> float:
        """The parameters that a search charges for."""
        return sum(block.count * (1 + block.family.complexity(self.d)) for block in self.blocks) - 1

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each block's components are among the weights."""
        ends = itertools.accumulate(block.count for block in self.blocks)
        return [slice(end - block.count, end) for block, end in zip(self.blocks, ends, strict=True)]

    @functools.cached_property
    def free_spans(self) -> list[slice]:
        """Where each block's coordinates are in `flatten`."""
        edges = itertools.accumulate((block.n_free for block in self.blocks), initial=self.n_components)
        return [slice(start, end) for start, end in itertools.pairwise(edges)]

    @functools.cached_property
    def workload(self) -> int:
        """How many Gaussian components would cost as much to score."""
        return round(sum(block.count * block.family.workload(self.d) for block in self.blocks))

    @property
    def pseudo_rows(self) -> Array:
        """The prior on each component's weight."""
        return np.concatenate([np.full(block.count, block.family.weight_prior) for block in self.blocks])

    @property
    def log_weight_prior(self) -> float:
        return float(self.pseudo_rows @ np.log(np.maximum(self.n_components * self.weights, 1e-300)))

    @functools.cached_property
    def log_prior(self) -> float:
        """What the priors add to the summed log-likelihood in a fit's objective."""
        priors = [b.family.log_prior(b.params)[0] for b in self.blocks if b.family.offers(Family.log_prior)]
        return self.log_weight_prior + sum(priors)

    def anchored(self, broad: bool = False) -> Self:
        """With priors that suit the present parameters."""
        pairs = zip(self.blocks, self.spans, strict=True)
        blocks = [replace(b, family=b.family.anchored(b.params, self.weights[span], broad)) for b, span in pairs]
        return replace(self, blocks=tuple(blocks))

    def _kernel(self, holes: bool) -> Kernel:
        weights = [self.weights[span] for span in self.spans]
        kernels = [views.kernel(block, w, holes) for block, w in zip(self.blocks, weights, strict=True)]
        return kernels[0] if len(kernels) == 1 else MixedKernel(kernels, weights)

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Scores chunks of float64 rows, with no checks."""
        return self._kernel(False)

    @functools.cached_property
    def _kernel_for_holes(self) -> Kernel:
        return self._kernel(True)

    def logpdf(self, X: Any) -> Array:
        """The log-density of each row, (n,)."""
        return self._answer("logpdf", (), float, X)

    def pdf(self, X: Any) -> Array:
        """The density of each row, (n,)."""
        return np.exp(self.logpdf(X))

    def responsibilities(self, X: Any) -> Array:
        """The probability that each component produced each row, (n, K)."""
        return self._answer("responsibilities", (self.n_components,), float, X)

    def predict(self, X: Any) -> Labels:
        """Each row's likeliest component, (n,)."""
        return self._answer("labels", (), np.intp, X)

    def mean_logpdf(self, rows: Rows) -> float:
        """The mean log-density of weighted rows."""

        def work(X: Array, w: Array | None) -> Array:
            values = np.empty(len(X))
            self.kernel.logpdf(X, values)
            return np.array([values.sum() if w is None else w @ values])

        return float(rows.sum(work, self.workload)[0]) / rows.total

    def _answer(self, method: str, shape: tuple[int, ...], dtype: type, table: Any) -> NDArray[Any]:
        """What a method of the kernel writes for a user's table; lazily for a Dask one."""
        if is_remote(table):
            return lazily(functools.partial(self._answer, method, shape, dtype), table)  # type: ignore[no-any-return]
        (X, names), order = shaped(table, self.d, self.columns)
        out: NDArray[Any] = np.empty((len(X), *shape), dtype)

        def work(part: slice) -> None:
            chunk = as_floats(X[part])
            kernel = self._kernel_for_holes if check_cells(chunk, part.start, names) else self.kernel
            getattr(kernel, method)(chunk if order is None else chunk[:, order], out[part])

        parallel_map(work, chunks(len(X), self.workload, self.d))
        return out

    def p_values(self, X: Any) -> Array:
        """For each row, the chance that an ordinary one has as low a density, (n,).

        Ordinary rows are the held-out ones of the `calibration` or, without one, the model's own draws.
        """
        if is_remote(X):
            return lazily(self.p_values, X)  # type: ignore[no-any-return]
        table = matched_cells(X, self.d, self.columns)
        scores = anomaly.comparable_scores(self, table, self.logpdf(table))
        return anomaly.p_values(self._own_calibration if self.calibration is None else self.calibration, scores)

    @functools.cached_property
    def _own_scores(self) -> Array:
        return self.logpdf(self.sample(2**16, rng=0))

    @functools.cached_property
    def _own_calibration(self) -> Array:
        return anomaly.calibration(self._own_scores, np.ones(len(self._own_scores)))

    def level(self, mass: ArrayLike) -> Array:
        """The density whose contour encloses this share of the mass, found to about 0.2% of mass on fixed draws."""
        shares = as_numbers("mass", mass)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"mass must be between 0 and 1; got {mass!r}.")
        return np.asarray(np.exp(np.quantile(self._own_scores, 1 - shares)))[()]

    def support(self) -> Array:
        """The lowest and highest corner of the box outside which there is no mass, (2, d)."""
        corners = np.concatenate([views.support(block) for block in self.blocks])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def marginal(self, columns: Any) -> "Model":
        """The density of some columns, given by index or name, in that order."""
        if not (indices := column_indices("columns", columns, self.d, self.columns)):
            raise ValueError("columns must name at least one column.")
        blocks = tuple(block.marginal(np.array(indices)) for block in self.blocks)
        return Model(blocks, self.weights, self.names_of(indices))

    def names_of(self, indices: Iterable[int]) -> Names:
        """The names of some columns, if they have any."""
        return self.columns and tuple(self.columns[j] for j in indices)

    def condition(self, columns: Any, values: Any) -> Conditional:
        """The densities of the other columns, one for each row of `values`, (m, len(columns))."""
        indices = column_indices("columns", columns, self.d, self.columns)
        if not 0 < len(indices) < self.d:
            raise ValueError(f"columns must name some of the model's {self.d} columns, but not all; got {columns!r}.")
        known = matched_cells(values, len(indices), self.names_of(indices), "values")
        given = np.full((len(known), self.d), np.nan)
        given[:, indices] = known
        return Conditional(self, given, np.setdiff1d(np.arange(self.d), indices))

    def _single(self, method: str) -> Conditional:
        if self.d > 1:
            raise ValueError(f"{method} needs a model of one column, and this has {self.d}. Take a `marginal` first.")
        return Conditional(self, np.full((1, 1), np.nan), np.zeros(1, np.intp))

    def cdf(self, x: Any) -> Array:
        """The probability of a value up to each x, in its shape; flat for a table. For a model of one column."""
        law, (points, names) = self._single("cdf"), as_table(x)
        if points.ndim == 2 and (names or points.shape[1] == 1):
            return law.cdf(x)[:, 0]
        return law.cdf(points.ravel()).reshape(points.shape)[()]

    def ppf(self, q: ArrayLike) -> Array:
        """The inverse of `cdf`, in the shape of q."""
        return self._single("ppf").ppf(q)[..., 0, 0][()]

    def impute(self, X: Any, draw: bool = False, rng: Seed = None) -> Any:
        """A copy of X, of the same kind, with each missing cell at its conditional mean, or its median if it has none.

        With `draw`, a row's missing cells are drawn together instead; repeat that for multiple imputation.
        """
        check_choice("draw", draw, (True, False))
        if is_remote(X):
            raise ValueError("impute takes a table that is in memory. Map it over a Dask table's partitions.")
        table = matched_cells(X, self.d, self.columns)
        whole = cells.drawn(self, table, as_rng(rng)) if draw else cells.centred(self, table)
        return filled_copy(X, whole, self.columns)

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """n independent draws, (n, d)."""
        return self.sample_labelled(n, rng)[0]

    def sample_labelled(self, n: int = 1, rng: Seed = None) -> tuple[Array, Labels]:
        """n independent draws, and the component that made each."""
        return draws.sample(self, check_count("n", n, 0), as_rng(rng))

    def component_moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d)."""
        means, covariances = zip(*self._moments, strict=True)
        return np.concatenate(means), np.concatenate(covariances)

    @functools.cached_property
    def _moments(self) -> list[tuple[Array, Array]]:
        return [views.moments(block) for block in self.blocks]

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
        """The differential entropy in nats, by numerical integration; for warped or numerical marginals, on draws."""
        if not all(block.is_plain for block in self.blocks):
            return -float(self._own_scores.mean())
        effort = min(32, max(1, 256 / self.n_components))
        nodes = mixture_nodes(self, choose("integrator", integrator, self.d), as_rng(rng), effort)
        values = self.logpdf(nodes.points)
        return float(-np.exp(nodes.log_weights + values) @ values)

    def flatten(self) -> Array:
        """The free coordinates of the weights and of every block, as one vector."""
        return np.concatenate([Simplex().free(self.weights), *(block.flatten() for block in self.blocks)])

    def unflatten(self, free: Array) -> Self:
        """The inverse of `flatten`."""
        blocks = [block.unflatten(free[span]) for block, span in zip(self.blocks, self.free_spans, strict=True)]
        return replace(
            self, blocks=tuple(blocks), weights=self.shared_out(Simplex().constrain(free[: self.n_components]))
        )

    def shared_out(self, counts: Array) -> Array:
        """Weights in proportion to the counts, but for those that are held."""
        if self.held is None:
            return np.asarray(counts / counts.sum())
        rest = max(1 - self.weights[self.held].sum(), 0) / (counts[~self.held].sum() or 1)
        return np.where(self.held, self.weights, counts * rest)

    def summary(self) -> str:
        """A table of the components' weights, means and standard deviations."""
        families = [block.family.label for block in self.blocks for _ in range(block.count)]
        return summary.table(families, self.weights, *self.component_moments(), self.columns)

    def __repr__(self) -> str:
        counts = Counter[str]()
        for block in self.blocks:
            counts["warped " * bool(block.warp) + block.family.label] += block.count
        parts = " + ".join(f"{count} {label}" for label, count in counts.items())
        return f"<Model: {parts} over {summary.column_list(self.d, self.columns)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        archive.write(path, self)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote."""
    return archive.read(path, Model)

"""The immutable mixture that every fit returns."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixframe.contracts.family import Family, Kernel
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.parameters import Simplex
from mixframe.contracts.registry import choose, resolve
from mixframe.data.arguments import as_rng, check_count
from mixframe.data.rows import Rows, as_floats, chunks
from mixframe.data.table import as_table, check_cells, check_matrix, match_columns
from mixframe.data.types import Array, Labels, Names, Seed
from mixframe.data.workers import parallel_map
from mixframe.model import archive, summary
from mixframe.model.block import Block, frozen
from mixframe.model.kernels import MixedKernel
from mixframe.model.nodes import mixture_nodes


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A mixture density: blocks of components, one weight for each component, and the columns' names if known.

    Methods that take X accept an array, a list, a data frame or a dict of columns. Named columns may come in any order.
    A flat X is one column if the model has one, and otherwise one row.
    """

    blocks: tuple[Block, ...]
    weights: Array
    columns: Names = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        object.__setattr__(self, "weights", frozen(self.weights))
        if self.weights.shape != (sum(block.count for block in self.blocks),):
            raise ValueError(f"weights must have one value for each component; got shape {self.weights.shape}.")
        if fault := Simplex().fault(self.weights):
            raise ValueError(f"weights must be {fault}; got {self.weights}.")
        if any(block.d != self.d for block in self.blocks):
            raise ValueError(f"The blocks must have the same dimension; got {[block.d for block in self.blocks]}.")
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(self.columns))
            if not (
                len(self.columns) == len(set(self.columns)) == self.d and all(isinstance(c, str) for c in self.columns)
            ):
                raise ValueError(f"columns must be {self.d} different names; got {self.columns}.")

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.blocks, self.weights, self.columns)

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
        return self.blocks[0].d

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        """The degrees of freedom, as BIC counts them."""
        return self.n_components - 1 + sum(block.n_parameters for block in self.blocks)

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

    @functools.cached_property
    def kernel(self) -> Kernel:
        """Scores chunks of float64 rows, with no checks."""
        weights = [self.weights[span] for span in self.spans]
        kernels = [block.kernel(w) for block, w in zip(self.blocks, weights, strict=True)]
        return kernels[0] if len(kernels) == 1 else MixedKernel(kernels, weights)

    def logpdf(self, X: Any) -> Array:
        """The log-density of each row, (n,)."""
        return self._answer(X, self.kernel.logpdf)

    def pdf(self, X: Any) -> Array:
        """The density of each row, (n,)."""
        values = self.logpdf(X)
        return np.exp(values, out=values)

    def responsibilities(self, X: Any) -> Array:
        """The probability that each component produced each row, (n, K)."""
        return self._answer(X, self.kernel.responsibilities, (self.n_components,))

    def predict(self, X: Any) -> Labels:
        """Each row's likeliest component, (n,)."""
        return self._answer(X, self.kernel.labels, dtype=np.intp)

    def mean_logpdf(self, rows: Rows) -> float:
        """The mean log-density of weighted rows."""

        def work(X: Array, w: Array | None) -> Array:
            values = np.empty(len(X))
            self.kernel.logpdf(X, values)
            return np.array([values.sum() if w is None else w @ values])

        return float(rows.sum(work, self.workload)[0]) / rows.total

    def _answer(
        self, table: Any, write: Callable[[Array, Any], None], shape: tuple[int, ...] = (), dtype: type = float
    ) -> NDArray[Any]:
        X, names = as_table(table)
        if X.ndim == 1 and self.d > 1 and hasattr(table, "keys"):  # a data frame's row
            X, names = as_table({label: [table[label]] for label in table.keys()})  # noqa: SIM118
        if X.ndim < 2:
            X = X.reshape((-1, 1) if self.d == 1 else (1, -1))
        check_matrix(X)
        order = match_columns(names, self.columns)
        if X.shape[1] != self.d:
            raise ValueError(f"X has {X.shape[1]} columns, and the model has {self.d}.")
        out: NDArray[Any] = np.empty((len(X), *shape), dtype)

        def work(part: slice) -> None:
            chunk = as_floats(X[part])
            check_cells(chunk, part.start, names)
            write(chunk if order is None else chunk[:, order], out[part])

        parallel_map(work, chunks(len(X), self.workload, self.d))
        return out

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """n independent draws, (n, d)."""
        return self.sample_labelled(n, rng)[0]

    def sample_labelled(self, n: int = 1, rng: Seed = None) -> tuple[Array, Labels]:
        """n independent draws, and the component that made each."""
        generator = as_rng(rng)
        labels = np.repeat(np.arange(self.n_components), generator.multinomial(check_count("n", n, 0), self.weights))
        generator.shuffle(labels)
        if len(self.blocks) == 1:
            return self.blocks[0].sample(labels, generator), labels
        X = np.empty((n, self.d))
        for block, span in zip(self.blocks, self.spans, strict=True):
            own = (labels >= span.start) & (labels < span.stop)
            X[own] = block.sample(labels[own] - span.start, generator)
        return X, labels

    def component_moments(self) -> tuple[Array, Array]:
        """Each component's mean (K, d) and covariance (K, d, d)."""
        means, covariances = zip(*(block.moments for block in self.blocks), strict=True)
        return np.concatenate(means), np.concatenate(covariances)

    def mean(self) -> Array:
        """The mean, (d,)."""
        return self.weights @ self.component_moments()[0]

    def cov(self) -> Array:
        """The covariance, (d, d)."""
        means, covariances = self.component_moments()
        offsets = means - self.mean()
        return np.tensordot(self.weights, covariances, 1) + offsets.T * self.weights @ offsets

    def entropy(self, integrator: str | Integrator = "auto", rng: Seed = 0) -> float:
        """The differential entropy in nats, by numerical integration."""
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
        return replace(self, blocks=tuple(blocks), weights=Simplex().constrain(free[: self.n_components]))

    def summary(self) -> str:
        """A table of the components' weights, means and standard deviations."""
        families = [block.family.label for block in self.blocks for _ in range(block.count)]
        return summary.table(families, self.weights, *self.component_moments(), self.columns)

    def __repr__(self) -> str:
        parts = " + ".join(f"{block.count} {block.family.label}" for block in self.blocks)
        return f"<Model: {parts} over {summary.column_list(self.d, self.columns)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz file. An older file survives a failure."""
        archive.write(path, self.blocks, self.weights, self.columns)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote."""
    return archive.read(path, Model)

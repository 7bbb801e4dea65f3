"""One mixture, composed from plugins."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from mixframe.common.arguments import check_count, check_number, is_auto
from mixframe.common.types import Array, Rng, Seed
from mixframe.data.rows import Rows
from mixframe.estimators.base import OddRows, shows_progress
from mixframe.estimators.single import MixtureEstimator
from mixframe.family.contract import Family
from mixframe.fit.finishing import with_missingness, with_scorer
from mixframe.fit.loop import MAX_COMPONENTS, Fit, Step
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Part, Regularizer
from mixframe.fit.recipe import Recipe, Warped
from mixframe.integration.contract import Integrator
from mixframe.model.model import Model
from mixframe.plugin.registry import resolve
from mixframe.type_inference.requests import Types


@dataclass(eq=False, repr=False)
class Mixture(MixtureEstimator, OddRows):
    """A mixture whose family, optimizer and regularizers are plugins, each a registered name or an instance.

    Parameters
    ----------
    family : str, Family, list of (family, count), or Warped
        The kind of component. "auto" suits each column's type, and is Gaussian in the real ones; where rows are few,
        cross-validation chooses their form of covariance, and may give them Student's tails.
        A list mixes families, and a count in it may be "auto".
    n_components : int or "auto"
        How many components a single family has. "auto" searches.
    optimizer : str or Optimizer
        "auto" takes the one that suits the rest.
    regularizer : str, Regularizer, or a list of them
    integrator : str or Integrator
        For families that are not normalised. "auto" chooses by dimension.
    complexity : "auto", "bic", "aic" or float
        The nats that a search charges for each parameter. "auto" is 2, or 0 if a regularizer ranks structure itself.
    types : dict, str, Schema or None
        Overrides what is inferred. A dict gives columns, by name or index, a type ("real", "integer", "category" or
        "date"), "ignore" or a `Column`. One type applies to every number. Another model's schema is used as it is.
    bounds : dict, (low, high) or None
        Limits by column index or name, as in {"depth": (0, None)}. There is no mass outside them.
    fixed : dict or None
        Parameters to hold: "weights", "means" or "covariances", each a whole array or a dict by component.
    forgetting : float
        The share of the past that fades with each batch of `partial_fit`.
    max_components : int
        The most components that a search may give a family.
    n_init : int
        Restarts; the best is kept.
    max_iter : int
        The most iterations in each restart.
    tol : float or "auto"
        The fit has converged once an iteration gains less than this, per row. "auto" is 1e-6, and up to 1e-4 past
        32 columns.
    weighting : {"auto", "counts", "survey"}
        Whether `sample_weight` counts observations, or each row is one. "auto" warns where the table cannot tell.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    verbose : bool or None
        Whether to show progress. None shows it on long fits in a terminal or a notebook.
    callback : callable or None
        Called with a `Step` after each iteration; returning True ends the fit.

    Attributes
    ----------
    model_ : Model
    weights_, means_, covariances_ : arrays of shape (K,), (K, d) and (K, d, d)
    family_ : Family
        The fitted family, with the form that was chosen; a tuple of them if several were given.
    n_components_, n_iter_ : int
    regularizers_ : tuple of Regularizer
        With the strengths that cross-validation chose.
    converged_ : bool
    history_ : array of shape (n_iter_,)
        The objective per row at each iteration of the best restart.
    """

    family: str | Family | Warped | Sequence[tuple[str | Family, int | str]] = "auto"
    n_components: int | str = "auto"
    _: KW_ONLY
    optimizer: str | Optimizer = "auto"
    regularizer: str | Regularizer | Sequence[str | Regularizer] = "likelihood"
    integrator: str | Integrator = "auto"
    complexity: str | float = "auto"
    types: Types = None
    bounds: Any = None
    fixed: Any = None
    forgetting: float = 0.0
    max_components: int = 256
    n_init: int = 1
    max_iter: int = 1000
    tol: float | str = "auto"
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool | None = None
    callback: Callable[[Step], object] | None = None
    weighting: str = "auto"

    def _fit(self, recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
        n_init = check_count("n_init", self.n_init)
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None; got {self.callback!r}.")
        return recipe.fit(rows, rng, self.callback, n_init=n_init, show_progress=shows_progress(self.verbose))

    def _finished(self, model: Model, rows: Rows) -> Model:
        return with_scorer(with_missingness(model, rows), rows)

    def _recipe(self) -> Recipe:
        choices = self.regularizer if isinstance(self.regularizer, list | tuple) else [self.regularizer]
        return Recipe(
            self._parts(self.family.family if isinstance(self.family, Warped) else self.family),
            self.optimizer,
            tuple(resolve("regularizer", choice) for choice in choices),
            self.integrator,
            self.complexity,
            "auto" if is_auto(self.tol) else check_number("tol", self.tol),
            isinstance(self.family, Warped),
            self.bounds,
            self.fixed,
            check_count("max_iter", self.max_iter),
            self.types,
        )

    def _parts(self, families: Any) -> tuple[Part, ...]:
        most = check_count("max_components", self.max_components, 1, MAX_COMPONENTS)

        def part(choice: object, count: object, argument: str) -> Part:
            if isinstance(choice, Warped):
                raise ValueError("The families of one mixture share a warp. Wrap the whole list in Warped.")
            family = resolve("family", choice)
            if is_auto(count):
                return Part(family, 1, most)
            return Part(family, check_count(f'{argument}, if not "auto",', count))

        if not isinstance(families, list | tuple):
            return (part(families, self.n_components, "n_components"),)
        if not families or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in families):
            raise ValueError(f"A list of families must hold (family, count) pairs; got {families!r}.")
        parts = tuple(part(choice, count, "A family's count") for choice, count in families)
        if not is_auto(self.n_components) and self.n_components != sum(part.limit for part in parts):
            raise ValueError(f"n_components={self.n_components!r} disagrees with the counts in family. Leave it out.")
        return parts

    @property
    def family_(self) -> Family | tuple[Family, ...]:
        families = tuple(block.family for block in self._model().blocks)
        return families[0] if len(families) == 1 else families

    @property
    def means_(self) -> Array:
        return self._model().component_moments()[0]

    @property
    def covariances_(self) -> Array:
        return self._as_fixed(self._model().component_moments()[1])

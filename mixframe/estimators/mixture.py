"""One mixture, composed from plugins."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from mixframe.contracts.family import Family
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.optimizer import Optimizer
from mixframe.contracts.problem import Part, Problem
from mixframe.contracts.registry import choose, resolve
from mixframe.contracts.regularizer import Regularizer
from mixframe.data.arguments import as_rng, check_choice, check_count, check_number, is_auto
from mixframe.data.rows import Rows
from mixframe.data.types import Array, Seed
from mixframe.data.workers import serial_blas, threads
from mixframe.estimators.base import MixtureEstimator
from mixframe.fitting.loop import MAX_COMPONENTS, Step, fit


class Mixture(MixtureEstimator):
    """A mixture whose family, optimizer and regularizers are plugins, each a registered name or an instance.

    Parameters
    ----------
    family : str, Family, or list of (family, count)
        The kind of component. A list mixes families, and a count in it may be "auto".
    n_components : int or "auto"
        How many components a single family has. "auto" searches.
    optimizer : str or Optimizer
        "auto" takes the one that suits the rest.
    regularizer : str, Regularizer, or a list of them
    integrator : str or Integrator
        For families that are not normalised. "auto" chooses by dimension.
    complexity : "auto", "bic", "aic" or float
        The nats that a search charges for each parameter. "auto" is 2, or 0 if a regularizer ranks structure itself.
    max_components : int
        The most components that a search may give a family.
    n_init : int
        Restarts; the best is kept.
    max_iter : int
        The most iterations in each restart.
    tol : float
        The fit has converged once an iteration gains less than this, per row.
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
    n_components_, n_iter_ : int
    regularizers_ : tuple of Regularizer
        With the strengths that cross-validation chose.
    converged_ : bool
    history_ : array of shape (n_iter_,)
        The objective per row at each iteration of the best restart.
    """

    def __init__(
        self,
        family: str | Family | Sequence[tuple[str | Family, int | str]] = "gaussian",
        n_components: int | str = "auto",
        *,
        optimizer: str | Optimizer = "auto",
        regularizer: str | Regularizer | Sequence[str | Regularizer] = "likelihood",
        integrator: str | Integrator = "auto",
        complexity: str | float = "auto",
        max_components: int = 256,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        callback: Callable[[Step], object] | None = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.optimizer = optimizer
        self.regularizer = regularizer
        self.integrator = integrator
        self.complexity = complexity
        self.max_components = max_components
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X. Whole-number weights are counts; others are relative."""
        n_init, max_iter = check_count("n_init", self.n_init), check_count("max_iter", self.max_iter)
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None; got {self.callback!r}.")
        if self.verbose is not None:
            check_count("verbose", int(self.verbose) if isinstance(self.verbose, bool) else self.verbose, 0)
        rng = as_rng(self.random_state, "random_state")
        with threads(self.n_jobs), serial_blas:
            problem = self._problem(Rows.checked(X, sample_weight))
            result = fit(
                problem,
                choose("optimizer", self.optimizer, problem),
                rng,
                n_init=n_init,
                max_iter=max_iter,
                callback=self.callback,
                show_progress=None if self.verbose is None else bool(self.verbose),
            )
        self._adopt_fit(result, rng, max_iter)
        self.regularizers_ = result.regularizers
        return self

    def _problem(self, rows: Rows) -> Problem:
        choices = self.regularizer if isinstance(self.regularizer, list | tuple) else [self.regularizer]
        regularizers = tuple(resolve("regularizer", choice) for choice in choices)
        parts = tuple(part._replace(family=part.family.prepare(rows.columns)) for part in self._parts(rows.d))
        if isinstance(self.complexity, str):
            automatic = 0 if any(regularizer.ranks_structure for regularizer in regularizers) else 2
            costs = {"auto": automatic, "aic": 1, "bic": math.log(rows.total) / 2}
            check_choice("complexity", self.complexity, costs)
            complexity = costs[self.complexity]
        else:
            complexity = check_number("complexity", self.complexity)
        integrator = choose("integrator", self.integrator, rows.d)
        return Problem(rows, parts, integrator, regularizers, check_number("tol", self.tol), complexity)

    def _parts(self, d: int) -> list[Part]:
        most = check_count("max_components", self.max_components, 1, MAX_COMPONENTS)

        def part(choice: object, count: object, argument: str) -> Part:
            family = resolve("family", choice)
            if is_auto(count):
                return Part(family, 1, 1 if family.is_fixed(d) else most)
            return Part(family, check_count(f'{argument}, if not "auto",', count))

        if not isinstance(self.family, list | tuple):
            return [part(self.family, self.n_components, "n_components")]
        if not self.family or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in self.family):
            raise ValueError(f"A list of families must hold (family, count) pairs; got {self.family!r}.")
        parts = [part(choice, count, "A family's count") for choice, count in self.family]
        if not is_auto(self.n_components) and self.n_components != sum(part.limit for part in parts):
            raise ValueError(f"n_components={self.n_components!r} disagrees with the counts in family. Leave it out.")
        return parts

    @property
    def means_(self) -> Array:
        return self._model().component_moments()[0]

    @property
    def covariances_(self) -> Array:
        return self._model().component_moments()[1]

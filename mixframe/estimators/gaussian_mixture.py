"""scikit-learn's GaussianMixture, on mixframe's fit loop."""

import contextlib
import math
import warnings
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from mixframe.common.arguments import as_rng, check_choice, check_count, check_number, is_auto
from mixframe.common.checks import column_label
from mixframe.common.types import Array, Rng, Seed
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.estimators.single import MixtureEstimator
from mixframe.estimators.sklearn_habits import COVARIANCE_TYPES, SklearnHabits
from mixframe.estimators.sklearn_starts import given_array, given_covariances, named_start
from mixframe.family.queries import Values
from mixframe.fit.loop import Fit
from mixframe.fit.problem import Part, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import tie_proof_start
from mixframe.model.model import Model
from mixframe.plugin.registry import lookup

ASSIGNABLE = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


class CollapseWarning(UserWarning):
    """A component has shrunk onto tied values, where its density says more about rounding than about the data."""


@dataclass(eq=False, repr=False)
class GaussianMixture(SklearnHabits, MixtureEstimator):
    """Maximum-likelihood Gaussian mixture with the arguments, attributes and methods of scikit-learn's.

    Three defaults are safer; a number given for any of them means what it means in scikit-learn.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical"}
    tol : float or "auto"
        "auto" accelerates EM and stops at a gain of 1e-6 per row, or up to 1e-4 past 32 columns. A number takes plain
        EM steps.
    reg_covar : float or "auto"
        "auto" adds a ridge that follows each component's own spread, so that units do not matter.
    max_iter : int
    n_init : int
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}
    weights_init, means_init, precisions_init : array or None
    random_state : int, Generator, RandomState or None
    warm_start : bool
    verbose, verbose_interval : int
    fixed, forgetting
        As in `Mixture`.
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_, n_iter_, lower_bound_, lower_bounds_
        As in scikit-learn.
    model_ : Model
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float | str = "auto"
    reg_covar: float | str = "auto"
    max_iter: int = 1000
    n_init: int = 1
    init_params: str = "kmeans"
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    random_state: Seed = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    fixed: Any = None
    forgetting: float = 0.0
    n_jobs: int | None = None
    _momentum: object = field(default=None, init=False)  # of a fit that `max_iter` cut short, for a warm start
    _last_scale: str | None = field(default=None, init=False)  # the covariances, precisions or roots: the last assigned

    def _fit(self, recipe: Recipe, rows: Rows, rng: Rng) -> Fit:
        n_init = self._checked_starts()
        warm = self.warm_start and "model_" in vars(self) and "_stream" not in vars(self)
        unset = all(given is None for given in (self.weights_init, self.means_init, self.precisions_init))
        # The fit loop knows this start by name, as one whose components it may reorder to suit `fixed`.
        fresh = tie_proof_start if unset and self.init_params == "kmeans" else self._start
        fit = recipe.fit(
            rows,
            rng,
            self._reporter(),
            start=self._warm_start if warm else fresh,
            score=getattr(self, "lower_bound_", None) if warm else None,
            memory=self._momentum if warm and self._has_settings(recipe) else None,
            n_init=1 if warm else n_init,
        )
        if self.verbose:
            print(f"Best start {'converged' if fit.converged else 'did not converge'}: {fit.state.score:.5f}")
        return fit

    def _review(self, model: Model, rows: Rows) -> None:
        _warn_of_collapse(model, rows)

    def _adopt_fit(self, model: Model, fit: Fit, recipe: Recipe, rng: Rng) -> None:
        super()._adopt_fit(model, fit, recipe, rng)
        self._last_scale = None
        self._momentum = None if fit.converged else fit.state.memory
        self.lower_bounds_ = fit.history.tolist()
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else fit.state.score

    def _family(self) -> Any:
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        floor = None if is_auto(self.reg_covar) else check_number("reg_covar", self.reg_covar)
        return lookup("family", "gaussian")(self.covariance_type, prior=0.0, rounding=False, floor=floor)

    def _recipe(self) -> Recipe:
        part = Part(self._family(), check_count("n_components", self.n_components))
        tol = "auto" if is_auto(self.tol) else check_number("tol", self.tol)
        return Recipe(
            (part,),
            lookup("optimizer", "em")(accelerate=is_auto(self.tol)),
            tol=tol,
            fixed=self.fixed,
            max_iter=check_count("max_iter", self.max_iter, 0),
        )

    def _start(self, problem: Problem, rng: Rng) -> Model:
        family, count, _ = problem.parts[0]
        d = problem.rows.d
        weights = given_array("weights_init", self.weights_init, (count,))
        means = given_array("means_init", self.means_init, (count, d))
        covariances = given_covariances(self.precisions_init, self.covariance_type, count, d)
        if weights is not None and not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-6):
            raise ValueError(f"weights_init must be at least zero and sum to one; got {weights}.")
        if weights is None or means is None or covariances is None:
            model = named_start(self.init_params, problem, rng, means)
            if weights is None and means is None and covariances is None:
                return model
            weights = model.weights if weights is None else weights
            means = model.blocks[0].params["means"] if means is None else means
            covariances = _known(model, "covariances") if covariances is None else covariances
        block = Block(family, Values(family).from_known(means=means, covariances=covariances), count, d)
        return Model((block,), weights / weights.sum(), problem.rows.schema)

    def _warm_start(self, problem: Problem, rng: Rng) -> Model:
        (old,) = self._model().blocks
        self._check_warm_start(self.model_, old.family.options()["covariance"], problem.rows)
        family = problem.parts[0].family
        return Model((replace(old, family=family, held={}),), self.model_.weights, problem.rows.schema)

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning fitted attributes, as scikit-learn allows, builds a new model once they agree with each other."""
        if name not in ASSIGNABLE:
            return super().__setattr__(name, value)  # type: ignore[no-any-return]
        known = self.__dict__.get("_assigned") or {}
        if not known and "model_" in self.__dict__:
            known = {"weights_": self.weights_, "means_": self.means_, "covariances_": self.covariances_}
        if name in ASSIGNABLE[2:]:
            if self._has_followed(name, value):
                return None
            self._last_scale = name
            known = {key: array for key, array in known.items() if key not in ASSIGNABLE[2:]}
        self._assigned = known | {name: np.array(value, dtype=float)}
        with contextlib.suppress(ValueError):
            self._model()

    def _has_followed(self, name: str, value: Any) -> bool:
        """Whether the value only reorders what followed from assigning another of the three scales.

        A script for scikit-learn reorders each of them in turn, which must not move the components twice.
        """
        if self._last_scale in (None, name) or "_assigned" in vars(self) or self.covariance_type == "tied":
            return False
        own, given = getattr(self, name), np.asarray(value, dtype=float)
        return own.shape == given.shape and sorted(map(np.ndarray.tobytes, own[:, None])) == sorted(
            map(np.ndarray.tobytes, given[:, None])
        )

    def _model(self) -> Model:
        if assigned := self.__dict__.get("_assigned"):
            model = assembled(self._family(), assigned)
            names = self.model_.columns if "model_" in self.__dict__ and self.model_.d == model.d else None
            self._adopt(
                replace(model, schema=model.schema.named(names or [None] * model.d)),
                self.__dict__.get("_rng") or as_rng(self.random_state),
            )
        return super()._model()

    def _adopt(self, model: Model, rng: Rng) -> None:
        self.__dict__.pop("_assigned", None)
        super()._adopt(model, rng)

    @property
    def means_(self) -> Array:
        return self._model().blocks[0].params["means"]

    @property
    def covariances_(self) -> Array:
        return self._as_fixed(_known(self._model(), "covariances"))

    @property
    def precisions_cholesky_(self) -> Array:
        return _known(self._model(), "precision_roots")

    @property
    def precisions_(self) -> Array:
        root = self.precisions_cholesky_
        return root @ root.mT if _is_dense(self.model_.blocks[0].family) else root**2


def assembled(family: Any, assigned: dict[str, Array]) -> Model:
    """The model that assigned attributes describe."""
    if len(assigned) < 3:
        raise NotFittedError(f"Only {list(assigned)} are set. Set weights_, means_ and covariances_, or call `fit`.")
    dense = _is_dense(family)
    covariances, precisions = assigned.get("covariances_"), assigned.get("precisions_")
    if (root := assigned.get("precisions_cholesky_")) is not None:
        precisions = root @ root.mT if dense else root**2
    if precisions is not None:
        covariances = np.linalg.inv(precisions) if dense else 1 / precisions
    return Model.build(family, assigned["weights_"], means=assigned["means_"], covariances=covariances)  # type: ignore[arg-type]


def _is_dense(family: Any) -> bool:
    return bool(family.form.dense)


def _known(model: Model, name: str) -> Array:
    """What the family's form of covariance gives under this name, in scikit-learn's shape."""
    family: Any = model.blocks[0].family
    return np.asarray(getattr(family.form, name)(model.blocks[0].params))


def _warn_of_collapse(model: Model, rows: Rows) -> None:
    block, columns = model.blocks[0], rows.columns
    for k in np.flatnonzero(model.weights * rows.total < 1e-6)[:1]:
        message = f"Component {k} owns no rows. Start it nearer to the data, or use fewer components."
        return warnings.warn(message, CollapseWarning, stacklevel=4)
    variances = _known(model, "covariances")
    deviations = np.sqrt(
        variances.diagonal(0, -2, -1) if _is_dense(block.family) else variances.reshape(block.count, -1)
    )
    collapsed = (deviations < columns.step / math.sqrt(12)) & ~columns.constant
    if collapsed.any():
        k, j = map(int, np.argwhere(np.broadcast_to(collapsed, (block.count, rows.d)))[0])
        warnings.warn(
            f"Component {k} collapsed onto tied values of {column_label(j, rows.names)}, whose step is "
            f"{columns.step[j]:.3g}. Its density there is a spike. Use fewer components, or mixframe.Mixture, "
            "which allows for rounding.",
            CollapseWarning,
            stacklevel=4,
        )

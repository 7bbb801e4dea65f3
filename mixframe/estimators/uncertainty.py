"""Standard errors, intervals and stability for a fitted mixture."""

import functools
import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from mixframe.common.arguments import as_rng, check_choice, check_count, check_number, split
from mixframe.common.deferred import Deferred
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng, Seed
from mixframe.common.views import GAP, Table, View, Viewed
from mixframe.common.workers import in_order, parallel_map, serial_blas, threads
from mixframe.data.remote import check_in_memory
from mixframe.distributions.block import Block
from mixframe.estimators.single import MixtureEstimator
from mixframe.family.conditioning import Conditioning
from mixframe.family.parameters import Angles, unwrapped
from mixframe.inference.bootstrap import Replicate, Resampler
from mixframe.io.text import mean_and_sd_text, value_text
from mixframe.model.model import Model
from mixframe.model.profile import SHOWN_LEVELS, Profile, Statistic, Traits, column_periods
from mixframe.model.study_model import StudyModel
from mixframe.model.summary import prior_note
from mixframe.schema.dates import time_unit
from mixframe.studies.coefficients import Coefficients
from mixframe.transforms.encoding import skipped_steps
from mixframe.transforms.monotone import Monotone
from mixframe.transforms.typed import with_marks

PARAMETERS = ("weights", "means", "covariances", "probabilities")


def bootstrap(
    fit: MixtureEstimator,
    X: Any,
    n: int = 200,
    *,
    sample_weight: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    groups: Any = None,
    labels: Any = None,
) -> "Bootstrap":
    """Refit a mixture to n reweightings of the rows that it was fitted on, to see how far its figures could be out.

    Parameters
    ----------
    fit : Mixture or GaussianMixture
        Its families and its number of components are taken as given.
    X, sample_weight, groups, labels
        As they were given to `fit`. Groups are reweighted whole.
    n : int
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    """
    if not isinstance(fit, MixtureEstimator):
        raise ValueError(f"fit must be a fitted Mixture or GaussianMixture; got {type(fit).__name__}.")
    check_in_memory(X, "bootstrap")
    last, n, rng = fit._last_fit(), check_count("n", n, 2), as_rng(random_state, "random_state")
    study = own if isinstance(own := vars(fit)["model_"], StudyModel) else None
    model, results = _shown(study) if study else last.model, list[tuple[Replicate, Model, Traits]]()

    def work(rng: Rng) -> list[tuple[Replicate, Model, Traits]]:
        if not (replicate := resampler(rng)):
            return []
        shown = _shown(replace(study, inner=replicate.model, weights=replicate.weights)) if study else replicate.model
        return [(replicate, shown, _traits(shown))]

    def take(result: list[tuple[Replicate, Model, Traits]]) -> None:
        results.extend(result)
        progress.advance(1)

    with threads(n_jobs), serial_blas, Progress("bootstrap", total=n) as progress:
        rows = fit._rows(X, sample_weight, groups, labels)
        if rows.design is not None:
            rows = replace(rows, design=replace(rows.design, has_prior=not vars(fit)["maximum_likelihood"]))
        resampler = Resampler(fit._recipe(), last, rows, rng)
        in_order(work, split(rng, n), take)
    if len(results) < n:
        message = f"{n - len(results)} of {n} refits broke down. Use fewer components, or a family with a prior."
        if len(results) < 2:
            raise ValueError(message)
        warnings.warn(message, FitFailedWarning, stacklevel=2)
    replicates, models, traits = zip(*results, strict=True)
    *plain, tables = zip(*traits, strict=True)
    stacked = Traits._make([*map(np.array, plain), tuple(map(np.array, zip(*tables, strict=True)))])
    if not _is_regression(model) and (periods := column_periods(model.distribution)).any():
        stacked = stacked._replace(means=unwrapped(stacked.means, Traits.of(model.distribution).means, periods))
    stability = np.mean([each.overlaps for each in replicates], axis=0)
    if not (study and study.has_coefficients):
        return Bootstrap(model, models, stability, stacked)
    return Bootstrap(model, models, stability, stacked, study, np.array([study.estimates(x.model) for x in replicates]))


def _shown(study: StudyModel) -> Model:
    """The model whose figures are reported."""
    return replace(study.inner, weights=study.weights, membership=None) if study.is_regression else study.indicators


def _is_regression(model: Model) -> bool:
    return bool(Conditioning(model.blocks[0].family).roles)


def _traits(model: Model) -> Traits:
    """A regression has only its weights."""
    if not _is_regression(model):
        return Traits.of(model.distribution)
    return Traits(model.weights, np.empty(0), np.empty(0), ())


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Viewed):
    """The refits of a `model`, with their components in its order. Print it, or take its `records`.

    stability: for each component, the mean Jaccard index of the rows that it gets in the model and in a refit, (K,).
    traits: the refits' figures, along a first axis.
    study, estimates: the fitted model, if it has coefficients, and those of the refits.

    A `parameter` is "weights" (K,), "means" (K, d), "covariances" (K, d, d), or the "probabilities" (K, values) of the
    levels or the atoms of one `column`; or a study's "coefficients", in the order of their records.
    Or it is any other that a family learns, named and shaped as
    in `model.blocks[i].params`. Among several families it is (K, ...), and NaN for the components that lack it. Such a
    parameter is in the family's coordinates, and a warning says if those are not the table's.

    An angle is taken within half a turn of the model's own, so its interval may reach beyond the column's range.
    """

    model: Model
    models: tuple[Model, ...]
    stability: Array
    traits: Traits
    study: StudyModel | None = None
    estimates: Array | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names that `replicates`, `standard_error` and `interval` take."""
        if _is_regression(self.model):
            return "weights", "coefficients", *["deviations"] * (self._deviations is not None)
        learned = (name for block in self.model.blocks for name, kind in block.kinds.items() if kind.size)
        return tuple(dict.fromkeys([*PARAMETERS, *["coefficients"] * bool(self.study), *learned]))

    def replicates(self, parameter: str, column: int | str | None = None) -> Array:
        """A parameter in each refit, (n, ...)."""
        check_choice("parameter", parameter, self.parameters)
        if parameter == "probabilities":
            return self.traits.probabilities[self.model.schema.marked_place(column)]
        if column is not None:
            raise ValueError(f'column is for "probabilities". Index the {parameter} by the place of the column.')
        if parameter == "coefficients" and self.estimates is not None:
            return self.estimates
        if parameter == "deviations" and self._deviations is not None:
            return self._deviations
        if parameter not in PARAMETERS:
            return self._learned(parameter)
        if parameter == "weights":
            return self.traits.weights
        return self._means if parameter == "means" else self._covariances

    @functools.cached_property
    def _deviations(self) -> Array | None:
        """A Gaussian regression's."""
        own = Conditioning(self.model.blocks[0].family).deviations
        found = [own(model.blocks[0].params) if own else None for model in self.models]
        return None if found[0] is None else np.array(found)

    def coefficients(self) -> Coefficients:
        """A study's own, with the refits' standard errors in place of the information matrix's. Print it."""
        if not self.study or self.estimates is None:
            raise ValueError("Only a fit with covariates or a regression has coefficients.")
        covariance = Deferred(np.atleast_2d(np.cov(self.estimates.T)))
        own = replace(self.study, covariance=covariance, is_robust=False).coefficients()
        return replace(own, notes=(f"The errors are from {len(self.models)} refits.", *own.notes))

    def _learned(self, name: str) -> Array:
        """A family's own parameter in each refit."""
        blocks, n = self.model.blocks, len(self.models)
        kinds = {i: block.kinds[name] for i, block in enumerate(blocks) if name in block.kinds}
        shape, *others = {kind.shape for kind in kinds.values()}
        if others:
            raise ValueError(
                f"The families' {name} differ in shape. Read each from the blocks of the refits' `models`."
            )
        if changed := sorted({j for i in kinds for j in _changed_columns(self.model, blocks[i], name)}):
            titles = ", ".join(repr(self.model.schema.titles[j]) for j in changed)
            warnings.warn(
                f"The {name} are in the family's coordinates, in which {titles} is warped or counted in steps. "
                'The "means" and "covariances" are in the table\'s units.',
                stacklevel=3,
            )
        stacked = np.full((n, self.model.n_components, *shape), np.nan)
        for i, kind in kinds.items():
            values = np.array([model.blocks[i].params[name] for model in self.models])
            if isinstance(kind, Angles):
                values = unwrapped(values, blocks[i].params[name], kind.period)
            if len(blocks) == 1:
                return values
            stacked[:, self.model.spans[i]] = values[:, None] if kind.shared else values
        return stacked

    @functools.cached_property
    def _means(self) -> Array:
        """With the atoms and the levels that are numbers, as in `Mixture.means_`."""
        means = self.traits.means.copy()
        for j, (column, table) in enumerate(zip(self.model.schema, self.traits.probabilities, strict=True)):
            rest = None if column.levels or column.is_constant else means[..., j]
            means[..., j] = with_marks(table, column.marks, rest)[0] if column.is_number else np.nan
        return means

    @functools.cached_property
    def _covariances(self) -> Array:
        return np.array(parallel_map(lambda model: model.component_moments()[1], self.models))

    def standard_error(self, parameter: str, column: int | str | None = None) -> Array:
        """The standard deviation of a parameter over the refits, in its own shape."""
        return _error(self.replicates(parameter, column))

    def interval(self, parameter: str, level: float = 0.95, column: int | str | None = None) -> Array:
        """The lower and the upper ends of a parameter's percentile intervals, (2, ...)."""
        return _interval(self.replicates(parameter, column), level)

    @functools.cached_property
    def profile(self) -> Profile:
        """The model's own."""
        return (self.study.indicators if self.study else self.model).profile()

    def ends(self, line: Statistic, level: float = 0.95) -> Array:
        """The intervals of one line of the profile, (2, K)."""
        return _interval(line.of(self.traits), level)

    def records(self, level: float = 0.95) -> list[dict[str, Any]]:
        """The profile's records, each with its standard error and its interval. A regression has its coefficients'."""
        if _is_regression(self.model):
            return self.coefficients().records(level)
        lines = [line for line, _ in self.profile.keys()]  # noqa: SIM118
        figures = np.hstack([[_error(line.of(self.traits)), *self.ends(line, level)] for line in lines]).T.tolist()
        return [
            record | dict(zip(("standard_error", "low", "high"), own, strict=True))
            for record, own in zip(self.profile.records(), figures, strict=True)
        ]

    def _view(self) -> View:
        shares = (
            f"{w:.1%} +- {100 * e:.1f}" for w, e in zip(self.model.weights, _error(self.traits.weights), strict=True)
        )
        rows = [["component", "", *map(str, range(self.model.n_components))], ["share", "", *shares]]
        rows.append(["stability", "", *(f"{each:.2f}" for each in self.stability)])
        if _is_regression(self.model):
            return [Table(rows, 2, 2), GAP, *self.coefficients()._view()]
        profile = self.profile
        for j in profile.order:
            rows += [[*profile.stub(line), *self._cells(line)] for line in profile.lines(j, SHOWN_LEVELS)]
            rows += profile.omitted(j, len(rows[0]))
        note = f"Each figure has its standard error, from {len(self.models)} refits."
        return [Table(rows, 2, 2), note, prior_note(self.model.blocks)]

    def _cells(self, line: Statistic) -> list[str]:
        pairs = zip(line.of(self.profile.traits), _error(line.of(self.traits)), strict=True)
        if line.kind == "probability":
            return [f"{value:.1%} +- {100 * error:.1f}" for value, error in pairs]
        column, cells = self.model.schema[line.j], []
        for value, error in pairs:
            if column.unit and math.isfinite(value):
                name, size = time_unit(column.unit, error if line.kind == "mean" else value)
                shown = value_text(column, value) if line.kind == "mean" else f"{value / size:.3g}"
                cells.append(f"{shown} +- {error / size:.2g} {name}")
            else:
                cells.append(mean_and_sd_text(value, error, "{} +- {}", 2))
        return cells


def _changed_columns(model: Model, block: Block, name: str) -> list[int]:
    """The table's columns that a parameter describes, and that its family does not see as they are."""
    owners = [columns.tolist() for factor, columns in block.factors for _ in factor.kinds]
    columns = owners[list(block.kinds).index(name)] if owners else range(block.d)
    (origin, step), warp = model.distribution.transform.affine, Monotone.of(block).warp
    changed = (origin != 0) | (step != 1) | [len(skipped_steps(column)) > 0 for column in model.schema]
    if warp:
        changed |= warp.changed[: model.d]
    return [j for j in columns if j < model.d and changed[j] and not model.schema[j].levels]


def _error(replicates: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a variance may be infinite
        return np.asarray(replicates.std(axis=0, ddof=1))


def _interval(replicates: Array, level: float) -> Array:
    tail = (1 - check_number("level", level, 0, 1)) / 2
    # Weibull's quantiles leave that share outside on average, however few the refits.
    with np.errstate(invalid="ignore"):
        return np.asarray(np.quantile(replicates, [tail, 1 - tail], axis=0, method="weibull"))

"""A table of mixtures, from which to choose the family and the number of components."""

import functools
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from mixframe.common.arguments import as_rng, check_choice, check_count
from mixframe.common.progress import Progress
from mixframe.common.types import Seed
from mixframe.common.views import Table, View, Viewed, as_text
from mixframe.common.workers import serial_blas, threads
from mixframe.data.remote import as_rows
from mixframe.estimators.mixture import Mixture
from mixframe.estimators.study import censored_form, roles_of
from mixframe.family.contract import Family
from mixframe.family.learning import Priors
from mixframe.fit.finishing import in_table_columns
from mixframe.fit.loop import MAX_COMPONENTS
from mixframe.fit.recipe import shared_types
from mixframe.inference.faults import faults
from mixframe.model.summary import prior_note
from mixframe.plugin.registry import lookup, resolve
from mixframe.selection.grid import Grid
from mixframe.studies.layout import Layout, Study
from mixframe.transforms.table import TableTransform
from mixframe.type_inference.requests import Types

CRITERIA = ("bic", "icl", "aic")
LEVEL = 0.05  # past the best count, tests go on only while they reject at this level


def select(
    X: Any,
    n_components: int | Iterable[int] = range(1, 10),
    families: str | Family | Sequence[str | Family] | None = None,
    *,
    criterion: str = "bic",
    test: int = 0,
    maximum_likelihood: bool = False,
    types: Types = None,
    sample_weight: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    weighting: str = "auto",
    covariates: Any = None,
    censored: Any = None,
    groups: Any = None,
    labels: Any = None,
) -> "Selection":
    """Fit each family with each number of components, and give the figures by which to choose among them.

    Parameters
    ----------
    X, sample_weight, weighting, types, covariates, censored, groups, labels
        As for `Mixture`. Every family reads the columns in the same way, so that their likelihoods compare.
    n_components : int, or several
    families : family, list of families, or None
        A code such as "VEV" is the auto family with that form of covariance. None is every code that suits the table.
    criterion : {"bic", "icl", "aic"}
    test : int
        If not 0, the best family's counts are each tested against one fewer, on so many tables drawn from the smaller.
    maximum_likelihood : bool
        The families have no priors and no allowance for rounding, as in mclust and poLCA.
    random_state : int, Generator, RandomState or None
    n_jobs : int or None
        Threads; None for every core. The result does not depend on it.
    """
    check_choice("criterion", criterion, CRITERIA)
    check_choice("maximum_likelihood", maximum_likelihood, (True, False))
    counts, test, rng = _counts(n_components), check_count("test", test, 0), as_rng(random_state, "random_state")
    if test and not any(count - 1 in counts for count in counts):
        raise ValueError("test compares K components with K - 1, so n_components must have both, as in range(1, 5).")
    pool = pool_of(families, maximum_likelihood)
    with threads(n_jobs), serial_blas, Progress("sizes", total=len(counts)) as progress:
        supported, layout = shared_types(list(pool.values())), None
        if study := Study(covariates, censored, roles_of(list(pool.values())), groups, labels, not maximum_likelihood):
            if test and (censored or labels is not None or sample_weight is not None):
                raise ValueError("In a study, test cannot draw tables with labels, censoring or weights. Use the BIC.")
            layout, rows = study.read(X, sample_weight, supported, types, weighting)
        else:
            rows = as_rows(X, sample_weight, supported, types, weighting)
        transform = TableTransform.fit(rows, list(pool.values()))
        if (
            families is None and (real := sum(c.type == "real" and not c.role for c in transform.inner)) < 2
        ):  # only volumes can differ, if those
            pool = {code: pool[code] for code in codes()[:2]} if real else {"auto": pool[codes()[-1]]}
        grid = Grid(rows, [censored_form(f) if censored else f for f in pool.values()], criterion, transform)
        grid.fill(counts, rng, progress)
        if not grid.fits:
            raise ValueError(f"No mixture could be fitted. {grid.failures[min(grid.failures)]}")
        (i, best), p_values = grid.ranking()[0], {}
        for count in (k for k in counts if test and (i, k) in grid.fits and (i, k - 1) in grid.fits):
            p_values[i, count] = grid.p_value(i, count, test, rng)
            if count > best and p_values[i, count] > LEVEL:
                break
    settings = {"types": types, "weighting": weighting, "random_state": random_state, "n_jobs": n_jobs}
    settings |= {"covariates": covariates, "censored": censored, "maximum_likelihood": maximum_likelihood}
    return Selection(list(pool), counts, grid, p_values, settings, list(pool.values()), layout)


def codes() -> Sequence[str]:
    """mclust's names for forms of covariance."""
    return tuple(lookup("option", "composed").codes)


def _counts(n_components: Any) -> list[int]:
    listed = (
        n_components if isinstance(n_components, Iterable) and not isinstance(n_components, str) else [n_components]
    )
    if not (counts := sorted({check_count("Each of n_components", k, 1, MAX_COMPONENTS) for k in listed})):
        raise ValueError(f"n_components must have at least one number; got {n_components!r}.")
    return counts


def pool_of(choices: Any, is_plain: bool) -> dict[str, Family]:
    """The families, by what the table calls them."""
    auto, gaussian = lookup("family", "auto")(), lookup("family", "gaussian")
    pool, choices = {}, codes() if choices is None else choices
    for choice in choices if isinstance(choices, list | tuple) else [choices]:
        if isinstance(choice, str) and choice in codes():
            pool[choice] = auto.with_options(numbers=gaussian(choice))
        else:
            pool[str(resolve("family", choice))] = resolve("family", choice)
    if not pool:
        raise ValueError("families must have at least one family.")
    return {name: Priors(family).without_prior() if is_plain else family for name, family in pool.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Viewed):
    """The fits of the named `families` with each of the `counts` of components. Print it, or take its `records`."""

    families: list[str]
    counts: list[int]
    _grid: Grid
    _p_values: dict[tuple[int, int], float]
    _settings: dict[str, Any]
    _families: list[Family]
    _layout: Layout | None

    @property
    def criterion(self) -> str:
        return self._grid.criterion

    @functools.cached_property
    def best(self) -> Mixture:
        """The fitted mixture with the lowest criterion."""
        i, count = self._grid.ranking()[0]
        return self.mixture(count, self.families[i])

    def mixture(self, n_components: int, family: str | None = None) -> Mixture:
        """The fitted mixture of one line of the table. By default its family is the best one's."""
        check_choice("family", family, (*self.families, None))
        grid = self._grid
        key = (grid.ranking()[0][0] if family is None else self.families.index(family), n_components)
        if not isinstance(n_components, Integral) or key not in grid.fits:
            reason = grid.failures.get(key, f"It has the counts {self.counts}.")
            raise ValueError(f"The table has no fit with n_components={n_components!r}. {reason}")
        mixture, fit = Mixture(self._families[key[0]], n_components, **self._settings), grid.fits[key].fit
        state = replace(fit.state, model=in_table_columns(fit.model, grid.transform))
        fit = replace(fit, state=state, transform=grid.transform)
        model = mixture._model_of(fit, grid.rows, self._layout)
        for fault in faults(model, grid.rows, fit, False):
            warnings.warn(fault, stacklevel=2)
        return mixture._adopt_table(model, fit, grid.rows, mixture._new_rng())

    def _record(self, key: tuple[int, int]) -> dict[str, Any]:
        named = {"family": self.families[key[0]], "n_components": key[1]}
        return named | self._grid.fits[key].figures._asdict() | {"p_value": self._p_values.get(key, math.nan)}

    def records(self) -> list[dict[str, Any]]:
        """A dict for each fit, best first, to make a data frame from."""
        return [self._record(key) for key in self._grid.ranking()]

    @property
    def failures(self) -> dict[tuple[str, int], str]:
        """Why the table lacks a family at a count."""
        lacking = sorted(self._grid.failures.keys() - self._grid.fits.keys())
        return {(self.families[i], count): self._grid.failures[i, count] for i, count in lacking}

    def summary(self, everything: bool = False) -> str:
        """As text: the best family at every count, and then each other family's best, or `everything`."""
        return as_text(self._view(everything))

    def _view(self, everything: bool = False) -> View:
        ranking = self._grid.ranking()
        (first, count), bests = ranking[0], {key[0]: key for key in reversed(ranking)}.values()
        keys = sorted(key for key in ranking if key[0] == first)
        keys += [key for key in ranking if key[0] != first and (everything or key in bests)]
        rows = [["family", "K", "log-likelihood", "parameters", "AIC", "BIC", "ICL", "entropy", "smallest", "p", ""]]
        for key in keys:
            name, k, likelihood, size, *criteria, entropy, smallest, p = self._record(key).values()
            cells = [name, str(k), f"{likelihood:.2f}", str(size), *(f"{each:.2f}" for each in criteria)]
            cells += [f"{entropy:.3f}" * (k > 1), f"{smallest:.1%}", f"{p:.3f}" * (key in self._p_values)]
            rows.append([*cells, "*" * (key == ranking[0])])
        table = Table([row if self._p_values else row[:-2] + row[-1:] for row in rows])
        lines = [f"* The lowest {self.criterion.upper()} of {len(ranking)} fits."]
        if len(self.counts) > 1 and count == self.counts[-1]:
            lines[-1] += " It has the most components that were tried, and more may do better."
        if failures := self.failures:
            lines.append(f"{len(failures)} more could not be fitted. {next(iter(failures.values()))}")
        return [table, *lines, prior_note(self._grid.fits[ranking[0]].fit.model.blocks)]

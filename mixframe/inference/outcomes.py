"""How outcomes differ among classes that were found without them, by the method of Bolck, Croon and Hagenaars.

Rows are assigned to the classes in proportion to their responsibilities, and the inverse of the classification table
undoes the mixing. The errors include what the fit itself leaves unsure, as in Murphy and Topel's two-step estimator.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.checks import check_cells
from mixframe.common.types import Array
from mixframe.common.views import Table, View, Viewed
from mixframe.inference.information import Information
from mixframe.io.reading import field_cells
from mixframe.io.tables import as_table
from mixframe.io.text import mean_and_sd_text, printable, value_text
from mixframe.io.writing import column_objects
from mixframe.model.model import Model
from mixframe.schema.schema import Column, Schema
from mixframe.studies.coefficients import normal_figures
from mixframe.studies.inputs import Source, kinds_by_place
from mixframe.type_inference.requests import Types

MOST_LEVELS = 100
SINGULAR = 1e10  # the condition number of a classification table that cannot be undone


class Figure(NamedTuple):
    """An outcome's "mean", "sd", or "probability" of a level, in each class and overall."""

    statistic: str
    level: int
    values: Array
    errors: Array
    overall: float


class Outcome(NamedTuple):
    """`p_value` is of Wald's test that its mean, or each level's probability, is the same in every class."""

    name: str
    column: Column
    figures: tuple[Figure, ...]
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes(Viewed):
    """Each outcome's figures in each class. Print it, or take its `records`."""

    outcomes: tuple[Outcome, ...]
    note: str

    @property
    def p_values(self) -> dict[str, float]:
        """By outcome, of the test that it is the same in every class."""
        return {outcome.name: outcome.p_value for outcome in self.outcomes}

    def records(self, level: float = 0.95) -> list[dict[str, Any]]:
        """As a profile's records, each with its standard error, its interval and its outcome's p-value."""
        return [
            {"column": name, "statistic": figure.statistic}
            | {"level": column_objects(column, column.cells)[figure.level] if column.levels else None}
            | {"component": k, "value": value, "overall": figure.overall}
            | normal_figures(value, error, level)
            | {"p_value": p_value}
            for name, column, figures, p_value in self.outcomes
            for figure in figures
            for k, (value, error) in enumerate(zip(figure.values.tolist(), figure.errors.tolist(), strict=True))
        ]

    def _view(self) -> View:
        rows = [["outcome", "", *map(str, range(len(self.outcomes[0].figures[0].values))), "p"]]
        for name, column, figures, p_value in self.outcomes:
            for i, figure in enumerate(figures[len(column.levels) == 2 :]):
                label = value_text(column, column.cells[figure.level]) if column.levels else figure.statistic
                rows.append([printable(name) * (not i), label, *_cells(column, figure), f"{p_value:.2g}" * (not i)])
        note = "Each figure has its standard error. p tests that the outcome is the same in every class."
        return [Table(rows, 2, 2), note, self.note]


def _cells(column: Column, figure: Figure) -> Iterator[str]:
    for value, error in zip(figure.values, figure.errors, strict=True):
        if column.levels:
            yield f"{value:z.1%} +- {100 * error:.1f}"
        elif column.unit and figure.statistic == "mean":
            yield f"{value_text(column, value)} +- {error:.2g}"
        else:
            yield mean_and_sd_text(value, error, "{} +- {}", 2)


def read_outcomes(outcomes: Any, n: int, types: Types, modelled: Schema) -> tuple[Schema, Array]:
    """Their schema and their cells."""
    if len((table := as_table(outcomes)).shape) == 1:
        name = getattr(outcomes, "name", None)
        table = as_table({name if name and isinstance(name, str) else "outcome": outcomes})
    if len(table.shape) != 2 or table.shape[0] != n:
        raise ValueError(f"outcomes must have a row for each of the {n} rows of X; got shape {table.shape}.")
    for name in sorted(set(table.names or ()) & set(modelled.names or ()))[:1]:
        raise ValueError(
            f"The outcome {name!r} helped to make the classes, so it cannot be corrected. See `profile()`."
        )
    kinds = kinds_by_place(table, types, range(table.shape[1]))
    sources = [
        Source.of(table, j, "outcome", None, kinds.get(j)) for j in range(table.shape[1]) if kinds.get(j) != "ignore"
    ]
    Y = np.column_stack([field_cells(x.column, table.field(x.place), repr(x.title)) for x in sources])
    schema = Schema(tuple(source.column for source in sources)).named(source.title for source in sources)
    check_cells(Y, 0, schema.label)
    return schema, Y


def related(information: Information, model: Model, schema: Schema, Y: Array) -> Iterator[Outcome]:
    """Y has the outcomes' cells in the information's rows."""
    design, count = information.design, model.n_components
    assigned, R = information.without_covariates(model), information.posterior(model)[0]
    seen = design.by_unit(1.0 - np.isnan(Y))  # how many of each unit's rows have each outcome
    mass = seen * design.unit_weights[:, None]

    def tables(R: Array) -> Array:
        return np.array([assigned.T * each @ R for each in mass.T])

    slopes = information.jacobian(lambda model: tables(information.posterior(model)[0]).ravel())
    each = zip(
        schema, schema.titles, Y.T, seen.T, tables(R), slopes.reshape(len(schema), count, count, -1), strict=True
    )
    for column, name, cells, counts, table, slope in each:
        if len(column.levels) > MOST_LEVELS:
            raise ValueError(f"The outcome {name!r} has more than {MOST_LEVELS} levels. Merge some, or leave it out.")
        if not np.linalg.cond(table) < SINGULAR:
            raise ValueError(
                f"The rows that have the outcome {name!r} do not tell the classes apart. Use fewer classes."
            )
        centre = 0.0 if column.levels else float(np.nanmean(cells))
        features = cells[:, None] == column.cells if column.levels else (cells[:, None] - centre) ** [1, 2]
        sums = design.by_unit(np.nan_to_num(features.astype(float)))
        overall, inverse = design.unit_weights @ sums / (design.unit_weights @ counts), np.linalg.inv(table)
        means = inverse @ (assigned.T * design.unit_weights @ sums)
        direct = (assigned @ inverse.T)[:, :, None] * (sums - counts[:, None] * R @ means)[:, None]
        jacobian = -np.einsum("ka,abp,bf->kfp", inverse, slope, means).reshape(means.size, -1)
        covariance = information.spread(direct.reshape(len(R), -1) + information.influence(jacobian))
        covariance = covariance.reshape(*means.shape, *means.shape)
        own = np.einsum("kfkg->kfg", covariance)
        errors = np.sqrt(own.diagonal(0, 1, 2))
        if column.levels:
            # The correction can carry a probability past 0 or 1 by chance.
            shares = means.clip(0) / means.clip(0).sum(axis=1, keepdims=True)
            figures = [Figure("probability", i, shares[:, i], errors[:, i], x) for i, x in enumerate(overall.tolist())]
        else:
            mean = Figure("mean", 0, means[:, 0] + centre, errors[:, 0], float(overall[0]) + centre)
            figures = [mean, _deviation(means, own, overall)]
        tested = slice(1, None) if column.levels else slice(1)
        yield Outcome(name, column, tuple(figures), _wald(means[:, tested], covariance[:, tested, :, tested]))


def _deviation(moments: Array, covariances: Array, overall: Array) -> Figure:
    """From each class's first two moments. It is NaN where the correction leaves no variance."""
    with np.errstate(all="ignore"):
        deviations = np.sqrt(moments[:, 1] - moments[:, 0] ** 2)
        gradients = np.column_stack([-moments[:, 0], np.full(len(moments), 0.5)]) / deviations[:, None]
        errors = np.sqrt(np.einsum("kf,kfg,kg->k", gradients, covariances, gradients))
    return Figure("sd", 0, deviations, errors, math.sqrt(max(overall[1] - overall[0] ** 2, 0)))


def _wald(values: Array, covariance: Array) -> float:
    from scipy import special

    contrasts = np.kron(np.diff(np.eye(len(values)), axis=0), np.eye(values.shape[1]))
    gaps, spread = contrasts @ values.ravel(), contrasts @ covariance.reshape(values.size, values.size) @ contrasts.T
    if not (gaps.size and spread.any()):
        return math.nan
    return float(special.chdtrc(np.linalg.matrix_rank(spread), gaps @ np.linalg.pinv(spread) @ gaps))

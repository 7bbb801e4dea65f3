"""What is amiss in a fit, as warnings: a model that is not identified, a collapse, a tiny class, or separation."""

from collections.abc import Iterator

import numpy as np

from mixframe.common.types import Array
from mixframe.data.rows import Rows
from mixframe.errors import Breakdown
from mixframe.fit.design_step import PRIOR_SPREAD
from mixframe.fit.finishing import in_family_columns
from mixframe.fit.loop import Fit
from mixframe.fit.starts.units import design_of
from mixframe.inference.identification import IdentificationWarning, why_unidentified
from mixframe.model.model import Model
from mixframe.model.study_model import StudyModel
from mixframe.selection.grid import check_spread
from mixframe.studies.inputs import term_names
from mixframe.type_inference.ties import SHARED

NOBODY = 0.5  # a class that owns less than this of some units has none of them
STEEP = 2 * PRIOR_SPREAD  # log-odds over two standard deviations; a gentler slope is not blamed for a separation
OVERLAP = 0.1  # the most units on the wrong side of a cut that separates a class, as a share of the smaller side
GIVEN_AWAY = "so its figures are theirs, and a saved model gives them away"


def faults(model: Model | StudyModel, rows: Rows, fit: Fit, is_plain_likelihood: bool) -> Iterator[Warning]:
    if reason := _why_unidentified(model, rows):
        yield IdentificationWarning(reason)
    if is_plain_likelihood and fit.transform and not fit.transform.warp and fit.transform.inner.real.any():
        try:
            check_spread(in_family_columns(fit.model, fit.transform), fit.transform.encode(rows))
        except Breakdown as error:
            yield UserWarning(f"{error} Its likelihood means nothing. Use fewer components, or keep the priors.")
    if isinstance(model, StudyModel):
        yield from map(UserWarning, _of_study(model, rows))


def _why_unidentified(model: Model | StudyModel, rows: Rows) -> str | None:
    """Labels, and several rows of one unit, identify classes that single rows would not."""
    if isinstance(model, Model):
        return why_unidentified(model)
    design = design_of(rows)
    if design.labels is not None or len(design) < rows.n or model.n_components == 1:
        return None
    if not model.is_regression:
        return why_unidentified(model.indicators, design.terms.shape[1])
    if model.schema[0].levels:
        return (
            "Classes of regressions are identified weakly or not at all by one yes-or-no response in each row. "
            "Give `groups` of rows that share a class, or counts of successes with their `trials`."
        )
    return None


def _lone_terms(model: StudyModel, rows: Rows) -> Iterator[str]:
    """A regression fits exactly the rows that have a dummy to themselves."""
    w = np.ones(rows.n) if rows.weights is None or design_of(rows).is_sampled else rows.weights
    places = [j for j, column in enumerate(rows.schema) if column.role == "term"]
    for j, name in zip(places, term_names(model.layout.inputs), strict=True):
        x = rows.X[:, j]
        if any(w @ (x != end) < SHARED for end in (x.min(), x.max())):
            yield f"The term {name!r} rests on one or two rows, {GIVEN_AWAY}. Merge their value with another."
            return


def _of_study(model: StudyModel, rows: Rows) -> Iterator[str]:
    design = design_of(rows)
    R = model.classifier().posterior(rows.X, design)[0]
    R *= 1 if design.is_sampled else design.unit_weights[:, None]
    counts, at = R.sum(axis=0), 0
    for k in np.flatnonzero(counts < NOBODY)[:1]:
        yield f"Component {k} is empty, so its figures mean nothing. Use fewer components."
    units = "rows" if design.sizes is None else "groups"
    for k in np.flatnonzero((counts >= NOBODY) & (counts < SHARED - NOBODY))[:1]:
        label = f", of {model.component_labels.tolist()[k]!r}," if model.layout.labels else ""
        yield f"Component {k}{label} rests on one or two {units}, {GIVEN_AWAY}. Use fewer classes, or drop them."
    yield from _lone_terms(model, rows)
    remedy = "only the prior keeps them finite" if design.has_prior else "they have no finite estimate"
    for each in model.layout.covariates if model.n_components > 1 else ():
        span, at, column = slice(at, at + len(each.scales)), at + len(each.scales), each.source.column
        name = f"The covariate {each.source.title!r} separates the classes"
        if column.levels or len(np.unique(design.terms[:4096, span])) == 2:
            dummies = design.terms[:, span] > 0
            table = np.column_stack([~dummies.any(axis=1), dummies]).T @ R
            for i, k in np.argwhere((table < NOBODY) & (counts >= NOBODY))[:1].tolist():
                level = repr(each.levels[i]) if column.levels else ("its lower value", "its higher value")[i]
                yield (
                    f"{name}: component {k} has no row with {level}. Do not trust its coefficients, since {remedy}. "
                    "Merge that value with another, or use fewer components."
                )
        elif np.ptp(model.membership.slopes[:, span]) > STEEP:
            shares = model.membership.shares(model.inner.weights, design.terms)
            if any(map(_is_separated, shares.T, R.T, R.sum(axis=1) - R.T)):
                yield f"{name} all but completely. Do not trust its coefficients, since {remedy}."


def _is_separated(shares: Array, inside: Array, outside: Array) -> bool:
    """Whether a cut in a class's shares, which the covariates give, parts nearly all of its units from the others.

    `inside` and `outside` are how much of each unit is in the class, and how much is not. Only the order of the shares
    counts, since a prior flattens them. Units that tie at the cut may be of any class: the slope is unbounded anyway.
    """
    places = np.unique(shares, return_inverse=True)[1]
    members, others = np.bincount(places, inside), np.bincount(places, outside)
    wrong = (members.cumsum() - members) + (others.sum() - others.cumsum())
    return bool(wrong.min() < OVERLAP * min(inside.sum(), outside.sum()))

"""Checks a chain that came from a file. The kernels guard their own memory, so this is about meaning."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from mixframe.chain.chain import Chain
from mixframe.chain.column import ColumnModel
from mixframe.chain.inputs import MOST_DUMMIES, Coding
from mixframe.chain.link import Link, offset_column
from mixframe.chain.relatedness import MOST_INPUTS
from mixframe.common.types import Array, Labels
from mixframe.schema.schema import Column

UNCHECKED = ("marks", "ranges", "copy_range", "column", "schema")  # which may not be finite, or check themselves
LARGEST = 1e30  # of the terms, which are standardised, and of their coefficients; so that no sum overflows
KEPT_DRAWS, MOST_DRAWS = 16, 4096  # of a trial: those that should keep the rules, and all


@np.errstate(all="ignore")
def check_chain(chain: Chain) -> None:
    d, positions = len(chain.schema), np.argsort(chain.order)
    _require(_is_permutation(chain.order) and len(chain.order) == len(chain.codings) == len(chain.links) == d, "order")
    _require(chain.ranges.shape == (d, 2) and 0 < chain.acceptance <= 1, "rules")
    _require(all(j < chain.d for rule in chain.rules for j in rule.places), "rules")
    _require(_is_finite(chain), "numbers")
    for j, (coding, link) in enumerate(zip(chain.codings, chain.links, strict=True)):
        _check_coding(coding)
        _require(link or j >= chain.d, "columns")
        inputs = _checked_inputs(link, j, chain.schema[j]) if link else chain.hidden[j - chain.d].inputs
        seen = np.array(inputs, np.intp)
        _require((seen >= 0).all() and (positions[seen] < positions[j]).all(), "inputs")
    _require(all(rule.words for rule in chain.rules), "rules")
    count = round(min(KEPT_DRAWS / chain.acceptance, MOST_DRAWS))
    cells, is_kept = chain.continued(np.empty((d, count)), 0, np.random.default_rng(0))
    _require(is_kept.any(), "rules")
    _require(not np.isnan(chain.logpdf(cells[: chain.d].T)).any(), "scores")


def _checked_inputs(link: Link, j: int, column: Column) -> list[int]:
    _require(link.j == j and link.model.column == column and bool(link.source) == bool(link.offsets), "columns")
    seen, models = [], [link.model]
    if link.source and link.offsets:
        _require(j in link.source.targets and link.offsets.column == offset_column(column), "rules")
        seen, models = [i for i in link.source.places if i != j], [link.model, link.offsets]
    for model in models:
        _check_column(model)
        seen += (own := np.r_[model.inputs.columns, model.twins, model.related]).tolist()
        _require(len(own) <= 2 * MOST_INPUTS, "inputs")
    return seen


def _check_coding(coding: Coding) -> None:
    edges, lines = coding.edges, coding.lines
    _require(_rises(edges) and edges.shape == coding.dummies.shape == coding.codes.shape, "codings")
    _require(len(lines) <= 3 and lines.shape[1:] == (2, len(edges)), "codings")
    _require(_is_moderate(lines[:, 0]) and _is_moderate(lines[:, 1] * np.r_[np.diff(edges), np.ptp(edges)]), "codings")


def _check_column(model: ColumnModel) -> None:
    inputs, kinds, numbers = model.inputs, model.kinds, model.numbers
    _require(np.isin(inputs.numbers, range(4)).all() and abs(inputs.dummies).sum() <= MOST_DUMMIES, "inputs")
    values = model.marks[: len(model.marks) - model.may_be_missing]
    is_listed = not model.column.levels or (np.isin(values, model.column.cells).all() and not numbers)
    _require(is_listed and np.isfinite(values).all() and _rises(values), "marks")
    count, terms = len(model.marks) + len(model.twins) + bool(numbers), 1 + inputs.numbers.sum() + inputs.dummies.sum()
    _require(_is_permutation(kinds.order) and kinds.order.shape == kinds.shares.shape == kinds.lines.shape, "levels")
    _require(len(kinds.order) == count and (kinds.shares > 0).all() and abs(kinds.shares.sum() - 1) < 1e-9, "levels")
    _require(
        np.isin(kinds.lines, range(len(kinds.coefficients))).all() and kinds.coefficients.shape[1] == terms, "terms"
    )
    if numbers:
        _require(all(map(_rises, (numbers.bins.edges, numbers.latent, *numbers.shape))), "bins")
        _require(not numbers.bins.is_whole or (numbers.bins.widths > 0).all(), "bins")
        _require(numbers.centre.shape == numbers.spread.shape == numbers.tilt.shape == (terms,), "terms")
        _require(_is_moderate(np.r_[numbers.centre, numbers.spread, numbers.tilt]), "terms")


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"its chain has a fault in its {part}")


def _is_permutation(order: Labels) -> bool:
    return np.array_equal(np.sort(order), np.arange(len(order)))


def _rises(values: Array) -> bool:
    return values.ndim == 1 and bool((np.diff(values) >= 0).all())


def _is_moderate(values: Array) -> bool:
    return bool((abs(values) < LARGEST).all())


def _is_finite(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(np.isfinite(value).all())
    if is_dataclass(value):
        return all(_is_finite(getattr(value, f.name)) for f in fields(value) if f.name not in UNCHECKED)
    return not isinstance(value, tuple) or all(map(_is_finite, value))

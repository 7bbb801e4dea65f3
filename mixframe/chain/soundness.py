"""Checks a chain that came from a file. The kernels guard their own memory, so this is about meaning."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from mixframe.chain.chain import Chain
from mixframe.chain.column import ColumnModel
from mixframe.chain.inputs import MOST_DUMMIES, Coding
from mixframe.chain.relatedness import MOST_INPUTS
from mixframe.common.types import Array, Labels
from mixframe.schema.schema import Schema

LARGEST = 1e30  # of the terms, which are standardised, and of their coefficients; so that no sum overflows


@np.errstate(all="ignore")
def check_chain(chain: Chain, schema: Schema) -> None:
    _require(_is_permutation(chain.order) and len(chain.order) == len(chain.codings) == chain.d, "order")
    _require([model.column for model in chain.models] == list(schema), "columns")
    _require(_is_finite(chain), "numbers")
    positions = np.argsort(chain.order)
    for j, (coding, model) in enumerate(zip(chain.codings, chain.models, strict=True)):
        _check_coding(coding)
        seen = np.r_[model.inputs.columns, model.twins, model.related]
        _require(
            len(seen) <= 2 * MOST_INPUTS and (seen >= 0).all() and (positions[seen] < positions[j]).all(), "inputs"
        )
        _check_column(model)
    _require(np.isfinite(chain.logpdf(chain.draw(16, np.random.default_rng(0)))).all(), "scores")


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
        return all(_is_finite(getattr(value, f.name)) for f in fields(value) if f.name not in ("marks", "column"))
    return not isinstance(value, tuple) or all(map(_is_finite, value))

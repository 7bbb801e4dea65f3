"""The coefficients of a study, in the units of its table's columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.arguments import check_number
from mixframe.common.types import Array
from mixframe.common.views import Table, View, Viewed
from mixframe.distributions.block import Block
from mixframe.family.conditioning import Conditioning
from mixframe.io.text import printable
from mixframe.studies.inputs import in_own_units, term_names
from mixframe.studies.layout import Layout


class Key(NamedTuple):
    part: str  # "membership" or "regression"
    component: int
    term: str


def keys(layout: Layout, count: int, reference: int, is_regression: bool) -> Iterator[Key]:
    for k in (k for k in range(count) if k != reference):
        yield from (Key("membership", k, term) for term in ["intercept", *term_names(layout.covariates)])
    for k in range(count * is_regression):
        yield from (Key("regression", k, term) for term in ["intercept", *term_names(layout.inputs)])


def estimates(layout: Layout, logits: Array, blocks: Sequence[Block], reference: int) -> Array:
    """In the order of `keys`."""
    parts = [in_own_units(layout.covariates, np.delete(logits - logits[reference], reference, axis=0))]
    parts += [
        in_own_units(layout.inputs, own(b.params)) for b in blocks if (own := Conditioning(b.family).coefficients)
    ]
    return np.concatenate([part.ravel() for part in parts])


def normal_figures(estimate: float, error: float, level: float) -> dict[str, float]:
    """A standard error, and the interval that it gives."""
    half = NormalDist().inv_cdf((1 + min(check_number("level", level, 0, 1), 1 - 1e-15)) / 2) * error
    return {"standard_error": error, "low": estimate - half, "high": estimate + half}


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Viewed):
    """An `estimate` for each of the `keys`, and their `covariance`. Print it, or take its `records`.

    Those of the membership are log-odds against the `reference` class, which is the largest.
    deviations: each Gaussian regression's residual standard deviation.
    """

    keys: tuple[Key, ...]
    estimate: Array
    covariance: Array
    reference: int
    deviations: Array | None
    notes: tuple[str, ...]

    @property
    def standard_error(self) -> Array:
        """Infinite for a coefficient that the table does not determine."""
        return np.sqrt(self.covariance.diagonal())

    def records(self, level: float = 0.95) -> list[dict[str, Any]]:
        """A dict for each coefficient, to make a data frame from. The p-value is two-sided, against zero."""
        return [
            key._asdict()
            | {"estimate": value, **normal_figures(value, error, level)}
            | {"p_value": math.erfc(abs(value) / (error or math.ulp(0)) / math.sqrt(2))}
            for key, value, error in zip(self.keys, self.estimate.tolist(), self.standard_error.tolist(), strict=True)
        ]

    def _view(self) -> View:
        rows = [["part", "component", "term", "estimate", "standard error", "2.5%", "97.5%", "p"]]
        for part, k, term, *figures, p in (record.values() for record in self.records()):
            stub = [part, str(k)] if term == "intercept" else ["", ""]
            rows.append([*stub, printable(term), *(f"{each:.4g}" for each in figures), f"{p:.2g}"])
        lines = []
        if self.keys[0].part == "membership":
            lines.append(f"Membership coefficients are log-odds against component {self.reference}, the largest.")
        if self.deviations is not None:
            lines.append(f"Residual standard deviations: {', '.join(f'{each:.4g}' for each in self.deviations)}.")
        if np.isinf(self.standard_error).any():
            lines.append("An infinite error marks a coefficient that is not identified by this table.")
        return [Table(rows, 3, 3), *lines, *self.notes]

"""The distribution of one column given all the others, for chained equations.

It is the column's own model, unless another column depends on it through a square or a product. No model of the
cause given such an effect keeps that term, so Bayes's rule turns the effect's own model round instead.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mixframe.chain.column import ColumnModel, fit_column
from mixframe.chain.inputs import Coding, Known, fit_coding
from mixframe.chain.trees import Evidence
from mixframe.common.types import Array, Labels, Rng
from mixframe.imputation.curves import Curve, factor
from mixframe.schema.schema import Column

CANDIDATES, NODES = 8, 32  # values from a prior: those among which a draw chooses, and those that normalise a score


@dataclass(frozen=True, eq=False)
class Direct:
    j: int
    model: ColumnModel

    def draw(self, known: Known, rng: Rng) -> Array:
        return self.model.draw(known, rng.random((2, known.n)))

    def log_probabilities(self, known: Known, rng: Rng) -> Array:
        return np.asarray(np.log(self.model.probabilities(known, known.cells[self.j]).clip(1e-300)))


@dataclass(frozen=True, eq=False)
class Inverted:
    """The `prior` of column j does not see the curve's response, whose `model` sees the products by their `codings`."""

    j: int
    prior: ColumnModel
    curve: Curve
    codings: list[Coding]
    model: ColumnModel

    def _weighed(self, known: Known, count: int, rng: Rng) -> tuple[Array, Array]:
        """Candidates from the prior and then each row's own cell, and the response's likelihoods, (count + 1, n)."""
        n = known.n
        many = known.repeated(count + 1)
        many.cells[self.j, :-n] = self.prior.draw(many, rng.random((2, many.n)))[:-n]
        many = _with_products(many, self.curve, self.codings)
        likelihoods = self.model.probabilities(many, many.cells[self.curve.response]).clip(1e-300)
        return many.cells[self.j].reshape(-1, n), likelihoods.reshape(-1, n)

    def draw(self, known: Known, rng: Rng) -> Array:
        """The present cell is one of the candidates, so this is an exact Gibbs step however few the others are."""
        candidates, likelihoods = self._weighed(known, CANDIDATES, rng)
        picks = np.argmax(np.log(likelihoods) + rng.gumbel(size=likelihoods.shape), axis=0)
        return np.asarray(candidates[picks, np.arange(known.n)])

    def log_probabilities(self, known: Known, rng: Rng) -> Array:
        likelihoods = self._weighed(known, NODES, rng)[1]
        evidence = likelihoods[:-1].mean(axis=0) + likelihoods[-1] / NODES**2
        prior = Direct(self.j, self.prior).log_probabilities(known, rng)
        return np.asarray(prior + np.log(likelihoods[-1] / evidence))


Conditional: TypeAlias = Direct | Inverted


def _products(known: Known, curve: Curve) -> Array:
    return np.array([factor(known, a) * factor(known, b) for a, b in curve.pairs])


def _with_products(known: Known, curve: Curve, codings: list[Coding]) -> Known:
    return known.extended([Column()] * len(codings), _products(known, curve), codings)


def fit_direct(j: int, others: Labels, known: Known, rows: Labels, evidence: Evidence, is_plain: bool) -> Direct:
    """On the rows that have column j."""
    own = known.take(rows)
    return Direct(j, fit_column(known.schema[j], own.cells[j], others, own, evidence.take(rows), is_plain))


def fit_inverted(j: int, others: Labels, curve: Curve, known: Known, evidence: Evidence, is_plain: bool) -> Inverted:
    """On completed rows. Whether a cell is missing may depend on the response, so those that have it would mislead."""
    y, others = curve.response, others[others != curve.response]
    prior = fit_column(known.schema[j], known.cells[j], others, known, evidence, is_plain)
    codings = [fit_coding(Column(), cells, evidence.w) for cells in _products(known, curve)]
    inputs = np.r_[j, len(known.cells) + np.arange(len(codings)), others]
    wide = _with_products(known, curve, codings)
    return Inverted(
        j, prior, curve, codings, fit_column(known.schema[y], known.cells[y], inputs, wide, evidence, is_plain)
    )

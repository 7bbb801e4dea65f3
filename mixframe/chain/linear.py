"""The linear models that the trees correct. They keep a table's effects where it has too few rows for trees.

Each is a ridge regression, whose prior is as wide as the coefficients turn out to be (MacKay's evidence rule).
"""

import numpy as np
from scipy import linalg, special

from mixframe.chain.inputs import Design
from mixframe.common.types import Array, Mask

NEWTON_STEPS = 25
LOGISTIC_TERMS = 200  # the commonest, since a category has a regression for each of its choices
USUAL = 0.02  # the square of a coefficient, as two terms of this size would suggest it


class Ridge:
    """Solves the normal equations of weighted rows. The `prior` is a precision, for all terms but the constant."""

    def __init__(
        self, design: Design, w: Array, prior: float, most: int | None = None, only: Mask | None = None
    ) -> None:
        """It uses the `most` weighty terms, among `only` some."""
        gram = design.gram(w)
        sizes = gram.diagonal() if only is None else gram.diagonal() * only
        self.used = np.sort(np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), most or len(sizes))])
        self.gram, self.sizes = gram[np.ix_(self.used, self.used)], sizes[self.used]
        self.set_prior(prior)

    def set_prior(self, prior: float) -> None:
        self.prior = prior
        ridged = self.gram + np.diag(prior * (self.used > 0) + 1e-9 * self.sizes)
        self.factor = linalg.cho_factor(ridged, lower=True, overwrite_a=True, check_finite=False)

    def step(self, gradient: Array, coefficients: Array | None = None) -> Array:
        """Newton's, from some coefficients or from zero, given the likelihood's gradient there."""
        if coefficients is not None:
            gradient = gradient - self.prior * np.r_[0, coefficients[1:]]
        step = np.zeros(len(gradient))
        step[self.used] = linalg.cho_solve(self.factor, gradient[self.used], check_finite=False)
        return step

    @property
    def determined(self) -> float:
        """Roughly how many terms the rows decide, rather than the prior."""
        return float((self.sizes / (self.sizes + self.prior)).sum())

    def evident_prior(self, coefficients: Array) -> float:
        return float((self.determined + 1) / (coefficients[1:] @ coefficients[1:] + 2 * USUAL))


def least_squares(design: Design, y: Array, precisions: Array, firmest: float = np.inf) -> Array:
    ridge, sums = Ridge(design, precisions, 10.0), design.sums(precisions * y)
    ridge.set_prior(min(ridge.evident_prior(ridge.step(sums)), firmest))
    return ridge.step(sums)


def log_linear(design: Design, sizes: Array, ridge: Ridge, w: Array) -> Array:
    """A gamma regression of positive sizes, by Fisher scoring. One size counts as at most five times its mean."""
    coefficients = np.zeros(design.terms)
    coefficients[0] = np.log(w @ sizes / w.sum())
    for step in range(6):
        ratios = sizes * np.exp(-design.times(coefficients).clip(-30, 30))
        coefficients += ridge.step(design.sums(w * np.minimum(ratios - 1, 4)), coefficients)
        if step % 2 == 0:
            ridge.set_prior(ridge.evident_prior(coefficients))
    return coefficients


def logistic(design: Design, y: Mask, w: Array, offset: float, firmest: float) -> Array:
    """The coefficients that add to a log-odds, by Newton's method."""
    coefficients: Array = np.zeros(design.terms)
    step: Array = np.zeros(design.terms)
    prior, last, signs = 1.0, np.inf, 2.0 * y - 1
    for _ in range(NEWTON_STEPS):
        trial = coefficients + step
        right = special.expit(signs * (offset + design.times(trial))).clip(1e-15)
        loss = -w @ np.log(right)
        if not loss + prior * (trial[1:] @ trial[1:] - coefficients[1:] @ coefficients[1:]) / 2 < last:
            step /= 4
            continue
        coefficients, last = trial, loss
        ridge = Ridge(design, w * (right * (1 - right) + 1e-9), prior, LOGISTIC_TERMS)
        gradient = design.sums(w * signs * (1 - right))
        ridge.set_prior(
            prior := min(max(ridge.evident_prior(coefficients + ridge.step(gradient, coefficients)), 0.02), firmest)
        )
        step = ridge.step(gradient, coefficients)
        if step @ (gradient - prior * np.r_[0, coefficients[1:]]) < 0.3:
            return coefficients + step
    return coefficients

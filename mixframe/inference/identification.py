"""Whether a table of categories can determine the parameters of a latent class model."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixframe.common.views import counted
from mixframe.model.model import Model

LARGEST_JACOBIAN = 400  # parameters: the rank of more would take a noticeable time


class IdentificationWarning(UserWarning):
    """Other values of the parameters fit the table exactly as well, so the classes that a fit reports are arbitrary."""


class Items(NamedTuple):
    """The categories that are neither constant nor a function of another.

    levels: how many each has, with a pool of rare ones as one.
    are_independent: whether they are so within a class.
    idle: the parameters that the model counts for the other columns, which the table does not have to estimate.
    dummies: the groups of one-hot columns. Each is one item, with a level for each column and one for none.
    """

    levels: tuple[int, ...]
    are_independent: bool
    idle: int
    dummies: list[list[int]]


def items_of(model: Model) -> Items | None:
    """None unless the model is one block of tables of probabilities, whose family lists its forest."""
    block, *others = model.blocks
    if others or not all(hasattr(block.family, name) for name in ("levels", "parents", "determined")):
        return None
    family = vars(block.family)
    levels, determined = family["levels"], set(family["determined"])
    parents = family["parents"] or (-1,) * len(levels)
    hidden = set(range(block.d)).difference(block.kept or range(block.d))
    dummies = [[i for i in sorted(determined) if parents[i] == j] for j in hidden]
    if not all(dummies):  # A marginal hides columns that no others reveal.
        return None
    items = [j for j, count in enumerate(levels) if count > 1 and j not in determined]
    idle = sum((levels[parents[j]] if parents[j] >= 0 else 1) * (levels[j] - 1) for j in determined)
    are_independent = all(parents[j] < 0 for j in items)
    return Items(tuple(levels[j] for j in items), are_independent, idle * sum(_free_classes(model)), dummies)


def why_unidentified(model: Model, n_covariate_terms: int = 0) -> str | None:
    """A warning's message if a latent class model is not locally identified; None if it is, or if that is not known.

    It judges the model's form, at generic parameters, and not the estimates. Covariates on class membership may
    identify any model of two items or more, so those pass.
    """
    K = model.n_components
    if K < 2 or not (items := items_of(model)) or not items.are_independent:
        return None
    levels = items.levels
    if (n_covariate_terms and len(levels) > 1) or _meets_kruskal(levels, K):
        return None
    classes, shares = _free_classes(model), (True,) * K if model.held is None else tuple((~model.held).tolist())
    # K classes span at most K dimensions of an item, so further levels add as much to the rank as to the parameters.
    if not (deficiency := _deficiency(tuple(min(count, K) for count in levels), classes, shares)):
        return None
    free, df = _n_free(levels, classes, shares), math.prod(levels) - 1
    if free > df:
        cause = f"the table's {df + 1:,} response patterns have only {counted(df, 'degree')} of freedom"
    else:
        cause = f"the probabilities of the table's {df + 1:,} response patterns determine at most {free - deficiency:,}"
    covariates = ", add covariates on class membership" * (len(levels) > 1)
    return (
        f"A model of {K} classes on {len(levels)} item{'s' * (len(levels) != 1)} is not identified: it has "
        f"{counted(free, 'free parameter')}, and {cause}. Quite different classes fit exactly as well, so do not "
        f"interpret these. Use fewer classes or more items{covariates}, or hold some parameters with `fixed`."
    )


def _free_classes(model: Model) -> tuple[bool, ...]:
    """Whether a fit may change each class's probabilities."""
    return tuple(
        (~functools.reduce(np.logical_or, model.blocks[0].held.values(), np.zeros(model.n_components, bool))).tolist()
    )


def _n_free(levels: Sequence[int], classes: Sequence[bool], shares: Sequence[bool]) -> int:
    return sum(classes) * (sum(levels) - len(levels)) + max(sum(shares) - 1, 0)


def _meets_kruskal(levels: Sequence[int], K: int) -> bool:
    """Whether three groups of the items have 2K + 2 patterns in all, counting at most K for each, which suffices."""
    patterns = [1, 1, 1]
    for count in sorted(levels, reverse=True):
        patterns = sorted([min(patterns[0] * count, K), *patterns[1:]])
        if sum(patterns) >= 2 * K + 2:
            return True
    return False


@functools.lru_cache(64)
def _deficiency(levels: tuple[int, ...], classes: tuple[bool, ...], shares: tuple[bool, ...]) -> int:
    """The free parameters less the generic rank of the Jacobian. Of a large one, a lower bound by counting.

    The table of probabilities is seen through random contrasts, each a product of one contrast for each item, so its
    cells are never listed. The map is polynomial, so any random point has the generic rank, and points on the complex
    unit circle keep the products well scaled.
    """
    free = _n_free(levels, classes, shares)
    if not (levels and 0 < free <= LARGEST_JACOBIAN):
        return max(free - (math.prod(levels) - 1), 0)
    rng, size, K = np.random.default_rng(0), 2 * free, len(classes)
    contrasts = [np.exp(2j * np.pi * rng.random((size, count))) for count in levels]
    # A class's probabilities sum to one, so an item's factor is a constant plus a term for each level but the first.
    factors = [c[:, :1] + c[:, 1:] @ np.exp(2j * np.pi * rng.random((c.shape[1] - 1, K))) for c in contrasts]
    products = np.prod(factors, axis=0)
    by_share = products[:, list(shares)]
    columns = [by_share[:, 1:] - by_share[:, :1]]
    for contrast, factor in zip(contrasts, factors, strict=True):
        others = (products / factor)[:, list(classes)]
        columns.append((others[:, :, None] * contrast[:, None, 1:]).reshape(size, -1))
    return free - int(np.linalg.matrix_rank(np.hstack(columns)))

"""Weights under which a table stands for a fresh sample: Rubin's Bayesian bootstrap.

No row gets a weight of zero, as a third do when rows are drawn. So no rare level or small class drops out of a refit.
"""

from mixframe.common.checks import are_whole
from mixframe.common.types import Array, Rng
from mixframe.data.repeats import copies, has_rare_rows
from mixframe.data.rows import Rows


def are_frequencies(rows: Rows) -> bool:
    """Whether a row's weight counts separate observations, and is not a survey's weight for a single one.

    Those are often whole too.
    """
    w = rows.weights
    if w is None or not are_whole(w) or rows.weighting == "survey":
        return False
    return rows.weighting == "counts" or has_rare_rows(w[w > 0]) or copies(*rows.sample.weighted(), rows.columns) == 1


def redrawn(w: Array, as_frequencies: bool, rng: Rng) -> Array:
    """The weights, if each observation's were multiplied by an exponential draw."""
    return rng.standard_gamma(w) if as_frequencies else w * rng.standard_exponential(len(w))

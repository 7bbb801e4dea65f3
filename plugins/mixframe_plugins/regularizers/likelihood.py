"""No regularization."""

from dataclasses import dataclass

from mixframe.api import Regularizer


@dataclass(frozen=True)
class Likelihood(Regularizer):
    """The plain likelihood: no penalty, and the rows as they are."""

    name = "likelihood"

"""Poisson components."""

from dataclasses import dataclass

from mixframe_plugins.families.counts import Counts


@dataclass(frozen=True)
class Poisson(Counts):
    """Independent counts, each with a rate that is its mean and its variance.

    prior: draws each rate towards its column's mean, with the weight of this many rows or this many events,
        whichever is less; 0 for maximum likelihood.
    """

    name = "poisson"
    names = ("rates",)

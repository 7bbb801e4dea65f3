"""Importance sampling on scrambled Sobol points."""

from dataclasses import dataclass

from mixframe.api import Integrator, Nodes, Rng, Target, check_count
from mixframe.api.toolkit import proposal_nodes


@dataclass(frozen=True)
class Sobol(Integrator):
    """`size` quasi-random points a step, from a heavy-tailed density laid over the component."""

    name = "sobol"
    size: int = 1024

    def __post_init__(self) -> None:
        check_count("size", self.size, 8, 2**16)

    def preference(self, d: int) -> float:
        return 1

    def nodes(self, target: Target, rng: Rng, effort: float = 1, progress: float | None = None) -> Nodes:
        return proposal_nodes(target, self.size * effort, rng)

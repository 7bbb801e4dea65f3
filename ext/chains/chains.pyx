"""Random draws, Markov chains and quasi-random nodes."""

include "draws.pxi"
include "metropolis.pxi"
include "sobol.pxi"

__all__ = ["SobolProposal", "choose", "metropolis", "normals", "search_rows"]

"""Random draws and Markov chains."""

include "draws.pxi"
include "metropolis.pxi"

__all__ = ["choose", "metropolis", "normals"]

"""Neural components and their training."""

include "network.pxi"
include "ascent.pxi"

__all__ = ["Network", "NetworkDensity", "NetworkObjective"]

"""What happens to each cell before a family sees it: encoding, edges and warps."""

include "encoding.pxi"
include "monotone.pxi"

__all__ = ["Encoder", "add_shifts", "bend", "bent_means"]

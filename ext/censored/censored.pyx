"""Gaussian components for censored cells: orthant probabilities and truncated moments."""

include "normal.pxi"
include "orthants.pxi"
include "lattice.pxi"
include "patterns.pxi"
include "passes.pxi"

__all__ = ["CensoredPass", "CensoredRows"]

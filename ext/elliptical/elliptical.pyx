"""Gaussian and Student-t components: scores, statistics and EM."""

include "tails.pxi"
include "components.pxi"
include "bounds.pxi"
include "strips.pxi"
include "sieve.pxi"
include "pairs.pxi"
include "ellipses.pxi"
include "conditionals.pxi"
include "update.pxi"
include "iteration.pxi"
include "composed.pxi"

__all__ = ["ComposedIteration", "Composition", "EllipseIteration", "Ellipses", "Update", "dof_rate"]

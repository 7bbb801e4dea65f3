"""Products of factors over groups of columns: categories, counts and ellipses, scored and learned in one pass."""

include "factor.pxi"
include "ellipse_factor.pxi"
include "lookup.pxi"
include "trees.pxi"
include "tables.pxi"
include "histograms.pxi"
include "beliefs.pxi"
include "tilts.pxi"
include "bundles.pxi"
include "counts.pxi"
include "order.pxi"
include "factors.pxi"
include "iteration.pxi"
include "pairs.pxi"

__all__ = [
    "Bundles", "Counts", "EllipseFactor", "Factor", "FactorIteration", "Factors", "Tables", "Tilts", "associations",
    "cross_table",
]

"""The column model's loops: boosted trees, linear terms, and the choices that lead to a cell."""

include "trees.pxi"
include "design.pxi"
include "halving.pxi"

__all__ = ["Halving", "add_trees", "gram", "linear_sums", "term_sums"]

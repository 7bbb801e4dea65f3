"""Pictures of a model and of its fit. Each returns Matplotlib axes, and needs the `plot` extra.

`model` is a Model or a fitted estimator. X is an optional raw table to draw under it: one with named columns needs
only those that are drawn, and may have others. Missing cells are passed over. Columns are given by name or by index.
"""

from mixframe.plots.classes import profile, selection
from mixframe.plots.figures import comparison, contours, corner, density, history, oddest
from mixframe.plots.style import pyplot

__all__ = ["comparison", "contours", "corner", "density", "history", "oddest", "profile", "pyplot", "selection"]

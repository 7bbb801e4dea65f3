"""Weighted rows, in memory or on Dask, and what is known of their columns."""

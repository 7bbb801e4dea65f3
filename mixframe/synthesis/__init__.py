"""Synthetic copies of a table."""

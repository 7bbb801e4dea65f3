"""Invertible changes of a table's columns, each beside the code that fits it."""

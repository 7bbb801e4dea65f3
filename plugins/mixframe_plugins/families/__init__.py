"""Kinds of component."""

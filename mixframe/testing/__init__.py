"""Checks for plugin authors. Each raises an AssertionError that says what is wrong, and needs no test framework."""

from mixframe.testing.family import check_family
from mixframe.testing.integrator import check_integrator
from mixframe.testing.optimizer import check_optimizer
from mixframe.testing.regularizer import check_regularizer

__all__ = ["check_family", "check_integrator", "check_optimizer", "check_regularizer"]

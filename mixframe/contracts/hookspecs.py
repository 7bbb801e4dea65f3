"""The hooks through which a module supplies plugins. Each returns classes, which have a `name`.

A distribution names such a module in the entry-point group "mixframe"; a script passes it to `register`.
"""

from collections.abc import Iterable

import pluggy

from mixframe.contracts.family import Family
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.optimizer import Optimizer
from mixframe.contracts.regularizer import Regularizer

hookspec = pluggy.HookspecMarker("mixframe")
hookimpl = pluggy.HookimplMarker("mixframe")


@hookspec
def mixframe_families() -> Iterable[type[Family]]:
    """Kinds of component."""
    raise NotImplementedError


@hookspec
def mixframe_integrators() -> Iterable[type[Integrator]]:
    """Ways to integrate over a component."""
    raise NotImplementedError


@hookspec
def mixframe_regularizers() -> Iterable[type[Regularizer]]:
    """Changes to the objective."""
    raise NotImplementedError


@hookspec
def mixframe_optimizers() -> Iterable[type[Optimizer]]:
    """Ways to improve a model."""
    raise NotImplementedError

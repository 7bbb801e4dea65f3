"""The hooks through which a module supplies plugins. Each returns classes, which have a `name`.

A distribution names such a module in the entry-point group "mixframe"; a script passes it to `register`.
"""

from collections.abc import Iterable

import pluggy

from mixframe.plugin.base import Plugin

hookspec = pluggy.HookspecMarker("mixframe")
hookimpl = pluggy.HookimplMarker("mixframe")


@hookspec
def mixframe_families() -> Iterable[type[Plugin]]:
    """Kinds of component."""
    raise NotImplementedError


@hookspec
def mixframe_integrators() -> Iterable[type[Plugin]]:
    """Ways to integrate over a component."""
    raise NotImplementedError


@hookspec
def mixframe_regularizers() -> Iterable[type[Plugin]]:
    """Changes to the objective."""
    raise NotImplementedError


@hookspec
def mixframe_optimizers() -> Iterable[type[Plugin]]:
    """Ways to improve a model."""
    raise NotImplementedError


@hookspec
def mixframe_options() -> Iterable[type[Plugin]]:
    """Objects that families take as options, such as forms of covariance."""
    raise NotImplementedError

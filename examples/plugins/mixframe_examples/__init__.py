"""The module that the entry point names. Its hooks hand mixframe the plugin classes."""

from mixframe.api import hookimpl
from mixframe_examples.balance import Balance
from mixframe_examples.gumbel import Gumbel
from mixframe_examples.lattice import Lattice
from mixframe_examples.swap import Swap


@hookimpl
def mixframe_families():
    return [Gumbel]


@hookimpl
def mixframe_integrators():
    return [Lattice]


@hookimpl
def mixframe_regularizers():
    return [Balance]


@hookimpl
def mixframe_optimizers():
    return [Swap]

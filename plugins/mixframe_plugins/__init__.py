"""The built-in plugins. They register through the same hooks as any others."""

from mixframe.api import Family, Optimizer, Regularizer, hookimpl
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.uniform import Uniform
from mixframe_plugins.optimizers.em import EM
from mixframe_plugins.regularizers.likelihood import Likelihood

__all__ = ["EM", "Gaussian", "Likelihood", "Uniform"]


@hookimpl
def mixframe_families() -> list[type[Family]]:
    return [Gaussian, Uniform]


@hookimpl
def mixframe_regularizers() -> list[type[Regularizer]]:
    return [Likelihood]


@hookimpl
def mixframe_optimizers() -> list[type[Optimizer]]:
    return [EM]

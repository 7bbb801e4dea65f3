"""The built-in plugins. They register through the same hooks as any others."""

from mixframe.api import Family, Integrator, Optimizer, Regularizer, hookimpl
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.neural import Neural
from mixframe_plugins.families.uniform import Uniform
from mixframe_plugins.integrators.metropolis import Metropolis
from mixframe_plugins.integrators.quadrature import Quadrature
from mixframe_plugins.integrators.sobol import Sobol
from mixframe_plugins.optimizers.em import EM
from mixframe_plugins.optimizers.gradient import Gradient
from mixframe_plugins.regularizers.likelihood import Likelihood

__all__ = ["EM", "Gaussian", "Gradient", "Likelihood", "Metropolis", "Neural", "Quadrature", "Sobol", "Uniform"]


@hookimpl
def mixframe_families() -> list[type[Family]]:
    return [Gaussian, Neural, Uniform]


@hookimpl
def mixframe_integrators() -> list[type[Integrator]]:
    return [Metropolis, Quadrature, Sobol]


@hookimpl
def mixframe_regularizers() -> list[type[Regularizer]]:
    return [Likelihood]


@hookimpl
def mixframe_optimizers() -> list[type[Optimizer]]:
    return [EM, Gradient]

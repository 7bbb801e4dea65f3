"""The built-in plugins. They register through the same hooks as any others."""

from mixframe.api import Family, Integrator, Optimizer, Regularizer, hookimpl
from mixframe.api.toolkit import Option
from mixframe_plugins.families.auto import Auto
from mixframe_plugins.families.beta import Beta
from mixframe_plugins.families.binned import Binned
from mixframe_plugins.families.binned_tree import BinnedTree
from mixframe_plugins.families.bins import Bins
from mixframe_plugins.families.categorical import Categorical
from mixframe_plugins.families.censored import Censored
from mixframe_plugins.families.composed import FORMS
from mixframe_plugins.families.covariance import CovarianceForm, LowRank
from mixframe_plugins.families.gamma import Gamma
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.negative_binomial import NegativeBinomial
from mixframe_plugins.families.neural import Neural
from mixframe_plugins.families.poisson import Poisson
from mixframe_plugins.families.product import Product
from mixframe_plugins.families.regression import Regression
from mixframe_plugins.families.student import StudentT
from mixframe_plugins.families.uniform import Uniform
from mixframe_plugins.families.von_mises import VonMises
from mixframe_plugins.integrators.metropolis import Metropolis
from mixframe_plugins.integrators.quadrature import Quadrature
from mixframe_plugins.integrators.sobol import Sobol
from mixframe_plugins.optimizers.em import EM
from mixframe_plugins.optimizers.evolution import Evolution
from mixframe_plugins.optimizers.gradient import Gradient
from mixframe_plugins.optimizers.split_merge import SplitMerge
from mixframe_plugins.regularizers.entropy import Entropy
from mixframe_plugins.regularizers.likelihood import Likelihood
from mixframe_plugins.regularizers.noise import Noise
from mixframe_plugins.regularizers.roughness import Roughness

__all__ = [
    "EM", "Auto", "Beta", "Binned", "Categorical", "CovarianceForm", "Entropy", "Evolution", "Gamma", "Gaussian",
    "Gradient", "Likelihood", "LowRank", "Metropolis", "NegativeBinomial", "Neural", "Noise", "Poisson", "Product",
    "Quadrature", "Regression", "Roughness", "Sobol", "SplitMerge", "StudentT", "Uniform", "VonMises",
]  # fmt: skip


@hookimpl
def mixframe_families() -> list[type[Family]]:
    return [
        Auto, Beta, Binned, Categorical, Censored, Gamma, Gaussian, NegativeBinomial, Neural, Poisson, Product,
        Regression, StudentT, Uniform, VonMises,
    ]  # fmt: skip


@hookimpl
def mixframe_integrators() -> list[type[Integrator]]:
    return [Metropolis, Quadrature, Sobol]


@hookimpl
def mixframe_regularizers() -> list[type[Regularizer]]:
    return [Entropy, Likelihood, Noise, Roughness]


@hookimpl
def mixframe_optimizers() -> list[type[Optimizer]]:
    return [EM, Evolution, Gradient, SplitMerge]


@hookimpl
def mixframe_options() -> list[type[Option]]:
    return [*dict.fromkeys(type(form) for form in FORMS.values()), Bins, BinnedTree]

"""Fast, extensible density estimation with mixtures."""

# scikit-learn and our own pool need these, and Python refuses to load them once the main script has ended.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

if TYPE_CHECKING:
    from mixframe import plots as plots
    from mixframe.api import Block as Block
    from mixframe.api import Model as Model
    from mixframe.api import hookimpl as hookimpl
    from mixframe.api.fast import info as info
    from mixframe.api.fast import threads as threads
    from mixframe.api.toolkit import Column as Column
    from mixframe.api.toolkit import Conditional as Conditional
    from mixframe.api.toolkit import Profile as Profile
    from mixframe.api.toolkit import Schema as Schema
    from mixframe.api.toolkit import Warped as Warped
    from mixframe.api.toolkit import load as load
    from mixframe.api.toolkit import register as register
    from mixframe.api.toolkit import registered as registered
    from mixframe.estimators import BayesianGaussianMixture as BayesianGaussianMixture
    from mixframe.estimators import Bootstrap as Bootstrap
    from mixframe.estimators import CollapseWarning as CollapseWarning
    from mixframe.estimators import Density as Density
    from mixframe.estimators import GaussianMixture as GaussianMixture
    from mixframe.estimators import Imputer as Imputer
    from mixframe.estimators import Mixture as Mixture
    from mixframe.estimators import OutlierDetector as OutlierDetector
    from mixframe.estimators import Selection as Selection
    from mixframe.estimators import Synthesizer as Synthesizer
    from mixframe.estimators import bootstrap as bootstrap
    from mixframe.estimators import compare as compare
    from mixframe.estimators import relate as relate
    from mixframe.estimators import select as select
    from mixframe.inference.identification import IdentificationWarning as IdentificationWarning
    from mixframe.inference.pooling import Pooled as Pooled
    from mixframe.inference.pooling import pool as pool
    from mixframe.model.chain_model import ChainModel as ChainModel
    from mixframe.model.study_model import StudyModel as StudyModel
    from mixframe.rules.report import Rules as Rules
    from mixframe.rules.report import find_rules as find_rules
    from mixframe_plugins import EM as EM
    from mixframe_plugins import Auto as Auto
    from mixframe_plugins import Beta as Beta
    from mixframe_plugins import Binned as Binned
    from mixframe_plugins import Categorical as Categorical
    from mixframe_plugins import CovarianceForm as CovarianceForm
    from mixframe_plugins import Entropy as Entropy
    from mixframe_plugins import Evolution as Evolution
    from mixframe_plugins import Gamma as Gamma
    from mixframe_plugins import Gaussian as Gaussian
    from mixframe_plugins import Gradient as Gradient
    from mixframe_plugins import Likelihood as Likelihood
    from mixframe_plugins import LowRank as LowRank
    from mixframe_plugins import Metropolis as Metropolis
    from mixframe_plugins import NegativeBinomial as NegativeBinomial
    from mixframe_plugins import Neural as Neural
    from mixframe_plugins import Noise as Noise
    from mixframe_plugins import Poisson as Poisson
    from mixframe_plugins import Product as Product
    from mixframe_plugins import Quadrature as Quadrature
    from mixframe_plugins import Regression as Regression
    from mixframe_plugins import Roughness as Roughness
    from mixframe_plugins import Sobol as Sobol
    from mixframe_plugins import SplitMerge as SplitMerge
    from mixframe_plugins import StudentT as StudentT
    from mixframe_plugins import Uniform as Uniform
    from mixframe_plugins import VonMises as VonMises

# Names load on first use, so that importing the package costs little.
_HOMES = {
    "mixframe.api": "Block Column Conditional Model Profile Schema Warped "
    "hookimpl info load register registered threads",
    "mixframe.estimators": "CollapseWarning Density GaussianMixture Imputer Mixture OutlierDetector "
    "BayesianGaussianMixture Bootstrap Selection Synthesizer bootstrap compare relate select",
    "mixframe.inference.pooling": "Pooled pool",
    "mixframe.model.chain_model": "ChainModel",
    "mixframe.model.study_model": "StudyModel",
    "mixframe.inference.identification": "IdentificationWarning",
    "mixframe.rules.report": "Rules find_rules",
    "mixframe_plugins": "EM Entropy Evolution Gaussian Gradient Likelihood Metropolis Neural Noise Quadrature "
    "CovarianceForm LowRank Roughness Sobol SplitMerge StudentT Uniform "
    "Auto Binned Categorical NegativeBinomial Poisson Product Beta Gamma Regression VonMises",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("mixframe.plots")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'mixframe' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_HOME_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "plots", "__version__"]

"""scikit-learn estimators over the one fit loop. Nothing else imports scikit-learn."""

from mixframe.estimators.gaussian_mixture import GaussianMixture
from mixframe.estimators.mixture import Mixture

__all__ = ["GaussianMixture", "Mixture"]

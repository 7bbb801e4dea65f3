"""scikit-learn estimators over the one fit loop. Nothing else imports scikit-learn."""

from mixframe.estimators.gaussian_mixture import CollapseWarning, GaussianMixture
from mixframe.estimators.mixture import Mixture

__all__ = ["CollapseWarning", "GaussianMixture", "Mixture"]

"""scikit-learn estimators over the one fit loop. Nothing else imports scikit-learn."""

from mixframe.estimators.comparison import Comparison, compare
from mixframe.estimators.density import Density, default_candidates
from mixframe.estimators.gaussian_mixture import CollapseWarning, GaussianMixture
from mixframe.estimators.imputer import Imputer
from mixframe.estimators.mixture import Mixture
from mixframe.estimators.outliers import OutlierDetector

__all__ = [
    "CollapseWarning",
    "Comparison",
    "Density",
    "GaussianMixture",
    "Imputer",
    "Mixture",
    "OutlierDetector",
    "compare",
    "default_candidates",
]

"""scikit-learn estimators over the one fit loop. Nothing else imports scikit-learn."""

from mixframe.estimators.bayesian_mixture import BayesianGaussianMixture
from mixframe.estimators.comparison import Comparison, compare
from mixframe.estimators.density import Density, default_candidates
from mixframe.estimators.gaussian_mixture import CollapseWarning, GaussianMixture
from mixframe.estimators.imputer import Imputer
from mixframe.estimators.mixture import Mixture
from mixframe.estimators.outliers import OutlierDetector
from mixframe.estimators.selection import Selection, select
from mixframe.estimators.study import relate
from mixframe.estimators.synthesizer import Synthesizer
from mixframe.estimators.uncertainty import Bootstrap, bootstrap

__all__ = [
    "BayesianGaussianMixture",
    "Bootstrap",
    "CollapseWarning",
    "Comparison",
    "Density",
    "GaussianMixture",
    "Imputer",
    "Mixture",
    "OutlierDetector",
    "Selection",
    "Synthesizer",
    "bootstrap",
    "compare",
    "default_candidates",
    "relate",
    "select",
]

"""What the two stand-ins for scikit-learn's mixtures do alike: seeds, progress and warm starts."""

import functools
import time
from collections.abc import Callable

from sklearn.utils import check_random_state

from mixframe.common.arguments import as_rng, check_choice, check_count
from mixframe.common.types import Array, Labels, Rng, Seed
from mixframe.common.workers import threads
from mixframe.data.rows import Rows
from mixframe.estimators.base import check_verbose
from mixframe.estimators.sklearn_starts import STARTS
from mixframe.fit.loop import Step
from mixframe.model.model import Model

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")


class SklearnHabits:
    """A mixin for an estimator with these of scikit-learn's arguments."""

    n_components: int
    covariance_type: str
    n_init: int
    init_params: str
    random_state: Seed
    warm_start: bool
    verbose: int
    verbose_interval: int
    n_jobs: int | None
    _rng: Rng
    _model: Callable[[], Model]

    def _new_rng(self) -> Rng:
        return as_rng(check_random_state(None) if self.random_state is None else self.random_state, "random_state")

    def _draw(self, n_samples: int) -> tuple[Array, Labels]:
        """Arrays, whatever was fitted, as scikit-learn gives."""
        model = self._model()
        check_count("Invalid value for 'n_samples': it", n_samples)  # in its words, which callers match
        with threads(self.n_jobs):
            return model.distribution.draw_labelled(n_samples, self._rng)

    def _checked_starts(self) -> int:
        """The number of starts, once the arguments that say how to make and report them are checked."""
        check_choice("init_params", self.init_params, STARTS)
        check_choice("warm_start", self.warm_start, (False, True))
        check_verbose(self.verbose)
        check_count("verbose_interval", self.verbose_interval)
        return check_count("n_init", self.n_init)

    def _reporter(self) -> Callable[[Step], None] | None:
        return functools.partial(self._report, time.monotonic()) if self.verbose else None

    def _report(self, began: float, step: Step) -> None:
        if step.iteration == 1:
            print(f"Initialization {step.restart}")
        if step.iteration % self.verbose_interval == 0:
            detail = f"\t{time.monotonic() - began:.5f} s\tlower bound {step.score:.5f}" if self.verbose > 1 else ""
            print(f"  Iteration {step.iteration}{detail}")

    def _check_warm_start(self, last: Model, covariance_type: str, rows: Rows) -> None:
        """Refuse to go on from a model, of this type, that the arguments or the rows no longer match."""
        for setting, then, now in [
            ("n_components", last.n_components, self.n_components),
            ("covariance_type", covariance_type, self.covariance_type),
            ("the number of columns", last.d, rows.d),
            ("the columns", last.columns or rows.names, rows.names or last.columns),
        ]:
            if then != now:
                raise ValueError(
                    f"warm_start continues the last fit, but {setting} changed from {then} to {now}. "
                    "Set warm_start=False."
                )

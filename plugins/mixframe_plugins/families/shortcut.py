"""Scores by a route that suits the form of covariance, but takes no missing cells."""

import functools
from collections.abc import Callable
from typing import Any

from mixframe.api import Array, Labels
from mixframe.api.fast import kernels


def written(kernel: kernels.Ellipses, method: str, X: Array, out: Any) -> bool:
    return bool(getattr(kernel, method)(X, out))


class Shortcut:
    """A kernel that tries `quick(method, X, out)`, and leaves rows that it cannot answer to the `plain` one."""

    is_lean = True

    def __init__(self, quick: Callable[[str, Array, Any], bool], plain: Callable[[], kernels.Ellipses]) -> None:
        self.quick, self.make_plain = quick, plain

    @functools.cached_property
    def plain(self) -> kernels.Ellipses:
        return self.make_plain()

    def _write(self, method: str, X: Array, out: Array | Labels) -> bool:
        return self.quick(method, X, out) or written(self.plain, method, X, out)

    def log_joint(self, X: Array, out: Array) -> bool:
        return self._write("log_joint", X, out)

    def logpdf(self, X: Array, out: Array) -> bool:
        return self._write("logpdf", X, out)

    def responsibilities(self, X: Array, out: Array) -> bool:
        return self._write("responsibilities", X, out)

    def labels(self, X: Array, out: Labels) -> bool:
        return self._write("labels", X, out)

    def impute(self, X: Array, out: Array) -> bool:
        return self.plain.impute(X, out)

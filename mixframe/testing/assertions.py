"""How the four checks compare values, and how they fail."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixframe.common.types import Array
from mixframe.plugin.base import Plugin
from mixframe.plugin.registry import resolve


def require(condition: object, message: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


def require_shape(what: str, actual: ArrayLike, shape: tuple[int, ...]) -> None:
    require(np.shape(actual) == shape, f"{what} must have shape {shape}; got {np.shape(actual)}.")


def require_close(what: str, actual: ArrayLike, source: str, expected: ArrayLike, tolerance: ArrayLike = 1e-7) -> None:
    """Equal shapes, and values that are equal or within the tolerance. The message quotes the worst pair."""
    got, wanted = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    require_shape(what, got, wanted.shape)
    with np.errstate(all="ignore"):
        excess = np.where(got == wanted, 0, np.nan_to_num(abs(got - wanted) - np.asarray(tolerance), nan=np.inf))
    if (excess > 0).any():
        at = np.unravel_index(excess.argmax(), excess.shape)
        place = f" at {list(map(int, at))}" if at else ""
        raise AssertionError(f"{what} is {got[at]:.7g}{place}, but {source} gives {wanted[at]:.7g}.")


def require_equal(what: str, actual: ArrayLike, source: str, expected: ArrayLike, error: float = 1e-7) -> None:
    """Equal but for rounding. The error is relative for large values, and absolute for those near zero."""
    sizes = abs(np.nan_to_num(np.asarray(expected, dtype=float), posinf=0, neginf=0))
    require_close(what, actual, source, expected, error * (1 + sizes))


def require_repeated(what: str, first: ArrayLike, second: ArrayLike) -> None:
    """That two calls with equal generators gave the same bits."""
    require_close(what, first, "a second call with an equal rng", second, 0)


@contextmanager
def checking(plugin: Plugin, topic: str) -> Iterator[None]:
    """Names the plugin and the topic in any failure. A crash is a failure too, and stays attached as its cause."""
    heading = f"The {plugin.label} {plugin.kind} fails the check of {topic}"
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{heading}: {error}").with_traceback(error.__traceback__) from None
    except Exception as error:
        hint = " Methods must not change their arguments." * ("read-only" in str(error))
        raise AssertionError(f"{heading}: it raised {type(error).__name__}: {error}.{hint}") from error


def declared(kind: str, choice: object) -> Any:
    """The named or given plugin, once its class is known to be declared properly."""
    plugin = resolve(kind, choice)
    with checking(plugin, "its declaration"):
        cls = type(plugin)
        require(
            "__dataclass_fields__" in vars(cls) or not inspect.get_annotations(cls),
            "its class must be decorated with @dataclass(frozen=True), or its fields are not options.",
        )
        fields = [field.name for field in dataclasses.fields(plugin)]
        require(
            isinstance(vars(cls).get("name"), str) and "name" not in fields,
            'its class must have a name of its own, with no annotation, as in: name = "mine".',
        )
        require(cls(**plugin.options()) == plugin, "a copy made from its options must equal it.")
    return plugin


def derivative(function: Callable[[Array], float], point: Array, direction: Array) -> float:
    """By central differences. `direction` is a step that changes a log-density by about one."""
    return (function(point + 1e-5 * direction) - function(point - 1e-5 * direction)) / 2e-5

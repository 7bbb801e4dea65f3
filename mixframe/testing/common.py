"""What the four checks share: how they fail, and the table that they work on."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.family.queries import Values
from mixframe.plugin.base import Plugin
from mixframe.plugin.registry import resolve
from mixframe.table.rows import Rows
from mixframe.table.schema import TYPES, Column, Schema
from mixframe.table.types import Array, Rng

GROUPS = 3
LEVELS = 4  # in the first category column of a default table; later ones have fewer


def require(condition: object, message: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


def require_close(what: str, actual: ArrayLike, source: str, expected: ArrayLike, tolerance: ArrayLike = 1e-7) -> None:
    """Equal shapes, and values that are equal or within the tolerance. The message quotes the worst pair."""
    got, wanted = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    require(got.shape == wanted.shape, f"{what} must have shape {wanted.shape}; got {got.shape}.")
    with np.errstate(all="ignore"):
        excess = np.where(got == wanted, 0, np.nan_to_num(abs(got - wanted) - np.asarray(tolerance), nan=np.inf))
    if (excess > 0).any():
        at = np.unravel_index(excess.argmax(), excess.shape)
        place = f" at {list(map(int, at))}" if at else ""
        raise AssertionError(f"{what} is {got[at]:.7g}{place}, but {source} gives {wanted[at]:.7g}.")


def relative(values: ArrayLike, share: float = 1e-7) -> Array:
    """A tolerance for each value: this share of its size, or of one if it is smaller."""
    return np.asarray(share * (1 + abs(np.nan_to_num(np.asarray(values, dtype=float), posinf=0, neginf=0))))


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


def seeded(seed: int = 0) -> Rng:
    return np.random.default_rng(seed)


def table(d: int, n: int = 300) -> Array:
    """Positive, correlated rows with no ties, where row i is in group i % GROUPS. No mean is 0 and no spread is 1."""
    labels = np.arange(n) % GROUPS
    noise = seeded().standard_normal((n, d)) @ (np.eye(d) + 0.5 * np.eye(d, k=1))
    centres = 9 + 6 * ((labels[:, None] + np.arange(d)) % GROUPS)
    return frozen((centres + noise * (0.8 + 0.2 * labels[:, None])) * 0.6 / (1 + np.arange(d)))


def types_of(family: Family, d: int) -> list[str]:
    """Each column's type: the family's first. One that takes categories gets the types that it takes, in turn."""
    if "category" not in family.types:
        return [family.types[0]] * d
    offers = [[kind for kind in Values(family).column_types(j, None) if kind in TYPES[:3]] for j in range(d)]
    return [kinds[j % len(kinds)] for j, kinds in enumerate(offers) if kinds]


def widths_for(family: Family) -> tuple[int, ...]:
    """The numbers of columns in the default tables. A product that lists all its columns has only those."""
    if "category" not in family.types:
        return 1, 2
    if len(family.types) == 1:
        return 1, 3
    return (listed,) if (listed := len(types_of(family, 8))) < 8 else (3,)


def rows_of(family: Family, X: Array, w: Array | None = None) -> Rows:
    """Rows whose columns are of the family's types. A category has the levels from zero to its highest cell."""
    columns = (
        Column(kind, levels=tuple(range(int(np.nanmax(cells)) + 1)) if kind == "category" else ())
        for kind, cells in zip(types_of(family, X.shape[1]), X.T, strict=True)
    )
    return Rows(X, w, Schema(tuple(columns), is_encoded=family.types != ("real",)))


def prepared_for(family: Family, rows: Rows) -> Family:
    """As a fit has it."""
    return Structure(family.prepare(rows.columns)).shaped(rows)


def table_for(family: Family, d: int, n: int = 300) -> Array:
    """The same, in whole numbers or levels where those are due, and inside a support that does not follow the rows."""
    X, types = table(d, n), np.array(types_of(family, d))
    blurred = X + X.std(axis=0) * seeded(2).standard_normal(X.shape) / 2  # so that no column determines another
    levels = blurred.argsort(axis=0).argsort(axis=0) * (LEVELS - np.arange(d) % (LEVELS - 1)) // n
    X = np.where(types == "real", X, np.where(types == "category", levels, np.rint(4 * X)))
    if family.bounded:
        prepared = prepared_for(family, rows_of(family, X))
        boxes = prepared.support(prepared.init(X, np.ones((n, 1)), seeded()))
        if boxes is not None and boxes.shape == (1, 2, d) and ((boxes[0, 0] > X) | (boxes[0, 1] < X)).any():
            span = np.minimum(np.ptp(boxes[0], axis=0), np.ptp(X, axis=0))
            low = np.where(np.isfinite(boxes[0, 0]), boxes[0, 0], np.minimum(boxes[0, 1] - span, X.min(axis=0)))
            moved = low + span * (0.02 + 0.96 * (X - X.min(axis=0)) / np.ptp(X, axis=0))
            X = np.where(types == "category", X, moved)
    return frozen(np.where(types == "real", X, np.rint(X)))


def row_weights(n: int) -> Array:
    return frozen(seeded(1).uniform(0.3, 1.7, n))


def derivative(function: Callable[[Array], float], point: Array, direction: Array) -> float:
    """By central differences. `direction` is a step that changes a log-density by about one."""
    return (function(point + 1e-5 * direction) - function(point - 1e-5 * direction)) / 2e-5

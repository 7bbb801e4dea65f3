"""What the four kinds of plugin have in common."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Plugin:
    """A frozen dataclass whose fields are its options. `name` is what users call it."""

    kind: ClassVar[str]
    name: ClassVar[str]

    def objections(self, problem: Any) -> Iterable[str]:
        """Reasons why this plugin cannot take part in a `Problem`, each with its remedy."""
        return ()

    def offers(self, method: Any) -> bool:
        """Whether it supplies an optional method, as in `family.offers(Family.sample)`."""
        return _offers(type(self), method.__name__, getattr(method, "depends_on", ()))  # type: ignore[arg-type]

    def options(self) -> dict[str, Any]:
        """The fields that a user sets, which are those that take part in comparisons."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}

    def with_options(self, **options: Any) -> Self:
        """A copy with some options changed."""
        if not options.keys() <= self.options().keys():
            raise ValueError(f"Invalid parameter: {self!r} does not have the options {list(options)}.")
        return dataclasses.replace(self, **options)

    def __str__(self) -> str:
        """Its name, and the options that are not at their defaults."""
        defaults = {option.name: option.default for option in dataclasses.fields(self) if option.repr}
        changed = {k: v for k, v in self.options().items() if repr(v) != repr(defaults.get(k, v))}
        options = [f"{k}={v if isinstance(v, Plugin) else repr(v)}" for k, v in changed.items()]
        return self.label + (f"({', '.join(options)})" if options else "")

    @property
    def label(self) -> str:
        """What messages call it."""
        return vars(type(self)).get("name") or type(self).__name__


@dataclass(frozen=True, eq=False)
class Option(Plugin):
    """An object that serves as an option of a family. Once it is registered, a model file can hold it.

    One that holds arrays is declared with `eq=False`, and is then compared by their contents.
    """

    kind: ClassVar[str] = "option"

    def __eq__(self, other: object) -> bool:
        return self is other or identity(self) == identity(other)

    def __hash__(self) -> int:
        return hash(type(self))


def identity(value: object) -> object:
    """The same for plugins with the same options, even those that are arrays or are not shown, as a tree is not."""
    if isinstance(value, Plugin):
        return type(value), *map(identity, value.options().values())
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def optional(*depends_on: str) -> Callable[[Method], Method]:
    """Marks a method of a contract as optional, and as a shortcut for what the named methods define.

    A subclass that redefines one of those loses the shortcuts that it would inherit, since they describe its parent.
    """

    def mark(method: Method) -> Method:
        vars(method)["depends_on"] = depends_on
        return method

    return mark


@functools.cache
def _offers(cls: type, name: str, depends_on: tuple[str, ...]) -> bool:
    for members in map(vars, cls.__mro__):
        if name in members:
            return not hasattr(members[name], "depends_on")  # which marks the contract's own placeholder
        if any(source in members for source in depends_on):
            break
    return False

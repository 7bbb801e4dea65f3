"""What the four kinds of plugin have in common."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from mixframe.contracts.problem import Problem


Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Plugin:
    """A frozen dataclass whose fields are its options. `name` is what users call it."""

    kind: ClassVar[str]
    name: ClassVar[str]

    def objections(self, problem: "Problem") -> Iterable[str]:
        """Reasons why this plugin cannot take part in the problem, each with its remedy."""
        return ()

    def offers(self, method: Callable[..., Any]) -> bool:
        """Whether it supplies an optional method, as in `family.offers(Family.sample)`."""
        return _offers(type(self), method.__name__)  # type: ignore[arg-type]

    def options(self) -> dict[str, Any]:
        """The fields that a user sets, which are those that take part in comparisons."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}

    @property
    def label(self) -> str:
        """What messages call it."""
        return vars(type(self)).get("name") or type(self).__name__


def optional(*depends_on: Callable[..., Any]) -> Callable[[Method], Method]:
    """Marks a method of a contract as optional, and as a shortcut for what the given methods define.

    A subclass that redefines one of those loses the shortcuts that it would inherit, since they describe its parent.
    """

    def mark(method: Method) -> Method:
        vars(method)["depends_on"] = [other.__name__ for other in depends_on]
        return method

    return mark


@functools.cache
def _offers(cls: type, name: str) -> bool:
    lineage = [vars(ancestor) for ancestor in cls.__mro__]
    definers = [depth for depth, members in enumerate(lineage) if name in members]
    sources = getattr(lineage[definers[-1]][name], "depends_on", [])
    outdated = any(source in members for members in lineage[: definers[0]] for source in sources)
    return len(definers) > 1 and not outdated

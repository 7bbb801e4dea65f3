"""The contract of a component family, and how the core reaches the methods that a family may add."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MethodType
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from mixframe.common.types import Array, Params, Rng
from mixframe.data.columns import Columns
from mixframe.family.parameters import Real
from mixframe.plugin.base import Method, Plugin

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


@dataclass
class Capability:
    """A few optional methods, on one subject. `Queries(family).sample` is the family's own method, or else None."""

    family: "Family"


class _FamilyClass(ABCMeta):
    def __getattr__(cls, name: str) -> Any:
        """`Family.sample` names a method of any capability, for `offers`."""
        for capability in Capability.__subclasses__() if name not in vars(cls).get("__annotations__", ()) else ():
            if isinstance(method := vars(capability).get(name), Offered):
                return method
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


@dataclass(frozen=True)
class Family(Plugin, metaclass=_FamilyClass):
    """A kind of component. It holds options only: parameters are passed in, stacked over K components.

    X is (n, d) float64, and may have no rows. R is (n, K): how much of each row, with its weight, each
    component owns. Methods must not change their arguments, and may be called from several threads.

    Only the abstract methods are needed. A family may also define any method of a `Capability`, under the same name.
    """

    kind: ClassVar[str] = "family"
    types: ClassVar[tuple[str, ...]] = ("real",)  # of the columns that it takes; with no "real", it gives probabilities
    normalised = True  # if False, the core divides each component by its integral
    bounded = False  # if True, `support` gives a box
    rounding = True  # whether a real value stands for the interval that rounds to it
    smooth = True  # if False, its density has steps, as a histogram's has
    takes_warps = True  # if False, it sees the cells as they are, and itself keeps to the `bounds` in their schema

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(types := vars(cls).get("types"), str):
            raise TypeError(f'{cls.__name__}.types must be a tuple. Write: types = ("{types}",)')

    @abstractmethod
    def parameters(self, d: int) -> Mapping[str, Real]:
        """The name, kind and shape of each parameter, in d dimensions."""

    @abstractmethod
    def init(self, X: Array, R: Array, rng: Rng) -> Params:
        """Starting parameters for components that own these shares of the rows."""

    @abstractmethod
    def log_density(self, params: Params, X: Array) -> Array:
        """Each component's log-density at each row, (n, K): never NaN, and minus infinity outside the support.

        `params` may hold any subset of the components.
        """

    @property
    def title(self) -> str:
        """What a model's summary calls its components."""
        return self.label

    def prepare(self, columns: Columns) -> "Family":
        """A copy that knows what it needs of the table. Keep that in fields with `compare=False`.

        A file keeps those fields only if `parameters` needs them. What `log_density` needs must be a `Fixed` parameter.
        """
        return self

    def support(self, params: Params) -> Array | None:
        """The lowest and highest corner of each component's support, (K, 2, d); None for all of space."""
        return None

    def is_fixed(self, d: int) -> bool:
        """Whether it has nothing to learn but its weight, as a background for outliers has not."""
        return not any(kind.size for kind in self.parameters(d).values())


class Offered(Generic[Arguments, Answer]):
    """A method of a capability. A family's own is a shortcut for the methods in `depends_on`, as under `optional`."""

    def __init__(self, method: Callable[..., Answer], depends_on: tuple[str, ...], is_default: bool = False) -> None:
        self.__name__, self.__doc__ = method.__name__, method.__doc__
        self.depends_on, self.default = depends_on, method if is_default else None

    @overload
    def __get__(self, capability: None, owner: type) -> Self: ...
    @overload
    def __get__(self, capability: Capability, owner: type) -> Callable[Arguments, Answer] | None: ...
    def __get__(self, capability: Capability | None, owner: type) -> Any:
        if capability is None:
            return self
        if capability.family.offers(self):
            return getattr(capability.family, self.__name__)
        return self.default and MethodType(self.default, capability)


def offered(*sources: str) -> Callable[[Callable[Concatenate[Any, Arguments], Answer]], Offered[Arguments, Answer]]:
    """Declares a method that a family may offer, in place of a slower route through the `sources`."""
    return lambda method: Offered(method, sources)


def default(method: Method) -> Method:
    """Declares a method whose body serves the families that lack one of their own."""
    return Offered(method, (), is_default=True)  # type: ignore[return-value]

"""Parts of a model that few users want, and that are fitted only for those who do."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Part = TypeVar("Part")


class Deferred(Generic[Part]):
    """A part that is fitted when it is first wanted, or pickled. The rows that it waited with are then let go."""

    def __init__(self, part: Part | functools.partial[Part]) -> None:
        self._part = part

    def __call__(self) -> Part:
        if isinstance(part := self._part, functools.partial):  # threads that race here all get the same bits
            part = self._part = part()
        return part

    def then(self, change: Callable[[Part], Part]) -> "Deferred[Part]":
        return Deferred(functools.partial(lambda: change(self())))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self(),)

"""The contract of a regularizer."""

from dataclasses import dataclass
from typing import ClassVar

from mixframe.contracts.plugin import Plugin


@dataclass(frozen=True)
class Regularizer(Plugin):
    """Changes the objective. One that supplies nothing leaves the plain likelihood."""

    kind: ClassVar[str] = "regularizer"

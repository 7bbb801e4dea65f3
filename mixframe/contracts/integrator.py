"""The contract of an integrator."""

from dataclasses import dataclass
from typing import ClassVar

from mixframe.contracts.plugin import Plugin


@dataclass(frozen=True)
class Integrator(Plugin):
    """Supplies weighted nodes."""

    kind: ClassVar[str] = "integrator"

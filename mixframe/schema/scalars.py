"""How a table may hold its values, in words that all libraries share."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

NUMBERS = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
)
STAMPS = tuple(
    f"{kind}64[{unit}]"
    for kind in ("datetime", "timedelta")
    for unit in ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
)
SCALARS = (*NUMBERS, *STAMPS, "decimal", "date", "time", "text", "bytes", "categorical")


def plain_level(level: Any) -> Any:
    """A level as a number, a boolean or text, which a file can hold."""
    if type(level) in (str, int, float, bool):
        return level
    if isinstance(level, np.bool_ | np.integer | np.floating | Decimal) and not isinstance(level, np.timedelta64):
        return float(level) if isinstance(level, Decimal | np.floating) else level.item()
    return level.replace(b"\\", b"\\\\").decode(errors="backslashreplace") if isinstance(level, bytes) else str(level)


def level_bytes(level: str) -> bytes:
    """The bytes of which `plain_level` made this text."""
    return re.sub(rb"\\\\|\\x([0-9a-f]{2})", lambda m: bytes([int(m[1], 16)]) if m[1] else b"\\", level.encode())

"""What commands print. Remarks go to standard error, so that standard output holds results alone."""

import json
import math
import sys
from typing import Any


def say(message: str) -> None:
    """Write the message as one line."""
    print(*message.splitlines(), file=sys.stderr)


def count(number: int, noun: str) -> str:
    """``1 row``, ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: Any) -> None:
    """Arrays become lists, and numbers that JSON lacks become null."""
    print(json.dumps(_plain(value), indent=2, default=repr))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

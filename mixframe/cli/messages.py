"""What commands print. Remarks go to standard error, so that standard output holds results alone."""

import json
import math
import sys
from typing import Any


def say(message: str) -> None:
    """Write the message as one line."""
    print(*message.splitlines(), file=sys.stderr)


class Remarks:
    """Remarks on columns. One that holds for several is made once, for all of them."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], list[str]] = {}

    def add(self, before: str, name: str, after: str) -> None:
        self._names.setdefault((before, after), []).append(repr(name))

    def say(self) -> None:
        for (before, after), names in self._names.items():
            say(f"{before} {', '.join(names)} {after}")
        self._names.clear()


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

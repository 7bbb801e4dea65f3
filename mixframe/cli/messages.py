"""Remarks for the user. They go to standard error, so that standard output holds results alone."""

import sys


def say(message: str) -> None:
    """Write the message as one line."""
    print(*message.splitlines(), file=sys.stderr)


def count(number: int, noun: str) -> str:
    """``1 row``, ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

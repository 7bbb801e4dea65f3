"""A progress bar that appears only on long work, in a terminal or a notebook."""

import sys
import threading
import time
from contextvars import ContextVar
from typing import Any, Self

DELAY = 1.0  # seconds

_showing = ContextVar("mixframe_progress", default=False)


class Progress:
    """Counts units of work. `show` is True for at once, False for never, and None for when it helps."""

    def __init__(self, title: str, show: bool | None = None, total: int | None = None) -> None:
        self.title, self.show, self.total = title, show, total
        self.done, self.began = 0, time.monotonic()
        self.bar: Any = None
        self.lock = threading.Lock()

    def __enter__(self) -> Self:
        self.show = False if _showing.get() else self.show  # the outermost work reports
        self.token = _showing.set(True)
        return self

    def __exit__(self, *error: object) -> None:
        _showing.reset(self.token)
        if self.bar is not None:
            self.bar.close()

    def advance(self, units: int, **figures: float) -> None:
        """Any thread may call it."""
        with self.lock:
            self._advance(units, figures)

    def _advance(self, units: int, figures: dict[str, float]) -> None:
        self.done += units
        if self.bar is not None:
            self.bar.set_postfix(figures, refresh=False)
            self.bar.update(units)
        elif self.show or (self.show is None and time.monotonic() - self.began > DELAY and _is_watched()):
            from tqdm import tqdm

            self.bar = tqdm(
                desc=self.title, total=self.total, initial=self.done, leave=bool(self.show), postfix=figures
            )


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

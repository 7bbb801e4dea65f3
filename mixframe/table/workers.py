"""The thread pool. Work is cut up without regard to the number of threads, so results do not depend on it."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from mixframe.table.arguments import check_count, split
from mixframe.table.types import Rng

Item = TypeVar("Item")
Result = TypeVar("Result")

_requested: ContextVar[int | None] = ContextVar("mixframe_threads", default=None)


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """The threads that a call made here would use."""
    if requested := _requested.get():
        return requested
    shared = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    return min(int(shared), cores()) if shared.isdecimal() and int(shared) else cores()


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Use `n_jobs` threads inside the block: -1 for every core, -2 for all but one, None for no change."""
    if n_jobs is not None and check_count("n_jobs", n_jobs, -4096, 4096) == 0:
        raise ValueError("n_jobs must not be 0; use 1 for a single core, or None for all of them.")
    token = _requested.set(
        _requested.get() if n_jobs is None else n_jobs if n_jobs > 0 else max(cores() + 1 + n_jobs, 1)
    )
    try:
        yield
    finally:
        _requested.reset(token)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4096, "mixframe")  # threads start only when none is idle


def in_order(work: Callable[[Item], Result], items: Sequence[Item], take: Callable[[Result], object]) -> None:
    """Run `work` on each item across the threads, this one included, and hand the results to `take` in order."""
    helpers = min(thread_count(), len(items)) - 1 if len(items) > 1 else 0
    if helpers <= 0:
        for item in items:
            take(work(item))
        return

    tickets, ready = itertools.count(), dict[int, Result]()
    taken, abandoned = 0, False

    def serve(between: Callable[[], None]) -> None:
        nonlocal abandoned
        token = _requested.set(1)  # work that is already spread does not spread again
        try:
            while not abandoned and (ticket := next(tickets)) < len(items):
                ready[ticket] = work(items[ticket])
                between()
        except BaseException:
            abandoned = True
            raise
        finally:
            _requested.reset(token)

    def hand_over() -> None:
        nonlocal taken
        while taken in ready:
            take(ready.pop(taken))
            taken += 1

    futures = [_pool().submit(serve, lambda: None) for _ in range(helpers)]
    serve(hand_over)
    for future in futures:
        if not future.cancel():
            future.result()
    hand_over()


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` across the threads."""
    results: list[Result] = []
    in_order(work, items, results.append)
    return results


def seeded_map(work: Callable[[Item, Rng], Result], items: Sequence[Item], rng: Rng) -> list[Result]:
    """`parallel_map` with a generator for each item, so that the results do not depend on the threads."""
    return parallel_map(lambda task: work(*task), list(zip(items, split(rng, len(items)), strict=True)))


@functools.cache
def _blas() -> tuple[Any, ThreadPoolExecutor]:
    """OpenBLAS's limit can be lifted only by the thread that set it, so one thread does both for every fit."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas"), ThreadPoolExecutor(1, "mixframe-blas")


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs: its threads would fight ours, and change the bits."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            controller, keeper = _blas()
            if not self.users:
                keeper.submit(lambda: self.limit.enter_context(controller.limit(limits=1))).result()
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                _blas()[1].submit(self.limit.close).result()


serial_blas = _SerialBlas()


def _after_fork() -> None:
    _pool.cache_clear()
    _blas.cache_clear()
    serial_blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

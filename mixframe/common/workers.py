"""The thread pool. Work is cut up without regard to the number of threads, so results do not depend on it."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from mixframe.common.arguments import check_count, split
from mixframe.common.types import Rng

Item = TypeVar("Item")
Result = TypeVar("Result")
Limits = list[tuple[Any, int]]  # BLAS libraries, each with a number of threads

THREADED_CELLS = 4096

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


def threads_for(cells: int) -> AbstractContextManager[None]:
    """For many small jobs on a table: below some size they are mostly Python, and threads only fight for the GIL."""
    return threads(1 if cells < THREADED_CELLS else None)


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

    blas = serial_blas if serial_blas.own.depth else nullcontext()

    def assist() -> None:
        with blas:
            serve(lambda: None)

    futures = []
    try:
        for _ in range(helpers):
            futures.append(_pool().submit(assist))
    except RuntimeError as error:  # the pool closes when the main script ends, and this thread then works alone
        if "shutdown" not in str(error):
            raise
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
def _blas() -> tuple[list[Any], list[Any]]:
    """The BLAS libraries whose limit on threads is the whole process's, and those where each thread has its own."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    own = [
        library
        for library in libraries
        if library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in own], own


def _limited(libraries: list[Any]) -> Limits:
    """Hold the libraries to one thread. Returns those that this changed, with their earlier limits."""
    earlier = [(library, library.num_threads) for library in libraries]
    for library, limit in earlier:
        if limit != 1:
            library.set_num_threads(1)
    return [(library, limit) for library, limit in earlier if library.num_threads != limit]


def _restore(limits: Limits, is_shared: bool) -> None:
    for library, limit in limits:
        # threadpoolctl heeds only the thread that first set OpenBLAS's shared limit, which may not be this one.
        release = getattr(library, "clear_controlling_thread", None) if is_shared else None
        if release:
            release(force=True)
        library.set_num_threads(limit)
        if release:
            release()


class _ThreadsOwn(threading.local):
    depth = 0
    limits: Limits


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs: its threads would fight ours, and change the bits.

    Every thread that works on a fit enters it, since some libraries keep a limit for each thread.
    """

    def __init__(self) -> None:
        self.lock, self.users, self.limits, self.own = threading.Lock(), 0, Limits(), _ThreadsOwn()

    def __enter__(self) -> None:
        if not self.own.depth:
            with self.lock:
                shared, own = _blas()
                if not self.users:
                    self.limits = _limited(shared)
                self.own.limits = _limited(own)
                self.users += 1
        self.own.depth += 1

    def __exit__(self, *error: object) -> None:
        self.own.depth -= 1
        if not self.own.depth:
            with self.lock:
                self.users -= 1
                _restore(self.own.limits, is_shared=False)
                if not self.users:
                    _restore(self.limits, is_shared=True)


serial_blas = _SerialBlas()


def _after_fork() -> None:
    _pool.cache_clear()
    serial_blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Large tables: Dask workers beside local threads, a memory map, and a long stream."""

import functools
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, clusters, installed

D, COUNT = 8, 16
ROWS, PARTITIONS = 20_000_000, 8
MAP_ROWS = 125_000_000  # of float32: 4 GB
BATCHES, BATCH = 100_000, 20
STEPS = 10


def table(n):
    """Overlapping clusters; past a million rows they repeat, which costs a fit as much."""
    X, _ = clusters(min(n, 1_000_003), D, COUNT, spread=1)
    return np.resize(X, (n, D))


def iteration_seconds(X, n_jobs=None):
    """The gain in time from further iterations, which leaves out loading, checking and the start."""
    from mixframe import GaussianMixture

    start = {
        "weights_init": np.full(COUNT, 1 / COUNT),
        "means_init": table(1000)[:COUNT],
        "precisions_init": np.tile(np.eye(D), (COUNT, 1, 1)),
    }
    fits = [GaussianMixture(COUNT, tol=0, max_iter=steps, n_jobs=n_jobs, **start).fit for steps in (1, 1 + STEPS)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        short, long = (best_time(functools.partial(fit, X), seconds=0) for fit in fits)
    return (long - short) / STEPS


def local_seconds(library, n):
    return iteration_seconds(table(n), n_jobs=2)


def spread(n, partitions):
    """A table that the workers make for themselves."""
    import dask
    import dask.array

    size = n // partitions
    parts = [dask.array.from_delayed(dask.delayed(table)(size), (size, D), float) for _ in range(partitions)]
    return dask.array.concatenate(parts).persist()


def cluster_seconds(n):
    """An iteration on n rows; then, from partitions of next to no rows, the fixed cost and that of each partition."""
    from distributed import Client, LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster, Client(cluster):
        few, many = (iteration_seconds(spread(200 * count, count)) for count in (2, 34))
        each = (many - few) / 32
        return iteration_seconds(spread(n, PARTITIONS)), few - 2 * each, each


def map_megabytes(library, n):
    """The peak of what Python and NumPy allocate. The file's own pages are the system's to drop."""
    from mixframe import GaussianMixture

    with tempfile.TemporaryDirectory() as folder:
        path, block = Path(folder, "table"), table(min(n, 1_000_000)).astype(np.float32)
        with path.open("wb") as file:
            for first in range(0, n, len(block)):
                block[: n - first].tofile(file)
        tracemalloc.start()
        GaussianMixture(COUNT, max_iter=3, random_state=0).fit(np.memmap(path, np.float32, "r", shape=(n, D)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1e6


@functools.cache
def stream():
    from mixframe import Mixture

    return Mixture(forgetting=0.05, random_state=0), np.random.default_rng(0)


def stream_megabytes(library, batches):
    """The resident memory (Linux) once this process's stream has learned so many more batches."""
    from benchmarks.memory import megabytes

    estimator, rng = stream()
    for _ in range(batches):
        estimator.partial_fit(rng.normal(size=(BATCH, 2)) + 8 * np.eye(3, 2)[rng.integers(3, size=BATCH)])
    return megabytes("VmRSS")


def run_cluster(bench):
    local = bench.measure("mixframe", local_seconds, ROWS)
    remote, fixed, each = cluster_seconds(ROWS)  # here, since the bench's processes may not have children
    text = f"{1e3 * remote:9.4g} ms  two threads {1e3 * local:.4g} ms ({remote / local:.2f}x)  target at most 1.5x"
    bench.verdict(f"two workers n={ROWS} d={D} K={COUNT}", text, remote <= 1.5 * local)
    costs = f"{1e3 * fixed:.1f} ms an iteration, {1e3 * each:.2f} ms a partition"
    print(f"  Dask adds {costs}; a thread takes {2e9 * local / ROWS:.1f} ns a row")


def run(bench):
    if installed("distributed"):
        run_cluster(bench)
    peak = bench.measure("mixframe", map_megabytes, MAP_ROWS)
    bench.verdict(f"memory map of {4 * D * MAP_ROWS / 1e9:.2g} GB", f"{peak:9.0f} MB  target under 500", peak < 500)
    first, *later = (bench.measure("mixframe", stream_megabytes, BATCHES // 10) for _ in range(10))
    growth = max(later) - first
    bench.verdict(f"growth over {BATCHES} batches", f"{growth:9.1f} MB  target under 5", growth < 5)

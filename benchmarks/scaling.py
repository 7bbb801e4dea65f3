"""How an EM iteration grows with rows and threads, and its share of the machine's matrix-multiplication peak."""

import numpy as np

from benchmarks.harness import best_time, clusters
from benchmarks.iteration import fitter

STEPS = 10


def seconds(library, operation, n, d, count, threads):
    import mixframe as mf

    X, centres = clusters(n, d, count, spread=0.3 / np.sqrt(d))  # so close that no component can skip a row
    fit = fitter(library, X, centres, "full", STEPS)
    with mf.threads(threads):
        if operation == "fit":
            return best_time(fit, 0.5) / STEPS
        score = fit().score_samples
        return best_time(lambda: score(X), 0.5)


def peak(library):
    """Floating-point operations a second in NumPy's matrix product."""
    A = np.random.default_rng(0).random((3000, 3000))
    return 2 * 3000**3 / best_time(lambda: A @ A)


def run(bench):
    for operation in ("fit", "score"):
        small, large, alone = (
            bench.measure("mixframe", seconds, operation, n, 5, 12, threads)
            for n, threads in [(1_000_000, 2), (10_000_000, 2), (10_000_000, 1)]
        )
        bench.verdict(
            f"{operation}, ten times the rows", f"{large / small:9.1f}x the time  target 11", large < 11 * small
        )
        bench.verdict(f"{operation}, two threads", f"{alone / large:9.2f}x one  target 1.7", alone > 1.7 * large)
    best = bench.measure("numpy", peak)
    for n, d, count in [(409_600, 8, 16), (102_400, 32, 16), (40_960, 128, 8)]:
        # A triangular product for the distances and a symmetric one for the moments, each d (d + 1) operations.
        rate = 2 * d * (d + 1) * n * count / bench.measure("mixframe", seconds, "fit", n, d, count, None)
        print(f"  d={d}: {rate / 1e9:.0f} GFLOP/s, {rate / best:.0%} of NumPy's {best / 1e9:.0f}")

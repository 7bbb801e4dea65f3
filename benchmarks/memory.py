"""Peak resident memory beyond the input and the result, on 10 million rows with d = 8 and K = 64 (Linux)."""

from pathlib import Path

import numpy as np


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def extra_memory(library, dtype):
    from mixframe import GaussianMixture

    X = np.random.default_rng(0).standard_normal((10_000_000, 8), dtype)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    estimator = GaussianMixture(64, max_iter=3, random_state=0).fit(X)
    fitting = megabytes("VmHWM") - before
    scores = estimator.score_samples(X)
    return max(fitting, megabytes("VmHWM") - before - scores.nbytes / 1e6)


def run(bench):
    for dtype in ("float64", "float32"):
        extra = bench.measure("mixframe", extra_memory, dtype)
        bench.verdict(f"fit and score, {dtype}", f"{extra:9.0f} MB  target under 200", extra < 200)

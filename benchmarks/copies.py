"""Density on mixed tables: a million rows beside 25,000 (Linux)."""

import time
from pathlib import Path

import numpy as np

from benchmarks.memory import megabytes

SMALL, LARGE, GROWTH, MEGABYTES = 25_000, 1_000_000, 10, 1000


def customers(n, seed=0, d=20):
    """Columns that follow a few hidden traits: labels, heaped and skewed amounts, counts and exact zeros."""
    import pandas as pd

    rng, fixed = np.random.default_rng(seed), np.random.default_rng(1)
    traits = (1.5 * fixed.normal(size=(12, 4)))[rng.integers(12, size=n)] + rng.normal(size=(n, 4))
    columns = {}
    for j in range(d):
        z = traits @ fixed.normal(size=4) / 4 + rng.normal(size=n) / 2
        if j % 2 == 0:
            labels = fixed.permutation([f"level {i}" for i in range(2 + j % 20)])
            codes = np.searchsorted(np.linspace(-1, 1, len(labels) - 1), z)
            columns[f"label{j}"] = pd.Categorical.from_codes(codes, labels)
        elif j % 8 == 1:
            columns[f"amount{j}"] = np.where(rng.random(n) < 0.6, np.exp(7 + z).round(-2), np.exp(7 + z).round())
        elif j % 8 == 3:
            columns[f"count{j}"] = rng.poisson(np.exp(z))
        else:
            columns[f"real{j}"] = (np.maximum(z, 0) if j % 8 == 5 else 10 * z).round(2)
    return pd.DataFrame(columns)


def fit(library, n):
    """The seconds, and the peak megabytes beyond the table."""
    import mixframe as mf

    table = customers(n)
    mf.Density().fit(table[:200])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = megabytes("VmRSS"), time.perf_counter()
    mf.Density(random_state=0, verbose=False).fit(table)
    return time.perf_counter() - began, megabytes("VmHWM") - before


def run(bench):
    (small, _), (large, memory) = (bench.measure("mixframe", fit, n) for n in (SMALL, LARGE))
    text = f"{large:9.1f} s, {large / small:.1f} times {small:.1f} s  target {GROWTH}"
    bench.verdict(f"{LARGE:,} rows beside {SMALL:,}", text, large <= GROWTH * small)
    bench.verdict("memory beyond the table", f"{memory:9.0f} MB  target under {MEGABYTES}", memory < MEGABYTES)

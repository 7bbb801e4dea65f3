"""Density on frames of mixed types, beside one mixture of 20 Gaussians behind an encoder; and on many columns."""

import time

import numpy as np

from benchmarks.copies import customers
from benchmarks.harness import best_time, first_or_best_time
from benchmarks.pipelines import encoder, orders

TARGETS = {"fit": 2, "score_samples": 2, "impute, beside the peer's scores": 0.2}
NARROW, WIDE, WIDEST, GROWTH = 15, 150, 1000, 12.5


def jobs(library, n):
    """The seconds of each job in TARGETS. A tenth of the cells are imputed."""
    table = orders(n)
    if library == "sklearn":
        from sklearn import mixture, pipeline

        peer = pipeline.make_pipeline(encoder(), mixture.GaussianMixture(20, random_state=0))
        return first_or_best_time(lambda: peer.fit(table)), *[best_time(lambda: peer.score_samples(table))] * 2
    import mixframe as mf

    ours, holed = mf.Density(random_state=0), table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    calls = lambda: ours.fit(table), lambda: ours.score_samples(table), lambda: ours.model_.impute(holed)
    return tuple(map(best_time, calls))


def fit_of_columns(library, d):
    import mixframe as mf

    table, began = customers(1000, d=d), time.perf_counter()
    mf.Density(random_state=0, verbose=False).fit(table)
    return time.perf_counter() - began


def run(bench):
    for n in (2000, 20_000, 200_000):
        ours, theirs = (np.broadcast_to(bench.measure(library, jobs, n), 3) for library in ("mixframe", "sklearn"))
        for (job, target), own, other in zip(TARGETS.items(), ours, theirs, strict=True):
            bench.compare(f"{job}, n={n:,}", {"mixframe": own, "sklearn": other}, target)
    narrow, wide, widest = (bench.measure("mixframe", fit_of_columns, d) for d in (NARROW, WIDE, WIDEST))
    text = f"{wide:9.1f} s, {wide / narrow:.1f} times {narrow:.2f} s  target {GROWTH}"
    bench.verdict(f"1,000 rows by {WIDE}, beside {NARROW}", text, wide <= GROWTH * narrow)
    bench.verdict(f"1,000 rows by {WIDEST:,}", f"{widest:9.1f} s  must finish", np.isfinite(widest))

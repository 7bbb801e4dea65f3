"""Hundreds of columns or components, in float32 as embeddings come: iterations, scores, default fits and memory."""

import time
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time, clusters
from benchmarks.iteration import fitter
from benchmarks.memory import megabytes

# covariance, rows, d, K, the centres' distance from their middle; targets over scikit-learn for an iteration and scores
SHAPES = [
    ("diag", 40_000, 384, 64, 8, 8, 8),
    ("diag", 40_000, 128, 256, 8, 10, 10),
    ("diag", 20_000, 39, 1024, 8, 15, 12),
    ("tied", 16_000, 384, 8, 8, 25, 8),
    ("full", 16_000, 384, 8, 8, 10, 4),
    ("full", 20_000, 64, 128, 10, 40, 10),
    ("full", 30_000, 3, 1000, 60, 250, 100),
]
FITS = [("diag", 50_000, 384, 64), ("spherical", 10_000, 768, 16), ("full", 20_000, 96, 20)]
LARGE, APART = (500_000, 384), 12


def table(n, d, count, distance):
    """Rows from round clusters of unit width, their centres and their labels."""
    rng = np.random.default_rng([n, d, count])
    centres, labels = rng.normal(size=(count, d)) * distance / np.sqrt(d), rng.integers(count, size=n)
    X = rng.standard_normal((n, d), np.float32)
    for first in range(0, n, 4096):
        X[first : first + 4096] += centres[labels[first : first + 4096]]
    return X, centres, labels


def iteration(library, form, n, d, count, distance):
    """The seconds that a further iteration takes, and that scoring does."""
    X, centres, _ = table(n, d, count, distance)
    steps, repeats = ((3, 13), 2) if library == "mixframe" else ((2, 7), 1)
    few, many = (fitter(library, X, centres, form, each) for each in steps)
    seconds, estimator = best_time(many, 0, repeats) - best_time(few, 0, repeats), few()
    return seconds / (steps[1] - steps[0]), best_time(lambda: estimator.score_samples(X), 0, repeats)


def default_fit(library, form, n, d, count):
    """The seconds, the adjusted Rand index, and the peak megabytes beyond the input (Linux)."""
    from sklearn import metrics, mixture

    import mixframe

    kind = (mixframe if library == "mixframe" else mixture).GaussianMixture
    X, _, labels = table(n, d, count, APART)
    kind(2).fit(X[:50, :2])  # so that nothing is left to import
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), time.perf_counter()
    estimator = kind(count, covariance_type=form, random_state=0).fit(X)
    seconds, extra = time.perf_counter() - began, megabytes("VmHWM") - before
    return seconds, metrics.adjusted_rand_score(labels, estimator.predict(X)), extra


def low_rank(library, d):
    """The seconds for an iteration with 16 components of rank 8."""
    import mixframe as mf

    X, family = table(20_000, d, 16, APART)[0], mf.Gaussian("lowrank", rank=8)
    few, many = (mf.Mixture(family, 16, max_iter=steps, tol=0, random_state=0) for steps in (2, 12))
    return (best_time(lambda: many.fit(X), 0, 1) - best_time(lambda: few.fit(X), 0, 1)) / 10


def density(library, share):
    """The seconds that Density takes on 3,000 x 20 with this share of cells missing."""
    import mixframe as mf

    X = clusters(3000, 20, 5, 1)[0]
    X[np.random.default_rng(0).random(X.shape) < share] = np.nan
    return best_time(lambda: mf.Density(random_state=0).fit(X))


def run_own(bench):
    seconds, found, extra = bench.measure("mixframe", default_fit, "diag", *LARGE, 256)
    text = f"{extra:9.0f} MB  in {seconds:.1f} s, Rand index {found:.2f}  target under 300"
    bench.verdict("default fit diag n=500000 d=384 K=256", text, extra < 300)
    few, many = (bench.measure("mixframe", iteration, "diag", *LARGE, count, APART)[0] for count in (26, 260))
    text = f"{many / few:9.1f}x  {1e3 * few:.0f} and {1e3 * many:.0f} ms  target at most 4x"
    bench.verdict("an iteration there, K=260 over K=26", text, many <= 4 * few)
    narrow, wide = (bench.measure("mixframe", low_rank, d) for d in (192, 768))
    text = f"{wide / narrow:9.1f}x  {1e3 * narrow:.0f} and {1e3 * wide:.0f} ms  target at most 6x"
    bench.verdict("a low-rank iteration, d=768 over d=192", text, wide <= 6 * narrow)
    whole, holed = (bench.measure("mixframe", density, share) for share in (0, 0.1))
    text = f"{holed / whole:9.1f}x  {1e3 * whole:.0f} and {1e3 * holed:.0f} ms  target under 3x"
    bench.verdict("Density with 10% of cells missing, over none", text, holed < 3 * whole)


def run(bench):
    run_own(bench)  # first, while the process has no memory to reuse
    libraries = ("mixframe", "sklearn")
    for form, n, d, count, distance, *targets in SHAPES:
        times = [bench.measure(library, iteration, form, n, d, count, distance) for library in libraries]
        for i, (job, target) in enumerate(zip(("iteration", "scores"), targets, strict=True)):
            seconds = {library: np.broadcast_to(own, 2)[i] for library, own in zip(libraries, times, strict=True)}
            bench.compare(f"{job} {form} n={n} d={d} K={count}", seconds, target, "sklearn")
    for form, n, d, count in FITS:
        ours, theirs = (np.broadcast_to(bench.measure(each, default_fit, form, n, d, count), 3) for each in libraries)
        bench.compare(f"default fit {form} n={n} d={d} K={count}", {"mixframe": ours[0], "sklearn": theirs[0]}, 4)
        bench.verdict("  its Rand index", f"{ours[1]:9.2f}  sklearn {theirs[1]:.2f}", ours[1] > theirs[1] - 0.01)

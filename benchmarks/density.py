"""Density beside scikit-learn: its sweep by BIC over K = 1..20, and on a million rows one default fit with K = 20."""

import time

import numpy as np

from benchmarks.harness import clusters

SWEEP = range(1, 21)
HELD_OUT = 20_000
# Rows, d, clusters, the spread of their centres; then the peer's K, and the target.
CASES = [
    (5000, 1, 4, 4, SWEEP, 2),
    (2000, 2, 6, 4, SWEEP, 2),
    (5000, 6, 8, 2, SWEEP, 2),
    (2000, 16, 5, 1, SWEEP, 2),
    (1_000_000, 8, 20, 2, [20], 1),
]


def fit(library, X, counts):
    if library == "mixframe":
        import mixframe as mf

        return mf.Density(random_state=0, verbose=False).fit(X)
    from sklearn.mixture import GaussianMixture

    fits = [GaussianMixture(count, random_state=0).fit(X) for count in counts]
    return fits[0] if len(fits) == 1 else min(fits, key=lambda fitted: fitted.bic(X))


def time_and_score(library, n, d, count, spread, counts):
    """The seconds, and the held-out log-likelihood per row."""
    X, held_out = np.split(clusters(n + HELD_OUT, d, count, spread)[0], [n])
    fit(library, X[:200], [2])  # warms up, as a whole fit would take too long to repeat
    began = time.perf_counter()
    estimator = fit(library, X, counts)
    return time.perf_counter() - began, estimator.score(held_out)


def run(bench):
    for *case, target in CASES:
        ours, theirs = (
            np.broadcast_to(bench.measure(library, time_and_score, *case), 2) for library in ("mixframe", "sklearn")
        )
        label, gain = f"{case[0]:,} x {case[1]}", ours[1] - theirs[1]
        bench.compare(label, {"mixframe": ours[0], "sklearn": theirs[0]}, target)
        # The truth is a Gaussian mixture, so the peer has the right model and a tie is all that can be asked.
        bench.verdict(f"{label}, held-out gain", f"{gain:+9.3f}  target -0.01", gain > -0.01)

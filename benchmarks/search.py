"""Finding the number of components in 40 clusters, beside scikit-learn's sweep by BIC; and growth with the rows."""

import time

import numpy as np

from benchmarks.harness import best_time, clusters

CASES = [(2, 15), (8, 2.5)]  # d, and the spread of the centres
CLUSTERS, ROWS, HELD_OUT = 40, 5000, 20_000
SWEEP = range(2, 61, 2)
SIZES = (100_000, 1_000_000)


def searched(X):
    import mixframe as mf

    estimator = mf.Mixture(random_state=0, verbose=False)
    return best_time(lambda: estimator.fit(X), seconds=0.5, least=1), estimator


def swept(X):
    from sklearn.mixture import GaussianMixture

    GaussianMixture(2).fit(X)  # warms up, as a whole sweep would take too long to repeat
    began = time.perf_counter()
    best = min((GaussianMixture(count, random_state=0).fit(X) for count in SWEEP), key=lambda fitted: fitted.bic(X))
    return time.perf_counter() - began, best


def time_and_score(library, d, spread):
    """The seconds, the held-out log-likelihood per row, and the number of components."""
    X, held_out = np.split(clusters(ROWS + HELD_OUT, d, CLUSTERS, spread)[0], [ROWS])
    seconds, estimator = searched(X) if library == "mixframe" else swept(X)
    return seconds, estimator.score(held_out), len(estimator.weights_)


def growth(library, d, spread):
    """The seconds at each size, on the same clusters."""
    X, _ = clusters(max(SIZES), d, CLUSTERS, spread)
    return [searched(X[:n])[0] for n in SIZES]


def run(bench):
    for d, spread in CASES:
        ours, theirs = (
            np.broadcast_to(bench.measure(library, time_and_score, d, spread), 3) for library in ("mixframe", "sklearn")
        )
        bench.compare(f"d={d}", {"mixframe": ours[0], "sklearn": theirs[0]}, 20)
        gain = ours[1] - theirs[1]
        bench.verdict(f"d={d}, held-out gain", f"{gain:+9.3f}  K={ours[2]:.0f}, sklearn K={theirs[2]:.0f}", gain > 0)
        small, large = bench.measure("mixframe", growth, d, spread)
        ratio, linear = large / small, SIZES[1] / SIZES[0]
        text = f"{small:9.3g} s to {large:.3g} s ({ratio:.1f}x)  target at most {linear:.0f}x"
        bench.verdict(f"d={d}, {SIZES[0]:,} to {SIZES[1]:,} rows", text, ratio <= linear)

"""A whole default fit of 100,000 rows, start included, and its gain in log-likelihood per row over scikit-learn's."""

import importlib

from benchmarks.harness import best_time, clusters

# d, K, and the spread of the centres
CASES = [(1, 3, 6), (1, 8, 6), (2, 4, 10), (2, 16, 4), (2, 16, 30), (5, 7, 1.5), (8, 16, 1), (8, 16, 5), (32, 16, 1)]


def time_and_score(library, d, count, spread):
    X, _ = clusters(100_000, d, count, spread)
    module = importlib.import_module("sklearn.mixture" if library == "sklearn" else library)
    estimator = module.GaussianMixture(count, random_state=0)
    return best_time(lambda: estimator.fit(X), seconds=0.3, least=1), estimator.score(X)


def run(bench):
    for d, count, spread in CASES:
        results = {
            library: bench.measure(library, time_and_score, d, count, spread) for library in ("mixframe", "sklearn")
        }
        label, gain = f"d={d} K={count} spread={spread}", results["mixframe"][1] - results["sklearn"][1]
        bench.compare(label, {library: seconds for library, (seconds, _) in results.items()}, 5)
        bench.verdict(f"{label}, gain", f"{gain:+9.1e}", gain > -1e-9)

"""An EM iteration with 20% of cells missing, beside scikit-learn's on the complete table; and conditioning, per row."""

import numpy as np

from benchmarks.harness import best_time, clusters, installed
from benchmarks.iteration import fitter

ITERATIONS = [(102_400, 8, 16), (20_011, 8, 5)]  # rows, d and K
CONDITIONALS = [(2, 1, 8), (8, 4, 16)]  # d, the number of given columns, and K
STEPS = 20


def seconds_per_iteration(library, n, d, count):
    X, centres = clusters(n, d, count, spread=3 / np.sqrt(d))
    if library == "mixframe":
        X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    return best_time(fitter(library, X, centres, "full", STEPS), seconds=0.5, least=1) / STEPS


def seconds_per_row(library, d, given, count):
    """To condition on a row and take the mean of the other columns."""
    X, means = clusters(100_000, d, count, spread=3 / np.sqrt(d))
    weights, covariances = np.full(count, 1 / count), np.tile((np.eye(d) + 1) / 2, (count, 1, 1))
    columns, values = np.arange(given), X[:, :given]
    if library == "gmr":  # it takes one row at a time, so a few stand for all
        from gmr import GMM

        mixture, values = GMM(count, weights, means, covariances), values[:200]

        def answer():
            return [each.priors @ each.means for each in (mixture.condition(columns, row) for row in values)]
    else:
        from mixframe import Model

        model = Model.build("gaussian", weights, means=means, covariances=covariances)

        def answer():
            return model.condition(columns, values).mean()

    return best_time(answer, seconds=0.5) / len(values)


def run(bench):
    for n, d, count in ITERATIONS:
        libraries = ["mixframe", "sklearn"]
        seconds = {library: bench.measure(library, seconds_per_iteration, n, d, count) for library in libraries}
        bench.compare(f"20% missing n={n} d={d} K={count}", seconds, 5)
    for d, given, count in CONDITIONALS:
        label, libraries = f"condition on {given} of {d} columns K={count}", ["mixframe", *installed("gmr")]
        seconds = {library: bench.measure(library, seconds_per_row, d, given, count) for library in libraries}
        if "gmr" in seconds:
            bench.compare(label, seconds, 50)
        else:
            print(f"  {label}: {1e6 * seconds['mixframe']:.3g} µs a row. Install gmr to compare.")

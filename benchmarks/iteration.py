"""One EM iteration: a whole `fit` from a given start, on overlapping clusters, divided by its iterations."""

import numpy as np

from benchmarks.harness import best_time, clusters, installed

# rows, d, K, and the target over scikit-learn
FULL = [
    (512, 2, 20, 25),
    (102_400, 1, 8, 50),
    (102_400, 2, 16, 50),
    (102_400, 8, 16, 40),
    (51_200, 32, 16, 20),
    (20_480, 128, 8, 4),
    (601, 3, 17, 25),
    (99_991, 3, 13, 50),
    (100_003, 7, 15, 40),
    (100_003, 9, 17, 40),
    (49_999, 31, 15, 20),
    (20_011, 127, 7, 4),
]
CONSTRAINED = [(102_400, 2, 16), (100_003, 9, 17), (51_200, 32, 16)]


def fitter(library, X, means, form, steps):
    count, d = means.shape
    weights, identity = np.full(count, 1 / count), np.tile(np.eye(d), (count, 1, 1))
    if library == "pomegranate":
        import torch
        from pomegranate.distributions import Normal
        from pomegranate.gmm import GeneralMixtureModel

        def fit():
            parts = [Normal(torch.tensor(mean), torch.tensor(identity[0])) for mean in means]
            mixture = GeneralMixtureModel(parts, torch.tensor(weights), max_iter=steps, tol=1e-300)
            rows = torch.from_numpy(X)
            for _ in range(steps):  # its own loop would stop at the first step that gains nothing
                mixture.summarize(rows)
                mixture.from_summaries()

        return fit
    if library == "gmmx":  # in float32, its default
        import gmmx

        start = gmmx.GaussianMixtureModelJax.from_squeezed(means, identity, weights)
        return lambda: float(gmmx.EMFitter(max_iter=steps, tol=0.0).fit(X, start).log_likelihood)  # waits for JAX
    if library == "sklearn":
        from sklearn.mixture import GaussianMixture
    else:
        from mixframe import GaussianMixture
    precisions = {"full": identity, "tied": identity[0], "diag": np.ones((count, d)), "spherical": np.ones(count)}
    start = {"weights_init": weights, "means_init": means, "precisions_init": precisions[form]}
    return lambda: GaussianMixture(count, covariance_type=form, tol=0, max_iter=steps, **start).fit(X)


def seconds_per_iteration(library, n, d, count, form):
    X, centres = clusters(n, d, count, spread=min(3, 3 / np.sqrt(d)))
    steps = 100 if n < 10_000 else 20
    slow = library != "mixframe" and n >= 10_000
    return best_time(fitter(library, X, centres, form, steps), seconds=0 if slow else 0.5, least=1) / steps


def run(bench):
    cases = [(n, d, count, "full", target) for n, d, count, target in FULL]
    cases += [(*shape, form, 10) for form in ("tied", "diag", "spherical") for shape in CONSTRAINED]
    for n, d, count, form, target in cases:
        libraries = ["mixframe", "sklearn", *(installed("pomegranate", "gmmx") if form == "full" and d < 100 else [])]
        seconds = {library: bench.measure(library, seconds_per_iteration, n, d, count, form) for library in libraries}
        bench.compare(f"{form} n={n} d={d} K={count}", seconds, target, "sklearn")
        if form == "full":
            ratio = (
                min(value for name, value in seconds.items() if name != "mixframe" and value == value)
                / seconds["mixframe"]
            )
            goal = 30 if d <= 9 else 12 if d <= 32 else 5
            bench.verdict(f"  the same at n={n} d={d}, fastest peer", f"{ratio:9.1f}x  target {goal}x", ratio >= goal)

"""One EM iteration of latent class analysis, beside StepMix's: its bare E-step and M-step, on ready dummies."""

import numpy as np

from benchmarks.harness import best_time, installed

# rows, d, levels and K
SHAPES = [
    (500, 8, 2, 3),
    (100_003, 20, 2, 5),
    (20_011, 200, 2, 32),
    (1_000, 10, 5, 4),
    (100_003, 10, 8, 16),
    (20_011, 6, 100, 8),
]
MISSING = (0, 0.2)
TARGET = 30


def classes(n, d, levels, count, missing):
    """Rows from overlapping classes, with this share of their cells missing."""
    rng = np.random.default_rng([n, d, levels, count])
    cumulative, labels = rng.dirichlet(np.full(levels, 3.0), (d, count)).cumsum(axis=2), rng.integers(count, size=n)
    X = np.column_stack([(own[labels, :-1] < rng.random((n, 1))).sum(axis=1) for own in cumulative]).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    return X


def stepmix_steps(X, levels, count):
    from stepmix.stepmix import StepMix

    measurement, options = ("binary" if levels == 2 else "categorical") + "_nan" * bool(np.isnan(X).any()), {}
    if levels > 2:  # given integer codes, it would make these dummies again at every step
        options = {"integer_codes": False, "max_n_outcomes": levels, "total_outcomes": levels * X.shape[1]}
        X = np.where(np.isnan(X)[..., None], np.nan, X[..., None] == np.arange(levels)).reshape(len(X), -1)
    settings = {"max_iter": 1, "progress_bar": 0, "verbose": 0, "random_state": 0}
    fitted = StepMix(count, measurement=measurement, measurement_params=options, **settings).fit(X)
    return lambda: fitted._m_step(X, np.exp(fitted._e_step(X)[1])), 1


def mixframe_steps(X, levels, count):
    from mixframe import Categorical, Model, api

    column = api.Column("category", levels=tuple(range(levels)))
    rows = api.Rows(X, None, api.Schema((column,) * X.shape[1], is_encoded=True))
    block = Categorical.block(np.random.default_rng(0).dirichlet(np.full(levels, 3.0), (rows.d, count)), prior=0)
    model = Model((block,), np.full(count, 1 / count), rows.schema)
    limit = 100 if rows.n < 10_000 else 20

    def steps():  # with the kernels' construction, and without momentum, so that each step is one pass
        iteration, point, model_at = api.em_map(model, rows)
        model_at(api.kernels.iterate(iteration, point, point, 0, (), limit, -np.inf, False)[0])

    return steps, limit


def seconds_per_iteration(library, n, d, levels, count, missing):
    make = mixframe_steps if library == "mixframe" else stepmix_steps
    call, steps = make(classes(n, d, levels, count, missing), levels, count)
    return best_time(call, seconds=0.3) / steps


def run(bench):
    libraries = ["mixframe", *installed("stepmix")]
    for n, d, levels, count, missing in ((*shape, missing) for shape in SHAPES for missing in MISSING):
        label = f"n={n} d={d} levels={levels} K={count} missing={missing:.0%}"
        seconds = {name: bench.measure(name, seconds_per_iteration, n, d, levels, count, missing) for name in libraries}
        if "stepmix" in seconds:
            bench.compare(label, seconds, TARGET)
        else:
            print(f"  {label}: {1e3 * seconds['mixframe']:.3g} ms. Install stepmix to compare.")

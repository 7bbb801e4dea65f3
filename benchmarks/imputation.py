"""Imputer on a mixed table: its fills beside iterated random forests', and its completed tables beside miceforest's.

miceforest is not a dependency. Its version 6.0.5 needs LightGBM below 4.7, which may be installed in a folder of its
own and put on PYTHONPATH. It also fails on very rare levels.
"""

import numpy as np

from benchmarks.copies import customers
from benchmarks.harness import installed
from benchmarks.synthesizer import timed

ROWS, COLUMNS, MISSING = 3000, 10, 0.2
ERROR, FILL_TARGET = 0.96, 4
TABLES, ITERATIONS, TABLES_TARGET, TABLES_AIM = 20, 2, 1, 3  # the iterations are those of miceforest's README


def tables(n):
    """A table, and the same with cells missing at random."""
    table = customers(n, d=COLUMNS)
    return table, table.mask(np.random.default_rng(0).random(table.shape) < MISSING)


def forests(incomplete):
    """Two rounds of a forest for each column, from the mean or the mode, as missForest does."""
    import pandas as pd
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    filled = plain_fill(incomplete)
    for name in list(incomplete) * 2:
        X, missing = pd.get_dummies(filled.drop(columns=name)), incomplete[name].isna()
        kind = RandomForestClassifier if incomplete[name].dtype == "category" else RandomForestRegressor
        forest = kind(60, min_samples_leaf=3, max_features=0.33, random_state=0, n_jobs=-1)
        filled.loc[missing, name] = forest.fit(X[~missing], incomplete[name][~missing]).predict(X[missing])
    return filled


def plain_fill(incomplete):
    return incomplete.fillna(
        {name: x.mode()[0] if x.dtype == "category" else x.mean() for name, x in incomplete.items()}
    )


def miceforest_tables(incomplete, m):
    import miceforest

    kernel = miceforest.ImputationKernel(incomplete, num_datasets=m, random_state=0)
    kernel.mice(ITERATIONS)
    return [kernel.complete_data(i) for i in range(m)]


def impute(library, n):
    """The seconds, and the mean over the columns of the error beside that of the mean or the mode."""
    import mixframe as mf

    table, incomplete = tables(n)
    fill = mf.Imputer(random_state=0).fit_transform if library == "mixframe" else forests
    fill(incomplete[:100])
    filled, seconds = timed(lambda: fill(incomplete))

    def errors(guess):
        return [
            (guess[k] != x).sum() if x.dtype == "category" else ((guess[k] - x) ** 2).sum() for k, x in table.items()
        ]

    return seconds, np.mean(np.divide(errors(filled), errors(plain_fill(incomplete))))


def complete(library, n, m):
    """The seconds for m tables."""
    import mixframe as mf

    incomplete = tables(n)[1]
    multiple = mf.Imputer(random_state=0).multiple if library == "mixframe" else miceforest_tables
    multiple(incomplete, 1)  # on all the rows, since a few of them would have rare levels
    return timed(lambda: multiple(incomplete, m))[1]


def run(bench):
    ours, theirs = (np.broadcast_to(bench.measure(library, impute, ROWS), 2) for library in ("mixframe", "forests"))
    bench.compare(f"filling {ROWS:,} rows", {"mixframe": ours[0], "forests": theirs[0]}, FILL_TARGET)
    text = f"{ours[1]:9.3f}  forests {theirs[1]:.3f} ({ours[1] / theirs[1]:.3f} of it)  target {ERROR}"
    bench.verdict("its error", text, ours[1] <= ERROR * theirs[1])
    seconds = {name: bench.measure(name, complete, ROWS, TABLES) for name in installed("mixframe", "miceforest")}
    bench.compare(f"{TABLES} completed tables (aim {TABLES_AIM}x)", seconds, TABLES_TARGET)

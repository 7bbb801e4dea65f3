"""The entropy criterion Q beyond the paper's two columns: one normal density, from 500 rows."""

import argparse

import numpy as np
import ring
from common import markdown, positive
from scipy import stats

import mixframe as mf

COLUMNS = (2, 4, 8)
METHODS = {
    "Split and merge, the default": {},
    ring.WITH_Q: {"family": "gaussian", "regularizer": "entropy"},
    ring.CONTROL: {"family": "gaussian", "regularizer": ring.Control()},
    "Split and merge, Q": {"family": "gaussian", "regularizer": "entropy", "optimizer": mf.SplitMerge()},
}


def cell(d, settings, draws, seed):
    """The mean divergence from the truth and number of components. One seed gives every method the same rows."""
    rng = np.random.default_rng([seed, d])
    fresh = rng.normal(size=(ring.FRESH, d))
    models = [ring.fit(rng.normal(size=(ring.ROWS, d)), **settings) for _ in range(draws)]
    error = stats.norm.logpdf(fresh).sum(axis=1).mean() - np.mean([model.logpdf(fresh) for model in models])
    return f"{error:.3f} ({np.mean([model.n_components for model in models]):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--draws", type=positive, default=5, help="data sets to average over")
    parser.add_argument("--seed", type=positive, default=1, help="chooses the data sets")
    args = parser.parse_args()
    rows = [[name, *(cell(d, each, args.draws, args.seed) for d in COLUMNS)] for name, each in METHODS.items()]
    print("Kullback-Leibler divergence from the truth, in nats, and the number of components:\n")
    print(markdown(["method", *(f"{d} columns" for d in COLUMNS)], rows))


if __name__ == "__main__":
    main()

"""Tables with known classes, and their likelihoods in plain NumPy."""

import numpy as np
import pandas as pd
from scipy import special

import mixframe as mf

ITEMS = [f"q{j}" for j in range(5)]


def survey(n=600, seed=0):
    """The smaller class says yes more often. Its log-odds are -3 + 0.05 age + 0.7 for the plus plan."""
    rng = np.random.default_rng(seed)
    age, plan = rng.uniform(20, 60, n).round(), rng.choice(["basic", "plus"], n)
    second = rng.random(n) < special.expit(-3 + 0.05 * age + 0.7 * (plan == "plus"))
    items = rng.random((n, len(ITEMS))) < np.where(second, 0.8, 0.2)[:, None]
    return pd.DataFrame(items, columns=ITEMS).assign(age=age, plan=plan), second


def visits(people=80, each=4, seed=0):
    """Two growth classes, with slopes 2 and -1, and a dose that adds 0.5 in both. The rows are shuffled."""
    rng = np.random.default_rng(seed)
    person, time = np.repeat(np.arange(people), each), np.tile(np.arange(each), people)
    rising, dose = (rng.random(people) < 0.4)[person], rng.normal(size=len(person))
    y = np.where(rising, 1 + 2 * time, 3 - time) + 0.5 * dose + rng.normal(size=len(person))
    table = pd.DataFrame({"person": [f"p{i}" for i in person], "time": time, "dose": dose, "y": y})
    order = rng.permutation(len(table))
    return table.iloc[order].reset_index(drop=True), rising[order]


def mixture(*arguments, **options):
    return mf.Mixture(*arguments, **{"random_state": 0} | options)


def exact(*arguments, **options):
    return mixture(*arguments, **{"maximum_likelihood": True, "tol": 1e-11} | options)


def records(result, **where):
    table = pd.DataFrame(result.records())
    return table[(table[list(where)] == pd.Series(where, dtype=object)).all(axis=1)]


def hessian(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    signs = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    return np.array([[sum(s * function(point + i * a + j * b) for i, j, s in signs) for a in steps] for b in steps]) / (
        4 * step**2
    )

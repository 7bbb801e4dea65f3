"""Each job on a raw table, through each interface and from one row to ten million, beside a pipeline on pandas."""

import functools
import time
from importlib import import_module

import numpy as np

from benchmarks import pipelines
from benchmarks.harness import best_time, installed

SIZES = (1, 100, 10_000, 10_000_000)
TRAINING = 10_000  # rows, of the model that answers
PEER_ROWS = {"fit": 10_000, "answer": 200_000}  # a peer's time on more is scaled from these, as it would take minutes
PARTITION = 1_000_000
INTERFACES = {
    "pandas": lambda table: table,
    "polars": lambda table: import_module("polars").from_pandas(table),
    "array": pipelines.as_codes,
    "dask": lambda table: import_module("dask.dataframe").from_pandas(table, chunksize=PARTITION).persist(),
}
# Each estimator's peer, that peer's library, and the answers to time.
JOBS = {
    "Density": (pipelines.Swept, "sklearn", ["score_samples", "sample"]),
    "Mixture": (pipelines.Classes, "stepmix", ["predict"]),
    "OutlierDetector": (pipelines.forest, "sklearn", ["score_samples"]),
    "Imputer": (pipelines.chained_regressions, "sklearn", ["transform"]),
}


@functools.lru_cache(maxsize=2)
def table(n, interface):
    return INTERFACES[interface](pipelines.orders(n) if interface == "pandas" else table(n, "pandas"))


def estimator(library, job):
    if library != "mixframe":
        return JOBS[job][0]()
    settings = {"n_components": pipelines.CLASSES} if job == "Mixture" else {}
    return getattr(import_module("mixframe"), job)(random_state=0, **settings)


@functools.cache
def fitted(library, job, interface):
    return estimator(library, job).fit(INTERFACES[interface](pipelines.orders(TRAINING, seed=1)))


def seconds(library, job, operation, n, interface):
    rows = n if library == "mixframe" else min(n, PEER_ROWS["fit" if operation == "fit" else "answer"])
    X, ready = table(rows, interface), fitted(library, job, interface)  # which also warms up
    method = getattr(estimator(library, job) if operation == "fit" else ready, operation)

    def call():
        answer = method(rows if operation == "sample" else X)
        return answer.compute() if hasattr(answer, "compute") else answer

    began = time.perf_counter()
    call()
    once = time.perf_counter() - began
    return (once if once > 0.5 else best_time(call, 0.1)) * n / rows


def cases():
    for n in SIZES:
        for interface in ["pandas", "array", *installed("polars"), *installed("dask") * (n > PARTITION)]:
            for job, (_, peer, answers) in JOBS.items():
                for operation in (["fit"] * (n > 1) + answers) * bool(installed(peer)):
                    yield peer, job, operation, n, interface


def run(bench):
    theirs = {}
    for peer, *case, interface in cases():
        if (key := tuple(case)) not in theirs:
            theirs[key] = bench.measure(peer, seconds, *case, "pandas")
        times = {"mixframe": bench.measure("mixframe", seconds, *case, interface), peer: theirs[key]}
        label = "{}.{} n={} ".format(*case) + interface
        bench.compare(label, times, 1 if np.nan_to_num(theirs[key]) > 1e-3 else 0)

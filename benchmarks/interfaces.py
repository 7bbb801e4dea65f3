"""Each job on a raw table, through each interface and from one row to ten million, beside a pipeline on pandas."""

import functools
from importlib import import_module

from benchmarks import pipelines
from benchmarks.harness import first_or_best_time, installed

SIZES = (1, 100, 10_000, 10_000_000)
TRAINING = 10_000  # rows, of the model that answers
PARTITION = 1_000_000
INTERFACES = {
    "pandas": lambda table: table,
    "polars": lambda table: import_module("polars").from_pandas(table),
    "array": pipelines.as_codes,
    "dask": lambda table: import_module("dask.dataframe").from_pandas(table, chunksize=PARTITION).persist(),
}
PEER_ROWS, SLOW_PEER_ROWS = 1_000_000, 10_000  # a peer's time on more rows is scaled from these, or it would take hours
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
    X, ready = table(n, interface), fitted(library, job, interface)  # which also warms up
    method = getattr(estimator(library, job) if operation == "fit" else ready, operation)

    def call():
        if (interface, operation) == ("dask", "transform"):
            return X.map_partitions(method, meta=X.head(0)).compute()
        answer = method(n if operation == "sample" else X)
        return answer.compute() if hasattr(answer, "compute") else answer

    return first_or_best_time(call)


def peer_rows(job, operation, n):
    return min(n, SLOW_PEER_ROWS if operation == "fit" and job in ("Density", "Mixture") else PEER_ROWS)


def cases():
    for n in SIZES:
        for interface in ["pandas", "array", *installed("polars"), *installed("dask") * (n > PARTITION)]:
            for job, (_, peer, answers) in JOBS.items():
                fits = 1 < n <= (TRAINING if job == "Imputer" else n)  # whose columns are fitted on a sample
                for operation in (["fit"] * fits + answers) * bool(installed(peer)):
                    yield peer, job, operation, n, interface


def run(bench):
    measure = functools.cache(bench.measure)  # since one time of a peer serves every interface
    for peer, job, operation, n, interface in cases():
        rows = peer_rows(job, operation, n)
        theirs = measure(peer, seconds, job, operation, rows, "pandas") * n / rows
        times = {"mixframe": measure("mixframe", seconds, job, operation, n, interface), peer: theirs}
        bench.compare(f"{job}.{operation} n={n} {interface}", times, int(theirs > 1e-3))

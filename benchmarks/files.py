"""Each job on a raw file, from the shell, beside a script of pandas and a pipeline. Both pay for their imports."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mixframe as mf
from benchmarks import pipelines
from benchmarks.harness import TIMEOUT, first_or_best_time

CASES = [(1, "csv"), (100, "csv"), (10_000, "csv"), (1_000_000, "csv"), (10_000, "parquet"), (10_000_000, "parquet")]
TRAINING, PEER_ROWS = 10_000, 1_000_000  # the peer's time on more rows is scaled from these
PEER = """
import pickle, sys, pandas as pd
job, n, source, target, models = sys.argv[1:]
density, forest, regressions = pickle.loads(open(models, "rb").read())
read, write = (pd.read_csv, "to_csv") if source.endswith("csv") else (pd.read_parquet, "to_parquet")
table = density.sample(int(n)) if job == "sample" else read(source).astype({"channel": "str"})  # all gaps in one row
if job == "score":
    X = density.encoder.transform(table)
    scores = {"log_density": density.best.score_samples(X), "component": density.best.predict(X)}
    table = table.assign(**scores, oddness=forest.score_samples(table))
elif job == "impute":
    scaler = regressions[0].transformers_[1][1][0]
    names = list(scaler.feature_names_in_)
    table[names] = scaler.inverse_transform(regressions.transform(table)[:, -len(names) :])
getattr(table, write)(target, index=False)
"""


def seconds(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return first_or_best_time(lambda: subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT))


def peer_seconds(job, n, source, target, models):
    """Its imports are not scaled."""

    def on(rows):
        return seconds("-c", PEER, job, rows, source(rows), target, models)

    return on(n) if n <= PEER_ROWS else (start := on(100)) + (on(PEER_ROWS) - start) * n / PEER_ROWS


def run(bench):
    with TemporaryDirectory() as name:
        folder, training = Path(name), pipelines.orders(TRAINING, seed=1)
        mf.Density(random_state=0).fit(training).model_.save(model := folder / "model.npz")
        peers = [make().fit(training) for make in (pipelines.Swept, pipelines.forest, pipelines.chained_regressions)]
        (models := folder / "peers.pickle").write_bytes(pickle.dumps(peers))

        @functools.cache
        def source(n, ending):
            getattr(pipelines.orders(n), f"to_{ending}")(path := folder / f"{n}.{ending}", index=False)
            return path

        for n, ending in CASES:
            for job in ("score", "impute", "sample"):
                target = folder / f"out.{ending}"
                given = ["-n", n] if job == "sample" else [source(n, ending=ending)]
                times = {
                    "mixframe": seconds("-m", "mixframe", job, model, *given, "-o", target),
                    "sklearn": peer_seconds(job, n, functools.partial(source, ending=ending), target, models),
                }
                bench.compare(f"mixframe {job} n={n} {ending}", times, 1)

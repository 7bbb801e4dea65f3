"""A table of 14 forms by 9 sizes beside R's mclust, if that is installed; variational Bayes beside scikit-learn's."""

import importlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import TIMEOUT, best_time, clusters

SPREADS = (1.5, 4)  # of the centres of four clusters, in 2,000 rows of 6 columns
MCLUST = """suppressMessages(library(mclust)); X <- as.matrix(read.table(commandArgs(TRUE)))
seconds <- system.time(table <- mclustBIC(X, verbose = FALSE))["elapsed"]
cat(seconds, format(-max(table, na.rm = TRUE), digits = 12))"""


def our_table(library, spread, maximum_likelihood):
    import mixframe as mf

    X, _ = clusters(2000, 6, 4, spread)

    def table():
        return mf.select(X, maximum_likelihood=maximum_likelihood, random_state=0)

    return best_time(table), table().records()[0]["bic"]


def mclust_table(spread):
    """Its seconds and its best BIC, or None."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, path = Path(folder, "table.R"), Path(folder, "rows.txt")
        script.write_text(MCLUST)
        np.savetxt(path, clusters(2000, 6, 4, spread)[0])
        result = subprocess.run(["Rscript", script, path], capture_output=True, text=True, timeout=TIMEOUT)
    return None if result.returncode else tuple(map(float, result.stdout.split()))


def variational(library):
    X, _ = clusters(10_000, 6, 8, 3)
    module = importlib.import_module("sklearn.mixture" if library == "sklearn" else library)
    estimator = module.BayesianGaussianMixture(n_components=20, random_state=0)
    return best_time(lambda: estimator.fit(X), least=1), estimator.score(X)


def run(bench):
    for spread in SPREADS:
        if not (theirs := mclust_table(spread)):
            print("  R's mclust is not installed")
            break
        for is_plain in (False, True):
            seconds, bic = bench.measure("mixframe", our_table, spread, is_plain)
            label = f"table, spread={spread}" + ", no priors" * is_plain
            bench.compare(label, {"mixframe": seconds, "mclust": theirs[0]}, 10)
            if is_plain:  # which is the likelihood that mclust climbs
                bench.verdict(f"{label}, BIC", f"{bic - theirs[1]:+9.3f}", bic < theirs[1] + 1e-3)
    results = {library: bench.measure(library, variational) for library in ("mixframe", "sklearn")}
    bench.compare("variational fit", {library: seconds for library, (seconds, _) in results.items()}, 30)
    gain = results["mixframe"][1] - results["sklearn"][1]
    bench.verdict("variational fit, gain", f"{gain:+9.1e}", gain > -0.01)

"""A latent class regression beside StepMix, and a mixture of regressions beside R's flexmix, if those are installed."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import TIMEOUT, best_time, installed

ROWS, CLASSES, ITEMS = 100_000, 3, 20
# Both peers stop at our default tolerance, a gain of 1e-6 nats a row. flexmix states its own as a share of the total.
FLEXMIX = """suppressMessages(library(flexmix)); arguments <- commandArgs(TRUE); rows <- read.csv(arguments[1])
set.seed(0); control <- list(tolerance = as.numeric(arguments[2]), iter.max = 1000)
model <- FLXMRglm(family = arguments[3])
seconds <- system.time(fit <- flexmix(y ~ ., rows, k = 3, model = model, control = control))["elapsed"]
cat(seconds, format(fit@logLik, digits = 12))"""


def survey(n):
    """Yes-or-no items, and three covariates that the classes' shares depend on."""
    rng = np.random.default_rng(n)
    Z = rng.normal(size=(n, 3))
    classes = (Z @ rng.normal(0, 0.6, (3, CLASSES)) + rng.gumbel(size=(n, CLASSES))).argmax(axis=1)
    items = rng.random((n, ITEMS)) < rng.uniform(0.2, 0.8, (CLASSES, ITEMS))[classes]
    return pd.DataFrame(items.astype(int)).add_prefix("item"), pd.DataFrame(Z).add_prefix("z")


def lines(n, response):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 4))
    means = (np.c_[np.ones(n), X] * rng.normal(size=(CLASSES, 5))[rng.integers(CLASSES, size=n)]).sum(axis=1)
    y = rng.normal(means) if response == "gaussian" else rng.poisson(np.exp(1 + means / 2))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def latent_classes(library, n):
    """Seconds, and the log-likelihood."""
    items, covariates = survey(n)
    if library == "stepmix":
        from stepmix.stepmix import StepMix

        newton = {"method": "newton-raphson", "max_iter": 1, "lr": 1}  # its quickest way to fit covariates
        options = {"abs_tol": 1e-6, "random_state": 0, "verbose": 0, "progress_bar": 0, "structural_params": newton}
        peer, began = StepMix(CLASSES, measurement="binary", structural="covariate", **options), time.perf_counter()
        peer.fit(items, covariates)
        return time.perf_counter() - began, peer.score(items, covariates) * n
    import mixframe as mf

    table = items.join(covariates)
    ours = mf.Mixture(n_components=CLASSES, covariates=list(covariates), maximum_likelihood=True, random_state=0)
    return best_time(lambda: ours.fit(table)), ours.log_likelihood_


def our_regressions(library, n, response):
    import mixframe as mf

    table = lines(n, response)
    family = mf.Regression("y", on=list(table)[:-1], response=response)
    ours = mf.Mixture(family, CLASSES, maximum_likelihood=True, random_state=0)
    return best_time(lambda: ours.fit(table)), ours.log_likelihood_


def flexmix(n, response, tolerance):
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, path = Path(folder, "fit.R"), Path(folder, "rows.csv")
        script.write_text(FLEXMIX)
        lines(n, response).to_csv(path, index=False)
        command = ["Rscript", script, path, f"{tolerance:.12f}", response]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    return None if result.returncode else tuple(map(float, result.stdout.split()))


def report(bench, label, ours, peer, theirs):
    if not isinstance(theirs, tuple):
        print(f"  {peer} is not installed, or gave no result")
        return
    bench.compare(label, {"mixframe": ours[0], peer: theirs[0]}, 30)
    bench.verdict(f"{label}, log-likelihood", f"{ours[1] - theirs[1]:+9.3f}", ours[1] >= theirs[1])


def run(bench):
    ours = bench.measure("mixframe", latent_classes, ROWS)
    theirs = installed("stepmix") and bench.measure("stepmix", latent_classes, ROWS)
    report(bench, "latent class regression", ours, "StepMix", theirs)
    growth = bench.measure("mixframe", latent_classes, 10 * ROWS)[0] / ours[0]
    bench.verdict("ten times the rows", f"{growth:9.1f} times the time, target 12", growth <= 12)
    for response in ("gaussian", "poisson"):
        ours = bench.measure("mixframe", our_regressions, ROWS, response)
        report(bench, f"{response} regressions", ours, "flexmix", flexmix(ROWS, response, 1e-6 * ROWS / -ours[1]))

"""The command line in a fresh process: its help, and a million-row CSV file scored against pandas and scikit-learn."""

import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mixframe as mf
from benchmarks.harness import TIMEOUT, best_time, clusters, installed

ROWS = 1_000_000
CASES = [(2, 4), (5, 8)]  # d and K
MIXFRAME = [sys.executable, "-m", "mixframe"]
PEER = """
import pickle, pandas
with open("model.pickle", "rb") as file:
    model = pickle.load(file)
table = pandas.read_csv("table.csv")
X = table[model.feature_names_in_]
table.assign(log_density=model.score_samples(X), component=model.predict(X)).to_csv("scored.csv", index=False)
"""
COMMANDS = {
    "mixframe": [*MIXFRAME, "score", "model.npz", "table.csv", "-o", "scored.csv"],
    "sklearn": [sys.executable, "-c", PEER],
}


def prepare(folder, d, count):
    """A table with a column of text and d of numbers, and each library's model of it."""
    import pandas as pd
    from sklearn.mixture import GaussianMixture

    table = pd.DataFrame(clusters(ROWS, d, count, 4)[0].round(4)).add_prefix("x")
    mf.Mixture(n_components=count, random_state=0).fit(table[:20_000]).model_.save(folder / "model.npz")
    (folder / "model.pickle").write_bytes(pickle.dumps(GaussianMixture(count, random_state=0).fit(table[:20_000])))
    table.insert(0, "id", [f"row {i}" for i in range(ROWS)])
    table.to_csv(folder / "table.csv", index=False)


def seconds(command, folder=None):
    return best_time(
        lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=TIMEOUT), least=1
    )


def run(bench):
    took = seconds([*MIXFRAME, "--help"])
    bench.verdict("--help", f"{1e3 * took:9.4g} ms  target 300 ms", took < 0.3)
    if not installed("pandas"):
        print("  Scoring is not measured, since pandas is not installed.")
        return
    for d, count in CASES:
        with TemporaryDirectory() as folder:
            prepare(Path(folder), d, count)
            times = {library: seconds(command, folder) for library, command in COMMANDS.items()}
        bench.compare(f"score d={d} K={count}", times, 3)

"""Runs the suites and prints each ratio beside its target."""

import argparse
import importlib

import mixframe as mf
from benchmarks.harness import Bench

SUITES = [
    "iteration",
    "whole_fit",
    "wide",
    "memory",
    "scaling",
    "operations",
    "interfaces",
    "neural",
    "search",
    "classes",
    "studies",
    "density",
    "frames",
    "anomalies",
    "copies",
    "synthesizer",
    "rules",
    "imputation",
    "missing",
    "discrete",
    "large",
    "command_line",
    "files",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(SUITES))
    chosen = parser.parse_args().suites or SUITES
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    print(", ".join(f"{key} {value}" for key, value in mf.info().items()))
    bench = Bench()
    for name in chosen:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{suite.__doc__}")
        with bench:  # new processes, with no memory left over from the last suite
            suite.run(bench)
    bench.conclude()


if __name__ == "__main__":
    main()

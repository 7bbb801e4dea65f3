"""Runs each library in a process of its own, with a time-out, and keeps the score."""

import importlib.util
import math
import multiprocessing
import time
import warnings

import numpy as np

TIMEOUT = 300  # seconds


def best_time(call, seconds=1.0, least=2):
    """The shortest of repeated calls, after one to warm up."""
    call()
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def first_or_best_time(call):
    """For a call that may take minutes: one time if that is long, and otherwise the shortest of several."""
    began = time.perf_counter()
    call()
    once = time.perf_counter() - began
    return once if once > 1 else best_time(call, 0.1, 1)


def clusters(n, d, count, spread, seed=0):
    """Rows from correlated clusters of about unit width, whose centres have this spread; and the centres."""
    rng = np.random.default_rng([seed, n, d, count])
    centres, labels = spread * rng.normal(size=(count, d)), rng.integers(count, size=n)
    X = rng.normal(size=(n, d))
    for k, centre in enumerate(centres):
        X[labels == k] = centre + X[labels == k] @ (np.eye(d) + 0.3 * rng.normal(size=(d, d)) / math.sqrt(d))
    return X, centres


def installed(*libraries):
    return [library for library in libraries if importlib.util.find_spec(library)]


class Bench:
    def __init__(self):
        self.pools, self.shortfalls, self.checked, self.ratios = {}, [], 0, {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        while self.pools:
            self.pools.popitem()[1].terminate()

    def measure(self, library, function, *args):
        """function(library, *args) in the library's process. A peer that fails or hangs gives NaN."""
        if library not in self.pools:
            self.pools[library] = multiprocessing.get_context("spawn").Pool(1, warnings.simplefilter, ["ignore"])
        try:
            return self.pools[library].apply_async(function, (library, *args)).get(TIMEOUT)
        except Exception as error:
            if library == "mixframe":
                raise
            print(f"  {library} gave no result: {type(error).__name__} {str(error)[:80]}")
            self.pools.pop(library).terminate()
            return math.nan

    def compare(self, label, seconds, target, against=None):
        """Print the times, and the ratio to `against`, or else to the fastest peer."""
        ours, peers = seconds["mixframe"], {k: v for k, v in seconds.items() if k != "mixframe" and v == v}
        ratio = (seconds[against] if against else min(peers.values(), default=math.nan)) / ours
        self.ratios[label] = min(peers.values(), default=math.inf) / ours
        times = "  ".join(f"{name} {1e3 * value:.4g} ms ({value / ours:.1f}x)" for name, value in peers.items())
        self.verdict(label, f"{1e3 * ours:9.4g} ms  {times}  target {target}x", ratio >= target)

    def verdict(self, label, text, holds):
        print(f"  {label:48}{text}{'' if holds else '  SHORT'}", flush=True)
        self.checked += 1
        if not holds:
            self.shortfalls.append(label)

    def conclude(self):
        print("\nRanked by the ratio to the fastest peer, worst first:")
        for label in sorted(self.ratios, key=self.ratios.get):
            print(f"  {self.ratios[label]:8.2f}x  {label}")
        print(f"\n{self.checked - len(self.shortfalls)} of {self.checked} targets met", *self.shortfalls, sep="; ")

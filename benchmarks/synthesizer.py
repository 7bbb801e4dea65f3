"""Synthesizer on mixed tables: memory on a million rows, draws beside the fit, and growth with the columns (Linux)."""

import time
from pathlib import Path

from benchmarks.copies import customers
from benchmarks.memory import megabytes

LARGE, MEGABYTES = 1_000_000, 1000
ROWS, GROWTH = 5000, 15


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def large(library):
    """The seconds to fit, the peak megabytes beyond the table, and the seconds to draw as many rows."""
    import mixframe as mf

    table = customers(LARGE)
    mf.Synthesizer().fit(table[:500])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    maker, fitting = timed(lambda: mf.Synthesizer(random_state=0, verbose=False).fit(table))
    return fitting, megabytes("VmHWM") - before, timed(maker.sample)[1]


def wide(library, d):
    import mixframe as mf

    table = customers(ROWS, d=d)
    return timed(lambda: mf.Synthesizer(random_state=0, verbose=False).fit(table).sample())[1]


def run(bench):
    fitting, memory, drawing = bench.measure("mixframe", large)
    bench.verdict(f"memory beyond {LARGE:,} rows", f"{memory:9.0f} MB  target under {MEGABYTES}", memory < MEGABYTES)
    bench.verdict("drawing as many", f"{drawing:9.1f} s  target: the fit's {fitting:.1f} s", drawing <= fitting)
    narrow, broad = (bench.measure("mixframe", wide, d) for d in (20, 200))
    text = f"{broad:9.1f} s, {broad / narrow:.1f} times {narrow:.1f} s  target {GROWTH}"
    bench.verdict(f"{ROWS:,} rows by 200 beside 20", text, broad <= GROWTH * narrow)

"""find_rules on mixed tables: beside Synthesizer's fit, and on a million rows beside 50,000."""

from benchmarks.copies import customers
from benchmarks.synthesizer import timed

ROWS, SHARE = 5000, 0.2
SMALL, LARGE, GROWTH = 50_000, 1_000_000, 2


def search(library, n, d):
    import mixframe as mf

    table = customers(n, d=d)
    return min(timed(lambda: mf.find_rules(table))[1] for _ in range(3))


def fit(library, n, d):
    import mixframe as mf

    table = customers(n, d=d)
    mf.Synthesizer().fit(table.iloc[:200, :10])
    return timed(lambda: mf.Synthesizer(random_state=0, verbose=False).fit(table))[1]


def run(bench):
    for d in (10, 200):
        searching, fitting = (bench.measure("mixframe", job, ROWS, d) for job in (search, fit))
        text = f"{searching:9.2f} s, {searching / fitting:.1%} of the fit's {fitting:.1f} s  target under {SHARE:.0%}"
        bench.verdict(f"{ROWS:,} rows by {d}", text, searching < SHARE * fitting)
    small, large = (bench.measure("mixframe", search, n, 20) for n in (SMALL, LARGE))
    text = f"{large:9.2f} s, {large / small:.1f} times {small:.2f} s  target {GROWTH}"
    bench.verdict(f"{LARGE:,} rows beside {SMALL:,}", text, large <= GROWTH * small)

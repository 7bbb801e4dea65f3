"""OutlierDetector beside an isolation forest and nearest neighbours: fitting a table, and scoring the same rows."""

from benchmarks.harness import best_time, clusters

ROWS, COLUMNS, NEIGHBOURS = 100_000, 10, 5
TARGET, GROWTH = 2, 11  # the speed beside the faster peer; the most that ten times the rows may cost


def scores(library, X):
    if library == "mixframe":
        import mixframe as mf

        return mf.OutlierDetector().fit(X).score_samples(X)
    if library == "forest":
        from sklearn.ensemble import IsolationForest

        return IsolationForest(n_jobs=-1, random_state=0).fit(X).score_samples(X)
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=NEIGHBOURS, n_jobs=-1).fit(X).kneighbors()[0].mean(axis=1)


def seconds(library, n):
    X = clusters(n, COLUMNS, 8, 2)[0]
    return best_time(lambda: scores(library, X), least=1 if library == "neighbours" else 3)


def run(bench):
    times = {library: bench.measure(library, seconds, ROWS) for library in ("mixframe", "forest", "neighbours")}
    bench.compare(f"{ROWS:,} x {COLUMNS}", times, TARGET)
    growth = bench.measure("mixframe", seconds, 10 * ROWS) / times["mixframe"]
    bench.verdict("ten times the rows", f"{growth:9.1f} times the time  target {GROWTH}", growth <= GROWTH)

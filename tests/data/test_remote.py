"""Dask tables, on a cluster of two worker processes that these tests start on loopback."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from mixframe.api import Family, Real
from mixframe.data.remote import as_rows
from support import blobs, estimator

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore:The fit did not converge")]

X = blobs(3000, gap=3)
X = X[np.argsort(X[:, 0])]
UNEVEN = ((1000, 0, 1, 1999), (1, 1))
FRAME = pd.DataFrame(X, columns=["a", "b"])
RELATIVE = np.linspace(0.001, 0.01, len(X))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health check would take port 8787
        local_directory=str(tmp_path_factory.mktemp("workers")),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def from_one_start(table, w=None):
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": X[500::1000], "precisions_init": [np.eye(2)] * 3}
    return mf.GaussianMixture(3, tol=0, max_iter=4, **start).fit(table, sample_weight=w)


def assert_same(found, wanted):
    for name in ("weights_", "means_", "covariances_", "history_", "n_samples_seen_"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_an_array_in_uneven_empty_and_sorted_partitions_fits_as_a_local_one(dtype):
    assert_same(from_one_start(da.from_array(X.astype(dtype), UNEVEN)), from_one_start(X.astype(dtype)))


def test_a_filtered_frame_fits_as_a_local_one():
    frame = dd.from_pandas(FRAME, npartitions=5)
    fitted = from_one_start(frame[frame.a > 2])
    assert_same(fitted, from_one_start(FRAME[FRAME.a > 2]))
    assert list(fitted.feature_names_in_) == ["a", "b"]


@pytest.mark.parametrize(
    ("w", "spread"),
    [
        (np.arange(len(X)) // 1001, np.asarray),  # the first partition counts for nothing
        (RELATIVE, lambda w: da.from_array(w, 700)),
        (RELATIVE, lambda w: dd.from_pandas(pd.Series(w), npartitions=4)),
        (2, int),
    ],
    ids=["local counts", "an array cut otherwise", "a series cut otherwise", "one number"],
)
def test_weights_and_missing_cells_mean_what_they_do_locally(w, spread):
    holed = X.copy()
    holed[::7, 0] = holed[::5, 1] = np.nan
    assert_same(from_one_start(da.from_array(holed, UNEVEN), spread(w)), from_one_start(holed, w))


def test_columns_of_parquet_files_line_up_though_dask_joins_the_files_differently(tmp_path):
    pytest.importorskip("pyarrow")
    wide = FRAME.assign(w=RELATIVE, **{f"c{j}": X[:, 0] for j in range(20)})
    dd.from_pandas(wide, npartitions=8).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert_same(from_one_start(frame[["a", "b"]], frame.w), from_one_start(FRAME, RELATIVE))
    fitted = estimator("Mixture").fit(FRAME[["a"]])
    scored = frame.assign(score=fitted.score_samples(frame[["a"]])).compute()
    np.testing.assert_allclose(scored.score, fitted.score_samples(FRAME[["a"]]))


def test_the_search_sees_every_cluster_of_a_large_sorted_table():
    large = blobs(40_000, count=4)
    large = large[np.argsort(large[:, 0])]
    fitted = mf.Mixture(random_state=0).fit(da.from_array(large, ((30_000, 9000, 1000), 2)))
    assert fitted.n_components_ == 4
    assert fitted.score(large) == pytest.approx(estimator("Mixture", 4).fit(large).score(large), abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"family": [("student", 2), ("uniform", 1)]},
        {"optimizer": mf.Gradient(steps=2), "max_iter": 1},
        {"bounds": (-20, None)},
        {"regularizer": mf.Noise(0.1, closed_form=False)},
    ],
    ids=["mixed", "gradient", "bounds", "noise"],
)
def test_other_recipes_run_on_the_workers(settings):
    tables = da.from_array(X, (1500, 2)), X
    found, wanted = (estimator("Mixture", **{"max_iter": 2} | settings).fit(table).score(X) for table in tables)
    assert found == pytest.approx(wanted, abs=2e-3)


@pytest.mark.parametrize("method", ["score_samples", "predict", "predict_proba"])
def test_answers_are_lazy_and_equal_the_local_ones(method):
    answer = getattr(estimator("Mixture").fit(FRAME), method)
    for table in (da.from_array(X, UNEVEN), dd.from_pandas(FRAME[["b", "a"]], npartitions=3)):
        np.testing.assert_allclose(answer(table).compute(), answer(X), rtol=1e-12, strict=True)
    spoilt = answer(da.from_array(np.full((4, 2), np.inf)))
    with pytest.raises(ValueError, match="infinite"):
        spoilt.compute()


def test_density_scores_and_p_values_are_lazy():
    table = da.from_array(X, (1500, 2))
    fitted = mf.Density(candidates=[mf.Mixture(n_components=3)], random_state=0).fit(table)
    for answer in (fitted.score_samples, fitted.p_values):
        np.testing.assert_allclose(answer(table).compute(), answer(X))


def test_refusals_name_the_fault():
    spoilt, fitted = X.copy(), estimator("Mixture").fit(X)
    spoilt[1003, 1] = np.inf
    table = da.from_array(X, UNEVEN)
    for call, message in [
        (lambda: fitted.fit(da.from_array(spoilt, UNEVEN)), "partition 3: .* row 2, column 1"),
        (lambda: fitted.fit(table, sample_weight=da.ones(5)), "each of 3000 rows; it has 5"),
        (lambda: fitted.fit(table, sample_weight=-da.ones(3000)), "not negative"),
        (lambda: fitted.fit(table, sample_weight=0), "At least one must count"),
        (lambda: fitted.fit(table[:0]), "0 sample"),
        (lambda: fitted.fit(table[:, 0]), "2D"),
        (lambda: fitted.predict(table[:, :1]), "1 features"),
        (lambda: fitted.partial_fit(table), "in memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_scheduler_knows_how_large_the_partitions_are(client):
    rows = as_rows(da.ones((100_000, 2), chunks=(50_000, 2)))
    sizes = client.nbytes(summary=False)
    assert all(sizes[part.key] >= 800_000 for part in rows.parts)


def test_an_outside_family_runs_on_the_workers():
    here = os.getpid()

    @dataclass(frozen=True)
    class Unit(Family):
        """Defined as in a script, so the workers cannot import it."""

        name = "unit"

        def parameters(self, d):
            return {"centres": Real((d,))}

        def init(self, X, R, rng):
            return self.update(None, R.sum(axis=0), R.T @ X)

        def log_density(self, params, X):
            return -((X[:, None] - params["centres"]) ** 2 + np.log(2 * np.pi)).sum(axis=2) / 2

        def statistics(self, params, X, R):
            return R.T @ (X + (os.getpid() != here))  # a shift that shows where it ran

        def update(self, params, counts, statistics):
            return {"centres": statistics / counts[:, None]}

    fitted = mf.Mixture(Unit(), 1, max_iter=3).fit(da.from_array(X, UNEVEN))
    np.testing.assert_allclose(fitted.model_.blocks[0].params["centres"], [X.mean(axis=0) + 1])


def test_killing_a_worker_in_mid_fit_changes_nothing(client):
    table, killed = da.from_array(X, (500, 2)), []

    def kill(step):
        if step.iteration == 2:
            held = client.has_what()
            busiest = max(client.cluster.workers.values(), key=lambda nanny: len(held[nanny.worker_address]))
            killed.append(len(held[busiest.worker_address]))
            os.kill(busiest.pid, signal.SIGKILL if os.name == "posix" else signal.SIGTERM)

    calm, struck = (
        estimator("Mixture", max_iter=5, tol=0, callback=callback).fit(table, sample_weight=RELATIVE)
        for callback in (lambda step: None, kill)
    )
    assert killed[0] >= 3  # partitions that were lost
    np.testing.assert_array_equal(struck.history_, calm.history_)
    np.testing.assert_array_equal(struck.covariances_, calm.covariances_)

"""Threads, forks, joblib and interruption."""

import _thread
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import mixframe as mf
from mixframe import api
from mixframe.common import workers
from support import Normal, blobs, both_estimators, estimator, python

X = blobs(40_000, 4, gap=4)  # several chunks, and more rows than a start looks at


@both_estimators
def test_a_seed_gives_the_same_bits_for_any_n_jobs(kind):
    first, *others = (estimator(kind, n_jobs=n_jobs).fit(X).score_samples(X) for n_jobs in (1, 2, 5))
    assert_array_equal(others, [first, first])


@both_estimators
def test_fits_and_scores_may_run_in_several_threads(kind):
    shared = estimator(kind, n_jobs=2).fit(X)
    with ThreadPoolExecutor(3) as pool:
        refitted = pool.map(lambda _: estimator(kind, n_jobs=2).fit(X).means_, range(3))
        scores = pool.map(shared.score_samples, [X] * 3)
    assert_array_equal(list(refitted), [shared.means_] * 3)
    assert_array_equal(list(scores), [shared.score_samples(X)] * 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_one_job_starts_no_worker_and_forked_children_can_fit():
    result = python("""
        import multiprocessing, threading, numpy as np, mixframe as mf
        X = np.random.default_rng(0).normal(size=(40_000, 4)) + 9 * (np.arange(40_000) % 3)[:, None]
        def means(n_jobs):
            kinds = mf.Mixture, mf.GaussianMixture
            return [kind(n_components=3, random_state=0, n_jobs=n_jobs).fit(X).means_.tolist() for kind in kinds]
        serial = means(1)
        assert not any(thread.name.startswith("mixframe_") for thread in threading.enumerate())
        assert means(2) == serial and any(thread.name.startswith("mixframe_") for thread in threading.enumerate())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(means, (2,)).get(60) == serial
    """)
    assert result.returncode == 0, result.stderr


def test_fits_come_back_from_joblib_workers():
    kinds = ["Mixture", "GaussianMixture"]
    fits = joblib.Parallel(2)(joblib.delayed(estimator(kind).fit)(X) for kind in kinds)
    assert_array_equal([fit.means_ for fit in fits], [estimator(kind).fit(X).means_ for kind in kinds])


@both_estimators
def test_ctrl_c_ends_an_endless_fit_and_keeps_the_earlier_one(kind):
    fitted = estimator(kind).fit(X[:300])
    model, timer = fitted.model_, threading.Timer(0.1, _thread.interrupt_main)
    fitted.set_params(tol=0, max_iter=10**7)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fitted.fit(X)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert fitted.model_ is model


def test_blas_has_one_thread_during_a_fit_and_its_own_afterwards():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before, during = counts(), set()
    mf.Mixture(Normal(), 2, tol=1, callback=lambda step: during.update(counts())).fit(X[:100])
    assert during <= {1}
    assert counts() == before


class PerThreadBlas(threading.local):
    num_threads = 4

    def set_num_threads(self, limit):
        self.num_threads = limit


def test_a_limit_that_each_thread_keeps_is_set_and_lifted_in_each(monkeypatch):
    library, together = PerThreadBlas(), threading.Barrier(3, timeout=30)
    monkeypatch.setattr(workers, "_blas", lambda: ([], [library]))

    def limit(_):
        together.wait()
        return library.num_threads

    with mf.threads(3):
        with workers.serial_blas:
            assert api.parallel_map(limit, range(3)) == [1, 1, 1]
        assert api.parallel_map(limit, range(3)) == [4, 4, 4]


def test_the_last_fit_lifts_the_limit_that_another_thread_set():
    before = threadpool_info()
    with ThreadPoolExecutor(1) as first:
        first.submit(workers.serial_blas.__enter__).result()
        with workers.serial_blas:
            first.submit(workers.serial_blas.__exit__).result()
        assert threadpool_info() == before


@pytest.mark.parametrize("earlier", ["fit()", ""])
def test_a_thread_can_fit_after_the_main_script_has_ended(earlier):
    result = python(f"""
        import threading, numpy as np, mixframe as mf
        X = np.random.default_rng(0).normal(size=(40_000, 4)) + 9 * (np.arange(40_000) % 2)[:, None]
        fit = lambda n_jobs=2: mf.GaussianMixture(2, random_state=0, n_jobs=n_jobs).fit(X).score(X)
        {earlier}
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fit() == fit(1)))).start()
    """)
    assert result.stdout.strip() == "True", result.stderr


def test_thread_count_follows_the_innermost_request(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with mf.threads(3), mf.threads(None):
        assert mf.info()["threads"] == 3
    assert mf.info()["threads"] == 1


def test_parallel_map_keeps_order_and_raises_a_workers_error():
    with mf.threads(3):
        assert api.parallel_map(abs, range(0, -200, -1)) == list(range(200))
        with pytest.raises(ZeroDivisionError):
            api.parallel_map(lambda i: 1 / (i - 150), range(200))


def test_map_and_sum_sees_each_weighted_row_of_a_memory_map_once(tmp_path):
    table = np.memmap(tmp_path / "rows", np.float32, "w+", shape=X.shape)
    table[:], w = X, np.arange(len(X)) % 3.0
    assert_allclose(api.Rows(table, w).sum(lambda X, w: w @ X, n_components=64), w @ table)

"""Tables that are too large to copy. The limits are lowered, so that small ones take the same path."""

import tracemalloc

import numpy as np
import pytest

import mixframe as mf
from mixframe.api import Rows
from mixframe.data import rows
from support import Normal, blobs, estimator

X = np.round(80 + 4 * blobs(60_000))


@pytest.fixture
def lazy(monkeypatch):
    monkeypatch.setattr(rows, "SMALL", 2**16 + 2**10)  # which the samples of two columns still fit in


def mapped(path, table, dtype, offset=0, order="C"):
    out = np.memmap(path / "table", dtype, "w+", offset, table.shape, order)
    out[:] = table
    out.flush()
    return np.memmap(path / "table", dtype, "r", offset, table.shape, order)


def peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("lazy")
@pytest.mark.parametrize("layout", [("f4",), (">f8",), ("u1",), ("f2",), ("f8", 3), ("i2", 0, "F")], ids=str)
def test_a_map_of_any_type_fits_as_its_values_do(tmp_path, layout):
    table, w = mapped(tmp_path, X, *layout), np.arange(len(X)) % 4
    found, wanted = (estimator("Mixture").fit(each, sample_weight=w) for each in (table, X))
    np.testing.assert_allclose(found.score_samples(table), wanted.score_samples(X), rtol=1e-9)


@pytest.fixture(scope="module")
def long():
    return np.tile(blobs(100_003), (20, 1))


@pytest.mark.usefixtures("lazy")
@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        (("f4",), {}),
        ((">f8", 0, "F"), {}),
        (("f8", 3), {}),
        (("f4",), {"bounds": {0: (-20, None)}}),
        (("f4",), {"regularizer": mf.Noise(0.1, closed_form=False)}),
    ],
    ids=["single precision", "swapped and by column", "unaligned", "bounds", "noise"],
)
def test_a_map_is_never_copied_whole(tmp_path, long, layout, settings):
    table, fitted = mapped(tmp_path, long, *layout), estimator("Mixture", max_iter=2, n_jobs=1, **settings)
    fitted.fit(X[:100])  # so that imports are not counted
    assert peak(lambda: fitted.fit(table)) < long.nbytes / 2.5
    assert peak(lambda: fitted.score_samples(table)) < 8 * len(table) + long.nbytes / 2.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: estimator("Mixture", bounds=(0, None)),
        lambda: estimator("Mixture", regularizer=mf.Noise(2.0, closed_form=False)),
        lambda: estimator("Mixture", family=Normal(), tol=1e-3),
        lambda: estimator("Mixture", "auto"),
        lambda: mf.Density(bounds=(0, None), candidates=[mf.Mixture(n_components=3)], random_state=0),
    ],
    ids=["bounds", "noise", "a family that refits", "search", "Density"],
)
def test_reading_in_chunks_finds_the_same_density(tmp_path, request, make):
    wanted = make().fit(X).score(X)
    request.getfixturevalue("lazy")
    assert make().fit(mapped(tmp_path, X, "f4")).score(X) == pytest.approx(wanted, abs=0.005)


@pytest.mark.usefixtures("lazy")
def test_a_random_change_is_the_same_at_each_reading():
    def noisy(X, w, rng):
        return X + rng.normal(size=X.shape), w

    changed = Rows(np.zeros((200_000, 1), "f4")).through(noisy, np.random.default_rng(0))
    first, second = (changed.sum(lambda X, w: [X]) for _ in range(2))
    np.testing.assert_array_equal(np.concatenate(first), np.concatenate(second))
    assert len(first) > 1
    assert len(np.unique(np.concatenate(first))) == 200_000  # no chunk repeats another's noise


@pytest.mark.usefixtures("lazy")
def test_a_bad_cell_is_named_by_its_row_in_the_whole_table(tmp_path, long):
    table = long[:200_000].copy()
    table[150_001, 1] = np.inf
    with pytest.raises(ValueError, match="row 150001, column 1"):
        estimator("Mixture").fit(mapped(tmp_path, table, "f4"))

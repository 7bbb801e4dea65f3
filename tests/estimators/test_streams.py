"""`partial_fit`: what it learns, what it forgets, and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import mixframe as mf
from support import FORMS, Normal, blobs, both_estimators, estimator

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = blobs(10_000)  # more than the memory holds
BACKGROUND = [("gaussian", 3), ("uniform", 1)]


def mixture(*parts, **settings):
    return mf.Mixture(*parts, **{"random_state": 0} | settings)


def fed(stream, table, size=500, w=None):
    for i in range(0, len(table), size):
        stream.partial_fit(table[i : i + size], sample_weight=None if w is None else w[i : i + size])
    return stream


def shortfall(stream, table, size=500, w=None):
    """How far the stream's score on the table is from that of one fit."""
    whole = clone(stream).fit(table, sample_weight=w)
    return abs(whole.score(table, sample_weight=w) - fed(stream, table, size, w).score(table, sample_weight=w))


@both_estimators
@pytest.mark.parametrize(("n", "size"), [(100, 1), (1500, 37), (10_000, 500), (10_000, 10_000)])
def test_batches_of_any_size_end_where_one_fit_does(kind, n, size):
    assert shortfall(estimator(kind), X[:n], size) < 1e-3


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_leave_the_memory_still_count(form):
    far = X + 1e6
    stream, whole = (estimator("GaussianMixture", covariance_type=form) for _ in range(2))
    np.testing.assert_allclose(fed(stream, far).score_samples(far), whole.fit(far).score_samples(far), atol=1e-3)


@pytest.mark.parametrize("stream", [estimator("GaussianMixture"), mixture(BACKGROUND), mixture("student", 3)])
def test_the_first_row_gives_all_the_components(stream):
    stream = clone(stream)
    counts = {stream.partial_fit(row[None]).n_components_ for row in X[:20]}
    assert counts == {4 if stream.get_params().get("family") == BACKGROUND else 3}


def test_a_collapse_is_named_once_the_stream_is_old_enough():
    tied = np.c_[X[:1200, 0], np.arange(1200) % 3 == 0]
    stream = fed(estimator("GaussianMixture"), tied[:400], 100)
    with pytest.warns(mf.CollapseWarning):
        fed(stream, tied[400:], 100)


@pytest.mark.parametrize("forgetting", [0, 0.1, 0.6, 1])
def test_the_past_fades_by_the_stated_share(forgetting):
    drifting = X + np.linspace(0, 5, len(X))[:, None]
    stream = fed(estimator("GaussianMixture", 1, forgetting=forgetting), drifting)
    w = np.repeat((1.0 - forgetting) ** np.arange(20)[::-1], 500)
    np.testing.assert_allclose(stream.means_[0], np.average(drifting, axis=0, weights=w), rtol=1e-9)
    np.testing.assert_allclose(stream.covariances_[0], np.cov(drifting.T, aweights=w, bias=True), rtol=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e200])
def test_weights_compare_across_batches(unit):
    w = unit * (np.arange(len(X)) // 2000)  # so the first batches count for nothing
    drifting = X + np.linspace(0, 5, len(X))[:, None]
    stream = fed(mixture(n_components=1), drifting, w=w)
    np.testing.assert_allclose(stream.means_[0], np.average(drifting, axis=0, weights=w), rtol=1e-6)


def test_counts_equal_repeated_rows():
    counts = 1 + np.arange(300) % 4
    counted, repeated = fed(mixture(n_components=3), X[:300], 100, counts), mixture(n_components=3)
    fed(repeated, np.repeat(X[:300], counts, axis=0), 250)
    np.testing.assert_allclose(counted.score_samples(X), repeated.score_samples(X), atol=0.02)
    assert counted.n_samples_seen_ == repeated.n_samples_seen_ == 750


@both_estimators
@pytest.mark.parametrize("blank", [slice(0), slice(0, 1000), slice(2000, 2500)])
def test_missing_cells_and_batches_that_lack_a_column(kind, blank):
    holed = np.where(np.random.default_rng(0).random((4000, 2)) < 0.2, np.nan, X[:4000])
    holed[blank, 1] = np.nan
    assert shortfall(estimator(kind), holed) < 1e-3


def test_rows_wait_for_a_first_value_in_every_column():
    stream = estimator("GaussianMixture", 1).partial_fit(pd.DataFrame({"a": [1.0, 2.0], "b": np.nan}))
    with pytest.raises(NotFittedError, match=r"first value in column 1 \('b'"):
        stream.score(X)
    with pytest.raises(ValueError, match="outside the limits"):
        stream.partial_fit([[1e200, np.nan]])
    stream.partial_fit(pd.DataFrame({"b": X[:50, 1], "a": X[:50, 0]}))
    assert stream.means_[0, 0] == pytest.approx((3 + X[:50, 0].sum()) / 52, abs=1e-3)
    with pytest.raises(ValueError, match="nothing observed in column 1"):
        mixture().partial_fit(X * [1, np.nan])


def test_a_column_that_begins_empty_may_turn_out_to_be_text():
    stream = mixture().partial_fit(pd.DataFrame({"a": X[:100, 0], "b": None}))
    stream.partial_fit(pd.DataFrame({"b": ["yes", "no"] * 50, "a": X[100:200, 0]}))
    assert stream.model_.schema["b"].levels == ("no", "yes")
    assert stream.n_samples_seen_ == 200


def test_a_column_that_goes_missing_for_good_keeps_its_density():
    stream = fed(estimator("GaussianMixture", forgetting=1), X[:2000])
    before = stream.score(X)
    assert fed(stream, X[2000:4000] * [1, np.nan]).score(X) == pytest.approx(before, abs=0.05)


def test_named_columns_come_in_any_order():
    frame, mixed = pd.DataFrame(X[:2000], columns=["a", "b"]), mixture(n_components=3, bounds={"a": (-20, None)})
    plain = fed(clone(mixed), frame)
    for i in range(4):
        mixed.partial_fit(frame[500 * i : 500 * i + 500][["b", "a"] if i % 2 else ["a", "b"]])
    assert list(mixed.feature_names_in_) == ["a", "b"]
    np.testing.assert_allclose(mixed.score_samples(frame), plain.score_samples(frame), rtol=1e-9)


@pytest.mark.parametrize("optimizer", ["auto", mf.Evolution(generations=5)], ids=["auto", "evolution"])
def test_bounds_hold_all_the_mass(optimizer):
    x = np.random.default_rng(0).beta(2, 5, (3000, 1))
    stream, grid = mixture(n_components=2, bounds=(0, 1), optimizer=optimizer), np.linspace(0, 1, 4001)
    assert shortfall(stream, x) < 0.005
    assert integrate.trapezoid(stream.model_.pdf(grid), grid) == pytest.approx(1, abs=1e-3)
    assert (stream.score_samples([[-0.01], [1.01]]) == -np.inf).all()


def test_fixed_parameters_stay_from_the_first_row_on():
    stream = estimator("GaussianMixture", fixed={"means": {2: [0, 4]}, "weights": {0: 0.3}})
    for batch in np.split(X[:4000], [1, 2, 3, 10, 600, 1200, 2400, 3000]):
        stream.partial_fit(batch)
        assert (stream.means_[2].tolist(), stream.weights_[0]) == ([0, 4], 0.3)


@pytest.mark.parametrize(
    ("stream", "d"),
    [
        (mixture(BACKGROUND), 2),
        (mixture("student", 3), 2),
        (mixture(Normal(), 3), 2),
        (mixture(n_components=3, optimizer="gradient"), 2),
        (mixture(n_components=3, regularizer=mf.Noise(0.1, closed_form=False)), 2),
        (mixture("neural", 3), 1),
        (mixture(optimizer=mf.Evolution(generations=5)), 2),
    ],
    ids=["mixed", "student", "plain plugin", "gradient", "noise", "neural", "evolution"],
)
def test_every_kind_of_mixture_learns_and_resumes_bit_for_bit(stream, d):
    first, rest = X[:1500, :d], X[1500:9000, :d]
    stream = fed(clone(stream), first, 750)
    early, resumed = stream.score(rest), pickle.loads(pickle.dumps(stream))
    stream.sample(5)  # which must not disturb it
    fed(stream, rest[:3000], 750)
    resumed = pickle.loads(pickle.dumps(fed(resumed, rest[:3000], 750)))
    scores = [fed(each, rest[3000:], 1500).score_samples(rest) for each in (stream, resumed)]
    np.testing.assert_array_equal(*scores)
    assert scores[0].mean() > early


def test_a_background_grows_with_the_rows():
    outliers = np.random.default_rng(0).uniform(-200, 200, (20, 2))
    stream = fed(mixture(BACKGROUND), np.r_[X[:2000], outliers, X[2000:2400]])
    assert (stream.predict(outliers) == 3).all()


@pytest.mark.parametrize("count", [3, "auto"])
def test_a_sorted_stream_ends_near_one_fit(count):
    stream = mixture(n_components=count)
    assert shortfall(stream, X[np.argsort(X[:, 0])]) < 0.01
    assert stream.n_components_ <= (3 if count == 3 else 8)  # a search keeps 4 to 7, by the seed


@pytest.mark.parametrize("forgetting", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_a_new_cluster_gets_a_component_within_five_batches_and_old_ones_get_none(forgetting, seed):
    rng, stream = np.random.default_rng(seed), mixture(forgetting=forgetting)
    batches = blobs(9000, seed=seed).reshape(45, 200, 2)
    counts = [stream.partial_fit(batch).n_components_ for batch in batches[:40]]
    assert set(counts[5:]) == {3}
    for batch in batches[40:]:
        stream.partial_fit(np.r_[batch, rng.normal([8, 20], 1, (20, 2))])
    assert stream.n_components_ == 4
    assert np.linalg.norm(stream.means_ - [8, 20], axis=1).min() < 0.5


def test_a_cluster_that_ends_loses_its_component():
    stream = fed(mixture(forgetting=0.5), X[:3000])
    assert fed(stream, np.tile(X[np.arange(len(X)) % 3 > 0], (2, 1))).n_components_ == 2


@pytest.mark.parametrize("unit", [1, 0.001])
def test_a_stream_continues_a_fit_at_its_weight(unit):
    stream = estimator("GaussianMixture", 1).fit(X[:6000], sample_weight=np.full(6000, unit))
    stream.partial_fit(X[6000:8000] + 10, sample_weight=unit)
    np.testing.assert_allclose(stream.means_[0], X[:8000].mean(axis=0) + 2.5, atol=0.2)
    assert stream.n_samples_seen_ == pytest.approx(8000)


def test_one_more_row_hardly_moves_a_wide_fit():
    wide = blobs(20_000, d=16)
    stream = estimator("GaussianMixture").fit(wide)
    before = stream.score(wide)
    assert stream.partial_fit(wide[:1]).score(wide) == pytest.approx(before, abs=0.005)


@both_estimators
def test_fit_ends_a_stream(kind):
    np.testing.assert_array_equal(fed(estimator(kind), X[:2000] + 9).fit(X).means_, estimator(kind).fit(X).means_)


@pytest.mark.parametrize("change", [{"n_components": 4}, {"family": "student"}, {"fixed": {"means": {0: [0, 1e-12]}}}])
def test_changed_settings_are_refused(change):
    stream = mixture(n_components=3, fixed={"means": {0: np.zeros(2)}}).partial_fit(X[:500])
    with pytest.raises(ValueError, match="settings have changed"):
        stream.set_params(**change).partial_fit(X[:500])


def test_forgetting_and_print_options_may_change():
    stream = fed(estimator("GaussianMixture", 1, fixed={"covariances": np.eye(2)[None] / 3}), X[:2000])
    with np.printoptions(precision=2):
        stream.set_params(forgetting=1).partial_fit(X[:500] + 9)
    np.testing.assert_allclose(stream.means_[0], X[:500].mean(axis=0) + 9)


@pytest.mark.parametrize("seen", [10, 2000])
@pytest.mark.parametrize(
    ("batch", "w", "message"),
    [
        ([[0, 0], [1, np.inf]], None, "infinite value .* row 1"),
        ([[0, 0, 0]], None, "3 features"),
        ([0, 0], None, "2D"),
        ([[0, "a"]], None, "not a number"),
        ([[0, 1e200]] * 20, None, "outside the limits"),
        ([[np.nan, np.nan], [-99, 0]], None, "row 1, column 0, outside its bounds"),
        ([[0, 0]], [-1], "sample_weight"),
        ([[0, 0]], [1, 1], "sample_weight"),
    ],
)
def test_a_bad_batch_changes_nothing(seen, batch, w, message):
    stream = fed(mixture(n_components=3, bounds={0: (-20, None)}), X[:seen])
    before = pickle.dumps(stream)
    with pytest.raises(ValueError, match=message):
        stream.partial_fit(batch, sample_weight=w)
    np.testing.assert_array_equal(*(fed(each, X[:1000]).score_samples(X) for each in (stream, pickle.loads(before))))


def test_a_family_that_cannot_take_holes_refuses_them_in_mid_stream():
    with pytest.raises(ValueError, match="missing cells"):
        fed(mixture(Normal(), 3), X[:1500]).partial_fit([[0, np.nan]])


def test_a_batch_in_which_nothing_counts_changes_nothing():
    stream = fed(mixture(forgetting=1), X[:1500])
    model = stream.model_
    stream.partial_fit(X[:0]).partial_fit(X[:5], sample_weight=0).partial_fit([[np.nan, np.nan]])
    assert stream.model_ is model


@pytest.mark.parametrize(
    ("table", "size", "settings"),
    [
        (np.tile(X, (6, 1)), 2000, {}),
        (np.tile(X, (6, 1)), 2000, {"forgetting": 0.01}),
        (np.tile(X, (6, 1)), 60_000, {"optimizer": "gradient"}),
        (np.ones((60_000, 2)), 2000, {}),
    ],
    ids=["remembering", "forgetting", "one large batch", "fewer distinct rows than components"],
)
def test_the_state_stays_small(table, size, settings):
    assert len(pickle.dumps(fed(mixture(n_components=3, **settings), table, size))) < 300_000 < table.nbytes / 3


def test_a_family_that_takes_no_warp_keeps_its_bounds_as_the_rows_drift():
    rng, stream = np.random.default_rng(0), mf.Mixture("binned", 2, bounds=(0, 1), random_state=0)
    for shape in [5] * 4 + [0.7] * 6:
        stream.partial_fit(rng.beta(shape, shape, (500, 2)))
    assert stream.model_.support().tolist() == [[0, 0], [1, 1]]

"""What the pictures draw, read back from their axes."""

import functools
import io
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixframe as mf

pyplot.switch_backend("agg")
TWO = mf.Model.build(
    "gaussian", [0.3, 0.7], means=[[0, 5, 1], [6, 0, 1]], covariances=[np.eye(3), 4 * np.eye(3)], columns="abc"
)


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def outlines(ax):
    """For each contour from the outermost in, its closed loops."""
    [lines] = [child for child in ax.collections if isinstance(child, ContourSet) and not child.filled]
    return lines.allsegs


def share_inside(loops, X):
    from matplotlib.path import Path

    return np.mean(sum(Path(loop).contains_points(X) for loop in loops) % 2)


def test_the_curves_are_the_marginal_and_its_weighted_components():
    ax = mf.plots.density(TWO, column="a")
    x = ax.lines[0].get_xdata()
    parts = [0.3 * stats.norm.pdf(x), 0.7 * stats.norm(6, 2).pdf(x)]
    assert_allclose([line.get_ydata() for line in ax.lines], [sum(parts), *parts], atol=1e-12)
    assert (ax.get_xlabel(), legend(ax)) == ("a", ["model", "component 0 (30%)", "component 1 (70%)"])


def test_many_components_are_summed_by_hill():
    means = np.r_[np.linspace(-0.5, 0.5, 50), np.linspace(9.5, 10.5, 150)][:, None]
    ax = mf.plots.density(
        mf.Model.build("gaussian", np.full(200, 0.005), means=means, covariances=np.ones((200, 1, 1)))
    )
    assert legend(ax) == ["model", "50 components (25%)", "150 components (75%)"]
    assert np.trapezoid(*ax.lines[1].get_data()[::-1]) == pytest.approx(0.25, abs=0.005)


def test_a_long_tail_is_cut_off_and_counted_without_inflating_the_histogram():
    x = np.random.default_rng(0).standard_cauchy(2000)
    ax = mf.plots.density(mf.Mixture(mf.StudentT(dof=1), 1).fit(x[:, None]), np.r_[x, np.nan])
    (low, high), (heights, edges, _) = ax.get_xlim(), ax.patches[0].get_data()
    beyond = np.sum((x < low) | (x > high))
    assert 10 < high < 50
    assert legend(ax)[0] == f"2,000 rows ({beyond} off the plot)"
    assert heights @ np.diff(edges) == pytest.approx(1 - beyond / 2000)


def test_a_small_far_cluster_stays_in_view():
    model = mf.Model.build("gaussian", [0.99, 0.01], means=[[0], [100]], covariances=np.ones((2, 1, 1)))
    assert mf.plots.density(model).get_xlim()[1] > 101


def test_rounded_values_give_an_even_histogram():
    x = np.tile(np.arange(60.0), 10)
    heights = mf.plots.density(mf.Mixture("uniform", 1).fit(x[:, None]), x).patches[0].get_data().values
    assert_allclose(heights[1:-1], 1 / 60)


def test_a_density_that_soars_at_a_bound_does_not_flatten_the_rest():
    x = np.random.default_rng(0).gamma(0.5, size=(500, 1))
    ax = mf.plots.density(mf.Mixture(n_components=2, bounds=(0, None), random_state=0).fit(x), x)
    heights, edges, _ = ax.patches[0].get_data()
    assert edges[0] == 0
    assert ax.get_ylim()[1] < 3 * heights.max()
    assert not ax.lines[0].get_ydata()[ax.lines[0].get_xdata() < 0].any()


@pytest.mark.parametrize("family", ["binned", "auto"])
def test_nothing_is_drawn_below_the_zero_of_an_amount(family):
    X = np.random.default_rng(0).lognormal(0, 1.2, (400, 2))
    model = mf.Mixture(family, 1).fit(X).model_
    ax = mf.plots.density(model.marginal(0), X[:, :1])
    x, y = ax.lines[0].get_data()
    assert y[x < 0].max(initial=0) < 1e-3 * y.max()
    assert np.trapezoid(y, x) == pytest.approx(model.marginal(0).cdf(x[-1]), abs=0.02)
    assert ax.patches[0].get_data().edges[0] >= 0
    pyplot.figure()
    for contours in mf.plots.contours(model).findobj(ContourSet):
        assert min(path.vertices.min(initial=0) for path in contours.get_paths()) > -1e-2


def test_a_gaussians_contours_are_its_chi_squared_circles():
    model = mf.Model.build("gaussian", [1], means=[[0, 0]], covariances=[np.eye(2)])
    ax = mf.plots.contours(model, masses=[0.999, 0.5])
    for [loop], mass in zip(outlines(ax), [0.999, 0.5], strict=True):
        assert_allclose(np.hypot(*loop.T), stats.chi(2).ppf(mass), rtol=0.02)
        assert_array_equal(loop[0], loop[-1])
    assert legend(ax) == ["50% of the mass", "99.9% of the mass"]


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "student"},
        {"family": mf.Warped(), "bounds": (0, None)},
        {"family": [("gaussian", 1), ("uniform", 1)]},
        {"family": "neural", "max_iter": 2},
    ],
    ids=["student", "bounded", "mixed", "neural"],
)
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_contours_enclose_their_masses_in_every_family(settings):
    X = np.random.default_rng(0).gamma([2, 4, 9], size=(200, 3)) * [1, 10, 100]
    model = mf.Mixture(n_components=2, random_state=0, **settings).fit(X).model_
    ax, fresh = mf.plots.contours(model, X, [2, 0], masses=[0.5, 0.9]), model.sample(5000, rng=1)[:, [2, 0]]
    assert_allclose([share_inside(loops, fresh) for loops in outlines(ax)], [0.9, 0.5], atol=0.025)
    curve = mf.plots.density(model, X, 1).lines[0]
    assert np.trapezoid(*curve.get_data()[::-1]) == pytest.approx(1, abs=0.02)


def test_a_plateau_is_labelled_with_the_mass_that_it_really_holds():
    X = np.random.default_rng(0).random((50, 2))
    assert legend(mf.plots.contours(mf.Mixture("uniform", 1).fit(X))) == ["100% of the mass"]


def test_a_corner_plot_takes_columns_by_name_from_a_table_with_text_and_holes():
    table = pd.DataFrame({"kind": list("xyz"), "c": [1, 2, np.nan], "a": [3, 4, 5]})
    axes = mf.plots.corner(TWO, table, ["a", "c"])
    assert (axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel(), axes[1, 1].get_xlabel()) == ("a", "c", "c")
    assert_array_equal(axes[1, 0].collections[-1].get_offsets(), [[3, 1], [4, 2]])
    assert not axes[0, 1].get_visible()


def test_names_are_not_read_as_mathematics():
    model = replace(TWO, schema=(r"$\nonsense{$", "$a^^b$", "c"))
    for ax in (mf.plots.corner(model, columns=[0, 1])[0, 0], mf.plots.history([1, 2], label="$a^^b$")):
        ax.figure.savefig(io.BytesIO(), format="svg")


def test_history_draws_each_iteration_on_the_given_axes():
    fit, ax = mf.Mixture(n_components=3, random_state=0).fit(TWO.sample(200, rng=0)), pyplot.subplots()[1]
    assert mf.plots.history(fit, ax=ax) is ax
    assert_array_equal(ax.lines[0].get_xydata(), list(enumerate(fit.history_, 1)))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: mf.plots.density(TWO), r"Choose 1 of the model's columns \(a, b, c\)"),
        (lambda: mf.plots.density(TWO, column="z"), "'z'"),
        (lambda: mf.plots.density(TWO, column=0, limits=(1, 0)), "limits"),
        (lambda: mf.plots.contours(TWO, columns=[0, 1], masses=[95]), "between 0 and 1"),
        (lambda: mf.plots.corner(mf.Density()), "no fit"),
        (lambda: mf.plots.history(TWO), "has none"),
    ],
)
def test_a_bad_request_is_refused_before_a_figure_opens(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        mf.plots.density(TWO, column=0)


# Raw tables


@functools.cache
def customers():
    """A table with every type of column, and a mixture of its two kinds of customer."""
    rng, n = np.random.default_rng(0), 600
    rich = rng.random(n) < 0.4
    plans = np.where(rng.random(n) < 0.1, "$a^^b$", np.where(rich, "gold", "basic"))
    table = pd.DataFrame(
        {
            "plan": pd.Categorical(plans, ["gold", "basic", "$a^^b$"], ordered=True),
            "cars": np.where(rich, rng.choice([2, 5], n, p=[0.9, 0.1]), 0),
            "income": rng.normal(30 + 40 * rich, 5),
            "debt": np.where(rng.random(n) < 0.82, 0, rng.normal(5000, 800, n)),
            "visits": rng.poisson(6 + 10 * rich),
            "score": np.where(rng.random(n) < 0.2, -999, rng.normal(20, 3, n)),
            "joined": pd.Timestamp("2020-06-01") + pd.to_timedelta(rng.normal(0, 90, n).round(), unit="D"),
            "fee": 7.5,
        }
    )
    return table, mf.Mixture(n_components=2, types={"visits": "integer"}, random_state=0).fit(table).model_


def bars(ax):
    return np.array([[bar.get_height() for bar in group] for group in ax.containers])


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def areas(collection):
    corners = (path.vertices.T for path in collection.get_paths())
    return np.array([abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners])


@pytest.mark.parametrize(("name", "labels"), [("plan", ["gold", "basic", "$a^^b$"]), ("cars", ["0", "2", "5"])])
def test_a_category_has_the_rows_shares_beside_its_stacked_components(name, labels):
    table, model = customers()
    ax, levels = mf.plots.density(model, table, name), list(model.schema[name].levels)
    shares, *parts = bars(ax)
    assert ticks(ax.xaxis) == labels
    assert_allclose(shares, [np.mean(table[name] == level) for level in levels])
    assert_allclose(sum(parts), model.marginal(name).pdf({name: levels}))
    assert_allclose(parts, model.weights[:, None] * model.level_probabilities(name))


def test_of_many_levels_the_commonest_are_shown():
    table = {"zip": np.repeat([f"z{i:02}" for i in range(50)], np.arange(50) + 5)}
    ax = mf.plots.density(mf.Mixture(n_components=1).fit(table), table)
    assert ticks(ax.xaxis) == [f"z{i}" for i in range(14, 50)]
    assert (ax.get_xlabel(), legend(ax)[0]) == ("zip (top 36 of 50)", "1,475 rows (161 off the plot)")


@pytest.mark.parametrize(("name", "atom"), [("debt", 0), ("score", -999)])
def test_an_atom_is_a_bar_beside_a_curve_that_stays_visible(name, atom):
    table, model = customers()
    ax, [probability] = mf.plots.density(model, table, name), model.marginal(name).pdf([atom])
    (x, y), (share, *parts) = ax.lines[0].get_data(), bars(ax)[:, 0]
    assert_allclose([share, sum(parts)], [np.mean(table[name] == atom), probability])
    assert np.trapezoid(y, x) == pytest.approx(1 - probability, abs=0.005)
    assert y.max() > 0.4 * ax.get_ylim()[1]
    assert np.ptp(ax.get_xlim()) < 3 * np.ptp(table[name][table[name] != atom])
    assert ax.texts[0].get_text() == f"{probability:.0%} at {atom}"


def test_whole_numbers_have_probabilities_over_a_bin_for_each():
    table, model = customers()
    ax = mf.plots.density(model, table, "visits")
    (x, y), (heights, edges, _) = ax.lines[0].get_data(), ax.patches[0].get_data()
    assert_array_equal(np.diff(x), 1)
    assert_allclose(y, model.marginal("visits").pdf(x))
    assert_allclose(heights, [np.mean(table.visits == value) for value in edges[:-1] + 0.5])


def test_dates_lie_on_a_date_axis_and_take_dates_as_limits():
    table, model = customers()
    ax = mf.plots.density(model, table, "joined", limits=("2020-01-01", "2021-01-01"))
    x, y = ax.lines[0].get_data()
    assert_allclose(ax.get_xlim(), dates.date2num(np.array(["2020", "2021"], "M8[D]")))
    assert_allclose(y, model.marginal("joined").pdf({"joined": x.astype(int).astype("M8[D]")}))
    assert isinstance(ax.xaxis.get_major_formatter(), dates.ConciseDateFormatter)
    assert ax.get_ylabel() == "probability per day"


def test_two_categories_have_tiles_whose_areas_are_their_probabilities():
    table, model = customers()
    tiles, rows = map(areas, mf.plots.contours(model, table, ["plan", "cars"]).collections)
    pairs = pd.MultiIndex.from_product([model.schema[name].levels for name in ("plan", "cars")], names=["plan", "cars"])
    counts = pd.crosstab(table.plan, table.cars).to_numpy()
    assert_allclose(tiles / tiles.sum(), model.marginal(["plan", "cars"]).pdf(pairs.to_frame(index=False)))
    assert_allclose(rows / tiles.sum(), counts[counts > 0] / len(table))


def test_a_category_and_a_number_have_strips_whose_areas_are_the_levels_probabilities():
    _, model = customers()
    strips = np.array([areas(each).sum() for each in mf.plots.contours(model, None, ["plan", "income"]).collections])
    assert_allclose(strips / strips.sum(), model.weights @ model.level_probabilities("plan"), atol=0.01)


def test_contours_beside_an_atom_enclose_their_share_of_the_rest():
    table, model = customers()
    ax, fresh = mf.plots.contours(model, table, ["income", "debt"], masses=[0.8]), model.sample(20000, rng=1)
    assert share_inside(outlines(ax)[0], fresh.query("debt != 0")[["income", "debt"]]) == pytest.approx(0.8, abs=0.03)
    assert legend(ax) == ["80% of the mass off the atoms", "model, at an atom", "600 rows"]


def test_a_corner_takes_every_type_from_a_dict_and_passes_over_constants():
    table, model = customers()
    axes = mf.plots.corner(model, {name: table[name].to_numpy() for name in table})
    assert [ax.get_xlabel() for ax in axes[-1]] == list(table.columns[:-1])
    axes = mf.plots.corner(model, table, ["fee", "plan", "debt"])
    assert_allclose(bars(axes[0, 0]).sum(), 2)
    axes[0, 0].figure.savefig(io.BytesIO(), format="svg")


def test_a_trees_marginal_is_exact():
    table = customers()[0][["plan", "cars", "income", "debt"]]
    model = mf.Mixture(mf.Product("gaussian", mf.Categorical(tree=True)), 1, random_state=0).fit(table).model_
    x, y = mf.plots.density(model, table, "income").lines[0].get_data()
    assert_allclose(y, model.marginal("income").pdf(x))
    assert_allclose(bars(mf.plots.density(model, column="cars")), model.level_probabilities("cars"))


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_smoothed_draws_keep_levels_apart():
    table = customers()[0][["plan", "income"]].assign(a=stats.norm.rvs(size=600, random_state=0), b=np.sin(range(600)))
    model = mf.Mixture(mf.Product("neural", "categorical"), 1, max_iter=2, random_state=0).fit(table[:200]).model_
    strips = np.array([areas(each).sum() for each in mf.plots.contours(model, None, ["plan", "a"]).collections])
    assert_allclose(strips / strips.sum(), model.level_probabilities("plan")[0], atol=0.02)


def test_the_summary_describes_every_type():
    table, model = customers()
    text, k = model.summary(), int(model.component_moments()[0][:, 2].argmax())
    line = " ".join(" ".join(each.split()[1:]) for each in text.splitlines() if each.split()[:1] == [str(k)])
    plan, cars, [zero] = (model.level_probabilities(name)[k] for name in ("plan", "cars", "debt"))
    assert f"gold: {plan[0]:.0%} 2: {cars[1]:.0%} " in line
    rest = float(line.split(f"0: {zero:.0%}, else ")[1].split()[0])
    assert rest == pytest.approx(model.component_moments()[0][k, 3] / (1 - zero), abs=1)
    assert str(np.datetime64(round(model.component_moments()[0][k, 6]), "D")) in line
    assert line.endswith(" 7.5")
    assert "nan" not in text
    assert " x categorical) over plan, cars" in repr(model)
    with pytest.raises(ValueError, match="one category"):
        model.level_probabilities(table.columns[2])


def test_a_binned_column_is_drawn_as_a_smooth_curve_of_mass_one():
    rng = np.random.default_rng(0)
    x = rng.normal(170, 10, (2000, 1))
    model = mf.Mixture("binned", 1, types="real").fit(np.where(rng.random(x.shape) < 0.5, x.round(), x.round(1))).model_
    across, up = mf.plots.density(model).lines[0].get_data()
    assert np.trapezoid(up, across) == pytest.approx(1, abs=0.02)
    assert abs(np.diff(up)).sum() < 3 * up.max()

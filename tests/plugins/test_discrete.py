"""The families of categories and counts, their products, and the forests that join categories."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import mixframe as mf
from mixframe import api
from mixframe.distributions import routes
from mixframe.fit.recipe import Recipe
from mixframe.testing import check_family


@dataclass(frozen=True)
class Laplace(api.Family):
    """The least that a family can be."""

    name = "laplace"

    def parameters(self, d):
        return {"centres": api.Real((d,))}

    def init(self, X, R, rng):
        return {"centres": R.T @ X / R.sum(axis=0)[:, None]}

    def log_density(self, params, X):
        return -(abs(X[:, None] - params["centres"]) + np.log(2)).sum(axis=2)


def rows_of(X, types, w=None):
    """`types` has a letter for each column: r, i or c."""
    kinds = {"r": "real", "i": "integer", "c": "category"}
    levels = [tuple(range(int(np.nanmax(x)) + 1)) if kind == "c" else () for kind, x in zip(types, X.T, strict=True)]
    columns = (api.Column(kinds[kind], f"x{j}", levels[j]) for j, kind in enumerate(types))
    return api.Rows(X.astype(float), w, api.Schema(tuple(columns), is_encoded=True))


def fitted(family, rows, count, most=0, **settings):
    part = api.Part(api.resolve("family", family), count, most)
    return Recipe((part,), **settings).fit(rows, np.random.default_rng(0)).model


def shaped(family, rows):
    return family.prepare(rows.columns).shaped(rows)


def mixed(n=600, holes=0.1):
    """Three classes, over a number, a count and four categories. The number has no holes."""
    rng = np.random.default_rng(0)
    labels = np.arange(n) % 3
    flags = rng.random((n, 4)) < np.array([[0.1, 0.1, 0.9, 0.5], [0.9, 0.1, 0.1, 0.5], [0.1, 0.9, 0.1, 0.2]])[labels]
    X = np.c_[rng.normal(5 * labels), rng.negative_binomial(8, 8 / (11 + 20 * labels)), flags]
    X[:, 1:][rng.random((n, 5)) < holes] = np.nan
    return rows_of(X, "ricccc")


def score(model, rows):
    return model.distribution.logpdf(rows.X).mean()


@pytest.mark.parametrize(
    "family",
    [
        mf.Categorical(0),
        mf.Categorical(2, tree=True),
        mf.Poisson(),
        mf.NegativeBinomial(),
        mf.NegativeBinomial(0),
        mf.Auto(),
        mf.Product(("student", [2, 0]), ("poisson", 1)),
        mf.Product("uniform", "categorical"),
        mf.Product(Laplace(), "poisson"),
    ],
    ids=lambda family: family.label,
)
def test_the_built_ins_pass_the_kit(family):
    check_family(family)


@pytest.mark.parametrize("family", [mf.Categorical(), mf.Poisson(), mf.NegativeBinomial(), mf.Product()], ids=repr)
def test_no_fast_path_or_prior_is_lost(family):
    for method in ("kernel", "sweep", "compiled_em", "log_prior", "curvature", "pullback", "update_holding"):
        assert family.offers(getattr(api.Family, method)), method


def test_without_a_prior_latent_classes_are_a_fixed_point_of_plain_em():
    rows = rows_of(mixed(holes=0).X[:, 2:], "cccc")
    model = fitted(mf.Categorical(prior=0), rows, 2, tol=1e-13)
    (block,), R = model.blocks, model.distribution.responsibilities(rows.X)
    ones = np.transpose([table[:, 1] for table in block.family.level_probabilities(block.params)])
    assert_allclose(ones, R.T @ rows.X / R.sum(axis=0)[:, None], atol=1e-5)
    assert_allclose(model.weights, R.mean(axis=0), atol=1e-5)
    assert model.n_parameters == 2 * 4 + 1


@pytest.mark.parametrize(("mean", "shape"), [(0.2, 0.05), (5, 2), (2e6, 0.5), (2e6, 1e5)])
def test_a_negative_binomial_reaches_the_maximum_likelihood(mean, shape):
    x = np.random.default_rng(0).negative_binomial(shape, shape / (shape + mean), 1000)
    rows = rows_of(x[:, None], "i")
    loss = lambda at: -stats.nbinom.logpmf(x, np.exp(at), 1 / (1 + x.mean() / np.exp(at))).mean()  # noqa: E731
    best = optimize.minimize_scalar(loss, bounds=np.log(shape) + np.array([-3, 3]))
    assert_allclose(score(fitted(mf.NegativeBinomial(0), rows, 1, tol=1e-10), rows), -best.fun, atol=1e-6)


def test_on_narrow_counts_a_negative_binomial_becomes_a_poisson():
    rows = rows_of(np.random.default_rng(0).binomial(100, 0.4, (500, 2)), "ii")
    assert_allclose(*(score(fitted(f, rows, 1), rows) for f in (mf.NegativeBinomial(0), mf.Poisson(0))), atol=1e-5)


def test_the_prior_on_a_rate_is_weak_beside_huge_counts_and_keeps_it_from_zero():
    rows = rows_of(np.r_[np.zeros(100), np.full(100, 1e6)][:, None], "i")
    assert_allclose(np.sort(fitted("poisson", rows, 2).blocks[0].params["rates"].ravel()), [0.01, 1e6], rtol=1e-3)


def test_a_forest_has_the_edges_that_pay_and_no_others():
    rng = np.random.default_rng(0)
    chain = np.cumsum(rng.random((2000, 4)) < [0.5, 0.1, 0.1, 0.1], axis=1) % 2
    rows = rows_of(np.c_[chain, rng.integers(5, size=(2000, 2))], "cccccc")
    family = shaped(mf.Categorical(tree=True), rows)
    assert family.parents == (-1, 0, 1, 2, -1, -1)
    assert family.shaped(rows_of(rng.permuted(rows.X, axis=0), "cccccc")).parents == (-1,) * 6
    assert shaped(mf.Categorical(tree="functional"), rows).parents == (-1,) * 6


@pytest.mark.parametrize("tree", [True, "functional"])
@pytest.mark.parametrize("size", [2, 12])
def test_dummies_hang_from_their_hidden_parent_and_make_no_components(tree, size):
    rng = np.random.default_rng(0)
    group = rng.integers(size, size=600)
    rows = rows_of(np.c_[np.eye(size)[group], group], "c" * (size + 1))
    model = fitted(mf.Categorical(tree=tree), rows, 1, 8)
    assert (model.n_components, model.blocks[0].family.parents) == (1, (size,) * size + (-1,))
    assert size - 1 < model.complexity < size
    assert (routes.sample(model.blocks[0], np.zeros(2000, int), rng)[:, :-1].sum(axis=1) == 1).all()


def test_an_identifier_determines_nothing_and_many_levels_get_no_table():
    codes = np.arange(3000)
    rows = rows_of(np.c_[codes, codes % 2, codes // 3, codes // 3], "cccc")
    assert shaped(mf.Categorical(tree=True), rows).parents == (-1,) * 4


def test_a_mixed_model_has_mass_one_and_its_conditionals_follow():
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=500)
    X = np.c_[rng.poisson(1 + first), first, (first + (rng.random(500) < 0.2)) % 2, rng.integers(4, size=500)]
    model = fitted(mf.Auto(categories=mf.Categorical(tree=True)), rows_of(X, "iccc"), 2)
    every = np.array(list(itertools.product(range(150), range(3), range(2), range(4))), dtype=float)
    (block,), chances = model.blocks, np.exp(routes.log_density(model.blocks[0], every))
    assert_allclose(chances.sum(axis=0), 1)
    assert_allclose(routes.moments(block)[1][1], np.cov(every.T, aweights=chances[:, 1], bias=True), atol=1e-9)
    given, labels = np.array([[2, np.nan, 1, np.nan]] * 3), np.array([1, 0, 1])
    for j, height in ((1, 3), (3, 2)):
        laws = routes.conditional(block, given, labels, np.tile(np.arange(4) == j, (3, 1)))
        assert (type(laws), len(laws.probabilities), laws.firsts.any()) == (api.LatticeLaws, height, False)
        known = (chances.T * (every[:, 2] == 1)) @ np.eye(4 - (j == 1))[every[:, j].astype(int)]
        assert_allclose(laws.probabilities[laws.rows], (known / known.sum(axis=1, keepdims=True))[labels])


@pytest.mark.parametrize("optimizer", ["gradient", "split_merge", mf.Evolution(population=4, generations=6)], ids=str)
def test_every_optimizer_finds_the_classes(optimizer):
    rows = mixed()
    model = fitted("auto", rows, *((3,) if optimizer == "gradient" else (1, 6)), optimizer=optimizer)
    assert model.n_components == 3
    assert_allclose(score(model, rows), score(fitted("auto", rows, 3, optimizer="em"), rows), atol=5e-3)


@pytest.mark.parametrize("regularizer", [mf.Noise(0.3), mf.Entropy(0.1)], ids=str)
def test_regularizers_work_on_a_product(regularizer):
    rows = mixed()
    model = fitted("auto", rows, 3, regularizers=(regularizer,), max_iter=5)
    assert score(model, rows) > score(fitted("auto", rows, 3), rows) - 0.2


@pytest.mark.parametrize("numbers", [Laplace(), mf.Neural(), mf.Gaussian("lowrank")], ids=lambda family: family.label)
def test_any_family_can_be_a_factor_beside_columns_with_holes(numbers):
    rows = mixed(300, holes=0 if isinstance(numbers, Laplace) else 0.1)
    model = fitted(mf.Product(numbers, "negative_binomial"), rows, 3, max_iter=5)
    assert score(model, rows) > score(fitted("auto", rows, 3), rows) - 0.15
    line, row = np.linspace(-25, 35, 3001), np.array([np.nan, 20, 1, np.nan, 0, 1])
    X = np.where(np.arange(6) == 0, line[:, None], row)
    density = np.exp(model.distribution.logpdf(X) - model.distribution.logpdf(row[None]))
    assert_allclose(np.trapezoid(density, line), 1, atol=2e-3)
    (block,), first = model.blocks, np.zeros(4000, int)
    means, covariances = routes.moments(block)
    errors = routes.sample(block, first, np.random.default_rng(0)).mean(axis=0) - means[0]
    assert (abs(errors) < 0.1 * np.sqrt(covariances[0].diagonal())).all()
    assert_allclose(
        routes.conditional(block, row[None], first[:1], np.isnan(row[None])).mean(), means[0, [0, 3]], atol=0.02
    )


def test_columns_go_to_their_factors():
    family = mf.Product(("student", "x1"), "poisson", "gaussian", "uniform")
    assert family == mf.Product([(mf.StudentT(), ["x1"]), mf.Poisson(), "gaussian", "uniform"])
    assert (family.column_types(7, "x1"), family.column_types(1, None)) == (("real",), ("real", "integer"))
    prepared = family.prepare(rows_of(mixed().X[:, [0, 0, 1, 2, 0]], "rricr").columns)
    groups = [(family.name, columns) for family, columns in prepared.factors]
    assert groups == [("student", (1,)), ("poisson", (2,)), ("gaussian", (0, 4)), ("categorical", (3,))]
    assert list(prepared.parameters(5))[:3] == ["0.means", "0.factors", "dofs"]


def test_one_type_gets_its_bare_family():
    assert mf.Auto().prepare(rows_of(mixed().X[:, :1], "r").columns) == mf.Gaussian()


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (mf.Product("gaussian"), "No factor.*x1"),
        (mf.Product(("gaussian", 0), ("student", "x0"), "poisson"), "Two factors.*x0"),
        (mf.Product(("poisson", [0, 1])), "poisson factor takes only integer.*x0"),
        (mf.Product("gaussian", ("poisson", "age")), "age"),
        (mf.Product("gaussian", "poisson"), "takes counts.*x1.* -3"),
    ],
)
def test_a_product_that_does_not_suit_the_table_names_the_column(family, message):
    X = mixed().X
    X[0, :2] = np.nan, -3
    with pytest.raises(ValueError, match=message):
        fitted(family, rows_of(X, "ricccc"), 2)


def test_a_simple_factor_skips_a_row_that_lacks_all_its_cells_and_refuses_one_that_lacks_some():
    X = mixed().X[:, [0, 0, 1]] + [0, 1, 0]
    X[0, :2] = np.nan
    assert np.isfinite(fitted(mf.Product(Laplace(), "poisson"), rows_of(X, "rri"), 2).logpdf(X)).all()
    X[1, 1] = np.nan
    with pytest.raises(ValueError, match=r"missing cells in .*x1"):
        fitted(mf.Product(Laplace(), "poisson"), rows_of(X, "rri"), 2)


def test_a_factors_parameters_can_be_held():
    fixed = {"means": {0: [0.25]}, "covariances": {1: [[4.0]]}, "rates": {2: [50.0]}}
    params = fitted("auto", mixed(), 3, fixed=fixed).blocks[0].params
    assert (params["means"][0], params["factors"][1], params["rates"][2]) == (0.25, 2, 50)


def test_a_saved_product_needs_nothing_but_options_and_parameters(tmp_path):
    rows = mixed()
    model = fitted(mf.Auto("student", categories=mf.Categorical(tree=True)), rows, 3)
    model.save(tmp_path / "model.npz")
    assert b"prepared" not in np.load(tmp_path / "model.npz")["header"].tobytes()
    assert score(mf.load(tmp_path / "model.npz"), rows) == score(model, rows)


def test_known_probabilities_make_a_model():
    block = mf.Categorical.block([[[0.1, 0.9]], [[[1, 0, 0], [0.5, 0.25, 0.25]]]], parents=(-1, 0))
    assert_allclose(np.exp(routes.log_density(block, np.array([[1, 2], [0, 1], [np.nan, 0]]))), [[0.225], [0], [0.55]])
    with pytest.raises(ValueError, match="no cycle"):
        mf.Categorical(levels=(2, 2), parents=(1, 0))


@pytest.mark.parametrize("columns", [slice(None), slice(2, None)])
def test_the_bits_do_not_depend_on_the_threads(columns):
    rows, found = rows_of(mixed(20_000).X[:, columns], "ricccc"[columns]), []
    for count in (1, 3):
        with mf.threads(count):
            found.append(fitted("auto", rows, 12, max_iter=5).flatten())
    assert_array_equal(*found)

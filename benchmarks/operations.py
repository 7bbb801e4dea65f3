"""Every public operation on a spread of shapes and interfaces, beside scikit-learn or else a plain NumPy version."""

import itertools
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import special

from benchmarks.harness import best_time, clusters, installed

# rows, d and K
SHAPES = [
    *[(1, d, count) for d, count in [(1, 1), (6, 11), (256, 3), (2, 1000)]],
    *[(100, d, count) for d, count in [(1, 3), (5, 40), (70, 6)]],
    *[(10_000, d, count) for d, count in [(1, 1), (3, 7), (8, 24), (2, 1000), (45, 9), (256, 4)]],
    (10_000_000, 1, 3),
    (10_000_000, 4, 5),
]
USUAL = (10_000, 6, 11)
FORMS = ("tied", "diag", "spherical")
INTERFACES = {
    "array": np.asarray,
    "float32": partial(np.asarray, dtype=np.float32),
    "column-major": np.asfortranarray,
    "data frame": lambda X: import_module("pandas").DataFrame(X).add_prefix("x"),
    "dask": lambda X: import_module("dask.array").from_array(X, chunks=(100_000, -1)),
}


def estimator_class(library):
    return import_module("sklearn.mixture" if library == "sklearn" else library).GaussianMixture


def fitted(library, d, count, form, convert=np.asarray):
    X, centres = clusters(max(500, 20 * count, 4 * d * count), d, count, 2)
    estimator = estimator_class(library)(count, covariance_type=form, max_iter=2, means_init=centres, reg_covar=1e-3)
    return estimator.fit(convert(X))


def drop_in(library, operation, shape, form, interface):
    """The seconds that an operation of GaussianMixture takes."""
    (n, d, count), convert = shape, INTERFACES[interface]
    X = convert(clusters(n, d, count, 2)[0])
    if operation == "fit":
        call = partial(estimator_class(library)(count, covariance_type=form, random_state=0).fit, X)
    elif operation == "partial_fit":  # the peer's nearest is a warm start
        warm = estimator_class(library)(count, random_state=0, warm_start=library == "sklearn")
        call = partial(warm.fit if library == "sklearn" else warm.partial_fit, X)
    elif interface == "dask":
        score = getattr(fitted(library, d, count, form), operation)
        call = (X.map_blocks(score, drop_axis=1, dtype=float) if library == "sklearn" else score(X)).compute
    else:
        call = partial(getattr(fitted(library, d, count, form, convert), operation), n if operation == "sample" else X)
    return best_time(call, 0.1, 1 if n > 10**6 or operation == "fit" else 3)


def plain_joint(model, X):
    (block,), columns = model.blocks, []
    if block.family.name == "uniform":
        low, high = block.params["low"], block.params["high"]
        return np.where(((X[:, None] >= low) & (X[:, None] <= high)).all(2), -np.log(high - low).sum(1), -np.inf)
    d, dofs = model.d, block.params.get("dofs")
    for k, (mean, factor) in enumerate(zip(*block.family.frame(block.params), strict=True)):
        Z = (X - mean) @ np.linalg.inv(factor).T
        squares, constant = np.einsum("ij,ij->i", Z, Z), np.log(model.weights[k]) - np.log(factor.diagonal()).sum()
        if dofs is None:
            columns.append(constant - (squares + d * np.log(2 * np.pi)) / 2)
        else:
            constant += (
                special.gammaln((dofs[k] + d) / 2) - special.gammaln(dofs[k] / 2) - d / 2 * np.log(dofs[k] * np.pi)
            )
            columns.append(constant - (dofs[k] + d) / 2 * np.log1p(squares / dofs[k]))
    return np.array(columns).T


def plain_impute(model, X):
    """Conditional means under Gaussians, one pattern of missing cells at a time."""
    (means, covariances), out = model.component_moments(), X.copy()
    patterns, which = np.unique(np.isnan(X), axis=0, return_inverse=True)
    for i, missing in enumerate(patterns):
        rows, seen = np.flatnonzero(which == i), ~missing
        inner, offsets = covariances[:, seen][:, :, seen], X[rows][:, seen] - means[:, None, seen]
        solved = offsets @ np.linalg.inv(inner)
        joint = (np.log(model.weights) - np.linalg.slogdet(inner)[1] / 2)[:, None] - (solved * offsets).sum(2) / 2
        centres = means[:, None, missing] + solved @ covariances[:, seen][:, :, missing]
        out[np.ix_(rows, missing)] = np.einsum("kn,knm->nm", special.softmax(joint, axis=0), centres)
    return out


def own(library, operation, shape, family, options):
    """The seconds that an operation takes which scikit-learn lacks."""
    import mixframe as mf

    n, d, count = shape
    rows = clusters(max(n, 30 * count, 4 * d), d, count, 2)[0]
    plugin = mf.registered("family")[family](**options)
    model, X = mf.Mixture(plugin, count, max_iter=3, random_state=0).fit(rows[:20_000]).model_, rows[:n]
    incomplete, half = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X), X.copy()
    incomplete[0, 0], half[:, d // 2 :] = np.nan, np.nan
    with tempfile.TemporaryDirectory() as folder:
        path, arrays = Path(folder, "model.npz"), {"weights": model.weights, **model.blocks[0].params}
        model.save(path)
        ours, theirs = {
            "score": (partial(model.logpdf, X), lambda: special.logsumexp(plain_joint(model, X), axis=1)),
            "impute": (partial(model.impute, incomplete), partial(plain_impute, model, incomplete)),
            "condition": (
                lambda: model.condition(range(d // 2), X[:, : d // 2]).mean(),
                lambda: plain_impute(model, half)[:, d // 2 :],
            ),
            "save": (partial(model.save, path), partial(np.savez, path, **arrays)),
            "load": (partial(mf.load, path), lambda: dict(np.load(path))),
        }[operation]
        if operation not in ("save", "load") and library == "numpy":
            np.testing.assert_allclose(theirs(), ours(), atol=1e-6, err_msg="not the same answer")
        return best_time(ours if library == "mixframe" else theirs, 0.1, 3)


def target(operation, shape, peer_seconds):
    """Never slower, and twice as fast on calls over a millisecond; and more for scores in few dimensions."""
    n, d, _ = shape
    if operation in ("score_samples", "predict_proba") and d <= 8:
        return 5 if n < 10_000 else 15
    return 2 if operation == "sample" or peer_seconds > 1e-3 else 1


def drop_in_cases():
    scoring = ("score_samples", "predict_proba", "predict", "sample")
    yield from itertools.product(scoring, SHAPES, ["full"], ["array"])
    yield from itertools.product(
        ["fit"], [s for s in SHAPES if s[0] > 2 * s[2] and s[0] * s[2] < 4e7], ["full"], ["array"]
    )
    yield from itertools.product((*scoring, "fit"), [USUAL, (10_000, 90, 5)], FORMS, ["array"])
    for interface in ["float32", "column-major", *["data frame"] * bool(installed("pandas"))]:
        yield from itertools.product(["score_samples"], [(1, 6, 11), USUAL, (1_000_000, 3, 4)], ["full"], [interface])
        yield "fit", USUAL, "full", interface
    if installed("dask"):
        yield "predict", (2_000_000, 6, 11), "full", "dask"
    yield from itertools.product(["partial_fit"], [(100, 2, 3), USUAL], ["full"], ["array"])


def own_cases():
    families = [("student", {}), ("student", {"covariance": "diag"}), ("uniform", {})]
    families += [("gaussian", {"covariance": form}) for form in ("proportional", "lowrank")]
    for shape, (family, options) in itertools.product([(1, 6, 11), USUAL, (10_000, 45, 9)], families):
        yield "score", shape if family != "uniform" else (*shape[:2], 1), family, options
    for operation, shape in itertools.product(
        ["impute", "condition"], [(1, 6, 11), (100, 4, 3), USUAL, (1000, 45, 9), (1_000_000, 4, 5)]
    ):
        yield operation, shape, "gaussian", {}
    for operation, shape in itertools.product(["save", "load"], [(1, 6, 11), (1, 256, 4)]):
        yield operation, shape, "gaussian", {}


def run(bench):
    for function, peer, cases in [(drop_in, "sklearn", drop_in_cases()), (own, "numpy", own_cases())]:
        for operation, shape, *rest in cases:
            seconds = {name: bench.measure(name, function, operation, shape, *rest) for name in ("mixframe", peer)}
            words = [" ".join(part.values()) if isinstance(part, dict) else part for part in rest]
            label = " ".join(
                [operation, "n={} d={} K={}".format(*shape), *(w for w in words if w not in ("full", "array", ""))]
            )
            bench.compare(label, seconds, target(operation, shape, seconds[peer]))

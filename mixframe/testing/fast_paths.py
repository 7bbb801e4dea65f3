"""Checks that a family's fast paths give what the plain ones give."""

import numpy as np

from mixframe._ext import kernels
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array
from mixframe.distributions.kernels import PlainKernel
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.parameters import Simplex
from mixframe.family.queries import Queries
from mixframe.fit.em_step import em_step
from mixframe.fit.normalise import roughly_normalised
from mixframe.fit.objective import Objective, draw_nodes
from mixframe.fit.problem import Part, Problem
from mixframe.model.model import Model
from mixframe.plugin.registry import choose
from mixframe.testing.assertions import derivative, require_close, require_equal
from mixframe.testing.learning import require_gradient
from mixframe.testing.specimen import Checks, Specimen
from mixframe.testing.tables import rows_of, seeded

ROUNDING = 2e-3  # a fused step may allow for the rounding of the rows, as log_density does not


def _tables(s: Specimen) -> list[Array]:
    return [s.X, s.with_missingness()] if Queries(s.family).takes_holes and s.block.d > 1 else [s.X]


def check_kernel(s: Specimen) -> None:
    fast, plain = s.family.kernel(s.params, s.weights), PlainKernel(s.block.raw_log_density, s.weights)
    for X in _tables(s):
        wide = (len(X), s.block.count)
        for method, shape in {"log_joint": wide, "logpdf": len(X), "responsibilities": wide, "labels": len(X)}.items():
            got, known = (np.zeros(shape, np.intp if method == "labels" else float) for _ in range(2))
            getattr(fast, method)(X, got)
            getattr(plain, method)(X, known)
            require_equal(f"the kernel's {method}", got, "log_density", known)


def check_sweep(s: Specimen) -> None:
    sweep, count = s.family.sweep(s.params, s.weights), s.block.count
    for X in _tables(s):
        joint = s.block.raw_log_density(X) + np.log(s.weights)
        alone = log_sum_exp(joint)
        for w, others in [(None, None), (s.w, None), (s.w, frozen(alone + seeded().standard_normal(len(X))))]:
            total = alone if others is None else np.logaddexp(alone, others)
            each = np.ones(len(X)) if w is None else w
            R, flat = np.exp(joint - total[:, None]) * each[:, None], sweep(X, w, others)
            require_close("the sweep's log-likelihood", flat[0], "log_density", each @ total, ROUNDING * len(X))
            require_close("the sweep's count", flat[1 : 1 + count], "log_density", R.sum(axis=0), ROUNDING * len(X))
            if s.family.offers(Family.statistics):
                known = s.family.statistics(s.params, X, R)
                tolerance = ROUNDING * abs(known).max(axis=1, keepdims=True)
                got = flat[1 + count :].reshape(count, -1)
                require_close("the sweep's statistic", got, "`statistics`", known, tolerance)


def check_compiled_em(s: Specimen) -> None:
    rows = rows_of(s.family, s.X, s.w)
    if not (compiled := s.family.compiled_em(s.params, s.weights, rows)):
        return
    iteration, point, unpack = compiled
    point, _, _, scores, _ = kernels.iterate(iteration, point, point, 0, (), 1, 0.0, False)
    score, known = em_step(Model((s.block,), s.weights), rows)
    weights, params = unpack(point)
    require_close("its score", scores[0], "a plain EM step", score, 1e-6)
    require_close("a weight after its step", weights, "a plain EM step", known.weights, 1e-6)
    for name, value in known.blocks[0].params.items():
        require_equal(f"{name} after its step", params[name], "a plain EM step", value, 1e-6)


def check_packed(s: Specimen) -> None:
    if packed := s.family.packed(s.params, rows_of(s.family, s.X, s.w)):
        kernel, table = packed.kernel(s.params, np.ones(s.block.count)), np.empty(s.R.shape)
        kernel.log_joint(packed.X, table)
        require_equal("its log-density", table, "log_density", s.family.log_density(s.params, s.X))
        known = s.family.statistics(s.params, s.X, s.R)
        require_equal("its statistic", kernel.statistics(packed.X, s.R), "`statistics`", known)


def check_compiled_density(s: Specimen) -> None:
    for k, target in enumerate(s.targets):
        density, scale = s.family.compiled_density(s.params, k), np.ascontiguousarray(target.scale)
        points, values, *_ = kernels.metropolis(density, s.X[s.typical(k)], scale, 1.0, False, 0, 16, 1, seeded())
        known = target.log_density(points.reshape(-1, s.block.d))
        require_equal(f"component {k}'s value", values.ravel(), "log_density", known)


def check_compiled_objective(s: Specimen) -> None:
    rows = rows_of(s.family, s.X, s.w)
    problem = Problem(rows, (Part(s.family, s.block.count),), choose("integrator", "auto", rows.d))
    model = roughly_normalised(Model((s.block,), s.weights), problem)
    nodes = draw_nodes(model, problem, seeded(), 0.25)
    for logistic in (False, True):
        fast, plain = (Objective(problem, model, rows.total, logistic) for _ in range(2))
        plain.compiled, point = None, plain.point_of(model)
        got, known = fast(point, rows, nodes), plain(point, rows, nodes)
        require_equal("its value", got[0], "the plain objective", known[0], 1e-6)
        require_equal("its gradient", got[1], "the plain objective", known[1], 1e-6)
        rates = 1e-3 * np.r_[s.weights, s.scales] ** 2
        moves = [objective.ascend(point, rates, s.X[:2], nodes) - point for objective in (fast, plain)]
        require_close("ascend's move", moves[0], "the plain objective", moves[1], 1e-4 * abs(moves[1]).max())


def _integrated_roughness(s: Specimen, units: Array) -> float:
    """The squared Laplacian has the same integral as the squared Hessian."""
    model, total = Model((s.block,), s.weights), 0.0
    steps = 1e-3 * np.min([np.linalg.norm(target.scale, axis=1) for target in s.targets], axis=0)
    for weight, (_, points, weights, _) in zip(s.weights, s.clouds, strict=True):
        X, weights = points[weights > 1e-12], weights[weights > 1e-12]
        density = model.pdf(X)
        seconds = [model.pdf(X + step) + model.pdf(X - step) - 2 * density for step in np.diag(steps)]
        total += weight * weights @ (((units / steps) ** 2 @ seconds) ** 2 / density)
    return float(total * units.prod())


def check_roughness(s: Specimen) -> None:
    units = frozen(s.X.std(axis=0) / 2)
    value, by_weights, gradient = s.family.roughness(s.params, s.weights, units)
    require_close("its value", value, "integrating log_density", _integrated_roughness(s, units), 0.02 * abs(value))
    require_gradient(s, "roughness", gradient, lambda block: s.family.roughness(block.params, s.weights, units)[0])
    kind, direction = Simplex(), seeded().standard_normal(s.block.count)
    known = derivative(
        lambda at: s.family.roughness(s.params, kind.constrain(at), units)[0], np.log(s.weights), direction
    )
    stated = kind.pull(s.weights, by_weights) @ direction
    require_close("its derivative along a step in the weights", stated, "a finite difference", known, 1e-5 * value)


CHECKS: Checks = [
    (Family.kernel, check_kernel),
    (Family.sweep, check_sweep),
    (Family.compiled_em, check_compiled_em),
    (Family.packed, check_packed),
    (Family.compiled_density, check_compiled_density),
    (Family.compiled_objective, check_compiled_objective),
    (Family.roughness, check_roughness),
]

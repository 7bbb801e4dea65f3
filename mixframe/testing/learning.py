"""Checks of how a family learns: its gradients and its M-step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Params
from mixframe.distributions.block import Block
from mixframe.distributions.gradients import Gradients
from mixframe.errors import BREAKDOWNS
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.learning import MStep
from mixframe.family.queries import Queries
from mixframe.testing.assertions import derivative, require, require_close, require_equal
from mixframe.testing.specimen import Checks, Specimen
from mixframe.testing.tables import seeded

SLACK = 1e-3  # the nats per row that an M-step may lose to variance floors and ridges


def require_shapes(s: Specimen, method: str, values: Params) -> None:
    for name, kind in s.block.kinds.items():
        shape, got = s.params[name].shape, np.shape(values[name]) if name in values else "nothing"
        require(not kind.size or got == shape, f"{method} must give {name} of shape {shape}; got {got}.")


def require_gradient(s: Specimen, method: str, gradient: Params, function: Callable[[Block], float]) -> None:
    """That a gradient in the parameters is the function's."""
    require_shapes(s, method, gradient)
    block, pulled = s.block, s.block.pull(gradient)
    noise = 1e-8 * abs(function(block)) + 1e-12
    for name, direction in s.directions():
        known = derivative(lambda point: function(block.moved_to(point)), block.coordinates.point, direction)
        what, tolerance = f"{method}'s derivative along a step in {name}", 1e-4 * abs(pulled) @ abs(direction) + noise
        require_close(what, pulled @ direction, "a finite difference", known, tolerance)


def check_pullback(s: Specimen) -> None:
    signed = frozen(s.R * seeded().choice([-1, 1], s.R.shape))
    require_gradient(s, "pullback", s.family.pullback(s.params, s.X, s.R), s.expected_log_density)
    gradient = s.family.pullback(s.params, s.X, signed)
    require_gradient(s, "with negative R, pullback", gradient, lambda block: s.expected_log_density(block, signed))


def check_log_prior(s: Specimen) -> None:
    require_gradient(s, "log_prior", s.family.log_prior(s.params)[1], lambda b: s.family.log_prior(b.params)[0])


def check_curvature(s: Specimen) -> None:
    curvature = s.family.curvature(s.params, frozen(s.R.sum(axis=0)))
    require_shapes(s, "curvature", curvature)
    flat = s.block.coordinates.concatenate(curvature)
    require(((flat > 0) & (flat < np.inf)).all(), "curvature must be finite and above zero.")


def _objective(s: Specimen, block: Block) -> float:
    """What an M-step maximises, per row."""
    prior = s.family.log_prior(block.params)[0] if s.family.offers(Family.log_prior) else 0
    return float((s.expected_log_density(block) + prior) / s.w.sum())


def _maximum(s: Specimen) -> Block:
    """The block near its maximum, by L-BFGS. A step from there lowers the objective, unless it is a true M-step."""
    from scipy import optimize

    gradients, point = Gradients(s.block, s.X, s.R), s.block.coordinates.point
    visited = [(_objective(s, s.block), s.block)]

    def loss(move: Array) -> tuple[float, Array]:
        block = s.block.moved_to(point + s.scales * move)
        try:
            value = _objective(s, block.checked())
        except BREAKDOWNS:
            value = -np.inf
        if value == -np.inf:
            return 10 - visited[0][0], 0 * move
        visited.append((value, block))
        return -value, -s.scales * (gradients.pullback(block, s.X, s.R) + gradients.prior(block)[1]) / s.w.sum()

    with np.errstate(all="ignore"):
        optimize.minimize(loss, 0 * point, jac=True, method="L-BFGS-B", options={"maxiter": 25})
    return max(visited, key=lambda pair: pair[0])[1]


def _require_gain(s: Specimen, method: str, before: Block, params: Params) -> Block:
    after = before.with_params(params).checked()
    loss = _objective(s, before) - _objective(s, after)
    require(
        loss < SLACK,
        f"{method} loses {loss:.3g} of log-likelihood per row. It must raise sum(R * log_density) + log_prior.",
    )
    return after


def _require_m_step(s: Specimen, method: str, step: Callable[[Specimen], Params]) -> None:
    """From the specimen it must gain, and from the maximum it must not lose."""
    maximum = _maximum(s)
    gain = _objective(s, _require_gain(s, method, s.block, step(s))) - _objective(s, s.block)
    room = _objective(s, maximum) - _objective(s, s.block)
    require(gain > 0.05 * room - SLACK, f"{method} gains {gain:.3g} per row, where {room:.3g} is to be had.")
    _require_gain(s, method, maximum, step(replace(s, block=maximum)))
    if Queries(s.family).takes_holes and s.block.d > 1:
        incomplete = replace(s, X=s.with_missingness(), block=maximum)
        _require_gain(incomplete, f"with missing cells, {method}", maximum, step(incomplete))


def check_refit(s: Specimen) -> None:
    _require_m_step(s, "refit", lambda s: s.family.refit(s.params, s.X, s.R))


def _sums(s: Specimen) -> tuple[Array, Array]:
    return frozen(s.R.sum(axis=0)), frozen(s.family.statistics(s.params, s.X, s.R))


def check_statistics(s: Specimen) -> None:
    family, (counts, whole) = s.family, _sums(s)
    require(whole.ndim == 2 and len(whole) == len(counts), f"there must be a row for each component: {whole.shape}.")
    parts = [family.statistics(s.params, s.X[part], s.R[part]) for part in (slice(0), slice(41), slice(41, None))]
    require_equal("a statistic summed over chunks", np.sum(parts, axis=0), "one call", whole)
    require(MStep(family).is_additive, "EM uses `statistics` only in a normalised family that has `update` too.")
    _require_m_step(s, "update", lambda s: family.update(s.params, *_sums(s)))
    new = s.block.with_params(family.update(s.params, counts, whole))
    again = family.update(new.params, counts, MStep(family).rebased(s.params, new.params, whole))
    _require_gain(s, "on statistics from earlier parameters, passed through `rebased`, update", new, again)


def check_update_holding(s: Specimen) -> None:
    for name, kind in s.block.kinds.items():
        held = {name: np.array(True) if kind.shared else np.arange(s.block.count) == 1}
        if kind.size and s.family.offers(Family.statistics):
            params = s.family.update_holding(s.params, *_sums(s), held)
            _require_gain(s, f"with {name} held, update_holding", replace(s.block, held=held), params)


def check_blurred(s: Specimen) -> None:
    """An M-step that is told the noise's variance must gain most of what one gains that sees the noisy rows."""
    if not s.family.offers(Family.statistics):
        return
    spread, copies = 0.6 * s.X.std(axis=0) / s.block.count * ~s.whole, 40
    X = np.tile(s.X, (copies, 1)) + spread * seeded().standard_normal((copies * len(s.X), s.block.d))
    noisy = replace(s, X=X, R=np.tile(s.R, (copies, 1)) / copies)
    plain = s.block.with_params(s.family.update(s.params, *_sums(noisy)))
    blurred = replace(s, block=replace(s.block, family=s.family.blurred(frozen(spread**2))))
    stated = s.block.with_params(blurred.family.update(s.params, *_sums(blurred)))
    unaware = s.block.with_params(s.family.update(s.params, *_sums(s)))
    got, known, least = (_objective(noisy, block) for block in (stated, plain, unaware))
    what = "after its M-step, the log-likelihood of noisy rows"
    require_close(what, got, "a step on those rows", known, SLACK + abs(known - least) / 2)


CHECKS: Checks = [
    (Family.pullback, check_pullback),
    (Family.log_prior, check_log_prior),
    (Family.curvature, check_curvature),
    (Family.refit, check_refit),
    (Family.statistics, check_statistics),
    (Family.update_holding, check_update_holding),
    (Family.blurred, check_blurred),
]

"""The EM step for rows that have a design: the usual M-step for the families, and a Newton step for the membership."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.common.workers import parallel_map
from mixframe.data.design import Design
from mixframe.data.rows import Rows
from mixframe.distributions.membership import IMPOSSIBLE, Chunk, Classifier, Membership, unit_chunks
from mixframe.distributions.weights import weight_prior
from mixframe.errors import Breakdown
from mixframe.family.fast import FastPaths, Packed
from mixframe.family.learning import MStep
from mixframe.fit.m_step import m_step, new_weights
from mixframe.model.model import Model

PRIOR_SPREAD = 5.0  # of the log-odds between two classes, for a dummy or for two standard deviations of a number
LONGEST_STEP = 2.0  # in any logit's coefficient. Where the shares are near 0 or 1, a full Newton step overshoots


class DesignStep:
    """EM as a map on a model's free coordinates, followed by its slopes."""

    def __init__(self, model: Model, rows: Rows) -> None:
        assert rows.design is not None
        assert model.membership
        self.model, self.membership, self.rows, self.design = model, model.membership, rows, rows.design
        self.precision = 2 / PRIOR_SPREAD**2 * rows.design.has_prior

    @functools.cached_property
    def _packed(self) -> Packed | None:
        block, *others = self.model.blocks
        pack = FastPaths(block.family).packed
        return pack(block.params, self.rows) if pack and not others else None

    @functools.cached_property
    def _chunks(self) -> list[Chunk]:
        return unit_chunks(self.model.encoded, self._packed.X if self._packed else self.rows.chunk()[0], self.design)

    @staticmethod
    def point_of(model: Model) -> Array:
        assert model.membership
        return np.concatenate([model.flatten(), model.membership.slopes.ravel()])

    def model_at(self, point: Array) -> Model:
        slopes = point[len(point) - self.membership.slopes.size :].reshape(self.membership.slopes.shape)
        model = self.model.unflatten(point)
        return replace(model, membership=Membership(slopes, self.membership.owners)) if slopes.size else model

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The objective per row at a point, and the point after one step."""
        model = self.model_at(point)
        assert model.membership
        slopes, count = model.membership.slopes, model.n_components
        shares, *parts = zip(*parallel_map(self._expectation(model), self._chunks), strict=True)
        flat, counts, *statistics = (functools.reduce(np.add, part) for part in parts)
        if not flat[0] > IMPOSSIBLE:
            raise Breakdown("A row has no density under any component that it may belong to.")
        score = flat[0] + model.log_prior - self.precision * np.vdot(slopes, slopes) / 2
        blocks = m_step(model, self.rows, counts, statistics, lambda: np.concatenate(shares))
        if slopes.size:
            logits = self._newton_step(model, flat[1 + count :])
            weights, slopes = np.exp(logits[:, 0] - logits[:, 0].max()), logits[:, 1:]
            weights /= weights.sum()
        else:
            weights = new_weights(model, flat[1 : 1 + count])
        image = replace(model, blocks=blocks, weights=weights).flatten()
        return score / self.rows.total, np.concatenate([image, slopes.ravel()])

    def _expectation(self, model: Model) -> Callable[[Chunk], tuple[Array, ...]]:
        """For a chunk: the rows' shares if a refit needs them, the kernel's sums, the counts, and the statistics."""
        assert model.membership
        learning, steps = bool(model.membership.slopes.size), [MStep(block.family) for block in model.blocks]
        costs = np.concatenate([np.zeros(b.count) + MStep(b.family).noise_costs(b.params) for b in model.blocks])
        packed = self._packed.kernel(model.blocks[0].params, np.exp(-costs)) if self._packed else None
        classifier = Classifier(model.encoded, model.membership, packed or model.encoded.kernel_with(np.exp(-costs)))

        def statistics(X: Array, R: Array) -> Iterator[Array]:
            for step, block, span in zip(steps, model.blocks, model.spans, strict=True):
                yield step.statistics(block.params, X, R[:, span]) if step.statistics and step.is_additive else R[:0]

        def work(chunk: Chunk) -> tuple[Array, ...]:
            R, _, sums = classifier(chunk, learning)
            R = row_shares(chunk.design, R)
            own = [packed.statistics(chunk.X, R)] if packed else statistics(chunk.X, R)
            counts = sums[1 : 1 + model.n_components] if chunk.design.sizes is None else np.ones(len(R)) @ R
            return R[:0] if all(step.is_additive for step in steps) else R, sums, counts, *own

        return work

    def gradient(self, model: Model, of_likelihood: Array) -> Array:
        """In the logits' coefficients, with the priors. The weights' pseudo-rows have average covariates."""
        assert model.membership
        pseudo = weight_prior(model.blocks).log_prior(model.weights)[1]
        of_priors = np.column_stack([pseudo - pseudo.sum() * model.weights, -self.precision * model.membership.slopes])
        return np.asarray(of_likelihood.reshape(of_priors.shape) + of_priors)

    def _newton_step(self, model: Model, sums: Array) -> Array:
        assert model.membership
        logits = model.membership.logits(model.weights)
        (count, q), size = logits.shape, logits.size
        cross = sums[size:].reshape(count, count, q, q)
        cross = cross + np.tril(cross, -1).swapaxes(2, 3)
        cross = cross + cross.swapaxes(0, 1)
        pseudo = weight_prior(model.blocks).log_prior(model.weights)[1].sum()
        cross[:, :, 0, 0] += pseudo * np.outer(model.weights, model.weights)
        information = -cross
        information[np.arange(count), np.arange(count)] += cross.sum(axis=1)
        # Adding the same to every class's logit changes nothing. The last term makes that direction solvable.
        ridge = np.r_[0, np.full(q - 1, self.precision)] + 1e-10 * self.design.total
        matrix = information.transpose(0, 2, 1, 3).reshape(size, size) + np.diag(np.tile(ridge, count))
        step = np.linalg.solve(matrix, self.gradient(model, sums[:size]).ravel()).reshape(count, q)
        return np.asarray(logits + step / max(1, abs(step).max() / LONGEST_STEP))


def row_shares(design: Design, R: Array) -> Array:
    """How much of each row each component owns, from the units' weighted responsibilities."""
    return design.counted(design.by_row(R))

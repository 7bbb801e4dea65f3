"""The observed information of a fit, and from it how far any smooth function of the parameters could be out."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.common.workers import parallel_map
from mixframe.data.rows import Rows
from mixframe.data.sampling import spread_indices
from mixframe.distributions.gradients import Gradients
from mixframe.distributions.membership import Chunk, Classifier, unit_chunks
from mixframe.fit.design_step import DesignStep, row_shares
from mixframe.fit.em_step import responsibilities
from mixframe.model.model import Model

MOST_PARAMETERS = 4000  # each costs a pass over the rows
STEP = 1e-5  # of differences, in the standard errors that a coordinate would have if the classes were known
FLAT = 1e-7  # a direction with less than this share of that information has none


class Information:
    """Of a model with a membership, on its rows with their design, both in the families' coordinates.

    The log-posterior's gradient is exact, by Fisher's identity, and its differences give the Hessian.
    """

    def __init__(self, model: Model, rows: Rows) -> None:
        self.step = DesignStep(model, rows)
        self.point, self.design, self.X = self.step.point_of(model), self.step.design, rows.chunk()[0]
        self.chunks = unit_chunks(model.encoded, self.X, self.design)
        if model.n_parameters > MOST_PARAMETERS or not all(block.family.normalised for block in model.blocks):
            raise ValueError(
                f"Standard errors need normalised families with at most {MOST_PARAMETERS:,} parameters in all, and "
                f"this model has {model.n_parameters:,}. Use a simpler model, or `bootstrap`."
            )
        few = self.X[spread_indices(len(self.X), None, min(len(self.X), 512))]
        R = responsibilities(model, few)
        self.gradients = [
            Gradients(block, few, R[:, span]) for block, span in zip(model.blocks, model.spans, strict=True)
        ]
        shares = self.posterior(model)[0] * self.design.unit_weights[:, None]
        units, counts = shares.sum(axis=0) + 1, row_shares(self.design, shares).sum(axis=0) + 1
        of_blocks = (each.curvature(counts[span]) for each, span in zip(self.gradients, model.spans, strict=True))
        curvature = np.concatenate([units, *of_blocks, np.outer(units, self.design.terms.var(axis=0)).ravel()])
        movable: list[Array] = [np.ones(len(units)) if model.held is None else 1.0 - model.held]
        movable += [*(block.coordinates.movable for block in model.blocks), np.ones(self.step.membership.slopes.size)]
        self.free = np.flatnonzero((np.concatenate(movable) > 0) & (curvature > 0) & np.isfinite(curvature))
        self.scales = curvature[self.free] ** -0.5

    def posterior(self, model: Model) -> tuple[Array, Array]:
        assert model.membership
        return Classifier(model.encoded, model.membership).posterior(self.X, self.design)

    def _gradient(self, model: Model) -> Array:
        assert model.membership
        classifier, size = Classifier(model.encoded, model.membership), model.n_components
        blocks = list(zip(self.gradients, model.blocks, model.spans, strict=True))
        end = 1 + size + classifier.logits.size

        def work(chunk: Chunk) -> Array:
            R, _, sums = classifier(chunk, True)
            R = row_shares(chunk.design, R)
            return np.concatenate(
                [sums[1 + size : end], *(x.pullback(block, chunk.X, R[:, at]) for x, block, at in blocks)]
            )

        of_logits, of_blocks = np.split(np.sum(parallel_map(work, self.chunks), axis=0), [end - 1 - size])
        of_logits = self.step.gradient(model, of_logits)
        of_blocks += np.concatenate([each.prior(block)[1] for each, block, _ in blocks])
        return np.concatenate([of_logits[:, 0], of_blocks, of_logits[:, 1:].ravel()])

    def jacobian(self, function: Callable[[Model], Array]) -> Array:
        """The derivatives of a flat function, (values, free coordinates), in the units of `scales`."""
        base, columns = function(self.step.model_at(self.point)), []
        for j, scale in zip(self.free, self.scales, strict=True):
            point = self.point.copy()
            point[j] += max(STEP * scale, abs(np.spacing(point[j])))
            columns.append((function(self.step.model_at(point)) - base) * scale / (point[j] - self.point[j]))
        return np.array(columns).T

    @functools.cached_property
    def _axes(self) -> tuple[Array, Array]:
        """The information's eigenvalues and axes. Some are flat by design, as where shares must sum to one."""
        hessian = self.jacobian(self._gradient)[self.free] * self.scales[:, None]
        values, axes = np.linalg.eigh(hessian + hessian.T)
        return np.maximum(abs(values) / 2, FLAT), axes

    def influence(self, jacobian: Array) -> Array:
        """How much each unit's weight moves the functions that have this Jacobian, (units, values)."""
        values, axes = self._axes

        def along(direction: Array) -> Array:
            step, length = np.zeros(len(self.point)), np.linalg.norm(direction) / (100 * STEP) or 1.0
            step[self.free] = direction * self.scales / length
            up, down = (self.posterior(self.step.model_at(self.point + sign * step))[1] for sign in (1, -1))
            return np.asarray((up - down) * length / 2)

        return np.array([along(direction) for direction in jacobian @ axes / values @ axes.T]).T

    def spread(self, influence: Array) -> Array:
        """The covariance of figures on which the units have this influence."""
        return np.asarray(influence.T * self.design.unit_weights ** (1 + self.design.is_sampled) @ influence)

    def covariance(self, function: Callable[[Model], Array]) -> Array:
        """By the delta method; or, under a survey's weights, by the sandwich. A variance may be infinite."""
        (values, axes), jacobian = self._axes, self.jacobian(function)
        loadings = jacobian @ axes / np.sqrt(values)
        covariance = self.spread(self.influence(jacobian)) if self.design.is_sampled else loadings @ loadings.T
        is_open = 2 * loadings**2 @ (values == FLAT) > (loadings**2).sum(axis=1)
        covariance[is_open], covariance[:, is_open] = np.nan, np.nan
        covariance[is_open, is_open] = np.inf
        return covariance

    def without_covariates(self, model: Model) -> Array:
        """Each unit's responsibilities, as its own rows and its label alone give them."""
        assert model.membership
        membership = replace(model.membership, slopes=0 * model.membership.slopes)
        return self.posterior(replace(model, membership=membership))[0]

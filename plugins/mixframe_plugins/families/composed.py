"""mclust's forms of covariance, each composed from a volume, a shape and an orientation."""

from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Params, Positive, Real, check_choice
from mixframe.api.fast import CompiledEM, kernels
from mixframe_plugins.families import covariance
from mixframe_plugins.families.covariance import CovarianceForm

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
SYNONYMS = {"VII": "spherical", "VVI": "diag", "EEE": "tied", "VVV": "full"}  # which the kernels give directly


class _Proportions(Positive):
    """Numbers of which only the ratios count."""

    @property
    def size(self) -> int:
        return self.shape[0] - 1


class _Axes(Real):
    """A matrix of which only the directions count that its columns have once they are made orthogonal."""

    @property
    def size(self) -> int:
        return self.shape[0] * (self.shape[0] - 1) // 2


@dataclass(frozen=True)
class Composed(CovarianceForm):
    """A covariance is volume * axes @ diag(shape) @ axes.T, where the shape's product is one.

    code: a letter each for the volume, the shape and the axes. They are Equal in all components, Variable, or the
        Identity.
    """

    name = "composed"
    codes = CODES
    code: str = "VEV"

    def __post_init__(self) -> None:
        check_choice("code", self.code, CODES)
        volume, shape, axes = tuple(self.code)
        vars(self).update(dense=axes != "I", spherical=shape == "I", has_free_sizes=volume == "V")

    @property
    def label(self) -> str:
        return self.code

    def kinds(self, d: int) -> dict[str, Real]:
        parts = {"volumes": (Positive, ()), "shapes": (_Proportions, (d,)), "axes": (_Axes, (d, d))}
        letters = zip(parts.items(), self.code, strict=True)
        return {name: kind(shape, letter == "E") for (name, (kind, shape)), letter in letters if letter != "I"}

    def _parts(self, params: Params) -> tuple[Array, Array, Array]:
        """Each component's volume, shape and axes."""
        ones = np.ones(params["means"].shape)
        logs = np.log(params.get("shapes", 1) * ones)
        axes = np.linalg.qr(params["axes"])[0] if self.dense else np.eye(len(ones.T))
        return params["volumes"] * ones[:, 0], np.exp(logs - logs.mean(axis=1, keepdims=True)), axes * ones[:, None]

    def expand(self, params: Params) -> Array:
        volumes, shapes, axes = self._parts(params)
        variances = volumes[:, None] * shapes
        return np.linalg.cholesky(axes * variances[:, None] @ axes.mT) if self.dense else np.sqrt(variances)

    def contract(self, factors: Array, counts: Array, old: Params | None) -> Params:
        count, d = factors.shape[:2]
        if old is not None:
            start = self._parts(old)
        else:  # the principal axes, of each component or of all
            S = factors @ factors.mT if self.dense else np.eye(d)
            axes = np.linalg.eigh(np.tensordot(counts, S, 1) if self.code[2] == "E" else S)[1]
            start = np.ones(count), np.ones((count, d)), np.broadcast_to(axes, (count, d, d))
        return self._stored(kernels.Composition(self.code, *start)(factors, counts))

    def _stored(self, parts: tuple[Array, Array, Array]) -> Params:
        letters = zip(("volumes", "shapes", "axes"), parts, self.code, strict=True)
        return {name: part[0] if letter == "E" else part for name, part, letter in letters if letter != "I"}

    def compiled(self, free: kernels.Iteration, ellipses: kernels.Ellipses, params: Params, shift: float) -> CompiledEM:
        """EM in this form, from that of the ellipses' free covariances. `shift` is as in `ComposedIteration`."""
        composition = kernels.Composition(self.code, *self._parts(params))

        def unpack(point: Array) -> tuple[Array, Params]:
            weights, means, factors, dofs = ellipses.unpack(point)
            scales = self._stored(composition(factors, weights + shift))
            return weights, {"means": means, **scales} | ({} if dofs is None else {"dofs": dofs})

        return CompiledEM(kernels.ComposedIteration(free, composition, shift), ellipses.flatten(), unpack)

    def pull(self, params: Params, by_covariances: Array) -> Params:
        volumes, shapes, axes = self._parts(params)
        variances = volumes[:, None] * shapes
        along = axes.mT @ covariance.as_matrices(by_covariances) @ axes
        by_logs = along.diagonal(0, 1, 2) * variances
        gradient = {
            "volumes": by_logs.sum(axis=1) / volumes,
            "shapes": (by_logs - by_logs.mean(axis=1, keepdims=True)) / params.get("shapes", 1),
        }
        if self.dense:
            by_angles = np.tril(2 * along * (variances[:, None] - variances[..., None]), -1)
            gradient["axes"] = axes @ by_angles @ np.linalg.inv(axes.mT @ params["axes"]).mT
        kinds = self.kinds(shapes.shape[1])
        return {name: gradient[name].sum(axis=0) if kind.shared else gradient[name] for name, kind in kinds.items()}

    def curvature(self, params: Params, counts: Array, information: Array) -> Params:
        shapes = self._parts(params)[1]
        ratios = shapes[:, None] / shapes[..., None]  # turning two axes matters as far as their lengths differ
        each = {"volumes": shapes.shape[1] / 2 + 0 * counts, "shapes": 0.5 + 0 * shapes, "axes": ratios + 1 / ratios}
        rows = {name: (counts * value.T).T for name, value in each.items()}
        kinds = self.kinds(shapes.shape[1])
        return {name: rows[name].sum(axis=0) if kind.shared else rows[name] for name, kind in kinds.items()}


FORMS = covariance.FORMS | {c: covariance.FORMS[SYNONYMS[c]] if c in SYNONYMS else Composed(c) for c in CODES}

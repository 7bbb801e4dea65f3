"""Independent logistic columns, drawn by chains on a compiled density."""

from dataclasses import dataclass

import numpy as np

from mixframe import api
from mixframe_logistic.density import LogisticDensity


@dataclass(frozen=True)
class Logistic(api.Family):
    name = "compiled_logistic"

    def parameters(self, d: int) -> dict[str, api.Real]:
        return {"centres": api.Real((d,)), "scales": api.Positive((d,))}

    def init(self, X: api.Array, R: api.Array, rng: api.Rng) -> api.Params:
        shares = R / R.sum(axis=0)
        centres = shares.T @ X
        variances = np.einsum("nk,nkd->kd", shares, (X[:, None] - centres) ** 2)
        return {"centres": centres, "scales": np.sqrt(3 * variances + 1e-12) / np.pi}

    def log_density(self, params: api.Params, X: api.Array) -> api.Array:
        Z = abs(X[:, None] - params["centres"]) / params["scales"]
        return -(Z + 2 * np.log1p(np.exp(-Z)) + np.log(params["scales"])).sum(axis=2)

    def compiled_density(self, params: api.Params, k: int) -> api.kernels.Density:
        return LogisticDensity(params["centres"][k], params["scales"][k])


@api.hookimpl
def mixframe_families() -> list[type[api.Family]]:
    return [Logistic]

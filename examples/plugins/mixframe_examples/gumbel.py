"""Components whose columns are independent Gumbel variables."""

from dataclasses import dataclass, field, replace

import numpy as np

from mixframe.api import Array, Family, Positive, Real, log_sum_exp


@dataclass(frozen=True)
class Gumbel(Family):
    """In each column the density is exp(-z - exp(-z)) / scale, where z = (x - mode) / scale."""

    name = "gumbel"
    floor: Array | float = field(default=1e-12, compare=False, repr=False)

    def parameters(self, d):
        return {"modes": Real((d,)), "scales": Positive((d,))}

    def prepare(self, columns):
        return replace(self, floor=columns.step / 4)  # so that tied rows cannot become a spike

    def init(self, X, R, rng):
        deviations = np.array([np.average(abs(X - r @ X / r.sum()), axis=0, weights=r) for r in R.T + 1e-300])
        return self.refit({"scales": np.maximum(deviations, self.floor)}, X, R)

    def log_density(self, params, X):
        Z = (X[:, None] - params["modes"]) / params["scales"]
        return -(Z + np.exp(np.minimum(-Z, 600)) + np.log(params["scales"])).sum(axis=2)

    def refit(self, params, X, R):
        modes, scales = zip(*(self._fit(X, r, s) for r, s in zip(R.T, params["scales"], strict=True)), strict=True)
        return {"modes": np.array(modes), "scales": np.array(scales)}

    def _fit(self, X, r, scale):
        """Newton's method on 1 / scale, in which the likelihood at the best mode is concave."""
        X, w = (X[r > 0], r[r > 0]) if r.any() else (X, np.ones(len(X)))
        mean, log_shares = w @ X / w.sum(), np.log(w)[:, None] - np.log(w.sum())
        for _ in range(4):
            Z = (X - mean) / scale
            tilted = np.exp(log_shares - Z - log_sum_exp(log_shares - Z, axis=0))
            shift = (tilted * Z).sum(axis=0)
            step = (1 + shift) / (1 + (tilted * (Z - shift) ** 2).sum(axis=0))
            scale = np.maximum(scale / np.clip(1 + step, 0.25, 4), self.floor)
        return mean - scale * log_sum_exp(log_shares - (X - mean) / scale, axis=0), scale

    def sample(self, params, labels, rng):
        return rng.gumbel(params["modes"][labels], params["scales"][labels])

    def moments(self, params):
        scales = params["scales"]
        return params["modes"] + np.euler_gamma * scales, (np.pi * scales[:, None]) ** 2 / 6 * np.eye(scales.shape[1])

    def marginal(self, params, columns):
        return Gumbel(), {name: value[:, columns] for name, value in params.items()}

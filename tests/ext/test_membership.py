import numpy as np
import pytest
from scipy import special

from mixframe._ext import kernels


@pytest.mark.parametrize(("n", "K", "p"), [(0, 2, 1), (1, 1, 0), (193, 3, 11), (500, 9, 2)])
def test_the_gated_e_step_is_numpys(n, K, p):
    rng = np.random.default_rng(0)
    densities, terms, logits = 5 * rng.normal(size=(n, K)), rng.normal(size=(n, p)), rng.normal(size=(K, 1 + p))
    owners, w, Z = np.arange(K) // 2 * 1.0, rng.random(n), np.c_[np.ones(n), terms]
    labels = np.where(rng.random(n) < 0.5, -1, rng.choice(owners, n))
    prior = special.softmax(Z @ logits.T, axis=1) if n else densities
    joint = prior * np.exp(densities) * ((labels[:, None] < 0) | (labels[:, None] == owners))
    R, table, scores = joint / joint.sum(axis=1, keepdims=True), densities.copy(), np.empty(n)

    sums = kernels.share_out_units(table, terms, logits, labels, owners, w, scores, True)

    assert scores == pytest.approx(np.log(joint.sum(axis=1)))
    assert table == pytest.approx(R * w[:, None])
    cross = np.einsum("n,nk,nl,ni,nj,kl->klij", w, prior, prior, Z, Z, np.tri(K, k=-1))
    assert sums == pytest.approx(np.r_[w @ scores, w @ R, ((R - prior).T * w @ Z).ravel(), np.tril(cross).ravel()])
    with pytest.raises(ValueError, match="coefficients of shape"):
        kernels.share_out_units(table, terms, np.zeros((K, p + 2)), None, None, None, scores, False)

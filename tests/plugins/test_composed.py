"""mclust's 14 forms of covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import mixframe as mf
from mixframe import api
from mixframe.testing import check_family
from support import blobs, logpdf

X, SPECIES = load_iris(return_X_y=True)
# From R's mclust 6.0.0 on iris. With three components: nMclustParams, and the log-likelihood that `me` reaches from the
# species at a tolerance of 1e-13. With two: mclustBIC, with its sign changed.
MCLUST = {
    "EII": (15, -401.8022, 1123.412),
    "VII": (17, -384.3141, 1012.235),
    "EEI": (18, -361.4255, 1042.968),
    "VEI": (20, -339.4687, 956.282),
    "EVI": (24, -340.0856, 1007.308),
    "VVI": (26, -306.8605, 857.551),
    "EEE": (24, -256.3540, 688.097),
    "VEE": (26, -237.5602, 656.327),
    "EVE": (30, -234.1402, 657.226),
    "VVE": (32, -215.2409, 605.184),
    "EEV": (36, -214.8504, 644.600),
    "VEV": (38, -186.0733, 561.728),
    "EVV": (42, -205.5359, 658.331),
    "VVV": (44, -180.1855, 574.018),
}
each_code = pytest.mark.parametrize("code", MCLUST)


@each_code
def test_the_fits_of_iris_are_mclusts(code):
    (parameters, likelihood, bic), rows = MCLUST[code], api.Rows(X)
    family, slack = mf.Gaussian(code, prior=0, rounding=False), 1.2 * (code == "VVE")  # where mclust stops short
    block = api.block_from_shares(family.prepare(rows.columns), X, np.eye(3)[SPECIES], None)
    model = api.run_em(mf.Model((block,), np.ones(3) / 3), rows, 2000, 1e-12)[1]
    assert model.n_parameters == parameters
    assert -1e-3 < logpdf(X, model.weights, *model.component_moments()).sum() - likelihood < 1e-3 + slack
    assert -2e-3 < bic - mf.Mixture(family, 2, random_state=0).fit(X).bic(X) < 2e-3 + slack


@each_code
def test_components_share_what_the_letters_say(code):
    S = mf.Mixture(mf.Gaussian(code), 3, random_state=0).fit(X).covariances_
    volumes = np.linalg.det(S) ** (1 / 4)
    shapes = np.linalg.eigvalsh(S) / volumes[:, None]
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(shapes, shapes[0]) == (code[1] != "V")
    assert np.allclose(shapes, 1) == (code[1] == "I")
    assert np.allclose(S @ S[0], S[0] @ S) == (code[2] != "V")
    assert np.allclose(S, S * np.eye(4)) == (code[2] == "I")


@pytest.mark.parametrize("family", [mf.Gaussian("EVI"), mf.Gaussian("VVE", prior=3), mf.StudentT("EEV")], ids=str)
def test_every_route_agrees_with_the_plain_one(family):
    check_family(family)


@pytest.mark.parametrize("code", ["VEI", "VEE", "EVE", "EEV"])
def test_momentum_never_scores_a_model_outside_the_form(code):
    rows = blobs(600, 4, gap=1.0)
    fit = mf.Mixture(mf.Gaussian(code, prior=0, rounding=False), 5, tol=1e-9, random_state=0).fit(rows)
    assert fit.n_iter_ > 20
    assert np.diff(fit.history_).min() > -1e-10
    assert_allclose(fit.history_[-1], fit.score(rows), atol=1e-7)

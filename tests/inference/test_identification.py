import functools
from dataclasses import replace

import numpy as np
import pytest

import mixframe as mf
from mixframe.inference.identification import why_unidentified


def classes(levels, K):
    rng = np.random.default_rng(0)
    return mf.Model((mf.Categorical.block([rng.dirichlet(np.ones(n), K) for n in levels]),), np.full(K, 1 / K))


def has_full_rank(levels, K):
    """By the Jacobian of the whole table, with the weights folded into unnormalised probabilities."""
    rng, columns = np.random.default_rng(1), []
    for _ in range(K):
        own = [rng.normal(size=n) for n in levels]
        columns += [
            functools.reduce(np.kron, [*own[:j], e, *own[j + 1 :]]) for j, n in enumerate(levels) for e in np.eye(n)
        ]
    return np.linalg.matrix_rank(columns) == K * (sum(levels) - len(levels) + 1)


@pytest.mark.parametrize(
    "levels",
    [(5,), (2, 2), (6, 7), (2, 2, 2), (3, 3, 3), (2, 2, 9), (3, 4, 4), (3, 5, 5), (2,) * 4, (2,) * 5, (2,) * 6],
)
def test_the_verdict_is_that_of_the_whole_jacobian(levels):
    for K in range(2, 11):
        assert (why_unidentified(classes(levels, K)) is None) == has_full_rank(levels, K), K


def test_the_message_has_the_figures():
    assert "not identified: it has 5 free parameters" in why_unidentified(classes((2, 2), 2))
    assert "only 3 degrees" in why_unidentified(classes((2, 2), 2))
    assert "14 free parameters" in (message := why_unidentified(classes((2,) * 4, 3)))
    assert "at most 13" in message
    assert "identified" in why_unidentified(classes((900, 900), 40))


def test_held_parameters_are_not_free():
    model = classes((2, 2), 2)
    assert "4 free" in why_unidentified(replace(model, held=np.ones(2, bool)))
    block = replace(model.blocks[0], held={"probabilities": np.array([True, False])})
    assert why_unidentified(replace(model, blocks=(block,))) is None


def test_covariates_can_help_two_items_but_not_one():
    assert why_unidentified(classes((2, 2), 2), 1) is None
    assert "identified" in why_unidentified(classes((4,), 2), 3)


@pytest.mark.filterwarnings("ignore::mixframe.inference.identification.IdentificationWarning")
def test_constants_and_copies_are_not_items():
    a, b = np.random.default_rng(0).choice(["no", "yes"], (2, 300))
    model = mf.Mixture(n_components=2, random_state=0).fit({"a": a, "b": b, "copy": a, "same": ["x"] * 300}).model_
    assert "2 items is not identified: it has 5 free" in why_unidentified(model)


def test_other_models_pass():
    assert why_unidentified(classes((2,), 1)) is None
    assert why_unidentified(mf.Model.build("gaussian", [0.5, 0.5], means=[[0], [1]], covariances=[[[1]]] * 2)) is None

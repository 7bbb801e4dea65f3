"""Draws for rows whose inputs and design are given."""

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.design import Design
from mixframe.distributions.membership import Membership
from mixframe.family.conditioning import Conditioning
from mixframe.transforms.typed import TypedMixture


def drawn_rows(model: TypedMixture, membership: Membership, X: Array, design: Design, rng: Rng) -> tuple[Array, Labels]:
    """X with its modelled cells drawn afresh, uncensored, and the class of each row. A unit keeps to its label."""
    shares = membership.shares(model.weights, design.terms)
    if design.labels is not None:
        shares = (shares + 1e-300) * ((design.labels[:, None] < 0) | (design.labels[:, None] == membership.owners))
    cumulative = shares.cumsum(axis=1)
    classes = design.by_row((cumulative < rng.random((len(shares), 1)) * cumulative[:, -1:]).sum(axis=1))
    block = model.blocks[0]
    if respond := Conditioning(block.family).respond:
        return model.transform.inverse(respond(block.params, model.transform.forward(X)[0], classes, rng)), classes
    return model.sample(classes, rng), classes

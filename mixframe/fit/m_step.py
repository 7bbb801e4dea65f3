"""The M-step of a whole model, from what any E-step has gathered."""

from collections.abc import Callable, Sequence

from mixframe.common.types import Array
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.distributions.weights import shared_out, weight_prior
from mixframe.family.contract import Family
from mixframe.family.learning import MStep
from mixframe.model.model import Model


def has_m_step(family: Family, rows: Rows) -> bool:
    """Whether EM can update the family without numerical optimisation. A refit needs all the rows at once."""
    step = MStep(family)
    return family.normalised and (family.is_fixed(rows.d) or step.is_additive or bool(step.refit and rows.is_small))


def m_step(
    model: Model, rows: Rows, counts: Array, statistics: Sequence[Array], shares: Callable[[], Array]
) -> tuple[Block, ...]:
    """The new blocks, from each one's statistics or else from the rows' shares. Those with no M-step stay."""
    blocks = []
    for block, span, own in zip(model.blocks, model.spans, statistics, strict=True):
        step = MStep(block.family)
        if block.family.is_fixed(block.d) or not has_m_step(block.family, rows):
            blocks.append(block)
            continue
        if block.held and step.update_holding:
            params = step.update_holding(block.params, counts[span], own, block.held)
        elif step.is_additive and step.update:
            params = step.update(block.params, counts[span], own)
        elif step.refit:
            params = step.refit(block.params, rows.chunk()[0], shares()[:, span])
        blocks.append(block.with_params(params).checked())
    return tuple(blocks)


def new_weights(model: Model, counts: Array) -> Array:
    return shared_out(weight_prior(model.blocks).estimate(counts), model.weights, model.held)

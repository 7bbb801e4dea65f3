"""What each component gives to the values that have a probability of their own."""

import numpy as np

from mixframe.model import answers
from mixframe.model.encoding import listed
from mixframe.model.mixed_laws import tabulated
from mixframe.model.typed import TypedBlocks
from mixframe.table.types import Array


def level_probabilities(model: TypedBlocks, column: int | str) -> Array:
    """Each component's probability of each of a category's `levels`, or of a number's `atoms`, (K, values)."""
    places, encoding = model.schema.places("column", column), model.encoding
    if len(places) != 1 or not (encoding and (model.schema[places[0]].levels or model.schema[places[0]].atoms)):
        raise ValueError(f"column must be one category, or one number with atoms; got {column!r}.")
    [j] = places
    has_rest = j in encoding.with_atoms
    count = len(model.schema[j].atoms) + 1 if has_rest else len(listed(model.schema[j]))
    wanted = np.arange(model.width) == (encoding.indicator(j) if has_rest else j)
    tables = []
    for block in model.blocks:
        laws, order = answers.alone(block, wanted)
        table, rows = tabulated(laws, block.count, count)
        tables.append(table[rows[order], int(has_rest) :])
    return np.concatenate(tables)

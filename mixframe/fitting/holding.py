"""Parameters that the user holds fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.contracts.problem import Hold, Part
from mixframe.data.arguments import check_count
from mixframe.data.types import Array, Labels
from mixframe.model.model import Model


class Given(NamedTuple):
    """The components that a setting names (all, if None) and their values, stacked."""

    components: Labels | None
    values: Array


def given(name: str, setting: Any, count: int) -> Given:
    """One entry of `fixed`: a whole array, or a dict of values by component."""
    keys = list(setting) if isinstance(setting, Mapping) else None
    components = np.array([check_count(f"A component in fixed[{name!r}]", k, 0, count - 1) for k in keys or ()])
    try:
        return Given(components if keys else None, np.array(list(setting.values()) if keys else setting, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"fixed[{name!r}] must be an array, or a dict of values by component: {error}") from None


def as_holds(fixed: Any, parts: tuple[Part, ...], d: int) -> dict[str, Hold]:
    """A user's `fixed`, checked, by the names of the family's own parameters."""
    if not isinstance(fixed, Mapping):
        raise ValueError(f'fixed must be a dict such as {{"means": {{0: [0, 0]}}}}; got {fixed!r}.')
    if any(part.most > part.count for part in parts) or (len(parts) > 1 and set(fixed) != {"weights"}):
        raise ValueError("fixed needs a given number of components and, for all but the weights, a single family.")
    family, count, holds = parts[0].family, sum(part.count for part in parts), {}
    kinds = family.parameters(d)
    for setting in fixed:
        components, values = given(setting, fixed[setting], count)
        mask = np.ones(count, dtype=bool) if components is None else np.isin(np.arange(count), components)
        values = values if components is None else values[np.argsort(components)]
        if setting == "weights":
            rest = 1 - values.sum()
            if not (
                values.shape == (mask.sum(),) and values.min() > 0 and (abs(rest) < 1e-9 if mask.all() else rest > 0)
            ):
                raise ValueError(
                    f"fixed weights must be above zero, and sum to one if all {count} are given, or else to less."
                )
            holds[setting] = Hold(mask, values)
            continue
        for name, value in family.from_known(**{setting: values}).items():
            if not (kind := kinds.get(name)) or not kind.size:
                raise ValueError(
                    f"fixed has {setting!r}, which the {family.label} family does not learn: {list(kinds)}."
                )
            shape = kind.shape if kind.shared else (int(mask.sum()), *kind.shape)
            if value.shape != shape or (kind.shared and components is not None):
                raise ValueError(f"fixed[{setting!r}] must make an array of shape {shape}; got {value.shape}.")
            if fault := kind.fault(value):
                raise ValueError(f"fixed[{setting!r}] must be {fault}.")
            holds[name] = Hold(np.array(True) if kind.shared else mask, value)
    return holds


def with_holds(model: Model, holds: Mapping[str, Hold], reorder: bool) -> Model:
    """A start with the held values in place. With `reorder`, each goes to the component that is most like it."""
    if reorder and len(model.blocks) == 1:
        model = _matched(model, holds)
    block, weights = model.blocks[0], model.weights.copy()
    params = {name: value.copy() for name, value in block.params.items()}
    for name, (mask, values) in holds.items():
        (weights if name == "weights" else params[name])[mask] = values
    held = None
    if "weights" in holds:
        held = holds["weights"].mask
        weights[~held] *= (1 - weights[held].sum()) / (weights[~held].sum() or 1)
    block = replace(
        block, params=params, mass=None, held={n: h.mask for n, h in holds.items() if n != "weights"} or None
    )
    return replace(model, blocks=(block, *model.blocks[1:]), weights=weights, held=held)


def _matched(model: Model, holds: Mapping[str, Hold]) -> Model:
    from scipy.optimize import linear_sum_assignment

    (block,), cost = model.blocks, np.zeros((model.n_components,) * 2)
    for name, (mask, values) in holds.items():
        if mask.ndim:
            found = (model.weights if name == "weights" else block.params[name]).reshape(block.count, -1)
            gaps = (values.reshape(len(values), 1, -1) - found) / (
                np.ptp(found, axis=0) + 1e-9 * abs(found).max() + 1e-300
            )
            cost[mask] += np.minimum(abs(gaps), 1e100).mean(axis=2) * (0.1 if name == "weights" else 1)
    order = linear_sum_assignment(cost)[1]
    return replace(model, blocks=(block.take(order),), weights=model.weights[order])

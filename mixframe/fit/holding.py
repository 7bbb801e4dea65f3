"""Parameters that the user holds fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.arguments import check_count
from mixframe.common.checks import as_numbers
from mixframe.common.types import Array, Labels, Mask
from mixframe.family.contract import Family
from mixframe.family.queries import Values
from mixframe.fit.problem import Hold, Part
from mixframe.model.model import Model


class Given(NamedTuple):
    """The components that a setting names (all, if None) and their values, stacked."""

    components: Labels | None
    values: Array


def given(name: str, setting: Any, count: int) -> Given:
    """One entry of `fixed`: a whole array, or a dict of values by component. Components come in rising order."""
    if not isinstance(setting, Mapping):
        return Given(None, as_numbers(f"fixed[{name!r}]", setting).copy())
    if not setting:
        raise ValueError(f"fixed[{name!r}] names no component. Leave it out.")
    components = sorted(check_count(f"A component in fixed[{name!r}]", k, 0, count - 1) for k in setting)
    return Given(np.array(components), as_numbers(f"fixed[{name!r}]", [setting[k] for k in components]))


def as_holds(fixed: Any, parts: tuple[Part, ...], d: int) -> dict[str, Hold]:
    """A user's `fixed`, checked, by the names of the family's own parameters."""
    if not (isinstance(fixed, Mapping) and all(isinstance(setting, str) for setting in fixed)):
        raise ValueError(f'fixed must be a dict such as {{"means": {{0: [0, 0]}}}}; got {fixed!r}.')
    if (fixed and any(part.most > part.count for part in parts)) or (len(parts) > 1 and set(fixed) - {"weights"}):
        raise ValueError("fixed needs a given number of components and, for all but the weights, a single family.")
    count, holds = sum(part.count for part in parts), {}
    for setting in fixed:
        components, values = given(setting, fixed[setting], count)
        mask = np.ones(count, dtype=bool) if components is None else np.isin(np.arange(count), components)
        if setting == "weights":
            holds[setting] = Hold(mask, _checked_weights(values, mask))
        else:
            holds |= _parameter_holds(parts[0].family, d, setting, Hold(mask, values), components is None)
    return holds


def _checked_weights(values: Array, mask: Mask) -> Array:
    rest = 1 - values.sum()
    if not (values.shape == (mask.sum(),) and values.min() > 0 and (abs(rest) < 1e-9 if mask.all() else rest > 0)):
        raise ValueError(
            f"fixed['weights'] must be {mask.sum()} above zero, which sum to one if they are all the weights and "
            f"otherwise to less; got {values}."
        )
    return values


def _parameter_holds(family: Family, d: int, setting: str, hold: Hold, whole: bool) -> dict[str, Hold]:
    """The family's parameters that one setting determines."""
    kinds, holds = {name: kind for name, kind in family.parameters(d).items() if kind.size}, {}
    for name, value in Values(family).from_known(**{setting: hold.values}).items():
        if name not in kinds:
            known = ["weights", *Values(family).known_names(d)]
            raise ValueError(f"fixed has {setting!r}, and this {family.label} family can hold only {known}.")
        kind = kinds[name]
        if kind.shared and not whole:
            raise ValueError(f"The components share their {setting}, so fixed[{setting!r}] must be one array.")
        shape = kind.shape if kind.shared else (int(hold.mask.sum()), *kind.shape)
        if value.shape != shape:
            raise ValueError(f"fixed[{setting!r}] must make an array of shape {shape}; got {value.shape}.")
        if fault := kind.fault(value):
            raise ValueError(f"fixed[{setting!r}] must be {fault}.")
        holds[name] = Hold(np.array(True) if kind.shared else hold.mask, value)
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
    block = replace(block, params=params, mass=None, held={n: h.mask for n, h in holds.items() if n != "weights"})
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

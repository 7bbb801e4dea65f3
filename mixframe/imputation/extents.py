"""Where a column's cells may lie, and where they usually do."""

from dataclasses import replace

import numpy as np

from mixframe.common.types import Array
from mixframe.data.wild import tame_range
from mixframe.schema.schema import OPEN, Schema
from mixframe.transforms.typed import TypedMixture
from mixframe.type_inference.ties import SHARED


def bounded_schema(mixture: TypedMixture) -> Schema:
    """With the bounds of its real columns too. A mixture has those in its warp, where no other model would see them."""
    limits = np.clip(mixture.transform.limits(mixture.base.support()), -OPEN, OPEN)
    columns = []
    for column, (low, high) in zip(mixture.schema, limits.T.tolist(), strict=True):
        is_bounded = column.type == "real" and (low, high) != (-OPEN, OPEN)
        columns.append(replace(column, bounds=(low, high)) if is_bounded else column)
    return replace(mixture.schema, columns=tuple(columns))


def usual_range(cells: Array) -> tuple[float, float]:
    """The ends of the cells that are not wild. Each is a mean of the outermost few, so that it gives no row away."""
    rising = np.sort(cells[~np.isnan(cells)])
    if not len(rising):
        return -np.inf, np.inf
    low, high = tame_range(rising)
    tame = rising[(rising >= low) & (rising <= high)]
    return float(tame[:SHARED].mean()), float(tame[-SHARED:].mean())


def common_ends(cells: Array) -> tuple[float, float]:
    """The lowest and the highest cell where several rows share it, as with months or top scores. Otherwise infinite."""
    seen = cells[~np.isnan(cells)]
    low, high = seen.min(initial=np.inf), seen.max(initial=-np.inf)
    return low if (seen == low).sum() >= SHARED else -np.inf, high if (seen == high).sum() >= SHARED else np.inf


def usual_extent(X: Array) -> Array:
    """Each column's usual range, (2, d)."""
    return np.transpose([usual_range(cells) for cells in X.T])

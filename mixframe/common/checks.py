"""Checks of the shape, names and cells of what users pass, which say what is wrong with it."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from mixframe.common.types import Array, Label, Names

MAX_COLUMNS = 2048
MAX_LEVELS = 65536
EXACT = 2**53  # float64 holds every whole number below this


class NotANumber(ValueError, TypeError):
    """A cell that is not a number. scikit-learn's conventions expect a TypeError for some of these."""


def as_numbers(argument: str, values: Any) -> Array:
    """An argument as a float64 array of any shape."""
    try:
        return np.asarray(values, dtype=float)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from None


def column_label(j: int, names: Names = None) -> str:
    """How messages refer to a column."""
    return f"column {j} ({names[j]!r})" if names else f"column {j}"


def check_matrix(shape: tuple[int, ...]) -> None:
    """Refuse anything but rows by columns."""
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of rows by columns; got shape {shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a table that cannot be fitted."""
    check_matrix(shape)
    if 0 in shape:
        what = "feature" if shape[0] else "sample"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]} columns and the limit is {MAX_COLUMNS}. Reduce them first, as by PCA.")


def check_cells(X: Array, first_row: int, label: Label) -> bool:
    """Refuse a chunk with an infinite cell, and say whether it has a missing one."""
    if np.isfinite(X).all():
        return False
    for i, j in np.argwhere(np.isinf(X))[:1].tolist():
        raise ValueError(
            f"X has an infinite value ({X[i, j]}) at row {first_row + i}, {label(j)}. "
            "Mend the cell, or make it NaN if it was not observed."
        )
    return True


def column_indices(argument: str, keys: Any, d: int, names: Names) -> list[int]:
    """The places of columns that are given by index or name, alone or in a list."""
    indices, keys = [], keys.tolist() if isinstance(keys, np.ndarray) else keys
    for key in keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]:
        if isinstance(key, str) and names and key in names:
            indices.append(names.index(key))
        elif isinstance(key, Integral) and not isinstance(key, bool) and -d <= int(key) < d:
            indices.append(int(key) % d)
        else:
            known = f"an index below {d}" + (f" or one of {list(names)}" if names else ", since they have no names")
            raise ValueError(f"{argument} has the column {key!r}, which must be {known}.")
    if len(set(indices)) < len(indices):
        raise ValueError(f"{argument} names a column twice: {keys!r}.")
    return indices


def match_columns(found: Names, expected: Names, argument: str, spare: Collection[object]) -> list[int] | None:
    """Where each expected column is in a table, if their names say that it has others, or another order."""
    if not found or not expected or found == expected:
        return None
    places, known = {name: j for j, name in enumerate(found)}, {*expected, *spare}
    missing, unknown = [n for n in expected if n not in places], [n for n in found if n not in known]
    if missing or unknown:
        extra = "the model does not know" if argument == "X" else "it also has"
        faults = [f"it lacks {missing}"] * bool(missing) + [f"{extra} {unknown}"] * bool(unknown)
        wanted = "the model's columns" if argument == "X" else list(expected)
        raise ValueError(f"The feature names of {argument} should match {wanted}, but {' and '.join(faults)}.")
    return [places[name] for name in expected]


def are_whole(w: Array | None) -> bool:
    """Whether weights are counts, as no weights are. It makes no large temporary."""
    return w is None or all((part == np.rint(part)).all() for part in np.array_split(w, len(w) // 2**16 + 1))

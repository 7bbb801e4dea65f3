"""Makes a column of a library's own dtype. Narwhals reads them all, but has no names for many of their dtypes."""

import importlib
import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

FRAMES = ("pandas", "polars", "pyarrow")


def native_series(
    library: str, values: NDArray[Any], dtype: str | None, zone: str | None, levels: Sequence[Any], ordered: bool
) -> Any:
    """Dates come as NumPy's, in UTC if they have a zone. `levels` are those of a categorical dtype."""
    module = importlib.import_module(library)
    if library == "pyarrow" or (dtype or "").endswith("[pyarrow]"):
        array = _arrow_array(values, dtype and dtype.removesuffix("[pyarrow]"), levels)
        return array if library == "pyarrow" else module.Series(module.arrays.ArrowExtensionArray(array))
    if library == "pandas":
        if dtype == "category":
            return module.Series(module.Categorical(values, categories=list(levels), ordered=ordered))
        series = module.Series(values, dtype=object if values.dtype == object else None)
        if values.dtype.kind == "M" and zone:
            return series.dt.tz_localize("UTC").dt.tz_convert(zone)
        return series.astype(dtype) if dtype else series.infer_objects()
    series = module.Series(values.tolist() if values.dtype == object else values, strict=False)
    if values.dtype.kind == "M" and zone:
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if digits := re.fullmatch(r"Decimal\D*(\d+)\D*(\d+)\)", dtype or ""):
        return series.cast(module.Decimal(*map(int, digits.groups())))
    if dtype in ("Enum", "Categorical", "String", "Date", "Time"):
        return series.cast(module.Enum(list(levels)) if dtype == "Enum" else getattr(module, dtype))
    return series


def _arrow_array(values: NDArray[Any], dtype: str | None, levels: Sequence[Any]) -> Any:
    pa = importlib.import_module("pyarrow")
    if parts := re.fullmatch(r"dictionary<values=(.+), indices=(\w+), ordered=(\d)>", dtype or ""):
        places = {level: i for i, level in enumerate(levels)}
        indices = pa.array([places[value] for value in values.tolist()], parts[2])
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(levels).cast(_arrow_type(pa, parts[1])), ordered=parts[3] == "1"
        )
    array = pa.array(values)
    return array.cast(_arrow_type(pa, dtype)) if dtype else array


def _arrow_type(pa: Any, dtype: str) -> Any:
    if parts := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", dtype):
        return pa.timestamp(*parts.groups())
    if parts := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", dtype):
        return getattr(pa, parts[1])(int(parts[2]), int(parts[3]))
    return pa.type_for_alias(dtype)

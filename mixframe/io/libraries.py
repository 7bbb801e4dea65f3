"""What each library of data frames must be asked in its own words, since Narwhals has no way or only a slow one."""

import ast
import importlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAMES = ("pandas", "polars", "pyarrow")


def as_arrow(series: Any) -> Any:
    """The chunked array that a series is, or that a pandas series of an `ArrowDtype` wraps; otherwise None."""
    if hasattr(series, "iloc"):
        return series.array.__arrow_array__() if hasattr(series.dtype, "pyarrow_dtype") else None
    if not hasattr(series, "type"):
        return None
    return series if hasattr(series, "chunks") else importlib.import_module("pyarrow").chunked_array([series])


def _without_views(array: Any) -> Any:
    """Arrow cannot take from views of text or bytes, and counts their nulls as empty values."""
    kind = str(array.type)
    return array.cast(f"large_{kind.removesuffix('_view')}") if kind in ("string_view", "binary_view") else array


def _arrow_taken(series: Any, places: Any) -> Any:
    array = as_arrow(series)
    array = _without_views(array).take(places).cast(array.type)
    return type(series)(type(series.array)(array)) if hasattr(series, "iloc") else array


def factorised(library: str, series: Any) -> tuple[NDArray[np.intp], list[Any]]:
    """The place of each cell of text or of a categorical among the labels, or -1; and those labels."""
    if library == "polars":
        labels = series.drop_nulls().unique(maintain_order=True)
        places = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=int)
        return places.to_numpy(), labels.to_list()
    if (array := as_arrow(series)) is not None:
        coded = array if hasattr(array.type, "index_type") else _without_views(array).dictionary_encode()
        coded = coded.combine_chunks()  # which gives all chunks one dictionary
        return coded.indices.cast("int64").fill_null(-1).to_numpy(), coded.dictionary.to_pylist()
    places, labels = series.factorize()
    return places, labels.tolist()


def native_series(
    library: str, values: NDArray[Any], dtype: str | None, zone: str | None, levels: Sequence[Any], ordered: bool
) -> Any:
    """Dates come as NumPy's, in UTC if they have a zone. `levels` are those of a categorical dtype."""
    module = importlib.import_module(library)
    if library == "pyarrow" or (dtype or "").endswith("[pyarrow]"):
        array = _arrow_array(values, dtype and dtype.removesuffix("[pyarrow]"), zone, levels)
        return array if library == "pyarrow" else module.Series(module.arrays.ArrowExtensionArray(array))
    if library == "pandas":
        return _pandas_series(module, values, dtype, zone, levels, ordered)
    series = module.Series(values.tolist() if values.dtype == object else values, strict=False)
    if values.dtype.kind == "M" and zone:
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if digits := re.fullmatch(r"Decimal\D*(\d+)\D*(\d+)\)", dtype or ""):
        return series.cast(module.Decimal(*map(int, digits.groups())))
    if dtype in ("Enum", "Categorical", "String", "Date", "Time"):
        return series.cast(module.Enum(list(levels)) if dtype == "Enum" else getattr(module, dtype))
    return series


def native_frame(library: str, series: dict[Any, Any]) -> Any:
    module = importlib.import_module(library)
    if library == "pandas":
        return module.DataFrame(series, copy=False)
    return module.DataFrame(series) if library == "polars" else module.table(series)


def taken(library: str, series: Any, places: NDArray[np.intp]) -> Any:
    """The cells at some places."""
    if as_arrow(series) is not None:
        return _arrow_taken(series, places)
    if library == "polars":
        return series.gather(places)
    return type(series)(series.array.take(places), dtype=series.dtype, copy=False)


def blanked(library: str | None, series: Any, missing: NDArray[np.bool_]) -> Any:
    """A library's series, or else an array, with its own kind of missing value in some cells."""
    if not missing.any():
        return series
    if as_arrow(series) is not None:
        return _arrow_taken(series, importlib.import_module("pyarrow").array(np.arange(len(missing)), mask=missing))
    if library == "pandas":
        return series.astype("boolean").mask(missing) if series.dtype == bool else series.mask(missing)
    if library == "polars":
        places = importlib.import_module(library).Series(np.arange(len(missing)))
        return series.gather(places.scatter(np.flatnonzero(missing), None))
    out = series.copy() if series.dtype.kind in "fmM" else series.astype(object)
    out[missing] = None
    return out


def _pandas_series(
    pd: Any, values: NDArray[Any], dtype: str | None, zone: str | None, levels: Sequence[Any], ordered: bool
) -> Any:
    if parts := re.fullmatch(r"category(?:\[(.+)\])?", dtype or ""):
        series = pd.Series(pd.Categorical(values, categories=list(levels), ordered=ordered))
        return series.cat.rename_categories(pd.Index(_parsed(pd, levels, parts[1]))) if parts[1] else series
    if dtype and dtype.startswith("interval"):
        return pd.Series(_parsed(pd, values.tolist(), dtype))
    series = pd.Series(values, dtype=object if values.dtype == object else None, copy=False)
    if values.dtype.kind == "M" and zone:
        return series.dt.tz_localize("UTC").dt.tz_convert(zone)
    if parts := re.fullmatch(r"Sparse\[(\S+), (?:np\.\w+\()?(.+?)\)?\]", dtype or ""):
        try:
            fill = ast.literal_eval(parts[2].removesuffix("_"))
        except (ValueError, SyntaxError):  # one of the missing values, which are the default but for integers
            fill = np.nan if parts[2] == "nan" else None
        return series.astype(pd.SparseDtype(parts[1], fill))
    if not dtype:
        return series.infer_objects()
    return series if dtype == values.dtype.name else series.astype(dtype)


def _parsed(pd: Any, levels: Sequence[Any], dtype: str) -> Any:
    """pandas' intervals, periods, dates or durations, from their text."""
    texts, kind = list(map(str, levels)), pd.api.types.pandas_dtype(dtype)
    if not isinstance(kind, pd.IntervalDtype):
        return pd.array(texts, dtype=kind)
    ends = (pd.Series([text[1:-1].split(", ")[i] for text in texts], dtype=object).astype(kind.subtype) for i in (0, 1))
    return pd.arrays.IntervalArray.from_arrays(*ends, closed=kind.closed)


def _arrow_array(values: NDArray[Any], dtype: str | None, zone: str | None, levels: Sequence[Any]) -> Any:
    pa = importlib.import_module("pyarrow")
    if parts := re.fullmatch(r"dictionary<values=(.+), indices=(\w+), ordered=(\d)>", dtype or ""):
        places = {level: i for i, level in enumerate(levels)}
        width = parts[2] if len(levels) <= np.iinfo(parts[2]).max + 1 else "int32"  # a stream's levels may outgrow it
        indices = pa.array([places[value] for value in values.tolist()], width)
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(levels).cast(_arrow_type(pa, parts[1])), ordered=parts[3] == "1"
        )
    array = pa.nulls(len(values)) if dtype == "null" else pa.array(values)
    if dtype and not dtype.startswith("extension"):
        return array.cast(_arrow_type(pa, dtype))
    return array.cast(pa.timestamp(array.type.unit, zone)) if values.dtype.kind == "M" and zone else array


def _arrow_type(pa: Any, dtype: str) -> Any:
    if parts := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", dtype):
        return pa.timestamp(*parts.groups())
    if parts := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", dtype):
        return getattr(pa, parts[1])(int(parts[2]), int(parts[3]))
    if parts := re.fullmatch(r"fixed_size_binary\[(\d+)\]", dtype):
        return pa.binary(int(parts[1]))
    return pa.type_for_alias(dtype)

"""One column of a user's table, from any library, in NumPy's terms and with no value changed."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import EXACT
from mixframe.common.types import Labels, Mask
from mixframe.io.libraries import as_arrow, factorised
from mixframe.io.times import instant
from mixframe.schema.dates import in_ticks, zone_name
from mixframe.schema.scalars import SCALARS, plain_level

MISSING = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # by name, so that pandas need not be imported


@dataclass(frozen=True, eq=False)
class Field:
    """`values` has the cells that are not missing cells: numbers, NumPy's dates or durations, or places among `labels`.

    `objects` has every cell as it was given, if those were Python's objects. `Column` explains the rest.
    """

    values: NDArray[Any]
    missing: Mask
    scalar: str
    labels: Sequence[Any] | None = None
    objects: NDArray[Any] | None = None
    ordered: bool = False
    zone: str | None = None
    dtype: str | None = None
    form: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.missing.shape

    @property
    def is_date(self) -> bool:
        return self.values.dtype.kind in "mM"

    def where(self, rows: Mask) -> "Field":
        return replace(self, values=self.values[rows[~self.missing]], missing=self.missing[rows], objects=None)

    def only(self, rows: Mask) -> "Field":
        """With the other rows' cells missing."""
        return replace(self.where(rows), missing=self.missing | ~rows)

    def take(self, places: Labels) -> "Field":
        """The cells at some places, which may repeat."""
        missing, among_seen = self.missing[places], np.cumsum(~self.missing) - 1
        objects = None if self.objects is None else self.objects[places]
        return replace(self, values=self.values[among_seen[places[~missing]]], missing=missing, objects=objects)

    def labelled(self) -> "Field":
        """The same cells, as places among their distinct values. A date's label is its ISO form."""
        if self.labels is not None:
            return self
        labels, places = np.unique(self.values, return_inverse=True)
        if labels.dtype.kind == "M":
            labels = np.datetime_as_string(labels, "auto")
        elif labels.dtype.kind == "m":
            labels = labels / np.timedelta64(1, "s")
        return replace(self, values=places, labels=labels.tolist())


def spelled(label: Any) -> float | None:
    """The number that a label is or spells. Python would also read 2019_1 as one."""
    try:
        return None if isinstance(label := plain_level(label), str) and "_" in label else float(label)
    except (ValueError, OverflowError):
        return None


def is_code(label: Any) -> bool:
    """Whether it has a leading zero that a number would lose."""
    return isinstance(label, str) and bool(re.match(r"\s*0\d", label))


def as_field(column: Any) -> Field:
    """From a series of any library, an array or a list."""
    if isinstance(column, Field):
        return column
    if hasattr(column, "iloc") and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return replace(as_field(column.to_numpy()), dtype=column.dtype.name)  # in a tenth of Narwhals' time
    if hasattr(column, "iloc") and (zone := getattr(column.dtype, "tz", None)):  # Narwhals knows only some libraries'
        return replace(as_field(column.dt.tz_convert(None).to_numpy()), zone=zone_name(zone), dtype=str(column.dtype))
    if hasattr(column, "to_numpy") and (series := _as_series(column)) is not None:
        return _from_series(series)
    if isinstance(column, np.ma.MaskedArray):
        seen = ~np.ma.getmaskarray(column).ravel()
        return _among(as_field(column.data.ravel()[seen]), seen)
    cells = as_array(column).ravel()
    kind = cells.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
    if kind not in "biufmM":
        return _from_objects(cells.astype(object))
    missing = cells != cells
    scalar = cells.dtype.name if cells.dtype.name in SCALARS else in_ticks(cells.dtype.name, "ns")
    field = Field(cells[~missing], missing, "float64" if kind == "f" and cells.itemsize > 8 else scalar)
    return field.labelled() if is_inexact(cells) else field


def is_inexact(X: NDArray[Any]) -> bool:
    """Whether it has whole numbers that float64 may round."""
    return X.dtype.kind in "iu" and X.itemsize == 8 and X.size > 0 and max(-int(X.min()), int(X.max())) >= EXACT


def as_array(cells: Any) -> NDArray[Any]:
    """`np.asarray`, but that would turn the numbers of a list into text if it has any."""
    array = np.asarray(cells.to_pylist() if hasattr(cells, "to_pylist") else cells)
    return np.array(cells, dtype=object) if array.dtype.kind in "US" and isinstance(cells, list | tuple) else array


def _among(field: Field, seen: Mask) -> Field:
    """A field of the cells that were seen, with missing cells for the others."""
    if seen.all():
        return field
    missing, objects = ~seen, None if field.objects is None else np.full(len(seen), None)
    missing[seen] = field.missing
    if objects is not None:
        objects[seen] = field.objects
    return replace(field, missing=missing, objects=objects)


def _as_series(column: Any) -> Any:
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _from_series(series: Any) -> Field:
    import narwhals as nw

    kind, native, zone = series.dtype, series.to_native(), getattr(series.dtype, "time_zone", None)
    dtype = str(native.type if series.implementation.is_pyarrow() else native.dtype)
    if re.search(r"pandas\.(period|interval)|_interval\b", dtype):
        raise NotReadable(dtype)
    if kind in (nw.Datetime, nw.Duration, nw.Boolean) or (kind.is_numeric() and kind not in (nw.Decimal, nw.Int128)):
        seen = ~np.asarray(series.is_null().to_numpy(), bool) if series.null_count() else np.ones(len(series), bool)
        cells = series if seen.all() else series.drop_nulls()  # with nulls, whole numbers would come as floats
        cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if zone else cells
        return replace(_among(as_field(cells.to_numpy()), seen), zone=zone_name(zone), dtype=dtype)
    if dtype == "object" or kind not in (nw.String, nw.Categorical, nw.Enum):
        return replace(_from_objects(np.fromiter(series.to_list(), object, len(series))), dtype=dtype)
    places, used = factorised(str(series.implementation), native)
    objects = np.fromiter([*used, None], object, len(used) + 1)  # of which a missing cell takes the last
    if kind == nw.String:
        return replace(_from_objects(objects).take(places), dtype=dtype)
    if series.implementation.is_polars():  # whose plain categoricals share one list of levels among all columns
        declared, dtype = getattr(kind, "categories", None), dtype.partition("(")[0]
        ordered = declared is not None
    elif dtype == "category":  # Narwhals gives only the levels that are used
        declared, ordered = native.cat.categories.tolist(), bool(native.cat.ordered)
        if (inner := str(native.cat.categories.dtype)).startswith(("interval", "period", "datetime", "timedelta")):
            dtype = f"category[{inner}]"  # such levels are kept as text, and this says how to read them back
    else:
        declared, ordered = used, as_arrow(native).type.ordered
    field = _from_labels(objects, _are_missing(objects), [x for x in declared or () if x is not None and x == x])
    scalar = "text" if declared is None else "categorical"
    return replace(field.take(places), scalar=scalar, ordered=ordered, dtype=dtype)


def _are_missing(objects: NDArray[Any]) -> Mask:
    unequal = (float, np.floating, np.datetime64, np.timedelta64, Decimal)  # whose missing value differs from itself
    kinds = {kind for kind in set(map(type, objects)) if kind.__name__ in MISSING or issubclass(kind, unequal)}
    missing = np.zeros(len(objects), dtype=bool)
    if kinds:  # only cells of those are looked at in Python
        doubtful = np.fromiter(map(kinds.__contains__, map(type, objects)), bool, len(objects))
        missing[doubtful] = [type(x).__name__ in MISSING or x != x for x in objects[doubtful]]
    return missing


def _from_labels(objects: NDArray[Any], missing: Mask, declared: Sequence[Any] = ()) -> Field:
    seen = objects[~missing].tolist()
    places = {label: i for i, label in enumerate(dict.fromkeys([*declared, *dict.fromkeys(seen)]))}
    return Field(np.fromiter(map(places.__getitem__, seen), np.intp, len(seen)), missing, "text", list(places), objects)


def _from_objects(objects: NDArray[Any]) -> Field:
    missing = _are_missing(objects)
    seen = objects[~missing]
    kinds = set(map(type, seen))

    def are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    def field(values: Any, dtype: Any, scalar: str | None = None, zone: dt.tzinfo | None = None) -> Field:
        array = np.array(values, dtype=dtype)
        return Field(array, missing, scalar or array.dtype.name, objects=objects, zone=zone_name(zone))

    if not kinds:
        return field(seen, float)
    if are(dt.timedelta, np.timedelta64):
        return field([np.timedelta64(getattr(x, "asm8", x)) for x in seen], None)
    if are(bool, np.bool_):
        return field(seen, bool)
    if are(Integral):
        is_exact = seen.min() > -EXACT and seen.max() < EXACT
        return field(seen, np.int64) if is_exact else replace(_from_labels(objects, missing), scalar="int64")
    if are(Real, Decimal, np.bool_):
        return field(seen, float, "decimal" if are(Decimal) else None)
    if are(dt.time):
        return field([dt.datetime.combine(dt.date.min, x, None) - dt.datetime.min for x in seen], "m8[us]", "time")
    if are(dt.date, np.datetime64) and len({getattr(x, "tzinfo", None) is None for x in seen}) == 1:
        scalar = "date" if kinds == {dt.date} else None
        return field(list(map(instant, seen)), None, scalar, getattr(seen[0], "tzinfo", None))
    if any(kind.__hash__ is None for kind in kinds):
        odd = next(x for x in seen if type(x).__hash__ is None)
        raise NotACell(odd, next(i for i, x in enumerate(objects) if x is odd))
    return replace(_from_labels(objects, missing), scalar="bytes" if are(bytes) else "text")


class NotACell(TypeError):
    """A cell, such as a list, that can be neither a number nor a level; and its row."""


class NotReadable(TypeError):
    """The dtype of a column of Arrow's periods or intervals, whose cells come as the bare numbers that store them."""

"""Read a Parquet file's typed columns. They go to the library as they are: no rule for text applies to them."""

import datetime as dt
import importlib.util
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixframe.cli import files
from mixframe.cli.cells import Cells
from mixframe.cli.numbers import Stray
from mixframe.cli.options import Dialect
from mixframe.common.types import Array, Labels, Mask
from mixframe.io.fields import Field, as_field, is_inexact, spelled
from mixframe.io.reading import field_cells
from mixframe.io.writing import column_values
from mixframe.schema.schema import Column

_MONTH = 30  # days, as DuckDB counts them


def extension(field: pa.Field) -> str:
    """The name of an extension type. One that no imported library has registered is only noted beside its storage."""
    noted = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", noted))


def plain(table: pa.Table, index: int) -> pa.ChunkedArray:
    """A column's values, in a type that the library, DuckDB and Arrow's own functions all take."""
    column, field = table[index], table.field(index)
    if extension(field) in ("pandas.period", "pandas.interval"):  # whose text is their level in Python too
        levels = in_pandas(table.select([index])).astype("category")
        return pa.chunked_array([pa.array(levels.cat.rename_categories(str))])
    if extension(field) == "arrow.uuid":
        return pa.chunked_array([[cell and str(cell) for cell in column.to_pylist()]], pa.string())
    if pa.types.is_interval(field.type):
        spans = [x and dt.timedelta(_MONTH * x[0] + x[1], microseconds=x[2] // 1000) for x in column.to_pylist()]
        return pa.chunked_array([spans], pa.duration("us"))
    kind = getattr(field.type, "storage_type", field.type)
    wider = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}
    return column.cast(wider.get(kind, kind))


def in_pandas(own: pa.Table) -> Any:
    """The series of a table's one column, which pandas may take for its index."""
    [name] = own.column_names
    if not importlib.util.find_spec("pandas"):
        raise ValueError(f"column {name!r} holds pandas' periods or intervals; install pandas, or --exclude it")
    frame = own.to_pandas()
    return frame.iloc[:, 0] if frame.shape[1] else frame.index.to_series()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_nested(field: pa.Field) -> bool:
    return pa.types.is_nested(getattr(field.type, "storage_type", field.type)) and extension(field) != "pandas.interval"


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def to_database(table: pa.Table, database: duckdb.DuckDBPyConnection) -> None:
    """Make the table `cells`, from which text and JSON are written."""
    columns = {f"column{index + 1}": plain(table, index) for index in range(table.num_columns)}
    database.execute("set TimeZone = 'UTC'; drop table if exists cells")  # and not the machine's
    database.from_arrow(pa.table(columns)).create("cells")


def as_text(table: pa.Table, index: int) -> files.Loaded:
    """One column as a text file's, for the options that say how its dates or numbers are spelled."""
    to_database(pa.table({"text": plain(table, index).cast(pa.large_string())}), database := files.connect())
    return files.Loaded(database, [table.field(index).name])


@dataclass(frozen=True, eq=False, kw_only=True)
class Typed(Cells):
    """The cells of `array`. `values` has them as floats if floats hold them, and is otherwise empty."""

    array: pa.ChunkedArray

    @classmethod
    def read(cls, table: pa.Table, index: int, dialect: Dialect) -> "Typed":
        array, name = plain(table, index), table.field(index).name
        if pa.types.is_decimal(array.type):  # by way of text, since Arrow's own cast misses the nearest float
            array = array.cast(pa.large_string()).cast(pa.float64())
        if dialect.missing:
            array = _blanked(array, dialect)
        if array.type == pa.date32() or (pa.types.is_timestamp(array.type) and array.type.unit == "us"):
            try:
                pc.min_max(array).as_py()
            except OverflowError:
                raise ValueError(f"column {name!r} has a date beyond the years 1 to 9999, such as infinity") from None
        is_huge = pa.types.is_integer(array.type) and is_inexact(array.drop_null().to_numpy())
        if is_huge or not is_number(array.type):
            return cls(np.empty(0), array=array)
        values = array.to_numpy().astype(np.float32 if array.type == pa.float32() else float, copy=False)
        for row in np.flatnonzero(np.isinf(values)).tolist():
            raise Stray(row + 1, name, str(values[row]), "a finite number", "correct it, or declare it with --missing")
        return cls(values, array=array)

    @property
    def are_floats(self) -> bool:
        return len(self.values) > 0

    @property
    def rows(self) -> Any:
        return self.values if self.are_floats else self.array

    @property
    def missing(self) -> Mask:
        return np.isnan(self.values) if self.are_floats else self._field.missing

    def for_library(self, rows: Mask | Labels | slice) -> Any:
        return self.values[rows] if self.are_floats else self._field.take(np.arange(len(self.array))[rows])

    def for_model(self, column: Column, name: str) -> Array:
        if self.are_floats:
            return super().for_model(column, name)
        return field_cells(column, self._field, f"column {name!r}")

    def untyped(self) -> Cells:
        if self.are_floats:
            return self
        return Cells.of(self.array.to_pylist(), np.arange(len(self.array)))

    def new(self, column: Column, cells: Array) -> Cells:
        if not (column.scalar == "text" and is_text(self.array.type)):
            return super().new(column, cells)
        distinct, places = np.unique(cells, return_inverse=True)  # The library read this text, so it spells it too.
        return Cells.of([*column_values(column, distinct[~np.isnan(distinct)]).tolist(), None], places)

    @cached_property
    def _field(self) -> Field:
        if not (pa.types.is_date(self.array.type) or pa.types.is_time(self.array.type)):
            return replace(as_field(self.array), dtype=None)  # which names a type of Arrow's, and draws come in a dict
        distinct = self.array.unique()  # since the library makes a Python object of each
        return as_field(distinct.to_pylist()).take(pc.index_in(self.array, distinct).to_numpy())


def _blanked(array: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    """Without the cells that --missing names."""
    if is_number(array.type):  # in the column's own precision, so that -999.9 matches a float32
        kind = array.type if pa.types.is_floating(array.type) else pa.float64()
        codes = [code for text in dialect.missing if (code := spelled(text)) is not None]
        are_named = pc.is_in(array.cast(kind, safe=False), pa.array(codes, kind))
    elif pa.types.is_date(array.type) or pa.types.is_timestamp(array.type) or _has_text(array.type):
        words = [text.lower() for text in dialect.missing]
        texts = pc.utf8_lower(array.cast(pa.large_string()))
        if pa.types.is_timestamp(array.type):  # Arrow writes every decimal place
            texts = pc.replace_substring_regex(texts, r"\.0+$", "")
        are_named = pc.is_in(texts, pa.array(words))
        if pa.types.is_dictionary(array.type):  # nor do they stay as levels
            levels = array.combine_chunks().dictionary
            levels = levels.filter([level.lower() not in words for level in levels.to_pylist()])
            places = pc.index_in(array.cast(levels.type), levels).combine_chunks()
            return pa.chunked_array([pa.DictionaryArray.from_arrays(places, levels, ordered=array.type.ordered)])
    else:
        return array
    return pc.if_else(are_named, None, array)


def _has_text(kind: pa.DataType) -> bool:
    return is_text(kind.value_type if pa.types.is_dictionary(kind) else kind)

"""Write Parquet. Columns that came from Parquet keep their types, and those that are not filled are never touched."""

import datetime as dt
import importlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mixframe.cli import files
from mixframe.cli.cells import Cells, type_of
from mixframe.cli.options import Destination
from mixframe.cli.parquet import Typed, extension, in_pandas, is_number, is_text, plain
from mixframe.cli.table import Table
from mixframe.common.types import Labels
from mixframe.schema.scalars import level_bytes

_NUMBERS = {"BIGINT": pa.int64(), "UBIGINT": pa.uint64(), "FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_TYPE_NOTES = (b"ARROW:extension:", b"_PL_")  # Any other metadata of a column may tell of the table's rows.


class ParquetSheet:
    """What `Sheet` is for the other formats."""

    def __init__(self, destination: Destination, table: Table | None = None, like: Table | None = None) -> None:
        self._destination, self._table, self._like = destination, table, like
        self._source = source.file.arrow if (source := table or like) else None
        self._columns: list[pa.ChunkedArray] = []
        self._fields: list[pa.Field] = []
        self._kept: Labels | None = None
        if table:
            cells = table.file.database.table("cells").to_arrow_table() if self._source is None else self._source
            self._columns = cells.columns
            names = table.names if self._source is None else table.file.header
            self._fields = [field.with_name(name) for field, name in zip(cells.schema, names, strict=True)]

    def add(self, name: str, cells: Cells) -> None:
        column = _as_array(cells)
        field = pa.field(name, column.type)
        if self._like and self._source is not None:
            own = self._source.select([self._like.names.index(name)])
            field, column = _stored(_held(column, cells, plain(own, 0)), own, cells.levels)
            notes = {key: note for key, note in (field.metadata or {}).items() if key.startswith(_TYPE_NOTES)}
            field = field.with_metadata(notes)
        self._fields.append(field)
        self._columns.append(column)

    def set_values(self, columns: Mapping[str, Cells]) -> None:
        """Columns that were read from text get the values that they were read as."""
        for name, cells in columns.items():
            if not isinstance(cells, Typed):
                index, column = self._index(name), _as_array(cells)
                self._fields[index], self._columns[index] = pa.field(name, column.type), column

    def fill(self, name: str, cells: Cells) -> None:
        index = self._index(name)
        notes = None if self._source is None else self._source.schema.metadata
        own = pa.table([self._columns[index]], schema=pa.schema([self._fields[index]], notes))
        old = plain(own, 0)
        new = _held(_as_array(cells), cells, old)
        if pa.types.is_interval(own[0].type):  # whose months `plain` has turned into days
            self._columns[index] = pc.coalesce(_stored(new, own)[1], own[0])
        else:
            self._fields[index], self._columns[index] = _stored(pc.coalesce(new, old.cast(new.type, safe=False)), own)

    def keep(self, rows: Labels, length: int) -> None:
        self._kept = rows

    def write(self) -> None:
        for name in (name for name, times in Counter(field.name for field in self._fields).items() if times > 1):
            raise ValueError(f"several columns are named {name!r}; rename them, or write CSV or TSV")
        table = pa.table(self._columns, schema=pa.schema(self._fields, self._notes()))
        if self._kept is not None:  # by slices, since Arrow cannot `take` from every type
            table = pa.concat_tables([table[:0], *(table[row : row + 1] for row in self._kept.tolist())])
            table = table.combine_chunks()
        with TemporaryDirectory() as folder:
            draft = Path(folder, "table")
            if any(map(pa.types.is_interval, table.schema.types)):  # which only DuckDB writes
                with files.connect() as database:
                    database.from_arrow(table).write_parquet(str(draft))
            else:
                pq.write_table(table, draft)
            with draft.open("rb") as body, files.opened(self._destination.path) as target:
                copyfileobj(body, target)

    def _index(self, name: str) -> int:
        assert self._table
        return self._table.names.index(name)

    def _notes(self) -> dict[bytes, bytes] | None:
        """The file's metadata, in which pandas keeps its index and its dtypes, as far as it still holds."""
        if self._source is None:
            return None
        notes = dict(self._source.schema.metadata or {})
        if pandas := self._source.schema.pandas_metadata:
            types = {field.name: field.type for field in self._fields}
            same = [field.name for field in self._source.schema if types.get(field.name) == field.type]
            pandas["columns"] = [each for each in pandas["columns"] if each.get("field_name", each["name"]) in same]
            if not self._table:  # A copy has none of the table's `attrs`, nor its numbers of levels.
                pandas.pop("attributes", None)
                for each in (each for each in pandas["columns"] if "num_categories" in (each["metadata"] or ())):
                    column = self._columns[list(types).index(each.get("field_name", each["name"]))].combine_chunks()
                    levels = column.dictionary if pa.types.is_dictionary(column.type) else column.drop_null().unique()
                    each["metadata"]["num_categories"] = len(levels)
            has_same_rows = self._table is not None and self._kept is None
            indexes = pandas["index_columns"]  # each is a column's name, or describes a range
            pandas["index_columns"] = [x for x in indexes if (x in same if isinstance(x, str) else has_same_rows)]
            if types.keys() - set(self._source.column_names):  # The labels may have been numbers or tuples.
                pandas["column_indexes"] = []
            notes[b"pandas"] = json.dumps(pandas).encode()
        return notes if self._table else {key: note for key, note in notes.items() if key == b"pandas"}


def _as_array(cells: Cells) -> pa.ChunkedArray:
    kind = type_of(cells)
    if cells.places is None:
        return pa.chunked_array([pa.array(cells.values, mask=cells.missing).cast(_NUMBERS[kind], safe=False)])
    values = cells.values.tolist()
    if kind == "VARCHAR":
        return _spelled(cells)
    if kind.startswith("TIMESTAMP"):  # which may have bare dates among them
        values = [dt.datetime.combine(x, dt.time()) if type(x) is dt.date else x for x in values]
    return pa.chunked_array([pa.array(values, _NUMBERS.get(kind)).take(cells.places)])


def _spelled(cells: Cells) -> pa.ChunkedArray:
    texts = pa.array([None if value is None else cells.spell(value) for value in cells.values], pa.string())
    return pa.chunked_array([texts.take(cells.places)])


def _held(new: pa.ChunkedArray, cells: Cells, old: pa.ChunkedArray) -> pa.ChunkedArray:
    """New values in the type of the old ones, or else in one that holds both."""
    kind = old.type.value_type if pa.types.is_dictionary(old.type) else old.type
    if is_text(kind):
        return (new if cells.are_floats else _spelled(cells)).cast(kind)
    try:
        if is_text(new.type) and "binary" in str(kind):
            return pa.chunked_array([[text and level_bytes(text) for text in new.to_pylist()]], kind)
        if pa.types.is_decimal(kind):
            return new.cast(pa.float64()).cast(kind)
        # Dates and floats are rounded to the column's precision. Whole numbers are not.
        rounds = pa.types.is_floating(kind) or (pa.types.is_temporal(kind) and pa.types.is_temporal(new.type))
        return new.cast(kind, safe=not rounds)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if old.null_count == len(old) or (pa.types.is_integer(kind) and is_number(new.type)):
            return new
        return new.cast(pa.float64() if is_number(kind) and is_number(new.type) else pa.string())


def _as_dictionary(
    values: pa.ChunkedArray, field: pa.Field, declared: pa.Array, shared: Collection[Any] | None
) -> tuple[pa.Field, pa.ChunkedArray]:
    kept = declared
    if shared is not None:
        known = {level_bytes(level) if "binary" in str(declared.type) else level for level in shared}
        kept = declared.filter(pa.array([level in known for level in declared.to_pylist()], pa.bool_()))
    levels = pa.concat_arrays([kept, values.unique().drop_null()]).unique()
    if not levels.equals(declared):  # Polars lists an Enum's levels in the metadata too.
        index_type = field.type.index_type if len(levels) <= len(declared) else pa.int32()
        field = pa.field(field.name, pa.dictionary(index_type, levels.type, field.type.ordered))
    places = pc.index_in(values, levels).cast(field.type.index_type).combine_chunks()
    return field, pa.chunked_array([pa.DictionaryArray.from_arrays(places, levels, ordered=field.type.ordered)])


def _stored(
    values: pa.ChunkedArray, own: pa.Table, shared: Collection[Any] | None = None
) -> tuple[pa.Field, pa.ChunkedArray]:
    """The inverse of `plain`, for the one column of `own`. Values that its type cannot hold keep their own.

    shared: for a copy, the only levels of the column's dictionary that may be listed.
    """
    field, old = own.field(0).with_nullable(True), plain(own, 0)
    if extension(field) == "pandas.period":
        with suppress(ValueError):
            stored = pa.array(importlib.import_module("pandas").array(values.to_pylist(), in_pandas(own).dtype))
            return field, pa.chunked_array([stored.cast(field.type)])
    elif pa.types.is_dictionary(field.type):
        if values.type == field.type.value_type:
            return _as_dictionary(values, field, old.combine_chunks().dictionary, shared)
    elif extension(field) in ("arrow.uuid", "arrow.json", "pandas.interval"):  # which not every text is a value of
        places = pc.index_in(values, old.cast(values.type).combine_chunks(), skip_nulls=True)
        if places.null_count == values.null_count:
            return field, own[0].take(places)
    elif values.type == old.type and pa.types.is_interval(field.type):
        spans = [x if x is None else (0, x.days, x.seconds * 10**9 + x.microseconds * 1000) for x in values.to_pylist()]
        return field, pa.chunked_array([spans], field.type)
    elif values.type == old.type:
        return field, values.cast(field.type)
    return pa.field(field.name, values.type), values

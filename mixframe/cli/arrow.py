"""The types that pandas, Polars and Arrow note beside a Parquet file's own: durations, time zones and categoricals.

DuckDB ignores those notes. PyArrow, which is optional, reads and writes them.
"""

import importlib
import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import duckdb

from mixframe.cli.messages import say

_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


def is_installed() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def apply_notes(database: duckdb.DuckDBPyConnection, path: Path) -> dict[int, str]:
    """Make intervals of the durations in the table `cells`, and return the time zones by column."""
    table = database.table("cells")
    if not {"BIGINT", "TIMESTAMP WITH TIME ZONE"} & set(map(str, table.types)):
        return {}
    if not is_installed():
        if database.execute("from parquet_kv_metadata(?) where key = 'ARROW:schema'", [str(path)]).fetchall():
            say("Without PyArrow, any durations are read as whole numbers and time zones as UTC: pip install pyarrow")
        return {}
    pa, kinds = importlib.import_module("pyarrow"), _parquet().read_schema(path).types
    for name, own, kind in zip(table.columns, table.types, kinds, strict=True):
        if pa.types.is_duration(kind) and own == "BIGINT":
            column = '"' + name.replace('"', '""') + '"'
            interval = f"to_microseconds({column} {_MICROSECONDS[kind.unit]})"
            database.execute(f"alter table cells alter {column} type interval using {interval}")
    return {index: kind.tz for index, kind in enumerate(kinds) if getattr(kind, "tz", None)}


def restore(draft: Path, source: bytes, rows: Any, changed: Collection[int], zones: Mapping[int, str | None]) -> None:
    """Rewrite a file of DuckDB's with Arrow's types.

    Its first columns are the `rows` (None for the first ones) of the Parquet file `source`, if there is one, and are
    copied from that unless they are `changed`. `zones` has those of new columns, and None for microseconds of duration.
    """
    pa = importlib.import_module("pyarrow")
    table = _parquet().ParquetFile(pa.BufferReader(draft.read_bytes())).read()
    columns, notes = table.columns, None
    for index, zone in zones.items():
        columns[index] = columns[index].cast(pa.timestamp("us", zone) if zone else pa.duration("us"))
    if source:
        original = _parquet().ParquetFile(pa.BufferReader(source)).read()
        for index, old in enumerate((original[: len(table)] if rows is None else original.take(rows)).columns):
            columns[index] = _filled(pa, old, columns[index]) if index in changed else old
        if all(new.type == old for new, old in zip(columns, original.schema.types, strict=False)):
            notes = original.schema.metadata  # where pandas keeps its index
    _parquet().write_table(pa.table(columns, names=table.column_names, metadata=notes), draft)


def _filled(pa: Any, old: Any, new: Any) -> Any:
    """The new column, in the type of the old one if DuckDB has none such."""
    compute = importlib.import_module("pyarrow.compute")
    if pa.types.is_dictionary(old.type):
        levels = old.combine_chunks().dictionary
        places = compute.index_in(new.combine_chunks(), levels) if new.type == levels.type else None
        if places is not None and places.null_count == new.null_count:
            return pa.DictionaryArray.from_arrays(places.cast(old.type.index_type), levels, ordered=old.type.ordered)
    elif pa.types.is_temporal(old.type) and pa.types.is_temporal(new.type):
        return compute.coalesce(old, new.cast(old.type, safe=False))
    elif pa.types.is_large_string(old.type):
        return new.cast(old.type)
    return new


def _parquet() -> Any:
    return importlib.import_module("pyarrow.parquet")

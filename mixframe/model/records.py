"""Dataclasses in a model file. The header has their fields, and each array is a stretch of one for its dtype."""

import math
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from mixframe.common.arguments import check_count
from mixframe.common.types import Array, Labels
from mixframe.model.container import Folder, encode_column
from mixframe.rules.absence import Absence
from mixframe.rules.formula import Formula
from mixframe.rules.lookup import Lookup
from mixframe.rules.rule import Rule
from mixframe.rules.weekdays import Weekdays
from mixframe.schema.schema import Column, Schema

DTYPES = ("float64", "float32", "int64", "uint16", "uint8")
ANNOTATED: dict[Any, str] = {Array: "float64", Labels: "intp"}
RULES = {kind.__name__: kind for kind in (Absence, Formula, Lookup, Weekdays)}


def encode_records(records: Any, schema: Schema, folder: str) -> tuple[Any, dict[str, Any]]:
    """Their part of the header, and their arrays. Any schema among them is this one, or its first columns."""
    stretches: dict[str, list[Any]] = {dtype: [np.empty(0, dtype)] for dtype in DTYPES}
    places = {id(column): j for j, column in enumerate(schema)}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            stretches[value.dtype.name].append(value.ravel())
            return {"dtype": value.dtype.name, "shape": value.shape}
        if isinstance(value, Column):
            return {"column": places[id(value)]} if id(value) in places else encode_column(value)
        if is_dataclass(value):
            own = {f.name: encoded(getattr(value, f.name)) for f in fields(value) if f.type is not Schema}
            return {"rule": type(value).__name__} | own if isinstance(value, Rule) else own
        return list(map(encoded, value)) if isinstance(value, tuple) else value

    return encoded(records), {f"{folder}/{dtype}": np.concatenate(parts) for dtype, parts in stretches.items()}


def decode_records(header: Any, kind: Any, schema: Schema, file: Folder, folder: str) -> Any:
    """As the annotations say, from `kind` down, so that the file has no say in what is built."""
    left = {dtype: file.array(f"{folder}/{dtype}", np.dtype(dtype).type) for dtype in DTYPES}

    def decoded(value: Any, kind: Any) -> Any:
        if get_origin(kind) is UnionType:
            return None if value is None else decoded(value, get_args(kind)[0])
        if get_origin(kind) is tuple:
            return tuple(decoded(each, get_args(kind)[0]) for each in value)
        if kind is Column:
            return schema[value["column"]] if "column" in value else Column(**value)
        if kind in (bool, int, float, str):
            return kind(value)
        if kind is Rule:
            rule = decoded(value, RULES[value["rule"]])
            if not (rule.places and all(0 <= j < len(schema) for j in rule.places)):
                raise ValueError("it has a rule of columns that it lacks")
            return rule
        if isinstance(kind, type) and is_dataclass(kind):
            hints = get_type_hints(kind).items()
            return kind(**{name: schema if each is Schema else decoded(value[name], each) for name, each in hints})
        dtype, shape = value["dtype"], [check_count("a shape", size, 0) for size in value["shape"]]
        array, left[dtype] = np.split(left[dtype], [math.prod(shape)])
        return array.reshape(shape).astype(ANNOTATED.get(kind, dtype), casting="safe", copy=False)

    records = decoded(header, kind)
    if any(map(len, left.values())):
        raise ValueError("its arrays are longer than its header says")
    return records

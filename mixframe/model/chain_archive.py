"""A chain's part of the model file. The header has its records, and each array is a stretch of one for its dtype."""

import math
import os
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from mixframe.chain.chain import Chain
from mixframe.chain.soundness import check_chain
from mixframe.common.arguments import check_count
from mixframe.model.container import Folder, decode_schema, encode_column, encode_schema, write_file
from mixframe.schema.schema import Column, Schema
from mixframe.synthesis.keys import Key

DTYPES = ("float64", "float32", "int64", "uint16", "uint8")


def write(path: str | os.PathLike[str], chain: Chain, schema: Schema, keys: tuple[Key, ...]) -> None:
    stretches: dict[str, list[Any]] = {dtype: [np.empty(0, dtype)] for dtype in DTYPES}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            stretches[value.dtype.name].append(value.ravel())
            return {"dtype": value.dtype.name, "shape": value.shape}
        if isinstance(value, Column):
            return {"column": next(j for j, model in enumerate(chain.models) if model.column is value)}
        if is_dataclass(value):
            return {f.name: encoded(getattr(value, f.name)) for f in fields(value)}
        return list(map(encoded, value)) if isinstance(value, tuple) else value

    header = {"version": 3, "schema": encode_schema(schema), "chain": encoded(chain)}
    header["keys"] = [vars(key) | {"column": encode_column(key.column)} for key in keys]
    arrays = {f"chain/{dtype}": np.concatenate(parts) for dtype, parts in stretches.items()}
    write_file(path, header, arrays, "Fit fewer rows or columns.")


def contents(folder: Folder, header: dict[str, Any]) -> dict[str, Any]:
    """The fields of the model."""
    schema = decode_schema(header["schema"])
    left = {dtype: folder.array(f"chain/{dtype}", np.dtype(dtype).type) for dtype in DTYPES}

    def decoded(value: Any, kind: Any) -> Any:
        """As the field's annotation says, so that the file has no say in what is built."""
        if get_origin(kind) is UnionType:
            return None if value is None else decoded(value, get_args(kind)[0])
        if get_origin(kind) is tuple:
            return tuple(decoded(each, get_args(kind)[0]) for each in value)
        if kind is Column:
            return schema[value["column"]]
        if kind in (bool, int, float):
            return kind(value)
        if isinstance(kind, type) and is_dataclass(kind):
            return kind(**{name: decoded(value[name], each) for name, each in get_type_hints(kind).items()})
        dtype, shape = value["dtype"], [check_count("a shape", size, 0) for size in value["shape"]]
        array, left[dtype] = np.split(left[dtype], [math.prod(shape)])
        return array.reshape(shape)

    chain = decoded(header["chain"], Chain)
    if any(map(len, left.values())):
        raise ValueError("its arrays are longer than its header says")
    check_chain(chain, schema)
    keys = tuple(Key(**key | {"column": Column(**key["column"])}) for key in header["keys"])
    places = [(key.column.name, key.place) for key in keys]
    if len(set(places)) < len(places) or not set(places) <= {each[:2] for each in schema.left_out}:
        raise ValueError("its keys are not among the columns that it leaves out")
    return {"chain": chain, "schema": schema, "keys": keys}

"""A chain's part of the model file."""

import contextlib
import os
from typing import Any

import numpy as np

from mixframe.chain.calendar import Hidden, with_hidden
from mixframe.chain.chain import Chain
from mixframe.chain.soundness import check_chain
from mixframe.io.writing import write_table
from mixframe.model.container import Folder, decode_schema, encode_column, encode_schema, write_file
from mixframe.model.records import decode_records, encode_records
from mixframe.schema.schema import Column, Schema
from mixframe.synthesis.keys import Key, widened


def write(path: str | os.PathLike[str], chain: Chain, schema: Schema, keys: tuple[Key, ...]) -> None:
    records, arrays = encode_records(chain, chain.schema, "chain")
    header = {"version": 3, "schema": encode_schema(schema), "chain": records}
    header["keys"] = [vars(key) | {"column": encode_column(key.column)} for key in keys]
    write_file(path, header, arrays, "Fit fewer rows or columns.")


def _check_writing(schema: Schema, chain: Chain, keys: tuple[Key, ...]) -> None:
    """Only a table's library can tell whether its dtypes are sound, so some rows are written, if it is there."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"), contextlib.suppress(ImportError):
        cells, _ = chain.continued(np.empty((len(chain.schema), 4)), 0, rng)
        wide = widened(schema, cells[: chain.d].T, keys, [key.draw(4, 0, rng, False) for key in keys])
        write_table(*wide, has_missing=True)


def contents(folder: Folder, header: dict[str, Any]) -> dict[str, Any]:
    """The fields of the model."""
    schema = decode_schema(header["schema"])
    hidden = tuple(Hidden(**each) for each in header["chain"]["hidden"])
    chain = decode_records(header["chain"], Chain, with_hidden(schema, hidden), folder, "chain")
    check_chain(chain)
    keys = tuple(Key(**key | {"column": Column(**key["column"])}) for key in header["keys"])
    places = [(key.column.name, key.place) for key in keys]
    if len(set(places)) < len(places) or not set(places) <= {each[:2] for each in schema.left_out}:
        raise ValueError("its keys are not among the columns that it leaves out")
    _check_writing(schema, chain, keys)
    return {"chain": chain, "schema": schema, "keys": keys}

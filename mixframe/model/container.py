"""The model file: a versioned .npz of a JSON header and plain arrays, with no pickle."""

import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from mixframe.common.arguments import check_count
from mixframe.schema.schema import Column, LeftOut, Schema

VERSION = 3
MAX_BYTES = 2**31
Built = TypeVar("Built")


class CannotOpen(ValueError):
    """A sound file that cannot be opened here."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(path).resolve()
    draft = target.with_name(f".mixframe-{secrets.token_hex(6)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any], remedy: str) -> None:
    arrays = arrays | {"header": np.frombuffer(json.dumps({"format": "mixframe"} | header).encode(), np.uint8)}
    if sum(np.asarray(array).nbytes + 256 for array in arrays.values()) > MAX_BYTES:
        raise ValueError(f"The model is larger than a file's limit of {MAX_BYTES >> 20} MiB. {remedy}")
    with replacing(path) as file:
        np.savez(file, **arrays)


def read_file(path: str | os.PathLike[str], build: Callable[["Folder", dict[str, Any]], Built]) -> Built:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
                if unpacked > min(MAX_BYTES, 2**24 + 50 * os.fstat(file.fileno()).st_size):
                    raise CannotOpen(f"it is too large, at {unpacked >> 20} MiB unpacked")
                return build(folder := Folder(archive, {}), _header(folder))
        except CannotOpen as error:
            raise ValueError(f"Cannot open {os.fspath(path)}: {error}") from None
        except Exception as error:  # damage shows as almost any exception, from zipfile, NumPy, json or a family
            reason = f"it lacks or misnames {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fspath(path)} is damaged, or is not a mixframe model: {reason}") from error


class Folder(NamedTuple):
    """The arrays whose names begin with a prefix."""

    archive: zipfile.ZipFile
    stored: dict[str, Any]  # the options' arrays that have been read, each of which may be named many times
    prefix: str = ""

    def within(self, name: object) -> "Folder":
        return self._replace(prefix=f"{self.prefix}{name}/")

    def option(self, name: str) -> Any:
        if name not in self.stored:
            self.stored[name] = self._replace(prefix="").array(name)
        return self.stored[name]

    def has(self, name: str) -> bool:
        return f"{self.prefix}{name}.npy" in self.archive.NameToInfo

    def optional(self, name: str, dtype: type = np.float64) -> Any:
        return self.array(name, dtype) if self.has(name) else None

    def array(self, name: str, dtype: type = np.float64) -> Any:
        if not self.has(name):
            raise ValueError(f"it lacks the array {self.prefix + name!r}")
        info, npy = self.archive.getinfo(f"{self.prefix}{name}.npy"), np.lib.format
        with self.archive.open(info) as member:
            npy.read_magic(member)
            shape, is_fortran, own = npy.read_array_header_1_0(member)
            # NumPy's own reader would allocate whatever the shape claims.
            if (
                not np.can_cast(own, dtype, "equiv")
                or math.prod(shape) * own.itemsize != info.file_size - member.tell()
            ):
                raise ValueError(f"its array {self.prefix + name!r} has the wrong type or length")
            cells = np.frombuffer(member.read(), own)
        return cells.reshape(shape, order="F" if is_fortran else "C").astype(dtype)


def _header(folder: Folder) -> Any:
    header = json.loads(folder.array("header", np.uint8).tobytes())
    if header["format"] != "mixframe":
        raise ValueError(f"its format is {header['format']!r}")
    if check_count("version", header["version"]) > VERSION:
        raise CannotOpen(f"its format version {header['version']} is newer than {VERSION}. Upgrade mixframe.")
    return header


def encode_column(column: Column) -> dict[str, Any]:
    """Its type, and the fields that are not at their defaults."""
    given = {f.name: getattr(column, f.name) for f in fields(column) if getattr(column, f.name) != f.default}
    return {"type": column.type} | given


def encode_schema(schema: Schema) -> dict[str, Any]:
    columns = list(map(encode_column, schema))
    left_out = [each._asdict() for each in schema.left_out]
    return {"columns": columns, "is_encoded": schema.is_encoded, "library": schema.library, "left_out": left_out}


def decode_schema(value: dict[str, Any]) -> Schema:
    columns = tuple(Column(**column) for column in value["columns"])
    is_encoded = value.get("is_encoded", False)
    for column in () if is_encoded else columns:
        if (column.type == "date") != bool(column.unit):
            raise ValueError(f"a date, and nothing else, must have a unit; got {column!r}")
    left_out = tuple(
        LeftOut(each["name"], check_count("place", each["place"], 0), str(each["reason"]))
        for each in value.get("left_out", ())
    )
    return Schema(columns, is_encoded is True, value.get("library"), left_out)

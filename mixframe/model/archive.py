"""The model file: a versioned .npz of a JSON header and float64 arrays, with no pickle."""

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from mixframe.contracts import registry
from mixframe.contracts.family import Family
from mixframe.data.arguments import check_count
from mixframe.data.table import MAX_COLUMNS
from mixframe.data.types import Array, Names
from mixframe.model.block import Block, Frame, Mass

VERSION = 1
MAX_BYTES = 2**31
Built = TypeVar("Built")


class _Refusal(ValueError):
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


def write(path: str | os.PathLike[str], blocks: Sequence[Block], weights: Array, columns: Names) -> None:
    entries = [{"family": _encode(block.family), "count": block.count} for block in blocks]
    header = {"format": "mixframe", "version": VERSION, "d": blocks[0].d, "columns": columns, "blocks": entries}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "weights": weights}
    arrays |= {f"{i}.{name}": value for i, block in enumerate(blocks) for name, value in block.params.items()}
    for i, block in enumerate(blocks):
        if not block.family.normalised:
            arrays[f"{i}:mass"] = [block.log_mass, block.mass.error if block.mass else np.full(block.count, np.nan)]
        if block.frame:
            arrays |= {f"{i}:{name}": values for name, values in block.frame._asdict().items()}
    if sum(np.asarray(array).nbytes + 256 for array in arrays.values()) > MAX_BYTES:
        raise ValueError(f"The model is larger than a file's limit of {MAX_BYTES >> 20} MiB. Use fewer components.")
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], build: Callable[[tuple[Block, ...], Array, Names], Built]) -> Built:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
                if unpacked > min(MAX_BYTES, 2**24 + 50 * os.fstat(file.fileno()).st_size):
                    raise _Refusal(f"it is too large, at {unpacked >> 20} MiB unpacked")
                return build(*_contents(archive))
        except _Refusal as error:
            raise ValueError(f"Cannot open {os.fspath(path)}: {error}") from None
        except Exception as error:  # damage shows as almost any exception, from zipfile, NumPy, json or a family
            raise ValueError(f"{os.fspath(path)} is damaged, or is not a mixframe model: {error}") from error


def _contents(archive: zipfile.ZipFile) -> tuple[tuple[Block, ...], Array, Names]:
    def array(name: str, dtype: type = np.float64) -> Any:
        with archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False).astype(dtype, casting="equiv")

    header = json.loads(array("header", np.uint8).tobytes())
    if header["format"] != "mixframe":
        raise ValueError(f"its format is {header['format']!r}")
    if check_count("version", header["version"]) > VERSION:
        raise _Refusal(f"its format version {header['version']} is newer than {VERSION}. Upgrade mixframe.")
    d, blocks = check_count("d", header["d"], 1, MAX_COLUMNS), []
    for i, entry in enumerate(header["blocks"]):
        family = _decode(entry["family"])
        params = {name: array(f"{i}.{name}") for name in family.parameters(d)}
        mass = None if family.normalised else Mass(*array(f"{i}:mass"))
        framed = f"{i}:centres.npy" in archive.namelist()
        frame = Frame(*(array(f"{i}:{name}") for name in Frame._fields)) if framed else None
        blocks.append(Block(family, params, check_count("count", entry["count"]), d, mass, frame).checked())
    return tuple(blocks), array("weights"), header["columns"]


def _encode(value: Any) -> Any:
    """A family, or one of its options, as JSON."""
    if isinstance(value, Family):
        cls = registry.registered(Family.kind).get(value.label)
        if cls is None or (cls.__module__, cls.__qualname__) != (type(value).__module__, type(value).__qualname__):
            raise ValueError(f"To save {type(value).__name__}, give it a `name` and pass it to mixframe.register.")
        return {"name": value.name, "options": {key: _encode(option) for key, option in value.options().items()}}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    raise ValueError(f"The option {value!r} cannot be saved: options are numbers, text, families and tuples of those.")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    try:
        cls = registry.lookup(Family.kind, value["name"])
    except ValueError as error:
        raise _Refusal(f"install or register the plugin that it uses. {error}") from None
    return cls(**{key: _decode(option) for key, option in value["options"].items()})

"""The model file: a versioned .npz of a JSON header and float64 arrays, with no pickle."""

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import numpy as np

from mixframe.contracts import registry
from mixframe.contracts.family import Family
from mixframe.data.arguments import check_count
from mixframe.data.table import MAX_COLUMNS
from mixframe.model.block import Block, Frame, Mass
from mixframe.model.warp import Warp

if TYPE_CHECKING:
    from mixframe.model.model import Model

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


def write(path: str | os.PathLike[str], model: "Model") -> None:
    entries = [{"family": _encode(b.family), "count": b.count, "d": b.d, "kept": b.kept} for b in model.blocks]
    header = {"format": "mixframe", "version": VERSION, "columns": model.columns, "blocks": entries}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "weights": model.weights}
    arrays |= {"held": model.held, "calibration": model.calibration}
    for i, block in enumerate(model.blocks):
        arrays |= {f"{i}.{name}": value for name, value in block.params.items()}
        arrays |= {f"{i}:held.{name}": mask for name, mask in (block.held or {}).items()}
        arrays |= {f"{i}:{name}": values for name, values in (block.frame._asdict() if block.frame else {}).items()}
        arrays[f"{i}:warp"] = block.warp
        if not block.family.normalised:
            arrays[f"{i}:mass"] = [block.log_mass, block.mass.error if block.mass else np.full(block.count, np.nan)]
    arrays = {name: array for name, array in arrays.items() if array is not None}
    if sum(np.asarray(array).nbytes + 256 for array in arrays.values()) > MAX_BYTES:
        raise ValueError(f"The model is larger than a file's limit of {MAX_BYTES >> 20} MiB. Use fewer components.")
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], build: Callable[..., Built]) -> Built:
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


def _contents(archive: zipfile.ZipFile) -> tuple[Any, ...]:
    """The fields of the model."""
    members = set(archive.namelist())

    def optional(name: str, dtype: type = np.float64) -> Any:
        return array(name, dtype) if f"{name}.npy" in members else None

    def array(name: str, dtype: type = np.float64) -> Any:
        with archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False).astype(dtype, casting="equiv")

    header = json.loads(array("header", np.uint8).tobytes())
    if header["format"] != "mixframe":
        raise ValueError(f"its format is {header['format']!r}")
    if check_count("version", header["version"]) > VERSION:
        raise _Refusal(f"its format version {header['version']} is newer than {VERSION}. Upgrade mixframe.")
    blocks = []
    for i, entry in enumerate(header["blocks"]):
        family, d = _decode(entry["family"]), check_count("d", entry["d"], 1, MAX_COLUMNS)
        params = {name: array(f"{i}.{name}") for name in family.parameters(d)}
        mass = None if family.normalised else Mass(*array(f"{i}:mass"))
        frame = Frame(*(array(f"{i}:{name}") for name in Frame._fields)) if f"{i}:centres.npy" in members else None
        held = {name: mask for name in params if (mask := optional(f"{i}:held.{name}", bool)) is not None}
        warp = Warp(*array(f"{i}:warp")) if f"{i}:warp.npy" in members else None
        count, kept = check_count("count", entry["count"]), _decode(entry["kept"])
        blocks.append(_tried(Block(family, params, count, d, mass, frame, held or None, kept, warp).checked()))
    return tuple(blocks), array("weights"), header["columns"], optional("held", bool), optional("calibration")


def _tried(block: Block) -> Block:
    """A numerical block, once it is seen to have a place and a density: no kind of parameter can promise those."""
    if not block.family.normalised:
        with np.errstate(all="ignore"):
            for centres, scales, skews in (block.whereabouts, replace(block, frame=None).whereabouts):
                if not ((abs(np.linalg.slogdet(scales)[1]) < 300 * block.d).all() and (abs(skews) < 1).all()):
                    raise ValueError("a component has no extent")
                block.raw_log_density(centres[:4])
    return block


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

"""Damages the saved models in seeded ways, uses those that still open, and prints each fault.

For a longer run than the tests make: python tests/model/damage.py FIRST_SEED COUNT [NAME ...]
"""

import contextlib
import functools
import io
import json
import math
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import mixframe as mf

SAVED = sorted((Path(__file__).parent / "saved").glob("*/*.npz"))
FIELDS = [None, True, -1, 0, 1, 2, 10**9, 10**30, 0.5, 1e308, -1e308, 1e-320, math.nan, math.inf, "", "x", "category"]
FIELDS += ["date", "gaussian", [], [0], [10**9], [[0]], ["a", "a"], {}]
CELLS = {"f": [0, -1, 0.5, 7, 1e9, 1e30, -1e300, 1e300, 1e-320, np.nan, np.inf, -np.inf], "i": [-1, 0, 1, 7, 2**62]}
CELLS |= {"u": [0, 1, 7, 255], "b": [False, True]}
ARRAY_CHANGES = {
    "flat": np.ravel,
    "nested": lambda x: x[None],
    "transposed": lambda x: x.T,
    "in Fortran order": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "whole": lambda x: x.astype(np.int32),
    "text": lambda x: x.astype(str),
    "empty": lambda x: np.atleast_1d(x)[:0],
    "shorter": lambda x: np.atleast_1d(x)[1:],
    "narrower": lambda x: np.atleast_1d(x)[..., 1:],
    "wider": lambda x: np.tile(x, 2),
    "reversed": np.flip,
    **{f"times {by}": lambda x, by=by: x * by for by in (np.nan, -1.0, 0.0, 1e300, 1e-300)},
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def fields(node, path=()):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key, (*path, key)
        yield from fields(node[key], (*path, key))


def pick_field(rng, header, wanted=lambda path: True):
    """Each name is as likely as another, however often it is repeated."""
    by_name = {}
    for field in (field for field in fields(header) if wanted(field[2])):
        by_name.setdefault(tuple(key for key in field[2] if isinstance(key, str))[-3:], []).append(field)
    return pick(rng, pick(rng, list(by_name.values())))


def change_header(rng, header):
    parent, key, path = pick_field(rng, header)
    old, new = parent[key], [pick(rng, FIELDS)]
    if rng.random() < 0.1:
        del parent[key]
        return f"{path} is removed"
    if isinstance(old, list):
        new += [old[1:], old[:-1], old[::-1], old + old[-1:]]
    elif isinstance(old, int | float):
        new += [pick(rng, [old + 1, old - 1, -old])]
    parent[key] = pick(rng, new)
    return f"{path} is {parent[key]!r:.60}"


def change_cell(rng, name, array):
    if array.size:
        array.flat[i := rng.integers(array.size)] = pick(rng, CELLS[array.dtype.kind])
        return f"{name}[{i}] is {array.flat[i]}"


def change_record(rng, header, arrays):
    """One of the arrays that are stretches of another: a cell of it, or its length and its stated shape together."""
    part = pick(rng, sorted({"chain", "study", "rules"} & header.keys()))

    def is_array(path):
        return (
            path[0] == part
            and path[-1] == "shape"
            and "dtype" in functools.reduce(lambda x, k: x[k], path[:-1], header)
        )

    records = [node for node, _, path in fields(header) if is_array(path) and isinstance(node["dtype"], str)]
    own, _, path = pick_field(rng, header, is_array)
    earlier = records[: [each is own for each in records].index(True)]
    start = sum(math.prod(each["shape"]) for each in earlier if each["dtype"] == own["dtype"])
    name, stop = f"{'judge/' * (part == 'rules')}{part}/{own['dtype']}", start + math.prod(own["shape"])
    whole = arrays[name]
    if rng.random() < 0.5:
        return change_cell(rng, path, whole[start:stop])
    new = ARRAY_CHANGES[change := pick(rng, list(ARRAY_CHANGES))](whole[start:stop].reshape(own["shape"]))
    own["shape"], dtype = new.shape, pick(rng, [whole.dtype.name] * 4 + ["float64", "int64", "uint8"])
    if dtype != own["dtype"]:
        return change_dtype(arrays, name, start, stop, earlier, own, dtype, path)
    arrays[name] = np.r_[whole[:start], new.ravel().astype(float).astype(dtype), whole[stop:]]
    return f"{path} is {change}"


def change_dtype(arrays, name, start, stop, earlier, own, dtype, path):
    moved, arrays[name] = arrays[name][start:stop], np.delete(arrays[name], slice(start, stop))
    other, place = name.replace(own["dtype"], dtype), sum(math.prod(x["shape"]) for x in earlier if x["dtype"] == dtype)
    own["dtype"], arrays[other] = dtype, np.insert(arrays[other], place, moved.astype(dtype))
    return f"{path} is of {dtype}"


@functools.cache
def contents(saved):
    with np.load(saved) as file:
        return dict(file)


def write_damaged(saved, path, rng):
    """Returns what the damage is."""
    if (kind := rng.random()) < 0.03:
        data = np.fromfile(saved, np.uint8)
        data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        data.tofile(path)
        return "three bytes"
    arrays = {name: array.copy() for name, array in contents(saved).items()}
    header, name = json.loads(arrays.pop("header").tobytes()), pick(rng, list(arrays))
    if kind < 0.06:
        np.savez(path, **{key: x for key, x in contents(saved).items() if key != name})
        claim = {"descr": arrays[name].dtype.str, "fortran_order": False, "shape": (10**10,)}
        np.lib.format.write_array_header_1_0(stub := io.BytesIO(), claim)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(f"{name}.npy", stub.getvalue())
        return f"{name} claims to be huge"
    if kind < 0.5:
        what = change_header(rng, header)
    elif kind < 0.8 and any(name.endswith("/int64") for name in arrays) and ("chain" in header or kind < 0.7):
        what = change_record(rng, header, arrays)
    elif kind < 0.82:
        what = change_cell(rng, name, arrays[name])
    elif kind < 0.85:
        what = arrays.pop(name) is None or f"{name} is removed"
    else:
        arrays[name] = ARRAY_CHANGES[change := pick(rng, list(ARRAY_CHANGES))](arrays[name])
        what = f"{name} is {change}"
    np.savez(path, **arrays, header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    return what


@functools.cache
def rows_for(saved):
    model, table = mf.load(saved), pd.read_csv(saved.with_suffix(".csv"))
    return table if isinstance(model, mf.StudyModel) else table[list(model.columns)]


def uses(model, rows):
    def numbers(answer):
        assert not np.isnan(answer).any(), "NaN"

    yield lambda: repr(model)
    yield lambda: numbers(model.logpdf(rows))
    if isinstance(model, mf.StudyModel):
        yield lambda: model.sample(rng=0, given=rows)
        yield lambda: (model.predict(rows), model.summary(), str(model.coefficients()))
    elif isinstance(model, mf.Model):
        yield lambda: model.sample(8, 0, holes=True)
        if model.scorer:
            yield lambda: (numbers(model.p_values(rows)), str(model.explain(rows, 1)))
    else:
        yield lambda: (model.sample(8, 0), model.summary())


def is_deliberate(error):
    """Whether it is a refusal of our own, and not an accident inside NumPy or a kernel."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = "mixframe" in frame.filename and (frame.line or "").startswith("raise")
    return isinstance(error, ValueError) and is_ours and not isinstance(error.__cause__, MemoryError)


@contextlib.contextmanager
def reporting(case):
    try:
        yield
    except Exception as error:
        if not is_deliberate(error):
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if "site-packages" not in each.filename
            ]
            print(f"{case}: {error!r:.150} at {Path(frames[-1].filename).name}:{frames[-1].lineno}", flush=True)


def main(first, count, *names):
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which reserves terabytes of addresses
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    warnings.simplefilter("ignore")
    files, opened = [path for path in SAVED if path.stem in names or not names], 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(first) + int(count)):
            saved, path = files[seed % len(files)], Path(folder, "model.npz")
            case = f"{seed} {saved.parent.name}/{saved.stem}, {write_damaged(saved, path, np.random.default_rng(seed))}"
            print(case, file=sys.stderr, flush=True)  # the last line names a case that crashes or hangs
            signal.setitimer(signal.ITIMER_PROF, 30)  # whose signal ends the process, even inside a kernel
            with reporting(case):
                model, opened = mf.load(path), opened + 1
                for use in uses(model, rows_for(saved)):
                    with reporting(case):
                        use()
    print(opened, "opened")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Checks and writes the pictures that commands make."""

import argparse
import os
from typing import Any

import mixframe as mf
from mixframe.cli import options

FORMATS = ("png", "svg", "pdf")


def check_outputs(args: argparse.Namespace, *names: str) -> None:
    """Refuse, before any work, a model file or one of these options' pictures that could not be written."""
    taken = {}
    if args.output is not None:
        options.check_output(args.output, args.table)
        taken[os.path.realpath(args.output)] = "-o"
    for name in names:
        if (path := getattr(args, name)) is not None:
            check_picture(path, args.table)
            if (first := taken.setdefault(os.path.realpath(path), f"--{name}")) != f"--{name}":
                raise ValueError(f"{first} and --{name} name the same file")


def check_picture(output: str, *inputs: str | None) -> None:
    """Refuse, before any work, a picture that could not be drawn or written."""
    options.check_output(output, *inputs)
    if _format(output) not in FORMATS:
        raise ValueError(f"cannot write {output!r}: end its name in .{', .'.join(FORMATS)}")
    mf.plots.pyplot()


def save(axes: Any, output: str) -> None:
    from mixframe.cli.files import opened

    try:
        with opened(output) as file:
            axes.figure.savefig(file, format=_format(output), dpi=120)
    finally:
        mf.plots.pyplot().close(axes.figure)


def _format(output: str) -> str:
    return "png" if output == "-" else os.path.splitext(output)[1][1:].lower()

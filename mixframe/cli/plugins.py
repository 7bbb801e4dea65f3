"""List the installed plugins and their options."""

import argparse
import dataclasses
import inspect
from typing import Any

import mixframe as mf
from mixframe.cli.messages import print_json
from mixframe.cli.options import add_json_argument

KINDS = ("family", "optimizer", "regularizer", "integrator")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a kind to list, or a plugin to describe in full")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    known = [_describe(kind, name, cls) for kind in KINDS for name, cls in mf.registered(kind).items()]
    chosen = [plugin for plugin in known if args.name in (None, plugin["kind"], plugin["name"])]
    if not chosen:
        names = ", ".join([*KINDS, *(plugin["name"] for plugin in known)])
        raise ValueError(f"no kind or plugin is named {args.name!r}; there are {names}")
    if args.json:
        print_json(chosen)
        return
    for plugin in chosen:
        options = [*plugin["required"], *(f"{name}={value!r}" for name, value in plugin["options"].items())]
        print(f"{plugin['kind']} {plugin['name']}({', '.join(options)})")
        for line in plugin["description"].splitlines()[: None if args.name == plugin["name"] else 1]:
            print(f"    {line}".rstrip())


def _describe(kind: str, name: str, cls: Any) -> dict[str, Any]:
    defaults = {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
        if field.compare and field.init
    }
    return {
        "kind": kind,
        "name": name,
        "module": cls.__module__,
        "required": [option for option, value in defaults.items() if value is dataclasses.MISSING],
        "options": {option: value for option, value in defaults.items() if value is not dataclasses.MISSING},
        "description": inspect.cleandoc(cls.__doc__ or ""),
    }

"""Show the version, the CPU variant in use and the number of threads."""

import argparse

import mixframe as mf
from mixframe.cli.messages import print_json
from mixframe.cli.options import add_json_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.json:
        print_json(mf.info())
    else:
        print(*(f"{name}: {value}" for name, value in mf.info().items()), sep="\n")

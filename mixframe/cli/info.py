"""Show the version, the CPU variant in use and the number of threads."""

import argparse

import mixframe as mf


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> None:
    for name, value in mf.info().items():
        print(f"{name}: {value}")

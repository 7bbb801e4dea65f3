"""The ``mixframe`` command.

Each command is a module with ``add_arguments(parser)`` and ``run(args)``; its docstring is its help. Commands import
NumPy, DuckDB and the estimators inside ``run``, so that ``--help`` answers at once.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import mixframe as mf
from mixframe.cli import compare, complete, copy, fit, impute, info, plot, plugins, rules, sample, score, select, show
from mixframe.cli.messages import say

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (fit, select, score, sample, impute, complete, copy, compare, rules, plot, show, plugins, info)
}
_OPTIONS = {
    "`types`": "--types",
    "find_rules=False": "--no-search",
    'inapplicable="keep"': "--inapplicable keep",
    'or "fill"': "or --inapplicable fill",
    "`Imputer`": "`mixframe impute`",
    "`groups`": "--groups",
    "`trials`": "--trials",
    "groups is missing": "The column of --groups is empty",
    "labels must name": "--labels must name",
    "NaN or None for unknown rows": "empty cells for unknown rows",
    "add covariates on": "add --covariates on",
    ", or hold some parameters with `fixed`": "",
    "keep the priors": "leave out --maximum-likelihood",
    "In a study, test cannot": "In a study, --test cannot",
    "takes no bounds and no warp": "takes no --bounds and no --warp",
    "a component; got n_components=": "a component; got -k ",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv`` (by default, the process's arguments) and return its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A report may have levels that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"mixframe: warning: {_reworded(message)}")
            COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # How DuckDB reports Ctrl-C.
            return 130
        raise
    except (ValueError, OSError, MemoryError, ImportError) as error:
        say(f"mixframe: error: {_describe(error)}")
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"mixframe: error: {message}; see {self.prog} --help")
        self.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mixframe", description="Estimate the density of a table with a mixture.")
    parser.add_argument("--version", action="version", version=f"mixframe {mf.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return _reworded(error) or type(error).__name__


def _reworded(message: object) -> str:
    """With options in place of the library's arguments."""
    text = str(message)
    for argument, option in _OPTIONS.items():
        text = text.replace(argument, option)
    return text

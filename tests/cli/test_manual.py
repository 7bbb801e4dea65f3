"""The manual's shell examples, run in order, print what it shows, where ``...`` stands for anything."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

from mixframe.cli import main

ROOT = Path(__file__).parents[2]


def outcome(command, capsys):
    """The status and all that is printed. Only pipelines pay for processes of their own."""
    if "|" not in command:
        status = main(shlex.split(command)[1:])
        out, err = capsys.readouterr()
        return status, err + out
    script = f'mixframe() {{ {shlex.quote(sys.executable)} -m mixframe "$@"; }}; {command}'
    result = subprocess.run(script, shell=True, capture_output=True, text=True)
    return result.returncode, result.stderr + result.stdout


def test_examples_print_what_the_manual_shows(capsys):
    Path("examples").symlink_to(ROOT / "examples")
    manual = (ROOT / "docs/command-line.md").read_text()
    examples = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", manual, re.MULTILINE)
    assert examples
    for command, shown in examples:
        status, text = outcome(command, capsys)
        assert status == (1 if shown.startswith("mixframe: error") else 0), text
        assert doctest.OutputChecker().check_output(shown, text, doctest.ELLIPSIS), f"{command}\n{text}"

"""The manual's examples print what it shows, where ``...`` stands for anything."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", (ROOT / "docs/command-line.md").read_text(), re.MULTILINE)


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_example_prints_what_the_manual_shows(tmp_path, command, shown):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = f'mixframe() {{ {shlex.quote(sys.executable)} -m mixframe "$@" 2>&1; }}; {command}'
    result = subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == (1 if shown.startswith("mixframe: error") else 0), result.stdout
    assert doctest.OutputChecker().check_output(shown, result.stdout, doctest.ELLIPSIS), result.stdout

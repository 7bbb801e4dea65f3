"""The demo ends with what a person wants to read."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_demo_prints_the_groups_and_then_the_oddest_rows(capsys):
    runpy.run_path(str(EXAMPLES / "describe.py"))["main"]([str(EXAMPLES / "data/penguins.csv")])
    groups, oddest = capsys.readouterr().out.split("The oddest rows")
    assert "They fall into 6 groups" in groups
    assert "row 293" in oddest

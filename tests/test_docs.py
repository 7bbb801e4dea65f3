"""The Python examples in the README and the manual run and print what is shown, and their links lead somewhere."""

import re
import shutil
import sys
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
EXAMPLE = r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?"
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def tokens_of(text):
    return re.findall(rf"{NUMBER}|\w+|\S", text)


def agrees(shown, printed):
    """Words and whole numbers must be equal. On another processor, a decimal's last digit or its sixth may differ."""
    if not (re.fullmatch(NUMBER, shown) and re.fullmatch(NUMBER, printed)) or shown.lstrip("-").isdigit():
        return shown == printed
    figure = Decimal(shown)
    last_digit = Decimal(10) ** figure.as_tuple().exponent
    return abs(figure - Decimal(printed)) <= max(last_digit, abs(figure) / 100_000)


def matches(shown, printed):
    """Whether the page shows what was printed, apart from spaces. `...` stands for anything."""
    found = tokens_of(printed)
    starts = [0]
    for piece in map(tokens_of, shown.split("...")):
        places = (i for i in starts if i + len(piece) <= len(found))
        ends = [i + len(piece) for i in places if all(map(agrees, piece, found[i:]))]
        if not ends:
            return False
        starts = range(ends[0], len(found) + 1)
    return ends[-1] == len(found)


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsys, scratch_registry):
    shutil.copytree(ROOT / "examples/data", tmp_path / "examples/data")
    monkeypatch.chdir(tmp_path)
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # dataclasses and pickle look classes up there

    def run(page):
        text, faults = page.read_text(encoding="utf-8"), []
        for block in re.finditer(EXAMPLE, text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1))
            exec(compile("\n" * line + block[1], page, "exec"), vars(module))  # a traceback gives the page's own line
            printed = capsys.readouterr().out
            if block[2] is not None and not matches(block[2], printed):
                faults.append(f"{page.name}:{line} shows\n{block[2]}but prints\n{printed}")
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)

    return run


@each_page
def test_examples_run_and_print_what_is_shown(page, run_examples):
    run_examples(page)


def test_a_wrong_figure_fails_and_the_real_output_is_given(run_examples, tmp_path):
    page = tmp_path / "page.md"
    page.write_text('```python\nprint("mean", 1 / 8)\n```\n\n```text\nmean 0.128\n```\n')
    with pytest.raises(pytest.fail.Exception, match=r"but prints\nmean 0\.125"):
        run_examples(page)


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("row 12:   -4995.54 and p = 9.6e-10", True),
        ("row 12: -4995.56 and p = 9.7e-10", True),
        ("row 12: ... p = ...", True),
        ("... 9.6e-10", True),
        ("row 13: -4995.54 and p = 9.6e-10", False),
        ("row 12: -4995.64 and p = 9.6e-10", False),
        ("row 12: 4995.54 and p = 9.6e-10", False),
        ("row 12: -4995.54 and p = 9.6e-11", False),
        ("row 12: -4995.54 or p = 9.6e-10", False),
        ("row 12: -4995.54", False),
        ("-4995.54 ...", False),
        ("row 12: ... p = 9.1e-10", False),
        ("... and ... row ...", False),
        ("row 12: -4995.54 and p = 9.6e-10 too", False),
    ],
)
def test_only_spaces_and_the_last_digits_may_differ(shown, is_right):
    assert matches(shown, "row 12: -4995.54 and p = 9.6e-10\n") == is_right


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose_of(page), flags=re.DOTALL))
    targets = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [
        (x.name, anchor) for x, anchor in targets if not x.exists() or (anchor and anchor not in anchors_of(x))
    ] == []

"""The Python examples in the README and the manual run and print what is shown, and their links lead somewhere."""

import difflib
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
@pytest.mark.usefixtures("scratch_registry")
def test_examples_run_and_print_much_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples/data", tmp_path / "examples/data")
    monkeypatch.chdir(tmp_path)
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # dataclasses and pickle look classes up there
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", text, re.MULTILINE | re.DOTALL):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's own line
        exec(compile(padding + block[1], page, "exec"), vars(module))
        printed = capsys.readouterr().out
        assert block[2] is None or likeness(block[2], printed) > 0.75, f"{block[2]}\n{printed}"


def likeness(shown, printed):
    """The share of the shown words that are printed, in order, and unless `...` cuts them short the reverse too.

    Another processor may end a fit in another optimum, and so change digits, draws and the order of components.
    """
    words, found = (re.sub(r"-?\d[\d.e+-]*", "0", text.replace("...", "")).split() for text in (shown, printed))
    common = sum(match.size for match in difflib.SequenceMatcher(None, words, found, False).get_matching_blocks())
    return common / (len(words) if "..." in shown else max(len(words), len(found)))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose_of(page), flags=re.DOTALL))
    targets = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [
        (x.name, anchor) for x, anchor in targets if not x.exists() or (anchor and anchor not in anchors_of(x))
    ] == []

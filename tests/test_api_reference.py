"""The API reference names everything that is public, and the arguments that it gives exist."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import mixframe as mf

PAGE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
MODULES = [
    importlib.import_module(f"mixframe{suffix}")
    for suffix in ("", ".api", ".api.toolkit", ".api.fast", ".plots", ".testing")
]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_no_public_name_is_missing(module):
    assert set(module.__all__) - set(re.findall(r"`(\w+)[`(]", PAGE)) == set()


def test_the_listed_arguments_are_the_real_ones_in_order():
    public = {name: getattr(module, name) for module in MODULES for name in module.__all__}
    calls = re.findall(r"`(\w+)\((.*?)\)`", PAGE)
    assert len(calls) > 50
    for name, listed in (call for call in calls if call[0] != "help"):
        arguments = re.findall(r"\w+", listed)
        # A function and a method of Model may share a name.
        functions = filter(None, [public.get(name), getattr(mf.Model, name, None)])
        real = [[each for each in inspect.signature(function).parameters if each != "self"] for function in functions]
        assert arguments in [names[: len(arguments)] for names in real], name

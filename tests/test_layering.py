"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import mixframe as mf
from support import python

ROOT = Path(__file__).parents[1]
CORE = sorted((ROOT / "mixframe").rglob("*.py"))
BUILT_INS = sorted((ROOT / "plugins").rglob("*.py"))
LAYERS = {
    "_ext": 0,
    "data": 1,
    "contracts": 2,
    "integration": 3,
    "model": 4,
    "fitting": 5,
    "stacking": 6,
    "streaming": 6,
    "api": 7,
    "estimators": 7,
}
LEAF = 8  # the command line, and anything else that nothing in the core may need


def imports(node):
    """The dotted names that are imported at run time, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "relative imports would hide from this test"
        yield from ([*node.module.split("."), alias.name] for alias in node.names)
    typing_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if typing_only else ast.iter_child_nodes(node):
        yield from imports(child)


def test_imports_run_one_way():
    assert CORE
    assert BUILT_INS
    faults = []
    for path in CORE:
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for package, *rest in imports(ast.parse(path.read_text())):
            upwards = package == "mixframe" and rest and rest[0] != "__version__"
            upwards = upwards and LAYERS.get(rest[0], LEAF) > LAYERS.get(own, LEAF)
            if upwards or package == "mixframe_plugins" or (package == "sklearn" and own != "estimators"):
                faults.append((path, package, rest))
    for path in BUILT_INS:
        for package, *rest in imports(ast.parse(path.read_text())):
            if package == "sklearn" or (package == "mixframe" and rest[:1] != ["api"]):
                faults.append((path, package, rest))
    assert not faults


def test_heavy_packages_load_only_when_needed():
    result = python("""
        import sys, mixframe
        heavy = {"scipy", "sklearn", "pandas", "matplotlib", "duckdb", "dask", "tqdm"}
        assert not (heavy | {"numpy", "pluggy", "mixframe_plugins"}) & set(sys.modules)
        import mixframe_plugins  # before the core, which must not be a cycle
        mixframe.Model.build("gaussian", [1], means=[[0]], covariances=[[[1]]]).logpdf([0])
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """)
    assert result.returncode == 0, result.stderr


def test_every_public_name_resolves():
    from mixframe import api

    assert all(hasattr(module, name) for module in (mf, api) for name in module.__all__)
    with pytest.raises(AttributeError, match="Mixtrue"):
        _ = mf.Mixtrue

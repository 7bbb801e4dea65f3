"""Imports run one way. Those inside functions, and those for annotations, count too."""

import ast
import graphlib
from pathlib import Path

import pytest

import mixframe as mf
from support import python

ROOT = Path(__file__).parents[1]
LAYERS = ["errors", "_ext", "common", "schema", "io", "type_inference", "data", "plugin", "integration", "family"]
LAYERS += [
    "distributions",
    "transforms",
    "studies",
    "rules",
    "chain",
    "anomalies",
    "synthesis",
    "imputation",
    "comparison",
    "model",
    "fit",
    "selection",
    "inference",
]
LAYERS += ["streaming", "api", "estimators", "plots", "testing", "cli", "__main__"]


def name_of(path, root):
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


CORE = {name_of(path, ROOT): path for path in (ROOT / "mixframe").rglob("*.py")}
BUILT_INS = {name_of(path, ROOT / "plugins"): path for path in (ROOT / "plugins").rglob("*.py")}


def imports(path):
    """The modules that a file names. `from package import module` names the module."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would hide from this test"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in CORE | BUILT_INS else node.module for name in inner)


# The package's own __init__ is the shop window: it resolves public names on first use, and imports nothing.
GRAPH = {name: set(imports(path)) - {"mixframe"} for name, path in (CORE | BUILT_INS).items() if name != "mixframe"}


def test_no_modules_import_each_other_in_a_circle():
    assert len(GRAPH) > 100
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_a_layer_imports_only_from_those_below_it():
    faults = []
    for name in CORE.keys() & GRAPH.keys():
        own = name.split(".")[1]
        for package, *rest in (other.split(".") for other in GRAPH[name]):
            upwards = package == "mixframe" and LAYERS.index(rest[0]) > LAYERS.index(own)
            if upwards or package == "mixframe_plugins" or (package == "sklearn" and own != "estimators"):
                faults.append((name, package, rest))
    assert not faults


def test_the_built_in_plugins_use_only_the_public_interface():
    used = {other for name in BUILT_INS for other in GRAPH[name] if other.startswith(("mixframe.", "sklearn"))}
    assert used == {"mixframe.api", "mixframe.api.fast", "mixframe.api.toolkit"}


def test_the_core_names_no_parameter_of_a_plugin():
    words = ('"factors"', '"dofs"', ".rho")
    assert [name for name, path in CORE.items() if any(word in path.read_text() for word in words)] == []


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

    assert all(hasattr(module, name) for module in (mf, api, api.toolkit, api.fast) for name in module.__all__)
    assert (api.em_step, api.kernels) == (api.toolkit.em_step, api.fast.kernels)
    with pytest.raises(AttributeError, match="Mixtrue"):
        _ = mf.Mixtrue

import gc
import sys
import warnings

import pytest

from mixframe.plugin import registry


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imported modules and collected tests live to the end, so the garbage collector need never look through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def scratch_registry(monkeypatch):
    """Forget, after the test, the plugins that it registers."""
    loaded = registry._registry()
    monkeypatch.setattr(loaded, "classes", dict(loaded.classes))


@pytest.fixture
def run_script(monkeypatch, capsys):
    """Runs an example's `main` in this process, with some of its globals replaced. It must not warn or complain."""

    def run(module, *options, **replaced):
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, options)])
        for name, value in replaced.items():
            monkeypatch.setattr(module, name, value)
        with warnings.catch_warnings(action="error"):
            module.main()
        assert capsys.readouterr().err == ""

    return run

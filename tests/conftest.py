import pytest

from mixframe.plugin import registry


@pytest.fixture
def scratch_registry(monkeypatch):
    """Forget, after the test, the plugins that it registers."""
    loaded = registry._registry()
    monkeypatch.setattr(loaded, "classes", dict(loaded.classes))

"""Finds plugins by name. pluggy is used to collect them, and never during a fit."""

import functools
import importlib.metadata
import threading
import warnings
from types import SimpleNamespace
from typing import Any, TypeVar

import pluggy

from mixframe.contracts import hookspecs
from mixframe.contracts.family import Family
from mixframe.contracts.integrator import Integrator
from mixframe.contracts.optimizer import Optimizer
from mixframe.contracts.plugin import Plugin
from mixframe.contracts.regularizer import Regularizer
from mixframe.data.arguments import check_choice, is_auto

Provider = TypeVar("Provider")

HOOKS: dict[type[Plugin], str] = {
    Family: "mixframe_families",
    Integrator: "mixframe_integrators",
    Regularizer: "mixframe_regularizers",
    Optimizer: "mixframe_optimizers",
}


class Registry:
    """The plugin classes of each kind, by name, and the distributions that failed to load."""

    def __init__(self) -> None:
        self.classes: dict[tuple[str, str], type[Plugin]] = {}
        self.broken: list[str] = []

    def add(self, provider: object) -> None:
        """Take in all of a provider's plugins, or none."""
        manager = pluggy.PluginManager("mixframe")
        manager.add_hookspecs(hookspecs)
        manager.register(provider)
        manager.check_pending()
        if not manager.get_hookcallers(provider):
            raise ValueError(f"{provider!r} is neither a plugin class nor a module with mixframe's hooks.")
        classes = dict(self.classes)
        for base, hook in HOOKS.items():
            for cls in (cls for answer in getattr(manager.hook, hook)() for cls in answer):
                if not (isinstance(cls, type) and issubclass(cls, base) and isinstance(vars(cls).get("name"), str)):
                    raise ValueError(f"{cls!r} must be a subclass of {base.__name__} with a `name` of its own.")
                holder = classes.get((base.kind, cls.name), cls)
                if _path(holder) != _path(cls):  # the same path is a notebook cell that ran again
                    raise ValueError(f"The {base.kind} name {cls.name!r} is taken by {_path(holder)}. Choose another.")
                classes[base.kind, cls.name] = cls
        self.classes = classes

    def add_installed(self) -> None:
        """Load each distribution's entry point, this project's first, so that none can take a built-in name."""
        entries = importlib.metadata.entry_points(group="mixframe")
        for source, entry in sorted(
            ((entry.dist.name if entry.dist else entry.name, entry) for entry in entries),
            key=lambda pair: (pair[0] != "mixframe", pair[0]),
        ):
            try:
                self.add(entry.load())
            except Exception as error:
                self.broken.append(f"The plugins of {source!r} failed to load: {type(error).__name__}: {error}")
                warnings.warn(self.broken[-1], stacklevel=2)


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


_lock = threading.RLock()


@functools.cache
def _loaded() -> Registry:
    registry = Registry()
    registry.add_installed()
    return registry


def _registry() -> Registry:
    with _lock:
        return _loaded()


def register(provider: Provider) -> Provider:
    """Make a plugin class, or the plugins of a module with hooks, available by name. Works as a class decorator."""
    source: object = provider
    for base, hook in HOOKS.items():
        if isinstance(provider, type) and issubclass(provider, base):
            source = SimpleNamespace(**{hook: hookspecs.hookimpl(lambda: [provider])})
    with _lock:
        _loaded().add(source)
    return provider


def registered(kind: str) -> dict[str, Any]:
    """The classes of one kind ("family", "integrator", "regularizer" or "optimizer"), by name."""
    check_choice("kind", kind, [base.kind for base in HOOKS])
    return {name: cls for (of_kind, name), cls in sorted(_registry().classes.items()) if of_kind == kind}


def lookup(kind: str, name: str) -> Any:
    """The class with this name."""
    registry = _registry()
    if (kind, name) not in registry.classes:
        known = ", ".join(registered(kind)) or "none"
        raise ValueError(" ".join([f"No {kind} is named {name!r}. The known ones are: {known}.", *registry.broken]))
    return registry.classes[kind, name]


def resolve(kind: str, choice: object) -> Any:
    """A plugin of this kind from its name, or the plugin itself."""
    plugin = lookup(kind, choice)() if isinstance(choice, str) else choice
    if not (isinstance(plugin, Plugin) and plugin.kind == kind):
        raise ValueError(f"{kind} must be a registered name or an instance of {kind.title()}; got {choice!r}.")
    return plugin


def choose(kind: str, choice: object, situation: object) -> Any:
    """The named or given optimizer or integrator; for "auto", the one that most prefers the situation."""
    if not is_auto(choice):
        return resolve(kind, choice)
    plugins = [
        cls()
        for cls in registered(kind).values()
        if cls.preference not in (Optimizer.preference, Integrator.preference)
    ]
    ranked = [(rank, plugin) for plugin in plugins if (rank := plugin.preference(situation)) is not None]
    if not ranked:
        raise ValueError(f"No {kind} offers itself for this problem. Name one.")
    return max(ranked, key=lambda offer: offer[0])[1]

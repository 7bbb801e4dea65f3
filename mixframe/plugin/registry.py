"""Finds plugins by name. pluggy is used to collect them, and never during a fit."""

import dataclasses
import functools
import importlib.metadata
import sys
import threading
import warnings
from types import SimpleNamespace
from typing import Any, TypeVar

import pluggy

from mixframe.common.arguments import check_choice, is_auto
from mixframe.plugin import hookspecs
from mixframe.plugin.base import Plugin

Provider = TypeVar("Provider")

HOOKS = {
    "family": "mixframe_families",
    "integrator": "mixframe_integrators",
    "regularizer": "mixframe_regularizers",
    "optimizer": "mixframe_optimizers",
    "option": "mixframe_options",
}


class Registry:
    """The plugin classes of each kind, by name, and the distributions that failed to load."""

    def __init__(self) -> None:
        self.classes: dict[tuple[str, str], type[Plugin]] = {}
        self.broken: list[str] = []
        entries = importlib.metadata.entry_points(group="mixframe")
        # This project's own come first, so that none can take a built-in name.
        self.waiting = sorted(entries, key=lambda entry: (_source(entry) != "mixframe", _source(entry)))

    def add(self, provider: object) -> None:
        """Take in all of a provider's plugins, or none."""
        manager = pluggy.PluginManager("mixframe")
        manager.add_hookspecs(hookspecs)
        manager.register(provider)
        manager.check_pending()
        if not manager.get_hookcallers(provider):
            raise ValueError(f"{provider!r} is neither a plugin class nor a module with mixframe's hooks.")
        classes = dict(self.classes)
        for kind, hook in HOOKS.items():
            for cls in (cls for answer in getattr(manager.hook, hook)() for cls in answer):
                if not (_kind_of(cls) == kind and isinstance(vars(cls).get("name"), str)):
                    raise ValueError(f"{cls!r} must be a subclass of {kind.title()} with a `name` of its own.")
                holder = classes.get((kind, cls.name), cls)
                if _path(holder) != _path(cls):  # the same path is a notebook cell that ran again
                    raise ValueError(f"The {kind} name {cls.name!r} is taken by {_path(holder)}. Choose another.")
                classes[kind, cls.name] = cls
        self.classes = classes

    def add_installed(self) -> None:
        """Load the entry points. A module that looks a name up while it is imported must wait for the next look-up."""
        while entry := next((entry for entry in self.waiting if not _is_being_imported(entry.module)), None):
            self.waiting.remove(entry)
            try:
                self.add(entry.load())
            except Exception as error:
                self.broken.append(f"The plugins of {_source(entry)!r} failed to load: {type(error).__name__}: {error}")
                warnings.warn(self.broken[-1], stacklevel=2)


def _source(entry: importlib.metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.name


def _is_being_imported(name: str) -> bool:
    """Whether the module, or a package around it, has begun to run and has not ended."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return getattr(spec, "_initializing", False) or ("." in name and _is_being_imported(name.rpartition(".")[0]))


def _kind_of(cls: object) -> str | None:
    return getattr(cls, "kind", None) if isinstance(cls, type) and issubclass(cls, Plugin) else None


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


_lock = threading.RLock()
_shared = functools.cache(Registry)


def _registry() -> Registry:
    with _lock:
        _shared().add_installed()
        return _shared()


def register(provider: Provider) -> Provider:
    """Make a plugin class, or the plugins of a module with hooks, available by name. Works as a class decorator."""
    source: object = provider
    if kind := _kind_of(provider):
        source = SimpleNamespace(**{HOOKS[kind]: hookspecs.hookimpl(lambda: [provider])})
    with _lock:
        _registry().add(source)
    return provider


def registered(kind: str) -> dict[str, Any]:
    """The classes of one kind ("family", "integrator", "regularizer", "optimizer" or "option"), by name."""
    check_choice("kind", kind, HOOKS)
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
    plugins = [cls() for cls in registered(kind).values() if _volunteers(cls)]
    ranked = [(rank, plugin) for plugin in plugins if (rank := plugin.preference(situation)) is not None]
    if not ranked:
        raise ValueError(f"No {kind} offers itself for this problem. Name one.")
    return max(ranked, key=lambda offer: offer[0])[1]


def _volunteers(cls: Any) -> bool:
    """Whether "auto" may take it: it needs no option, and its preference is not that of a plugin that it extends."""
    definer = next(parent for parent in cls.__mro__ if "preference" in vars(parent))
    required = any(f.init and f.default is f.default_factory is dataclasses.MISSING for f in dataclasses.fields(cls))
    return not required and (definer is cls or not {"name", "kind"} & set(vars(definer)))

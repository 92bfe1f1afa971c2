"""Imports a plugin's `plugin.py` inside a component, in the same way whether it is being built or run from its source."""

import contextlib
import importlib
import os
import random
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import options


class SortedEntries(contextlib.AbstractContextManager["SortedEntries"]):
    """What `os.scandir` gives, in the order of the names."""

    scandir = os.scandir

    def __init__(self, path: Any = ".") -> None:
        with SortedEntries.scandir(path) as entries:
            self.entries: Iterator[os.DirEntry[Any]] = iter(sorted(entries, key=lambda entry: entry.name))

    def __iter__(self) -> "SortedEntries":
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self.entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.entries = iter(())


def import_plugin() -> ModuleType:
    """Imports `plugin.py`, so that every instance on every machine gets the same module."""
    # Each file system lists a folder in an order of its own.
    listdir = os.listdir
    vars(os).update(listdir=lambda path=".": sorted(listdir(path)), scandir=SortedEntries)
    random.seed(0)
    return importlib.import_module("plugin")


def find_class(module: ModuleType) -> type[options.Plugin]:
    """The class that a module names as `__plugin__`, or else the one plugin that it defines."""
    named = vars(module).get("__plugin__")
    offered = vars(module).values() if named is None else [named]
    classes = dict.fromkeys(own for own in offered if isinstance(own, type) and issubclass(own, options.Plugin))
    defined = [own for own in classes if own is named or own.__module__ == module.__name__]
    found = [own for own in defined if not any(other is not own and issubclass(other, own) for other in defined)]
    if len(found) != 1:
        kinds = "Environment, Game, TensorEnvironment, TensorGame, Policy, ScriptedPolicy, Algorithm, Wrapper or Stage"
        raise options.Error(
            f"plugin.py must define one subclass of {kinds}, not {len(found)}; or name one, as in `__plugin__ = Walk`"
        )
    return found[0]

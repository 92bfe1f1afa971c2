"""Prepares the runner: the one component that runs any plugin's source, which the host shows it as /plugin.

A component is a snapshot of the interpreter, without the standard library's files. So this module, while the runner is
built, imports the modules that plugins often use, and keeps the others' source in memory.
"""

import importlib
import importlib.abc
import importlib.util
import os
import pkgutil
import sys
import zlib
from importlib.machinery import ModuleSpec
from pathlib import Path

import sandlot

from .tracebacks import Source

COMMON = """array base64 bisect collections copy csv dataclasses datetime decimal encodings.ascii encodings.utf_8_sig enum
fractions functools hashlib heapq itertools logging math operator pathlib statistics string struct textwrap time tokenize
tomllib warnings"""

USELESS = {"__pycache__", "ensurepip", "idlelib", "pydoc_data", "site-packages", "test", "tkinter", "turtledemo"}
"""The folders of the standard library that no plugin can use."""


class Library(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports the modules under a folder from memory, once the folder is gone."""

    def __init__(self, root: str) -> None:
        self.files: dict[str, bytes] = {}
        """The compressed source, by its path."""
        self.paths: dict[str, str] = {}
        """The path of each module."""
        for folder, folders, names in os.walk(root):
            folders[:] = set(folders) - USELESS
            for path in (Path(folder, name) for name in names if name.endswith(".py")):
                module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
                self.paths[module], self.files[str(path)] = str(path), zlib.compress(path.read_bytes())

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if fullname in self.paths else None

    def get_filename(self, name: str | None = None) -> str:
        return self.paths[name or ""]

    def get_data(self, path: str) -> bytes:
        if path not in self.files:
            raise FileNotFoundError(path)
        return zlib.decompress(self.files[path])


def prepare() -> None:
    """Makes the interpreter ready for its snapshot."""
    sdk = [module.name for module in pkgutil.walk_packages(sandlot.__path__, "sandlot.")]
    for name in COMMON.split() + sdk:
        importlib.import_module(name)
    # As in a build, the standard library wins over a plugin's module of the same name.
    sys.meta_path.insert(-1, Library(os.path.dirname(pkgutil.__file__)))
    sys.path[:] = [Source.folder.rstrip("/"), f"{Source.folder}.packages"]
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True

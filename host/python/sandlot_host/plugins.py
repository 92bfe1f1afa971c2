"""Turns a class that is written with the plugin SDK into a source folder, which the host runs in its sandbox."""

import os
import re
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from sandlot.loading import find_class
from sandlot.options import Error, Plugin

from .definitions import NotCopyable
from .errors import InputError
from .excerpt import plugin_source
from .wording import CLASS_FOLDERS


def own_folder(plugin: type[Plugin]) -> Path | None:
    """The source folder whose plugin a class is, if there is one."""
    module = sys.modules.get(plugin.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    try:
        is_whole = (
            module and plugin.__module__ != "__main__" and file.name == "plugin.py" and find_class(module) is plugin
        )
    except Error:
        return None
    return file.absolute().parent if is_whole else None


def source_of(plugin: type[Plugin]) -> str:
    """The `plugin.py` for a class. One from an installed package is imported, and any other is copied."""
    module, name = plugin.__module__, plugin.__name__
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_installed = module.startswith("sandlot.") or file.is_relative_to(sysconfig.get_path("purelib"))
    if is_installed and module != "__main__" and plugin.__qualname__ == name:
        return f"from {module} import {name}\n\n__plugin__ = {name}\n"
    try:
        return plugin_source(plugin)
    except NotCopyable as error:
        advice = "mend that, or put the class into `plugin.py` in a folder of its own, and pass that folder's path"
        raise InputError(f"`{name}` cannot be copied into the sandbox: {error}", help=advice) from error.__cause__


@cache
def scratch() -> "tempfile.TemporaryDirectory[str]":
    """The place for this process's source folders, which is removed when it exits."""
    return tempfile.TemporaryDirectory(prefix=CLASS_FOLDERS)


def as_path(value: Any) -> Any:
    """The path of a source folder for a plugin's class, or a path object as text. Any other value is returned as it is."""
    if isinstance(value, Plugin):
        advice = f"pass the class `{type(value).__name__}` itself, and give its options in `settings`"
        raise InputError("a plugin's objects are made inside the sandbox, so one cannot be passed", help=advice)
    if not (isinstance(value, type) and issubclass(value, Plugin)):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if folder := own_folder(value):
        return str(folder)
    # The folder names the plugin: `RandomWalk` becomes `random-walk`.
    name, source = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", value.__name__).lower(), source_of(value)
    folder = Path(tempfile.mkdtemp(dir=scratch().name), name)
    folder.mkdir()
    (folder / "plugin.py").write_text(source, "utf-8")
    return str(folder)

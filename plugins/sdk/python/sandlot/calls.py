"""Wraps the host's recording functions, to check their arguments and to tell the host which line called them.

The generated bindings trap on a value that does not fit its WIT type, and a trap has no Python traceback.
"""

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any, get_args, get_origin

SIGNED = {"axis", "time"}
"""The names of the parameters whose WIT type is `s32`. Every other whole number is a `u32`."""


class Places:
    """Whether the run wants to know where each tensor is recorded. The host says so at the first call."""

    wanted = True


def place() -> str:
    """The file and line of the plugin's own code that is running, or else of the SDK's code that works for it."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame and (module := frame.f_globals.get("__name__", "")) != "sandlot.guest":
        if module.partition(".")[0] != "sandlot":
            found = frame
            break
        if not found and not module.startswith(("sandlot.tensor", "sandlot.calls")):
            found = frame
        frame = frame.f_back
    if not found:
        return "the end of the plugin's call"
    file, line = found.f_code.co_filename, found.f_lineno
    if "/sandlot/" in file and found.f_globals.get("__name__", "").startswith("sandlot."):
        file = file[file.rindex("/sandlot/") + 1 :]
    elif sys.platform == "wasi":
        # This module is imported while the bindings are, which `tracebacks` needs.
        from .tracebacks import written_at

        file, line = written_at(file, line)
    return f"{file}:{line}"


def whole(value: Any, what: str, least: int = 0) -> int:
    """Checks a count, a size or an axis."""
    if not hasattr(value, "__index__"):
        cure = "; divide with `//`, or use `int`" if isinstance(value, float) else ""
        raise TypeError(f"{what} takes a whole number, not {value!r}{cure}")
    number, most = operator.index(value), 2**31 - 1 if least < 0 else 2**32 - 1
    if not least <= number <= most:
        raise ValueError(f"{what} takes a whole number from {least} to {most}, not {number}")
    return number


def converted(value: Any, kind: Any, what: str, least: int = 0) -> Any:
    """A value as the type `kind`, which is an annotation of the generated bindings."""
    origin, inner = get_origin(kind), get_args(kind)
    if kind is int:
        return whole(value, what, least)
    if kind is bool or (kind is float and hasattr(value, "__float__")):
        return kind(value)
    if origin is list and hasattr(value, "__iter__"):
        return [converted(entry, inner[0], what) for entry in value]
    if origin is tuple and isinstance(value, tuple | list) and len(value) == len(inner):
        return tuple(converted(entry, own, what) for entry, own in zip(value, inner, strict=True))
    if origin not in (None, list, tuple):
        # An option or a variant.
        return converted(value, next((own for own in inner if type(value) is own), inner[0]), what)
    if origin is None and isinstance(value, kind):
        if not dataclasses.is_dataclass(kind):
            return value
        fields = dataclasses.fields(kind)
        return kind(*(converted(getattr(value, field.name), field.type, what) for field in fields))  # type: ignore[operator]
    wanted = {float: "a number", str: "text", list: "a list", tuple: f"{len(inner)} numbers"}.get(origin or kind)
    raise TypeError(f"{what} takes {wanted or 'the type ' + kind.__name__.partition('_')[0]}, not {value!r}")


def guarded(function: FunctionType, locate: Callable[[str], bool]) -> Callable[..., Any]:
    parameters = [
        (kind, f"`{name}` of `{function.__name__}`", -(2**31) if name in SIGNED else 0)
        for name, kind in function.__annotations__.items()
        if name != "return"
    ]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        result = function(*(converted(value, *own) for value, own in zip(arguments, parameters, strict=True)))
        if Places.wanted:
            Places.wanted = locate(place())
        return result

    return call


def guard(interfaces: list[ModuleType], locate: Callable[[str], bool]) -> None:
    """Wraps each function of some generated modules, in place."""
    for interface in interfaces:
        for name, function in list(vars(interface).items()):
            if isinstance(function, FunctionType) and function.__module__ == interface.__name__:
                setattr(interface, name, guarded(function, locate))

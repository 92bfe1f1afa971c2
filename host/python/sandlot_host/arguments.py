"""Checks the arguments of the package's functions, and turns them into the command's flags."""

import difflib
import inspect
import numbers
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from sandlot.options import Plugin

from .environments import assignments
from .errors import CallError, InputError
from .plugins import as_path
from .process import ask

P = ParamSpec("P")
R = TypeVar("R")

ARGUMENTS = {"run.steps": "steps", "eval.episodes": "episodes", "env.id": "env"}
"""The argument that stands for a config key, in the functions that have it."""

Name = str | os.PathLike[str]
"""The name of something built in, or a path."""
PluginName = Name | type[Plugin]
"""A plugin's name, the path of its file or its source folder, or its class."""
Count = int | float | str
"""A whole number, or one as people write it, such as `"200k"`."""


def as_text(argument: str, value: object) -> str:
    """A name, a path or a plugin's class, as the command line takes it."""
    text = as_path(value)
    if not isinstance(text, str) or not text:
        raise InputError(f"`{argument}` takes a name or a path, not {value!r:.80}")
    return text


def names(**arguments: object) -> list[str]:
    """A flag for each name or path that is given."""
    return [f"--{flag}={as_text(flag, value)}" for flag, value in arguments.items() if value is not None]


def counts(**arguments: object) -> list[str]:
    """A flag for each count that is given. The host checks that it is whole, and in range."""
    for flag, value in arguments.items():
        if isinstance(value, bool) or not (value is None or isinstance(value, (str, numbers.Real))):
            raise InputError(f'`{flag}` takes a whole number, such as 500 or "2k", not {value!r:.80}')
    return [f"--{flag}={value}" for flag, value in arguments.items() if value is not None]


def overrides(settings: Mapping[str, Any] | None) -> list[str]:
    """A flag for each setting."""
    return [f"--set={assignment}" for assignment in assignments(settings)]


def advice_for_keyword(name: str, value: object, parameters: Sequence[str]) -> str | None:
    """What a caller may have meant by an unknown keyword: a setting, perhaps by another library's name, or a typo."""
    key, remark = (name, "") if "." in name else ask(["key", "--", name])["key"] or (None, "")
    if key and ARGUMENTS.get(key) in parameters:
        return f"did you mean `{ARGUMENTS[key]}`?"
    if key and "settings" in parameters:
        return f'pass `settings={{"{key}": {reprlib.repr(value)}}}`{remark}'
    return next((f"did you mean `{close}`?" for close in difflib.get_close_matches(name, parameters, 1, 0.75)), None)


def explains_calls(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function answer a call that does not fit its signature with advice, in place of Python's bare error."""
    signature = inspect.signature(function)
    parameters = [name for name in signature.parameters if name != "self"]
    usual = f"its arguments are {', '.join(parameters)}"
    if "settings" in parameters:
        usual += '; any config key goes in `settings`, as in `settings={"run.envs": 8}`'

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in kwargs.items():
            if name not in parameters:
                advice = advice_for_keyword(name, value, parameters) or usual
                raise CallError(f"`{function.__name__}` has no argument `{name}`", help=advice)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise CallError(f"`{function.__name__}`: {error}", help=f"pass them by name; {usual}") from None
        return function(*args, **kwargs)

    return checked

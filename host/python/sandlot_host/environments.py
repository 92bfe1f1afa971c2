"""Turns what a caller passes as `env=` and `settings=` into the words of the command line."""

import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any

from . import pickling
from .errors import InputError
from .plugins import as_path

Environment = str | os.PathLike[str] | Callable[..., Any]
"""Anything that `--env` takes, or a plugin's class, or a class or function that makes a Python environment."""

SELF_REGISTERING = ("gymnasium.", "ale_py.")
"""The packages whose ids a new process knows without being told."""


def toml(key: str, value: Any) -> str:
    """A setting's value as TOML. `key` is for the error that a value gets if TOML has no form for it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    value = as_path(value)
    if isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(toml(key, item) for item in value)}]"
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        pairs = (f"{toml(key, name)} = {toml(f'{key}.{name}', item)}" for name, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    advice = "a setting is a finite number, a string, a bool, or a list or dict of those"
    if key.startswith("env.kwargs"):
        advice += "; for anything else, pass a function as `env`, as in `env=lambda: Shop(prices)`"
    elif callable(value):
        advice = 'a schedule is a list of steps and values, such as [[0, 3e-4], ["1M", 0]]'
    raise InputError(f"`{key}` cannot be {value!r:.80}", key=key, help=advice)


def assignments(settings: Mapping[str, Any] | None) -> list[str]:
    """The `KEY=VALUE` that `--set` takes, for each of some settings."""
    if settings is not None and not isinstance(settings, Mapping):
        raise InputError(f'`settings` takes a dict, such as {{"algorithm.lr": 1e-3}}, not {settings!r:.80}')
    for key in settings or {}:
        if not isinstance(key, str) or "=" in key:
            raise InputError(f"`settings` has the key {key!r}, where a name such as `algorithm.lr` belongs")
    return [f"{key}={toml(key, value)}" for key, value in (settings or {}).items()]


def refuse_while_imported() -> None:
    """Stops a script that names itself as its environment's module from starting runs without end."""
    if module := os.environ.get("SANDLOT_IMPORTING"):
        raise InputError(
            f"`{module}` starts a run while it is being imported for its environment",
            help='put that code under `if __name__ == "__main__":`',
        )


def member(module: str, name: str) -> Any:
    """What a dotted name stands for in a module that has been imported, or None."""
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def local_factory(name: str) -> Callable[..., Any] | None:
    """What a name stands for, if only this process knows: an id registered here, or a class of the running script."""
    source, _, attribute = name.rpartition(":")
    if source and (script := member("__main__", "__file__")):
        path = Path(source) if source.endswith(".py") else Path(script).parent / f"{source}.py"
        found = (
            member("__main__", attribute) if source == "__main__" or path.resolve() == Path(script).resolve() else None
        )
        if callable(found):
            return found  # type: ignore[no-any-return]
    spec = (member("gymnasium", "registry") or {}).get(name)
    if spec and not (isinstance(spec.entry_point, str) and spec.entry_point.startswith(SELF_REGISTERING)):
        return partial(member("gymnasium", "make"), spec, disable_env_checker=True)
    return None


def label(env: object) -> str:
    """A name for messages and for the run's folder, which is a Python identifier."""
    while isinstance(env, partial):
        env = env.func
    name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    return re.sub(r"\W+", "_", name.rpartition(":")[2]).strip("_") or "env"


@contextmanager
def env_name(env: Environment) -> Iterator[str]:
    """Gives what `--env` takes for an environment. It may name a temporary file, which lasts as long as the context."""
    refuse_while_imported()
    given = as_path(env)
    factory = local_factory(given) if isinstance(given, str) else given
    if isinstance(given, str) and factory is None:
        yield given
        return
    if not callable(factory):
        advice = "each server makes its own instances, so pass the class, or a function as in `env=lambda: Shop(3)`"
        raise InputError(f"`env` takes a name, a class or a function, not {env!r:.80}", key="env", help=advice)
    module, name = getattr(factory, "__module__", None) or "", getattr(factory, "__qualname__", "")
    if member(module, name) is factory and pickling.is_importable(module):
        yield f"{module}:{name}"
        return
    try:
        content = pickling.dumps(factory)
    except Exception as error:
        advice = "make what cannot be pickled inside the class or function, or move that to a module of its own"
        raise InputError(f"the environment `{label(given)}` cannot be pickled: {error}", "env", help=advice) from error
    with tempfile.TemporaryDirectory(prefix="sandlot-") as folder:
        Path(folder, "env.pickle").write_bytes(content)
        yield f"{folder}/env.pickle:{label(given)}"


@contextmanager
def env_settings(env: Environment) -> Iterator[list[str]]:
    """Gives the `KEY=VALUE` settings that choose an environment. They hold for as long as the context lasts."""
    with env_name(env) as name:
        yield assignments({"env.plugin": name})

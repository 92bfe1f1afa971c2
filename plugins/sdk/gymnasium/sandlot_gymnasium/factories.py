"""Functions that make each kind of environment. The package `sandlot` has them too."""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

from .client import SandlotError, as_path
from .envs import Env, VectorEnv

if TYPE_CHECKING:
    from .zoo import AECEnv, ParallelEnv

Name = str | os.PathLike[str] | type


def make(env: Name, **options: Any) -> Env:
    """A plugin as a Gymnasium `Env`. `env` is a built-in's name, a source folder, a .wasm file or a plugin's class.

    The keywords are the environment's options, apart from `render_mode`, and `settings`, a list as `--set` takes them.
    """
    return Env(as_path(env), **options)


def make_vec(env: Name, num_envs: int = 1, **options: Any) -> VectorEnv:
    """A plugin as a Gymnasium `VectorEnv`, in one process. The other arguments are those of `make`."""
    return VectorEnv(as_path(env), num_envs, **options)


def make_aec(env: Name, **options: Any) -> "AECEnv":
    """A game as a PettingZoo `AECEnv`. The arguments are those of `make`."""
    require_pettingzoo()
    from .zoo import AECEnv

    return AECEnv(as_path(env), **options)


def make_parallel(env: Name, **options: Any) -> "ParallelEnv":
    """A game whose agents all act at once, as a PettingZoo `ParallelEnv`. The arguments are those of `make`."""
    require_pettingzoo()
    from .zoo import ParallelEnv

    game = ParallelEnv(as_path(env), **options)
    try:
        # An unseeded episode, so that a game of turns is refused now.
        game.reset()
    except SandlotError:
        game.close()
        raise
    return game


def require_pettingzoo() -> None:
    if importlib.util.find_spec("pettingzoo") is None:
        raise SandlotError("a game needs PettingZoo: run `pip install pettingzoo`")

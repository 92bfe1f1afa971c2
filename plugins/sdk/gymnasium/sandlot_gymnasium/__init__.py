"""Sandlot's WebAssembly environments as Gymnasium ones. They run in `sandlot serve`, within its sandbox."""

from .client import SandlotError
from .envs import Env, VectorEnv

__all__ = ["Env", "SandlotError", "VectorEnv"]

"""Trains, evaluates and uses agents by driving the `sandlot` command. The package `sandlot` offers these same names.

`agent` has the entry points. Each turns its `arguments` into flags, and starts the command through `process`. `training`
follows a run, `prediction` asks for actions, and `evaluation` scores episodes. `environments` and `pickling` bring the
caller's own classes to the servers.
"""

from .agent import Agent, load, train
from .errors import (
    ContractError,
    DeviceError,
    InputError,
    NetworkError,
    NumericsError,
    SandlotError,
    StorageError,
    TrapError,
)
from .evaluation import Evaluation, evaluate

__all__ = [
    "Agent",
    "ContractError",
    "DeviceError",
    "Evaluation",
    "InputError",
    "NetworkError",
    "NumericsError",
    "SandlotError",
    "StorageError",
    "TrapError",
    "evaluate",
    "load",
    "train",
]

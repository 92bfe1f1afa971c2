"""Train agents from Python, and write Sandlot plugins in it.

A script calls `train`, `load` and `evaluate`, and `make` gives it one of Sandlot's environments.

A plugin is a `plugin.py` that defines one subclass of `Environment`, `Policy`, `Algorithm`, `Wrapper` or `Stage`.
Policies and algorithms compute nothing themselves: their tensors record a graph, which the host runs.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from .actions import ActionDistribution, ActionModel
from .actor_critic import ActorCritic, RunningMoments
from .algorithm import Algorithm, Context, Data, Fragments, Learner, Replay, Rollout
from .decisions import decide, warn
from .distribution import Distribution
from .environment import Environment, Step
from .layers import Conv, Heads, LayerNorm, Linear, encode
from .network import Applied, Head, Layout, Memory, Network, Request, StatefulNetwork
from .options import Error, Live, Option, SubNetwork
from .policy import Policy
from .program import Acting, Optimizer, Program
from .spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space, Spec
from .stage import Control, EvalSettings, LiveOption, Row, Stage, StageContext
from .tensor import Lead, Shape, Tensor, where
from .variable import Init, Variable
from .wrapper import Slot, SlotAgent, Wrapper
from .wrapper_spec import GroupSpaces, WrapperSpec

__all__ = [
    "Acting",
    "ActionDistribution",
    "ActionModel",
    "ActorCritic",
    "Algorithm",
    "Applied",
    "Box",
    "Context",
    "Control",
    "Conv",
    "Data",
    "Discrete",
    "Distribution",
    "Environment",
    "Error",
    "EvalSettings",
    "Fragments",
    "GroupSpaces",
    "Head",
    "Heads",
    "Init",
    "LayerNorm",
    "Layout",
    "Lead",
    "Learner",
    "Linear",
    "Live",
    "LiveOption",
    "Memory",
    "MultiBinary",
    "MultiDiscrete",
    "Network",
    "Optimizer",
    "Option",
    "Policy",
    "Program",
    "Replay",
    "Request",
    "Rollout",
    "Row",
    "RunningMoments",
    "Shape",
    "Slot",
    "SlotAgent",
    "Space",
    "Spec",
    "Stage",
    "StageContext",
    "StatefulNetwork",
    "Step",
    "SubNetwork",
    "Tensor",
    "Variable",
    "Wrapper",
    "WrapperSpec",
    "decide",
    "encode",
    "warn",
    "where",
]

# A component has none of the names below. Elsewhere each is imported when it is first used, since it brings in NumPy.
if sys.platform != "wasi":
    __all__ += [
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
        "make",
        "make_aec",
        "make_parallel",
        "make_vec",
        "train",
    ]

    if TYPE_CHECKING:
        # The copy of the SDK in a plugin's folder has neither package beside it.
        from sandlot_gymnasium import make, make_aec, make_parallel, make_vec  # type: ignore[import-not-found, unused-ignore]
        from sandlot_host import (  # type: ignore[import-not-found, unused-ignore]
            Agent,
            ContractError,
            DeviceError,
            Evaluation,
            InputError,
            NetworkError,
            NumericsError,
            SandlotError,
            StorageError,
            TrapError,
            evaluate,
            load,
            train,
        )
    else:

        def __getattr__(name: str) -> object:
            if name not in __all__:
                raise AttributeError(f"module 'sandlot' has no attribute {name!r}")
            package = "sandlot_gymnasium" if name.startswith("make") else "sandlot_host"
            globals()[name] = getattr(importlib.import_module(package), name)
            return globals()[name]

        def __dir__() -> list[str]:
            return sorted({*globals(), *__all__})

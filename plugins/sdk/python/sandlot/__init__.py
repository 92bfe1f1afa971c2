"""Train agents from Python, and write Sandlot plugins in it.

A script calls `train`, `load` and `evaluate`, and `make` gives it one of Sandlot's environments.

A plugin is a `plugin.py` that defines one subclass of `Environment`, `Game`, `Policy`, `ScriptedPolicy`, `Algorithm`,
`Wrapper` or `Stage`. Policies and algorithms compute nothing themselves: their tensors record a graph, which the host
runs.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from . import draw
from .actions import ActionDistribution, ActionModel, report_saturation, scale_action, warn_if_wide
from .actor_critic import ActorCritic, ActorCriticOptions, DiscountedActorCritic, StochasticPolicy
from .algorithm import Algorithm, Context, Data, Episodes, Fragments, Learner, Recorded, Replay, Rollout
from .canvas import Canvas, Colour
from .decisions import decide, warn
from .distribution import Distribution
from .environment import Environment, Step
from .game import Game, GameSpec, Group, Outcome
from .layers import Conv, ConvTranspose, Embedding, Heads, LayerNorm, Linear, Stack, encode
from .model import Model, ModelStep
from .modes import BatchNorm, Dropout, learning
from .network import Applied, Head, Layout, Memory, Network, Request, StatefulNetwork
from .normalizers import ObservationNormalizer, ReplayNormalizer, ReplayNormalizerOptions, RunningMoments
from .options import Error, Live, Option, SubNetwork
from .policy import Policy
from .program import Acting, Optimizer, Program
from .recurrence import Recurrent
from .replay import Pace, Transitions
from .scorer import CandidateInputs
from .scripted import ScriptedPolicy, Turn
from .spaces import Box, Candidates, Discrete, MultiBinary, MultiDiscrete, Space, Spec
from .stage import Control, EvalSettings, LiveOption, Row, Stage, StageContext
from .tasks import Task
from .tensor import Lead, Shape, Tensor, where
from .tensor_environment import TensorEnvironment, TensorGame, TensorStep
from .variable import Init, Variable
from .vtrace import VTrace, VTraceOptions
from .watch import Watch, WatchedMetric
from .wrapper import Slot, SlotAgent, Wrapper
from .wrapper_spec import GroupSpaces, WrapperSpec

__all__ = [
    "Acting",
    "ActionDistribution",
    "ActionModel",
    "ActorCritic",
    "ActorCriticOptions",
    "Algorithm",
    "Applied",
    "BatchNorm",
    "Box",
    "CandidateInputs",
    "Candidates",
    "Canvas",
    "Colour",
    "Context",
    "Control",
    "Conv",
    "ConvTranspose",
    "Data",
    "DiscountedActorCritic",
    "Discrete",
    "Distribution",
    "Dropout",
    "Embedding",
    "Environment",
    "Episodes",
    "Error",
    "EvalSettings",
    "Fragments",
    "Game",
    "GameSpec",
    "Group",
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
    "Model",
    "ModelStep",
    "MultiBinary",
    "MultiDiscrete",
    "Network",
    "ObservationNormalizer",
    "Optimizer",
    "Option",
    "Outcome",
    "Pace",
    "Policy",
    "Program",
    "Recorded",
    "Recurrent",
    "Replay",
    "ReplayNormalizer",
    "ReplayNormalizerOptions",
    "Request",
    "Rollout",
    "Row",
    "RunningMoments",
    "ScriptedPolicy",
    "Shape",
    "Slot",
    "SlotAgent",
    "Space",
    "Spec",
    "Stack",
    "Stage",
    "StageContext",
    "StatefulNetwork",
    "Step",
    "StochasticPolicy",
    "SubNetwork",
    "Task",
    "Tensor",
    "TensorEnvironment",
    "TensorGame",
    "TensorStep",
    "Transitions",
    "Turn",
    "VTrace",
    "VTraceOptions",
    "Variable",
    "Watch",
    "WatchedMetric",
    "Wrapper",
    "WrapperSpec",
    "decide",
    "draw",
    "encode",
    "learning",
    "report_saturation",
    "scale_action",
    "warn",
    "warn_if_wide",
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

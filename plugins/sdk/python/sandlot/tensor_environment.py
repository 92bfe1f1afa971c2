"""Environments and games whose rules are tensor math, which the host compiles and runs for many episodes at once."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .canvas import Picture
from .game import GameSpec
from .options import Declared, Error, Live, Plugin
from .spaces import Spec
from .tensor import Operand
from .tensor.sequences import open_loops

assigned: dict[str, None] = {}
"""The names of the attributes that the running method has set, in order."""


class TensorStep(NamedTuple):
    """What a recorded step leads to. Each field is one number for each episode."""

    reward: Operand = 0.0
    terminated: Operand = False
    """Not zero where the episode is over by its own rules: nothing more could be earned."""
    truncated: Operand = False
    """Not zero where the episode is cut short: it could have gone on."""


class TensorRules(Plugin):
    """What a `TensorEnvironment` and a `TensorGame` have in common."""

    kind = "environment"

    @classmethod
    def describe(cls, name: str) -> dict[str, object]:
        for key, own in {key: own for owner in reversed(cls.__mro__) for key, own in vars(owner).items()}.items():
            # A recorded graph would keep the first value for good.
            if isinstance(own, Declared) and own.keys.get("live") and not isinstance(own, Live):
                raise TypeError(f"`{key}` must be `Live(...)`, which a tensor environment reads as a tensor")
        return super().describe(name) | {"abilities": ["tensor", *cls.abilities]}

    def __setattr__(self, name: str, value: Any) -> None:
        if open_loops:
            raise ValueError(
                f"a loop's body is recorded once, so it cannot set `self.{name}`; carry the value, and set it after the loop"
            )
        super().__setattr__(name, value)
        assigned[name] = None

    def metrics(self) -> Mapping[str, Operand]:
        """Records each of the spec's metrics, from the state in which an episode has ended."""
        return {}

    def render(self) -> Picture:
        """Draws an episode for `sandlot eval --record`. Here each field of the state is a float, or nested lists of them."""
        raise Error("it cannot be drawn: it has no `render`")


class TensorEnvironment(TensorRules):
    """The methods record the rules. They run only at start-up, and compute nothing themselves.

    Write each as if for one episode: every tensor has a row for each, which no method sees. The state is the attributes
    that `reset` sets, each a tensor or a number, and only `step` may change them. Take randomness from `draw`. The host
    applies the time limit, begins new episodes and saves the state.

    An observation or a mask is a tensor in the shape of its space, or a list of tensors and numbers whose values fill
    it one after another. Several parts are a dict.
    """

    def spec(self) -> Spec:
        """The spaces, under the options. It may set attributes that never change, but cannot make tensors."""
        raise NotImplementedError("an environment needs `spec`")

    def reset(self) -> None:
        """Records an episode's first state, which also fixes the shape of each field.

        If the spec lists tasks, write `reset(self, task=0)`: it is then given a tensor of the task's position in the list.
        """
        raise NotImplementedError("an environment needs `reset`")

    def observe(self) -> Any:
        """Records what the agent sees."""
        raise NotImplementedError("a tensor environment needs `observe`")

    def mask(self) -> Any:
        """For a masked action: records whether each choice is allowed. For several, a dict of those."""
        raise NotImplementedError("a masked action needs `mask`")

    def step(self, action: Any) -> TensorStep:
        """Records a step. The action is a tensor in the shape of its space, and within it; or a dict of those."""
        raise NotImplementedError("an environment needs `step`")


class TensorGame(TensorRules):
    """A `TensorEnvironment` of several agents, which are numbered from 0 through the groups in order."""

    def spec(self) -> GameSpec:
        """The groups, under the options. It may set attributes that never change, but cannot make tensors."""
        raise NotImplementedError("a game needs `spec`")

    def reset(self) -> None:
        """Records an episode's first state, which also fixes the shape of each field."""
        raise NotImplementedError("a game needs `reset`")

    def has_turn(self, agent: int) -> Operand:
        """Records whether an agent acts in the next step. By default all do, at once."""
        return True

    def observe(self, agent: int) -> Any:
        """Records what an agent sees."""
        raise NotImplementedError("a game needs `observe`")

    def mask(self, agent: int) -> Any:
        """For a masked action: records whether each choice is allowed to an agent. For several, a dict of those."""
        raise NotImplementedError("a masked action needs `mask`")

    def step(self, actions: list[Any]) -> Sequence[TensorStep]:
        """Records a step, and returns what it leads to for each agent.

        `actions` has each agent's action, which is zeros unless it is that agent's turn. The outcome of an agent whose
        episode has already ended is ignored.
        """
        raise NotImplementedError("a game needs `step`")

"""An environment, written for one episode at a time."""

from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

from .canvas import Picture
from .options import Error, Plugin
from .spaces import Spec


class Step(NamedTuple):
    """What a step leads to. A plain tuple will do too."""

    observation: Any
    reward: float
    terminated: bool = False
    """The episode is over by its own rules: nothing more could be earned."""
    truncated: bool = False
    """The episode is cut short: it could have gone on."""


class Simulation(Plugin):
    """What an `Environment` and a `Game` have in common."""

    kind = "environment"

    def render(self) -> Picture:
        """For `sandlot eval --record`: a `Canvas`, or rows of pixels from the top, each red, green and blue up to 255."""
        raise Error("it cannot be drawn: it has no `render`")

    def metrics(self) -> Mapping[str, float]:
        """When an episode ends: the values of the spec's metrics."""
        return {}


class Environment(Simulation):
    """The SDK runs many objects of it side by side, applies the time limit, and saves them with `pickle`.

    A discrete value is an int, and any other a sequence, which may be nested or `bytes`. Several parts are a dict.
    """

    def spec(self) -> Spec:
        """The spaces, under the options."""
        raise NotImplementedError("an environment needs `spec`")

    def reset(self, rng: Random) -> Any:
        """Begins an episode, and returns its first observation. All its randomness must come from `rng`.

        If the spec lists tasks, write `reset(self, rng, task=0)`: it is then also given the task's position in the list.
        """
        raise NotImplementedError("an environment needs `reset`")

    def step(self, action: Any) -> Step:
        """Takes one step. The action lies within its space."""
        raise NotImplementedError("an environment needs `step`")

    def mask(self) -> Any:
        """For a masked action: whether each choice is allowed now. For several, a dict of those."""
        raise NotImplementedError("a masked action needs `mask`")

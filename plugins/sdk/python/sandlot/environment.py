"""An environment, written for one episode at a time."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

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


class Environment(Plugin):
    """The SDK runs many objects of it side by side, applies the time limit, and saves them with `pickle`.

    A discrete value is an int, and any other a sequence, which may be nested or `bytes`. Several parts are a dict.
    """

    kind = "environment"

    def spec(self) -> Spec:
        """The spaces, under the options."""
        raise NotImplementedError("an environment needs `spec`")

    def reset(self, rng: Random) -> Any:
        """Begins an episode, and returns its first observation. All its randomness must come from `rng`."""
        raise NotImplementedError("an environment needs `reset`")

    def step(self, action: Any) -> Step:
        """Takes one step. The action lies within its space."""
        raise NotImplementedError("an environment needs `step`")

    def mask(self) -> Any:
        """For a masked action: whether each choice is allowed now. For several, a dict of those."""
        raise NotImplementedError("a masked action needs `mask`")

    def render(self) -> Sequence[Sequence[Sequence[int]]]:
        """For `sandlot eval --record`: rows of pixels from the top, each red, green and blue from 0 to 255."""
        raise Error("it cannot be drawn: it has no `render`")

    def metrics(self) -> Mapping[str, float]:
        """When an episode ends: the values of the spec's metrics."""
        return {}

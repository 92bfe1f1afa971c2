"""An environment of several agents, written for one episode at a time."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from .environment import Simulation
from .spaces import Space, Spec, parts_to_json


class Outcome(NamedTuple):
    """What a step leads to for one agent."""

    reward: float = 0.0
    terminated: bool = False
    """The agent's episode is over by its own rules: nothing more could be earned."""
    truncated: bool = False
    """The agent's episode is cut short: it could have gone on."""


class Group:
    """Agents that have the same spaces. There is an agent for each entry of `teams`, which is its team's number."""

    def __init__(
        self,
        name: str,
        teams: Sequence[int],
        observation: Space | Mapping[str, Space],
        action: Space | Mapping[str, Space] | None = None,
    ) -> None:
        if not isinstance(teams, Sequence) or not teams or not all(isinstance(team, int) for team in teams):
            raise ValueError(f"the group `{name}` needs a team for each agent, as in `teams=[0, 1]`, not {teams!r}")
        self.name, self.teams, self.spaces = name, list(teams), Spec(observation, action)

    def to_json(self) -> dict[str, object]:
        observation, action = parts_to_json(self.spaces.observation), parts_to_json(self.spaces.action)
        return {"name": self.name, "teams": self.teams, "observation": observation, "action": action}


class GameSpec:
    """A game's groups. After `time_limit` steps, the episode is truncated for every agent that is left."""

    def __init__(
        self,
        groups: Sequence[Group],
        *,
        time_limit: int | None = None,
        metrics: Sequence[str] = (),
        max_slots: int | None = None,
    ) -> None:
        if not isinstance(groups, Sequence) or not groups:
            raise ValueError("a game needs a list of groups: write GameSpec([Group(name, teams, observation, action)])")
        self.groups, self.time_limit, self.metrics, self.max_slots = list(groups), time_limit, list(metrics), max_slots

    def to_json(self) -> dict[str, object]:
        return {
            "format": 1,
            "groups": [group.to_json() for group in self.groups],
            "time_limit": self.time_limit,
            "metrics": self.metrics,
            "max_slots": self.max_slots,
        }


class Game(Simulation):
    """Agents are numbered from 0, through the groups in order. An episode is over when it has ended for them all.

    The SDK runs many objects of it side by side, applies the time limit, and saves them with `pickle`.
    Observations, masks and actions have the forms that they have in an `Environment`.
    """

    def spec(self) -> GameSpec:
        """The groups, under the options."""
        raise NotImplementedError("a game needs `spec`")

    def reset(self, rng: Random) -> None:
        """Begins an episode. All its randomness must come from `rng`."""
        raise NotImplementedError("a game needs `reset`")

    def has_turn(self, agent: int) -> bool:
        """Whether an agent acts in the next step. By default all do, at once."""
        return True

    def observe(self, agent: int) -> Any:
        """What an agent sees. It is asked on the agent's turn, and when the agent's episode ends."""
        raise NotImplementedError("a game needs `observe`")

    def mask(self, agent: int) -> Any:
        """For a masked action: whether each choice is allowed to an agent now. For several, a dict of those."""
        raise NotImplementedError("a masked action needs `mask`")

    def step(self, actions: dict[int, Any]) -> Mapping[int, Outcome]:
        """Takes one step, with the action of each agent whose turn it is. Returns what it leads to, by agent.

        Any agent may be rewarded, on its turn or not. One that is left out gets no reward, and plays on. The outcome
        of an agent whose episode has already ended is ignored.
        """
        raise NotImplementedError("a game needs `step`")

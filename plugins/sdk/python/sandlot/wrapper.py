"""A wrapper, written for one slot at a time."""

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from .options import Plugin
from .slots import flatten
from .spaces import is_allowed
from .wrapper_columns import Batch, Column, Endings, GroupColumns
from .wrapper_spec import WrapperSpec


class PartValues(Mapping[str, Any]):
    """An agent's observation, masks or action, by the name of each part. Assign to a part to change it.

    A discrete value reads as an int, and any other as a flat tuple. A value that is set may also be nested.
    """

    __slots__ = ("_columns", "_row")

    def __init__(self, columns: dict[str, Column], row: int) -> None:
        self._columns, self._row = columns, row

    def _column(self, part: str) -> Column:
        if part not in self._columns:
            raise KeyError(f"there is no part `{part}`: there are {list(self._columns)}")
        return self._columns[part]

    def __getitem__(self, part: str) -> Any:
        return self._column(part).get(self._row)

    def __setitem__(self, part: str, value: Any) -> None:
        self._column(part).set(self._row, value)

    def __iter__(self) -> Iterator[str]:
        """The parts that come to the wrapper, without those that it makes."""
        return (part for part, column in self._columns.items() if column.incoming)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Ending:
    """The flags that end an episode. They can be read in `observe`, and set there with the ability "endings"."""

    # With `__slots__`, assigning to a misspelt name is an error rather than a change that has no effect.
    __slots__ = ("_endings", "_row")

    def __init__(self, endings: Endings, row: int) -> None:
        self._endings, self._row = endings, row

    @property
    def terminated(self) -> bool:
        """Whether the episode is over by its own rules: nothing more could be earned."""
        return bool(self._endings.terminated.get(self._row))

    @terminated.setter
    def terminated(self, value: bool) -> None:
        self._endings.terminated.set(self._row, bool(value))

    @property
    def truncated(self) -> bool:
        """Whether the episode is cut short: it could have gone on."""
        return bool(self._endings.truncated.get(self._row))

    @truncated.setter
    def truncated(self, value: bool) -> None:
        self._endings.truncated.set(self._row, bool(value))


class SlotAgent(Ending):
    """One agent of a slot. Each value reads as the wrapper has last set it, or else as it came.

    In a game, an agent's own ending can only be turned from one kind into the other. To end an episode, set the slot's.
    """

    __slots__ = ("_batch", "_columns", "group", "number")

    def __init__(self, batch: Batch, group: int, row: int, number: int) -> None:
        self._batch = batch
        self._columns: GroupColumns = batch.groups[group]
        super().__init__(self._columns.endings, row)
        self.group = group
        """The position of the agent's group in the spec's `groups`."""
        self.number = number
        """The agent's number in its slot. Agents are numbered from 0, through the groups in order."""

    @property
    def has_turn(self) -> bool:
        """Whether the agent acts: in `act`, in this step, and otherwise in the next. Outside a game it always does."""
        return self._columns.turn is None or bool(self._columns.turn.get(self._row))

    @property
    def is_observing(self) -> bool:
        """Whether its observation means anything: it has the next turn, or its episode has just ended."""
        return self.has_turn or (self._batch.call == "observe" and (self.terminated or self.truncated))

    @property
    def observation(self) -> PartValues:
        """In `begin` and `observe`: what the agent sees. Setting a part needs the ability "observations"."""
        return PartValues(self._columns.observations, self._row)

    @property
    def mask(self) -> PartValues:
        """For each masked part of the action: whether each choice is allowed. Setting one needs "actions"."""
        return PartValues(self._columns.masks, self._row)

    @property
    def action(self) -> PartValues:
        """In `act`: what the agent chose, which can be set. In `observe`: what the environment was given."""
        return PartValues(self._columns.chosen if self._batch.call == "act" else self._columns.taken, self._row)

    def allows(self, action: Mapping[str, Any]) -> bool:
        """Whether the environment's masks allow an action, such as a copy that `dict(agent.action)` made earlier."""
        return all(
            is_allowed(space, list(flatten(action[part])), self._columns.masks[part].get_incoming(self._row))
            for part, space in self._columns.masked.items()
        )

    @property
    def reward(self) -> float:
        """In `observe`: the agent's reward. Setting it needs the ability "rewards"."""
        reward: float = self._columns.reward.get(self._row)
        return reward

    @reward.setter
    def reward(self, value: float) -> None:
        self._columns.reward.set(self._row, value)


class Slot(Ending):
    """One environment of the batch. Setting one of its flags ends the episode for all its agents."""

    __slots__ = ("agents", "rng")

    def __init__(self, batch: Batch, index: int) -> None:
        super().__init__(batch.endings, index)
        rows = [
            (group, index * columns.agents + offset)
            for group, columns in enumerate(batch.groups)
            for offset in range(columns.agents)
        ]
        self.agents = tuple(SlotAgent(batch, group, row, number) for number, (group, row) in enumerate(rows))
        """The slot's agents, group after group. An environment that is not a game has one."""
        self.rng = Random(0)
        """The only source of randomness that the wrapper may use. It is seeded anew for each episode."""


class Wrapper(Plugin):
    """Stands between an environment and the agent, and changes what passes between them.

    `abilities` lists what it changes: "observations", "actions" (which covers masks), "rewards" or "endings".
    The SDK makes one object for each slot, which lasts from episode to episode, and saves its attributes with `pickle`.
    """

    kind = "wrapper"

    def spec(self, spec: WrapperSpec) -> None:
        """Checks the options against the spaces of what is wrapped, and changes those into what the agent sees.

        An observed part that is added or changed must be set in both `begin` and `observe`. An action whose space is
        changed must be set in `act`.
        """

    def begin(self, slot: Slot) -> None:
        """An episode has begun. The slot has its first observations and masks."""

    def act(self, slot: Slot) -> None:
        """Turns the agent's actions into the environment's. It is called only if the abilities include "actions"."""

    def observe(self, slot: Slot) -> None:
        """The environment has taken a step. If that has ended the episode, the observations are the final ones."""

"""Runs many episodes of a `Game` behind the batched interface."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .bindings import Start, results
from .game import Game, GameSpec, Group, Outcome
from .slots import Rows, deliver, pack_metrics, pack_rewards

NOTHING = Outcome()


class GroupRows(Rows):
    """One group of a game's agents, with the columns that they exchange with the host."""

    def __init__(self, group: Group, first: int) -> None:
        super().__init__(group.spaces, f"{group.name}/")
        self.name = group.name
        self.agents = range(first, first + len(group.teams))
        """The numbers that the group's agents have in a slot."""
        self.zeros = [bytes(row.size) for codec in (self.observations, self.masks) if codec for row in codec.rows]
        """The row of an agent that waits."""


@dataclass
class GameSlot:
    episode: Game
    steps: int = 0
    ended: set[int] = field(default_factory=set)
    """The agents whose own episodes have ended."""
    shown: dict[int, list[bytes]] = field(default_factory=dict)
    """For each agent that has the next turn: its row of each part of the observation, and of each mask."""


class GameSlots:
    """An instance of a game."""

    def __init__(self, plugin: type[Game], count: int) -> None:
        self.slots, self.seeds = [GameSlot(plugin()) for _ in range(count)], dict[int, int]()
        # `spec` is called on every object, since it may set attributes.
        self.spec = [slot.episode.spec() for slot in self.slots][-1]
        if not isinstance(self.spec, GameSpec):
            raise TypeError("a game's `spec` must return a GameSpec")
        self.groups: list[GroupRows] = []
        self.group_of: list[GroupRows] = []
        """The group of each agent."""
        for group in self.spec.groups:
            self.groups.append(GroupRows(group, len(self.group_of)))
            self.group_of += [self.groups[-1]] * len(group.teams)

    def observe(self, slot: GameSlot, agent: int) -> list[bytes]:
        try:
            return self.group_of[agent].pack(slot.episode.observe(agent), slot.episode.mask, agent)
        except ValueError as error:
            if len(self.groups) > 1 and len(error.args) == 1:
                error.args = (f"for agent {agent}, of the group `{self.group_of[agent].name}`: {error}",)
            raise

    def show(self, slot: GameSlot) -> None:
        playing = (agent for agent in range(len(self.group_of)) if agent not in slot.ended)
        slot.shown = {agent: self.observe(slot, agent) for agent in playing if slot.episode.has_turn(agent)}

    def begin(self, slot: GameSlot, seed: int) -> None:
        slot.steps, slot.ended = 0, set()
        slot.episode.reset(Random(seed))
        self.show(slot)

    def advance(self, slot: GameSlot, actions: dict[int, Any]) -> dict[int, Outcome]:
        """Steps one slot, and returns the outcome of each agent that was still playing, under the time limit."""
        agents, given = range(len(self.group_of)), slot.episode.step(actions)
        if not isinstance(given, Mapping) or not all(isinstance(own, Outcome) for own in given.values()):
            wanted = "a dict such as {agent: Outcome(reward, terminated)}, which is {} if nothing has happened"
            raise TypeError(f"a game's `step` must return {wanted}; it returned {given!r:.100}")
        if unknown := [agent for agent in given if agent not in agents]:
            raise ValueError(f"`step` returned an outcome for {unknown[0]!r}, but the agents are 0 to {agents[-1]}")
        slot.steps += 1
        outcomes = {agent: given.get(agent, NOTHING) for agent in agents if agent not in slot.ended}
        if slot.steps >= (self.spec.time_limit or math.inf):
            outcomes = {agent: own._replace(truncated=True) for agent, own in outcomes.items()}
        slot.ended |= {agent for agent, own in outcomes.items() if own.terminated or own.truncated}
        return outcomes

    def is_over(self, slot: GameSlot) -> bool:
        return len(slot.ended) == len(self.group_of)

    def reset(self, starts: list[Start]) -> None:
        for start in starts:
            self.begin(self.slots[start.slot], start.seed)
        self.deliver_turns()

    def step(self, actions: list[bytes], upcoming: list[Start], idle: list[int]) -> None:
        self.seeds |= {start.slot: start.seed for start in upcoming}
        chosen, resting = self.unpack(actions), set(idle)
        outcomes: list[dict[int, Outcome]] = [{} for _ in self.slots]
        finals: dict[str, list[list[bytes]]] = {group.name: [] for group in self.groups}
        terminated, truncated, metrics = bytearray(len(self.slots)), bytearray(len(self.slots)), []
        for index, slot in enumerate(self.slots):
            if index in resting:
                continue
            outcomes[index] = self.advance(slot, {agent: chosen[agent][index] for agent in slot.shown})
            for agent in outcomes[index]:
                if agent in slot.ended:
                    finals[self.group_of[agent].name].append(self.observe(slot, agent))
            if self.is_over(slot):
                cut = any(own.truncated for own in outcomes[index].values())
                terminated[index], truncated[index] = not cut, cut
                metrics.append(pack_metrics(slot.episode.metrics(), self.spec.metrics))
                self.begin(slot, self.seeds.pop(index))
            else:
                self.show(slot)
        for group in self.groups:
            rows = [own.get(agent, NOTHING) for own in outcomes for agent in group.agents]
            results.put(f"{group.name}/reward", pack_rewards([row.reward for row in rows]))
            if finals[group.name]:
                results.put(f"{group.name}/terminated", bytes(bool(row.terminated) for row in rows))
                results.put(f"{group.name}/truncated", bytes(bool(row.truncated) for row in rows))
                deliver(group.finals, finals[group.name])
        if metrics:
            results.put("terminated", bytes(terminated))
            results.put("truncated", bytes(truncated))
            deliver([f"metric.{name}" for name in self.spec.metrics], metrics)
        self.deliver_turns()

    def unpack(self, actions: list[bytes]) -> list[list[Any]]:
        """Decodes the groups' columns into each agent's action in each slot."""
        columns, chosen = iter(actions), []
        for group in self.groups:
            rows, count = group.actions.unpack([next(columns) for _ in group.actions.parts]), len(group.agents)
            chosen += [rows[offset::count] for offset in range(count)]
        return chosen

    def deliver_turns(self) -> None:
        """Delivers who acts next, and what they see."""
        for group in self.groups:
            rows = [slot.shown.get(agent) for slot in self.slots for agent in group.agents]
            deliver(group.now, [row or group.zeros for row in rows])
            results.put(f"{group.name}/turn", bytes(row is not None for row in rows))

    def save(self) -> list[bytes]:
        return [pickle.dumps(slot) for slot in self.slots]

    def load(self, states: list[bytes]) -> None:
        self.slots = [pickle.loads(state) for state in states]

"""Runs many episodes of an `Environment` behind the batched interface."""

import inspect
import math
import pickle
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .bindings import Start, results
from .environment import Environment, Step
from .spaces import Box, Discrete, Parts, Spec

CODES = {"f32": "f", "i32": "i", "u8": "B"}


def flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        yield value
    else:
        for item in value:
            yield from flatten(item)


class Codec:
    """Turns the values of some parts into a row of each one's column, and back."""

    def __init__(self, what: str, parts: Parts, named: bool, masks: bool = False) -> None:
        self.what, self.parts, self.named = what, parts, named
        self.sizes = [space.choices if masks else space.width for space in parts.values()]
        codes = ["?" if masks else CODES[space.dtype] if isinstance(space, Box) else "i" for space in parts.values()]
        self.are_numbers = [isinstance(space, Discrete) and not masks for space in parts.values()]
        self.rows = [struct.Struct(f"<{size}{code}") for size, code in zip(self.sizes, codes, strict=True)]

    def pack(self, value: Any) -> list[bytes]:
        if value is None:
            raise ValueError(f"the {self.what} is None: is a `return` missing?")
        if self.named and not (isinstance(value, dict) and value.keys() >= self.parts.keys()):
            raise ValueError(f"the {self.what} must be a dict with the keys {', '.join(self.parts)}")
        packed = []
        for name, row, size in zip(self.parts, self.rows, self.sizes, strict=True):
            own = value[name] if self.named else value
            try:
                packed.append(row.pack(*own))
            except (struct.error, TypeError, OverflowError):
                packed.append(self.pack_slowly(name, row, size, list(flatten(own))))
        return packed

    def pack_slowly(self, name: str, row: struct.Struct, size: int, numbers: list[Any]) -> bytes:
        if len(numbers) != size:
            raise ValueError(f"the {self.what} `{name}` has {len(numbers)} values, where its space has {size}")
        try:
            return row.pack(*numbers)
        except (struct.error, OverflowError) as error:
            raise ValueError(f"the {self.what} `{name}` cannot be {numbers[:8]}: {error}") from None

    def unpack(self, columns: Sequence[bytes]) -> list[Any]:
        """Decodes the columns into a value for each slot."""
        parts = [
            [values[0] if is_number else values for values in row.iter_unpack(column)]
            for is_number, row, column in zip(self.are_numbers, self.rows, columns, strict=True)
        ]
        return [dict(zip(self.parts, own, strict=True)) for own in zip(*parts, strict=True)] if self.named else parts[0]


class Rows:
    """The columns that agents with the same spaces exchange with the host. Their names start with `prefix`."""

    def __init__(self, spec: Spec, prefix: str = "") -> None:
        masked, self.offer = spec.masked(), spec.offer
        self.observations = Codec("observation", spec.observation, spec.named[0])
        self.actions = Codec("action", spec.action, spec.named[1])
        self.masks = Codec("mask", masked, len(masked) > 1, masks=True) if masked else None
        self.now, self.finals = (
            [f"{prefix}{part}.{name}" for name in spec.observation] + [f"{prefix}{mask}.{name}" for name in masked]
            for part, mask in (("obs", "mask"), ("final", "final_mask"))
        )

    def pack(self, observation: Any, mask: Callable[..., Any], *agent: int) -> list[bytes]:
        """A row of each part of an observation, and of each mask. It calls `mask` only if the spaces need that."""
        if self.offer:
            return self.pack_candidates(self.offer, observation)
        packed = self.observations.pack(observation)
        return packed + self.masks.pack(mask(*agent)) if self.masks else packed

    def pack_candidates(self, name: str, observation: Any) -> list[bytes]:
        """Pads the candidates with zeros. The mask allows each that is on offer, and stopping."""
        named, (most, features) = self.observations.named, self.observations.parts[name].dims
        offered = observation.get(name) if named and isinstance(observation, dict) else observation
        if not isinstance(offered, Sequence) or not all(
            isinstance(own, Sequence) and len(own) == features for own in offered
        ):
            raise ValueError(f"the observation `{name}` must be a list with {features} numbers for each candidate")
        if len(offered) > most:
            raise ValueError(
                f"the observation `{name}` has {len(offered)} candidates, where its space has room for {most}"
            )
        spare = most - len(offered)
        padded = [x for own in offered for x in own] + [0.0] * (spare * features)
        whole = observation | {name: padded} if named and isinstance(observation, dict) else padded
        return [*self.observations.pack(whole), b"\1" * len(offered) + bytes(spare) + b"\1"]


@dataclass
class Slot:
    episode: Environment
    steps: int = 0
    shown: list[bytes] = field(default_factory=list)
    """The slot's current row of each part of the observation, and of each mask."""


class Slots:
    """An instance of an environment."""

    def __init__(self, plugin: type[Environment], count: int) -> None:
        self.slots, self.upcoming = [Slot(plugin()) for _ in range(count)], dict[int, Start]()
        # `spec` is called on every object, since it may set attributes.
        self.spec = spec = [slot.episode.spec() for slot in self.slots][-1]
        if not isinstance(spec, Spec):
            raise TypeError("an environment's `spec` must return a Spec; for several agents, subclass `Game` instead")
        if spec.tasks and len(inspect.signature(self.slots[0].episode.reset).parameters) < 2:
            raise TypeError("the spec lists tasks, so `reset` must take one: write `def reset(self, rng, task=0)`")
        self.rows = Rows(spec)

    def show(self, slot: Slot, observation: Any) -> None:
        slot.shown = self.rows.pack(observation, slot.episode.mask)

    def begin(self, slot: Slot, seed: int, task: int | None) -> Any:
        """Begins an episode, and returns its first observation."""
        slot.steps = 0
        reset: Callable[..., Any] = slot.episode.reset
        observation = reset(Random(seed), task or 0) if self.spec.tasks else reset(Random(seed))
        self.show(slot, observation)
        return observation

    def reset(self, starts: list[Start]) -> None:
        for start in starts:
            self.begin(self.slots[start.slot], start.seed, start.task)
        deliver(self.rows.now, [slot.shown for slot in self.slots])

    def step(self, actions: list[bytes], upcoming: list[Start], idle: list[int]) -> None:
        self.upcoming |= {start.slot: start for start in upcoming}
        count, resting, limit = len(self.slots), set(idle), self.spec.time_limit or math.inf
        rewards, terminated, truncated, finals = [0.0] * count, bytearray(count), bytearray(count), []
        for index, (slot, action) in enumerate(zip(self.slots, self.rows.actions.unpack(actions), strict=True)):
            if index in resting:
                continue
            step = slot.episode.step(action)
            if type(step) is not Step:
                step = as_step(step)
            slot.steps += 1
            self.show(slot, step.observation)
            rewards[index], cut = step.reward, step.truncated or slot.steps >= limit
            if step.terminated or cut:
                terminated[index], truncated[index] = bool(step.terminated), bool(cut)
                finals.append(slot.shown + pack_metrics(slot.episode.metrics(), self.spec.metrics))
                start = self.upcoming.pop(index)
                self.begin(slot, start.seed, start.task)
        results.put("reward", pack_rewards(rewards))
        if finals:
            results.put("terminated", bytes(terminated))
            results.put("truncated", bytes(truncated))
            deliver(self.rows.finals + [f"metric.{name}" for name in self.spec.metrics], finals)
        deliver(self.rows.now, [slot.shown for slot in self.slots])

    def save(self) -> list[bytes]:
        return [pickle.dumps(slot) for slot in self.slots]

    def load(self, states: list[bytes]) -> None:
        self.slots = [pickle.loads(state) for state in states]


def as_step(returned: object) -> Step:
    if not isinstance(returned, tuple) or not 2 <= len(returned) <= 5:
        raise TypeError("`step` must return Step(observation, reward, terminated, truncated)")
    if len(returned) > 3 and isinstance(returned[3], dict):
        raise TypeError("`step` returned an `info` where `truncated` belongs: return whether the episode is cut short")
    # Gymnasium's fifth, `info`, is passed over.
    return Step(*returned[:4])


def pack_rewards(rewards: list[float]) -> bytes:
    try:
        return struct.pack(f"<{len(rewards)}f", *rewards)
    except (struct.error, OverflowError):
        raise ValueError(f"a reward must be a number, and one of these is not: {rewards[:8]}") from None


def pack_metrics(given: Mapping[str, float], names: list[str]) -> list[bytes]:
    if unknown := given.keys() - names:
        raise ValueError(f"the metric `{min(unknown)}` is not among the spec's: {names}")
    return [struct.pack("<f", given.get(name, math.nan)) for name in names]


def deliver(names: list[str], rows: list[list[bytes]]) -> None:
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        results.put(name, b"".join(column))

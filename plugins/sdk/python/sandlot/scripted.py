"""A policy that acts by its own code, written for one agent at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any

from .options import Plugin
from .slots import Codec
from .spaces import Spec


@dataclass
class Turn:
    """What one agent sees. A unit test can make one, and pass it to `act`."""

    observation: Mapping[str, Any]
    """Each part of the observation, by its name. A discrete value is an int, and any other a flat tuple."""
    mask: Mapping[str, Sequence[bool]] = field(default_factory=dict)
    """For each masked part of the action, by its name: whether each choice is allowed."""
    state: bytearray = field(default_factory=bytearray)
    """The agent's memory, as its last turn left it. It has `state_bytes` bytes, all zero when an episode starts."""
    start: bool = False
    """Whether the agent's episode starts here."""
    seed: int = 0
    temperature: float = 0.0
    """0 asks for the best action, 1 for a draw from the policy as it is."""

    @cached_property
    def rng(self) -> Random:
        """The source of this decision's randomness."""
        return Random(self.seed)


class ScriptedPolicy(Plugin):
    """A baseline or an opponent. One object acts for many agents, so what an agent remembers goes in `Turn.state`."""

    kind = "scripted-policy"
    state_bytes: int = 0
    """The bytes that each agent keeps between its turns. `open` may set it."""

    def open(self, spec: Spec) -> None:
        """Prepares for an environment, or raises an `Error` if the policy cannot play it."""

    def act(self, turn: Turn) -> Any:
        """Returns one agent's action: an int for a discrete space, else a sequence. Several parts are a dict."""
        raise NotImplementedError("a scripted policy needs `act`")


class ScriptedAgents:
    """Runs a `ScriptedPolicy` behind the batched interface."""

    def __init__(self, policy: ScriptedPolicy, spec: Spec) -> None:
        self.observations = Codec("observation", spec.visible(), named=True)
        self.masks = Codec("mask", spec.masked(), named=True, masks=True)
        self.actions = Codec("action", dict(spec.action), named=True)
        policy.open(spec)
        self.policy, self.state_bytes = policy, policy.state_bytes

    def act(
        self, columns: Mapping[str, bytes], states: bytes, starts: bytes, seeds: Sequence[int], temperature: float
    ) -> tuple[list[bytes], bytes]:
        """Returns a column for each part of the action, and the agents' new states."""
        observations, masks = (
            codec.unpack([columns[f"{prefix}.{name}"] for name in codec.parts]) or [{}] * len(seeds)
            for prefix, codec in (("obs", self.observations), ("mask", self.masks))
        )
        rows, after, size, parts = [], [], self.state_bytes, self.actions.parts
        for agent, seed in enumerate(seeds):
            state = bytearray(states[agent * size : (agent + 1) * size])
            turn = Turn(observations[agent], masks[agent], state, bool(starts[agent]), seed, temperature)
            action = self.policy.act(turn)
            is_bare = len(parts) == 1 and action is not None and not isinstance(action, dict)
            rows.append(self.actions.pack(dict.fromkeys(parts, action) if is_bare else action))
            if len(turn.state) != size:
                raise ValueError(f"`act` left {len(turn.state)} bytes in `turn.state`, where `state_bytes` is {size}")
            after.append(turn.state)
        return [b"".join(row[part] for row in rows) for part in range(len(parts))], b"".join(after)

"""Calls the methods of a `TensorEnvironment` or a `TensorGame` on the states that the host gives."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .bindings import tensors
from .game import GameSpec
from .spaces import Parts, Spec
from .tensor import Tensor, handle, wrapped
from .tensor_environment import TensorEnvironment, TensorStep, assigned

T = TypeVar("T")


class Recorder:
    """An instance of a tensor environment. Tensors come in and go out as the host's handles."""

    def __init__(self, plugin: type[Any]) -> None:
        self.plugin = plugin()
        self.spec: Spec | GameSpec = self.plugin.spec()
        self.is_game = isinstance(self.spec, GameSpec)
        groups = self.spec.groups if isinstance(self.spec, GameSpec) else []
        self.agents: list[Any] = [group.spaces for group in groups for _ in group.teams] or [self.spec]
        """The spaces of each agent."""
        self.fields: dict[str, list[int]] = {}
        """The shape of each field of the state."""

    def reset(self, task: int) -> list[tuple[str, int]]:
        episode = copy.copy(self.plugin)
        assigned.clear()
        returned = episode.reset(Tensor(task)) if getattr(self.spec, "tasks", None) else episode.reset()
        if returned is not None:
            raise TypeError("a tensor environment's `reset` returns nothing: it sets attributes, which `observe` shows")
        state = [(name, field(episode, name)) for name in list(assigned)]
        self.fields = {name: list(Tensor(x).shape.dims) for name, x in state}
        return state

    def turns(self, state: list[int]) -> list[int]:
        def of_agent(agent: int) -> int:
            return number(self.reading(state, "has_turn", lambda own: own.has_turn(agent)), "what `has_turn` returns")

        return [of_agent(agent) for agent in range(len(self.agents))]

    def observe(self, state: list[int], agent: int) -> tuple[list[int], list[int]]:
        spaces, whose = self.agents[agent], [agent] * self.is_game
        masked = {name: space for name, space in spaces.action.items() if space.masked}
        seen = self.reading(state, "observe", lambda own: own.observe(*whose))
        masks = self.reading(state, "mask", lambda own: own.mask(*whose)) if masked else {}
        if not self.is_game and not masked and type(self.plugin).mask is not TensorEnvironment.mask:
            tensors.caution("`mask` is not used, since no action is masked; write `Discrete(n, masked=True)` in `spec`")
        return (
            by_part("observation", seen, spaces.observation, spaces.named[0]),
            by_part("mask", masks, masked, len(masked) != 1),
        )

    def step(self, state: list[int], actions: list[list[int]]) -> tuple[list[int], list[list[int]]]:
        given = [
            dict(zip(spaces.action, wrapped(parts), strict=True)) if spaces.named[1] else Tensor(parts[0])
            for spaces, parts in zip(self.agents, actions, strict=True)
        ]
        episode = self.episode(wrapped(state))
        steps = episode.step(given) if self.is_game else [episode.step(given[0])]
        if unknown := [name for name in assigned if name not in self.fields]:
            raise ValueError(f"`step` sets `self.{unknown[0]}`, which is not in the state: set it in `reset` too")
        if not isinstance(steps, Sequence) or not all(isinstance(step, TensorStep) for step in steps):
            each = "a list with, for each agent, a " if self.is_game else ""
            raise TypeError(f"`step` must return {each}TensorStep(reward, terminated, truncated)")
        outcomes = [[number(x, f"`{name}`") for name, x in step._asdict().items()] for step in steps]
        return [field(episode, name) for name in self.fields], outcomes

    def metrics(self, state: list[int]) -> list[int]:
        given = self.reading(state, "metrics", lambda own: own.metrics())
        if not isinstance(given, Mapping) or given.keys() != set(self.spec.metrics):
            raise ValueError(f"`metrics` must return a dict with exactly the spec's metrics: {self.spec.metrics}")
        return [number(given[name], f"the metric `{name}`") for name in self.spec.metrics]

    def render(self, state: list[list[float]]) -> Any:
        return self.episode([nested(*pair) for pair in zip(state, self.fields.values(), strict=True)]).render()

    def episode(self, values: Sequence[object]) -> Any:
        """A copy of the plugin's object that has these values in the fields of its state."""
        episode = copy.copy(self.plugin)
        vars(episode).update(zip(self.fields, values, strict=True))
        assigned.clear()
        return episode

    def reading(self, state: list[int], method: str, call: Callable[[Any], T]) -> T:
        """Calls a method that must leave the state as it is."""
        result = call(self.episode(wrapped(state)))
        if assigned:
            raise ValueError(f"`{method}` sets `self.{next(iter(assigned))}`; only `reset` and `step` change the state")
        return result


def field(episode: object, name: str) -> int:
    value = getattr(episode, name)
    if not isinstance(value, Tensor | int | float):
        raise TypeError(
            f"`self.{name}` is part of the state, so it must be a tensor or a number, not a {type(value).__name__}; "
            "join several with `Tensor.stack`, and set what never changes in `spec`"
        )
    return handle(value)


def number(value: object, what: str) -> int:
    if not isinstance(value, Tensor | int | float):
        cure = ": is a `return` missing?" if value is None else ""
        raise TypeError(f"{what} must be a tensor or a number, not {value!r}{cure}")
    return handle(value)


def joined(value: object, what: str) -> int:
    """A tensor as it is, or one flat tensor of all the values in a list."""
    if isinstance(value, list | tuple) and value:
        return Tensor.concat([flat(joined(entry, what)) for entry in value]).handle
    return number(value, what)


def flat(x: int) -> Tensor:
    return Tensor(x).reshape([math.prod(Tensor(x).shape.dims)])


def by_part(what: str, value: Any, parts: Parts, named: bool) -> list[int]:
    if named and not (isinstance(value, Mapping) and value.keys() >= parts.keys()):
        raise ValueError(f"the {what} must be a dict with the keys {', '.join(parts)}")
    return [joined(value[name] if named else value, f"the {what} `{name}`") for name in parts]


def nested(values: list[float], dims: list[int]) -> Any:
    """Values in row-major order, as a float or as nested lists of this shape."""
    if not dims:
        return values[0]
    size = len(values) // dims[0]
    return [nested(values[start : start + size], dims[1:]) for start in range(0, len(values), size)]

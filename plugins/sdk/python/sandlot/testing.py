"""Runs an `Environment` or a `Game` in ordinary Python, for its unit tests."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from . import options as plugin_options
from .canvas import Picture, as_image
from .environment import Environment, Simulation, Step
from .game import Game, Outcome
from .game_slots import GameSlots
from .options import TYPES, Error, Option
from .slots import Rows, Slots, as_step, flatten, pack_metrics, pack_rewards
from .spaces import is_allowed

S = TypeVar("S", bound=Simulation)
E = TypeVar("E", bound=Environment)
G = TypeVar("G", bound=Game)


class Configured(Generic[S]):
    """What both harnesses share: a plugin's class under checked options."""

    _episode: S

    def __init__(self, plugin: type[S], options: Mapping[str, object]) -> None:
        attributes = {key: own for owner in reversed(plugin.__mro__) for key, own in vars(owner).items()}
        declared = {key: own for key, own in attributes.items() if isinstance(own, Option)}
        known = {own.name: own for own in declared.values()}
        if unknown := options.keys() - known.keys():
            name = min(unknown)
            raise Error(f"there is no option `{name}`; {plugin.__name__} has {', '.join(known) or 'none'}", name)
        self._options = {name: checked_option(known[name], value) for name, value in options.items()}
        # The subclass holds the options, so that a test reads the same values between calls as the plugin does in them.
        given = {key: self._options[own.name] for key, own in declared.items() if own.name in options}
        self._plugin: Any = type(plugin.__name__, (plugin,), given)
        self._playing = False
        self.metrics: dict[str, float] = {}
        """The metrics of the last episode that has ended."""

    def render(self) -> Picture:
        """Draws the episode as it is now. It raises an error if the sandbox would refuse the picture."""
        with self._configured():
            picture = self._episode.render()
        as_image(picture)
        return picture

    def _require_playing(self) -> None:
        if not self._playing:
            raise ValueError("no episode is under way: call `reset` first")

    def _finish(self, metrics: list[str]) -> None:
        self._playing, self.metrics = False, dict(self._episode.metrics())
        pack_metrics(self.metrics, metrics)

    @contextlib.contextmanager
    def _configured(self) -> Iterator[None]:
        """Gives the options to code that reads them from the class, and takes them back so that no other test sees them."""
        before, plugin_options.values = plugin_options.values, self._options
        try:
            yield
        finally:
            plugin_options.values = before


class Harness(Configured[E]):
    """Plays one object of an environment's class as the sandbox does. The keywords are the environment's options.

    It applies the time limit, and raises an error if a value does not have the size of its space.
    """

    def __init__(self, plugin: type[E], /, **options: object) -> None:
        if issubclass(plugin, Game):
            raise TypeError(f"{plugin.__name__} is a game, so test it with `GameHarness`")
        super().__init__(plugin, options)
        with self._configured():
            self._slots = Slots(self._plugin, 1)
        self._slot = self._slots.slots[0]
        episode: Any = self._slot.episode
        self._episode = episode
        self.environment: E = episode
        """The object under test, whose attributes a test may read and set."""
        self.spec = self._slots.spec

    def reset(self, seed: int = 0, task: int = 0) -> Any:
        """Begins an episode with the random numbers that this seed gives in the sandbox. Returns the observation.

        `task` is a position in the spec's list of tasks.
        """
        if task not in range(len(self.spec.tasks) or 1):
            raise ValueError(f"there is no task {task!r}: the spec lists {len(self.spec.tasks)}")
        with self._configured():
            observation = self._slots.begin(self._slot, seed, task)
        self._playing = True
        return observation

    def step(self, action: Any) -> Step:
        """Takes a step. It refuses an action that Sandlot would never give: one outside its space, or masked."""
        self._require_playing()
        with self._configured():
            step = self._slot.episode.step(checked_action(self._slots.rows, self._slot.shown, action))
            step = step if type(step) is Step else as_step(step)
            self._slot.steps += 1
            self._slots.show(self._slot, step.observation)
            truncated = bool(step.truncated) or self._slot.steps >= (self.spec.time_limit or math.inf)
            if step.terminated or truncated:
                self._finish(self.spec.metrics)
        return Step(step.observation, float(step.reward), bool(step.terminated), truncated)


class GameHarness(Configured[G]):
    """Plays one object of a game's class as the sandbox does. The keywords are the game's options.

    It applies the time limit, and raises an error if a value does not have the size of its space.
    """

    def __init__(self, plugin: type[G], /, **options: object) -> None:
        if issubclass(plugin, Environment):
            raise TypeError(f"{plugin.__name__} has one agent, so test it with `Harness`")
        super().__init__(plugin, options)
        with self._configured():
            self._slots = GameSlots(self._plugin, 1)
        self._slot = self._slots.slots[0]
        episode: Any = self._slot.episode
        self._episode = episode
        self.game: G = episode
        """The object under test, whose attributes a test may read and set."""
        self.spec = self._slots.spec

    @property
    def turns(self) -> list[int]:
        """The agents that act in the next step."""
        if not self._playing:
            return []
        with self._configured():
            # The test may have set up a position since the last step.
            self._slots.show(self._slot)
        return list(self._slot.shown)

    @property
    def is_over(self) -> bool:
        """Whether the episode has ended for every agent."""
        return self._slots.is_over(self._slot)

    def reset(self, seed: int = 0) -> None:
        """Begins an episode with the random numbers that this seed gives in the sandbox."""
        with self._configured():
            self._slots.begin(self._slot, seed)
        self._playing = True

    def observe(self, agent: int) -> Any:
        """What an agent sees now."""
        with self._configured():
            self._slots.observe(self._slot, agent)
            return self.game.observe(agent)

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        """Takes a step, with an action for each agent in `turns`. Returns the outcome of each that was still playing.

        It refuses an action that Sandlot would never give: one out of turn, outside its space, or masked.
        """
        self._require_playing()
        turns, slots, slot = self.turns, self._slots, self._slot
        if not isinstance(actions, Mapping) or actions.keys() != set(turns):
            raise ValueError(f"it is the turn of the agents {turns}, so `step` takes a dict with just those keys")
        checked = {agent: checked_action(slots.group_of[agent], slot.shown[agent], actions[agent]) for agent in turns}
        with self._configured():
            outcomes = slots.advance(slot, checked)
            pack_rewards([own.reward for own in outcomes.values()])
            for agent in outcomes.keys() & slot.ended:
                slots.observe(slot, agent)
            slots.show(slot)
            if self.is_over:
                self._finish(self.spec.metrics)
        return outcomes


def checked_action(rows: Rows, shown: list[bytes], action: Any) -> Any:
    """The action as the plugin would be given it, after the observation and the masks that are `shown`."""
    action = rows.actions.unpack(rows.actions.pack(action))[0]
    masks = iter(shown[len(rows.observations.parts) :])
    for name, space in rows.actions.parts.items():
        value = action[name] if rows.actions.named else action
        if not is_allowed(space, list(flatten(value)), next(masks) if space.masked else None):
            raise ValueError(f"the action `{name}` cannot be {value}: it is masked, or outside {space}")
    return action


def checked_option(option: Option[Any], value: object) -> object:
    """The value as the plugin would be given it. It raises an `Error` if the declaration does not allow it."""
    keys: Mapping[str, Any] = option.keys
    kind, is_list = keys["type"].removesuffix("s"), keys["type"].endswith("s")
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    items = [float(item) if kind == "float" and type(item) is int else item for item in items]
    if is_list != isinstance(value, list | tuple) or any(TYPES.get(type(item)) != kind for item in items):
        raise Error(f"the option `{option.name}` is of the type {keys['type']}, so it cannot be {value!r}", option.name)
    for item in items:
        if not (keys.get("min", item) <= item <= keys.get("max", item) and item in keys.get("choices", [item])):
            limits = ", ".join(f"{key} = {keys[key]}" for key in ("min", "max", "choices") if key in keys)
            raise Error(f"the option `{option.name}` cannot be {item!r}: it has {limits}", option.name)
    return items if is_list else items[0]

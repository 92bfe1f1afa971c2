"""The WIT package's exports, for the plugin that `adopt` finds. Each class is named for an interface."""

import contextlib
import functools
import importlib.util
import io
import json
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import environment, scripted_policy, tensor_environment
from wit_world.exports.render import Image
from wit_world.imports import host, networks, types

from . import algorithm, loading, options
from .canvas import as_image
from .decisions import said
from .game import Game
from .game_slots import GameSlots
from .network import Head, Memory, Request
from .scripted import ScriptedAgents
from .slots import Slots
from .spaces import Spec, parts_from_json
from .stage import Control, Row, StageContext
from .tensor import Tensor, handles, wrapped
from .tensor.shapes import Applying
from .tensor_recorder import Recorder
from .tracebacks import Source, explain, keep_lines
from .watch import renew_watches
from .wrapper_slots import WrapperSlots, outer_spec

__all__ = [
    "Algorithm",
    "AlgorithmState",
    "Environment",
    "EnvironmentState",
    "Live",
    "NetworkPolicy",
    "Plugin",
    "Render",
    "ScriptedPolicy",
    "Stage",
    "TensorEnvironment",
    "Wrapper",
]

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


class Own:
    """The one plugin that this instance holds: its class, its description, and the object made from it."""

    description: str
    plugin: Any
    made: Any


def adopt(name: str) -> None:
    """Imports `plugin.py`, and finds the plugin in it. `name` is its folder's."""
    found = loading.find_class(loading.import_plugin())
    Own.description, Own.plugin = json.dumps(found.describe(name)), found


def build(name: str, report: str) -> None:
    """Adopts the plugin while `plugin build` runs. If that fails, the reason is written to the file `report`."""
    try:
        found = importlib.util.find_spec("plugin")
        Source.folder = os.path.dirname((found and found.origin) or "") + "/"
        adopt(name)
    except BaseException as error:
        Path(report).write_text(explain(error, "in plugin.py"), "utf-8")
        raise
    keep_lines()


def wake() -> None:
    """Resets the buffering that the snapshot has frozen. In the runner, it then adopts the plugin from its source."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    if not hasattr(Own, "plugin"):
        try:
            adopt(Path(Source.folder, ".name").read_text("utf-8"))
        except BaseException as error:
            host.abort(explain(error, "in plugin.py"))
            raise


def exported(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except options.Error as error:
            raise Err(types.Failure(str(error), error.option)) from None
        except BaseException as error:
            host.abort(explain(error))
            raise

    return guarded


def failing_with_text(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Adapts an `exported` function to an interface whose errors are plain strings."""

    @functools.wraps(function)
    def adapted(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Err as error:
            raise Err(error.value.message) from None

    return adapted


@contextlib.contextmanager
def pickling() -> Iterator[None]:
    """Turns a failure to pickle the plugin's state into an error that the host can report."""
    try:
        yield
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise options.Error(f"it cannot be pickled: {error}") from None


def start(given: str) -> None:
    """Stores the options. It also reseeds `random`, which would otherwise be the same in every instance."""
    seed = os.urandom(16)
    wake()
    random.seed(seed)
    options.values.update(json.loads(given))


class Plugin(exports.Plugin):
    def describe(self) -> str:
        wake()
        return Own.description


class Live(exports.Live):
    def set(self, name: str, value: float) -> None:
        options.values[name] = value


class Environment(exports.Environment):
    @exported
    def spec(self, options: str) -> str:
        start(options)
        return json.dumps(Own.plugin().spec().to_json())

    @exported
    def open(self, options: str, slots: int) -> None:
        start(options)
        Own.made = GameSlots(Own.plugin, slots) if issubclass(Own.plugin, Game) else Slots(Own.plugin, slots)

    @exported
    def reset(self, starts: list[environment.Start]) -> None:
        Own.made.reset(starts)

    @exported
    def step(self, actions: list[bytes], upcoming: list[environment.Start], idle: list[int]) -> None:
        Own.made.step(actions, upcoming, idle)


class EnvironmentState(exports.EnvironmentState):
    @exported
    def save(self) -> list[bytes]:
        with pickling():
            return list(Own.made.save())

    @exported
    def load(self, states: list[bytes]) -> None:
        Own.made.load(states)


class Render(exports.Render):
    @exported
    def render(self, slot: int) -> Image:
        return Image(*as_image(Own.made.slots[slot].episode.render()))


class TensorEnvironment(exports.TensorEnvironment):
    @exported
    def open(self, options: str) -> str:
        start(options)
        Own.made = Recorder(Own.plugin)
        return json.dumps(Own.made.spec.to_json() | said)

    @exported
    def reset(self, task: int) -> list[tuple[str, int]]:
        return list(Own.made.reset(task))

    @exported
    def turns(self, state: list[int]) -> list[int]:
        return list(Own.made.turns(state))

    @exported
    def observe(self, state: list[int], agent: int) -> tensor_environment.View:
        return tensor_environment.View(*Own.made.observe(state, agent))

    @exported
    def step(self, state: list[int], actions: list[list[int]]) -> tensor_environment.Stepped:
        after, outcomes = Own.made.step(state, actions)
        return tensor_environment.Stepped(after, [tensor_environment.Outcome(*own) for own in outcomes])

    @exported
    def metrics(self, state: list[int]) -> list[int]:
        return list(Own.made.metrics(state))

    @exported
    def render(self, state: list[list[float]]) -> tensor_environment.Picture:
        return tensor_environment.Picture(*as_image(Own.made.render(state)))


class NetworkPolicy(exports.NetworkPolicy):
    @exported
    def create(self, options: str, request: str) -> str:
        start(options)
        Applying.policy = True
        Own.made, asked = Own.plugin(), json.loads(request)
        heads = [Head(head["name"], head["size"], head["gain"]) for head in asked["heads"]]
        layout = Own.made.create(Request(parts_from_json(asked["inputs"]), heads))
        return json.dumps({"format": 1} | layout._asdict() | said)

    @exported
    def apply(self, inputs: list[int], memory: list[int], starts: int | None) -> networks.Applied:
        outputs, after = Own.made.apply(
            wrapped(inputs), Memory(wrapped(memory), None if starts is None else Tensor(starts))
        )
        return networks.Applied(handles(outputs), handles(after))


class ScriptedPolicy(exports.ScriptedPolicy):
    @failing_with_text
    @exported
    def open(self, options: str, spec: str) -> int:
        start(options)
        Own.made = ScriptedAgents(Own.plugin(), Spec.from_json(json.loads(spec)))
        return int(Own.made.state_bytes)

    @failing_with_text
    @exported
    def act(self, turn: scripted_policy.Turn) -> scripted_policy.Decision:
        columns = {column.name: column.data for column in turn.columns}
        return scripted_policy.Decision(*Own.made.act(columns, turn.state, turn.starts, turn.seeds, turn.temperature))


class Algorithm(exports.Algorithm):
    @exported
    def setup(self, options: str, context: str) -> str:
        start(options)
        Own.made, told = Own.plugin(), json.loads(context)
        run = algorithm.Context(Spec.from_json(told["spec"]), told["envs"])
        run.agents, run.has_data = told.get("agents", 1), told.get("has_data", False)
        run.in_game = told.get("in_game", False)
        data = Own.made.setup(run)
        if not isinstance(data, algorithm.Data):
            raise TypeError(
                "`setup` must return the data that it wants: Rollout, Replay, Recorded, Fragments or Episodes"
            )
        return json.dumps({"format": 1, "data": {"kind": type(data).__name__.lower()} | data._asdict()} | said)

    @exported
    def update(self) -> None:
        Own.made.update(algorithm.Learner())


class AlgorithmState(exports.AlgorithmState):
    @exported
    def save(self) -> bytes:
        return bytes(Own.made.save())

    @exported
    def load(self, state: bytes) -> None:
        Own.made.load(state)


class Wrapper(exports.Wrapper):
    @exported
    def spec(self, options: str, inner: str) -> str:
        start(options)
        document = json.loads(inner)
        outer_spec(Own.plugin(), document).write(document)
        return json.dumps(document | said)

    @exported
    def open(self, options: str, inner: str, slots: int) -> None:
        start(options)
        Own.made = WrapperSlots(Own.plugin, json.loads(inner), slots)

    @exported
    def begin(self, slots: list[int], seeds: list[int]) -> None:
        Own.made.begin(slots, seeds)

    @exported
    def act(self, idle: list[int]) -> None:
        Own.made.run_unless_idle("act", idle)

    @exported
    def observe(self, idle: list[int]) -> None:
        Own.made.run_unless_idle("observe", idle)


class Stage(exports.Stage):
    @exported
    def open(self, options: str, context: str) -> None:
        start(options)
        Own.made = Own.plugin()
        Own.made.open(StageContext(json.loads(context)), Control())

    @exported
    def observe(self, row: str) -> None:
        Own.made.observe(Row(json.loads(row)), Control())

    @exported
    def save(self) -> bytes:
        with pickling():
            return pickle.dumps(Own.made)

    @exported
    def load(self, state: bytes) -> None:
        Own.made = renew_watches(pickle.loads(state), Own.made)

"""The result of an evaluation, and the evaluation of a function that the user has written."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from sandlot.scripted import ScriptedPolicy

from .arguments import Count, explains_calls
from .environments import Environment, assignments, env_settings
from .errors import InputError
from .process import Process
from .spaces import Spaces, describe

Heuristic = Callable[..., Any]
"""A function from one observation, and perhaps its mask, to an action."""


@dataclass(frozen=True)
class Evaluation:
    """What an evaluation has found. Returns are the environment's own, never normalised."""

    episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    unfinished: int
    """The number of episodes that were given up at `eval.max_length`."""
    metrics: dict[str, float]
    """The mean of each of the environment's metrics, and in a game the shares of wins, draws and losses."""
    step: int | None = None
    """The step of the agent's checkpoint. A function has none."""
    splits: dict[str, Any] | None = field(default=None, repr=False)
    """For an environment with tasks: how the scores compare with the baselines, over each split."""
    tasks: list[dict[str, Any]] | None = field(default=None, repr=False)
    """For an environment with tasks: a row for each, with its score."""

    @classmethod
    def from_json(cls, result: Mapping[str, Any]) -> "Evaluation":
        """Reads what `sandlot eval --json` prints, in which a mean of no values is null."""
        given = {own.name: result[own.name] for own in fields(cls) if own.name in result}
        means = {key: number(given[key]) for key in ("mean_return", "std_return", "mean_length")}
        metrics = {name: number(mean) for name, mean in given["metrics"].items()}
        return cls(**{**given, **means, "metrics": metrics})


def number(value: float | None) -> float:
    return float("nan") if value is None else value


def takes_mask(function: Heuristic) -> bool:
    """Whether a function has a second parameter that needs a value, or that has `mask` in its name."""
    with suppress(ValueError, IndexError):
        second = list(inspect.signature(function).parameters.values())[1]
        if second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD):
            return second.default is second.empty or "mask" in second.name
    return False


class Player:
    """A function that plays one group of agents."""

    def __init__(self, function: Heuristic, spaces: Spaces) -> None:
        self.function, self.spaces, self.takes_mask = function, spaces, takes_mask(function)

    def choose(self, observation: Any, mask: Any) -> list[bytes]:
        """Calls the function, and returns its action's row of each column."""
        action = self.function(observation, mask) if self.takes_mask else self.function(observation)
        try:
            return self.spaces.action_to_host(action)
        except InputError as error:
            is_pair = isinstance(action, tuple) and len(action) == 2
            if is_pair and (action[1] is None or not self.spaces.acted[0].path):
                error.help = "`predict` gives `(action, state)`; return only the first, as in `model.predict(obs)[0]`"
            raise

    def act(self, process: Process, rows: int) -> None:
        """Reads the observations of so many agents from the host, and answers with their actions."""
        columns = process.stdout.read(rows * self.spaces.input_bytes)
        if len(columns) < rows * self.spaces.input_bytes:
            raise process.death()
        actions = [self.choose(seen, mask) for seen, mask in self.spaces.inputs_from_host(columns, rows)]
        answer = b"".join(row for column in zip(*actions, strict=True) for row in column)
        # If the host has died, the next `receive` says why.
        with suppress(BrokenPipeError):
            process.stdin.write(answer)
            process.stdin.flush()


def players_for(function: Heuristic | Mapping[str, Heuristic], groups: list[dict[str, Any]]) -> list[Player]:
    """The player of each group."""
    names = [group["name"] for group in groups]
    functions = function if isinstance(function, Mapping) else dict.fromkeys(names, function)
    if set(functions) != set(names):
        raise InputError(f"there are functions for {list(functions)}, but the environment's groups are {names}")
    return [Player(functions[group["name"]], Spaces(group["spaces"])) for group in groups]


def check_function(function: object) -> None:
    """Refuses what cannot be a heuristic, before any environment is started."""
    from .agent import Agent  # That module imports this one.

    if isinstance(getattr(function, "__self__", function), Agent):
        advice = "call `agent.evaluate(episodes, seed=seed)`, which plays the same episodes"
        raise InputError("`sandlot.evaluate` scores a function of yours, and not an agent", help=advice)
    if isinstance(function, ScriptedPolicy) or (isinstance(function, type) and issubclass(function, ScriptedPolicy)):
        advice = (
            "pass a function of the observation, or score the plugin with `sandlot eval --env ENV --policy FOLDER/`"
        )
        raise InputError("`sandlot.evaluate` scores a function of yours, and not a scripted policy", help=advice)
    if not callable(function) or (hasattr(function, "reset") and isinstance(function, type)):
        advice = "the function comes first, as in `sandlot.evaluate(lambda observation: 0, env)`"
        raise InputError(f"`function` must be callable with an observation, but is {describe(function)}", help=advice)


@explains_calls
def evaluate(
    function: Heuristic | Mapping[str, Heuristic],
    env: Environment,
    episodes: Count | None = None,
    *,
    seed: Count | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores a function on the episodes that `Agent.evaluate` plays, given the same `episodes` and `seed`.

    The function gets one observation, and the action mask if it has a second parameter. It returns the action.
    Episodes are played side by side, so it must remember nothing from call to call. For a game, `function` may be a
    dict with one for each group. `env` and `settings` are as in `train`.
    """
    for own in function.values() if isinstance(function, Mapping) else [function]:
        check_function(own)
    given = {key: value for key, value in {"eval.episodes": episodes, "run.seed": seed}.items() if value is not None}
    chosen = [*assignments(settings), *assignments(given)]
    with env_settings(env) as named, Process(["score", *(f"--set={own}" for own in [*named, *chosen])]) as process:
        players = players_for(function, process.receive()["groups"])
        while "evaluation" not in (line := process.receive()):
            players[line["group"]].act(process, line["rows"])
        return Evaluation.from_json(line["evaluation"])

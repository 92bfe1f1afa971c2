"""`train`, `load`, and the `Agent` that both give. An agent is a checkpoint in a run's folder."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from .arguments import Count, Name, PluginName, as_text, counts, explains_calls, names, overrides
from .data_sets import Data, data_settings
from .display import learning_curve
from .environments import Environment, env_name, refuse_while_imported
from .errors import InputError, SandlotError
from .evaluation import Evaluation
from .prediction import Predictor
from .process import ask
from .progress import write_line
from .training import Callback, Row, Training, with_nans

if TYPE_CHECKING:
    from gymnasium import Space


class Agent:
    """A trained agent. Get one from `sandlot.train` or `sandlot.load`."""

    path: Path
    """The run's folder."""
    checkpoint: str
    """The checkpoint, as `sandlot.load` and the command line name it: `DIR`, `DIR@best` or `DIR@STEP`."""
    step: int
    """The steps that the checkpoint has been trained for."""
    settings: dict[str, Any]
    """The value of every key of the config at that checkpoint, by its dotted name."""

    def __init__(
        self,
        run: Name,
        *,
        group: str | None = None,
        bare: bool = False,
        allow_programs: bool = False,
        allow_dir: Sequence[Name] = (),
        limits: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(allow_programs, bool):
            raise InputError(f"`allow_programs` takes True or False, not {allow_programs!r:.80}")
        if isinstance(allow_dir, (str, os.PathLike)) or not isinstance(allow_dir, Sequence):
            raise InputError(f"`allow_dir` takes a list of folders, not {allow_dir!r:.80}")
        if not (limits is None or isinstance(limits, Mapping)):
            raise InputError(f'`limits` takes a dict, such as {{"memory_mb": 4096}}, not {limits!r:.80}')
        self.group = None if group is None else as_text("group", group)
        """In a game whose groups have policies of their own: the group that `predict` and `export` act for."""
        self.bare = bool(bare)
        """Whether `predict` and `export` leave out the wrappers that changed observations or actions in training."""
        self.summary: dict[str, Any] | None = None
        """What `sandlot train --json` prints, for the last `train` or `learn` of this object that has returned."""
        self._trust = ["--allow-programs"] * allow_programs
        """The flags by which the user has let the run do more than a stranger's may."""
        self._trust += overrides({f"limits.{name}": value for name, value in (limits or {}).items()})
        self._trust += [f"--allow-dir={os.path.abspath(as_text('allow_dir', folder))}" for folder in allow_dir]
        self._predictor: Predictor | None = None
        if os.path.isfile(run := as_text("run", run)):
            advice = "name the folder that training wrote to; `train(init=FILE)` starts from a safetensors export"
            raise InputError(f"{run} is a file, and an agent is loaded from a run's folder", help=advice)
        self._point_at(run)

    def _point_at(self, run: str) -> None:
        """Makes this the agent of a checkpoint, which the host reads and checks."""
        found = ask(["describe", *names(group=self.group), "--", run])
        self.close()
        self.path = Path(os.path.abspath(found["run"]))
        self.checkpoint, self.step, self.settings = f"{self.path}{found['suffix']}", found["step"], found["settings"]

    @property
    def _pinned(self) -> str:
        """The checkpoint by its step. `DIR` and `DIR@best` come to mean other weights when the run trains on."""
        return f"{self.path}@{self.step}"

    def _predicting(self) -> Predictor:
        if self._predictor is None:
            self._predictor = Predictor(self._pinned, self.group, bare=self.bare, trust=self._trust)
        return self._predictor

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        *,
        last_reward: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or a batch, and the state to pass next time. No environment is started."""
        return self._predicting().predict(
            observation, state, episode_start, deterministic, action_masks, last_reward=last_reward
        )

    @property
    def observation_space(self) -> Space[Any]:
        """The space of one observation, as the environment has it."""
        return cast("Space[Any]", self._predicting().observation_space)

    @property
    def action_space(self) -> Space[Any]:
        """The space of one action, as the environment has it."""
        return cast("Space[Any]", self._predicting().action_space)

    @explains_calls
    def evaluate(
        self,
        episodes: Count | None = None,
        *,
        seed: Count | None = None,
        explore: bool = False,
        opponent: PluginName | None = None,
        record: Name | None = None,
        csv: Name | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Evaluation:
        """Plays episodes in the run's environment, as `sandlot eval` does with the flags of the same names."""
        flags = [*counts(episodes=episodes, seed=seed), *names(opponent=opponent, record=record, csv=csv)]
        flags += ["--explore"] * bool(explore) + overrides(settings)
        return Evaluation.from_json(ask(["eval", *self._trust, *flags, "--", self._pinned]))

    @explains_calls
    def learn(
        self,
        steps: Count | None = None,
        *,
        device: str | None = None,
        settings: Mapping[str, Any] | None = None,
        callback: Callback | None = None,
        verbose: bool = True,
    ) -> Agent:
        """Resumes the run until it has taken `steps` in all, as `sandlot resume` does. Returns this same agent."""
        refuse_while_imported()
        flags = [*self._trust, *counts(steps=steps), *names(device=device), *overrides(settings)]
        training = Training(callback, verbose)
        try:
            summary = training.run(["resume", *flags, "--", self.checkpoint])
        except BaseException as error:
            if training.folder:
                with suppress(SandlotError):
                    self._point_at(training.folder)
                    hand_over(self, error)
            raise
        # A checkpoint at which the run was already over has not become the run's last.
        if training.has_trained:
            self._point_at(summary["run"])
        elif summary["ending"] == "steps":
            write_line(
                f"warning: the run has {summary['steps']} steps already; `steps` is the new total, not an addition"
            )
        self._trust += [flag for flag in overrides(settings) if flag.startswith("--set=limits")]
        self.summary = summary
        return self

    @explains_calls
    def export(
        self,
        path: Name,
        *,
        format: Literal["onnx", "wasm", "safetensors"] | None = None,
        spaces: Literal["sandlot", "env"] | None = None,
        bare: bool = False,
    ) -> Path:
        """Writes the policy to a file, as `sandlot export` does. The format follows from the extension by default."""
        flags = [f"--out={as_text('path', path)}", *names(format=format, spaces=spaces, group=self.group)]
        flags += ["--bare"] * bool(bare or self.bare)
        return Path(ask(["export", *self._trust, *flags, "--", self._pinned])["file"])

    def metrics(self) -> list[Row]:
        """Every row of the run's `metrics.jsonl`, as `pandas.DataFrame` takes them. A missing number is NaN."""
        rows, file = [], self.path / "metrics.jsonl"
        for line in file.read_bytes().splitlines() if file.is_file() else []:
            # The last line of a run that is in progress may not be whole.
            with suppress(ValueError, AttributeError):
                rows.append(with_nans(json.loads(line)))
        return rows

    def close(self) -> None:
        """Ends the process that `predict` keeps. The agent can still be used, and starts another when it needs one."""
        predictor, self._predictor = self._predictor, None
        if predictor is not None:
            predictor.close()

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one in an environment that plays against this agent, starts a process of its own."""
        return self.__dict__ | {"_predictor": None}

    def __repr__(self) -> str:
        return f"<sandlot.Agent {self.checkpoint!r} at step {self.step:,}>"

    def _repr_svg_(self) -> str:
        """The learning curve, which is what a notebook shows."""
        return learning_curve(f"Mean return of {self.path.name}; the agent is at step {self.step:,}", self.metrics())


def hand_over(agent: Agent, error: BaseException) -> None:
    """Keeps an agent within reach of a caller who gets an exception in place of it."""
    write_line(f"the run is saved at step {agent.step}; `sandlot.load({str(agent.path)!r})` gives its agent")
    if isinstance(error, (SandlotError, KeyboardInterrupt)):
        error.__dict__["agent"] = agent


def own_agent(folder: str) -> Agent:
    """The agent of a run that has just been made, which keeps the folders and the limits that the user has granted."""
    agent = Agent(folder)
    agent._trust = [f"--allow-dir={path}" for key, path in agent.settings.items() if key.startswith("folders.")]
    agent._trust += overrides({key: value for key, value in agent.settings.items() if key.startswith("limits.")})
    return agent


@explains_calls
def train(
    recipe: Name | None = None,
    *,
    env: Environment | None = None,
    data: Data | None = None,
    algorithm: PluginName | None = None,
    policy: PluginName | None = None,
    steps: Count | None = None,
    seed: Count | None = None,
    device: str | None = None,
    out: Name | None = None,
    init: Name | Agent | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Agent:
    """Trains an agent, as `sandlot train` does with the flags of the same names.

    `env` may also be a class or a function, even one from a notebook. Any plugin may be given as a class that is
    written with the plugin SDK. `settings` has what `--set` would, such as `{"algorithm.lr": 1e-3}`. `callback` is
    given each row of metrics, and returns False to stop the run, or a dict to set live options.
    `data` is a data set to learn from: the path of an `.npz` file, or a dict of the arrays that one would hold.
    Without `verbose`, there is no progress bar, and only warnings are shown.

    Ctrl-C saves the run and raises `KeyboardInterrupt`, whose attribute `agent` is the agent so far.
    """
    refuse_while_imported()
    if callable(recipe) or hasattr(recipe, "reset"):
        example = getattr(recipe, "__name__", "") if isinstance(recipe, type) else "Shop"
        advice = f"pass an environment's class or function by name, as in `sandlot.train(env={example})`"
        raise InputError(f"the first argument of `train` is a recipe, not {recipe!r:.80}", help=advice)
    init = init._pinned if isinstance(init, Agent) else init
    flags = names(algorithm=algorithm, policy=policy, device=device, out=out, init=init)
    flags += counts(steps=steps, seed=seed) + overrides(settings)
    flags += [] if recipe is None else ["--", as_text("recipe", recipe)]
    training = Training(callback, verbose)
    with nullcontext() if env is None else env_name(env) as name, data_settings(data) as source:
        try:
            summary = training.run(["train", *names(env=name), *overrides(source), *flags])
        except BaseException as error:
            if training.folder:
                with suppress(SandlotError):
                    hand_over(own_agent(training.folder), error)
            raise
    agent = own_agent(summary["run"])
    agent.summary = summary
    return agent


@explains_calls
def load(
    run: Name,
    *,
    group: str | None = None,
    bare: bool = False,
    allow_programs: bool = False,
    allow_dir: Sequence[Name] = (),
    limits: Mapping[str, float] | None = None,
) -> Agent:
    """The agent of a checkpoint: `DIR` for a run's last, `DIR@best` or `DIR@STEP`. Nothing in the folder is run.

    `evaluate` and `learn` start the run's environment. If that is Python code or another program, and the run is a
    stranger's or has been changed, they need `allow_programs`. `allow_dir` lists the folders within which the run's
    plugins may read, and `limits` raises keys of `[limits]`, which a run's folder cannot do by itself.

    `group` chooses a policy, in a game whose groups each have their own. `bare` uses the policy without the wrappers
    that changed its observations or actions in training.
    """
    return Agent(run, group=group, bare=bare, allow_programs=allow_programs, allow_dir=allow_dir, limits=limits)

"""`sandlot.evaluate` scores a function on the episodes that an agent plays."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import sandlot
from acting_envs import CarriesMask, ChannelsFirst, Chase, Masked, Nested, Noise
from sandlot_host.errors import InputError

SMALL = {"run.threads": 1, "eval.every": 0}


@pytest.mark.parametrize(
    ("env", "settings", "episodes"),
    [
        ("acrobot", {"eval.max_length": 20}, 130),
        ("connect-four", {"eval.opponent": "connect-four-blocker"}, 9),
        ("shortlist", {"env.tasks": 6}, None),
        (Nested, {"run.envs": 2}, 5),
        (ChannelsFirst, {"run.envs": 2}, 5),
        (Masked, {"run.envs": 2}, 5),
        (CarriesMask, {"run.envs": 2}, 5),
    ],
)
def test_a_function_that_asks_an_agent_gets_the_agents_score(
    env: Any, settings: dict[str, Any], episodes: int | None, tmp_path: Path
) -> None:
    with sandlot.train(env=env, steps=1, device="cpu", out=tmp_path / "run", settings=SMALL | settings) as agent:
        space = agent.observation_space if isinstance(env, str) else env.observation_space

        def ask(observation: Any, mask: Any) -> Any:
            assert isinstance(env, str) or space.contains(observation)
            return agent.predict(observation, action_masks=mask)[0]

        found = sandlot.evaluate(ask, env, episodes=episodes, seed=7, settings=settings)
        # The text of NaN equals itself.
        assert str(vars(found)) == str(vars(dataclasses.replace(agent.evaluate(episodes, seed=7), step=None)))


def test_it_is_called_once_for_each_step_and_keeps_its_own_defaults() -> None:
    gains = []

    def lean(observation: Any, gain: float = 0.5) -> bool:
        gains.append(gain)
        return bool(observation[2] + gain * observation[3] > 0)

    found = sandlot.evaluate(lean, "cartpole", episodes=3)
    assert (found.episodes, found.mean_return, found.step, gains) == (3, 500, None, [0.5] * 1500)
    gains.clear()
    short = sandlot.evaluate(lambda observation: not lean(observation), "cartpole")
    assert short.episodes == 100 and len(gains) == round(100 * short.mean_length)


def test_a_box_is_clipped_and_the_seed_chooses_the_episodes() -> None:
    def score(torque: float, seed: int) -> float:
        return sandlot.evaluate(lambda _: [torque], "pendulum", episodes=2, seed=seed).mean_return

    assert score(2, seed=1) == score(9, seed=1) != score(2, seed=2)


def test_an_agent_is_sent_to_its_own_method(tmp_path: Path) -> None:
    agent = sandlot.train(env="cartpole", steps=1, device="cpu", out=tmp_path / "run", settings=SMALL)
    for given in list[Any]([agent, agent.predict]):
        with pytest.raises(InputError, match=r"call `agent\.evaluate"):
            sandlot.evaluate(given, "cartpole")


def test_the_functions_own_exception_comes_back() -> None:
    with pytest.raises(ZeroDivisionError):
        sandlot.evaluate(lambda _: 1 // 0, Noise, episodes=2)


@pytest.mark.parametrize(
    ("function", "env", "settings", "phrase"),
    [
        (3, "cartpole", {}, "`function` must be callable"),
        (Noise, min, {}, "the function comes first"),
        (lambda _: (0, None), "cartpole", {}, "`predict` gives `(action, state)`"),
        (lambda _: 2, "cartpole", {}, "the action has the int64 value 2, which is not in Discrete(2)"),
        (lambda _: 0.5, "cartpole", {}, "the float64 value 0.5"),
        (lambda _: None, "cartpole", {}, "the action must be made of numbers"),
        (lambda _: [0, 1], "pendulum", {}, "the action has shape (2,), but must have shape (1,)"),
        (lambda _: [np.nan], "pendulum", {}, "the function's action `action` is NaN"),
        (lambda _: 0, "connect-four", {}, "the function's action `column` is masked"),
        (lambda _: {"gear": 5}, Nested, {}, "the action has no ['order']"),
        ({"cat": min}, Chase, {}, "the environment's groups are ['cat', 'mouse']"),
        (lambda _: 0, "cartpole", {"algorithm.lr": 1}, "`algorithm.lr` does not apply to `evaluate`"),
        (lambda _: 0, "cartpole", {"env.gravty": 1}, "gravty"),
    ],
)
def test_bad_input_is_named(function: Any, env: Any, settings: dict[str, Any], phrase: str) -> None:
    with pytest.raises(InputError) as caught:
        sandlot.evaluate(function, env, episodes=2, settings=settings)
    assert phrase in str(caught.value)

"""Asks Gymnasium for transitions, spaces, time limits and starts, and writes `environments.json` beside this file."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

RANDOM_STATES = 40
STARTS = 50_000


class Case(NamedTuple):
    """An environment, the box that states are drawn from, and states at its goals and walls."""

    id: str
    low: list[float]
    high: list[float]
    edges: list[list[float]]
    saved: Callable[[list[float]], object]


def fields(*names: str) -> Callable[[list[float]], object]:
    """A state as the plugin saves it."""
    return lambda state: dict(zip(names, state, strict=True))


CAR = fields("position", "velocity")
CAR_EDGES = [[-1.19, -0.05], [-1.2, 0.0], [-0.5, 0.0699], [-0.5, -0.0699], [0.59, 0.06], [0.55, -0.01]]
CASES = {
    "cartpole": Case(
        "CartPole-v1",
        [-2.4, -3, -0.21, -3],
        [2.4, 3, 0.21, 3],
        [[2.39, 0.6, 0, 0], [2.39, 0.4, 0, 0], [-2.39, -0.6, 0, 0], [0, 0, 0.209, 0.03], [0, 0, 0.209, 0.02]],
        fields("position", "velocity", "angle", "spin"),
    ),
    "pendulum": Case("Pendulum-v1", [-10, -8], [10, 8], [[1.5, 7.9], [-1.5, -7.9], [0, 0]], fields("angle", "spin")),
    "acrobot": Case(
        "Acrobot-v1",
        [-math.pi, -math.pi, -8, -16],
        [math.pi, math.pi, 8, 16],
        [[3.1, 0, 1, 0], [2.1, 0, 0, 0], [2.3, 0, 0, 0], [0, 0, 12.5, 0], [0, 3, 0, 28]],
        list,
    ),
    "mountain-car": Case("MountainCar-v0", [-1.2, -0.07], [0.6, 0.07], [*CAR_EDGES, [0.49, 0.0105], [0.45, 0.01]], CAR),
    "mountain-car-continuous": Case(
        "MountainCarContinuous-v0", [-1.2, -0.07], [0.6, 0.07], [*CAR_EDGES, [0.44, 0.0105], [0.43, 0.01]], CAR
    ),
}


def bounds(values: Any) -> list[float | None]:
    """Bounds as a spec gives them."""
    return [float(value) if math.isfinite(value) else None for value in values]


def ask(case: Case) -> dict[str, object]:
    """All that is compared of one environment."""
    env: Any = gym.make(case.id)
    rng, space = np.random.default_rng(0), env.action_space
    discrete = isinstance(space, gym.spaces.Discrete)
    choices = list(range(space.n)) if discrete else [space.low, space.high * 0.375, space.high]
    pairs = [(state, action) for state in case.edges for action in choices]
    space.seed(0)
    pairs += [(rng.uniform(case.low, case.high).round(4).tolist(), space.sample()) for _ in range(RANDOM_STATES)]

    env.reset(seed=0)
    transitions = []
    for state, action in pairs:
        env.reset()
        env.unwrapped.state = np.array(state, dtype=np.float32 if "Continuous" in case.id else np.float64)
        observation, reward, terminated, _, _ = env.step(action)
        shown = [float(f"{value:.9g}") for value in observation]
        transitions.append([case.saved(state), np.ravel(action).tolist(), shown, float(reward), bool(terminated)])
    starts = np.array([env.reset()[0] for _ in range(STARTS)], dtype=np.float64)
    return {
        "observation": [bounds(env.observation_space.low), bounds(env.observation_space.high)],
        "action": [[0], [int(space.n) - 1]] if discrete else [bounds(space.low), bounds(space.high)],
        "time_limit": env.spec.max_episode_steps,
        "start_deciles": np.quantile(starts, np.linspace(0, 1, 11), axis=0).T.round(8).tolist(),
        "transitions": transitions,
    }


def main() -> None:
    """Writes one line for each environment."""
    lines = [f'"{name}":{json.dumps(ask(case), separators=(",", ":"))}' for name, case in CASES.items()]
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

"""What the peers share: their arguments, the way they are judged, and their output."""

import json
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

IDS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
# Pendulum's return depends so much on the start that fewer would hide a difference of a tenth.
EPISODES = {"Pendulum-v1": 1000}
USUAL_EPISODES = 100


def arguments() -> tuple[dict[str, Any], int, list[str]]:
    """A Sandlot config with every key, the seed, and the peer's own settings."""
    path, seed, *rest = sys.argv[1:]
    return tomllib.loads(Path(path).read_text()), int(seed), rest


def env_id(config: dict[str, Any]) -> str:
    """Gymnasium's name for a config's environment."""
    return str(IDS.get(config["env"]["plugin"]) or config["env"]["id"])


def greedy_return(name: str, act: Callable[[Any], Any]) -> float:
    """The mean over some episodes in Gymnasium."""
    import gymnasium

    env, total, episodes = gymnasium.make(name), 0.0, EPISODES.get(name, USUAL_EPISODES)
    for seed in range(episodes):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def report(seconds: float, score: float | None = None) -> None:
    """The last line of a peer's output."""
    print(json.dumps({"seconds": seconds, "score": score}), flush=True)

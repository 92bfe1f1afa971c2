"""What the peers share: their arguments, the way they are judged, and their output."""

import json
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

IDS = {"cartpole": "CartPole-v1", "tensor-cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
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
    """The mean over some episodes in Gymnasium. `act` is given a batch of observations, always of the same size."""
    import gymnasium
    import numpy as np

    envs, total = [gymnasium.make(name, disable_env_checker=True) for _ in range(USUAL_EPISODES)], 0.0
    episodes = EPISODES.get(name, USUAL_EPISODES)
    for first in range(0, episodes, len(envs)):
        seen = np.stack([env.reset(seed=first + index)[0] for index, env in enumerate(envs)])
        playing = dict(enumerate(envs))
        while playing:
            actions = act(seen)
            for index, env in list(playing.items()):
                seen[index], reward, terminated, truncated, _ = env.step(actions[index])
                total += float(reward)
                if terminated or truncated:
                    del playing[index]
    return total / episodes


def report(seconds: float, score: float | None = None, compiling: float | None = None) -> None:
    """The last line of a peer's output. `compiling` is the time before the clock started, for a peer that compiles."""
    print(json.dumps({"seconds": seconds, "score": score, "compiling": compiling}), flush=True)

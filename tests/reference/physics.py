"""Plays Gymnasium's Box2D tasks from the starts that `lander` and `walker` have, and writes `physics.json` beside this file.

With `--built-in` it plays the built-ins in the same way, and prints the result; that needs no Box2D. With `--compare` it plays
many more episodes on both sides, also with Gymnasium's own heuristics, and prints a table. The built-ins need
`plugins/sdk/gymnasium` on PYTHONPATH, and the binary in SANDLOT.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

HERE = Path(__file__).parent
TRAJECTORIES = 5
Policy = Callable[[Any], Any]
Player = Callable[[Any, int], Policy]
"""Makes the policy for one episode, from the environment and the seed."""


class Draws:
    """The generator of the Rust SDK, which is wyrand, with the methods of NumPy's that the tasks call."""

    def __init__(self, seed: int) -> None:
        self.state = seed

    def random(self) -> float:
        self.state = (self.state + 0x2D358DCCAA6C78A5) % 2**64
        high, low = divmod(self.state * (self.state ^ 0x8BB84B93962EACC9), 2**64)
        return ((high ^ low) >> 1) / 2**63

    def uniform(self, low: float, high: float, size: tuple[int] | None = None) -> Any:
        if size:
            return np.array([self.uniform(low, high) for _ in range(size[0])])
        return low + (high - low) * self.random()

    def integers(self, low: int, high: int) -> int:
        return low if high == low + 1 else math.floor(self.uniform(low, high))


class SameDraws(gym.Wrapper):
    """Gives a task of Gymnasium's the random numbers that the built-in gets from the same seed."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.unwrapped.np_random = Draws(int(np.random.default_rng(seed).integers(2**63)))
        # Clouds are scenery, which the built-in draws no numbers for.
        self.unwrapped._generate_clouds = lambda: None
        return self.env.reset()


def at_random(env: Any, seed: int) -> Policy:
    """Any action, all equally likely."""
    draws, space = Draws(seed), env.action_space
    if isinstance(space, gym.spaces.Discrete):
        return lambda _: draws.integers(0, int(space.n))
    return lambda _: draws.uniform(-1, 1, space.shape).astype(np.float32)


def pilot(env: Any, _: int) -> Policy:
    """Leans towards the pad, sinks ever more slowly, and cuts the engines when a leg is down."""

    def act(seen: Any) -> Any:
        x, y, x_speed, y_speed, angle, spin, *down = seen.tolist()
        lean = min(max(0.6 * x + 1.2 * x_speed, -0.35), 0.35)
        turn, lift = (0, -1) if any(down) else (8 * (angle - lean) + 12 * spin, -8 * (y_speed + 0.08 + 0.6 * y))
        if isinstance(env.action_space, gym.spaces.Box):
            return np.clip([lift, turn], -1, 1).astype(np.float32)
        return 2 if lift > max(abs(turn) - 0.5, 0) else 0 if abs(turn) < 0.5 else 3 if turn > 0 else 1

    return act


@cache
def walking_agent() -> Any:
    """`walker.onnx` is the export of a run of `walker-ppo`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(HERE / "walker.onnx", options)


def agent(_env: Any, _seed: int) -> Policy:
    """A trained walker."""
    return lambda seen: walking_agent().run(None, {"obs": seen[None]})[0][0]


def heuristic(env: Any, _: int) -> Policy:
    """The controller that comes with Gymnasium's task."""
    from gymnasium.envs.box2d import bipedal_walker, lunar_lander

    if env.observation_space.shape == (24,):
        return bipedal_walker.BipedalWalkerHeuristics().step_heuristic
    twin = lunar_lander.LunarLander(continuous=isinstance(env.action_space, gym.spaces.Box))
    return lambda seen: lunar_lander.heuristic(twin, seen)


class Case(NamedTuple):
    """A task on both sides, the random steps that are compared one by one, and the episodes of each player."""

    plugin: str
    id: str
    options: dict[str, Any]
    steps: int
    episodes: dict[Player, int]


WINDY = {"continuous": True, "gravity": -8.0, "enable_wind": True, "wind_power": 10.0, "turbulence_power": 1.0}
CASES = {
    "lander": Case("lander", "LunarLander-v3", {}, 50, {at_random: 40, pilot: 20}),
    "lander, continuous and windy": Case("lander", "LunarLander-v3", WINDY, 50, {at_random: 40, pilot: 20}),
    "walker": Case("walker", "BipedalWalker-v3", {}, 8, {at_random: 4, agent: 4}),
    "walker, hardcore": Case("walker", "BipedalWalkerHardcore-v3", {"hardcore": True}, 8, {agent: 16}),
}


def make(case: Case, built_in: bool) -> Any:
    """One side's environment."""
    if built_in:
        from sandlot_gymnasium import Env

        return Env(case.plugin, **case.options)
    return SameDraws(gym.make(case.id, disable_env_checker=True, **case.options))


def play(env: Any, player: Player, seed: int) -> Iterator[tuple[Any, float]]:
    """Each observation of an episode, with the return so far."""
    seen, total, over, policy = env.reset(seed=seed)[0], 0.0, False, player(env, seed)
    yield seen, total
    while not over:
        seen, reward, terminated, truncated, _ = env.step(policy(seen))
        total, over = total + float(reward), terminated or truncated
        yield seen, total


def outcomes(env: Any, player: Player, count: int) -> Any:
    """The return and the length of each of some episodes."""
    episodes = (list(play(env, player, seed)) for seed in range(count))
    return np.array([[steps[-1][1], len(steps) - 1] for steps in episodes])


def measure(case: Case, built_in: bool) -> dict[str, object]:
    """All that the tests compare."""
    with make(case, built_in) as env:
        action = env.action_space
        trajectories = [list(islice(play(env, at_random, seed), case.steps + 1)) for seed in range(TRAJECTORIES)]
        samples = [np.append(seen, total) for steps in trajectories for seen, total in steps[:: case.steps // 2]]
        return {
            "observation": np.round([env.observation_space.low, env.observation_space.high], 6).astype(float).tolist(),
            "action": int(action.n)
            if isinstance(action, gym.spaces.Discrete)
            else [action.low.tolist(), action.high.tolist()],
            "time_limit": env.slots.client.spec["time_limit"] if built_in else env.spec.max_episode_steps,
            "trajectories": np.concatenate(samples).round(4).tolist(),
            "outcomes": {
                player.__name__: outcomes(env, player, count).round(1).T.tolist()
                for player, count in case.episodes.items()
            },
        }


def compare(episodes: int) -> None:
    """Prints the mean returns on both sides, with the standard error of their difference."""
    print("| Task | Player | Episodes | Gymnasium | Built-in | Difference |\n" + "|---" * 6 + "|")
    for name, case in CASES.items():
        count = episodes if case.plugin == "lander" else episodes // 20
        for player in (at_random, heuristic) if case.plugin == "lander" else (at_random, heuristic, agent):
            with make(case, built_in=False) as theirs, make(case, built_in=True) as ours:
                first, second = (outcomes(env, player, count)[:, 0] for env in (theirs, ours))
            gap = f"{np.mean(second - first):.1f} ± {np.std(second - first, ddof=1) / math.sqrt(count):.1f}"
            print(
                f"| {name} | {player.__name__} | {count} | {first.mean():.1f} | {second.mean():.1f} | {gap} |",
                flush=True,
            )


def main() -> None:
    """Does what the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built-in", action="store_true")
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()
    if args.compare:
        compare(400)
        return
    lines = [
        f'"{name}":{json.dumps(measure(case, args.built_in), separators=(",", ":"))}' for name, case in CASES.items()
    ]
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if args.built_in:
        print(text)
    else:
        (HERE / "physics.json").write_text(text)


if __name__ == "__main__":
    main()

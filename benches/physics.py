#!/usr/bin/env python3
"""Times `lander` and `walker` beside Gymnasium and EnvPool, and scores their recipes' ONNX exports in Gymnasium.

It fails if a target is missed.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import envpool
import gymnasium
import numpy as np
import onnxruntime
from common import print_header, print_row, sandlot

EPISODES = 100
ROUNDS = 5
TIMES_GYMNASIUM = 2
POOLED = 16


class Task(NamedTuple):
    """A built-in, its twin, and what its recipe must reach there, as the median over the seeds."""

    plugin: str
    id: str
    timed_episodes: int
    reach: float
    within: int
    seeds: int
    """One, where a run takes more than five minutes."""


TASKS = [
    Task("lander", "LunarLander-v3", 500, 230, 1_500_000, seeds=3),
    Task("walker", "BipedalWalker-v3", 20, 270, 5_000_000, seeds=1),
]


def play_built_in(task: Task, episodes: int, seed: int) -> tuple[float, float]:
    """The steps of some random episodes, and the CPU seconds of the process that plays them."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    flags = ["--episodes", str(episodes), "--seed", str(seed)]
    result = sandlot("eval", "--env", task.plugin, "--policy", "random", *flags)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return episodes * result["mean_length"], after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def random_actions(space: Any, count: int, seed: int) -> Any:
    """Actions that are drawn ahead, so that drawing them is not timed."""
    rng = np.random.default_rng(seed)
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=count)
    return rng.uniform(-1, 1, (count, *space.shape)).astype(np.float32)


def gymnasium_rate(task: Task, steps: int, seed: int) -> float:
    """Steps in a CPU second, with the resets."""
    with gymnasium.make(task.id) as env:
        env.reset(seed=seed)
        actions, start = random_actions(env.action_space, steps, seed), time.process_time()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
    return steps / (time.process_time() - start)


def envpool_rate(task: Task, steps: int, seed: int) -> float:
    """Steps in a CPU second, with one worker thread."""
    pool = envpool.make_gymnasium(task.id, num_envs=POOLED, num_threads=1, seed=seed)
    pool.reset()
    batches = np.split(random_actions(pool.action_space, steps // POOLED * POOLED, seed), steps // POOLED)
    start = time.process_time()
    for actions in batches:
        pool.step(actions)
    return len(batches) * POOLED / (time.process_time() - start)


def race(task: Task) -> bool:
    """Prints the task's row of rates, and returns whether the built-in is fast enough."""
    play_built_in(task, 1, 0)  # Fills the compile cache.
    rounds = []
    for seed in range(1, ROUNDS + 1):
        (few, launch), (many, whole) = (play_built_in(task, count, seed) for count in (1, task.timed_episodes))
        steps = int(many - few)
        rounds.append((steps / (whole - launch), gymnasium_rate(task, steps, seed), envpool_rate(task, steps, seed)))
    ratios = [ours / theirs for ours, theirs, _ in rounds]
    met = statistics.median(ratios) >= TIMES_GYMNASIUM
    rates = [f"{statistics.median(side):,.0f}" for side in zip(*rounds, strict=True)]
    spread, verdict = f"{min(ratios):.2f} to {max(ratios):.2f}", f"{TIMES_GYMNASIUM}" + ("" if met else " **missed**")
    print_row([f"`{task.plugin}`", *rates, f"{statistics.median(ratios):.2f}", spread, verdict])
    return met


def score_in_gymnasium(task: Task, export: Path) -> float:
    """The export's mean return in Gymnasium's environment, with nothing between the two."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, total = onnxruntime.InferenceSession(export, options), 0.0
    with gymnasium.make(task.id) as env:
        for seed in range(EPISODES):
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                [[action]] = session.run(None, {"obs": observation[None]})
                observation, reward, terminated, truncated, _ = env.step(action)
                total, over = total + float(reward), terminated or truncated
    return total / EPISODES


def train(task: Task, seed: int, folder: Path) -> tuple[int, float, float]:
    """Trains on one core, unless the folder has the run. Returns its steps, and its returns here and in Gymnasium."""
    recipe = f"{task.plugin}-ppo"
    run, export = folder / f"{recipe}-{seed}", folder / f"{recipe}-{seed}.onnx"
    if not run.exists():
        sandlot("train", recipe, "--seed", str(seed), "--device", "cpu", "--set", "run.threads=1", "--out", str(run))
    sandlot("export", str(run), "--out", str(export))
    here = sandlot("eval", str(run), "--episodes", str(EPISODES))
    return here["step"], here["mean_return"], score_in_gymnasium(task, export)


def transfer(task: Task, folder: Path) -> bool:
    """Prints the task's row of returns, and returns whether its target is met."""
    steps, here, there = zip(*(train(task, seed, folder) for seed in range(1, task.seeds + 1)), strict=True)
    met: bool = statistics.median(there) >= task.reach and max(steps) <= task.within
    medians = [f"{statistics.median(returns):.1f}" for returns in (here, there)]
    spread = f"{min(there):.1f} to {max(there):.1f}" if task.seeds > 1 else "one seed"
    verdict = f"{task.reach}" + ("" if met else " **missed**")
    print_row([f"`{task.plugin}-ppo`", task.id, f"{max(steps):,}", *medians, spread, verdict])
    return met


def main() -> None:
    """Runs the parts that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "returns"], help="only this table")
    parser.add_argument("--env", choices=[task.plugin for task in TASKS], help="only this environment")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder, and reuse those that it has")
    args = parser.parse_args()
    tasks, met = [task for task in TASKS if args.env in (None, task.plugin)], []
    if args.only != "returns":
        print_header("Environment", "Steps/s", "Gymnasium's", "EnvPool's", "Times Gymnasium's", "Range", "Target")
        met += [race(task) for task in tasks]
    if args.only != "speed":
        print_header("Recipe", "Scored in", "Steps", "Median return here", "In Gymnasium", "Range", "Target")
        with tempfile.TemporaryDirectory() as scratch:
            met += [transfer(task, args.out or Path(scratch)) for task in tasks]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

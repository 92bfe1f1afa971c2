#!/usr/bin/env python3
"""Trains the suite recipes on standard benchmarks, prints their greedy returns, and plots the curves of training.

It fails if a return falls short of its target.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from common import metrics, print_header, print_row, sandlot


class Task(NamedTuple):
    """What a recipe must reach, as the median over the seeds."""

    recipe: str
    name: str
    setting: str
    reach: float
    within: int
    seeds: int = 3
    """One, where a run takes more than five minutes."""
    episodes: int = 100
    long: bool = False
    """Whether a run takes hours. It is then made only when its recipe is named, and it stops at the score."""


TASKS = [
    Task("mujoco-sac", "HalfCheetah-v5", "env.id=HalfCheetah-v5", 4000, 100_000, seeds=1),
    Task("minatar-ppo", "Breakout", "env.kwargs.game=breakout", 15, 3_000_000, seeds=1),
    Task("minatar-ppo", "Space Invaders", "env.kwargs.game=space_invaders", 45, 3_000_000, seeds=1),
    Task("mujoco-ppo", "Hopper-v5", "env.id=Hopper-v5", 2600, 1_000_000, seeds=1),
    Task("mujoco-ppo", "Walker2d-v5", "env.id=Walker2d-v5", 3000, 1_000_000, seeds=1),
    Task("mujoco-ppo", "HalfCheetah-v5", "env.id=HalfCheetah-v5", 3000, 1_000_000, seeds=1),
    Task("minigrid-ppo", "DoorKey-5x5", "env.id=minigrid:MiniGrid-DoorKey-5x5-v0", 0.95, 100_000),
    Task("atari-ppo", "Pong", "env.id=Pong-v5", 15, 3_000_000, seeds=1, episodes=20, long=True),
]
Run = dict[str, Any]


def train(task: Task, seed: int, folder: Path) -> Run:
    """Trains on one core, and evaluates. A result that is already in the folder is kept, and an unfinished run goes on."""
    out = folder / f"{task.recipe}-{task.name.replace(' ', '-')}-{seed}"
    if not (result := out / "result.json").exists():
        flags = ["--set", task.setting, "--set", "run.threads=1", "--device", "cpu", "--seed", str(seed)]
        if task.long:
            # The last evaluation plays other episodes than the run's own, so those must pass the target by a margin.
            settings = ["eval.every=100k", f"eval.episodes={task.episodes}", f"eval.stop_at={task.reach + 1:g}"]
            flags += [f"--set={setting}" for setting in settings]
        run = sandlot("resume", str(out)) if out.exists() else sandlot("train", task.recipe, *flags, "--out", str(out))
        greedy = sandlot("eval", str(out), "--episodes", str(task.episodes))["mean_return"]
        result.write_text(json.dumps(run | {"greedy": greedy}))
    found: Run = json.loads(result.read_text())
    return found


def judge(task: Task, runs: list[Run]) -> bool:
    """Prints the task's row, and returns whether its target is met."""
    returns, steps = [run["greedy"] for run in runs], max(run["steps"] for run in runs)
    median, digits = statistics.median(returns), 3 if task.reach < 10 else 1 if task.reach < 100 else 0
    met: bool = median >= task.reach and steps <= task.within
    spread = f"{min(returns):,.{digits}f} to {max(returns):,.{digits}f}" if len(runs) > 1 else "one seed"
    seconds = statistics.median(run["seconds"] for run in runs)
    verdict = f"{task.reach:,g}" + ("" if met else " **missed**")
    print_row([f"`{task.recipe}`", task.name, f"{steps:,}", f"{median:,.{digits}f}", spread, verdict, f"{seconds:.0f}"])
    return met


def plot(results: dict[Task, list[Run]], file: Path) -> None:
    """A panel for each task: each seed's training return, its final greedy return, and the target."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = min(4, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(3 * columns, 2.5 * rows), layout="constrained")
    for index, (task, runs) in enumerate(results.items()):
        panel = figure.add_subplot(rows, columns, index + 1)
        for run in runs:
            points = [(row["step"], row["mean_return"]) for row in metrics(run) if row["mean_return"] is not None]
            panel.plot(*zip(*points, strict=True), color="tab:blue", linewidth=1, label="Training return")
            panel.plot(run["steps"], run["greedy"], "o", color="tab:orange", markersize=4, label="Greedy return")
        panel.axhline(task.reach, color="grey", linestyle="--", linewidth=1, label="Target")
        panel.set_title(f"{task.recipe}, {task.name}", fontsize=10)
        panel.set_xlabel("Steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="lower right", bbox_to_anchor=(0.95, 0.15), frameon=False)
    figure.savefig(file, dpi=90)


def main() -> None:
    """Runs the rows that the command line asks for, a run on each core."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", help="only these recipes")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder, and reuse those that it has")
    parser.add_argument("--plot", type=Path, default="suites.png", help="the picture to write")
    args = parser.parse_args()
    if not (chosen := [task for task in TASKS if (task.recipe in args.recipes if args.recipes else not task.long)]):
        parser.error("no row matches")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = (args.out or Path(scratch)).resolve()
        started = {task: [pool.submit(train, task, seed + 1, folder) for seed in range(task.seeds)] for task in chosen}
        results = {task: [run.result() for run in runs] for task, runs in started.items()}
        print_header("Recipe", "Task", "Steps", "Median return", "Range", "Target", "Seconds")
        met = [judge(task, runs) for task, runs in results.items()]
        plot(results, args.plot)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

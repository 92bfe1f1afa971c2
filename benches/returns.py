#!/usr/bin/env python3
"""Trains each recipe with several seeds, and prints the greedy return of its last checkpoint. Fails if one falls short."""

import argparse
import statistics
import sys
import tempfile
from typing import NamedTuple

from common import print_header, print_row, sandlot

EPISODES = 100


class Target(NamedTuple):
    """What a recipe must reach, as the median over the seeds."""

    recipe: str
    device: str
    reach: float
    within: int
    quick: bool
    seeds: int = 5
    random_in: str | None = None
    """If this names an environment, `reach` is a multiple of the random policy's return there."""


TARGETS = [
    Target("cartpole-ppo", "cpu", 490, 100_000, quick=True),
    Target("acrobot-ppo", "cpu", -85, 1_000_000, quick=False),
    Target("mountain-car-ppo", "cpu", -120, 1_000_000, quick=False),
    Target("pendulum-ppo", "cpu", -200, 300_000, quick=True),
    Target("stateless-cartpole-ppo", "cpu", 400, 2_000_000, quick=False),
    Target("bricks-ppo", "cpu", 5, 500_000, quick=False, seeds=1, random_in="bricks"),
    Target("bricks-pixels-ppo", "cpu", 2, 100_000, quick=False, seeds=1, random_in="bricks"),
    Target("cartpole-dqn", "cpu", 475, 100_000, quick=True),
    Target("acrobot-dqn", "cpu", -90, 100_000, quick=False),
    Target("mountain-car-dqn", "cpu", -115, 200_000, quick=False),
    Target("pendulum-sac", "cpu", -175, 20_000, quick=True),
    Target("mountain-car-continuous-sac", "cpu", 90, 50_000, quick=False),
    Target("cartpole-ppo", "gpu", 490, 100_000, quick=False),
]


def measure(target: Target) -> bool:
    """Prints the target's row, and returns whether it is met."""
    returns, runs, reach = [], [], target.reach
    if target.random_in:
        reach *= sandlot("eval", "--env", target.random_in, "--policy", "random", "--episodes", "10k")["mean_return"]
    for seed in range(1, target.seeds + 1):
        with tempfile.TemporaryDirectory() as run:
            runs.append(sandlot("train", target.recipe, "--device", target.device, "--seed", str(seed), "--out", run))
            returns.append(sandlot("eval", run, "--episodes", str(EPISODES))["mean_return"])
    median, steps = statistics.median(returns), max(run["steps"] for run in runs)
    met: bool = median >= reach and steps <= target.within
    spread = f"{min(returns):.1f} to {max(returns):.1f}" if target.seeds > 1 else "one seed"
    seconds = f"{statistics.median(run['seconds'] for run in runs):.1f}"
    verdict = f"{reach:.3g}" + ("" if met else " **missed**")
    print_row([f"`{target.recipe}`", target.device, f"{steps:,}", f"{median:.1f}", spread, verdict, seconds])
    return met


def main() -> None:
    """Runs the rows that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", help="only these recipes")
    parser.add_argument("--quick", action="store_true", help="only the rows that take seconds")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="only the rows on this device")
    args = parser.parse_args()
    chosen = [target for target in TARGETS if target.quick or not args.quick]
    chosen = [target for target in chosen if args.device in (None, target.device)]
    chosen = [target for target in chosen if not args.recipes or target.recipe in args.recipes]
    if not chosen:
        parser.error("no row matches")
    print_header("Recipe", "Device", "Steps", "Median return", "Range", "Target", "Seconds")
    met = [measure(target) for target in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

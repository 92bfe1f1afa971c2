#!/usr/bin/env python3
"""Trains each recipe with several seeds, and prints the greedy return of its last checkpoint. Fails if one falls short."""

import argparse
import statistics
import sys
import tempfile
from functools import cache
from typing import Any, NamedTuple

from common import print_header, print_row, sandlot

EPISODES = 100
RUNS = tempfile.TemporaryDirectory()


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
    opponent: str | None = None
    """In a game: `reach` is the percentage of 1,000 games that are won against this."""
    policy: str | None = None
    """In place of the recipe's, to show that it falls short of `reach`."""
    setting: str | None = None
    """An argument for `--set`."""


TARGETS = [
    Target("cartpole-ppo", "cpu", 490, 100_000, quick=True),
    Target("acrobot-ppo", "cpu", -85, 1_000_000, quick=False),
    Target("mountain-car-ppo", "cpu", -120, 1_000_000, quick=False),
    Target("pendulum-ppo", "cpu", -200, 300_000, quick=True),
    Target("tensor-cartpole-ppo", "cpu", 490, 100_000, quick=False),
    Target("tensor-pendulum-ppo", "cpu", -200, 300_000, quick=False),
    Target("stateless-cartpole-ppo", "cpu", 400, 2_000_000, quick=False),
    Target("stateless-cartpole-ppo", "cpu", 100, 2_000_000, quick=False, policy="mlp"),
    Target("cartpole-impala", "cpu", 475, 1_000_000, quick=True),
    Target("cartpole-appo", "cpu", 475, 1_000_000, quick=True),
    Target("pendulum-impala", "cpu", -200, 5_000_000, quick=False),
    Target("pendulum-appo", "cpu", -200, 5_000_000, quick=False),
    Target("stateless-cartpole-impala", "cpu", 400, 2_000_000, quick=False),
    Target("stateless-cartpole-appo", "cpu", 400, 2_000_000, quick=False),
    Target("connect-four-ppo", "cpu", 95, 10_000_000, quick=False, seeds=1, opponent="random"),
    Target("connect-four-ppo", "cpu", 60, 10_000_000, quick=False, seeds=1, opponent="connect-four-blocker"),
    Target("tensor-connect-four-ppo", "cpu", 60, 10_000_000, quick=False, seeds=1, opponent="connect-four-blocker"),
    Target("bricks-ppo", "cpu", 5, 500_000, quick=False, seeds=1, random_in="bricks"),
    Target("bricks-pixels-ppo", "cpu", 2, 100_000, quick=False, seeds=1, random_in="bricks"),
    Target("lander-ppo", "cpu", 230, 1_500_000, quick=False, seeds=3),
    Target("walker-ppo", "cpu", 270, 5_000_000, quick=False, seeds=1),
    Target("cartpole-dqn", "cpu", 475, 100_000, quick=True),
    Target("acrobot-dqn", "cpu", -90, 100_000, quick=False),
    Target("mountain-car-dqn", "cpu", -115, 200_000, quick=False),
    Target("pendulum-sac", "cpu", -175, 20_000, quick=True),
    Target("mountain-car-continuous-sac", "cpu", 90, 50_000, quick=False),
    Target("pendulum-td3", "cpu", -175, 20_000, quick=True, seeds=3),
    Target("cartpole-pqn", "cpu", 475, 500_000, quick=True, seeds=3),
    Target("stateless-cartpole-dqn", "cpu", 400, 500_000, quick=False, seeds=3),
    Target("stateless-cartpole-mingru-ppo", "cpu", 400, 2_000_000, quick=False, seeds=3),
    Target("two-step-qmix", "cpu", 8, 70_000, quick=True, seeds=3),
    Target("two-step-qmix", "cpu", 7, 70_000, quick=True, seeds=3, setting="algorithm.mixer=sum"),
    Target("cartpole-muzero", "cpu", 475, 300_000, quick=False, seeds=3),
    Target("cartpole-ppo", "gpu", 490, 100_000, quick=False),
    Target("cartpole-impala", "gpu", 475, 1_000_000, quick=False, seeds=1),
    Target("cartpole-appo", "gpu", 475, 1_000_000, quick=False, seeds=1),
    Target("cartpole-dqn", "gpu", 475, 100_000, quick=False, seeds=1),
    Target("pendulum-sac", "gpu", -175, 20_000, quick=False, seeds=1),
]


@cache
def train(recipe: str, device: str, policy: str | None, setting: str | None, seed: int) -> dict[str, Any]:
    """Trains once, for however many rows need the run."""
    flags = ["--device", device, "--seed", str(seed), *(["--policy", policy] if policy else [])]
    flags += ["--set", setting] if setting else []
    return sandlot("train", recipe, *flags, "--out", tempfile.mkdtemp(dir=RUNS.name))


def score(run: str, opponent: str | None) -> float:
    """The greedy return, or the percentage of games won."""
    if opponent:
        return 100 * float(sandlot("eval", run, "--opponent", opponent, "--episodes", "1000")["metrics"]["win_rate"])
    return float(sandlot("eval", run, "--episodes", str(EPISODES))["mean_return"])


def measure(target: Target) -> bool:
    """Prints the target's row, and returns whether it is met."""
    reach = target.reach
    if target.random_in:
        reach *= sandlot("eval", "--env", target.random_in, "--policy", "random", "--episodes", "10k")["mean_return"]
    runs = [
        train(target.recipe, target.device, target.policy, target.setting, seed) for seed in range(1, target.seeds + 1)
    ]
    returns = [score(run["run"], target.opponent) for run in runs]
    median, steps = statistics.median(returns), max(run["steps"] for run in runs)
    met: bool = (median < reach if target.policy else median >= reach) and steps <= target.within
    spread = f"{min(returns):.1f} to {max(returns):.1f}" if target.seeds > 1 else "one seed"
    seconds = f"{statistics.median(run['seconds'] for run in runs):.1f}"
    verdict = ("under " if target.policy else "") + f"{reach:.3g}" + ("" if met else " **missed**")
    name = f"`{target.recipe}`" + (f" with `{target.policy}`" if target.policy else "")
    name += f" with `{target.setting}`" if target.setting else ""
    name += f", % won against `{target.opponent}`" if target.opponent else ""
    print_row([name, target.device, f"{steps:,}", f"{median:.1f}", spread, verdict, seconds])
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
    with RUNS:
        met = [measure(target) for target in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

"""Measures the offline and the cooperative algorithms, and what else needs more than one run of a recipe."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from common import binary, measure, metrics, print_header, print_row, sandlot

SEEDS = ["1", "2", "3"]


def train(out: Path, *flags: str) -> dict[str, Any]:
    """Trains on one core, unless the folder already has the run."""
    if out.exists():
        return sandlot("resume", str(out))
    return sandlot("train", *flags, "--device", "cpu", "--set=run.threads=1", "--set=eval.every=0", "--out", str(out))


def play(*flags: str) -> float:
    """The greedy return over 100 episodes."""
    return float(sandlot("eval", *flags, "--episodes", "100")["mean_return"])


def returns(out: Path, *flags: str, seeds: int = 3) -> list[float]:
    """The return of each seed, in order of size. The seeds train side by side."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sorted(pool.map(lambda seed: play(train(out / seed, *flags, "--seed", seed)["run"]), SEEDS[:seeds]))


def judge(task: str, player: str, found: list[float], least: float | None = None, most: float | None = None) -> bool:
    """Prints a row, and returns whether its median is within its bounds."""
    middle = median(found)
    met = (least is None or middle >= least) and (most is None or middle < most)
    target = f"{least:.5g}" if least is not None else "" if most is None else f"under {most:.5g}"
    spread = f"{found[0]:.5g} to {found[-1]:.5g}" if len(found) > 1 else ""
    print_row([task, player, f"{middle:.4g}", spread, target + " **missed**" * (not met)])
    return met


def spread(folder: Path) -> list[bool]:
    """A third less cost than random play, with a central critic and with a mixer. A run takes over five minutes."""
    central = returns(folder / "central", "simple-spread-ppo", seeds=1)
    chance = play(str(folder / "central/1"), "--policy", "random")
    independent = ["simple-spread-ppo", '--set=env.ignore=["state"]']
    return [
        judge("simple_spread", "Random play", [chance]),
        judge("", "`simple-spread-ppo`", central, chance * 2 / 3),
        judge("", "The same, with independent critics", returns(folder / "independent", *independent, seeds=1)),
        judge("", "`simple-spread-qmix`", returns(folder / "qmix", "simple-spread-qmix", seeds=1), chance * 2 / 3),
    ]


def walker(folder: Path) -> list[bool]:
    """A clone gets 90% of the way from random play to its teacher."""
    teacher, data = train(folder / "teacher", "walker-ppo", "--seed", "1")["run"], folder / "walks.npz"
    sandlot("record", teacher, "--steps", "100k", "--out", str(data))
    chance, best = play("--env", "walker", "--policy", "random"), play(teacher)
    clones = returns(folder / "bc", "walker-bc", f"--set=data.path={data}")
    return [
        judge("`walker`, from 100k steps of `walker-ppo`", "Random play", [chance]),
        judge("", "The recorded agent", [best]),
        judge("", "`walker-bc`", clones, chance + 0.9 * (best - chance)),
    ]


def pendulum(folder: Path) -> list[bool]:
    """IQL finds the good steps among the random ones, and cloning does not."""
    teacher = train(folder / "teacher", "pendulum-sac", "--seed", "1")["run"]
    good, poor, data = (folder / f"{name}.npz" for name in ("good", "poor", "mixed"))
    sandlot("record", teacher, "--steps", "10k", "--out", str(good))
    sandlot("record", teacher, "--policy", "random", "--steps", "90k", "--seed", "2", "--out", str(poor))
    first, second = np.load(good), np.load(poor)
    joined: dict[str, Any] = {key: np.concatenate([first[key], second[key]]) for key in first if key != "spaces"}
    np.savez(data, **joined)
    flags = ["pendulum-iql", f"--set=data.path={data}"]
    task = "`pendulum`, from 90k random steps and 10k of `pendulum-sac`"
    return [
        judge(task, "`pendulum-iql`", returns(folder / "iql", *flags), -200),
        judge("", "The same with `bc`", returns(folder / "bc", *flags, "--algorithm", "bc"), most=-600),
    ]


def connect_four(folder: Path) -> list[bool]:
    """AlphaZero beats the scripted opponent, and the agent that PPO has trained."""
    rival, run = folder / "ppo.wasm", str(folder / "alphazero")
    sandlot("export", train(folder / "ppo", "connect-four-ppo", "--seed", "1")["run"], "--out", str(rival))
    recipe = ["tensor-connect-four-alphazero", "--device", "cpu", "--seed", "1", "--set=run.threads=2"]
    seconds = sandlot("train", *recipe, "--out", run)["seconds"]

    def won(opponent: str) -> list[float]:
        return [100 * sandlot("eval", run, "--opponent", opponent, "--episodes", "1000")["metrics"]["win_rate"]]

    return [
        judge("`tensor-connect-four-alphazero`", "Seconds of training, on two cores", [seconds], most=600),
        judge("", "% won against `connect-four-blocker`", won("connect-four-blocker"), 92),
        judge("", "% won against `connect-four-ppo`", won(str(rival)), 75),
    ]


def memory(folder: Path) -> list[bool]:
    """A large data set takes little more memory than its arrays do."""
    rows, draw = 10_000_000, np.random.default_rng(0).random
    arrays: dict[str, Any] = {"observations": draw((rows, 11), np.float32), "actions": draw((rows, 3), np.float32)}
    arrays |= {"rewards": draw(rows, np.float32), "terminals": draw(rows) < 0.001, "timeouts": draw(rows) < 0.001}
    np.savez(data := folder / "large.npz", **arrays)
    del arrays
    flags = ["--algorithm", "iql", "--device", "cpu", "--steps", "100", f"--set=data.path={data}", "--json"]
    _, megabytes = measure([binary(), "train", *flags, "--out", str(folder / "run")])
    size = data.stat().st_size / 1e6
    return [
        judge(
            f"A data set of 10M rows and {size:.0f} MB",
            "Peak memory, as a multiple of that size",
            [megabytes / size],
            most=1.3,
        )
    ]


def mingru(folder: Path) -> list[bool]:
    """An update of the minimal recurrent network takes at most half as long as an LSTM's."""

    def update_seconds(policy: str, seed: str) -> float:
        flags = ["stateless-cartpole-mingru-ppo", f"--set=policy.plugin={policy}", "--steps", "100k", "--seed", seed]
        return float(sum(row["update_seconds"] for row in metrics(train(folder / policy / seed, *flags))))

    ratios = sorted(update_seconds("mingru", seed) / update_seconds("lstm", seed) for seed in SEEDS)
    return [
        judge("`stateless-cartpole-mingru-ppo`", "An update's time, as a share of that with `lstm`", ratios, most=0.5)
    ]


def main() -> None:
    """Runs the groups of rows that the command line asks for."""
    groups = {group.__name__: group for group in (spread, walker, pendulum, connect_four, memory, mingru)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"only these, of: {', '.join(groups)}")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder, and reuse its runs of one core")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    print_header("Task", "Row", "Median", "Range", "Target")
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.groups or groups:
            (folder := (args.out or Path(scratch)).resolve() / name).mkdir(parents=True, exist_ok=True)
            met += groups[name](folder)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

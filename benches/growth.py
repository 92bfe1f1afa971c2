#!/usr/bin/env python3
"""Shows how time and memory grow with the work, with the run's length, and with the cores."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from common import BENCHES, binary, measure, metrics, print_header, print_row

EXAMPLE = str(BENCHES / "example.toml")
QUIET = "eval.every=0 checkpoint.every=0 checkpoint.seconds=0"


class Pair(NamedTuple):
    """A config with some settings, in which `{0}` is a size, and then another."""

    title: str
    config: str
    settings: str
    sizes: tuple[int, int]


# Even the smaller of each is past the cache: a step of PPO takes about 150 bytes, and one of the replay 40.
GROWTH = [
    Pair("Environments", EXAMPLE, "run.envs={0} run.steps=5242880", (8192, 81_920)),
    Pair("Minibatch", EXAMPLE, "run.envs=16384 algorithm.minibatch={0} run.steps=3145728", (52_429, 524_288)),
    Pair(
        "Replay",
        "cartpole-dqn",
        "run.envs=64 algorithm.replay={0} algorithm.updates_per_step=0.004 run.steps=24M run.log_every=1M",
        (1_600_000, 16_000_000),
    ),
]
CORES = [
    Pair("`example.toml`", EXAMPLE, "run.threads={0}", (1, 2)),
    Pair("The Nature CNN", str(BENCHES / "works/cnn.toml"), "run.threads={0} run.steps=512", (1, 2)),
]


def command(config: str, settings: str, folder: str) -> list[str]:
    """Trains on the CPU."""
    flags = [flag for setting in f"{QUIET} {settings}".split() for flag in ("--set", setting)]
    return [binary(), "train", config, "--device", "cpu", "--out", folder, "--json", *flags]


def run(pair: Pair, size: int) -> tuple[float, float]:
    """The microseconds of a step in the run's last third, when a replay is full; and the peak MB."""
    with tempfile.TemporaryDirectory() as folder:
        summary, megabytes = measure(command(pair.config, pair.settings.format(size), folder))
        rates = [row["steps_per_second"] for row in metrics(summary) if row["step"] > summary["steps"] * 2 / 3]
    return 1e6 / median(rates), megabytes


def compare(pair: Pair, rounds: int) -> tuple[list[float], list[float], float]:
    """The median time and memory at each size, and the median of each round's own ratio of times."""
    found = [[run(pair, size) for size in pair.sizes] for _ in range(rounds)]
    times, memory = ([median(each[size][figure] for each in found) for size in (0, 1)] for figure in (0, 1))
    return times, memory, median(second[0] / first[0] for first, second in found)


def watch_memory(config: str, minutes: int) -> None:
    """Prints a row of a run's resident memory, minute by minute."""
    with tempfile.TemporaryDirectory() as folder:
        settings = "run.steps=1e12 run.log_every=100k eval.every=1M checkpoint.seconds=20"
        with subprocess.Popen(
            command(config, settings, folder), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                sizes = []
                for _ in range(minutes):
                    time.sleep(60)
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    sizes.append(f"{int(status.split('VmRSS:')[1].split()[0]) * 1024 / 1e6:.1f}")
            finally:
                process.terminate()
    print_row([f"`{Path(config).name}`", ", ".join(sizes)])


def main() -> None:
    """Runs the parts that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["size", "cores", "length"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.only in (None, "size"):
        print_header("Ten times the", "From", "µs a step", "Ratio", "Peak MB", "Ratio")
        for pair in GROWTH:
            (before, after), (less, more), ratio = compare(pair, args.rounds)
            print_row(
                [
                    pair.title,
                    f"{pair.sizes[0]:,}",
                    f"{before:.2f} to {after:.2f}",
                    f"{ratio:.2f}",
                    f"{less:.0f} to {more:.0f}",
                    f"{more / less:.1f}",
                ]
            )
        print()
    if args.only in (None, "cores"):
        print_header("Work", "µs a step on one core", "On two", "Gain")
        for pair in CORES:
            (one, two), _, ratio = compare(pair, args.rounds)
            print_row([pair.title, f"{one:,.2f}", f"{two:,.2f}", f"{1 / ratio:.2f}"])
        print()
    if args.only in (None, "length"):
        print_header("Run", "Resident MB after each minute")
        watch_memory("cartpole-appo", 10)


if __name__ == "__main__":
    main()

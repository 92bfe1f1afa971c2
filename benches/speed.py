"""Runs `example.toml` in Sandlot and in Stable-Baselines3, in turn, and prints the medians."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from common import ROOT, binary, print_header, print_row

CONFIG = str(ROOT / "benches/example.toml")
SANDLOT = "Sandlot"


class Run(NamedTuple):
    """One whole training run."""

    steps_per_second: float
    mean_return: float
    megabytes: float


def measure(command: list[str]) -> Run:
    """Runs a trainer that prints JSON, and asks the kernel for its peak memory."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"`{' '.join(command)}` failed")
    result = json.loads(output)
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(result["steps_per_second"], result["mean_return"], usage.ru_maxrss * unit / 1e6)


def train(folder: str, *flags: str) -> list[str]:
    """The command that trains in a folder."""
    return [binary(), "train", CONFIG, "--out", folder, "--json", *flags]


def first_update(device: str) -> float:
    """Seconds from launch until the first update is logged, which is 8,192 steps past the first step."""
    with tempfile.TemporaryDirectory() as folder:
        command, metrics = train(folder, "--device", device), Path(folder, "metrics.jsonl")
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.001)
            seconds = time.perf_counter() - start
            process.kill()
    return seconds


def main() -> None:
    """Each round runs every trainer once, so that a change in the machine's load strikes all alike."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    runs: dict[str, list[Run]] = defaultdict(list)
    for seed in map(str, range(1, parser.parse_args().rounds + 1)):
        with tempfile.TemporaryDirectory() as folder:
            runs[SANDLOT].append(measure(train(folder, "--device", "cpu", "--seed", seed)))
        for threads in sorted({1, os.cpu_count() or 1}):
            peer = [sys.executable, str(ROOT / "benches/peer_sb3.py"), CONFIG, seed, str(threads)]
            runs[f"Stable-Baselines3, `torch.set_num_threads({threads})`"].append(measure(peer))

    rates = {name: [run.steps_per_second for run in each] for name, each in runs.items()}
    best_peer = max(median(each) for name, each in rates.items() if name != SANDLOT)
    print_header("Trainer", "Steps/s", "Range", "Ratio", "Peak memory", "Training return")
    for name, each in runs.items():
        rate, spread = median(rates[name]), f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        memory, earned = max(run.megabytes for run in each), median(run.mean_return for run in each)
        print_row([name, f"{rate:,.0f}", spread, f"{rate / best_peer:.1f}", f"{memory:.0f} MB", f"{earned:.0f}"])
    print()
    for device in ("cpu", "auto"):
        print(f"Launch to first update, `--device {device}`: {median(first_update(device) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()

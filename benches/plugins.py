#!/usr/bin/env python3
"""Compares PPO in Python with PPO in Rust on `example.toml`, and each language's template environment with the others."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

from common import ROOT, print_header, print_row, sandlot

CONFIG = str(ROOT / "benches/example.toml")


def build(folder: Path, *flags: str) -> str:
    """Starts and builds a plugin, which also compiles it into the cache. Returns its file."""
    sandlot("plugin", "new", str(folder), *flags)
    return str(sandlot("plugin", "build", str(folder))["file"])


def train(*flags: str) -> tuple[float, float]:
    """The steps a second, and the seconds from launch to exit."""
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        rate = sandlot("train", *flags, "--device", "cpu", "--out", run)["steps_per_second"]
        return rate, time.perf_counter() - start


def main() -> None:
    """Each round runs both algorithms once, so that a change in the machine's load strikes them alike."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = range(parser.parse_args().rounds)
    with tempfile.TemporaryDirectory() as scratch:
        algorithms = {"Rust": "ppo", "Python": build(Path(scratch, "ppo"), "--from", "ppo", "--lang", "python")}
        rates = [{name: train(CONFIG, "--algorithm", own)[0] for name, own in algorithms.items()} for _ in rounds]
        print_header("PPO in", "Steps/s", "Ratio", "Seconds for one update, launch to exit")
        for name, own in algorithms.items():
            rate, ratio = median(each[name] for each in rates), median(each[name] / each["Rust"] for each in rates)
            short = median(train(CONFIG, "--algorithm", own, "--steps", "1")[1] for _ in rounds)
            print_row([name, f"{rate:,.0f}", f"{ratio:.2f}", f"{short:.2f}"])
        print()
        print_header("Environment in", "Steps/s alone", "Seconds for one update, launch to exit")
        for language in ("rust", "c", "python", "js"):
            own = build(Path(scratch, language), "--kind", "env", "--lang", language)
            rate = sandlot("plugin", "check", own)["steps_per_second"]
            short = median(train("--env", own, "--steps", "1")[1] for _ in rounds)
            print_row([f"`{language}`", f"{rate:,.0f}", f"{short:.2f}"])


if __name__ == "__main__":
    main()

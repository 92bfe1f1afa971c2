#!/usr/bin/env python3
"""Measures what plugins cost: an edit, a wrapper, PPO in Python beside PPO in Rust, and each language's template."""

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


def wrapper(rounds: range) -> None:
    """CartPole's PPO with `scale-reward` and without. Each round runs both ways once."""
    wrapped = ["--set", "wrappers.0.plugin=scale-reward", "--set", "wrappers.0.factor=2"]
    print_header("Work", "Steps/s", "With `scale-reward`", "Ratio", "Range")
    for name, work in {"cartpole-ppo": ["cartpole-ppo", "--steps", "300k"], "example.toml": [CONFIG]}.items():
        pairs = [(train(*work)[0], train(*work, *wrapped)[0]) for _ in rounds]
        ratios, rates = (
            [own / bare for bare, own in pairs],
            (f"{median(side):,.0f}" for side in zip(*pairs, strict=True)),
        )
        print_row([f"`{name}`", *rates, f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])


def first_step(folder: Path, rounds: range) -> None:
    """The time from launch to exit of a run of one update, after an edit of a Python algorithm that runs from its source."""
    sandlot("plugin", "new", str(folder), "--from", "ppo", "--lang", "python")
    sandlot("show", str(folder))
    source, edited, builtin = folder / "plugin.py", [], []
    for number in rounds:
        source.write_text(f"{source.read_text()}\nEDIT = {number}\n")
        edited.append(train(CONFIG, "--algorithm", str(folder), "--steps", "1")[1])
        builtin.append(train(CONFIG, "--steps", "1")[1])
    print_header("PPO", "Seconds for one update, launch to exit", "Range")
    for name, times in {"Built in": builtin, "Python source, just edited": edited}.items():
        print_row([name, f"{median(times):.2f}", f"{min(times):.2f} to {max(times):.2f}"])


def main() -> None:
    """Each round runs both algorithms once, so that a change in the machine's load strikes them alike."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only-wrapper", action="store_true", help="build no plugin, and time only the wrapper")
    parser.add_argument("--only-edit", action="store_true", help="time only the run that follows an edit")
    args = parser.parse_args()
    rounds = range(args.rounds)
    if not args.only_wrapper:
        with tempfile.TemporaryDirectory() as scratch:
            first_step(Path(scratch, "edited"), rounds)
        if args.only_edit:
            return
        print()
    wrapper(rounds)
    if args.only_wrapper:
        return
    print()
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
        for language in ("rust", "c", "cpp", "go", "python", "js"):
            own = build(Path(scratch, language), "--kind", "env", "--lang", language)
            rate = sandlot("plugin", "check", own)["steps_per_second"]
            short = median(train("--env", own, "--steps", "1")[1] for _ in rounds)
            print_row([f"`{language}`", f"{rate:,.0f}", f"{short:.2f}"])


if __name__ == "__main__":
    main()

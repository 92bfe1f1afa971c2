#!/usr/bin/env python3
"""Runs APPO with actors beside the learner, and with the same work done in turn on one thread, and prints the ratio."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from common import binary, print_header, print_row, sandlot

SETTINGS = ["algorithm.plugin=appo", "run.envs=20", "algorithm.rollout=25", "eval.every=0", "run.log_every=1G"]


def train(steps: int, *settings: str) -> dict[str, float]:
    """The last row of a run's metrics, which covers all of it."""
    # The tests' environment can be made as slow as wanted. The build leaves it beside the binary.
    built = max(Path(binary()).parent.glob("build/sandlot-*/out/probe-env.wasm"), key=lambda path: path.stat().st_mtime)
    flags = [word for setting in [*SETTINGS, *settings] for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as run:
        sandlot("train", "--env", str(built), "--device", "cpu", "--steps", str(steps), "--out", run, *flags)
        row: dict[str, float] = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])
    return row


def main() -> None:
    """Slows the environment until acting takes as long as learning, and then runs both ways in rounds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    work = 100
    for _ in range(6):
        row = train(100_000, "run.threads=1", f"env.work={work}")
        work = max(1, round(work * row["update_seconds"] / row["rollout_seconds"]))
    rounds = [
        [train(1_000_000, f"run.threads={threads}", f"env.work={work}") for threads in (1, 2)]
        for _ in range(parser.parse_args().rounds)
    ]
    print_header("Mode", "Steps/s", "Seconds acting", "Seconds learning", "Ratio", "Range")
    for index, mode in enumerate(["In turn, on one thread", "Overlapped, on two"]):
        rate, acting, learning = (
            statistics.median(pair[index][key] for pair in rounds)
            for key in ("steps_per_second", "rollout_seconds", "update_seconds")
        )
        ratios = [pair[index]["steps_per_second"] / pair[0]["steps_per_second"] for pair in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print_row(
            [mode, f"{rate:,.0f}", f"{acting:.1f}", f"{learning:.1f}", f"{statistics.median(ratios):.2f}", spread]
        )


if __name__ == "__main__":
    main()

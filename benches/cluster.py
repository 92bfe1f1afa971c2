#!/usr/bin/env python3
"""Compares a leader and one actor with one process, and measures the leader's memory. All traffic is on loopback."""

import argparse
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from common import ROOT, binary, print_header, print_row, sandlot

EXAMPLE = str(ROOT / "benches/example.toml")
QUIET = ["--device", "cpu", "--set", "eval.every=0"]
# Either way, the same threads act and learn.
WORK = {
    "`appo`, a thread acting and one learning": (["cartpole-appo"], 2, 1),
    "`ppo` on `example.toml`, two threads in turn": ([EXAMPLE], 2, 2),
}


def rate(command: list[str], threads: int) -> float:
    """The steps a second of a run. `launch local` shares its threads among the nodes."""
    with tempfile.TemporaryDirectory() as run:
        return float(sandlot(*command, *QUIET, "--set", f"run.threads={threads}", "--out", run)["steps_per_second"])


def memory(actors: int, moments: list[int]) -> list[float]:
    """The leader's resident megabytes at some seconds after its first update."""
    with tempfile.TemporaryDirectory() as scratch:
        secret, log = Path(scratch, "secret"), Path(scratch, "log")
        subprocess.run([binary(), "secret", secret], check=True)
        size = ["--actors", str(actors), "--set", f"run.envs={20 * actors}", "--steps", "1G"]
        command = [
            binary(),
            "launch",
            "local",
            "cartpole-appo",
            *QUIET,
            *size,
            "--secret",
            str(secret),
            "--out",
            scratch,
        ]
        with log.open("w") as file, subprocess.Popen(command, stderr=file) as launcher:
            try:
                while "steps/s" not in log.read_text() and launcher.poll() is None:
                    time.sleep(0.1)
                address, start, sizes = re.findall(r"listening on (.*)", log.read_text())[0], time.monotonic(), []
                leader = sandlot("status", address, "--secret", str(secret))["nodes"][0]["pid"]
                for moment in moments:
                    time.sleep(max(0, start + moment - time.monotonic()))
                    sizes.append(
                        int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{leader}/status").read_text())[0]) / 1e3
                    )
                return sizes
            finally:
                launcher.send_signal(signal.SIGINT)


def main() -> None:
    """Each round runs both ways once."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=40, help="how long memory is watched")
    args = parser.parse_args()
    print_header("Work", "Steps/s in one process", "With a remote actor", "Ratio", "Range")
    for name, (recipe, alone, each) in WORK.items():
        pairs = [
            (rate(["train", *recipe], alone), rate(["launch", "local", *recipe], 2 * each)) for _ in range(args.rounds)
        ]
        rates, ratios = (f"{median(own):,.0f}" for own in zip(*pairs, strict=True)), [b / a for a, b in pairs]
        print_row([name, *rates, f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    print()
    moments = [args.seconds // 4, args.seconds // 2, args.seconds]
    print_header("Actors", *(f"Leader's MB after {moment} s" for moment in moments))
    for actors in (3, 10, 30):
        print_row([actors, *(f"{size:.1f}" for size in memory(actors, moments))])


if __name__ == "__main__":
    main()

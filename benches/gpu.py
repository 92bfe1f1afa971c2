#!/usr/bin/env python3
"""Checks every operation on a GPU, counts what an update asks of it, and runs it beside PyTorch."""

import argparse
import os
import subprocess
import sys
import tempfile
from typing import Any

from common import BENCHES, print_header, print_row, sandlot
from race import Work, gradient_step, loop, peer, race_all, trained

EXAMPLE, CNN = str(BENCHES / "example.toml"), str(BENCHES / "works/cnn.toml")
# In an epoch of the example.
MINIBATCHES = 4
COUNTS = ("dispatches", "submits", "uploads", "read_backs", "stalls", "objects")


def counted(config: str, *settings: str) -> dict[str, Any]:
    """What a run's loop asks of the GPU, and its updates."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [flag for setting in ("eval.every=0", *settings) for flag in ("--set", setting)]
        summary = sandlot("train", config, "--device", "gpu", "--out", folder, *flags)
    return dict(summary["gpu"], updates=summary["updates"])


def print_counts() -> None:
    """Each is the difference between two runs, which leaves out their last checkpoints."""
    one, two = (counted(EXAMPLE, "run.steps=1", f"algorithm.epochs={epochs}")["dispatches"] for epochs in (1, 2))
    print(f"A minibatch step of PPO on two 64-64 networks takes {(two - one) / MINIBATCHES:g} dispatches.\n")
    print_header("For each update of", "Dispatches", "Submits", "Uploads", "Read-backs", "Stalls", "Objects made")
    for config, steps in [(EXAMPLE, 16_384), ("cartpole-impala", 20_000), ("pendulum-sac", 300)]:
        short, long = (counted(config, f"run.steps={own}", "run.log_every=1M") for own in (steps, 2 * steps))
        each = [f"{(long[name] - short[name]) / (long['updates'] - short['updates']):.3g}" for name in COUNTS]
        print_row([f"`{os.path.basename(config)}`", *each])
    print()


def works(torch_device: str) -> list[Work]:
    """Against eager PyTorch, with CUDA graphs beside it."""

    def work(title: str, config: str, task: str, steps: int, target: float) -> Work:
        ours = trained(gradient_step(steps) if task == "step" else loop, device="gpu")
        graphs = {"PyTorch, CUDA graphs": peer("pytorch", task, torch_device, "graphs")}
        eager = {"PyTorch, eager": peer("pytorch", task, torch_device, "eager")}
        return Work(title, config, ours, eager, target, graphs if torch_device == "cuda" else None)

    return [
        work("A gradient step of two 64-64 networks", EXAMPLE, "step", 4 * MINIBATCHES, 3),
        work("A gradient step of the Nature CNN", CNN, "step", 40, 1),
        work("PPO, 256 CartPoles, 1M steps", EXAMPLE, "run", 0, 3),
    ]


def main() -> None:
    """Times mean nothing unless the checks pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", action="store_true", help="only the counts, which a software driver gives too")
    parser.add_argument("--torch-device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if (BENCHES / "checks").exists():
        os.environ.setdefault("SANDLOT", str(BENCHES / "sandlot"))
    elif not args.counts:
        parser.error("without --counts, this runs from the folder that `benches/gpu-kit` makes")
    if not args.counts:
        subprocess.run([os.environ["SANDLOT"], "devices"], check=True)
        if args.torch_device == "cuda" and sandlot("devices")["auto"] == "cpu":
            sys.exit(
                "Vulkan shows no hardware GPU, so there is nothing to compare with CUDA; install the card's Vulkan driver"
            )
        if subprocess.run([BENCHES / "checks", "--quiet"], check=False).returncode != 0:
            sys.exit("the operations' checks failed")
    print_counts()
    sys.exit(0 if args.counts or race_all(works(args.torch_device), args.rounds) else 1)


if __name__ == "__main__":
    main()

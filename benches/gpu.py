#!/usr/bin/env python3
"""Checks every operation on a GPU, counts what an update asks of it, and runs it beside PyTorch."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from statistics import median
from typing import Any

from common import BENCHES, print_header, print_row, sandlot
from race import Work, gradient_step, loop, peer, race_all, trained

EXAMPLE, CNN = str(BENCHES / "example.toml"), str(BENCHES / "works/cnn.toml")
# In an epoch of the example.
MINIBATCHES = 4
TENSOR = str(BENCHES / "works/tensor-cartpoles.toml")
TARGET_RATE = 15e6
# The kit then stops by itself, so that it ends within eight minutes with the rows that it has printed.
TIME_LIMIT = 450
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
    print(f"A minibatch step of PPO on two 64-64 networks takes {(two - one) / MINIBATCHES:g} dispatches.")
    # With one minibatch for a whole rollout, the update's dispatches do not depend on the rollout's length.
    small = ("run.envs=64", "run.steps=1", "algorithm.minibatch=1024")
    one, two = (counted(TENSOR, *small, f"algorithm.rollout={steps}")["dispatches"] for steps in (8, 16))
    print(f"A step of all environments of `tensor-cartpole`, with acting, takes {(two - one) / 8:g} dispatches.\n")
    print_header("For each update of", "Dispatches", "Submits", "Uploads", "Read-backs", "Stalls", "Objects made")
    for config, steps, settings in [
        (EXAMPLE, 16_384, []),
        ("cartpole-impala", 20_000, []),
        ("pendulum-sac", 300, []),
        (EXAMPLE, 16_384, ["env.plugin=tensor-cartpole"]),
        ("pendulum-sac", 300, ["env.plugin=tensor-pendulum"]),
    ]:
        short, long = (counted(config, f"run.steps={steps * n}", "run.log_every=1M", *settings) for n in (1, 2))
        each = [f"{(long[name] - short[name]) / (long['updates'] - short['updates']):.3g}" for name in COUNTS]
        print_row([" with ".join(f"`{word}`" for word in [os.path.basename(config), *settings]), *each])
    print()


def print_rate(rounds: int) -> bool:
    """Times whole runs that stay on the device, and returns whether their median rate meets its target."""
    runs = []
    for seed in range(1, rounds + 1):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(sandlot("train", TENSOR, "--device", "gpu", "--seed", str(seed), "--out", folder))
    rates: list[float] = sorted(run["steps"] / run["seconds"] for run in runs)
    print_header("Work", "Steps/s", "Range", "Training return", "Target")
    print_row(
        [
            f"PPO, 4,096 of `tensor-cartpole`, {runs[0]['steps']:,} steps",
            f"{median(rates):,.0f}",
            f"{rates[0]:,.0f} to {rates[-1]:,.0f}",
            f"{median(run['mean_return'] for run in runs):.0f}",
            f"{TARGET_RATE:,.0f}" + " **missed**" * (median(rates) < TARGET_RATE),
        ]
    )
    print()
    return median(rates) >= TARGET_RATE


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
    if (BENCHES / "checks.gz").exists():
        subprocess.run(["gunzip", "--force", "sandlot.gz", "checks.gz"], cwd=BENCHES, check=True)
    if (BENCHES / "checks").exists():
        os.environ.setdefault("SANDLOT", str(BENCHES / "sandlot"))
    elif not args.counts:
        parser.error("without --counts, this runs from the folder that `benches/gpu-kit` makes")
    if not args.counts:
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"stopped after {TIME_LIMIT} s"))
        signal.alarm(TIME_LIMIT)
        subprocess.run([os.environ["SANDLOT"], "devices"], check=True)
        if args.torch_device == "cuda" and sandlot("devices")["auto"] == "cpu":
            sys.exit(
                "Vulkan shows no hardware GPU, so there is nothing to compare with CUDA; install the card's Vulkan driver"
            )
        print("skipped: the comparisons with ONNX Runtime, which the kit does not have", flush=True)
        os.environ["SANDLOT_TEST_WITHOUT_ONNX"] = "1"
        if subprocess.run([BENCHES / "checks", "--quiet"], check=False).returncode != 0:
            sys.exit("the operations' checks failed")
    print_counts()
    if not args.counts and not all([print_rate(args.rounds), race_all(works(args.torch_device), args.rounds)]):
        sys.exit(1)


if __name__ == "__main__":
    main()

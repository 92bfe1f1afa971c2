"""Runs Sandlot's CPU back end beside its peers. Fails if a target is missed."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from common import BENCHES, ROOT, binary, measure, metrics, sandlot
from race import Entrant, Result, Work, gradient_step, loop, peer, race_all, trained

CORES = str(os.cpu_count() or 1)
THREADS = sorted({"1", CORES})
SOLVED = 450
# Ray listens on every interface that it finds, so it is shown only a loopback. Its many processes end with the first.
NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = ["unshare", *NAMESPACES, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def threads(count: str) -> str:
    """In words."""
    return f"{count} thread" + ("" if count == "1" else "s")


def sb3(kind: str, counts: list[str], title: str = "Stable-Baselines3") -> dict[str, Entrant]:
    """With each of some numbers of threads."""
    package = str(ROOT / "plugins/sdk/gymnasium")
    return {
        f"{title}, {threads(count)}": peer("sb3", count, kind, "now", PYTHONPATH=package, SANDLOT=binary())
        for count in counts
    }


def rltools(counts: list[str]) -> dict[str, Entrant]:
    """RLtools with each number of threads. Each compiles in an earlier process, whose memory is not counted."""

    def entrant(count: str) -> Entrant:
        def run(config: Path, seed: int) -> Result:
            peer("rl_tools", "compile")(config, seed)
            return peer("rl_tools", OPENBLAS_NUM_THREADS=count)(config, seed)

        return run

    return {f"RLtools, {threads(count)}": entrant(count) for count in counts}


def until_solved(summary: dict[str, Any], _: float) -> tuple[float, float]:
    """When the training return first passed the mark; or the run's end."""
    rows = metrics(summary)
    row = next((row for row in rows if (row["mean_return"] or 0) >= SOLVED), rows[-1])
    return row["seconds"], row["mean_return"]


def stepping(command: list[str]) -> Result:
    """The seconds for a million steps."""
    found, megabytes = measure(command)
    return Result(1e6 / found["steps_per_second"], None, megabytes)


def native_cartpole(*_: object) -> Result:
    """The plugin's own source, built for this machine."""
    manifest, folder = str(ROOT / "plugins/Cargo.toml"), Path(binary()).parent / "native"
    build = [
        "cargo",
        "build",
        "--quiet",
        "--release",
        "--locked",
        "--manifest-path",
        manifest,
        "--target-dir",
        str(folder),
    ]
    subprocess.run([*build, "--package", "cartpole", "--example", "native"], check=True)
    return stepping([str(folder / "release/examples/native")])


def works() -> dict[str, Work]:
    """By the names that the command line takes."""
    example, own = str(BENCHES / "example.toml"), {path.stem: str(path) for path in (BENCHES / "works").iterdir()}
    rllib = peer("rllib", str(SOLVED), launcher=[*ISOLATED, os.environ.get("RLLIB_PYTHON", sys.executable)])
    launch_to_exit = trained(lambda summary, seconds: (seconds, loop(summary, seconds)[1]), "--set", "eval.every=20k")
    vectors = {"Gymnasium, vectorised": peer("vectors", "gymnasium"), "EnvPool": peer("vectors", "envpool")}
    return {
        "ppo": Work(
            "PPO, 256 CartPoles, 1M steps",
            example,
            trained(loop),
            sb3("envpool", THREADS, "Stable-Baselines3 with EnvPool"),
            8,
            sb3("dummy", [CORES]),
        ),
        "pendulum": Work(
            "PPO, 4 Pendulums as a component, 303k steps",
            own["ppo-pendulum"],
            trained(loop),
            rltools(THREADS),
            1.0,
            rounds=7,
        ),
        "tensor-pendulum": Work(
            "PPO, 4 Pendulums as a tensor environment, 303k steps",
            own["ppo-pendulum"],
            trained(loop, "--env", "tensor-pendulum", "--set", "eval.every=0"),
            rltools(THREADS),
            1.3,
            rounds=7,
        ),
        "sac-small": Work("SAC, 64-64, 10k steps", own["sac-small"], trained(loop), rltools(THREADS), 1.3, rounds=5),
        "sac-large": Work(
            "SAC, 256-256, 20k steps",
            own["sac-large"],
            trained(loop),
            rltools(THREADS),
            1.7,
            rounds=1,
        ),
        "solve": Work(
            "`cartpole-ppo`, launch to exit",
            "cartpole-ppo",
            launch_to_exit,
            sb3("recipe", ["1"]),
            25,
            sb3("served", ["1"], "Stable-Baselines3 on Sandlot's CartPole"),
            rounds=1,
        ),
        "appo": Work(
            f"`cartpole-appo`, to a return of {SOLVED}", "cartpole-appo", trained(until_solved), {"RLlib": rllib}, 25
        ),
        "cnn": Work(
            "A gradient step of the Nature CNN",
            own["cnn"],
            trained(gradient_step(40)),
            {"PyTorch": peer("pytorch", "step", "cpu", "eager")},
            1,
        ),
        "stepping": Work(
            "1M steps of CartPole alone, as a component",
            "cartpole-ppo",
            lambda *_: stepping([binary(), "plugin", "check", "cartpole", "--json"]),
            {"The same code, native": native_cartpole},
            0.6,
            vectors,
            rounds=5,
        ),
        "tensor-stepping": Work(
            "1M steps of CartPole alone, as a tensor environment in Python",
            "cartpole-ppo",
            lambda *_: stepping(
                [binary(), "plugin", "check", str(ROOT / "plugins/examples/tensor-cartpole"), "--json"]
            ),
            {"The component's code, native": native_cartpole},
            1.0,
            rounds=5,
        ),
        "hopper": Work(
            "PPO, 16 of Gymnasium's Hoppers, 51k steps",
            own["hopper"],
            trained(lambda summary, _: (summary["seconds"], sandlot("eval", summary["run"])["mean_return"])),
            sb3("dummy", ["1"]) | sb3("processes", ["1"], "Stable-Baselines3 with a process each"),
            3,
            rounds=1,
        ),
        "lunar": Work("`lunar-lander-ppo`", "lunar-lander-ppo", trained(loop), sb3("dummy", ["1"]), 3, rounds=1),
    }


def main() -> None:
    """Runs the works that the command line asks for."""
    every = works()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"only these, of: {', '.join(every)}")
    parser.add_argument("--rounds", type=int, help="in place of each work's own number")
    args = parser.parse_args()
    if unknown := set(args.works) - set(every):
        parser.error(f"there is no work {', '.join(sorted(unknown))}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    sys.exit(0 if race_all([every[name] for name in args.works or every], args.rounds) else 1)


if __name__ == "__main__":
    main()

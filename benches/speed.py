"""Runs Sandlot's CPU back end beside its peers. Fails if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

import layers
from common import BENCHES, ROOT, binary, measure, metrics, sandlot
from race import Entrant, Limit, Result, Work, gradient_step, loop, peer, race_all, trained
from search import search

CORES = str(os.cpu_count() or 1)
THREADS = sorted({"1", CORES})
SOLVED = 450
# Ray listens on every interface that it finds, so it is shown only a loopback. Its many processes end with the first.
NAMESPACES = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = ["unshare", *NAMESPACES, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# The works that the name `closest` stands for: those with the peers that come closest, and the rows of `layers.py`.
CLOSEST = ["pendulum", "tensor-pendulum", "jax", "sac-small", "sac-large", "cnn", *layers.WORKS]
CLOSEST += ["stepping", "tensor-stepping", "wide-start", "wide-eval"]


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
    """RLtools with each number of threads. It compiles in an earlier process, whose memory is not counted.

    Scoring takes longer than some of its runs, and the threads do not change its return. So a config's seed is scored once.
    """
    scores: dict[tuple[str, int], float | None] = {}

    def entrant(count: str) -> Entrant:
        def run(config: Path, seed: int) -> Result:
            peer("rl_tools", "compile")(config, seed)
            key = (config.read_text(), seed)
            result = peer("rl_tools", *["unscored"] * (key in scores), OPENBLAS_NUM_THREADS=count)(config, seed)
            return result._replace(score=scores.setdefault(key, result.score))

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


@cache
def cargo_example(workspace: Path, name: str, *flags: str) -> str:
    """Builds an example, and returns its path."""
    command = ["cargo", "build", "--quiet", "--release", "--locked", "--message-format=json-render-diagnostics"]
    built = subprocess.run([*command, "--example", name, *flags], cwd=workspace, check=True, stdout=subprocess.PIPE)
    return str([path for line in built.stdout.splitlines() if (path := json.loads(line).get("executable"))][-1])


def native_cartpole(*_: object) -> Result:
    """The plugin's own source, built for this machine."""
    folder = str(Path(binary()).absolute().parent / "native")
    return stepping([cargo_example(ROOT / "plugins", "native", "--package", "cartpole", "--target-dir", folder)])


def layer(name: str) -> Work:
    """A row of `layers.py`, with all cores. LAYERS may name a build of `layers.rs`."""

    def ours(*_: object) -> Result:
        program = os.environ.get("LAYERS") or cargo_example(ROOT, "layers", "--workspace")
        found, megabytes = measure([program, name, CORES])
        return Result(found["seconds"], None, megabytes)

    def pytorch(*_: object) -> Result:
        found, megabytes = measure([sys.executable, str(BENCHES / "peers/layers.py"), CORES, name])
        return Result(found[name], None, megabytes)

    return Work(layers.WORKS[name], "cartpole-ppo", ours, {"PyTorch": pytorch}, 1)


def first_episode(config: Path, seed: int) -> Result:
    """`sandlot eval` for one episode of a new run, from launch to exit."""
    with tempfile.TemporaryDirectory() as folder:
        sandlot("train", str(config), "--device", "cpu", "--seed", str(seed), "--out", folder, "--set", "eval.every=0")
        start = time.perf_counter()
        _, megabytes = measure([binary(), "eval", folder, "--episodes", "1", "--json"])
        return Result(time.perf_counter() - start, None, megabytes)


def works() -> dict[str, Work]:
    """By the names that the command line takes."""
    example, own = str(BENCHES / "example.toml"), {path.stem: str(path) for path in (BENCHES / "works").iterdir()}
    rllib = peer("rllib", str(SOLVED), launcher=[*ISOLATED, os.environ.get("RLLIB_PYTHON", sys.executable)])
    with_jax, rl_tools = [os.environ.get("JAX_PYTHON", sys.executable)], rltools(THREADS)
    jax = {"JAX, as one device": "1"} | ({"JAX, as two devices": "2"} if CORES != "1" else {})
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
        "jax": Work(
            "PPO, 256 CartPoles, 1M steps, beside JAX",
            example,
            trained(loop),
            {name: peer("jax_ppo", devices, launcher=with_jax) for name, devices in jax.items()},
            3.5,
            rounds=10,
            limit=Limit(megabytes=100),
        ),
        "pendulum": Work(
            "PPO, 4 Pendulums as a component, 303k steps",
            own["ppo-pendulum"],
            trained(loop),
            rl_tools,
            1.0,
            rounds=7,
        ),
        "tensor-pendulum": Work(
            "PPO, 4 Pendulums as a tensor environment, 303k steps",
            own["ppo-pendulum"],
            trained(loop, "--env", "tensor-pendulum", "--set", "eval.every=0"),
            rl_tools,
            1.3,
            rounds=7,
        ),
        "sac-small": Work("SAC, 64-64, 10k steps", own["sac-small"], trained(loop), rl_tools, 1.6, rounds=5),
        "sac-large": Work(
            "SAC, 256-256, 6k steps",
            own["sac-large"],
            trained(loop),
            rl_tools | {"SBX": peer("sbx_replay", launcher=with_jax)},
            {"RLtools": 1.7, "SBX": 2.5},
            rounds=1,
        ),
        "td3": Work(
            "TD3, 64-64, 15k steps", own["td3"], trained(loop), {"SBX": peer("sbx_replay", launcher=with_jax)}, 2
        ),
        "pqn": Work(
            "PQN, 32 CartPoles, 500k steps",
            own["pqn"],
            trained(loop),
            {"JAX": peer("jax_pqn", launcher=with_jax)},
            2,
            rounds=5,
        ),
        "search-small": search("cartpole", 64, 32, with_jax),
        "search-large": search("acrobot", 256, 64, with_jax),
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
            1.4,
        ),
        **{name: layer(name) for name in layers.WORKS},
        "wide-start": Work(
            "Two networks with two layers of 2,048, to the first step",
            own["wide"],
            trained(lambda summary, seconds: (seconds - summary["seconds"], None)),
            {"PyTorch, the first weights alone": peer("pytorch", "start", "cpu", "eager")},
            1,
        ),
        "wide-eval": Work(
            "`eval` of those networks for one episode, launch to exit",
            own["wide"],
            first_episode,
            {},
            {},
            limit=Limit(seconds=0.5),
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
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"only these, of: {', '.join(every)}; or `closest`")
    parser.add_argument("--rounds", type=int, help="in place of each work's own number")
    args = parser.parse_args()
    chosen = [name for word in args.works for name in (CLOSEST if word == "closest" else [word])]
    if unknown := set(chosen) - set(every):
        parser.error(f"there is no work {', '.join(sorted(unknown))}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    sys.exit(0 if race_all([every[name] for name in chosen or every], args.rounds) else 1)


if __name__ == "__main__":
    main()

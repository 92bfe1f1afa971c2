"""The works of `speed.py` that time the tree search beside mctx's, with the same network, in seconds of one core."""

import json
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import BENCHES, binary, measure, sandlot
from race import Result, Work

ENVS, ROLLOUT = 256, 4


def search(env: str, hidden: int, simulations: int, with_jax: Sequence[str]) -> Work:
    """A search of `muzero`'s untrained model, whose functions each have one hidden layer."""

    def train(rollouts: int, out: Path) -> tuple[float, float]:
        """The processor's seconds and the memory of a run that acts, steps and fills its replay, but never learns."""
        options = {"hidden": [hidden], "simulations": simulations, "rollout": ROLLOUT, "updates_per_step": 0}
        settings = {"run.envs": ENVS, "run.threads": 1, "run.steps": rollouts * ENVS * ROLLOUT, "eval.every": 0}
        settings_of_network = {"policy.hidden": [hidden], "policy.activation": "relu"}
        every = settings | settings_of_network | {f"algorithm.{name}": value for name, value in options.items()}
        flags = [f"--set={key}={json.dumps(value)}" for key, value in every.items()]
        flags += ["--env", env, "--algorithm", "muzero", "--device", "cpu", "--out", str(out), "--json"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        _, megabytes = measure([binary(), "train", *flags])
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, megabytes

    def ours(*_: object) -> Result:
        """The difference between two runs leaves out their start."""
        more = 2**20 // (ENVS * ROLLOUT * simulations)
        with tempfile.TemporaryDirectory() as folder:
            _, short, long = (train(count, Path(folder, str(run))) for run, count in enumerate([1, 1, 1 + more]))
        return Result((long[0] - short[0]) * 1e6 / 2**20, None, long[1])

    def mctx(*_: object) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            run, weights = Path(folder, "run"), f"{folder}/weights.safetensors"
            train(1, run)
            sandlot("export", str(run), "--out", weights)
            script = str(BENCHES / "peers/mctx_search.py")
            found, megabytes = measure([*with_jax, script, weights, str(ENVS), str(simulations)])
        return Result(found["seconds"], None, megabytes, found["compiling"])

    title = f"1M simulations on `{env}`, {simulations} for each action, with {hidden} hidden units"
    return Work(title, "cartpole-muzero", ours, {"mctx": mctx}, 2)

"""RLtools on Pendulum, as a config says.

It compiles a trainer for each config, which the setting `compile` does alone. With `unscored`, no episodes follow training.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import rltools
from contest import arguments, env_id, greedy_return, report

PENDULUM = {"path": str(Path(__file__).with_name("pendulum")), "observation_dim": 3, "action_dim": 1}
MAX_TORQUE = 2.0


def trainer(config: dict[str, Any]) -> Any:
    """The same networks, batches and epochs."""
    run, own, width = config["run"], config["algorithm"], config["policy"]["hidden"][0]
    common = {
        "interface_name": f"sandlot_{width}",
        "enable_evaluation": False,
        "force_blas": True,
        "EPISODE_STEP_LIMIT": 200,
        "N_ENVIRONMENTS": run["envs"],
        "ACTOR_HIDDEN_DIM": width,
        "CRITIC_HIDDEN_DIM": width,
        "GAMMA": own["gamma"],
        "OPTIMIZER_ALPHA": own["lr"],
    }
    if own["plugin"] == "sac":
        batches = {"ACTOR_BATCH_SIZE": own["minibatch"], "CRITIC_BATCH_SIZE": own["minibatch"]}
        return rltools.SAC(PENDULUM, STEP_LIMIT=run["steps"], ALPHA=own["entropy_weight"], **batches, **common)
    sizes = {
        "ON_POLICY_RUNNER_STEPS_PER_ENV": own["rollout"],
        "BATCH_SIZE": own["minibatch"],
        "N_EPOCHS": own["epochs"],
    }
    # Those of its own example for Pendulum.
    tuned = {"INITIAL_ACTION_STD": 2.0, "ACTION_ENTROPY_COEFFICIENT": 0.0, "NORMALIZE_OBSERVATIONS": True}
    return rltools.PPO(PENDULUM, TOTAL_STEP_LIMIT=run["steps"], **sizes, **tuned, **common)


def main() -> None:
    """Times the loop alone."""
    config, seed, settings = arguments()
    state = trainer(config).State(seed)
    if settings == ["compile"]:
        report(0)
        return
    start = time.perf_counter()
    while not state.step():
        pass
    seconds = time.perf_counter() - start

    def act(seen: Any) -> Any:
        return MAX_TORQUE * np.clip([np.array(state.action(row)) for row in seen], -1, 1)

    report(seconds, None if settings == ["unscored"] else greedy_return(env_id(config), act))


if __name__ == "__main__":
    main()

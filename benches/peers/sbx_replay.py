"""SAC or TD3 in SBX, which is Stable-Baselines3 on JAX, as a config says."""

import time
from typing import Any

import jax
import numpy as np
from contest import arguments, env_id, greedy_return, report
from sbx import SAC, TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise


def model_of(config: dict[str, Any], seed: int) -> Any:
    """The same networks and batches, with a gradient step for each step, and no log."""
    own = config["algorithm"]
    if own["plugin"] == "sac":
        algorithm, particular = SAC, {"ent_coef": f"auto_{own['entropy_weight']}"}
    else:
        noise = NormalActionNoise(np.zeros(1), np.full(1, own["exploration_noise"]))
        smoothing = {"target_policy_noise": own["target_noise"], "target_noise_clip": own["target_noise_clip"]}
        algorithm, particular = TD3, {"action_noise": noise, "policy_delay": own["policy_delay"]} | smoothing
    model = algorithm(
        "MlpPolicy",
        env_id(config),
        policy_kwargs={"net_arch": config["policy"]["hidden"]},
        learning_rate=own["lr"],
        learning_starts=own["warmup"],
        batch_size=own["minibatch"],
        tau=own["tau"],
        gamma=own["gamma"],
        seed=seed,
        device="cpu",
        **particular,
    )
    model.set_logger(Logger(None, []))
    return model


def main() -> None:
    """Times `learn` alone. It compiles in its first gradient steps, so the clock starts after those."""
    config, seed, _ = arguments()
    model, first = model_of(config, seed), config["algorithm"]["warmup"] + 3
    start = time.perf_counter()
    model.learn(first)
    compiled = time.perf_counter()
    model.learn(config["run"]["steps"] - first, reset_num_timesteps=False)
    jax.block_until_ready(model.policy.qf_state)
    seconds = time.perf_counter() - compiled
    score = greedy_return(env_id(config), lambda seen: model.predict(seen, deterministic=True)[0])
    report(seconds, score, compiled - start)


if __name__ == "__main__":
    main()

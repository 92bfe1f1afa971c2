"""Trains Stable-Baselines3's PPO as a Sandlot config says, and prints JSON with the keys that Sandlot prints."""

import json
import sys
import time
import tomllib
from pathlib import Path
from statistics import mean

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main(config_path: str, seed: str, threads: str) -> None:
    """Times `learn` alone, as Sandlot times its loop alone."""
    config = tomllib.loads(Path(config_path).read_text())
    run, policy, algorithm = config["run"], config["policy"], config["algorithm"]
    torch.set_num_threads(int(threads))
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", n_envs=run["envs"], seed=int(seed)),
        n_steps=algorithm["rollout"],
        batch_size=algorithm["minibatch"],
        n_epochs=algorithm["epochs"],
        learning_rate=algorithm["lr"],
        gamma=algorithm["gamma"],
        policy_kwargs={"net_arch": policy["hidden"], "activation_fn": torch.nn.Tanh},
        seed=int(seed),
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(run["steps"])
    rate = model.num_timesteps / (time.perf_counter() - start)
    print(json.dumps({"steps_per_second": rate, "mean_return": mean(info["r"] for info in model.ep_info_buffer or [])}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Stable-Baselines3's PPO, as a config says.

Its settings are the threads, and `dummy`, `processes`, `envpool`, `recipe` or `served`.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from contest import arguments, env_id, greedy_return, report
from sandlot_gymnasium import Env
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv


class Pooled(VecEnv):  # type: ignore[misc]
    """EnvPool's environments, which reset a step later than Stable-Baselines3 expects."""

    def __init__(self, name: str, count: int, seed: int) -> None:
        import envpool

        self.pool = envpool.make(name, env_type="gymnasium", num_envs=count, seed=seed, num_threads=1)
        super().__init__(count, self.pool.observation_space, self.pool.action_space)

    def reset(self) -> Any:
        return self.pool.reset()[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        over = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if (ended := np.flatnonzero(over).astype(np.int32)).size:
            for row in ended:
                infos[row] = {
                    "terminal_observation": observations[row].copy(),
                    "TimeLimit.truncated": not terminated[row],
                }
            observations[ended] = self.pool.reset(ended)[0]
        return observations, rewards, over, infos

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * int(self.num_envs)

    close = set_attr = env_method = env_is_wrapped = get_attr


def schedule(value: float | list[list[Any]], steps: int) -> float | Callable[[float], float]:
    """A number, or points by step, as a function of the share of the run that is left."""
    if not isinstance(value, list):
        return value
    places, values = zip(*value, strict=True)
    return lambda left: float(np.interp((1 - left) * steps, places, values))


def model_of(config: dict[str, Any], env: VecEnv, seed: int) -> Any:
    """The same networks, batches and epochs."""
    policy, own = config["policy"], config["algorithm"]
    activation = torch.nn.ReLU if policy["activation"] == "relu" else torch.nn.Tanh
    networks = {"net_arch": policy["hidden"], "activation_fn": activation}
    return PPO(
        "MlpPolicy",
        env,
        policy_kwargs=networks | {"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
        learning_rate=schedule(own["lr"], config["run"]["steps"]),
        n_steps=own["rollout"],
        batch_size=own["minibatch"],
        n_epochs=own["epochs"],
        gamma=own["gamma"],
        gae_lambda=own["gae_lambda"],
        ent_coef=own["entropy_weight"],
        seed=seed,
        device="cpu",
    )


def recipe(seed: int, served: bool) -> Any:
    """The settings that RL Baselines3 Zoo gives for CartPole: Gymnasium's, or Sandlot's in its sandbox."""
    falling = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 20}
    env = make_vec_env((lambda: Env("cartpole")) if served else "CartPole-v1", n_envs=8, seed=seed)
    return PPO("MlpPolicy", env, gamma=0.98, gae_lambda=0.8, seed=seed, device="cpu", **sizes, **falling)


def main() -> None:
    """Times `learn` alone, as Sandlot times its loop alone; but a recipe from the launch, whose time is given."""
    config, seed, (threads, kind, launch) = arguments()
    torch.set_num_threads(int(threads))
    name, count = env_id(config), config["run"]["envs"]
    if whole := kind in ("recipe", "served"):
        model = recipe(seed, kind == "served")
    elif kind == "envpool":
        model = model_of(config, Pooled(name, count, seed), seed)
    else:
        env = make_vec_env(name, n_envs=count, seed=seed, vec_env_cls=SubprocVecEnv if kind == "processes" else None)
        model = model_of(config, env, seed)
    start = float(launch) if whole else time.time()
    model.learn(config["run"]["steps"])
    report(time.time() - start, greedy_return(name, lambda seen: model.predict(seen, deterministic=True)[0]))


if __name__ == "__main__":
    main()

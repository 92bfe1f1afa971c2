"""Checks the Python package. SANDLOT names the binary, and the argument is an environment with masks and several parts."""

import sys

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env
from sandlot_gymnasium import Env, SandlotError, VectorEnv

for name in ["cartpole", "pendulum", "bricks"]:
    gym.register(f"{name}-v0", Env, kwargs={"env": name})
    with gym.make(f"{name}-v0", render_mode="rgb_array") as env:
        check_env(env.unwrapped)

# The same physics as Gymnasium's own, to the true final observation.
with Env("cartpole") as ours:
    theirs = gym.make("CartPole-v1")
    theirs.reset()
    theirs.unwrapped.state, terminated = ours.reset(seed=1)[0].astype(np.float64), False
    while not terminated:
        (found, _, terminated, _, _), expected = ours.step(1), theirs.step(1)
        assert np.allclose(found, expected[0], atol=1e-4) and terminated == expected[2]

many = VectorEnv("cartpole", 3, time_limit=2)
first = many.reset(seed=0)[0]
assert first in many.observation_space and len(np.unique(first)) == 12
many.step(np.ones(3, int))
observations, rewards, _, truncated, info = many.step(np.ones(3, int))
assert truncated.all() and (rewards == 1).all() and np.abs(observations).max() <= 0.05 < info["final_obs"][2][1]
many.close()

with Env(sys.argv[1], task="match", masked=True) as env:
    observation, info = env.reset(seed=0)
    assert observation in env.observation_space and 0 < info["action_mask"].sum() < len(info["action_mask"])

with Env("cartpole") as env:
    env.reset()
    for mistake, phrase in [
        (lambda: env.step(2), "outside 0..1"),
        (lambda: Env("cartpole", speed=1), "unknown option"),
    ]:
        try:
            mistake()
        except SandlotError as error:
            assert phrase in str(error), error
        else:
            raise AssertionError(phrase)
    env.step(0)

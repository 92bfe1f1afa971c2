"""A Gymnasium environment with every kind of space. It checks the actions that it is given."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Odd(gym.Env):
    def __init__(self, masks="info", Pay=1.0):
        self.masks, self.pay, self.shown = masks, Pay, np.zeros(2)
        self.observation_space = spaces.Dict(
            {
                "a b": spaces.Box(-9, 9, (2,), np.float64),
                "inner": spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiBinary([2, 2])]),
                "pair": spaces.MultiDiscrete([[2, 3]], start=[[4, 5]]),
                "whole": spaces.Box(-300, 300, (), np.int64),
            }
        )
        self.action_space = spaces.Tuple(
            [spaces.Discrete(3, start=10), spaces.Box(0, 1, (2, 1), np.float64), spaces.Box(-1, 1, (2,), np.int8)]
        )
        if masks == "method":
            self.action_masks = self.mask

    def mask(self):
        return [choice == self.steps % 3 for choice in range(3)] + [True] * 6

    def show(self):
        self.shown[:] = self.steps, 0.5
        inner, pair = (self.steps - 2, np.eye(2, dtype=np.int8)), np.array([[5, 7]])
        info = {"action_mask": np.array(self.mask(), np.int8)} if self.masks == "info" else {}
        return {"a b": self.shown, "inner": inner, "pair": pair, "whole": np.array(-300)}, info | {"lives left": 7}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        print("a print is no reply")
        return self.show()

    def step(self, action):
        assert action in self.action_space and action[0] == 10 + self.steps % 3, action
        self.steps += 1
        observation, info = self.show()
        return observation, self.pay, False, False, info


gym.register("Odd-v0", Odd, max_episode_steps=3, disable_env_checker=True)

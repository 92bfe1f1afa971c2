"""Runs an ONNX export with onnxruntime: `play FILE ID [ENTRIES]` in Gymnasium, or `follow FILE TRACE` on a trace's observations."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

TYPES = {"float": np.float32, "uint8": np.uint8, "int32": np.int32, "int64": np.int64, "bool": np.bool_}
command, file, *rest = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(file, options)
inputs = {own.name: own for own in session.get_inputs()}


def act(given, count):
    """What is not given is zeros, as the state is at an episode's start."""
    feed = {}
    for name, own in inputs.items():
        shape, dtype = [count, *own.shape[1:]], TYPES[own.type.removeprefix("tensor(").removesuffix(")")]
        feed[name] = np.zeros(shape, dtype) if given.get(name) is None else np.array(given[name], dtype).reshape(shape)
    return dict(zip([own.name for own in session.get_outputs()], session.run(None, feed), strict=True))


def play(name, entries=None):
    envs = gym.make_vec(name, 100, vectorization_mode="sync")
    observations, returns, going, state = envs.reset(seed=0)[0], np.zeros(100), np.ones(100, bool), None
    while going.any():
        chosen = act({"obs": observations[:, json.loads(entries)] if entries else observations, "state": state}, 100)
        assert chosen["action"] in envs.action_space
        observations, rewards, terminated, truncated, _ = envs.step(chosen["action"])
        returns, going, state = returns + rewards * going, going & ~(terminated | truncated), chosen.get("next_state")
    return returns.mean()


def follow(trace):
    actions, state = [], None
    for line in map(json.loads, Path(trace).read_text().splitlines()):
        given = {f"obs.{key}": own for key, own in line["obs"].items()} if isinstance(line["obs"], dict) else line
        chosen = act(given | {"state": state, "mask": line.get("mask")}, 1)
        actions += [number for name, own in chosen.items() if name != "next_state" for number in own.ravel().tolist()]
        state = None if line["terminated"] or line["truncated"] else chosen.get("next_state")
    return actions


print(json.dumps({"play": play, "follow": follow}[command](*rest)))

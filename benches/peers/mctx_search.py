"""Times mctx's Gumbel search of a model that `muzero` has exported: `mctx_search.py WEIGHTS ROWS SIMULATIONS`."""

import os
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import mctx
from contest import report
from jax import Array
from safetensors.numpy import load_file

Weights = dict[str, Array]


def heads(weights: Weights, network: str, names: list[str], x: Array) -> list[Array]:
    """Some outputs of a network with one hidden layer."""

    def linear(layer: str, x: Array) -> Array:
        return x @ weights[f"{network}.{layer}.weight"] + weights[f"{network}.{layer}.bias"]

    hidden = jax.nn.relu(linear("layer0", x))
    return [linear(name, hidden) for name in names]


def rescale(state: Array) -> Array:
    """Brings each state's numbers to between 0 and 1."""
    least = state.min(-1, keepdims=True)
    return (state - least) / jnp.maximum(state.max(-1, keepdims=True) - least, 1e-5)


def decode(logits: Array) -> Array:
    """The number that logits over the bins stand for."""
    h = jax.nn.softmax(logits) @ (jnp.arange(logits.shape[-1]) - logits.shape[-1] // 2)
    return h * (jnp.abs(h) + 2)


def step(weights: Weights, _key: Array, action: Array, state: Array) -> tuple[mctx.RecurrentFnOutput, Array]:
    """A step of the learned model."""
    chosen = jax.nn.one_hot(action, len(weights["prediction.logits.bias"]))
    state, reward = heads(weights, "dynamics", ["state", "reward"], jnp.concatenate([state, chosen], -1))
    state, reward = rescale(state), decode(reward)
    logits, value = heads(weights, "prediction", ["logits", "value"], state)
    discount = jnp.full_like(reward, 0.99)
    return mctx.RecurrentFnOutput(reward=reward, discount=discount, prior_logits=logits, value=decode(value)), state


def search(simulations: int, weights: Weights, key: Array, observations: Array) -> tuple[Array, Array]:
    """The actions and the improved policies, with the defaults that Sandlot's search has."""
    state = rescale(heads(weights, "representation", ["state"], observations)[0])
    logits, value = heads(weights, "prediction", ["logits", "value"], state)
    root = mctx.RootFnOutput(prior_logits=logits, value=decode(value), embedding=state)
    transform = partial(mctx.qtransform_completed_by_mix_value, epsilon=0.1)
    found = mctx.gumbel_muzero_policy(weights, key, root, step, simulations, max_depth=16, qtransform=transform)
    return found.action, found.action_weights


def main() -> None:
    """Searches on one core for about a second, after a first call that compiles. Reports a million simulations' time."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    weights = {name: jnp.asarray(array) for name, array in load_file(sys.argv[1]).items()}
    rows, simulations = map(int, sys.argv[2:])
    keys = list(jax.random.split(jax.random.key(0), 16))
    observations = 0.1 * jax.random.normal(keys[0], (rows, len(weights["representation.layer0.weight"])))
    compiled, launch = jax.jit(partial(search, simulations)), time.process_time()
    jax.block_until_ready(compiled(weights, keys[0], observations))
    start, calls = time.process_time(), 0
    while time.process_time() - start < 1:
        jax.block_until_ready(compiled(weights, keys[calls % len(keys)], observations))
        calls += 1
    report(1e6 * (time.process_time() - start) / (calls * rows * simulations), compiling=start - launch)


if __name__ == "__main__":
    main()

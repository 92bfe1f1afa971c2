"""PQN on gymnax's CartPole as one compiled JAX program, as a config says. It is tuned for the CPU as `jax_ppo.py` is."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from contest import arguments, env_id, greedy_return, report
from jax.flatten_util import ravel_pytree
from jax_ppo import Adam, Array, Network, perceptron, permutations

Normalised = tuple[Network, Network]
"""The layers, and the gain and the offset that follow the normalisation of each hidden one."""


def q_values(network: Normalised, x: Array) -> Array:
    """Values have a row for each feature and a column for each sample."""
    layers, norms = network
    for (weight, bias), (gain, offset) in zip(layers, norms, strict=False):
        x = jax.nn.relu(gain * jax.nn.standardize(weight @ x + bias, axis=0) + offset)
    weight, bias = layers[-1]
    return weight @ x + bias


class Trainer:
    """A whole run."""

    def __init__(self, config: dict[str, Any], unflatten: Any) -> None:
        import gymnax

        self.own, self.envs, self.unflatten = config["algorithm"], config["run"]["envs"], unflatten
        self.env, self.rules = gymnax.make(env_id(config))
        self.rows = self.own["rollout"] * self.envs
        self.updates = config["run"]["steps"] // self.rows

    def scheduled(self, name: str, step: Array) -> Array:
        """The value of an option that has a schedule."""
        return jnp.interp(step, *jnp.array(self.own[name], jnp.float32).T)

    def observe(self, state: Any) -> Array:
        """With the features first."""
        return jax.vmap(self.env.get_obs, out_axes=1)(state)

    def starts(self, key: Array, count: int) -> Any:
        """The first states of some episodes."""
        return jax.vmap(lambda own: self.env.reset_env(own, self.rules)[1])(jax.random.split(key, count))

    def collect(self, network: Normalised, state: Any, key: Array, epsilon: Array) -> tuple[Any, Array]:
        """The state after a rollout, and a table with a row for each of its steps."""
        own, shape, (action_key, start_key) = self.own, (self.own["rollout"], self.envs), jax.random.split(key)
        starts = jax.tree.map(lambda field: field.reshape(shape), self.starts(start_key, self.rows))

        def step(carried: tuple[Any, Array], drawn: tuple[Array, Any]) -> tuple[Any, Any]:
            (state, cut_off), (noise, start) = carried, drawn
            left, right = q_values(network, seen := self.observe(state))
            action = jnp.where(noise < epsilon, noise < epsilon / 2, right > left).astype(jnp.int32)
            _, state, reward, _, _ = jax.vmap(self.env.step_env, (None, 0, 0, None))(key, state, action, self.rules)
            terminated = self.env.is_terminated(state, self.rules)
            truncated = self.env.is_truncated(state, self.rules) & ~terminated
            # A rollout is shorter than the time limit, so an environment is truncated at most once in it.
            cut_off = jnp.where(truncated, self.observe(state), cut_off)
            state = jax.tree.map(lambda new, old: jnp.where(terminated | truncated, new, old), start, state)
            return (state, cut_off), (seen, action, jnp.maximum(left, right), reward, terminated, truncated)

        drawn = (jax.random.uniform(action_key, shape), starts)
        (state, cut_off), steps = jax.lax.scan(step, (state, self.observe(state)), drawn)
        seen, action, value, reward, terminated, truncated = steps
        last, after_cut = (q_values(network, x).max(0) for x in (self.observe(state), cut_off))
        following = jnp.where(truncated, after_cut, jnp.concatenate([value[1:], last[None]]))
        discount, trace = own["gamma"] * ~terminated, (own["lambda"] * ~truncated).at[-1].set(0)
        terms = (reward + discount * (1 - trace) * following, discount * trace)
        _, target = jax.lax.scan(lambda later, now: (now[0] + now[1] * later,) * 2, 0 * last, terms, reverse=True)
        return state, jnp.stack([*seen.swapaxes(0, 1), action, target], -1).reshape(self.rows, -1)

    def update(self, carried: tuple[Adam, Any], given: tuple[Array, Array]) -> tuple[tuple[Adam, Any], None]:
        """A rollout, and the epochs on it."""
        (adam, state), (key, step) = carried, given
        rollout_key, order_key = jax.random.split(key)
        epsilon, rate = self.scheduled("epsilon", step), self.scheduled("lr", step)
        state, table = self.collect(self.unflatten(adam.parameters), state, rollout_key, epsilon)

        def loss(network: Normalised, batch: Array) -> Array:
            left, right = q_values(network, batch[:-2])
            return 0.5 * ((jnp.where(batch[-2] > 0, right, left) - batch[-1]) ** 2).mean()

        def learn(adam: Adam, rows: Array) -> tuple[Adam, None]:
            gradient = jax.grad(loss)(self.unflatten(adam.parameters), table.at[rows].get(mode="promise_in_bounds").T)
            return adam.step(ravel_pytree(gradient)[0], rate, self.own["max_grad_norm"]), None

        order = permutations(order_key, self.own["epochs"], self.rows).reshape(-1, self.own["minibatch"])
        return (jax.lax.scan(learn, adam, order)[0], state), None

    def train(self, parameters: Array, key: Array) -> Array:
        """The parameters at the run's end."""
        start_key, key = jax.random.split(key)
        adam = Adam(parameters, jnp.zeros_like(parameters), jnp.zeros_like(parameters), jnp.zeros(()))
        given = (jax.random.split(key, self.updates), self.rows * jnp.arange(self.updates))
        return jax.lax.scan(self.update, (adam, self.starts(start_key, self.envs)), given)[0][0].parameters


def main() -> None:
    """Times the compiled program alone."""
    config, seed, _ = arguments()
    (network_key, key), hidden = jax.random.split(jax.random.key(seed)), config["policy"]["hidden"]
    norms = [(jnp.ones((width, 1)), jnp.zeros((width, 1))) for width in hidden]
    parameters, unflatten = ravel_pytree((perceptron(network_key, [4, *hidden, 2], 1.0), norms))

    start = time.perf_counter()
    program = jax.jit(Trainer(config, unflatten).train).lower(parameters, key).compile()
    compiled = time.perf_counter()
    parameters = np.asarray(program(parameters, key))
    seconds = time.perf_counter() - compiled

    act = jax.jit(lambda seen: q_values(unflatten(parameters), seen.T).argmax(0))
    report(seconds, greedy_return(env_id(config), lambda seen: np.asarray(act(seen))), compiled - start)


if __name__ == "__main__":
    main()

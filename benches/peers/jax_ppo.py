"""PPO on gymnax's CartPole as one compiled JAX program, as a config says. Its setting is the number of devices.

Each device is a core, which takes a share of the environments and of every minibatch. One device alone may use all cores.
"""

import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from contest import arguments, env_id, greedy_return, report
from jax.flatten_util import ravel_pytree

Array = Any
Network = list[tuple[Array, Array]]
"""The weight and the bias of each layer."""

DEVICES = "devices"
"""The name of the axis that the work is shared along."""


class Adam(NamedTuple):
    """The parameters and their moments, each as one vector, so that a step is a single kernel."""

    parameters: Array
    mean: Array
    square: Array
    steps: Array

    def step(self, gradient: Array, rate: float, max_norm: float) -> "Adam":
        """With the gradient clipped."""
        gradient *= jnp.minimum(1, max_norm / (jnp.linalg.norm(gradient) + 1e-6))
        mean, square, steps = (
            0.9 * self.mean + 0.1 * gradient,
            0.999 * self.square + 0.001 * gradient**2,
            self.steps + 1,
        )
        change = mean / (1 - 0.9**steps) / (jnp.sqrt(square / (1 - 0.999**steps)) + 1e-5)
        return Adam(self.parameters - rate * change, mean, square, steps)


def perceptron(key: Array, widths: list[int], last_gain: float) -> Network:
    """With Sandlot's first weights."""
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    layers = zip(jax.random.split(key, len(gains)), gains, widths, widths[1:], strict=False)
    return [
        (jax.nn.initializers.orthogonal(gain)(own, (outputs, inputs)), jnp.zeros((outputs, 1)))
        for own, gain, inputs, outputs in layers
    ]


def apply(network: Network, x: Array) -> Array:
    """Values have a row for each feature and a column for each sample."""
    for weight, bias in network[:-1]:
        x = jnp.tanh(weight @ x + bias)
    weight, bias = network[-1]
    return weight @ x + bias


def log_odds(policy: Network, seen: Array) -> Array:
    """Of pushing right rather than left."""
    left, right = apply(policy, seen)
    return right - left


def permutations(key: Array, count: int, size: int) -> Array:
    """Random orders of a power of two of rows, by a keyed bijection. `jax.random.permutation` sorts, which is slow."""
    order, shift = jnp.arange(size, dtype=jnp.uint32), size.bit_length() // 2
    for factor, offset in jax.random.bits(key, (4, 2, count, 1)):
        order = (order * (factor | 1) + offset) & (size - 1)
        order ^= order >> shift
    return order


class Trainer:
    """One device's share of a run."""

    def __init__(self, config: dict[str, Any], devices: int, unflatten: Any) -> None:
        import gymnax

        self.own, self.unflatten = config["algorithm"], unflatten
        self.env, self.rules = gymnax.make(env_id(config))
        self.envs, self.minibatch = config["run"]["envs"] // devices, self.own["minibatch"] // devices
        self.rows = self.own["rollout"] * self.envs
        self.updates = config["run"]["steps"] // (self.rows * devices)
        if self.rows.bit_count() != 1 or self.rows % self.minibatch or self.own["entropy_weight"]:
            sys.exit("a device's batch must be a power of two and hold whole minibatches, with no entropy bonus")

    def observe(self, state: Any) -> Array:
        """With the features first."""
        return jax.vmap(self.env.get_obs, out_axes=1)(state)

    def starts(self, key: Array, count: int) -> Any:
        """The first states of some episodes."""
        return jax.vmap(lambda own: self.env.reset_env(own, self.rules)[1])(jax.random.split(key, count))

    def collect(self, parameters: Array, state: Any, key: Array) -> tuple[Any, Array]:
        """The state after a rollout, and a table with a row for each of its steps."""
        (policy, critic), own, shape = self.unflatten(parameters), self.own, (self.own["rollout"], self.envs)
        # All random numbers are drawn ahead. gymnax's `step` would split a key for each environment at each step.
        action_key, start_key = jax.random.split(key)
        starts = jax.tree.map(lambda field: field.reshape(shape), self.starts(start_key, self.rows))

        def step(carried: tuple[Any, Array], drawn: tuple[Array, Any]) -> tuple[Any, Any]:
            (state, cut_off), (noise, start) = carried, drawn
            odds = log_odds(policy, seen := self.observe(state))
            action = (noise < odds).astype(jnp.int32)
            _, state, reward, _, _ = jax.vmap(self.env.step_env, (None, 0, 0, None))(key, state, action, self.rules)
            terminated = self.env.is_terminated(state, self.rules)
            truncated = self.env.is_truncated(state, self.rules) & ~terminated
            # A rollout is shorter than the time limit, so an environment is truncated at most once in it.
            cut_off = jnp.where(truncated, self.observe(state), cut_off)
            state = jax.tree.map(lambda new, old: jnp.where(terminated | truncated, new, old), start, state)
            return (state, cut_off), (seen, 2.0 * action - 1, odds, reward, terminated, truncated)

        drawn = (jax.random.logistic(action_key, shape), starts)
        (state, cut_off), steps = jax.lax.scan(step, (state, self.observe(state)), drawn)
        seen, sign, odds, reward, terminated, truncated = steps
        seen = jnp.concatenate([seen, self.observe(state)[None], cut_off[None]])
        values = jax.lax.map(lambda each: apply(critic, each)[0], seen)
        following = jnp.where(truncated, values[-1], values[1:-1]) * ~terminated
        td_error = reward + own["gamma"] * following - values[:-2]
        decay = own["gamma"] * own["gae_lambda"] * ~(terminated | truncated)
        _, advantage = jax.lax.scan(
            lambda later, now: (now[0] + now[1] * later,) * 2, jnp.zeros(self.envs), (td_error, decay), reverse=True
        )
        centred = advantage - jax.lax.pmean(advantage.mean(), DEVICES)
        normalised = centred / (jnp.sqrt(jax.lax.pmean((centred**2).mean(), DEVICES)) + 1e-8)
        columns = [
            *seen[:-2].swapaxes(0, 1),
            sign,
            jax.nn.log_sigmoid(sign * odds),
            normalised,
            values[:-2] + advantage,
        ]
        return state, jnp.stack(columns, -1).reshape(self.rows, -1)

    def loss(self, networks: tuple[Network, Network], batch: Array) -> Array:
        """The clipped objective, on some rows of the table as columns."""
        (policy, critic), seen, (sign, log_prob, advantage, target) = networks, batch[:-4], batch[-4:]
        ratio, clip = jnp.exp(jax.nn.log_sigmoid(sign * log_odds(policy, seen)) - log_prob), self.own["clip"]
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)
        return (self.own["value_weight"] * (apply(critic, seen)[0] - target) ** 2 - gain).mean()

    def update(self, carried: tuple[Adam, Any], key: Array) -> tuple[tuple[Adam, Any], None]:
        """A rollout, and the epochs on it."""
        (adam, state), (rollout_key, order_key) = carried, jax.random.split(key)
        state, table = self.collect(adam.parameters, state, rollout_key)

        def learn(adam: Adam, rows: Array) -> tuple[Adam, None]:
            batch = table.at[rows].get(mode="promise_in_bounds").T
            gradient = ravel_pytree(jax.grad(self.loss)(self.unflatten(adam.parameters), batch))[0]
            return adam.step(jax.lax.pmean(gradient, DEVICES), self.own["lr"], self.own["max_grad_norm"]), None

        order = permutations(order_key, self.own["epochs"], self.rows).reshape(-1, self.minibatch)
        return (jax.lax.scan(learn, adam, order)[0], state), None

    def train(self, parameters: Array, key: Array) -> Array:
        """The parameters at the run's end."""
        start_key, key = jax.random.split(jax.random.fold_in(key, jax.lax.axis_index(DEVICES)))
        adam = Adam(parameters, jnp.zeros_like(parameters), jnp.zeros_like(parameters), jnp.zeros(()))
        first = (adam, self.starts(start_key, self.envs))
        return jax.lax.scan(self.update, first, jax.random.split(key, self.updates))[0][0].parameters


def main() -> None:
    """Times the compiled program alone."""
    config, seed, settings = arguments()
    devices, widths = int(settings[0]), [4, *config["policy"]["hidden"]]
    jax.config.update("jax_num_cpu_devices", devices)
    # The config's folder lasts for one race, so only its first round waits for the compiler.
    jax.config.update("jax_compilation_cache_dir", str(Path(sys.argv[1]).with_name("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    policy_key, critic_key, key = jax.random.split(jax.random.key(seed), 3)
    networks = (perceptron(policy_key, [*widths, 2], 0.01), perceptron(critic_key, [*widths, 1], 1.0))
    parameters, unflatten = ravel_pytree(networks)
    mesh, whole = jax.sharding.Mesh(jax.devices("cpu"), [DEVICES]), jax.sharding.PartitionSpec()
    train = Trainer(config, devices, unflatten).train
    shared = jax.shard_map(train, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)

    start = time.perf_counter()
    program = jax.jit(shared).lower(parameters, key).compile()
    compiled = time.perf_counter()
    parameters = np.asarray(program(parameters, key))
    seconds = time.perf_counter() - compiled

    act = jax.jit(lambda seen: (log_odds(unflatten(parameters)[0], seen.T) > 0).astype(jnp.int32))
    report(seconds, greedy_return(env_id(config), lambda seen: np.asarray(act(seen))), compiled - start)


if __name__ == "__main__":
    main()

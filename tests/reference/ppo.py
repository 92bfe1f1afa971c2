"""Makes whole PPO updates in PyTorch, and writes them to `ppo.json` beside this file.

Each case has its config, a made-up batch, the weights before and after, and the mean of each metric.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import torch
from streams import order
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, Normal
from torch.nn.functional import conv2d, layer_norm, one_hot

TIME, ENVS, HIDDEN = 6, 5, [6, 5]
ROWS = TIME * ENVS
OPTIONS: dict[str, Any] = {
    "rollout": TIME,
    "minibatch": 12,
    "epochs": 3,
    "lr": 0.01,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "clip": 0.15,
    "value_weight": 0.7,
    "entropy_weight": 0.05,
    "max_grad_norm": 0.9,
    "target_kl": 0.0,
    "normalize_obs": False,
    "normalize_reward": False,
}
Columns = dict[str, Tensor]


def noise(*shape: int) -> Tensor:
    """Normal numbers that are short in JSON."""
    return torch.randn(shape).round(decimals=3)


class Networks:
    """Weights under Sandlot's names, and the networks that they make."""

    config: ClassVar[dict[str, object]] = {}

    def __init__(self) -> None:
        self.weights: Columns = {}

    def add_layer(self, name: str, *shape: int) -> None:
        self.weights[f"{name}.weight"] = (0.5 * noise(*shape)).requires_grad_()
        self.weights[f"{name}.bias"] = (0.2 * noise(shape[-1])).requires_grad_()

    def add_network(self, name: str, inputs: int, heads: dict[str, int]) -> None:
        layers = [(f"layer{index}", *sizes) for index, sizes in enumerate(pairwise([inputs, *HIDDEN]))]
        for layer, rows, columns in layers + [(head, HIDDEN[-1], size) for head, size in heads.items()]:
            self.add_layer(f"{name}.{layer}", rows, columns)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def head(self, network: str, head: str, x: Tensor) -> Tensor:
        relu = self.config.get("policy.activation") == "relu" or self.config.get("policy.plugin") == "cnn"
        activation = torch.relu if relu else torch.tanh
        for layer in ("layer0", "layer1", head):
            x = self.linear(f"{network}.{layer}", x)
            x = x if layer == head else activation(x)
        return x


class Case(Networks, ABC):
    """What depends on the environment's spaces."""

    options: ClassVar[dict[str, Any]] = OPTIONS
    sequence = 1

    def __init__(self) -> None:
        super().__init__()
        self.batch: Columns = {}

    def features(self, rows: Columns, prefix: str) -> Tensor:
        """What the value network reads."""
        return rows[f"{prefix}.obs"]

    def value(self, rows: Columns, prefix: str) -> Tensor:
        return self.head("value", "value", self.features(rows, prefix))[:, 0]

    def optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, lr=self.options["lr"], eps=1e-5)

    @abstractmethod
    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        """The policy's independent factors, each with the action that was taken."""

    def log_prob_and_entropy(self, rows: Columns) -> Tensor:
        terms = [torch.stack([factor.log_prob(taken), factor.entropy()]) for factor, taken in self.factors(rows)]
        return torch.stack([term if term.dim() == 2 else term.sum(2) for term in terms]).sum(0)

    def merge(self, name: str, x: Tensor) -> None:
        """Pools running moments with new rows, through their sums and sums of squares."""
        mean, variance, count = (self.weights[f"{name}.{part}"] for part in ("mean", "variance", "count"))
        total = count + len(x)
        new_mean = (count * mean + x.sum(0)) / total
        new_variance = (count * (variance + mean**2) + (x**2).sum(0)) / total - new_mean**2
        self.weights |= {f"{name}.mean": new_mean, f"{name}.variance": new_variance, f"{name}.count": total}


class Discrete(Case):
    config: ClassVar = {"env.plugin": "cartpole"}

    def __init__(self) -> None:
        super().__init__()
        self.add_network("policy", 4, {"action.action": 2})
        self.add_network("value", 4, {"value": 1})
        self.batch = {"obs.obs": noise(ROWS, 4), "next.obs": noise(ROWS, 4), "action.action": torch.randint(2, [ROWS])}

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        return [(Categorical(logits=self.head("policy", "action.action", rows["obs.obs"])), rows["action.action"])]


class Normalised(Case):
    config: ClassVar = {"env.plugin": "pendulum"}
    options: ClassVar = OPTIONS | {"normalize_obs": True, "normalize_reward": True, "target_kl": 0.02, "epochs": 6}

    def __init__(self) -> None:
        super().__init__()
        self.add_network("policy", 3, {"action.action": 1})
        self.add_network("value", 3, {"value": 1})
        self.weights["log_std.action"] = torch.tensor([-0.3], requires_grad=True)
        for name, shape in [("obs.obs", [3]), ("return", [])]:
            moments = {"mean": noise(*shape), "variance": 0.01 + noise(*shape).abs(), "count": torch.tensor(20.0)}
            self.weights |= {f"{name}.{part}": value for part, value in moments.items()}
        self.batch = {"obs.obs": 4 * noise(ROWS, 3), "next.obs": 4 * noise(ROWS, 3)}
        self.batch |= {"draw.action": noise(ROWS, 1), "earned": 3 * noise(ROWS)}

    def features(self, rows: Columns, prefix: str) -> Tensor:
        deviation = (self.weights["obs.obs.variance"] + 1e-8).sqrt()
        return ((rows[f"{prefix}.obs"] - self.weights["obs.obs.mean"]) / deviation).clamp(-10, 10)

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        mean = self.head("policy", "action.action", self.features(rows, "obs"))
        return [(Normal(mean, self.weights["log_std.action"].exp()), rows["draw.action"])]


class Mixed(Case):
    config: ClassVar = {"env.plugin": "probe-env", "env.task": "match", "env.masked": True, "policy.activation": "relu"}

    def __init__(self) -> None:
        super().__init__()
        self.add_network("policy", 3, {"action.one": 3, "action.several": 5, "action.switches": 3, "action.dial": 1})
        self.add_network("value", 5, {"value": 1})
        self.weights["log_std.dial"] = torch.tensor([0.2], requires_grad=True)
        for prefix in ("obs", "next"):
            self.batch |= {f"{prefix}.cue": torch.randint(3, [ROWS]), f"{prefix}.hint": torch.randint(256, [ROWS, 2])}
        mask = 1 - one_hot((self.batch["obs.cue"] + 1) % 3, 3)
        allowed = torch.multinomial(mask.double(), 2, replacement=True)
        self.batch |= {
            "mask.one": mask,
            "mask.several": torch.cat([mask, torch.ones(ROWS, 2, dtype=torch.long)], 1),
            "mask.switches": mask,
            "action.one": allowed[:, 0],
            "action.several": torch.stack([allowed[:, 1], torch.randint(2, [ROWS])], 1),
            "action.switches": torch.randint(2, [ROWS, 3]) * mask,
            "draw.dial": noise(ROWS, 1),
        }

    def features(self, rows: Columns, prefix: str) -> Tensor:
        return torch.cat([one_hot(rows[f"{prefix}.cue"], 3), rows[f"{prefix}.hint"] / 255], 1)

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        cue = one_hot(rows["obs.cue"], 3).double()
        one, several, switches = (
            self.head("policy", f"action.{part}", cue).masked_fill(rows[f"mask.{part}"] == 0, -200)
            for part in ("one", "several", "switches")
        )
        return [
            (Categorical(logits=one), rows["action.one"]),
            (Categorical(logits=several[:, :3]), rows["action.several"][:, 0]),
            (Categorical(logits=several[:, 3:]), rows["action.several"][:, 1]),
            (Bernoulli(logits=switches), rows["action.switches"].double()),
            (Normal(self.head("policy", "action.dial", cue), self.weights["log_std.dial"].exp()), rows["draw.dial"]),
        ]


class Convolutional(Case):
    """A padded, strided convolution beside a vector, under heads that share them, trained by AdamW."""

    config: ClassVar = {"env.plugin": "probe-env", "env.task": "picture", "policy.plugin": "cnn", "policy.pad": True}
    config |= {"policy.channels": [3, 2], "policy.kernels": [3, 2], "policy.strides": [2, 1]}
    options: ClassVar = OPTIONS | {"shared": True, "optimizer": "adamw"}

    def __init__(self) -> None:
        super().__init__()
        self.add_layer("policy.picture.conv0", 3, 3, 2, 3)
        self.add_layer("policy.picture.conv1", 2, 2, 3, 2)
        self.add_network("policy", 4 * 3 * 2 + 1, {"action.action": 4, "value": 1})
        self.batch["action.action"] = torch.randint(4, [ROWS])
        for prefix in ("obs", "next"):
            self.batch[f"{prefix}.picture"] = torch.randint(256, [ROWS, 5, 4, 2])
            self.batch[f"{prefix}.step"] = noise(ROWS, 1)

    def features(self, rows: Columns, prefix: str) -> Tensor:
        x = rows[f"{prefix}.picture"].permute(0, 3, 1, 2) / 255
        for index, stride in enumerate([2, 1]):
            weight, bias = (self.weights[f"policy.picture.conv{index}.{part}"] for part in ("weight", "bias"))
            x = conv2d(x, weight.permute(3, 2, 0, 1), bias, stride, padding=1).relu()
        return torch.cat([x.permute(0, 2, 3, 1).flatten(1), rows[f"{prefix}.step"]], 1)

    def value(self, rows: Columns, prefix: str) -> Tensor:
        return self.head("policy", "value", self.features(rows, prefix))[:, 0]

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        logits = self.head("policy", "action.action", self.features(rows, "obs"))
        return [(Categorical(logits=logits), rows["action.action"])]

    def optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, lr=self.options["lr"], eps=1e-5, weight_decay=0.01)


class Recurrent(Case):
    """An LSTM for the policy and a GRU for the value, each over a normalised layer."""

    config: ClassVar = {"env.plugin": "stateless-cartpole", "policy.plugin": "lstm", "networks.value.plugin": "gru"}
    config |= {f"{table}.size": 4 for table in ("policy", "networks.value")}
    config |= {f"{table}.encoder.hidden": [5] for table in ("policy", "networks.value")}
    config |= {f"{table}.encoder.layer_norm": True for table in ("policy", "networks.value")}
    options: ClassVar = OPTIONS | {"sequence": 3}
    sequence = 3

    def __init__(self) -> None:
        super().__init__()
        for name, gates, head, size in [("policy", 4, "action.action", 2), ("value", 3, "value", 1)]:
            for layer, shape in [("encoder.layer0", (2, 5)), ("input", (5, 4 * gates)), ("state", (4, 4 * gates))]:
                self.add_layer(f"{name}.{layer}", *shape)
            self.add_layer(f"{name}.{head}", 4, size)
            self.weights |= {f"{name}.encoder.norm0.{part}": noise(5).requires_grad_() for part in ("scale", "shift")}
        self.batch = {"obs.obs": noise(ROWS, 2), "next.obs": noise(ROWS, 2), "action.action": torch.randint(2, [ROWS])}
        self.batch["start"] = (torch.rand(ROWS) < 0.3).long()
        for name in ("policy0", "policy1", "value0"):
            self.batch[f"state.{name}"] = noise(ROWS, 4) * (1 - self.batch["start"][:, None])

    def step(self, name: str, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        scale, shift = (self.weights[f"{name}.encoder.norm0.{part}"] for part in ("scale", "shift"))
        x = layer_norm(self.linear(f"{name}.encoder.layer0", x), [5], scale, shift).tanh()
        weights = [self.weights[f"{name}.{layer}.weight"].T for layer in ("input", "state")]
        weights += [self.weights[f"{name}.{layer}.bias"] for layer in ("input", "state")]
        return (
            list(torch.lstm_cell(x, state, *weights)) if name == "policy" else [torch.gru_cell(x, state[0], *weights)]
        )

    def states(self, name: str, rows: Columns) -> list[Tensor]:
        """The state after each row. The whole batch is taken row by row, and a minibatch as sequences."""
        time = 1 if len(rows["start"]) == ROWS else self.sequence
        state = [column.chunk(time)[0] for key, column in rows.items() if key.startswith(f"state.{name}")]
        after = []
        for x, start in zip(rows["obs.obs"].chunk(time), rows["start"].chunk(time), strict=True):
            state = self.step(name, x, [part * (1 - start[:, None]) for part in state])
            after.append(state)
        return [torch.cat(parts) for parts in zip(*after, strict=True)]

    def value(self, rows: Columns, prefix: str) -> Tensor:
        state = self.states("value", rows)
        state = self.step("value", rows["next.obs"], state) if prefix == "next" else state
        return self.linear("value.value", state[0])[:, 0]

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        logits = self.linear("policy.action.action", self.states("policy", rows)[0])
        return [(Categorical(logits=logits), rows["action.action"])]


def minibatches(case: Case) -> Iterator[Tensor]:
    """The rows of each minibatch of each epoch: the first step of each sequence, then the second, and so on."""
    length, options = case.sequence, case.options
    for epoch in range(options["epochs"]):
        sequences = torch.tensor(order(2 + options["normalize_reward"] + epoch, ROWS // length))
        firsts = sequences // ENVS * length * ENVS + sequences % ENVS
        for chosen in firsts.split(options["minibatch"] // length):
            yield torch.cat([chosen + step * ENVS for step in range(length)])


def advantages(case: Case, reward: Tensor) -> tuple[Tensor, Tensor]:
    """The normalised advantages, and the value targets."""
    batch, gamma = case.batch, case.options["gamma"]
    value, following = (case.value(batch, prefix) for prefix in ("obs", "next"))
    advantage = torch.zeros(ROWS + ENVS)
    for row in reversed(range(ROWS)):
        advantage[row] = reward[row] - value[row] + (0 if batch["terminated"][row] else gamma * following[row])
        if not batch["terminated"][row] and not batch["truncated"][row]:
            advantage[row] += gamma * case.options["gae_lambda"] * advantage[row + ENVS]
    advantage = advantage[:ROWS]
    return (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8), advantage + value


def update(case: Case) -> list[dict[str, float]]:
    """Updates the weights, and returns each minibatch's metrics."""
    batch, options, reward = case.batch, case.options, case.batch["reward"]
    if options["normalize_reward"]:
        case.merge("return", options["gamma"] * batch["earned"] + reward)
        reward = (reward / (case.weights["return.variance"] + 1e-8).sqrt()).clamp(-10, 10)
    with torch.no_grad():
        advantage, target = advantages(case, reward)
    parameters = [weight for weight in case.weights.values() if weight.requires_grad]
    optimizer, clip, metrics = case.optimizer(parameters), options["clip"], []
    for chosen in minibatches(case):
        rows = {name: column[chosen] for name, column in batch.items()}
        log_prob, entropy = case.log_prob_and_entropy(rows)
        ratio = (log_prob - rows["log_prob"]).exp()
        found = {
            "policy_loss": -torch.min(ratio * advantage[chosen], ratio.clamp(1 - clip, 1 + clip) * advantage[chosen]),
            "value_loss": (case.value(rows, "obs") - target[chosen]) ** 2,
            "entropy": entropy,
            "approx_kl": ratio - 1 - ratio.log(),
            "clip_fraction": ((ratio - 1).abs() > clip).double(),
        }
        loss = (
            found["policy_loss"] + options["value_weight"] * found["value_loss"] - options["entropy_weight"] * entropy
        )
        optimizer.zero_grad()
        loss.mean().backward()
        found["grad_norm"] = torch.nn.utils.clip_grad_norm_(parameters, options["max_grad_norm"])
        metrics.append({name: value.mean().item() for name, value in found.items()})
        if 0 < options["target_kl"] < metrics[-1]["approx_kl"]:
            break
        optimizer.step()
    if options["normalize_obs"]:
        case.merge("obs.obs", batch["obs.obs"])
    return metrics


def flat(arrays: Columns) -> dict[str, list[float]]:
    return {name: [round(value, 7) for value in array.flatten().tolist()] for name, array in arrays.items()}


def ask(case: Case) -> dict[str, object]:
    case.batch |= {name: (torch.rand(ROWS) < 0.15).long() for name in ("terminated", "truncated")}
    case.batch["reward"] = noise(ROWS)
    case.batch["log_prob"] = (case.log_prob_and_entropy(case.batch)[0].detach() + 0.1 * noise(ROWS)).round(decimals=3)
    before, metrics = flat(case.weights), update(case)
    print(f"{type(case).__name__}: {len(metrics)} minibatches")
    config = case.config | {"run.envs": ENVS} | ({} if case.sequence > 1 else {"policy.hidden": HIDDEN})
    config |= {f"algorithm.{name}": value for name, value in case.options.items()}
    return {
        "config": [f"{key}={json.dumps(value)}" for key, value in config.items()],
        "batch": flat(case.batch),
        "before": before,
        "after": flat(case.weights),
        "metrics": {name: sum(each[name] for each in metrics) / len(metrics) for name in metrics[0]},
    }


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    lines = [
        json.dumps(ask(case), separators=(",", ":"), allow_nan=False)
        for case in (Discrete(), Normalised(), Mixed(), Convolutional(), Recurrent())
    ]
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

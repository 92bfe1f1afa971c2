"""Makes whole updates of AlphaZero and of MuZero in PyTorch, and writes them to `search.json` in the form of `ppo.json`."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ppo import HIDDEN, Columns, Networks, flat, noise
from streams import order
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, one_hot

LR, GAMMA, VALUE_WEIGHT, MAX_NORM = 0.01, 0.9, 0.7, 1.5
SHARED: dict[str, Any] = {"lr": LR, "gamma": GAMMA, "value_weight": VALUE_WEIGHT, "max_grad_norm": MAX_NORM}


def flags(rows: int) -> Columns:
    return {name: (torch.rand(rows) < 0.15).long() for name in ("terminated", "truncated")}


def policies(mask: Tensor) -> Tensor:
    """A distribution for each row, in sixteenths, over the actions that a mask allows."""
    return one_hot(torch.multinomial(mask.double(), 16, replacement=True), mask.shape[1]).double().mean(1)


def descend(model: Networks, losses: list[Callable[[], tuple[Tensor, Columns]]]) -> dict[str, float]:
    """Takes a step of Adam on each loss, and returns the mean of each metric."""
    parameters = [weight for weight in model.weights.values() if weight.requires_grad]
    adam, metrics = torch.optim.Adam(parameters, lr=LR, eps=1e-5), []
    for find in losses:
        loss, found = find()
        adam.zero_grad()
        loss.backward()
        metrics.append(found | {"grad_norm": torch.nn.utils.clip_grad_norm_(parameters, MAX_NORM)})
        adam.step()
    return {name: sum(each[name].item() for each in metrics) / len(metrics) for name in metrics[0]}


def settings(config: dict[str, Any], options: dict[str, Any]) -> list[str]:
    config |= {"policy.hidden": HIDDEN} | {f"algorithm.{key}": value for key, value in (SHARED | options).items()}
    return [f"{key}={json.dumps(value)}" for key, value in config.items()]


def alphazero(*, game: bool) -> object:
    """Either CartPole with both normalisers, or Connect Four with masks, and with padding after each player's steps."""
    time, sequences, minibatch, epochs, mix = 5, 4, 12, 2, 0.6
    rows, model = time * sequences, Networks()
    part, width, actions = ("board", 84, 7) if game else ("obs", 4, 2)
    model.add_network("policy", width, {"logits": actions, "value": 1})
    batch = flags(rows) | {"reward": noise(rows), "search_value": noise(rows)}
    for prefix in ("obs", "next"):
        batch[f"{prefix}.{part}"] = (torch.rand(rows, width) < 0.1).double() if game else 3 * noise(rows, width)
    mask, valid = torch.ones(rows, actions), torch.ones(rows, dtype=torch.bool)
    if game:
        mask = 1 - one_hot(torch.randint(actions, [rows, 3]), actions).amax(1)
        steps, lengths = torch.arange(time)[:, None], torch.tensor([5, 3, 4, 2])
        valid = (steps < lengths).flatten()
        batch["truncated"] |= ((steps == lengths - 1) & (lengths < time)).flatten()
        batch |= {"mask.column": mask, "valid": valid.long(), "movers": valid.long()}
        batch["search_followed"] = (torch.rand(rows) < 0.8).long()
    else:
        for name, shape in [("obs.obs", [width]), ("return", [])]:
            moments = {"mean": noise(*shape), "variance": 1 + noise(*shape).abs(), "count": torch.tensor(20.0)}
            model.weights |= {f"{name}.{key}": value for key, value in moments.items()}
    batch["search_policy"] = policies(mask)
    weights, before = model.weights, flat(model.weights)
    scale = 1 if game else (weights["return.variance"] + weights["return.mean"] ** 2).sqrt()

    def predict(head: str, x: Tensor) -> Tensor:
        x = x if game else ((x - weights["obs.obs.mean"]) / weights["obs.obs.variance"].sqrt()).clamp(-10, 10)
        return model.head("policy", head, x)

    def is_last(row: int) -> bool:
        return bool(batch["terminated"][row] or batch["truncated"][row]) or row + sequences >= rows

    def target(row: int) -> Tensor:
        """The λ-return from a row, by recursion."""
        if game and not batch["search_followed"][row]:
            return batch["search_value"][row]
        if batch["terminated"][row]:
            following = torch.tensor(0.0)
        elif is_last(row):
            following = predict("value", batch[f"next.{part}"][row])[0]
        else:
            following = (1 - mix) * batch["search_value"][row + sequences] + mix * target(row + sequences)
        return batch["reward"][row] / scale + GAMMA * following

    def earned(row: int) -> Tensor:
        return batch["reward"][row] + (0 if is_last(row) else GAMMA * earned(row + sequences))

    def losses(chosen: Tensor) -> tuple[Tensor, Columns]:
        x = batch[f"obs.{part}"][chosen]
        logits, value = predict("logits", x).masked_fill(mask[chosen] == 0, -200), predict("value", x)[:, 0]
        found = {
            "policy_loss": cross_entropy(logits, batch["search_policy"][chosen]),
            "value_loss": mse_loss(value, targets[chosen]),
            "entropy": torch.distributions.Categorical(logits=logits).entropy().mean(),
            "value": value.mean(),
        }
        return found["policy_loss"] + VALUE_WEIGHT * found["value_loss"] - 0.3 * found["entropy"], found

    targets = torch.stack([target(row) for row in range(rows)]).detach()
    minibatches = [own for epoch in range(epochs) for own in torch.tensor(order(1 + epoch, rows)).split(minibatch)]
    metrics = descend(model, [lambda own=own: losses(own[valid[own]]) for own in minibatches])
    if not game:
        # The moments so far count as many rows as the batch has.
        for name, x in [("obs.obs", batch["obs.obs"]), ("return", torch.stack([earned(row) for row in range(rows)]))]:
            old, new = weights[f"{name}.mean"], x.mean(0)
            variance = (weights[f"{name}.variance"] + x.var(0, correction=0)) / 2 + ((new - old) / 2) ** 2
            weights |= {f"{name}.mean": (old + new) / 2, f"{name}.variance": variance}
            weights[f"{name}.count"] = torch.tensor(40.0)
    config = {"env.plugin": "tensor-connect-four" if game else "tensor-cartpole", "algorithm.plugin": "alphazero"}
    config["policy.plugin"] = "mlp"
    config["run.envs"] = sequences // (2 if game else 1)
    options = {"rollout": time, "minibatch": minibatch, "epochs": epochs, "lambda": mix, "entropy_weight": 0.3}
    options |= {"normalize_obs": not game, "normalize_reward": not game}
    arrays = {"batch": flat(batch), "before": before, "after": flat(weights)}
    return {"config": settings(config, options), "metrics": metrics, **arrays}


def muzero() -> object:
    """Two gradient steps on windows in which episodes end in both ways. Each window is unrolled by itself."""
    unroll, n_step, windows, size, support, actions = 3, 2, 14, 5, 2, 4
    rows, bins, model = (unroll + n_step) * windows, 2 * support + 1, Networks()
    model.add_network("representation", 3, {"state": size})
    functions = {"dynamics": (size + actions, {"state": size, "reward": bins})}
    functions["prediction"] = (size, {"logits": actions, "value": bins})
    for name, (inputs, heads) in functions.items():
        model.add_layer(f"{name}.layer0", inputs, 6)
        for head, outputs in heads.items():
            model.add_layer(f"{name}.{head}", 6, outputs)
    batch = flags(rows) | {"obs.obs": noise(rows, 3), "next.obs": noise(rows, 3), "reward": 4 * noise(rows)}
    batch |= {"action.action": torch.randint(actions, [rows]), "search_policy": policies(torch.ones(rows, actions))}

    def apply(name: str, head: str, x: Tensor) -> Tensor:
        return model.linear(f"{name}.{head}", model.linear(f"{name}.layer0", x).relu())

    def rescale(state: Tensor) -> Tensor:
        return (state - state.min()) / (state.max() - state.min())

    def represent(observation: Tensor) -> Tensor:
        return rescale(model.head("representation", "state", observation))

    def value(state: Tensor) -> float:
        h = (apply("prediction", "value", state).softmax(0) @ torch.arange(-support, support + 1.0)).item()
        return math.copysign((abs(h) + 1) ** 2 - 1, h)

    def two_hot(x: float) -> Tensor:
        place = support + math.copysign(min(math.sqrt(abs(x) + 1) - 1, support), x)
        below, target = min(math.floor(place), bins - 2), torch.zeros(bins)
        target[below], target[below + 1] = below + 1 - place, place - below
        return target

    def aim(row: int, steps: int) -> float:
        """The n-step return from a row, by recursion."""
        reward = batch["reward"][row].item()
        if batch["terminated"][row]:
            return reward
        if batch["truncated"][row] or steps == 1:
            return reward + GAMMA * value(represent(batch["next.obs"][row]))
        return reward + GAMMA * aim(row + windows, steps - 1)

    def losses() -> tuple[Tensor, Columns]:
        found = {name: torch.tensor(0.0) for name in ("policy_loss", "value_loss", "reward_loss", "value")}

        def add(name: str, weight: float, logits: Tensor, target: Tensor) -> None:
            found[name] = found[name] + weight * cross_entropy(logits, target) / windows

        for first in range(windows):
            state, is_over = represent(batch["obs.obs"][first]), False
            found["value"] += value(state) / windows
            for k in range(unroll + 1):
                row, weight = first + k * windows, 1 / unroll if k else 1
                if not is_over:
                    add("policy_loss", weight, apply("prediction", "logits", state), batch["search_policy"][row])
                add(
                    "value_loss",
                    weight,
                    apply("prediction", "value", state),
                    two_hot(0 if is_over else aim(row, n_step)),
                )
                if k == unroll:
                    break
                inputs = torch.cat([state, one_hot(batch["action.action"][row], actions)])
                reward = 0 if is_over else batch["reward"][row].item()
                add("reward_loss", 1 / unroll, apply("dynamics", "reward", inputs), two_hot(reward))
                state = rescale(apply("dynamics", "state", inputs))
                state.register_hook(lambda gradient: gradient / 2)
                is_over = is_over or bool(batch["terminated"][row])
                if batch["truncated"][row] and not is_over:
                    break
        return found["policy_loss"] + VALUE_WEIGHT * found["value_loss"] + found["reward_loss"], found

    before, metrics = flat(model.weights), descend(model, [losses, losses])
    config = {"env.plugin": "probe-env", "env.task": "counting", "run.envs": 1, "algorithm.plugin": "muzero"}
    options = {"unroll": unroll, "n_step": n_step, "minibatch": windows, "state_size": size, "support": support}
    options |= {"rollout": 2, "warmup": 0, "updates_per_step": 1, "normalize_obs": False, "normalize_reward": False}
    arrays = {"batch": flat(batch), "before": before, "after": flat(model.weights)}
    return {"config": settings(config, options | {"hidden": [6]}), "metrics": metrics, **arrays}


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    cases = (alphazero(game=False), alphazero(game=True), muzero())
    lines = [json.dumps(case, separators=(",", ":"), allow_nan=False) for case in cases]
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

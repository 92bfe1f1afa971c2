"""Makes whole updates of IMPALA and APPO in PyTorch, and writes them to `vtrace.json` beside this file.

The cases and their format are those of `ppo.py`. Each makes several updates on its batch, so that APPO's target moves.
"""

import json
from pathlib import Path
from typing import Any, ClassVar

import torch
from ppo import (
    ENVS,
    HIDDEN,
    ROWS,
    TIME,
    Case,
    Columns,
    Convolutional,
    Discrete,
    Mixed,
    Normalised,
    Recurrent,
    flat,
    noise,
)
from streams import order
from torch import Tensor
from torch.distributions import Categorical, Distribution, kl_divergence

UPDATES, FRAGMENTS = 3, 3
SHARED: dict[str, Any] = {
    "rollout": TIME,
    "batch": ROWS,
    "minibatch": FRAGMENTS * TIME,
    "epochs": 2,
    "lr": 0.01,
    "gamma": 0.9,
    "lambda": 0.8,
    "rho_clip": 1.1,
    "trace_clip": 0.9,
    "advantage_clip": 1.05,
    "value_weight": 0.7,
    "entropy_weight": 0.05,
    "max_grad_norm": 0.9,
}
APPO: dict[str, Any] = {"buffer": 1, "uses": 1, "clip": 0.1, "target_clip": 1.05, "kl_weight": 0.4, "kl_target": 0.002}
KEPT = ("normalize_obs", "normalize_reward", "shared", "optimizer")


class Padded(Case):
    """One agent of a game in each environment. Its sequences have uneven numbers of real steps, and noise below."""

    config: ClassVar = {"env.plugin": "probe-game", "agents.left.opponent": "random", "agents.right.opponent": "random"}

    def __init__(self) -> None:
        super().__init__()
        self.add_network("policy", 4, {"action.action": 4})
        self.add_network("value", 4, {"value": 1})
        self.batch = {"obs.obs": noise(ROWS, 4), "next.obs": noise(ROWS, 4), "action.action": torch.randint(4, [ROWS])}
        self.batch["mask.action"] = torch.ones(ROWS, 4)
        self.batch["valid"] = (torch.arange(TIME)[:, None] < torch.tensor([6, 5, 0, 1, 2])).flatten().long()

    def factors(self, rows: Columns) -> list[tuple[Distribution, Tensor]]:
        return [(Categorical(logits=self.head("policy", "action.action", rows["obs.obs"])), rows["action.action"])]


def target_name(name: str) -> str | None:
    """What the target calls a weight of the policy."""
    if name.startswith("log_std."):
        return f"target.{name}"
    return "target." + name.removeprefix("policy.") if name.startswith("policy.") else None


def follow(case: Case, spread: float) -> None:
    """Makes the target the policy, plus some noise."""
    for name, weight in list(case.weights.items()):
        if target := target_name(name):
            case.weights[target] = weight.detach() + spread * noise(*weight.shape)


def target_factors(case: Case, rows: Columns) -> list[tuple[Distribution, Tensor]]:
    own = case.weights
    case.weights = {name: own[target_name(name) or name] for name in own}
    factors = case.factors(rows)
    case.weights = own
    return factors


def per_row(terms: list[Tensor]) -> Tensor:
    return torch.stack([term if term.dim() == 1 else term.sum(1) for term in terms]).sum(0)


def vtrace(case: Case, options: dict[str, Any], rows: Columns, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The value targets and the advantages, a step at a time."""
    value, following, reward = case.value(rows, "obs"), case.value(rows, "next"), rows["reward"]
    if options["normalize_reward"]:
        reward = (reward / (case.weights["return.variance"] + 1e-8).sqrt()).clamp(-10, 10)
    width = len(value) // TIME
    targets, advantages = torch.zeros_like(value), torch.zeros_like(value)
    for row in reversed(range(len(value))):
        discount = 0 if rows["terminated"][row] else options["gamma"]
        later = following[row]
        if row + width < len(value) and not rows["truncated"][row]:
            # The made-up batch has no next observation that is also the next row's, so carry the difference.
            later = later + targets[row + width] - value[row + width]
        error = weight[row].clamp(max=options["rho_clip"]) * (reward[row] + discount * following[row] - value[row])
        trace = discount * options["lambda"] * weight[row].clamp(max=options["trace_clip"]) * (later - following[row])
        targets[row] = value[row] + error + trace
        advantages[row] = weight[row].clamp(max=options["advantage_clip"]) * (
            reward[row] + discount * later - value[row]
        )
    return targets, advantages


def losses(case: Case, options: dict[str, Any], rows: Columns, kl_weight: float | None) -> Columns:
    """The mean of each term. There is a KL weight only in APPO."""
    log_prob, entropy = case.log_prob_and_entropy(rows)
    found, mu, pi = {"entropy": entropy}, rows["log_prob"].exp(), log_prob.exp()
    factors = case.factors(rows) if kl_weight is None else target_factors(case, rows)
    with torch.no_grad():
        target = per_row([factor.log_prob(taken) for factor, taken in factors]).exp()
        values, advantage = vtrace(case, options, rows, target / mu)
    found["value_loss"] = 0.5 * (case.value(rows, "obs") - values) ** 2
    if kl_weight is None:
        found["policy_loss"] = -log_prob * advantage
    else:
        ratio, clip = (mu / target).clamp(max=options["target_clip"]) * pi / mu, options["clip"]
        found["kl"] = per_row([kl_divergence(p, q) for (p, _), (q, _) in zip(factors, case.factors(rows), strict=True)])
        found["policy_loss"] = -torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        found["policy_loss"] += kl_weight * found["kl"]
        found["clip_fraction"] = ((ratio - 1).abs() > clip).double()
        found["kl_weight"] = torch.full_like(ratio, kl_weight)
    real = rows.get("valid", torch.ones_like(mu)) == 1
    return {name: term[real].sum() / real.sum().clamp(min=1) for name, term in found.items()}


def learn(case: Case, options: dict[str, Any]) -> list[dict[str, float]]:
    """Updates the weights, and returns each minibatch's metrics."""
    parameters = [weight for weight in case.weights.values() if weight.requires_grad]
    optimizer, batch, kl_weight = case.optimizer(parameters), case.batch, options.get("kl_weight")
    metrics: list[dict[str, float]] = []
    for update in range(UPDATES):
        if options["normalize_reward"]:
            case.merge("return", options["gamma"] * batch["earned"] + batch["reward"])
        for epoch in range(options["epochs"]):
            for chosen in torch.tensor(order(options["normalize_reward"] + epoch, ENVS, update)).split(FRAGMENTS):
                places = torch.cat([chosen + step * ENVS for step in range(TIME)])
                found = losses(case, options, {name: column[places] for name, column in batch.items()}, kl_weight)
                loss = found["policy_loss"] + options["value_weight"] * found["value_loss"]
                optimizer.zero_grad()
                (loss - options["entropy_weight"] * found["entropy"]).backward()
                found["grad_norm"] = torch.nn.utils.clip_grad_norm_(parameters, options["max_grad_norm"])
                optimizer.step()
                metrics.append({name: value.item() for name, value in found.items()})
        if options["normalize_obs"]:
            case.merge("obs.obs", batch["obs.obs"])
        if kl_weight is not None and update == 1:
            follow(case, 0)
            kl = sum(each["kl"] for each in metrics) / len(metrics)
            kl_weight *= 1.5 if kl > 2 * options["kl_target"] else 0.5 if kl < options["kl_target"] / 2 else 1
    return metrics


def ask(algorithm: str, case: Case, changes: dict[str, Any]) -> dict[str, object]:
    options = SHARED | {name: case.options[name] for name in KEPT if name in case.options} | changes
    case.sequence = TIME
    case.batch |= {name: (torch.rand(ROWS) < 0.15).long() for name in ("terminated", "truncated")}
    if "valid" in case.batch:
        case.batch["truncated"] |= case.batch["valid"] > case.batch["valid"].roll(-ENVS)
    case.batch["reward"] = noise(ROWS)
    case.batch["log_prob"] = (case.log_prob_and_entropy(case.batch)[0].detach() + 0.2 * noise(ROWS)).round(decimals=3)
    if algorithm == "appo":
        follow(case, 0.02)
    before, metrics = flat(case.weights), learn(case, options)
    config = case.config | {"run.envs": ENVS, "algorithm.plugin": algorithm}
    config |= {} if isinstance(case, Recurrent) else {"policy.hidden": HIDDEN}
    config |= {f"algorithm.{name}": value for name, value in options.items()}
    return {
        "config": [f"{key}={json.dumps(value)}" for key, value in config.items()],
        "updates": UPDATES,
        "batch": flat(case.batch),
        "before": before,
        "after": flat(case.weights),
        "metrics": {name: sum(each[name] for each in metrics) / len(metrics) for name in metrics[0]},
    }


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    cases = [ask("impala", case(), {}) for case in (Discrete, Convolutional, Recurrent, Padded)]
    cases += [ask("appo", case(), APPO) for case in (Normalised, Convolutional, Recurrent, Padded)]
    cases.append(ask("appo", Mixed(), APPO | {"kl_target": 10.0}))
    lines = [json.dumps(case, separators=(",", ":"), allow_nan=False) for case in cases]
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

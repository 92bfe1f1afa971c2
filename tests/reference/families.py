"""Makes whole updates of TD3, PQN, recurrent quantile DQN, BC, IQL and QMIX in PyTorch, and writes `families.json`.

The file has the form of `ppo.json`. PQN learns with Muon, and DQN has a minGRU.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ppo import HIDDEN, Columns, Networks, flat, noise
from replay import make_batch, parameters
from streams import normal
from torch import Tensor
from torch.distributions import Categorical, Normal
from torch.nn.functional import elu, mse_loss, one_hot, smooth_l1_loss

BATCH, GAMMA, LR = 11, 0.9, 0.01
RAW = {"normalize_obs": False, "normalize_reward": False}
MASKED = {"env.plugin": "probe-env", "env.task": "counting", "env.masked": True}
DIAL = {"env.plugin": "probe-env", "env.task": "dial"}
MIDDLE, REACH = [2.0, -2.0], [2.0, 1.0]
"""Of the action of `dial`."""
Learn = Callable[[], Columns]


def case(config: dict[str, Any], options: dict[str, Any], model: Networks, batch: Columns, steps: list[Learn]) -> Any:
    """Takes some gradient steps, each of which gives its metrics."""
    config = {"run.envs": 1, "policy.hidden": HIDDEN} | config
    config |= {f"algorithm.{key}": value for key, value in (options | {"lr": LR}).items()}
    before = flat(model.weights)
    found = [step() for step in steps]
    means = {name: sum(own[name].item() for own in found) / len(found) for name in found[0]}
    written = [f"{key}={json.dumps(value)}" for key, value in config.items()]
    return {"config": written, "metrics": means, "batch": flat(batch), "before": before, "after": flat(model.weights)}


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def follow(model: Networks, target: str, source: str, tau: float) -> None:
    for behind, ahead in zip(parameters(model, f"{target}."), parameters(model, f"{source}."), strict=True):
        behind.detach().lerp_(ahead.detach(), tau)


def masks(*shape: int) -> Tensor:
    """Masks of four actions, each of which forbids one."""
    return 1 - one_hot(torch.randint(4, shape), 4)


def best(values: Tensor, mask: Tensor) -> Tensor:
    return values.masked_fill(mask == 0, -torch.inf).argmax(-1)


def take(values: Tensor, action: Tensor) -> Tensor:
    return values.gather(-1, action[..., None])[..., 0]


def td3() -> Any:
    """Two steps of the critics, of which the second is followed by one of the policy."""
    model = Networks()
    for name in ("policy", "target_policy"):
        model.add_network(name, 3, {"mean": 2})
    for name in ("critic1", "critic2", "target1", "target2"):
        model.add_network(name, 5, {"q": 1})
    model.weights["has_learned"] = torch.tensor(1.0)
    batch = make_batch(BATCH, 3) | {"squashed": noise(BATCH, 2).clamp(-1, 1)}
    critics, policy = (torch.optim.Adam(parameters(model, name), lr=LR) for name in ("critic", "policy"))

    def value(network: str, x: Tensor, action: Tensor) -> Tensor:
        return model.head(network, "q", torch.cat([x, action], 1))[:, 0]

    def learn(step: int) -> Columns:
        with torch.no_grad():
            smoothing = (0.4 * torch.tensor(normal(2 * step + 1, BATCH, 2))).clamp(-0.5, 0.5)
            action = (model.head("target_policy", "mean", batch["next.obs"]).tanh() + smoothing).clamp(-1, 1)
            following = torch.min(*(value(f"target{twin}", batch["next.obs"], action) for twin in (1, 2)))
            target = batch["reward"] + GAMMA * (1 - batch["terminated"]) * following
        losses = [mse_loss(value(f"critic{twin}", batch["obs.obs"], batch["squashed"]), target) for twin in (1, 2)]
        loss = descend(critics, losses[0] + losses[1])
        if step == 1:
            chosen = model.head("policy", "mean", batch["obs.obs"]).tanh()
            descend(policy, -value("critic1", batch["obs.obs"], chosen).mean())
            for behind, ahead in [("target_policy", "policy"), ("target1", "critic1"), ("target2", "critic2")]:
                follow(model, behind, ahead, 0.1)
        return {"critic_loss": loss}

    options = {"plugin": "td3", "rollout": 2, "warmup": 0, "minibatch": BATCH, "gamma": GAMMA, "tau": 0.1}
    return case(DIAL, options | RAW | {"target_noise": 0.4}, model, batch, [lambda: learn(0), lambda: learn(1)])


def orthogonalized(matrix: Tensor) -> Tensor:
    """Five rounds of Newton-Schulz iteration with Muon's coefficients, scaled to steps as large as Adam's."""
    x = matrix / matrix.norm()
    for _ in range(5):
        left, singular, right = torch.linalg.svd(x, full_matrices=False)
        x = left @ torch.diag(3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5) @ right
    return 0.2 * max(matrix.shape) ** 0.5 * x


def pqn() -> Any:
    """Two epochs of one minibatch each, with Muon."""
    time, envs, model = 5, 3, Networks()
    model.add_network("q", 3, {"q": 4})
    rows = time * envs
    batch = make_batch(rows, 3) | {"action.action": torch.randint(4, [rows]), "next_mask.action": masks(rows)}
    following = model.head("q", "q", batch["next.obs"]).detach()
    next_value = take(following, best(following, batch["next_mask.action"]))

    def target(row: int) -> Tensor:
        if batch["terminated"][row]:
            return batch["reward"][row]
        if batch["truncated"][row] or row + envs >= rows:
            return batch["reward"][row] + GAMMA * next_value[row]
        return batch["reward"][row] + GAMMA * (0.3 * next_value[row] + 0.7 * target(row + envs))

    targets = torch.stack([target(row) for row in range(rows)])
    matrices = [(own, torch.zeros_like(own)) for own in parameters(model, "q.") if own.ndim == 2]
    adam = torch.optim.Adam([own for own in parameters(model, "q.") if own.ndim == 1], lr=LR, eps=1e-5)

    def learn() -> Columns:
        loss = descend(
            adam, 0.5 * mse_loss(take(model.head("q", "q", batch["obs.obs"]), batch["action.action"]), targets)
        )
        for matrix, momentum in matrices:
            assert matrix.grad is not None
            momentum.mul_(0.95).add_(matrix.grad)
            matrix.detach().sub_(LR * orthogonalized(matrix.grad + 0.95 * momentum))
            matrix.grad = None
        return {"loss": loss}

    options = {"plugin": "pqn", "rollout": time, "minibatch": rows, "epochs": 2, "gamma": GAMMA, "lambda": 0.7}
    options |= {"optimizer": "muon", "max_grad_norm": 0}
    return case(MASKED | {"run.envs": envs}, options | RAW, model, batch, [learn] * 2)


def recurrent_dqn() -> Any:
    """Three quantiles, on windows of a step of burn-in, two to learn from, and one more for their 2-step returns."""
    window, windows, size, model = 4, 5, 4, Networks()
    for name in ("q", "target"):
        model.add_network(f"{name}.encoder", 3, {})
        for layer, shape in {"gate": (HIDDEN[-1], size), "candidate": (HIDDEN[-1], size), "q": (size, 12)}.items():
            model.add_layer(f"{name}.{layer}", *shape)
    batch = make_batch(window * windows, 3) | {"action.action": torch.randint(4, [window * windows])}
    batch |= {"next_mask.action": masks(window * windows), "state.q0": noise(window * windows, size)}
    batch["start"] = (batch["terminated"] | batch["truncated"]).roll(windows)
    steps = {name: column.unflatten(0, (window, windows)) for name, column in batch.items()}

    def cell(name: str, x: Tensor, state: Tensor) -> Tensor:
        features = model.linear(f"{name}.encoder.layer1", model.linear(f"{name}.encoder.layer0", x).tanh()).tanh()
        return state.lerp(model.linear(f"{name}.candidate", features), model.linear(f"{name}.gate", features).sigmoid())

    def unroll(name: str) -> tuple[Tensor, Tensor]:
        """The quantiles as [time, window, quantile, action], of each observation and of the next."""
        state, now, following = steps["state.q0"][0], [], []
        for time in range(window):
            state = cell(name, steps["obs.obs"][time], state * (1 - steps["start"][time, :, None]))
            state = state.detach() if time == 0 else state
            now.append(model.linear(f"{name}.q", state))
            following.append(model.linear(f"{name}.q", cell(name, steps["next.obs"][time], state)))
        return torch.stack(now).unflatten(-1, (3, 4)), torch.stack(following).unflatten(-1, (3, 4))

    def learn() -> Columns:
        (now, following), (_, delayed) = unroll("q"), unroll("target")
        next_value = take(delayed, best(following.mean(2), steps["next_mask.action"])[..., None].expand(-1, -1, 3))
        reward, discount = steps["reward"][..., None], GAMMA * (1 - steps["terminated"][..., None])
        one_step = reward + discount * next_value
        target = torch.where(
            steps["truncated"][1:3, :, None] == 1, one_step[1:3], (reward + discount * one_step.roll(-1, 0))[1:3]
        )
        value = take(now, steps["action.action"][..., None].expand(-1, -1, 3))[1:3]
        error = target.detach()[..., None, :] - value[..., None]
        levels = torch.tensor([1 / 6, 3 / 6, 5 / 6])[:, None]
        losses = (levels - (error < 0).double()).abs() * smooth_l1_loss(error, 0 * error.detach(), reduction="none")
        return {"loss": descend(adam, losses.mean(-1).sum(-1).mean())}

    adam = torch.optim.Adam(parameters(model, "q."), lr=LR, eps=1e-5)
    options = {
        "plugin": "dqn",
        "rollout": 2,
        "warmup": 0,
        "updates_per_step": 1,
        "minibatch": 2 * windows,
        "gamma": GAMMA,
    }
    options |= {"sequence": 2, "burn_in": 1, "n_step": 2, "quantiles": 3, "max_grad_norm": 0}
    policy = {"policy.plugin": "mingru", "policy.size": size, "policy.hidden": [], "policy.encoder.hidden": HIDDEN}
    return case(MASKED | policy, options | RAW, model, batch, [learn] * 2)


def bc() -> Any:
    model = Networks()
    model.add_network("policy", 3, {"action.action": 4})
    batch = {"obs.obs": noise(BATCH, 3), "mask.action": masks(BATCH)}
    batch["action.action"] = best(noise(BATCH, 4), batch["mask.action"])
    adam = torch.optim.Adam(parameters(model, "policy"), lr=LR, eps=1e-5)

    def learn() -> Columns:
        logits = model.head("policy", "action.action", batch["obs.obs"]).masked_fill(
            batch["mask.action"] == 0, -torch.inf
        )
        return {"loss": descend(adam, -Categorical(logits=logits).log_prob(batch["action.action"]).mean())}

    options = {"plugin": "bc", "minibatch": BATCH, "normalize_obs": False}
    return case(MASKED | {"data.path": "unread.npz"}, options, model, batch, [learn] * 2) | {"updates": 2}


def iql() -> Any:
    model = Networks()
    model.add_network("policy", 3, {"action.action": 2, "mean": 2, "log_std": 2})
    model.add_network("v", 3, {"value": 1})
    for name in ("q1", "q2", "target_q1", "target_q2"):
        model.add_network(name, 5, {"q": 1})
    log_std = model.weights["log_std.action"] = torch.tensor([-0.3, 0.2], requires_grad=True)
    middle, reach = torch.tensor(MIDDLE), torch.tensor(REACH)
    model.weights |= {"units.action.middle": middle, "units.action.reach": reach}
    action = noise(BATCH, 2).clamp(-1, 1)
    batch = make_batch(BATCH, 3) | {"action.action": middle + reach * action}
    adam = torch.optim.Adam(parameters(model, "policy", "log_std", "v", "q"), lr=LR)

    def learn() -> Columns:
        x, pair = batch["obs.obs"], torch.cat([batch["obs.obs"], action], 1)
        advantage = torch.min(*(model.head(f"target_q{twin}", "q", pair) for twin in (1, 2))).detach()[:, 0]
        advantage = advantage - model.head("v", "value", x)[:, 0]
        target = batch["reward"] + GAMMA * (1 - batch["terminated"]) * model.head("v", "value", batch["next.obs"])[:, 0]
        cloning = -Normal(model.head("policy", "action.action", x), log_std.exp()).log_prob(action)
        cloning = cloning + 0.5 * (0.1 / log_std.exp()) ** 2
        squashed = ((model.head("policy", "mean", x).tanh() - action) / log_std.detach().exp()) ** 2
        cloning = cloning + 0.5 * (squashed + (model.head("policy", "log_std", x) - log_std.detach()) ** 2)
        errors = [mse_loss(model.head(f"q{twin}", "q", pair)[:, 0], target.detach()) for twin in (1, 2)]
        losses = {
            "value_loss": (torch.where(advantage < 0, 0.3, 0.7) * advantage**2).mean(),
            "critic_loss": 0.5 * (errors[0] + errors[1]),
            "policy_loss": ((3 * advantage.detach()).exp().clamp(max=2) * cloning.sum(1)).mean(),
        }
        for twin in ("q1", "q2"):
            follow(model, f"target_{twin}", twin, 0.1)
        descend(adam, torch.stack(list(losses.values())).sum())
        return losses

    options = {"plugin": "iql", "minibatch": BATCH, "gamma": GAMMA, "tau": 0.1, "max_weight": 2}
    return case(DIAL | {"data.path": "unread.npz"}, options | RAW, model, batch, [learn] * 2) | {"updates": 2}


def qmix(mixer: str) -> Any:
    """Three agents with masks, of which some have left, and some leave in this step."""
    agents, size, model = 3, 4, Networks()
    pairs = [("target", "q")] + [("target_mixer", "mixer")] * (mixer == "qmix")
    for name in pairs[0]:
        model.add_network(name, 4, {"q": 4})
    for layer, shape in (
        {"hidden": (4 * agents, 5), "output": (5, (agents + 2) * size + 1)}.items() if pairs[1:] else []
    ):
        model.add_layer(f"mixer.{layer}", *shape)
        for name in (f"mixer.{layer}.weight", f"mixer.{layer}.bias"):
            model.weights[f"target_{name}"] = model.weights[name].detach().mul_(0.4).clone()
    team = {name: column.unflatten(0, (BATCH, agents)) for name, column in make_batch(BATCH * agents, 4).items()}
    team |= {"action.action": torch.randint(4, [BATCH, agents]), "next_mask.action": masks(BATCH, agents)}
    team["valid"] = (torch.rand(BATCH, agents) < 0.8).long()
    team["terminated"][0] = team["valid"][:, 0] = 1
    adam = torch.optim.Adam(parameters(model, "q.", "mixer."), lr=LR, eps=1e-5)

    def mix(name: str, values: Tensor, observations: Tensor, present: Tensor) -> Tensor:
        if mixer == "sum":
            return (values * present).sum(1)
        state = (observations * present[..., None]).flatten(1)
        given = model.linear(f"{name}.output", model.linear(f"{name}.hidden", state).relu())
        last, first, bias, second = given.split([1, agents * size, size, size], 1)
        hidden = elu(torch.bmm((values * present)[:, None], first.abs().reshape(-1, agents, size))[:, 0] + bias)
        return (hidden * second.abs()).sum(1) + last[:, 0]

    def learn() -> Columns:
        goes_on = team["valid"] * (1 - team["terminated"])
        next_action = best(model.head("q", "q", team["next.obs"]), team["next_mask.action"])
        following = take(model.head("target", "q", team["next.obs"]), next_action)
        following = goes_on.any(1) * mix("target_mixer", following, team["next.obs"], goes_on)
        target = (team["valid"] * team["reward"]).mean(1) + GAMMA * following.detach()
        values = take(model.head("q", "q", team["obs.obs"]), team["action.action"])
        loss = mse_loss(mix("mixer", values, team["obs.obs"], team["valid"]), target)
        for behind, ahead in pairs:
            follow(model, behind, ahead, 0.1)
        return {"loss": descend(adam, loss)}

    options = {"plugin": "qmix", "mixer": mixer, "warmup": 0, "updates_per_step": 2, "minibatch": BATCH, "gamma": GAMMA}
    options |= {"tau": 0.1, "max_grad_norm": 0} | (
        {"mixer_size": size, "hypernetwork_size": 5} if mixer == "qmix" else {}
    )
    config = {"env.plugin": "probe-game", "env.together": True, "env.one_team": True}
    return case(config, options | RAW, model, {f"team.{name}": own for name, own in team.items()}, [learn] * 2)


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    cases = [td3(), pqn(), recurrent_dqn(), bc(), iql(), qmix("qmix"), qmix("sum")]
    lines = [json.dumps(own, separators=(",", ":")) for own in cases]
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

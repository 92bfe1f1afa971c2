"""PPO in PyTorch alone. Its settings are `start`, `step` or `run`, the device, and `eager` or `graphs`.

`start` times the making of a config's two networks, and `step` one gradient step on its network and minibatch. `run` trains
on CartPole, all of it on the device.
"""

import time
from collections.abc import Callable
from typing import Any

import torch
from contest import arguments, report
from torch import Tensor, nn

TIME_LIMIT = 500


def perceptron(config: dict[str, Any], outputs: int, gain: float) -> nn.Module:
    """With Sandlot's first weights."""
    first, second = config["policy"]["hidden"]
    layers = [nn.Linear(4, first), nn.Linear(first, second), nn.Linear(second, outputs)]
    for layer, own in zip(layers, [2**0.5, 2**0.5, gain], strict=True):
        nn.init.orthogonal_(layer.weight, own)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent:
    """Networks, an optimiser, and a batch of which each step takes the rows in `chosen`."""

    def __init__(self, config: dict[str, Any], graphs: bool) -> None:
        own, self.images = config["algorithm"], config["policy"]["plugin"] == "cnn"
        rows = own["rollout"] * config["run"]["envs"]
        if self.images:
            convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
            body = nn.Sequential(*(part for layer in convolutions for part in (layer, nn.ReLU(inplace=True))))
            head = nn.Sequential(nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, 4))
            self.networks = nn.ModuleList([body.to(memory_format=torch.channels_last), head])
            self.seen = torch.randint(256, (rows, 84, 84, 4), dtype=torch.uint8)
        else:
            self.networks = nn.ModuleList([perceptron(config, 2, 0.01), perceptron(config, 1, 1.0)])
            self.seen = torch.randn(rows, 4)
        self.action, self.log_prob = torch.zeros(rows, 1, dtype=torch.long), torch.full((rows,), -0.7)
        self.advantage, self.target, self.chosen = torch.zeros(rows), torch.zeros(rows), torch.arange(own["minibatch"])
        self.adam = torch.optim.Adam(self.networks.parameters(), own["lr"], eps=1e-5, fused=True, capturable=graphs)

    def apply(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the values."""
        first, second = self.networks
        if not self.images:
            return first(seen), second(seen)[:, 0]
        outputs = second(first(seen.permute(0, 3, 1, 2) * (1 / 255)).permute(0, 2, 3, 1).flatten(1))
        return outputs[:, :-1], outputs[:, -1]

    def step(self) -> None:
        """One gradient step on the clipped objective."""
        rows = self.chosen
        (logits, value), advantage = self.apply(self.seen[rows]), self.advantage[rows]
        ratio = (logits.log_softmax(-1).gather(1, self.action[rows])[:, 0] - self.log_prob[rows]).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        self.adam.zero_grad()
        (0.5 * (value - self.target[rows]).square().mean() - gain).backward()
        nn.utils.clip_grad_norm_(self.networks.parameters(), 0.5, foreach=True)
        self.adam.step()


class CartPoles:
    """Environments as tensors, which change in place so that a CUDA graph can replay a rollout."""

    def __init__(self, count: int) -> None:
        self.state, self.steps = torch.rand(count, 4) * 0.1 - 0.05, torch.zeros(count)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What each step truly led to, whether it terminated, and whether its episode is over."""
        _, velocity, angle, spin = self.state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        push = (20.0 * action - 10.0 + 0.05 * spin.square() * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos.square() / 11))
        after = self.state + 0.02 * torch.stack([velocity, push - turn * cos / 22, spin, turn], 1)
        fell = (after[:, 0].abs() > 2.4) | (after[:, 2].abs() > 0.20944)
        over = fell | (self.steps + 1 >= TIME_LIMIT)
        self.steps.add_(1).mul_(~over)
        self.state.copy_(torch.where(over[:, None], torch.rand_like(after) * 0.1 - 0.05, after))
        return after, fell, over


def collect(agent: Agent, env: CartPoles, own: dict[str, Any]) -> None:
    """Fills the agent's batch."""
    steps = []
    with torch.no_grad():
        for _ in range(own["rollout"]):
            seen = env.state.clone()
            log_probs = agent.networks[0](seen).log_softmax(-1)
            action = (torch.rand_like(log_probs[:, 1]) < log_probs[:, 1].exp()).long()[:, None]
            steps.append((seen, action, log_probs.gather(1, action)[:, 0], *env.step(action[:, 0])))
        seen, action, log_prob, after, fell, over = (torch.stack(column) for column in zip(*steps, strict=True))
        value = agent.networks[1](seen)[..., 0]
        advantage = 1 + own["gamma"] * ~fell * agent.networks[1](after)[..., 0] - value
        decay = own["gamma"] * own["gae_lambda"] * ~over
        for now in reversed(range(own["rollout"] - 1)):
            advantage[now] += decay[now] * advantage[now + 1]
        found = (seen, action, log_prob, (advantage - advantage.mean()) / (advantage.std() + 1e-8), value + advantage)
        for column, new in zip(
            (agent.seen, agent.action, agent.log_prob, agent.advantage, agent.target), found, strict=True
        ):
            column.copy_(new.flatten(0, 1))


def prepared(work: Callable[[], None], graphs: bool) -> Callable[[], None]:
    """Warms some work up, and captures it as a CUDA graph if that is asked for."""
    if not graphs:
        work()
        return work
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        work()
    replay: Callable[[], None] = graph.replay
    return replay


def greedy_return(agent: Agent) -> float:
    """The mean length of the first episode in each of some environments."""
    env, going, total = CartPoles(100), torch.ones(100), torch.zeros(100)
    for _ in range(TIME_LIMIT):
        total += going
        going *= ~env.step(agent.networks[0](env.state).argmax(1))[2]
    return float(total.mean())


def main() -> None:
    """Times the loop alone, in f32."""
    config, seed, (task, device, mode) = arguments()
    torch.manual_seed(seed)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    own, graphs = config["algorithm"], mode == "graphs"
    if task == "start":
        start = time.perf_counter()
        perceptron(config, 2, 0.01)
        perceptron(config, 1, 1.0)
        report(time.perf_counter() - start)
        return
    # Only for the set-up: a default device slows every call.
    with torch.device(device):
        agent, env = Agent(config, graphs), CartPoles(config["run"]["envs"])
    if task == "step":
        agent.advantage.normal_()
    step = prepared(agent.step, graphs)

    def now() -> float:
        agent.target[0].item()
        return time.perf_counter()

    if task == "step":
        start, count = now(), 0
        while count < 20 or now() - start < 2:
            for _ in range(20):
                step()
            count += 20
        report((now() - start) / count)
        return
    rollout = prepared(lambda: collect(agent, env, own), graphs)
    start = now()
    for _ in range(0, config["run"]["steps"], len(agent.target)):
        rollout()
        for _ in range(own["epochs"]):
            for rows in torch.randperm(len(agent.target), device=device).split(own["minibatch"]):
                agent.chosen.copy_(rows)
                step()
    seconds = now() - start
    with torch.device(device):
        report(seconds, greedy_return(agent))


if __name__ == "__main__":
    main()

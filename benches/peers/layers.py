"""Times works of `benches/layers.py` in PyTorch: `layers.py THREADS WORK...`. `layers.rs` has the same works."""

import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Sequential):  # type: ignore[misc]
    """Adds its layers' output to their input."""

    def forward(self, x: Tensor) -> Tensor:
        """The sum."""
        change: Tensor = super().forward(x)
        return x + change


class Mean(nn.Module):  # type: ignore[misc]
    """Pools the entities."""

    def forward(self, x: Tensor) -> Tensor:
        """Their mean."""
        return x.mean(1)


class Attention(nn.Module):  # type: ignore[misc]
    """Four heads on PyTorch's fused attention. At this size it is faster than `nn.MultiheadAttention`."""

    def __init__(self) -> None:
        super().__init__()
        self.project, self.mix = nn.Linear(64, 3 * 64), nn.Linear(64, 64)

    def forward(self, x: Tensor) -> Tensor:
        """What each entity gathers from the others."""
        query, key, value = self.project(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        mixed: Tensor = self.mix(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return mixed


def attention() -> tuple[nn.Module, Tensor]:
    """Two transformer blocks that normalise first."""
    layers: list[nn.Module] = [nn.Linear(8, 64)]
    for _ in range(2):
        layers.append(Residual(nn.LayerNorm(64), Attention()))
        layers.append(Residual(nn.LayerNorm(64), nn.Linear(64, 128), nn.ReLU(inplace=True), nn.Linear(128, 64)))
    return nn.Sequential(*layers, Mean(), nn.ReLU(), nn.Linear(64, 1)), torch.rand(256, 16, 8)


def resnet() -> tuple[nn.Module, Tensor]:
    """IMPALA's, with the channels last, which is PyTorch's faster layout."""
    layers: list[nn.Module] = []
    for inputs, own in [(3, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv2d(inputs, own, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
        for _ in range(2):
            first, second = (nn.Conv2d(own, own, 3, padding=1) for _ in range(2))
            layers.append(Residual(nn.ReLU(), first, nn.ReLU(inplace=True), second))
    network = nn.Sequential(*layers, nn.Flatten(), nn.ReLU(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 1))
    return network.to(memory_format=torch.channels_last), torch.rand(128, 64, 64, 3).permute(0, 3, 1, 2)


def embedding() -> tuple[nn.Module, Tensor]:
    """A table of 100,000 rows under one layer."""
    network = nn.Sequential(nn.Embedding(100_000, 32), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))
    return network, torch.randint(100_000, (256,))


def regression(network: nn.Module, x: Tensor) -> Callable[[], object]:
    """A step of Adam, with a clipped gradient, on a squared error."""
    adam, target = torch.optim.Adam(network.parameters(), 1e-4, eps=1e-5, fused=True), torch.rand(len(x), 1)

    def step() -> None:
        adam.zero_grad()
        (network(x) - target).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5, foreach=True)
        adam.step()

    return step


def prepare(name: str) -> Callable[[], object]:
    """The work of this name."""
    if name == "product":
        a, b, result = torch.randn(3, 64, 64)
        return lambda: torch.mm(a, b, out=result)
    if name == "orthogonal":
        return lambda: nn.init.orthogonal_(torch.empty(2048, 2048))
    return regression(*{"attention": attention, "resnet": resnet, "embedding": embedding}[name]())


def seconds(work: Callable[[], object]) -> float:
    """The mean of a call, over about a second after a first call."""
    work()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < 1:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(json.dumps({name: seconds(prepare(name)) for name in sys.argv[2:]}))
